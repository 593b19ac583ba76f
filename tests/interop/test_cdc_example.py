"""Runs examples/cdc, which applies late and repeated change events to a keyed Paimon table."""

from support.server import ROOT, run

ORDERS = [
    ("1", "Ada", "shipped", "19.90", "150"),
    ("3", "Cy", "new", "9.00", "130"),
    ("4", "Di", "reopened", "40.00", "170"),
    ("5", "Eve", "paid", "5.25", "190"),
]


def test_each_order_ends_as_its_last_event_left_it(warehouse, java):
    arguments = ["sql", "--warehouse", warehouse, "--format", "csv", "-f", "apply.sql"]
    output = run(*arguments, cwd=ROOT / "examples/cdc").stdout
    assert output.splitlines() == ["id,customer,status,total,lsn", *map(",".join, ORDERS)]
    assert [row[:5] for row in java.rows(warehouse / "paimon/default.db/orders")] == ORDERS

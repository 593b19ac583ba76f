"""The calls of Arrow's JDBC driver, replayed by `JdbcReplay.java` on the Java client that the driver is built on."""

import json
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def replay(module_server, oracles):
    module_server.connect().execute("CREATE DATABASE iceberg.iceberg_shop", "CREATE DATABASE paimon.paimon_shop")
    java = ["java", "-XX:TieredStopAtLevel=1", "--add-opens=java.base/java.nio=ALL-UNNAMED"]
    program = ["-cp", f"{oracles.peers}/jars/flight/*", Path(__file__).with_name("JdbcReplay.java")]
    result = subprocess.run([*java, *program, str(module_server.port), "iceberg", "paimon"], capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return json.loads(result.stdout)


@pytest.fixture
def seen(replay, catalog):
    return replay[catalog]


def test_statements(seen):
    assert (seen["create"], seen["insert"]) == (0, 2)
    assert seen["select"] == [["1", "oar"], ["2", "sail"]]
    assert len(seen["call"]) == 1
    assert seen["result columns"] == ["id INT", "name STRING", "price DECIMAL 9 2", "sold TIMESTAMP", "v VARIANT"]
    assert (seen["missing table"], seen["cancel"]) == ("NOT_FOUND", "CANCELLED")


def test_batches(seen):
    types = ["FloatingPoint(DOUBLE)", "Utf8", "FloatingPoint(DOUBLE)", "Timestamp(MILLISECOND, null)", "Utf8"]
    assert seen["parameters"] == types
    assert (seen["batch"], seen["update batch"]) == (2, 2)
    assert seen["row 3"] == [["3", "it's", "9.95", "1970-01-02T00:00:00.123", '{"a":[1]}']]
    assert seen["row 4"] == [["4", "keel", None, None, None]]
    assert seen["prices"] == [["12.95"]]


def test_no_parameter_is_narrowed(seen):
    assert (seen["wide delete"], seen["wide merge"], seen["finer scale"]) == (0, 1, 1)
    assert "'4294967297' does not fit INT" in seen["wide insert"]
    assert seen["rows after"] == [["1", "1.00"], ["2", "2.50"], ["3", "1.01"], ["4", None]]


def test_no_fraction_is_cut(seen):
    assert (seen["fraction delete"], seen["huge delete"]) == (0, 0)
    assert "'7.5' does not fit INT" in seen["fraction insert"]
    assert (seen["below"], seen["factors"], seen["large"]) == ([["2"]], [["7.5", "2"]], [["1"]])
    assert "parameter 1: 9007199254740992 came as a DOUBLE" in seen["large operand"]
    assert seen["choices"] == [["1.5", "2.5", "true"]]
    assert (seen["computed"], seen["epoch"]) == ([["0"]], [["2", "2024"]])
    assert seen["cast operand"] == [["9007199254740993"]]
    assert (seen["beside constants"], seen["joined"]) == ([[[count]] for count in "00100"], 0)
    assert "both whole numbers and fractions" in seen["mixed batch"]


def test_a_time_zone_in_the_url_shifts_no_result(seen):
    assert seen["instant"] == seen["instant after SET"] == ["Timestamp(MICROSECOND, UTC)", [["0"]]]
    for name in ["time_zone", "timezone"]:
        assert "Write session_time_zone" in seen[f"{name}=Asia/Tokyo"]
    assert seen["time_zone=UTC"] == [["1"]]


def test_a_driver_that_cannot_roll_back_is_told_of_no_transactions(seen):
    assert seen["transactions"] == [["563", "false"]]


def test_metadata_keeps_to_its_catalog(seen, catalog):
    assert seen["schemas of no catalog"] == seen["tables of no catalog"] == seen["key of no catalog"] == []
    # With no database given, the current one counts only in its own catalog.
    assert seen["key by catalog"] == ([["paimon", "default", "keyed", "k", None, "1"]] if catalog == "iceberg" else [])


def test_sql_info_has_the_classes_that_the_driver_casts_to(seen):
    keys_by_class = {
        "Text": [0, 1, 2, 6, 7, 504, 513, 514, 529, 530, 531],
        "Integer": [8, 503, 505, 507, 522, 525, 526, 528, 533, 534, 535, 538, 540, 564, *range(567, 572)],
        "Long": [*range(541, 556), *range(557, 563)],
        "JsonStringArrayList": [*range(508, 513), 517],
    }
    expected = {str(key): "Boolean" for key in [*range(12), *range(500, 577)]}
    expected |= {str(key): name for name, keys in keys_by_class.items() for key in keys}
    assert seen["info classes"] == expected


def test_database_metadata(seen, catalog):
    schema = f"{catalog}_shop"
    assert seen["catalogs"] == [["iceberg"], ["paimon"]]
    assert seen["schemas"] == [["iceberg", "iceberg_shop"], ["paimon", "paimon_shop"]]
    assert seen["table types"] == [["TABLE"], ["VIEW"]]
    assert (seen["tables"], seen["views"]) == ([[catalog, schema, "Items", "TABLE"]], [])
    assert seen["table columns"] == ["id INT", "name STRING", "price DECIMAL 9 2 net", "sold TIMESTAMP", "v VARIANT"]
    key = [[catalog, schema, "Items", "id", None, "1"], [catalog, schema, "Items", "name", None, "2"]]
    assert seen["primary key"] == (key if catalog == "paimon" else [])
    assert seen["foreign keys"] == [[], [], []]
    assert {"BIGINT", "DECIMAL", "TIMESTAMPTZ", "VARIANT"} <= set(seen["types"])
    assert seen["integer types"] == ["INT"]


def test_session(seen):
    assert (seen["catalog refused"], seen["schema after USE"], seen["close"]) == (False, "default", "CLOSED")

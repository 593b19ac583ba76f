"""The body of `duckdb-sql`."""

import json
import sys
from importlib.resources import files
from pathlib import Path

import duckdb


def main(statements: list[str]) -> None:
    # The extensions come from pinned packages, so DuckDB must not download its own.
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
    for name in ("avro", "httpfs", "iceberg", "tpch"):
        package = Path(str(files(f"duckdb_extension_{name}")))
        db.execute(f"LOAD '{next(package.rglob('*.duckdb_extension'))}'")
    for statement in statements:
        print(json.dumps(db.execute(statement).fetchall(), default=str), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])

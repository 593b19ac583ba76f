"""The peers that are no Flight SQL servers."""

import json
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import duckdb

ORACLES = Path(__file__).resolve().parents[2] / "tests/oracles"


def oracle_lines(script: str, *arguments: str) -> list[str]:
    """What one of the scripts in `tests/oracles` prints."""
    done = subprocess.run([ORACLES / script, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{script} failed:\n{done.stderr[-4000:]}")
    return done.stdout.splitlines()


def oracle(script: str, *arguments: str) -> list[Any]:
    """Runs a script that prints a line of JSON for each statement."""
    return [json.loads(line) for line in oracle_lines(script, *arguments) if line.startswith(("{", "["))]


def spark_seconds(warehouse: Path, warm_up: str, statements: Sequence[str]) -> list[float]:
    """Times statements in one Spark session, on the tables of a server's Iceberg catalog."""
    results = oracle("spark-sql", str(warehouse / "iceberg"), warm_up, *statements)
    return [result["seconds"] for result in results[1:]]


def open_duckdb() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"autoinstall_known_extensions": False})


def copy_bytes(files: Sequence[Path], target: Path) -> None:
    """The floor for any compaction: the same bytes into one file, made durable."""
    with target.open("wb", buffering=0) as output:
        for file in files:
            with file.open("rb", buffering=0) as source:
                while os.sendfile(output.fileno(), source.fileno(), None, 1 << 30):
                    pass
        os.fsync(output.fileno())

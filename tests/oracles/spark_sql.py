"""The body of `spark-sql`."""

import glob
import json
import os
import sys
import tempfile
import time
from urllib.parse import parse_qsl

from pyspark.sql import SparkSession

CATALOG = "spark.sql.catalog.iceberg"
JARS = f"{os.environ['PEERS']}/jars"


def catalog_properties(place: str) -> dict[str, str]:
    if place.startswith("http://"):
        uri, _, query = place.partition("?")
        return {"type": "rest", "uri": uri, **dict(parse_qsl(query))}
    root = os.path.abspath(place)
    os.makedirs(root, exist_ok=True)
    return {
        "type": "jdbc",
        "uri": f"jdbc:sqlite:{root}/catalog.db",
        "warehouse": f"file://{root}",
        "jdbc.schema-version": "V1",
        "jdbc.init-catalog-tables": str(not os.path.exists(f"{root}/catalog.db")).lower(),
    }


def settings(place: str, scratch: str) -> dict[str, str]:
    return {
        "spark.driver.extraClassPath": f"{JARS}/iceberg_2.12.jar:{JARS}/http/*:/usr/share/java/sqlite-jdbc.jar",
        "spark.driver.extraLibraryPath": glob.glob("/usr/lib/*/jni")[0],
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "6g",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": scratch,
        "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        CATALOG: "org.apache.iceberg.spark.SparkCatalog",
        f"{CATALOG}.cache-enabled": "false",
        **{f"{CATALOG}.{key}": value for key, value in catalog_properties(place).items()},
    }


def main(place: str, *statements: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        spark = SparkSession.builder.master("local[*]").config(map=settings(place, scratch)).getOrCreate()
        for statement in statements:
            started = time.perf_counter()
            rows = [list(row) for row in spark.sql(statement).collect()]
            print(json.dumps({"seconds": time.perf_counter() - started, "rows": rows}, default=str), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

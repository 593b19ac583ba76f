"""The body of `pypaimon-read`."""

import json
import sys

from pypaimon import CatalogFactory
from pypaimon.data.generic_variant import GenericVariant


def main(warehouse: str, table_name: str) -> None:
    table = CatalogFactory.create({"warehouse": warehouse}).get_table(table_name)
    variants = [field.name for field in table.fields if str(field.type).startswith("VARIANT")]
    builder = table.new_read_builder()
    rows = builder.new_read().to_arrow(builder.new_scan().plan().splits())
    for row in rows.to_pylist() if rows else []:
        for name in variants:
            if row[name] is not None:
                row[name] = {"variant": GenericVariant.from_arrow_struct(row[name]).to_python()}
        print(json.dumps(row, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])

"""PyPaimon for many test steps in one process. It runs in its own environment, and speaks pickle on its pipes."""

import hashlib
import hmac
import os
import pickle
import sys
import traceback
from datetime import UTC, datetime
from urllib.parse import urlsplit

import pyarrow as pa
import requests
from pypaimon import CatalogFactory, Schema
from pypaimon.data.generic_variant import GenericVariant
from pypaimon.manifest.manifest_file_manager import ManifestFileManager
from pypaimon.schema.data_types import DataField, DataTypeParser, PyarrowFieldParser


def open_table(folder, s3):
    catalog, name = open_catalog(folder, s3)
    table = catalog.get_table(name)
    if s3:
        # PyPaimon looks first and copies then, which can overwrite another writer's snapshot.
        type(table.file_io).try_to_write_atomic = lambda _, path, text: put_if_absent(s3, path, text.encode())
    return table


def open_catalog(folder, s3):
    warehouse, database, table = str(folder).rsplit("/", 2)
    options = {key.replace("_", "-"): value for key, value in (s3 or {}).items()}
    return CatalogFactory.create({"warehouse": warehouse, **options}), f"{database.removesuffix('.db')}.{table}"


def put_if_absent(s3, location, body):
    path, now, digest = location.removeprefix("s3:/"), datetime.now(UTC), hashlib.sha256(body).hexdigest()
    stamp, scope = f"{now:%Y%m%dT%H%M%SZ}", f"{now:%Y%m%d}/{s3['s3.region']}/s3/aws4_request"
    headers = {"host": urlsplit(s3["s3.endpoint"]).netloc, "x-amz-content-sha256": digest, "x-amz-date": stamp}
    signed = ";".join(headers)
    request = "\n".join(["PUT", path, "", *(f"{name}:{value}" for name, value in headers.items()), "", signed, digest])
    key = f"AWS4{s3['s3.secret_key']}".encode()
    for part in [
        *scope.split("/"),
        f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}",
    ]:
        key = hmac.digest(key, part.encode(), "sha256")
    credential = f"Credential={s3['s3.access_key']}/{scope}, SignedHeaders={signed}, Signature={key.hex()}"
    headers |= {"authorization": f"AWS4-HMAC-SHA256 {credential}", "if-none-match": "*"}
    with requests.Session() as session:
        session.trust_env = False
        reply = session.put(s3["s3.endpoint"] + path, body, headers=headers, timeout=60)
    if reply.status_code not in (409, 412):
        reply.raise_for_status()
    return reply.ok


def create(table, columns, primary_key=(), partition=(), options=None, s3=None):
    catalog, name = open_catalog(table, s3)
    fields = [
        DataField(id, name, DataTypeParser.parse_data_type(type)) for id, (name, type) in enumerate(columns.items())
    ]
    schema = Schema(
        fields=fields, partition_keys=list(partition), primary_keys=list(primary_key), options=options or {}
    )
    catalog.create_table(name, schema, False)


def variant_columns(table):
    return [field.name for field in table.fields if str(field.type).startswith("VARIANT")]


def write(table, rows, s3=None):
    """A value of a VARIANT column is any JSON-like value, of which None is SQL NULL."""
    table = open_table(table, s3)
    schema = PyarrowFieldParser.from_paimon_schema(table.fields)
    rows = [dict(zip(schema.names, row, strict=True)) for row in rows]
    for name in variant_columns(table):
        for row in (row for row in rows if row[name] is not None):
            variant = GenericVariant.from_python(row[name])
            row[name] = {"value": variant.value(), "metadata": variant.metadata()}
    builder = table.new_batch_write_builder()
    writer, commit = builder.new_write(), builder.new_commit()
    writer.write_arrow(pa.Table.from_pylist(rows, schema))
    commit.commit(writer.prepare_commit())
    writer.close()
    commit.close()


def update(table, row_ids, columns=None):
    """In a table with data evolution, gives these rows new values of some `columns`, or else deletes them."""
    table = open_table(table, None)
    builder = table.new_batch_write_builder()
    if columns:
        schema = PyarrowFieldParser.from_paimon_schema(table.fields)
        values = {name: pa.array(values, schema.field(name).type) for name, values in columns.items()}
        updater = builder.new_update().with_update_type(list(columns))
        messages = updater.update_by_arrow_with_row_id(pa.table({"_ROW_ID": row_ids, **values}))
    else:
        messages = builder.new_update().delete_by_row_id(row_ids)
    builder.new_commit().commit(messages)


def read(table, where=None, s3=None):
    """The number of files planned, and the rows as tuples."""
    table = open_table(table, s3)
    builder = table.new_read_builder()
    if where:
        predicates = builder.new_predicate_builder()
        builder = builder.with_filter(predicates.is_null(where[0]) if where[1] is None else predicates.equal(*where))
    splits = builder.new_scan().plan().splits()
    rows = builder.new_read().to_arrow(splits).to_pylist() if splits else []
    for name in variant_columns(table):
        for row in (row for row in rows if row[name] is not None):
            row[name] = GenericVariant.from_arrow_struct(row[name]).to_python()
    rows = [tuple(map(with_plain_zone, row.values())) for row in rows]
    return {"files": sum(len(split.files) for split in splits), "rows": rows}


def with_plain_zone(value):
    """Here pyarrow takes its zones from pytz, which the tests' environment lacks."""
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def accept_older_manifests():
    """Java Paimon 0.9 writes no _VALUE_STATS_COLS. PyPaimon insists on it, where newer Java takes it for null."""
    strict = ManifestFileManager._get_value_stats_fields
    ManifestFileManager._get_value_stats_fields = lambda manager, file, schema: strict(
        manager, {"_VALUE_STATS_COLS": None, **file}, schema
    )


def main():
    accept_older_manifests()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        command, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = {"result": {"create": create, "write": write, "update": update, "read": read}[command](**arguments)}
        except Exception:
            reply = {"error": traceback.format_exc()}
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    main()

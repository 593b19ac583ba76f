"""Works out which files a table needs, from its metadata alone and with none of Boathouse's code."""

import json
from pathlib import Path

import fastavro


def _records(path):
    with open(path, "rb") as file:
        return list(fastavro.reader(file))


def present(folder):
    return {path for path in folder.rglob("*") if path.is_file()}


def needed_by_iceberg(metadata_file):
    def local(location):
        return Path(location.removeprefix("file://").removeprefix("file:"))

    metadata = json.loads(metadata_file.read_text())
    older = {local(entry["metadata-file"]) for entry in metadata.get("metadata-log", [])}
    lists = {local(snapshot["manifest-list"]) for snapshot in metadata.get("snapshots", [])}
    manifests = {local(record["manifest_path"]) for path in lists for record in _records(path)}
    deleted = 2
    entries = [entry for path in manifests for entry in _records(path) if entry["status"] != deleted]
    contents = {local(entry["data_file"]["file_path"]) for entry in entries}
    return {metadata_file, metadata_file.with_name("version-hint.text")} | older | lists | manifests | contents


def needed_by_paimon(folder):
    """Data and index files are known by name, which is unique. One that is missing stays a bare name."""
    by_name = {path.name: path for path in present(folder)}
    snapshots = {*folder.glob("snapshot/snapshot-*"), *folder.glob("tag/tag-*")}
    names = set()
    for snapshot in (json.loads(path.read_text()) for path in snapshots):
        lists = [snapshot["baseManifestList"], snapshot["deltaManifestList"]]
        manifests = [record["_FILE_NAME"] for name in lists for record in _records(folder / "manifest" / name)]
        live = set()
        for entry in (entry for name in manifests for entry in _records(folder / "manifest" / name)):
            file = (entry["_FILE"]["_FILE_NAME"], entry["_FILE"]["_LEVEL"])
            live.add(file) if entry["_KIND"] == 0 else live.remove(file)
        names |= {*lists, *manifests, *(name for name, _ in live)}
        if changelog := snapshot.get("changelogManifestList"):
            logs = [record["_FILE_NAME"] for record in _records(folder / "manifest" / changelog)]
            entries = [entry for name in logs for entry in _records(folder / "manifest" / name)]
            names |= {changelog, *logs, *(entry["_FILE"]["_FILE_NAME"] for entry in entries)}
        if index := snapshot.get("indexManifest"):
            names |= {index, *(record["_FILE_NAME"] for record in _records(folder / "manifest" / index))}
    hints = {folder / "snapshot/LATEST", folder / "snapshot/EARLIEST"} & present(folder)
    return snapshots | hints | set(folder.glob("schema/schema-*")) | {by_name.get(name, Path(name)) for name in names}

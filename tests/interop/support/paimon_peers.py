"""Java Paimon and PyPaimon as long-lived processes, so that a test step does not pay for starting one."""

import json
import os
import pickle
import subprocess
from pathlib import Path

from .server import environment

HERE = Path(__file__).parent
SPARK_JARS = ["hadoop-client", "slf4j-api", "commons-logging", "zstd-jni", "snappy-java", "lz4-java", "rocksdbjni"]


class Peer:
    """`peer.COMMAND(table_folder, **arguments)` runs one of the process's commands."""

    def __init__(self, command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def __getattr__(self, command):
        def run(table, **arguments):
            self._process.stdin.write(self._encode(command, {"table": str(table), **arguments}))
            self._process.stdin.flush()
            reply = self._decode(self._process.stdout)
            assert "error" not in reply, reply["error"]
            return reply["result"]

        return run

    def rows(self, table, **arguments):
        """A table's rows, as `in_order` sorts them."""
        return in_order(self.read(table, **arguments)["rows"])


class JavaPaimon(Peer):
    """Takes and gives every plain value as text. The commands are in `PaimonPeer.java`."""

    def __init__(self, peers):
        [spark] = peers.glob("spark35/lib/python3*/site-packages/pyspark/jars")
        jars = [peers / "jars/paimon.jar", *(jar for name in SPARK_JARS for jar in spark.glob(f"{name}-*.jar"))]
        flags = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dfile.encoding=UTF-8", "-Duser.timezone=UTC"]
        super().__init__(["java", *flags, "-cp", os.pathsep.join(map(str, jars)), HERE.parent / "PaimonPeer.java"])

    def _encode(self, command, arguments):
        return json.dumps({"command": command, **arguments}).encode() + b"\n"

    def _decode(self, replies):
        return json.loads(replies.readline())


class PyPaimon(Peer):
    """Takes and gives Python values. The commands are in `pypaimon_peer.py`."""

    def __init__(self, peers):
        super().__init__([peers / "paimon/bin/python", "-B", "-P", HERE / "pypaimon_peer.py"])

    def _encode(self, command, arguments):
        return pickle.dumps((command, arguments))

    def _decode(self, replies):
        return pickle.load(replies)


def in_order(rows):
    """Rows as tuples, in an order that does not depend on whether their values are text."""
    return sorted(map(tuple, rows), key=lambda row: [str(value) for value in row])


def as_text(rows):
    """Rows of numbers and strings, as Java gives them."""
    return in_order([None if value is None else str(value) for value in row] for row in rows)

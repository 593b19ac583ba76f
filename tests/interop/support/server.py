"""The binary under test, as a command and as a running server."""

import os
import signal
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import adbc_driver_manager

from .client import Client

ROOT = Path(__file__).resolve().parents[3]


def binary():
    """`BOATHOUSE_BIN`, or else what `cargo build` made."""
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    path = Path(os.environ.get("BOATHOUSE_BIN", target / "debug/boathouse")).resolve()
    assert path.is_file(), f"{path} is missing: run `cargo build`, or set BOATHOUSE_BIN"
    return path


def environment(extra=None):
    """The test's environment, less any variable that would set a flag or give keys to a cloud."""
    hidden = ("BOATHOUSE_", "AWS_", "GOOGLE_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(hidden)}
    return {**inherited, "AWS_EC2_METADATA_DISABLED": "true", **(extra or {})}


def run(*arguments, check=True, env=None, **options):
    """Runs `boathouse ARGUMENTS` to its end, capturing its output as text."""
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(
        [binary(), *map(str, arguments)], capture_output=True, encoding="utf-8", env=environment(env), **options
    )
    assert not check or result.returncode == 0, result.stderr
    return result


class Server:
    """`boathouse serve`, or `worker`, on a free loopback port, which changes at each start.

    Most tests count files or snapshots, so it compacts in the background only if asked to.
    """

    def __init__(self, warehouse, *flags, env=None, command="serve", compacts=False):
        self._command = command
        self.warehouse = Path(warehouse)
        self._flags = [str(flag) for flag in flags]
        self._env = environment(env) | ({} if compacts else {"BOATHOUSE_AUTO_COMPACT": "off"})
        self._clients = []
        self._log = tempfile.NamedTemporaryFile("ab", prefix="boathouse-", suffix=".log")
        self.start()

    def start(self):
        listen = [] if "--listen" in self._flags else ["--listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [binary(), self._command, "--warehouse", self.warehouse, *listen, *self._flags],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=self._env,
            text=True,
        )
        first_line = self.process.stdout.readline()
        assert first_line.startswith("listening on "), f"the server did not start:\n{first_line}{self.log()}"
        self.url = first_line.removeprefix("listening on ").strip()
        self.port = int(self.url.rpartition(":")[2])
        if "--iceberg-rest-listen" in self._flags:
            self.rest_url = self.process.stdout.readline().split()[-1]

    def connect(self, catalog=None, **options):
        """A new session, closed when the server ends. `options` are ADBC's, such as `username`."""
        client = Client(self.url, **options)
        self._clients.append(client)
        if catalog:
            client.execute(f"SWITCH {catalog}")
        return client

    def log(self):
        """All that the server has written to standard error."""
        return Path(self._log.name).read_text(errors="replace")

    def stop(self):
        """Sends SIGTERM, and returns the exit code."""
        return self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        """Kills the server if it runs, and starts it again. Connect anew afterwards."""
        self.kill()
        self.start()

    def close(self):
        self.kill()
        for client in self._clients:
            with suppress(adbc_driver_manager.Error):
                client.close()
        self._log.close()

    def _end(self, signal_number):
        self.process.send_signal(signal_number)
        code = self.process.wait()
        self.process.stdout.close()
        return code

    def iceberg_metadata(self, table, database="default"):
        """The current metadata file of a table in the built-in Iceberg catalog."""
        return iceberg_metadata(self.warehouse / "iceberg/catalog.db", table, database)

    def paimon_folder(self, table, database="default"):
        return self.warehouse / "paimon" / f"{database}.db" / table


def iceberg_metadata(catalog_file, table, database="default"):
    with closing(sqlite3.connect(f"file:{catalog_file}?mode=ro", uri=True, timeout=60)) as catalog:
        query = "SELECT metadata_location FROM iceberg_tables WHERE table_namespace = ? AND table_name = ?"
        [(location,)] = catalog.execute(query, (database, table)).fetchall()
    return Path(location.removeprefix("file://").removeprefix("file:"))

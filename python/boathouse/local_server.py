"""The private server that this process runs for a warehouse folder."""

import atexit
import os
import secrets
import subprocess
import sysconfig
import tempfile
import threading
from importlib import metadata
from pathlib import Path

from adbc_driver_manager import AdbcStatusCode, OperationalError

USER = "owner"

# These would change who can reach the server, or how. The other variables, such as the memory limit, apply to it.
_IGNORED_VARIABLES = {
    "BOATHOUSE_ICEBERG_REST_LISTEN",
    "BOATHOUSE_METRICS_LISTEN",
    "BOATHOUSE_NO_AUTH",
    "BOATHOUSE_NO_TLS",
    "BOATHOUSE_TLS_CERT",
    "BOATHOUSE_TLS_KEY",
}

# It is reentrant because the garbage collector may close a connection while the lock is held.
_lock = threading.RLock()
_servers: dict[str, "LocalServer"] = {}


def _failure(message: str) -> OperationalError:
    return OperationalError(message, status_code=AdbcStatusCode.IO)


def find_binary() -> Path:
    """BOATHOUSE_BIN, or else the program that was installed with this package, wherever PATH leads."""
    if override := os.environ.get("BOATHOUSE_BIN"):
        if not os.path.isfile(override) or not os.access(override, os.X_OK):
            raise _failure(f"BOATHOUSE_BIN names no program: {override!r}. Correct it or unset it.")
        return Path(override).absolute()
    try:
        installed = [Path(str(file.locate())) for file in metadata.files("boathouse") or []]
    except metadata.PackageNotFoundError:
        installed = []
    # `pip install --target` records a place for scripts that it does not keep.
    usual = [Path(__file__).parents[1] / "bin/boathouse", Path(sysconfig.get_path("scripts")) / "boathouse"]
    for path in installed + usual:
        if path.name == "boathouse" and path.is_file():
            return path
    raise _failure("the boathouse program is not installed. Install the wheel, or set BOATHOUSE_BIN.")


class LocalServer:
    """`boathouse serve` on a free loopback port, behind a password that only this process knows."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.password = secrets.token_urlsafe(32)
        self._owner_pid = os.getpid()
        self._leases = 0
        binary = find_binary()
        env = {name: value for name, value in os.environ.items() if name not in _IGNORED_VARIABLES}
        env.setdefault("BOATHOUSE_ALLOW_FILES", "/")
        env.setdefault("BOATHOUSE_LOG_LEVEL", "warn")
        hashed = subprocess.run([binary, "hash-password"], input=self.password, capture_output=True, text=True, env=env)
        if hashed.returncode != 0:
            raise _failure(f"`{binary} hash-password` failed: {hashed.stderr.strip()}")

        # The server reads its users once, so the file can go as soon as it listens.
        with tempfile.NamedTemporaryFile("w", suffix=".toml") as users, tempfile.TemporaryFile() as log:
            users.write(f"[users.{USER}]\npassword = '{hashed.stdout.strip()}'\nrole = 'admin'\n")
            users.flush()
            # In a session of its own, it outlives the Ctrl-C that cancels a query.
            self.process = subprocess.Popen(
                [binary, "serve", "--listen=127.0.0.1:0", f"--warehouse={folder}", f"--users={users.name}"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=env,
                start_new_session=True,
            )
            # If this process is killed, its end of the pipe closes, and the shell stops the server.
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", 'read -r line || kill "$1"', "boathouse-watchdog", str(self.process.pid)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self.process.stdout is not None
            try:
                ready, _, url = self.process.stdout.readline().decode().strip().rpartition(" ")
            except BaseException:
                self._stop()
                raise
            if ready != "listening on":
                self._stop()
                log.seek(0)
                raise _failure(f"no server could start on {folder!r}: {log.read().decode(errors='replace').strip()}")
        self.url = url

    @classmethod
    def acquire(cls, folder: str) -> "LocalServer":
        """The folder's server, started if need be. Each call needs its `release`."""
        folder = os.path.realpath(os.path.expanduser(folder))
        with _lock:
            server = _servers.get(folder)
            if server is not None:
                server._leases += 1
                if server._owner_pid == os.getpid() and server.process.poll() is None:
                    return server
                server._stop()
            server = cls(folder)
            server._leases = 1
            _servers[folder] = server
            return server

    def release(self) -> None:
        with _lock:
            self._leases -= 1
            if self._leases == 0:
                self._stop()

    def _stop(self) -> None:
        if _servers.get(self.folder) is self:
            del _servers[self.folder]
        # A forked child leaves its parent's server alone.
        if self._owner_pid != os.getpid() or self._watchdog.returncode is not None:
            return
        self.process.terminate()
        # The watchdog goes before the server is reaped, so that it never holds a pid that may be reused.
        self._watchdog.communicate(b"\n")
        # There is no timeout, since the server exits as soon as the commits under way have ended.
        self.process.communicate()


@atexit.register
def _stop_all() -> None:
    with _lock:
        for server in list(_servers.values()):
            server._stop()

"""The server that `connect` runs for a folder."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import boathouse


def servers_of(folder):
    """The ids of the running processes that serve the folder."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if f"--warehouse={folder}".encode() in path.read_bytes().split(b"\0"):
                found.append(int(path.parent.name))
        except OSError:
            pass
    return found


def test_connections_share_a_server_that_stops_with_the_last(tmp_path, monkeypatch):
    folder = tmp_path / "-it's a wäre house"
    monkeypatch.chdir(tmp_path)
    first, second = boathouse.connect(folder), boathouse.connect(folder.name)
    assert len(servers_of(folder)) == 1
    first.execute("CREATE TABLE t AS SELECT 7 AS n")
    first.close()
    first.close()
    assert second.execute("SELECT n FROM t").fetchall() == [(7,)]
    second.close()
    assert servers_of(folder) == []
    with boathouse.connect(folder) as again:
        assert again.execute("SELECT n FROM t").fetchall() == [(7,)]


def test_it_is_on_loopback_behind_a_random_password(tmp_path, monkeypatch):
    monkeypatch.setenv("BOATHOUSE_NO_AUTH", "true")
    monkeypatch.setenv("BOATHOUSE_LISTEN", "127.0.0.2:0")
    with boathouse.connect(tmp_path / "a") as db, boathouse.connect(tmp_path / "b") as other:
        server = db._server
        assert server.url.startswith("grpc://127.0.0.1:")
        for credentials in [{}, {"user": "owner", "password": other._server.password}]:
            with pytest.raises(boathouse.Error, match="UNAUTHENTICATED"):
                boathouse.connect(server.url, **credentials)
        for shown in ["cmdline", "environ"]:
            assert server.password.encode() not in Path(f"/proc/{server.process.pid}/{shown}").read_bytes()


@pytest.mark.parametrize("variable", ["BOATHOUSE_ICEBERG_REST_LISTEN", "BOATHOUSE_METRICS_LISTEN"])
def test_it_opens_no_other_port(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "127.0.0.1:0")
    with boathouse.connect(tmp_path) as db:
        assert f"{variable}=".encode() not in Path(f"/proc/{db._server.process.pid}/environ").read_bytes()


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_it_ends_with_its_program(tmp_path, ending):
    program = """
import sys, boathouse
db = boathouse.connect(sys.argv[1], autocommit=False)
db.execute("INSERT INTO t VALUES (1)")
db.commit()
left_open = db.execute("INSERT INTO t VALUES (?)", (2,))
print("written", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with boathouse.connect(tmp_path) as db:
        db.execute("CREATE TABLE t (n INT)")
        with subprocess.Popen([sys.executable, "-c", program, tmp_path], text=True, **pipes) as child:
            assert child.stdout.readline() == "written\n"
            [pid] = set(servers_of(tmp_path)) - {db._server.process.pid}
            exited = os.pidfd_open(pid)
            if ending == "kill":
                child.kill()
            assert child.communicate() == ("", "")
        assert select.select([exited], [], [], 60 if ending == "kill" else 0)[0] == [exited]
        os.close(exited)
        assert db.execute("SELECT n FROM t").fetchall() == [(1,)]


def test_a_server_that_died_is_replaced(tmp_path):
    with boathouse.connect(tmp_path) as old:
        old.execute("CREATE TABLE t AS SELECT 7 AS n")
        os.kill(old._server.process.pid, signal.SIGKILL)
        os.waitid(os.P_PID, old._server.process.pid, os.WEXITED | os.WNOWAIT)
        with pytest.raises(boathouse.OperationalError):
            old.execute("SELECT 1")
        new = boathouse.connect(tmp_path)
    with new:
        assert new.execute("SELECT n FROM t").fetchall() == [(7,)]
    assert servers_of(tmp_path) == []


def test_a_failed_connect_says_why_and_leaves_no_server(tmp_path, monkeypatch):
    with pytest.raises(boathouse.ProgrammingError, match="nowhere"):
        boathouse.connect(tmp_path, catalog="nowhere")
    assert servers_of(tmp_path) == []
    (tmp_path / "file").touch()
    with pytest.raises(boathouse.OperationalError, match="no server could start on .*file.*: .+"):
        boathouse.connect(tmp_path / "file")
    monkeypatch.setenv("BOATHOUSE_BIN", str(tmp_path / "file"))
    with pytest.raises(boathouse.OperationalError, match="BOATHOUSE_BIN names no program"):
        boathouse.connect(tmp_path)

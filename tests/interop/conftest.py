"""Fixtures for the tests that run the binary against other engines and clients.

BOATHOUSE_BIN names the binary, and BOATHOUSE_TEST_DATA the folder of outside test data. `tests/oracles/setup.sh`
installs the other engines. A test that lacks its data or its engine is skipped, or fails when CI is set.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import services
from support.azurite import azurite_server
from support.oracles import Oracles
from support.paimon_peers import JavaPaimon, PyPaimon
from support.process import unavailable
from support.server import Server


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("BOATHOUSE_TEST_DATA")
    if not folder:
        unavailable("BOATHOUSE_TEST_DATA is not set")
    assert Path(folder).is_dir(), f"BOATHOUSE_TEST_DATA names no folder: {folder}"
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def oracles():
    oracles = Oracles()
    if not (oracles.peers / "installed").exists():
        unavailable("the other engines are not installed: run tests/oracles/setup.sh")
    return oracles


@pytest.fixture
def warehouse(tmp_path):
    return tmp_path / "warehouse"


@pytest.fixture
def start_server(warehouse):
    """`start_server(*flags, env=None, warehouse=...)`: one more server, by default on the test's warehouse."""
    with ExitStack() as stack:

        def start(*flags, env=None, warehouse=warehouse, **options):
            server = Server(warehouse, *flags, env=env, **options)
            stack.callback(server.close)
            # pytest shows this only for a test that failed.
            stack.callback(lambda: print(server.log()[-4000:]))
            return server

        yield start


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture(scope="module")
def module_server(tmp_path_factory):
    """One server for all the tests of a file."""
    server = Server(tmp_path_factory.mktemp("warehouse"))
    yield server
    server.close()


@pytest.fixture(params=["iceberg", "paimon"])
def catalog(request):
    """Runs the test once for each built-in catalog."""
    return request.param


@pytest.fixture
def db(server):
    return server.connect()


@pytest.fixture(scope="session")
def s3(oracles, tmp_path_factory):
    with services.s3_server(oracles, tmp_path_factory.mktemp("s3")) as s3:
        yield s3


@pytest.fixture(scope="session")
def azure(oracles, tmp_path_factory):
    with azurite_server(oracles, tmp_path_factory.mktemp("azure")) as azure:
        yield azure


@pytest.fixture(scope="session")
def rest_catalog(oracles, tmp_path_factory):
    with services.rest_catalog_server(oracles, tmp_path_factory.mktemp("rest")) as uri:
        yield uri


@pytest.fixture(scope="session")
def postgres():
    with services.postgres_server() as uri:
        yield uri


@pytest.fixture(scope="session")
def java(oracles):
    with JavaPaimon(oracles.peers) as peer:
        yield peer


@pytest.fixture(scope="session")
def python(oracles):
    with PyPaimon(oracles.peers) as peer:
        yield peer

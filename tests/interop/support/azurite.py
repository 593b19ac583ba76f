"""Microsoft's emulator of Azure Storage, with one account and one container."""

import hmac
import http.client
import os
from base64 import b64decode, b64encode
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from urllib.parse import urlencode

from .process import free_port, service, unavailable


class Azurite:
    key = b64encode(b"the key of a test account").decode()
    root = "abfss://files@lake.dfs.core.windows.net"

    def __init__(self, port):
        self.port = port
        self.endpoint = f"http://127.0.0.1:{port}/lake"

    def properties(self):
        return {"adls.connection-string": f"AccountName=lake;AccountKey={self.key};BlobEndpoint={self.endpoint}"}

    def sas_token(self, expires_at=4e9):
        """For the whole account, until that many seconds after 1970."""
        expiry = f"{datetime.fromtimestamp(expires_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
        fields = {
            "sp": "rwdlc",
            "ss": "b",
            "srt": "sco",
            "st": "",
            "se": expiry,
            "sip": "",
            "spr": "",
            "sv": "2019-12-12",
        }
        signed = "".join(f"{value}\n" for value in ["lake", *fields.values()])
        fields["sig"] = b64encode(hmac.digest(b64decode(self.key), signed.encode(), "sha256")).decode()
        return urlencode({name: value for name, value in fields.items() if value})

    def container(self, method, query=""):
        """The reply to a request about the container."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, f"/lake/files?restype=container&{query}{self.sas_token()}")
            response = connection.getresponse()
            assert response.status < 300, response.read()
            return response.read().decode()


@contextmanager
def azurite_server(oracles, folder):
    program = oracles.peers / "azurite/node_modules/.bin/azurite-blob"
    if not program.exists():
        unavailable("Azurite is not installed: run tests/oracles/setup-azurite.sh")
    azure = Azurite(free_port())
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", azure.port, "--silent", "--disableTelemetry"]
    path = f"{oracles.peers / 'node/bin'}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "AZURITE_ACCOUNTS": f"lake:{azure.key}"}
    with service([*command, "--inMemoryPersistence"], azure.port, folder / "log", env=environment, cwd=folder):
        azure.container("PUT")
        yield azure

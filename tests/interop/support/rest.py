"""Plain HTTP calls to our Iceberg REST port."""

import requests
from pyiceberg.catalog.rest import RestCatalog

from .users import PASSWORD

LISTEN = ("--iceberg-rest-listen", "127.0.0.1:0")
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}


class Rest:
    """Paths are relative to the catalog, unless they start with a slash."""

    def __init__(self, server, user=None, catalog="iceberg"):
        self._url, self._catalog = server.rest_url, catalog
        self._auth = user and (user, PASSWORD)

    def send(self, method, path, body=None, **options):
        url = self._url + (path if path.startswith("/") else f"/v1/{self._catalog}/{path}")
        return requests.request(method, url, json=body, auth=self._auth, timeout=60, **options)

    def call(self, method, path, body=None):
        response = self.send(method, path, body)
        assert response.ok, response.text
        return response.json() if response.content else None

    def error(self, method, path, body=None):
        """Such as `404 NoSuchTableException: table d.t does not exist`."""
        response = self.send(method, path, body)
        assert not response.ok, response.text
        error = response.json()["error"]
        assert error["code"] == response.status_code
        return f"{error['code']} {error['type']}: {error['message']}"


def commit(*updates, requirements=()):
    return {"requirements": list(requirements), "updates": list(updates)}


def set_properties(properties):
    return {"action": "set-properties", "updates": properties}


def identifier(database, name):
    return {"namespace": database.split("."), "name": name}


def new_view(name, sql="SELECT 1 AS id"):
    version = {"version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": []}
    representations = [{"type": "sql", "sql": sql, "dialect": "spark"}]
    return {"name": name, "schema": SCHEMA, "view-version": version | {"representations": representations}}


def pyiceberg(server, user=None, **properties):
    if user:
        properties |= {"credential": f"{user}:{PASSWORD}", "oauth2-server-uri": f"{server.rest_url}/v1/oauth/tokens"}
    return RestCatalog("served", uri=server.rest_url, **properties)

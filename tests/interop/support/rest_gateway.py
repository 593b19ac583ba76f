"""A cloud's REST catalog, played by a gateway before Java's. It checks signatures, vends credentials and throttles."""

import http.client
import json
import re
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Gateway(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = urlsplit(upstream).netloc
        self.uri = f"http://127.0.0.1:{self.server_port}"
        self.config = {"defaults": {}, "overrides": {}}
        # Java keeps its metadata files on disk. Clients are told that the warehouse is at this URL.
        self.warehouse = None
        self.real_warehouse = None
        # Called with each request. It may answer with a status, a body and headers.
        self.intercept = lambda request: None
        # Called with a request and its table's location. It gives what is added to the table's metadata.
        self.hand_out = lambda request, location: {}
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.route, self.time = urlsplit(self.path).path, time.monotonic()
        self.is_commit = b'"requirements"' in self.body
        self.server.requests.append(self)
        status, reply, headers = self.server.intercept(self) or self.answer()
        body = json.dumps(reply).encode() if status != 204 else b""
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_DELETE = serve

    def answer(self):
        if self.route.endswith("/v1/config"):
            return 200, self.server.config, {}
        status, reply = self.forward()
        if status == 200 and "table-uuid" in reply.get("metadata", {}) and not self.is_commit:
            reply |= self.server.hand_out(self, reply["metadata"]["location"])
            if self.route.endswith("/credentials"):
                reply = {"storage-credentials": reply["storage-credentials"]}
        return status, reply, {}

    def forward(self):
        gateway, body = self.server, self.body.decode()
        if gateway.real_warehouse:
            body = body.replace(gateway.warehouse, gateway.real_warehouse)
        path = re.sub("^.*?/(namespaces|tables|transactions)", r"/v1/\1", self.path.removesuffix("/credentials"))
        with closing(http.client.HTTPConnection(gateway.upstream)) as upstream:
            upstream.request(self.command, path, body.encode())
            response = upstream.getresponse()
            text = response.read().decode() or "{}"
        if gateway.warehouse and (found := re.search('file:/*(/[^"]*?/warehouse)', text)):
            gateway.real_warehouse = f"file://{found[1]}"
            text = re.sub(f"file:/*{re.escape(found[1])}", gateway.warehouse, text)
        return response.status, json.loads(text)

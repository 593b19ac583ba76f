"""An S3 and a Google Cloud Storage in memory, each with one bucket.

Unlike SeaweedFS, this S3 takes each key as it is, as Amazon's does, and it can ignore If-None-Match. The packaged
emulators of GCS serve its JSON API, and Boathouse speaks the XML API, which is S3's with a few changes.
"""

import re
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from html import escape, unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote

LONG_AGO = datetime(2024, 1, 1, tzinfo=UTC)


class BucketMock(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.endpoint = f"http://127.0.0.1:{self.server_port}"
        self.objects = {}
        self.written_at = {}
        self.uploads = {}
        self.keys_put = []
        self.lock = threading.Lock()

    def guard(self, request, keys, body):
        """May answer a request about these keys, with a status, a body and headers."""


class S3Mock(BucketMock):
    page_size = 3
    honours_if_none_match = True

    def properties(self):
        return {"s3.endpoint": self.endpoint, "s3.region": "us-east-1", "s3.access_key": "a", "s3.secret_key": "b"}

    def only_creates(self, headers):
        return self.honours_if_none_match and "If-None-Match" in headers


class GcsMock(BucketMock):
    page_size = 50
    root = "gs://b"

    def properties(self):
        return {"gcs.service.host": self.endpoint, "gcs.oauth2.token": "a-google-token"}

    def only_creates(self, headers):
        return headers["x-goog-if-generation-match"] == "0"

    def guard(self, request, keys, body):
        if request.headers["Authorization"] != "Bearer a-google-token":
            return 401, b"", {}
        if request.path.endswith("?delete"):
            return 400, b"there is no delete in bulk", {}
        if request.command == "DELETE" and "?" not in request.path and keys[0] not in self.objects:
            return 404, b"", {}
        return None


@contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()


class Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve(self):
        path, _, query = self.path.partition("?")
        key = unquote(path[1:].partition("/")[2])
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        query = parse_qs(query, keep_blank_values=True)
        in_bulk = re.findall("<Key>(.*?)</Key>", body.decode()) if "delete" in query else []
        keys = [unescape(key) for key in in_bulk] or query.get("prefix", [key])
        with self.server.lock:
            status, reply, headers = self.server.guard(self, keys, body) or self.answer(keys, query, body)
        modified = f"{self.server.written_at.get(key, LONG_AGO):%a, %d %b %Y %H:%M:%S} GMT"
        self.send_response(status)
        always = {"Content-Length": len(reply), "ETag": '"1"', "Last-Modified": modified}
        for name, value in {**always, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def answer(self, keys, query, body):
        mock, key = self.server, keys[0]
        if "list-type" in query:
            return 200, self.listing(**{name.replace("-", "_"): value for name, [value] in query.items()}), {}
        if "uploads" in query or "uploadId" in query:
            return 200, self.upload(key, query, body).encode(), {}
        if "delete" in query or self.command == "DELETE":
            for doomed in keys:
                mock.objects.pop(doomed, None)
            return 200, b"<DeleteResult><Deleted><Key>any</Key></Deleted></DeleteResult>", {}
        if self.command == "PUT":
            mock.keys_put.append(key)
            if mock.only_creates(self.headers) and key in mock.objects:
                return 412, b"", {}
            mock.objects[key], mock.written_at[key] = body, datetime.now(UTC)
            return 200, b"", {}
        if (data := mock.objects.get(key)) is None:
            return 404, b"", {}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            start, last = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
            return 206, data[start : last + 1], {"Content-Range": f"bytes {start}-{last}/{len(data)}"}
        return 200, data, {}

    def upload(self, key, query, body):
        mock, [upload] = self.server, query.get("uploadId", [uuid.uuid4().hex])
        parts = mock.uploads.setdefault(upload, {})
        if self.command == "PUT":
            parts[int(query["partNumber"][0])] = body
        elif self.command == "POST" and "uploadId" in query:
            mock.objects[key] = b"".join(part for _, part in sorted(mock.uploads.pop(upload).items()))
            mock.written_at[key] = datetime.now(UTC)
        return f"<Result><UploadId>{upload}</UploadId><ETag>1</ETag></Result>"

    def listing(self, prefix="", delimiter=None, continuation_token="0", **_):
        entries = {}
        for key, data in sorted(item for item in self.server.objects.copy().items() if item[0].startswith(prefix)):
            if delimiter and (end := key.find(delimiter, len(prefix))) >= 0:
                entries[key[: end + 1]] = f"<CommonPrefixes><Prefix>{escape(key[: end + 1])}</Prefix></CommonPrefixes>"
            else:
                modified = self.server.written_at.get(key, LONG_AGO).isoformat()
                facts = f"<Size>{len(data)}</Size><LastModified>{modified}</LastModified>"
                entries[key] = f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>"
        end = int(continuation_token) + self.server.page_size
        more = f"<NextContinuationToken>{end}</NextContinuationToken>" if end < len(entries) else ""
        page = "".join(sorted(list(entries.values())[end - self.server.page_size : end]))
        return f"<ListBucketResult>{page}{more}</ListBucketResult>".encode()

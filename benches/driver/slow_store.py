"""An S3 on loopback that answers each request late, as a distant one does."""

import http.client
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyarrow.fs

from .peers import ORACLES

S3_SERVER = ORACLES / "s3-server"
S3_PORT, ACCESS_KEY, SECRET_KEY, REGION = 18333, "peerkey", "peersecret123", "us-east-1"
DELAY_SECONDS = 0.03


class SlowStore(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Forwarder)
        # When each request ended, and when it had begun.
        self.requests: list[tuple[float, float]] = []

    def properties(self) -> str:
        keys = {"endpoint": f"http://127.0.0.1:{self.server_port}", "region": REGION}
        keys |= {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY}
        return ", ".join(f"'s3.{key}' = '{value}'" for key, value in keys.items())

    def take_longest_sequence(self) -> int:
        """The most requests since the last call of which each began after the one before had ended."""
        requests, self.requests, count, free_from = self.requests, [], 0, 0.0
        for end, start in sorted(requests):
            if start >= free_from:
                count, free_from = count + 1, end
        return count


class Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowStore

    def log_message(self, *_: object) -> None:
        pass

    def forward(self) -> None:
        started, body = time.monotonic(), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        time.sleep(DELAY_SECONDS)
        with closing(http.client.HTTPConnection("127.0.0.1", S3_PORT)) as store:
            store.request(self.command, self.path, body, dict(self.headers))
            response = store.getresponse()
            reply = response.read()
        self.server.requests.append((time.monotonic(), started))
        self.send_response_only(response.status)
        headers = {"Content-Length": str(len(reply)), **dict(response.getheaders())}
        for name in headers.keys() - {"Transfer-Encoding"}:
            self.send_header(name, headers[name])
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward


@contextmanager
def slow_store(folder: Path) -> Iterator[SlowStore]:
    """It has the bucket `lake`."""
    process = subprocess.Popen([S3_SERVER, folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        make_bucket()
        with SlowStore() as store:
            threading.Thread(target=store.serve_forever, daemon=True).start()
            yield store
            store.shutdown()
    finally:
        process.kill()
        process.wait()


def make_bucket() -> None:
    keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": REGION, "allow_bucket_creation": True}
    files = pyarrow.fs.S3FileSystem(endpoint_override=f"http://127.0.0.1:{S3_PORT}", **keys)
    for _ in range(120):
        try:
            files.create_dir("lake")
            with files.open_output_stream("lake/ready") as probe:
                probe.write(b"ready")
            return
        except OSError:
            time.sleep(0.5)
    raise RuntimeError("S3 did not start")

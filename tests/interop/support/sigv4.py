"""Checks a request's Signature Version 4, as a service of AWS does."""

import hmac
import re
from hashlib import sha256
from urllib.parse import quote, unquote

AUTHORIZATION = re.compile(r"AWS4-HMAC-SHA256 Credential=([^/]+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


def signer_of(request, body, service, region, secret_of):
    """The access key that signed the request of an HTTP handler, or None. `secret_of` gives a key's secret."""
    if not (found := AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))):
        return None
    key_id, _, names, signature = found.groups()
    must_be_signed = {name.lower() for name in request.headers if name.lower().startswith("x-amz-")} | {"host"}
    if not must_be_signed <= set(names.split(";")):
        return None
    path, _, query = request.path.partition("?")
    pairs = [pair.partition("=")[::2] for pair in query.split("&") if pair]
    canonical = [
        request.command,
        # Every service but S3 escapes the path a second time.
        path if service == "s3" else quote(path),
        "&".join("=".join(pair) for pair in sorted([quote(unquote(part), safe="") for part in p] for p in pairs)),
        "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";")),
        names,
        sha256(body).hexdigest(),
    ]
    stamp = request.headers["X-Amz-Date"]
    scope = [stamp[:8], region, service, "aws4_request"]
    to_sign = ["AWS4-HMAC-SHA256", stamp, "/".join(scope), sha256("\n".join(canonical).encode()).hexdigest()]
    key = f"AWS4{secret_of(key_id)}".encode()
    for part in [*scope, "\n".join(to_sign)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key_id if key.hex() == signature else None

"""A registry on loopback that serves ROOTFS_TAR as `bash`. Prints its port, and ends when stdin does.

Given NAME:PASSWORD too, it serves nobody else.
"""

import base64
import hashlib
import http.server
import io
import json
import platform
import sys
import tarfile
import threading
from pathlib import Path

OCI = "application/vnd.oci.image"
blobs = {}


def publish(kind, data):
    digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
    blobs[digest] = data
    return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(data)}


def top_layer():
    """The engine has the root file system already, so this gives it something to fetch."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(__file__, "registry.py")
    return packed.getvalue()


def make_manifest(rootfs):
    layers = [publish("layer.v1.tar", data) for data in (rootfs.read_bytes(), top_layer())]
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Env": ["PATH=/usr/bin", "PULLED=yes"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
    }
    config = publish("config.v1+json", json.dumps(config).encode())
    return json.dumps({"schemaVersion": 2, "config": config, "layers": layers}).encode()


class Registry(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, kind, body = 200, "application/json", b"{}"
        if login and self.headers.get("Authorization") != f"Basic {login}":
            status, body = 401, b'{"errors": [{"code": "UNAUTHORIZED", "message": "login required"}]}'
        elif self.path.startswith("/v2/stalls/"):
            threading.Event().wait()
        elif self.path.startswith("/v2/bash/manifests/"):
            kind, body = f"{OCI}.manifest.v1+json", manifest
        elif (digest := self.path.rpartition("/")[2]) in blobs:
            body = blobs[digest]
        elif self.path != "/v2/":
            status, body = 404, b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        self.send_response(status)
        if status == 401:
            self.send_header("WWW-Authenticate", 'Basic realm="testbed"')
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle_one_request(self):
        # The engine tries TLS first, and would wait for an answer while we waited for the end of a line.
        if self.rfile.peek(1)[:1] == b"\x16":
            self.wfile.write(b"HTTP/1.0 400 No TLS\r\n\r\n")
        else:
            super().handle_one_request()

    def log_message(self, *arguments):
        pass


login = base64.b64encode("".join(sys.argv[2:]).encode()).decode()
manifest = make_manifest(Path(sys.argv[1]))
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Registry)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()

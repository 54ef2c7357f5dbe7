"""A git server, a Python index and an npm registry in one, which want a token."""

import base64
import io
import json
import os
import subprocess
import tarfile
import zipfile

from tests.support.egress import Handler

TOKEN = "heliotrope-4417-marzipan"
MANIFEST = {"name": "demo", "version": "1.0.0"}


def add_wheel(site):
    (site / "demo").mkdir(parents=True)
    with zipfile.ZipFile(site / "demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "installed")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
        wheel.writestr(
            "demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr("demo-1.dist-info/RECORD", "")


def add_npm_package(site, url):
    site.mkdir(exist_ok=True)
    with tarfile.open(site / "demo.tgz", "w:gz") as package:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(text := json.dumps(MANIFEST).encode())
        package.addfile(entry, io.BytesIO(text))
    versions = {"1.0.0": {**MANIFEST, "dist": {"tarball": f"{url}/demo.tgz"}}}
    (site / "demo").write_text(
        json.dumps({"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": versions})
    )


def password_in(headers):
    scheme, _, value = headers.get("Authorization", "").partition(" ")
    return base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value


class GuardedHandler(Handler):
    def do_GET(self):
        if self.path.startswith("/to/"):
            self.answer(302, Location=self.path.removeprefix("/to/"))
        elif password_in(self.headers) != TOKEN:
            self.answer(401, WWW_Authenticate='Basic realm="test"')
        elif self.path == "/echo":
            self.answer(200, self.headers["Authorization"].encode(), X_Echo=self.headers["Authorization"])
        elif self.path.startswith("/git/"):
            self.run_git()
        elif self.command == "POST":
            super().do_POST()
        else:
            super().do_GET()

    do_POST = do_TRACE = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {**headers, "Content_Length": len(body)}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def run_git(self):
        path, _, query = self.path.partition("?")
        request = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": self.server.folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "test",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=request, capture_output=True, check=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        self.answer(200, body, **dict(line.split(": ") for line in head.decode().splitlines()))

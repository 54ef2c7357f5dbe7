"""Servers on loopback for the proxy to reach, and the proxy itself on a loop of its own."""

import asyncio
import contextlib
import http.server
import ipaddress
import select
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

from bashward.config import Config
from bashward.guards.network import PORT, Egress
from bashward.guards.network.inside import SocketListener
from bashward.sandbox import SandboxSpec

# Not 127.0.0.1, which commands reach without the proxy, as the sandbox's own.
ADDRESS = "127.0.0.2"


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves its folder, and a few paths that behave in particular ways."""

    protocol_version = "HTTP/1.1"

    def __init__(self, request, address, server):
        super().__init__(request, address, server, directory=server.folder)

    def log_message(self, *arguments):
        pass

    def parse_request(self):
        if parsed := super().parse_request():
            self.server.seen.append((self.requestline, self.headers))
        return parsed

    def reply(self, body, status=200):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path.endswith("/hello"):
            self.reply(b"hello from outside\n")
        elif self.path == "/until-close":
            self.raw(b"HTTP/1.0 200 OK\r\n\r\nall of it")
        elif self.path == "/cut":
            self.raw(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
        elif self.path == "/not-http":
            self.raw(b"220 ready\r\n\r\n")
        elif self.path == "/silent":
            self.rfile.read()
            self.server.left.set()
            self.close_connection = True
        elif self.path == "/chunks":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            for piece in (
                b"1",
                b";a=b\r\n<\r",
                b"\n%x\r\n" % 10**6,
                b"0\n" * 500_000,
                b"\r\n0\r\nX: 1\r\n",
                b"\r\n",
            ):
                self.wfile.write(piece)
                time.sleep(0.01)
        elif self.path == "/events":
            self.raw(b"HTTP/1.0 200 OK\r\n\r\n")
            self.server.left.wait(60)
        elif self.path == "/upgrade":
            self.raw(b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: shout\r\n\r\n")
            self.wfile.write(self.rfile.read().upper())
        else:
            super().do_GET()

    def do_POST(self):
        if self.path == "/refuse":
            self.reply(b"too large", 413)
            self.rfile.read(1 << 16)
            time.sleep(0.2)
            self.close_connection = True
        elif self.headers["Transfer-Encoding"]:
            body = b""
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
            self.reply(body)
        else:
            self.reply(self.rfile.read(int(self.headers["Content-Length"])))

    def raw(self, data):
        self.wfile.write(data)
        self.close_connection = True


class UpstreamHandler(Handler):
    """A host's own proxy. Every tunnel leads to the server's `onward` port on loopback, whatever is asked."""

    def do_GET(self):
        self.reply(b"hello from upstream\n", self.server.status)

    def do_CONNECT(self):
        self.raw(b"HTTP/1.1 %d -\r\n\r\n" % self.server.status)
        if self.server.status == 200:
            with socket.create_connection((ADDRESS, self.server.onward)) as onward:
                other = {self.connection: onward, onward: self.connection}
                while data := (source := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[source].sendall(data)


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256
    status = 200

    def server_bind(self):
        # HTTPServer's own looks its address up in the DNS.
        self.socket.bind(self.server_address)
        self.port = self.socket.getsockname()[1]
        self.host = f"{self.server_address[0]}:{self.port}"

    def handle_error(self, request, address):
        pass


@contextlib.contextmanager
def serving(folder, *, handler=Handler, address=ADDRESS, certificate=None):
    with Server((address, 0), handler) as server:
        server.folder, server.seen, server.left = str(folder), [], threading.Event()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def make_certificate(folder):
    """npm checks a certificate for a bare address against the name localhost."""
    certificate = folder / "authority.pem"
    subprocess.run(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        f"-addext subjectAltName=IP:{ADDRESS},DNS:localhost -keyout authority.key -out authority.pem".split(),
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return certificate


class OnlyTheProxy:
    """A sandbox's network that has no servers, and whose proxy is a socket of the test's."""

    def __init__(self, listener):
        self._listener = listener

    async def listen(self, address, port):
        return SocketListener(self._listener if port == PORT else socket.create_server(("127.0.0.1", 0)))

    async def connect(self, address, port):
        raise ConnectionRefusedError

    async def close(self):
        pass


class Proxy:
    """`names` is the whole DNS: a name gives a list of loopback addresses, or is a function that does."""

    def __init__(
        self,
        allow,
        *,
        names=None,
        environ=None,
        real_resolver=False,
        credentials=(),
        ask_host=None,
        secrets=None,
    ):
        self.incidents, self.looked_up, self.loop_errors = [], [], []
        self._names = names or {}
        config = Config(network={"allow": allow, "credentials": credentials, "ask": bool(ask_host)})
        spec = SandboxSpec(config, Path("/"), (), self.incidents.append, ask_host, secrets or {})
        resolver = {} if real_resolver else {"resolver": self._resolve}
        self.egress = Egress(spec, environ=environ or {}, **resolver)

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.address = listener.getsockname()
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(lambda loop, context: self.loop_errors.append(context))
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self.egress.attach(OnlyTheProxy(listener)), self._loop).result()
        return self

    def __exit__(self, *error):
        self.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        assert not asyncio.all_tasks(self._loop)
        self._loop.close()
        assert not self.loop_errors, self.loop_errors

    def close(self):
        asyncio.run_coroutine_threadsafe(self.egress.close(), self._loop).result()

    @property
    def notices(self):
        return [incident.notice for incident in self.incidents if incident.notice]

    def curl(self, *arguments, stdin=b""):
        proxy = "http://{}:{}".format(*self.address)
        command = ["curl", "-qsS", "-m", "30", "--proxy", proxy, "--noproxy", "", *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True)

    def connect(self):
        return socket.create_connection(self.address, timeout=30)

    def ask(self, request, *, half_close=False):
        """Send bytes, and return all that comes back until the proxy closes."""
        with self.connect() as connection, connection.makefile("rb") as answer:
            connection.sendall(request.encode("latin-1"))
            if half_close:
                connection.shutdown(socket.SHUT_WR)
            return answer.read().decode("latin-1")

    async def _resolve(self, name):
        self.looked_up.append(name)
        if name not in self._names:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        found = self._names[name]
        addresses = [ipaddress.ip_address(text) for text in (found() if callable(found) else found)]
        assert all(address.is_loopback for address in addresses)
        return addresses

"""A download of 200 MB through the proxy, beside the path beneath it"""

import asyncio
import contextlib
import http.server
import multiprocessing
import os
import ssl
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from bashward import BashTool, Config
from bashward.config.network import NetworkConfig
from bashward.guards.network import PORT
from bashward.sandbox import ExecSandbox
from bashward.tool.base import runner_of
from benchmarks.measuring import in_turns, own_status, print_table, runner

_MB, _PART_MB = 200, 5
_ADDRESS = "127.0.0.2"
_ROUNDS = 9


class _Zeros(http.server.BaseHTTPRequestHandler):
    """/N gives N megabytes, and /N/chunked gives them without a length."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        size, _, chunked = self.path[1:].partition("/")
        block = bytes(1_000_000)
        self.send_response(200)
        self.send_header(
            *(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", f"{size}000000"))
        )
        self.end_headers()
        block = b"%x\r\n%s\r\n" % (len(block), block) if chunked else block
        for _ in range(int(size)):
            self.wfile.write(block)
        self.wfile.write(b"0\r\n\r\n" if chunked else b"")

    def log_message(self, *_: object) -> None:
        pass


@contextlib.contextmanager
def _serving(certificate: Path | None = None) -> Iterator[str]:
    """In a process of its own, so that it does not share the proxy's interpreter."""
    with http.server.HTTPServer((_ADDRESS, 0), _Zeros, bind_and_activate=False) as server:
        server.socket.bind((_ADDRESS, 0))
        server.socket.listen()
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        process = multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True)
        process.start()
        try:
            yield f"{_ADDRESS}:{server.socket.getsockname()[1]}"
        finally:
            process.kill()
            process.join()


class _Answer:
    def __init__(self) -> None:
        self.parts = asyncio.Semaphore(0)

    def output(self, data: bytes) -> None:
        for _ in data:
            self.parts.release()

    def stderr(self, data: bytes) -> None:
        pass

    def ended(self) -> None:
        pass


def _bare_exec_stream(bash: BashTool, sandbox: ExecSandbox) -> Callable[[], object]:
    """The session is opened once, so that only the bytes are timed."""
    loop = runner_of(bash)._loop
    assert loop
    answer, block = _Answer(), bytes(_PART_MB * 1_000_000)
    swallow = f"dd bs=256K count={len(block)} iflag=count_bytes,fullblock of=/dev/null"
    script = f"while read -rn1; do {swallow}; echo; done"
    stream = asyncio.run_coroutine_threadsafe(sandbox.open(["bash", "-c", script], answer), loop).result()

    async def send() -> None:
        # One part travels while the next waits: a stream queues without bound, and a long queue is slow.
        parts = _MB // _PART_MB
        for part in range(parts + 2):
            if part >= 2:
                await answer.parts.acquire()
            if part < parts:
                stream.write(b"." + block)

    return lambda: asyncio.run_coroutine_threadsafe(send(), loop).result()


def measure(workspace: Path, file: Path | None = None) -> None:
    """`file` is a config, which may choose a container or a pod."""
    certificate = workspace.with_name("server.pem")
    make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=bench"
    make += f" -addext subjectAltName=IP:{_ADDRESS}"
    made = subprocess.run(["openssl", *make.split(), "-keyout", "-"], check=True, capture_output=True)
    certificate.write_bytes(made.stdout)
    os.environ.update(
        SSL_CERT_FILE=str(certificate), CURL_CA_BUNDLE=str(certificate), BENCH_TOKEN="bench-value"
    )
    with _serving() as plain, _serving(certificate) as opaque, _serving(certificate) as decrypted:
        credentials = [{"env": "BENCH_TOKEN", "hosts": [decrypted]}]
        network = NetworkConfig(allow=[plain, opaque, decrypted], credentials=credentials)
        settings = Config.load(file) if file else Config()
        policy = Config(policy={"preset": "sandbox-only"}).policy
        with BashTool(
            workspace, config=settings.model_copy(update={"network": network, "policy": policy})
        ) as bash:
            # Not every image has curl.
            fetch = f"exec 3<>/dev/tcp/127.0.0.1/{PORT}"
            fetch += f"; printf 'GET http://{plain}/%d HTTP/1.0\\r\\n\\r\\n' $1 >&3"
            count = "dd bs=256K of=/dev/null <&3 2>&1 | grep -q ^$1'000... bytes'"
            runner(bash, f"fetch() ({fetch}; {count}); fetch 10")()
            before = own_status("VmHWM")
            runner(bash, f"fetch {_MB}")()
            growth = (own_status("VmHWM") - before) / 1024

            def both(options: str) -> tuple[Callable[[], object], Callable[[], object]]:
                curl = f"curl -fsSo /dev/null {options}"
                return lambda: subprocess.run([*curl.split(), "--noproxy", "*"], check=True), runner(
                    bash, curl
                )

            if isinstance(sandbox := runner_of(bash).session.sandbox, ExecSandbox):
                ways = {
                    "HTTP, beside a bare exec stream": (
                        _bare_exec_stream(bash, sandbox),
                        runner(bash, f"fetch {_MB}"),
                    )
                }
            else:
                ways = {
                    "HTTP": both(f"http://{plain}/{_MB}"),
                    "HTTP, chunked": both(f"http://{plain}/{_MB}/chunked"),
                    "HTTPS": both(f"https://{opaque}/{_MB}"),
                    "HTTPS with a credential": both(f"https://{decrypted}/{_MB}"),
                }
            rows = []
            for name, (beneath, proxied) in ways.items():
                took = in_turns({"beneath": beneath, "proxied": proxied}, _ROUNDS)
                speeds = [f"{_MB / seconds:.0f} MB/s" for seconds in took.values()]
                rows.append([name, *speeds, f"{took['beneath'] / took['proxied']:.2f}"])
    print_table(["", "beneath", "proxied", "ratio"], rows)
    print(f"\nThe host's peak memory grew by {growth:.1f} MB from a download of 10 MB to one of {_MB} MB.")

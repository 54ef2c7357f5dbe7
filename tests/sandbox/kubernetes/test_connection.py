"""The way to the API server is kubectl's. The server and the proxies here are on loopback."""

import asyncio
import json

import pytest

from bashward import Config
from bashward.backends.kubernetes.api import Api
from bashward.backends.kubernetes.connection import proxy_from_environment
from bashward.errors import SandboxError


@pytest.mark.parametrize(
    ("server", "exempt", "is_direct"),
    [
        ("https://10.1.2.3", "", False),
        ("https://10.1.2.3", "a.test, 10.0.0.0/8", True),
        ("https://[fd00::1]:6443", "fd00::/8", True),
        ("https://10.1.2.3:6443", "10.1.2.3:443", False),
        ("https://api.corp.test", "corp.test", True),
        ("https://corp.test", ".corp.test", False),
        ("https://notcorp.test", "corp.test", False),
        ("https://corp.test", "*", True),
        ("https://127.0.0.1:6443", "", True),
    ],
)
def test_the_environments_proxy_and_its_exceptions(server, exempt, is_direct):
    chosen = proxy_from_environment(server, {"https_proxy": "proxy.test:3128", "NO_PROXY": exempt})
    assert chosen == (None if is_direct else "http://proxy.test:3128")


@pytest.mark.anyio
@pytest.mark.parametrize("scheme", ["http", "socks5"])
async def test_a_kubeconfigs_proxy_carries_the_request_and_netrc_is_not_read(tmp_path, monkeypatch, scheme):
    seen = []

    async def proxy(reader, writer):
        if scheme == "socks5":
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(b"\5\0")
            seen.append(await reader.readexactly((await reader.readexactly(5))[4] + 2))
            writer.write(b"\5\0\0\1" + bytes(6))
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n" + b'{"kind": "Pod"}')
        writer.close()

    (tmp_path / ".netrc").write_text("default login anonymous password made-up")
    monkeypatch.setenv("NETRC", str(tmp_path / ".netrc"))
    server = await asyncio.start_server(proxy, "127.0.0.1")
    url = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "http://localhost:1", "proxy-url": url}}],
        "users": [{"name": "u", "user": {"token": "made-up"}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    async with Api.connected(Config(kubernetes={"kubeconfig": tmp_path / "config"}).kubernetes) as api:
        assert await api.get("p") == {"kind": "Pod"}
        server.close()
        with pytest.raises(SandboxError, match="cannot reach the cluster"):
            await api.get("p")
    assert b"localhost" in seen[0]
    assert b"Authorization: Bearer made-up" in seen[-1]

"""A client that knows no proxy reaches the exact names of network.allow, under the same rules."""

import pytest

from bashward import BashTool, Config
from bashward.guards.network.names import MOST_LISTENERS, local_names
from tests.support.container import merged
from tests.support.egress import UpstreamHandler, serving


def get(host, port):
    return (
        f"(exec 3<>/dev/tcp/{host}/{port} && printf 'GET /hello HTTP/1.0\\r\\n\\r\\n' >&3 && tail -n 1 <&3)"
    )


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """The host's own proxy, which plays every name, so that no test needs a DNS."""
    with serving(tmp_path) as server, serving(tmp_path, handler=UpstreamHandler) as upstream:
        upstream.onward = server.port
        for name in ("http_proxy", "https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "" if name.lower() == "no_proxy" else f"http://{upstream.host}")
        yield upstream


def tool(workspace, settings):
    network = {"allow": ["one.test", "two.test:8443", "*.wild.test"]}
    config = Config(**merged(settings, {"network": network, "policy": {"preset": "sandbox-only"}}))
    return BashTool(workspace, config=config)


@pytest.mark.parametrize(
    "kind",
    ["bubblewrap", *(pytest.param(name, marks=pytest.mark.container) for name in ("container", "docker"))],
)
def test_an_exact_name_leads_to_its_host_on_its_ports_alone(request, workspace, upstream, kind):
    with tool(workspace, {} if kind == "bubblewrap" else request.getfixturevalue(f"{kind}_settings")) as bash:
        for host, port in [("one.test", 443), ("one.test", 80), ("two.test", 8443)]:
            assert bash.run(get(host, port)).content == "hello from outside\n"
            assert upstream.seen.pop()[0] == f"CONNECT {host}:{port} HTTP/1.1"
        for host, port in [("two.test", 443), ("a.wild.test", 443), ("other.test", 443)]:
            assert (
                "only the exact names of network.allow" in bash.run(f"{get(host, port)} 2>&1 | tail").content
            )
    assert upstream.seen == []


def test_a_server_that_meets_a_names_port_is_told_what_to_do(workspace, upstream):
    with tool(workspace, {}) as bash:
        listen = "python3 -c 'import socket; socket.create_server((\"{}\", 8443))'"
        assert "use port 8443 here" in bash.run(listen.format("0.0.0.0")).content
        assert bash.run(listen.format("127.0.0.1")).exit_code == 0


def test_landlock_cannot_and_says_so(workspace, upstream):
    with tool(workspace, {"sandbox": {"backend": "landlock"}}) as bash:
        assert "even to a host of network.allow" in bash.run(f"{get('one.test', 443)} 2>&1 | tail").content


def test_only_exact_names_get_an_address_and_their_number_is_bounded():
    entries = ["A.test", "a.test:22", "b.test:*", "*.c.test", "*", "10.0.0.1", "localhost:1", "x.localhost"]
    found = [(each.name, each.ports) for each in local_names(entries)]
    assert found == [("a.test", (80, 443, 22)), ("b.test", (80, 443))]
    many = local_names(f"host{number}.test" for number in range(500))
    assert len({each.address for each in many}) == MOST_LISTENERS // 2

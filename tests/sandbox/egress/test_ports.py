"""The proxy and the ports on each back end with a network of its own, using only bash and Perl inside."""

import contextlib
import hashlib
import random
import socket
from types import SimpleNamespace

import pytest

from bashward import BashTool, Config
from bashward.errors import BashwardError, ConfigError, SandboxError
from bashward.guards.network import relayed
from tests.support.backends import open_config, until
from tests.support.container import merged
from tests.support.egress import make_certificate, serving
from tests.support.registries import TOKEN, GuardedHandler

HELLO = "hello from outside\n"
# Sends back whatever it gets, on ADDRESS PORT.
ECHO = """perl -MIO::Socket::INET -e '
    $server = IO::Socket::INET->new(LocalAddr => "$ARGV[0]:$ARGV[1]", Listen => 9, ReuseAddr => 1);
    while ($peer = $server->accept) { print $peer $data while sysread $peer, $data, 65536; close $peer }'"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def get(address, port, target, header="Accept: */*"):
    request = f"GET {target} HTTP/1.0\\r\\n{header}\\r\\n\\r\\n"
    return f"(exec 3<>/dev/tcp/{address}/{port} && printf \"{request}\" >&3 && sed '1,/^\\r$/d' <&3)"


def through_proxy(url, **more):
    return get("127.0.0.1", 43128, url, **more)


@pytest.fixture(
    scope="module",
    params=[
        "bubblewrap",
        pytest.param("container", marks=pytest.mark.container),
        pytest.param("docker", marks=pytest.mark.container),
        pytest.param("kubernetes", marks=pytest.mark.kubernetes),
    ],
)
def world(request, tmp_path_factory):
    settings = {} if request.param == "bubblewrap" else request.getfixturevalue(f"{request.param}_settings")
    site, port = tmp_path_factory.mktemp("site"), free_port()
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        serving(site) as allowed,
        serving(site) as unlisted,
        serving(site, address="127.0.0.1") as local,
        serving(site, handler=GuardedHandler) as guarded,
    ):
        monkeypatch.setenv("DEPLOY", TOKEN)
        network = {
            "allow": [allowed.host, guarded.host, f"localhost:{local.port}"],
            "credentials": [{"env": "DEPLOY", "hosts": [guarded.host]}],
            "forward": [port],
        }
        config = Config(**merged(settings, {"network": network, "limits": {"timeout": 40}}))
        with BashTool(tmp_path_factory.mktemp("workspace"), config=config) as bash:
            yield SimpleNamespace(**locals())


def start_echo(bash, address, port):
    bash.run(f"{ECHO} {address} {port} &")
    until(bash, f"(: </dev/tcp/{address}/{port}) 2>/dev/null")


def test_an_allowed_host_answers_through_the_proxy_alone(world):
    bash = world.bash
    assert bash.run(through_proxy(f"http://{world.allowed.host}/hello")).content == HELLO
    direct = bash.run(get("127.0.0.2", world.allowed.port, "/hello"))
    assert (direct.exit_code, "ignored the proxy" in direct.content) == (1, True)
    refused = bash.run(through_proxy(f"http://{world.unlisted.host}/hello"))
    assert f"[network: {world.unlisted.host} was refused: it is not in network.allow]" in refused.content
    assert world.unlisted.seen == []


def test_a_download_arrives_whole(world):
    (world.site / "big").write_bytes(data := random.Random(2).randbytes(12_000_000))
    result = world.bash.run(f"{through_proxy(f'http://{world.allowed.host}/big')} | sha256sum")
    assert result.content == f"{hashlib.sha256(data).hexdigest()}  -\n"


def test_a_credential_works_and_its_authority_is_in_the_bundle(world):
    request = through_proxy(f"http://{world.guarded.host}/hello", header="Authorization: Bearer $DEPLOY")
    assert world.bash.run(f"{request}; echo $DEPLOY").content == f"{HELLO}bashward-DEPLOY-placeholder\n"
    assert world.bash.run("tail -n 1 $SSL_CERT_FILE").content == "-----END CERTIFICATE-----\n"


def test_a_plain_client_reaches_an_allowed_port_of_the_hosts_localhost(world):
    assert world.bash.run(get("127.0.0.1", world.local.port, "/hello")).content == HELLO


def test_the_connect_helper_opens_a_tunnel_or_says_why_not(world):
    send = "printf 'GET /hello HTTP/1.0\\r\\n\\r\\n' | bashward-connect 127.0.0.2"
    assert world.bash.run(f"{send} {world.allowed.port}").content.endswith(HELLO)
    refused = world.bash.run(f"{send} {world.unlisted.port}")
    assert (refused.exit_code, "is refused" in refused.output) == (1, True)


def test_a_forwarded_port_carries_both_directions_once_a_server_listens(world):
    with (
        pytest.raises(ConnectionResetError),  # The reset can come before `connect` has returned.
        socket.create_connection(("127.0.0.1", world.port), timeout=30) as early,
    ):
        early.recv(1)
    start_echo(world.bash, "127.0.0.1", world.port)
    with (
        socket.create_connection(("127.0.0.1", world.port), timeout=30) as client,
        client.makefile("rb") as back,
    ):
        for size in (1, 70_000, 70_000, 5):
            client.sendall(message := random.Random(size).randbytes(size))
            assert back.read(size) == message
        client.shutdown(socket.SHUT_WR)
        assert back.read() == b""


def test_own_servers_answer_on_any_loopback_address_and_under_the_host_name(world):
    start_echo(world.bash, "0.0.0.0", 8124)
    for host in ("127.9.8.7", "localhost", "app.localhost", "$HOSTNAME"):
        connect = (
            f'exec 3<>/dev/tcp/127.0.0.1/43128; printf "CONNECT {host}:8124 HTTP/1.0\\r\\n\\r\\nping\\n" >&3'
        )
        assert world.bash.run(f"({connect}; head -n 4 <&3)").content.endswith("\nping\n"), host
    assert (
        world.bash.run("(exec 3<>/dev/tcp/$HOSTNAME/8124; echo ping >&3; head -n 1 <&3)").content == "ping\n"
    )


def test_the_network_outlasts_a_restart_and_the_death_of_the_relay(world):
    bash = world.bash
    bash.restart()
    if world.request.param != "bubblewrap":
        assert bash.run("pkill -KILL -x bashward-relay").exit_code == 0
        # A call starts it again, once the host has heard of its end.
        assert any(bash.run("sleep 0.1; : </dev/tcp/127.0.0.1/43128").exit_code == 0 for _ in range(100))
    assert bash.run(through_proxy(f"http://{world.allowed.host}/hello")).content == HELLO


def test_a_websocket_reaches_the_dev_server(workspace):
    from websockets.sync.client import connect

    program = """require('http').createServer().on('upgrade', (request, socket) => {
        const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11';
        const proof = require('crypto').createHash('sha1').update(key).digest('base64');
        socket.write('HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n');
        socket.write('Sec-WebSocket-Accept: ' + proof + '\\r\\n\\r\\n');
        socket.once('data', () => socket.end(Buffer.from('\\x81\\x06reload', 'latin1')));
    }).listen(process.argv[2], 'localhost')"""
    (workspace / "dev.js").write_text(program)
    port = free_port()
    with BashTool(workspace, config=open_config(network={"forward": [port]})) as bash:
        assert bash.run(f"node dev.js {port} & env | grep -ci proxy").output == "0\n"
        until(bash, f"(: </dev/tcp/localhost/{port}) 2>/dev/null")
        with connect(f"ws://127.0.0.1:{port}", proxy=None, close_timeout=0) as page:
            page.send("changed")
            assert page.recv(30) == "reload"
        # It is open on localhost, not on every address.
        socket.create_server(("127.0.0.2", port)).close()
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize(
    "kind", ["bubblewrap", "landlock", "none", pytest.param("container", marks=pytest.mark.container)]
)
def test_each_tool_gets_a_port_of_its_own_for_its_server_which_outlasts_a_restart(request, tmp_path, kind):
    settings = {
        "bubblewrap": {},
        "landlock": {"sandbox": {"backend": "landlock"}},
        "none": {"sandbox": {"backend": "none"}},
    }.get(kind)
    if settings is None:
        settings = request.getfixturevalue("container_settings")
    config, inside = Config(**merged(settings, {"policy": {"preset": "sandbox-only"}})), free_port()
    (workspace := tmp_path / "work").mkdir()
    with BashTool(workspace, config=config) as bash:
        port = bash.forward(inside)
        assert (bash.forward(inside), port == inside) == (port, kind == "none")
        for _ in range(2):
            start_echo(bash, "127.0.0.1", inside)
            with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
                client.sendall(b"ping")
                assert client.recv(4) == b"ping"
            bash.restart()
        for wrong in (0, 70_000, "80", True, 43128):
            with pytest.raises(BashwardError, match="port must be"):
                bash.forward(wrong)
    socket.create_server(("127.0.0.1", port)).close()
    with pytest.raises(BashwardError, match="closed"):
        bash.forward(inside)


def test_a_port_that_is_taken_or_leads_both_ways_is_refused(workspace):
    with socket.create_server(("127.0.0.1", 0)) as taken, contextlib.ExitStack() as stack:
        port = taken.getsockname()[1]
        with pytest.raises(SandboxError, match=f"cannot open port {port}.*in use"):
            stack.enter_context(BashTool(workspace, config=Config(network={"forward": [port]})))
    with pytest.raises(ConfigError, match="one way only"):
        Config(network={"forward": [port], "allow": [f"localhost:{port}"]})


@pytest.mark.container
def test_an_image_without_perl_or_python_is_refused(container_settings, workspace, monkeypatch):
    monkeypatch.setattr(relayed, "_START", b"PATH=/nowhere\n" + relayed._START)
    config = Config(**merged(container_settings, {"network": {"allow": ["127.0.0.3:1"]}}))
    with pytest.raises(SandboxError, match="cannot run the network's relay: it has neither perl nor python3"):
        BashTool(workspace, config=config).run("true")


@pytest.mark.container
def test_python_relays_a_credential_over_tls_in_an_image_as_built(
    dev_container_settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(relayed, "_START", b"perl() { false; }\n" + relayed._START)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate := make_certificate(tmp_path)))
    monkeypatch.setenv("DEPLOY", TOKEN)
    with serving(tmp_path, handler=GuardedHandler, certificate=certificate) as server:
        network = {"allow": [server.host], "credentials": [{"env": "DEPLOY", "hosts": [server.host]}]}
        config = Config(**merged(dev_container_settings, {"network": network, "sandbox": {"as_built": True}}))
        with BashTool(None, config=config) as bash:
            assert "python3" in bash.run("pgrep -ax bashward-relay").output
            assert bash.run(f"curl -sS -u me:$DEPLOY https://{server.host}/hello").content == HELLO

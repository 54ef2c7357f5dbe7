"""The proxy on a plain listening socket, between real clients and servers on loopback."""

import asyncio
import base64
import contextlib
import os
import random
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from bashward.guards.network import connections, reports
from tests.support.egress import ADDRESS, Proxy, UpstreamHandler, make_certificate, serving

HELLO = b"hello from outside\n"
BOTH_WAYS = pytest.mark.parametrize("way", ["--no-proxytunnel", "--proxytunnel"])


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.fixture
def proxy(server):
    with Proxy([server.host]) as proxy:
        yield proxy


@BOTH_WAYS
def test_an_allowed_host_answers_and_is_logged(proxy, server, way):
    assert proxy.curl(way, f"http://{server.host}/hello").stdout == HELLO
    [incident] = proxy.incidents
    assert (incident.kind, incident.notice) == ("egress", None)
    assert incident.facts == {"host": ADDRESS, "port": server.port, "outcome": "allowed"}


@BOTH_WAYS
def test_a_refused_host_is_named_and_never_contacted(server, way):
    with Proxy(["127.0.0.3:1"]) as proxy:
        assert b"503" in proxy.curl(way, "--fail", f"http://{server.host}/hello").stderr
    assert proxy.notices == [f"network: {server.host} was refused: it is not in network.allow"]
    assert server.seen == []


def test_a_refused_name_is_not_looked_up(proxy):
    assert b"secret.site.test:80 is refused" in proxy.curl("http://secret.site.test/").stdout
    assert proxy.looked_up == []


@BOTH_WAYS
def test_a_name_alone_does_not_open_loopback(server, way):
    with Proxy([f"site.test:{server.port}"], names={"site.test": [ADDRESS]}) as proxy:
        proxy.curl(way, f"http://site.test:{server.port}/hello")
    assert proxy.notices == [
        f"network: site.test:{server.port} was refused: "
        f"{ADDRESS} is a loopback address that network.allow does not name"
    ]
    assert server.seen == []


def test_a_name_is_resolved_once_and_that_address_is_used(server):
    answers = iter([[ADDRESS], ["127.0.0.3"]])
    with Proxy([f"site.test:{server.port}", server.host], names={"site.test": answers.__next__}) as proxy:
        assert proxy.curl(f"http://site.test:{server.port}/hello").stdout == HELLO
    assert proxy.looked_up == ["site.test"]


def test_refused_and_dead_addresses_of_a_name_are_passed_over(server):
    with socket.create_server(("127.0.0.3", server.port)) as forbidden:
        allow = [f"site.test:{server.port}", server.host, "127.0.0.4:*"]
        with Proxy(allow, names={"site.test": ["127.0.0.3", "127.0.0.4", ADDRESS]}) as proxy:
            assert proxy.curl(f"http://site.test:{server.port}/hello").stdout == HELLO
        forbidden.setblocking(False)
        with pytest.raises(BlockingIOError):
            forbidden.accept()


def test_localhost_is_resolved_by_the_system(tmp_path):
    with serving(tmp_path, address="127.0.0.1") as server:
        host = f"localhost:{server.port}"
        with Proxy([host], real_resolver=True) as proxy:
            assert proxy.curl(f"http://{host}/hello").stdout == HELLO
            assert proxy.egress.environment()["no_proxy"] == "127.0.0.1,::1,0.0.0.0"


def test_an_allowed_host_that_cannot_be_reached_is_told_apart(server):
    with socket.socket() as closed:
        closed.bind((ADDRESS, 0))
        dead = f"{ADDRESS}:{closed.getsockname()[1]}"
        with Proxy([dead, "gone.test", server.host]) as proxy:
            for url in (f"{dead}/", "gone.test/", f"{server.host}/not-http"):
                assert b"502" in proxy.curl("--fail", f"http://{url}").stderr
    assert proxy.notices == [
        f"network: {dead} could not be reached: connection refused",
        "network: gone.test:80 could not be reached: its name does not resolve",
        f"network: {server.host} could not be reached: no HTTP answer came",
    ]


def test_each_request_on_a_connection_is_judged(proxy, server, tmp_path):
    with serving(tmp_path) as other:
        urls = [f"http://{host}/hello" for host in (server.host, server.host, other.host)]
        done = proxy.curl("-w", "%{http_code} %{num_connects}\n", *urls)
        assert other.seen == []
    assert [line for line in done.stdout.split(b"\n") if line[:1].isdigit()] == [b"200 1", b"200 0", b"503 0"]


def test_pipelined_requests_are_answered_in_order(proxy, server):
    request = f"GET http://{server.host}/hello HTTP/1.1\r\nHost: x\r\n"
    assert proxy.ask(f"{request}\r\n{request}Connection: close\r\n\r\n").count("hello from outside") == 2


def test_a_client_that_has_finished_sending_still_gets_its_answer(proxy, server):
    answer = proxy.ask(f"GET http://{server.host}/hello HTTP/1.0\r\n\r\n", half_close=True)
    assert answer.endswith("hello from outside\n")


def test_the_server_sees_the_host_that_was_judged_and_no_proxy_headers(proxy, server):
    proxy.ask(
        f"POST http://user:word@{server.host}?q=1 HTTP/1.1\r\nHost: other.test\r\nX-Kept: 1\r\nX-Hop: 1\r\n"
        "Proxy-Authorization: Basic x\r\nConnection: close, x-hop, transfer-encoding\r\n"
        "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n"
    )
    [(line, headers)] = server.seen
    assert line == "POST /?q=1 HTTP/1.1"
    assert dict(headers) == {
        "Host": server.host,
        "X-Kept": "1",
        "Transfer-Encoding": "chunked",
        "Connection": "close",
    }


@pytest.mark.parametrize(
    "options", [[], ["-H", "Transfer-Encoding: chunked"], ["--proxytunnel"], ["--http1.0"]]
)
def test_large_bodies_pass_unchanged_both_ways(proxy, server, options):
    body = random.Random(1).randbytes(5_000_000)
    assert proxy.curl(*options, "--data-binary", "@-", f"http://{server.host}/", stdin=body).stdout == body


def test_an_answer_that_comes_before_the_upload_ends_is_delivered(proxy, server):
    done = proxy.curl(
        "-H", "Expect:", "--data-binary", "@-", f"http://{server.host}/refuse", stdin=bytes(30 << 20)
    )
    assert done.stdout == b"too large"


def test_answers_without_a_length_or_a_body_pass(proxy, server, tmp_path):
    (tmp_path / "file").write_text("12345")
    assert proxy.curl(f"http://{server.host}/until-close").stdout == b"all of it"
    assert b"Content-Length: 5" in proxy.curl("--head", f"http://{server.host}/file").stdout
    assert b"403 Forbidden" in proxy.curl("--head", "http://site.test/").stdout


@pytest.mark.parametrize("version", ["--http1.1", "--http1.0"])
def test_a_cut_answer_does_not_look_whole(proxy, server, version):
    assert proxy.curl(version, f"http://{server.host}/cut").returncode in (18, 56)


@pytest.mark.parametrize("version", ["--http1.1", "--http1.0"])
def test_a_chunked_answer_ends_where_it_should_however_it_is_split(proxy, server, version):
    done = proxy.curl(version, f"http://{server.host}/chunks", f"http://{server.host}/hello")
    assert done.stdout == b"<" + b"0\n" * 500_000 + HELLO


@pytest.mark.parametrize(
    ("tail", "failed", "told"),
    [
        ('psql: error: could not translate host name "db.test" to address', True, True),
        ("ConnectionRefusedError: [Errno 111] Connection refused", True, True),
        ("nc: connect to 127.0.0.2 port 5 (tcp) failed: Connection refused", False, True),
        ("nc: connect to localhost port 5 (tcp) failed: Connection refused", True, False),
        ("Error: connect ECONNREFUSED 127.0.0.1:3000", True, False),
        ('    raise OSError("Network is unreachable")', False, False),
    ],
)
def test_a_client_that_went_around_the_proxy_is_told_so(proxy, tail, failed, told):
    asyncio.run(proxy.egress.after_call(failed, tail))
    assert ("ignored the proxy" in str(proxy.notices)) is told


def test_an_upgraded_connection_becomes_a_stream(proxy, server):
    head = f"GET http://{server.host}/upgrade HTTP/1.1\r\nHost: x\r\n"
    head += "Connection: Upgrade\r\nUpgrade: shout\r\n\r\n"
    assert proxy.ask(f"{head}quiet", half_close=True).endswith("\r\n\r\nQUIET")


def test_a_tunnel_carries_early_bytes_and_a_half_close(proxy, server):
    request = f"CONNECT {server.host} HTTP/1.0\r\n\r\nGET /upgrade HTTP/1.1\r\n\r\nquiet"
    assert proxy.ask(request, half_close=True).endswith("\r\n\r\nQUIET")


@BOTH_WAYS
def test_a_client_that_gives_up_frees_the_server(proxy, server, way):
    assert proxy.curl(way, "-m", "1", f"http://{server.host}/silent").returncode == 28
    assert server.left.wait(30)


@pytest.mark.parametrize(
    "request_text",
    [
        "GET / HTTP/1.1\r\nHost: {host}\r\n\r\n",
        "GET ftp://{host}/ HTTP/1.1\r\nHost: x\r\n\r\n",
        "CONNECT 2130706434:{port} HTTP/1.1\r\nHost: x\r\n\r\n",
        "CONNECT 127.0.0.2 HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET http://{host}/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n",
        "GET http://{host}/\xff HTTP/1.1\r\nHost: x\r\n\r\n",
        "GET http://{host}/ HTTP/1.1\r\nX: " + "x" * 200_000,
        "\x16\x03\x01\x02\x00",
    ],
    ids=range(8),
)
def test_a_malformed_request_is_answered_and_goes_nowhere(proxy, server, request_text):
    assert proxy.ask(request_text.format(host=server.host, port=server.port)).startswith("HTTP/1.1 400")
    assert server.seen == []


def test_refusals_are_told_once_a_call_and_within_bounds(proxy):
    for number in [0, 0, *range(reports.MOST_RECORDS + 20)]:
        proxy.ask(f"CONNECT host{number}.test:443 HTTP/1.0\r\n\r\n")
    assert len(set(proxy.notices)) == len(proxy.notices) == reports.MOST_NOTICES + 1
    assert len(proxy.incidents) == reports.MOST_RECORDS + 1
    asyncio.run(proxy.egress.after_call(False, ""))
    proxy.ask("CONNECT host0.test:443 HTTP/1.0\r\n\r\n")
    assert proxy.notices[-1] == proxy.notices[0]


def test_connections_beyond_the_bound_wait_their_turn(server, monkeypatch):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 3)
    request = f"GET http://{server.host}/hello HTTP/1.0\r\n\r\n"
    with Proxy([server.host]) as proxy, ThreadPoolExecutor(8) as pool:
        with contextlib.ExitStack() as idle:
            for _ in range(3):
                idle.enter_context(proxy.connect())
            answers = [pool.submit(proxy.ask, request) for _ in range(30)]
            with pytest.raises(TimeoutError):
                answers[0].result(0.2)
        assert all(answer.result().endswith("outside\n") for answer in answers)


@pytest.mark.parametrize("tunnel", [False, True])
def test_clients_that_abandon_quiet_answers_do_not_use_up_the_proxy(server, monkeypatch, tunnel):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 3)
    opening = f"CONNECT {server.host} HTTP/1.0\r\n\r\nGET " if tunnel else f"GET http://{server.host}"
    with Proxy([server.host]) as proxy, proxy.connect() as patient:
        patient.sendall(f"GET http://{server.host}/events HTTP/1.0\r\n\r\n".encode())
        assert b"200 OK" in patient.recv(1000)
        for _ in range(3):
            with proxy.connect() as client, client.makefile("rb") as answer:
                client.sendall(f"{opening}/events HTTP/1.0\r\n\r\n".encode())
                for _ in range(1 + tunnel):
                    while answer.readline().strip():
                        pass
        assert proxy.curl(f"http://{server.host}/hello").stdout == HELLO
        server.left.set()
        assert patient.recv(1) == b""  # it was not the one to go, or it would have been reset


@pytest.mark.parametrize("tunnel", [False, True])
def test_a_pool_of_idle_connections_makes_room_but_one_that_awaits_its_answer_stays(
    server, monkeypatch, tunnel
):
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 3)
    monkeypatch.setattr(connections, "_QUIET_STREAM_SECONDS", 1)

    def request(client, answer, path):
        if tunnel:
            client.sendall(f"CONNECT {server.host} HTTP/1.0\r\n\r\n".encode())
            while answer.readline().strip():
                pass
        target = path if tunnel else f"http://{server.host}{path}"
        client.sendall(f"GET {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode())

    with Proxy([server.host]) as proxy, contextlib.ExitStack() as pool:
        for path in ("/silent", "/hello", "/hello", "/hello", "/hello"):
            client = pool.enter_context(proxy.connect())
            request(client, answer := pool.enter_context(client.makefile("rb")), path)
            assert path == "/silent" or HELLO in iter(answer.readline, b"")
        assert not server.left.is_set()
        assert any("longest idle" in notice for notice in proxy.notices) == tunnel


def test_idle_tunnels_whose_clients_spoke_last_make_room_in_the_end(server, monkeypatch):
    """An HTTP/2 client acknowledges each answer."""
    monkeypatch.setattr(connections, "MOST_CONNECTIONS", 1)
    monkeypatch.setattr(connections, "_UNANSWERED_SECONDS", 0)
    with Proxy([server.host]) as proxy, proxy.connect() as idle:
        idle.sendall(f"CONNECT {server.host} HTTP/1.0\r\n\r\nGET /hel".encode())
        assert b"200" in idle.recv(100)
        assert proxy.curl(f"http://{server.host}/hello").stdout == HELLO


def test_closing_ends_open_tunnels_and_leaves_no_descriptor(tmp_path):
    before = set(os.listdir("/proc/self/fd"))
    with socket.create_server((ADDRESS, 0)) as listener:
        host = "{}:{}".format(*listener.getsockname())
        with Proxy([host]) as proxy, proxy.connect() as client, proxy.connect():
            client.sendall(f"CONNECT {host} HTTP/1.0\r\n\r\n".encode())
            assert b"200" in client.recv(100)
            proxy.close()
            with listener.accept()[0] as far_end:
                assert far_end.recv(1) == b""
    assert len(os.listdir("/proc/self/fd")) <= len(before)


class TestBehindTheHostsProxy:
    @pytest.fixture
    def upstream(self, tmp_path, server):
        with serving(tmp_path, handler=UpstreamHandler) as upstream:
            upstream.onward = server.port
            yield upstream

    @pytest.fixture
    def proxy(self, upstream):
        with Proxy(["site.test"], environ={"all_proxy": f"http://me:a%40b@{upstream.host}"}) as proxy:
            yield proxy

    @pytest.mark.parametrize(
        ("way", "line", "body"),
        [
            ("--no-proxytunnel", "GET http://site.test/hello HTTP/1.1", b"hello from upstream\n"),
            ("--proxytunnel", "CONNECT site.test:80 HTTP/1.1", HELLO),
        ],
    )
    def test_it_gets_the_name_and_its_password_and_commands_do_not(self, proxy, upstream, way, line, body):
        assert proxy.curl(way, "http://site.test/hello").stdout == body
        [(seen, headers)] = upstream.seen
        assert seen == line
        assert headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:a@b").decode()
        assert proxy.looked_up == []
        assert upstream.host not in str(proxy.egress.environment())

    def test_the_allowlist_still_holds(self, proxy, upstream):
        assert b"is refused" in proxy.curl("http://other.test/").stdout
        assert upstream.seen == []

    @BOTH_WAYS
    def test_its_refusal_is_named(self, proxy, upstream, way):
        upstream.status = 407
        proxy.curl(way, "http://site.test/hello")
        assert proxy.notices == ["network: site.test:80 could not be reached: the host's proxy answered 407"]

    @pytest.mark.parametrize("trusted", [True, False])
    def test_it_may_speak_tls_and_is_then_verified(self, tmp_path, server, trusted):
        certificate = make_certificate(tmp_path)
        environ = {"SSL_CERT_FILE": str(certificate)} if trusted else {}
        with serving(tmp_path, handler=UpstreamHandler, certificate=certificate) as upstream:
            upstream.onward = server.port
            with Proxy(["site.test"], environ=environ | {"http_proxy": f"https://{upstream.host}"}) as proxy:
                done = proxy.curl("--proxytunnel", "http://site.test/hello")
        assert (done.stdout == HELLO) is trusted
        assert ("CERTIFICATE_VERIFY_FAILED" in str(proxy.notices)) is not trusted

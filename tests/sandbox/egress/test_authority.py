"""What the proxy's authority can vouch for, and when a credential stays behind."""

import ipaddress
import ssl

import pytest

from bashward.config.hosts import HostRule
from bashward.guards.network.authority import Authority
from tests.support.egress import ADDRESS, Proxy, UpstreamHandler, serving


def shake_hands(authority, host):
    pipes = ssl.MemoryBIO(), ssl.MemoryBIO()
    trusting = ssl.create_default_context(cadata=authority.pem.decode())
    client = trusting.wrap_bio(*pipes, server_hostname=str(host))
    server = authority.context_for(host).wrap_bio(*pipes[::-1], server_side=True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()


@pytest.mark.parametrize(
    ("entry", "own", "foreign"),
    [
        ("api.site.test", "api.site.test", "site.test"),
        ("*.site.test", "a.b.site.test", "othersite.test"),
        ("api.site.test", "api.site.test", ipaddress.ip_address("10.0.0.1")),
        ("10.0.0.1", ipaddress.ip_address("10.0.0.1"), ipaddress.ip_address("10.0.0.2")),
        ("10.0.0.1", ipaddress.ip_address("10.0.0.1"), "site.test"),
    ],
)
def test_it_can_vouch_for_its_hosts_and_no_others(entry, own, foreign):
    authority = Authority([HostRule.parse(entry)])
    shake_hands(authority, own)
    with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
        shake_hands(authority, foreign)


@pytest.mark.parametrize("way", ["--no-proxytunnel", "--proxytunnel"])
def test_plain_http_that_leaves_the_machine_gets_no_credential(tmp_path, way):
    with serving(tmp_path) as server, serving(tmp_path, handler=UpstreamHandler) as upstream:
        upstream.onward = server.port
        environ = {"http_proxy": f"http://{upstream.host}"}
        with Proxy(
            ["site.test"],
            environ=environ,
            secrets={"A": "the-real-value"},
            credentials=[{"env": "A", "hosts": ["site.test"]}],
        ) as proxy:
            proxy.curl(way, "-H", "X-Key: bashward-A-placeholder", "http://site.test/hello")
    assert [*upstream.seen, *server.seen][-1][1]["X-Key"] == "bashward-A-placeholder"
    assert proxy.notices == [
        "network: site.test:80 got only the placeholder of $A: the request was not encrypted; use https://"
    ]


def test_a_name_that_leads_to_loopback_gets_it_without_tls(tmp_path):
    with serving(tmp_path) as server:
        host = f"site.test:{server.port}"
        settings = {"secrets": {"A": "real"}, "credentials": [{"env": "A", "hosts": [host]}]}
        with Proxy([host, server.host], names={"site.test": [ADDRESS]}, **settings) as proxy:
            for each in (host, server.host):
                proxy.curl("-H", "X-Key: bashward-A-placeholder", f"http://{each}/hello")
    assert [headers["X-Key"] for _, headers in server.seen] == ["real", "bashward-A-placeholder"]

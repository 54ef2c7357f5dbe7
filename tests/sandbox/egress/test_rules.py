"""The allowlist and the address rule, as pure functions. Nothing here resolves or connects."""

from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bashward.config import Config
from bashward.errors import ConfigError
from bashward.guards.network.rules import Allowlist, Destination, address_kind
from bashward.guards.network.trust import trust_settings
from bashward.guards.network.upstream import Routes


@pytest.mark.parametrize(
    ("entry", "authority", "listed"),
    [
        ("example.com", "example.com:443", True),
        ("example.com", "example.com:80", True),
        ("example.com", "example.com:22", False),
        ("example.com", "EXAMPLE.com.:443", True),
        (" Example.COM. ", "example.com:443", True),
        ("example.com", "www.example.com:443", False),
        ("example.com", "example.com.other.test:443", False),
        ("example.com:22", "example.com:22", True),
        ("example.com:22", "example.com:443", False),
        ("example.com:*", "example.com:5432", True),
        ("*.example.org", "a.b.example.org:443", True),
        ("*.example.org", "example.org:443", False),
        ("*.example.org", "notexample.org:443", False),
        ("*", "anything.test:443", True),
        ("*", "anything.test:25", False),
        ("127.0.0.2:8080", "127.0.0.2:8080", True),
        ("127.0.0.2:8080", "[::ffff:127.0.0.2]:8080", True),
        ("127.0.0.2:8080", "127.0.0.3:8080", False),
        ("10.0.0.0/8:8080", "10.1.2.3:8080", True),
        ("10.0.0.0/8", "10.example.com:80", False),
        ("::1", "[0:0::1]:80", True),
        ("[::1]:8080", "[::1]:8080", True),
        ("[fd00::/8]:*", "[fd00::7]:1", True),
        ("fd00::/8", "[fd00::7]:443", True),
    ],
)
def test_an_entry_lists_its_own_hosts_and_ports(entry, authority, listed):
    assert Allowlist([entry]).lists(Destination.parse(authority)) is listed


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("loopback", "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::"),
        ("link-local", "169.254.0.1 fe80::1 ::ffff:169.254.0.1"),
        ("private", "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fd00::1 64:ff9b::a00:1"),
        ("reserved", "0.0.0.0 0.1.2.3 :: ::127.0.0.1 224.0.0.1 255.255.255.255 ff02::1 2001::1 64:ff9b:1::1"),
        ("public", "172.32.0.1 100.128.0.1 11.0.0.1 2a00::1 64:ff9b::b00:1"),
    ],
)
def test_addresses_are_sorted_by_where_they_lead(kind, addresses):
    assert {text: address_kind(ip_address(text)) for text in addresses.split()} == dict.fromkeys(
        addresses.split(), kind
    )


@given(st.ip_addresses(v=4))
def test_no_address_is_public_that_python_knows_is_not(address):
    assert address.is_global or address_kind(address) != "public"


@pytest.mark.parametrize(
    ("entries", "authority", "address", "admitted"),
    [
        (["example.com"], "example.com:443", "11.0.0.1", True),
        (["example.com"], "example.com:443", "127.0.0.1", False),
        (["example.com"], "example.com:443", "169.254.0.1", False),
        (["example.com"], "example.com:443", "10.0.0.1", False),
        (["example.com", "10.0.0.0/8"], "example.com:443", "10.0.0.1", True),
        (["example.com", "10.0.0.1:22"], "example.com:443", "10.0.0.1", False),
        (["*:*"], "10.0.0.1:80", "10.0.0.1", False),
        (["*:*"], "localhost:80", "127.0.0.1", False),
        (["localhost:8080"], "localhost:8080", "::1", True),
        (["localhost:8080"], "localhost:8080", "10.0.0.1", False),
        (["localhost:443", "example.com"], "example.com:443", "127.0.0.1", False),
    ],
)
def test_an_address_that_is_not_public_needs_a_rule_that_names_it(entries, authority, address, admitted):
    assert Allowlist(entries).admits(Destination.parse(authority), ip_address(address)) is admitted


@pytest.mark.parametrize(
    "authority",
    [
        *("2130706434:80", "0x7f.2:80", "127.2:80", "0177.0.0.2:80", "[fe80::1%eth0]:80", "a b:80", "a\n:80"),
        *(":80", "a", "a:0", "a:65536", "a:+80", "a..b:80", "[a]:80", "a@b:80", "a/b:80", "a" * 64 + ":80"),
    ],
)
def test_a_destination_that_resolvers_could_read_two_ways_is_rejected(authority):
    with pytest.raises(ValueError, match="should"):
        Destination.parse(authority)


@pytest.mark.parametrize(
    ("entry", "advice"),
    [
        ("https://example.com", "without a scheme"),
        ("example.com/simple", "without a path"),
        ("10.0.0.1/8", "10.0.0.0/8"),
        ("example.com:http", "port from 1 to 65535"),
        ("example.com:", "port from 1 to 65535"),
        ("bücher.example", "xn--"),
        ("", "such as"),
        (".example.com", r"\*.example.org"),
        ("ex*.com", "such as"),
        ("*.10.0.0.1", "such as"),
        ("a.example, b.example", "such as"),
    ],
)
def test_a_bad_entry_is_an_error_that_says_what_would_be_right(entry, advice):
    with pytest.raises(ConfigError, match=f"network.allow: .*{advice}"):
        Config(network={"allow": [entry]})


@pytest.mark.parametrize(
    ("environ", "authority", "tunnel", "port"),
    [
        ({}, "example.com:443", True, None),
        ({"HTTPS_PROXY": "proxy.test:1", "HTTP_PROXY": "proxy.test:2"}, "example.com:443", True, 1),
        ({"HTTPS_PROXY": "proxy.test:1", "HTTP_PROXY": "proxy.test:2"}, "example.com:80", False, 2),
        ({"HTTPS_PROXY": "proxy.test:1", "HTTP_PROXY": "proxy.test:2"}, "example.com:80", True, 2),
        ({"HTTPS_PROXY": "proxy.test:1", "https_proxy": "proxy.test:2"}, "example.com:443", True, 2),
        ({"ALL_PROXY": "https://proxy.test/"}, "example.com:443", True, 443),
        ({"all_proxy": "proxy.test:1"}, "127.0.0.2:443", True, None),
        ({"all_proxy": "proxy.test:1", "no_proxy": "a, .example.com"}, "www.example.com:443", True, None),
        ({"all_proxy": "proxy.test:1", "no_proxy": "ample.com"}, "example.com:443", True, 1),
        ({"all_proxy": "proxy.test:1", "no_proxy": "example.com:80"}, "example.com:443", True, 1),
        ({"all_proxy": "proxy.test:1", "NO_PROXY": "x,10.0.0.0/8"}, "10.0.0.1:443", True, None),
        ({"all_proxy": "proxy.test:1", "NO_PROXY": "*"}, "example.com:443", True, None),
    ],
)
def test_the_hosts_proxy_is_chosen_by_its_environment(environ, authority, tunnel, port):
    upstream = Routes(environ).upstream(Destination.parse(authority), tunnel=tunnel)
    assert (upstream and upstream.port) == port


@pytest.mark.parametrize(
    "value", ["socks5://me:hunter@proxy.test:1", "http://me:hunter@proxy.test:x", "http://"]
)
def test_a_host_proxy_that_cannot_be_used_is_an_error_without_its_password(value):
    with pytest.raises(ConfigError, match=r"\$https_proxy") as error:
        Routes({"https_proxy": value})
    assert "hunter" not in str(error.value)


def test_only_certificate_settings_that_name_something_come_along(tmp_path):
    environ = {
        "SSL_CERT_DIR": f"{tmp_path}:{tmp_path}/absent",
        "PIP_CERT": f"{tmp_path}/absent",
        "DENO_CERT": "",
    }
    assert trust_settings(environ) == {"SSL_CERT_DIR": [tmp_path]}

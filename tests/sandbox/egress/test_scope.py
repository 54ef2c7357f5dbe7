"""A credential serves only its methods and paths, and one that is a function is asked again."""

import itertools

import pytest

from bashward import Config
from bashward.config.network import Credential
from bashward.errors import ConfigError
from bashward.guards.network.scope import normalised, serves
from tests.support.egress import Proxy, serving
from tests.support.registries import password_in

BEARER = ("-H", "Authorization: Bearer bashward-TOKEN-placeholder")


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


def proxy_for(server, value, *scopes):
    entries = [{"env": "TOKEN", "hosts": [server.host], **scope} for scope in scopes or [{}]]
    return Proxy([server.host], credentials=entries, secrets={"TOKEN": value})


@pytest.mark.parametrize(
    ("glob", "target", "fits"),
    [
        ("/repos/me/*", "/repos/me/app/issues?page=../..", True),
        ("/repos/me/*", "/repos/you/../me/app", True),
        ("/repos/me/*", "/repos/%6De/./app", True),
        ("/repos/me/*", "/repos/me/a%2Fb", True),
        ("/repos/me/*", "/repos/me", False),
        ("/repos/me/*", "/repos/meow/app", False),
        ("/repos/me/*", "/repos/me/../you", False),
        ("/repos/me/*", "/repos/me/%2e%2E/you", False),
        ("/repos/me/*", "/repos/me/..%2Fyou", False),
        ("/repos/me/*", "/repos/me/%252e%252e/you", False),
        ("/repos/me/*", "/repos/me/..;x/you", False),
        ("/repos/me/*", "/repos/me/..\\you", False),
        ("/repos/me/*", "/repos/me%2Fapp", False),
        ("/repos/*/issues", "/repos/app/issues", True),
        ("/repos/*/issues", "/repos/app/keys/issues", False),
        ("/repos/*/issues", "/repos/app%23/issues", False),
        ("/repos/*/issues", "/repos//issues", False),
        ("/repos/**/issues", "/repos/me/app/issues", True),
        ("/files/*.txt", "/files/key.pem;.txt", False),
        ("/projects/me%2Fapp/*", "/projects/me%2fapp/issues", True),
        ("/user", "/user/keys", False),
        ("/user", "*", False),
        ("/**/a/**/a/**/a/**/b", "/a" * 5000, False),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_path_must_fit_however_a_server_reads_it(glob, target, fits):
    credential = Credential(env="T", hosts=["a.test"], paths=[glob])
    assert serves(credential, "GET", normalised(target), []) == fits


@pytest.mark.parametrize("way", [[], ["--proxytunnel"]])
def test_a_request_out_of_scope_is_refused_before_the_server_hears_of_it(server, way):
    scopes = {"methods": ["get"], "paths": ["/mine/*"]}, {"methods": ["POST"], "paths": ["/mine/fetch"]}
    with proxy_for(server, "real-value", *scopes) as proxy:

        def send(path, *options):
            return proxy.curl(*way, "--path-as-is", *options, f"http://{server.host}{path}").stdout

        for refused in (
            ["/yours/hello"],
            ["/mine/../yours/hello"],
            ["/mine/hello", "-X", "DELETE"],
            ["/mine/hello", "-d", "x"],
            ["/mine/fetch?_method=delete", "-d", "x"],
            ["/mine/fetch", "-d", "x", "-H", "X-HTTP-Method-Override: DELETE"],
            ["/mine/hello", "-H", "X-Original-URL: /yours"],
            ["/mine/hello", "-H", "Upgrade: websocket"],
        ):
            assert b"network.credentials limits it to GET on /mine/*, or POST" in send(*refused, *BEARER)
        assert "GET /yours/hello is not what $TOKEN is for" in proxy.notices[0]
        assert server.seen == []
        send("/yours/../mine/hello", *BEARER)
        send("/mine/fetch", "-d", "x", *BEARER)
        send("/yours/hello")
    assert [(line.removesuffix(" HTTP/1.1"), password_in(headers)) for line, headers in server.seen] == [
        ("GET /mine/hello", "real-value"),
        ("POST /mine/fetch", "real-value"),
        ("GET /yours/hello", ""),
    ]


def test_a_function_is_asked_for_each_request_and_its_failure_keeps_its_words(server, caplog):
    numbers = itertools.count()

    def token():
        if (number := next(numbers)) == 1:
            raise RuntimeError("the key hunter2 has expired")
        return f"token-number-{number}\n"

    with proxy_for(server, token) as proxy:
        proxy.curl(f"http://{server.host}/hello")
        answers = [proxy.curl(*BEARER, f"http://{server.host}/hello").stdout for _ in range(3)]
    assert [password_in(headers) for _, headers in server.seen] == ["", "token-number-0", "token-number-2"]
    assert b"the function for $TOKEN failed (RuntimeError)" in answers[1]
    assert "hunter2" in caplog.text
    assert "hunter2" not in str([answers, proxy.incidents])


@pytest.mark.parametrize(
    "scope",
    [{"methods": ["GET POST"]}, {"paths": ["repos/*"]}, {"paths": ["/a?b=c"]}, {"paths": ["/a/../b"]}],
)
def test_a_scope_that_could_match_nothing_is_refused(scope):
    with pytest.raises(ConfigError, match="should be"):
        Config(network={"allow": ["a.test"], "credentials": [{"env": "T", "hosts": ["a.test"], **scope}]})

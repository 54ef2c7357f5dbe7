"""Real tools in a real sandbox, through the proxy, to servers on loopback."""

import contextlib
import json
import os
import subprocess

import pytest

from bashward import BashTool, Config
from tests.support.egress import make_certificate, serving
from tests.support.registries import MANIFEST, add_npm_package, add_wheel

HELLO = "hello from outside\n"


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    folder.mkdir()
    return folder


@pytest.fixture(params=["http", "https"])
def server(request, site, tmp_path, monkeypatch):
    certificate = make_certificate(tmp_path) if request.param == "https" else None
    if certificate:
        for name in (
            "CURL_CA_BUNDLE",
            "GIT_SSL_CAINFO",
            "PIP_CERT",
            "REQUESTS_CA_BUNDLE",
            "NODE_EXTRA_CA_CERTS",
        ):
            monkeypatch.setenv(name, str(certificate))
        for name in ("npm_config_cafile", "NPM_CONFIG_CAFILE"):
            monkeypatch.delenv(name, raising=False)
    with serving(site, certificate=certificate) as server:
        server.url = f"{request.param}://{server.host}"
        yield server


@pytest.fixture
def allowing(workspace):
    with contextlib.ExitStack() as stack:

        def start(*hosts):
            config = Config(network={"allow": hosts}, policy={"preset": "sandbox-only"})
            return stack.enter_context(BashTool(workspace, config=config))

        yield start


def test_curl_gets_out_through_the_proxy_and_in_no_other_way(allowing, server):
    bash = allowing(server.host)
    assert bash.run(f"curl -sS {server.url}/hello").content == HELLO
    assert bash.run(f"curl -s --noproxy '*' {server.url}/hello").exit_code == 7
    assert len(server.seen) == 1


def test_a_refused_host_is_named_in_each_result(allowing, server):
    bash = allowing("127.0.0.3:1")
    for _ in range(2):
        result = bash.run(f"curl -sfo /dev/null {server.url}/hello")
        assert f"[network: {server.host} was refused: it is not in network.allow]" in result.content
    assert server.seen == []


def test_git_clones(allowing, server, site):
    script = """git init -q r; cd r; echo cloned >a; git add a
        git -c user.name=t -c user.email=t@example.com commit -qm one; git update-server-info"""
    subprocess.run(["bash", "-ec", script], cwd=site, check=True)
    assert allowing(server.host).run(f"git clone -q {server.url}/r/.git r && cat r/a").content == "cloned\n"


def test_pip_installs(allowing, server, site):
    add_wheel(site)
    install = f"/usr/bin/python3 -m pip install -q --disable-pip-version-check -i {server.url} -t lib demo"
    result = allowing(server.host).run(f"PIP_CONFIG_FILE=/dev/null {install} && cat lib/demo.py")
    assert result.output.endswith("installed"), result.content


def test_npm_installs(allowing, server, site):
    add_npm_package(site, server.url)
    options = "--prefix . --no-audit --no-update-notifier --fetch-retries 0"
    install = f"npm install {options} --registry {server.url} demo"
    result = allowing(server.host).run(f"{install} && cat node_modules/demo/package.json")
    assert result.output.endswith(json.dumps(MANIFEST)), result.content


@pytest.mark.parametrize(
    "program",
    [
        "fetch(url).then(answer => answer.text()).then(console.log)",
        "require(url.split(':')[0]).get(url, answer => answer.pipe(process.stdout))",
    ],
    ids=["fetch", "get"],
)
def test_node_gets_out_to_allowed_hosts_only(allowing, server, program):
    bash = allowing(server.host)
    command = f'node -e "const url = process.argv[1]; {program}"'
    assert HELLO in bash.run(f"{command} {server.url}/hello").output
    refused = bash.run(f"{command} http://127.0.0.3/")
    assert "[network: 127.0.0.3:80 was refused" in refused.content
    assert (refused.exit_code, "ECONNRESET" in refused.output) == (1, True)


def test_node_reaches_its_own_servers(allowing):
    program = """const server = require('http').createServer((_, answer) => answer.end('inside'));
    server.listen(8123, async () => {
        console.log(await (await fetch('http://127.0.0.1:8123')).text());
        process.exit();
    })"""
    assert "inside\n" in allowing("127.0.0.3:1").run(f'node -e "{program}"').output


def test_the_sandboxs_own_servers_stay_on_localhost(allowing, workspace):
    (workspace / "page").write_text("inside")
    bash = allowing("127.0.0.3:1")
    program = """import http.server as h, socketserver as s
s.TCPServer(("127.0.0.1", 8123), h.SimpleHTTPRequestHandler).serve_forever()"""
    bash.run(f"/usr/bin/python3 -c '{program}' &>/dev/null &")
    fetch = "until curl -s localhost:8123/page; do sleep 0.05; done; curl -s 127.0.0.1:8123/page"
    assert bash.run(fetch).content == "insideinside"


def test_a_rule_for_the_hosts_loopback_reaches_the_host(allowing, site):
    with serving(site, address="127.0.0.1") as server:
        assert allowing(server.host).run(f"curl -sS {server.host}/hello").content == HELLO


def test_with_no_rules_there_is_no_proxy_whatever_the_host_has(allowing, monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://127.0.0.3:1")
    assert allowing().run("env | grep -ci proxy").output == "0\n"


def test_the_proxy_outlasts_a_restart_and_goes_with_the_sandbox(allowing, site):
    def sockets():
        names = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
        return sum(os.path.islink(name) and os.readlink(name).startswith("socket:") for name in names)

    with serving(site) as server:
        bash = allowing(server.host)
        bash.restart()
        assert bash.run(f"curl -sS {server.host}/hello").content == HELLO
        bash.close()
    before = sockets()
    allowing("127.0.0.3:1").close()
    assert sockets() <= before

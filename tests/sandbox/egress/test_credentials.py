"""Real clients use a credential that is not in the sandbox, against TLS servers on loopback."""

import base64
import json
import random
import subprocess
from types import SimpleNamespace

import pytest

from bashward import BashTool, Config
from bashward.errors import ConfigError
from tests.support.backends import open_config
from tests.support.egress import ADDRESS, make_certificate, serving
from tests.support.registries import (
    MANIFEST,
    TOKEN,
    GuardedHandler,
    add_npm_package,
    add_wheel,
    password_in,
)

PLACEHOLDER = "bashward-DEPLOY-placeholder"
HELLO = "hello from outside\n"
BEARER = '-H "Authorization: Bearer $DEPLOY"'


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """`secure`, `plain`, `local` and `forged` get the credential, and `other` is only allowed."""
    root = tmp_path_factory.mktemp("credentials")
    site, workspace, elsewhere = root / "site", root / "workspace", root / "elsewhere"
    for folder in (site, workspace, elsewhere):
        folder.mkdir()
    trusted = make_certificate(root)
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        serving(site, handler=GuardedHandler, certificate=trusted) as secure,
        serving(site, handler=GuardedHandler, certificate=trusted, address="127.0.0.1") as local,
        serving(site, handler=GuardedHandler, certificate=trusted) as other,
        serving(site, handler=GuardedHandler, certificate=make_certificate(elsewhere)) as forged,
        serving(site, handler=GuardedHandler) as plain,
    ):
        monkeypatch.setenv("DEPLOY", f"{TOKEN}\n")
        monkeypatch.setenv("INDEX", f"https://me:{TOKEN}@{secure.host}/pypi")
        monkeypatch.setenv("SSL_CERT_FILE", str(trusted))
        hosts = [secure.host, plain.host, forged.host, f"localhost:{local.port}"]
        config = open_config(
            network={"allow": [*hosts, other.host], "credentials": [{"env": "DEPLOY", "hosts": hosts}]},
            env={"inherit": ["DEPLOY", "INDEX", "SSL_CERT_FILE"]},
            audit={"path": str(root / "log/audit.jsonl")},
        )
        with BashTool(workspace, config=config) as bash:
            yield SimpleNamespace(**locals(), url=f"https://{secure.host}", log=root / "log/audit.jsonl")


def ok(world, command):
    result = world.bash.run(command)
    assert result.exit_code == 0, result.content
    return result.output


def test_git_pip_and_npm_work_with_a_credential_that_a_search_of_the_sandbox_does_not_find(world):
    subprocess.run(["git", "init", "-q", "--bare", world.site / "git/r"], check=True)
    add_wheel(world.site / "pypi")
    add_npm_package(world.site / "npm", f"{world.url}/npm")
    commit = "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m pushed"
    remote = f"https://me:$DEPLOY@{world.secure.host}/git/r"
    ok(world, f"git init -q r && (cd r && {commit} && git push -q {remote} HEAD:refs/heads/new)")
    assert (
        subprocess.check_output(["git", "log", "--format=%s", "new"], cwd=world.site / "git/r") == b"pushed\n"
    )

    pip = "PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install -q --disable-pip-version-check"
    assert ok(world, f"{pip} -i $INDEX -t lib demo && cat lib/demo.py").endswith("installed")

    (world.workspace / ".npmrc").write_text(
        f"registry={world.url}/npm/\n//{world.secure.host}/npm/:_authToken=${{DEPLOY}}\n"
    )
    npm = "npm install --prefix . --no-audit --no-update-notifier --fetch-retries 0"
    assert ok(world, f"{npm} demo && cat node_modules/demo/package.json").endswith(json.dumps(MANIFEST))

    # The pattern is not the value itself, which the command would otherwise bring in.
    search = (
        "grep -rlsa -D skip -e '{}' . ~/.npm ~/.cache /tmp /run /dev/shm "
        "/proc/{{self,[0-9]*}}/{{environ,cmdline}}"
    )
    login = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    for secret in (TOKEN, login):
        assert world.bash.run(search.format(f"[{secret[0]}]{secret[1:]}")).output == ""
    assert world.bash.run("grep -rl 'PRIVATE KEY' $BASHWARD_NETWORK").exit_code == 1
    assert "/environ" in world.bash.run(search.format("[b]ashward-DEPLOY")).output


@pytest.mark.parametrize("server", ["secure", "plain", "plain --proxytunnel"])
@pytest.mark.parametrize("login", [BEARER, "-u me:$DEPLOY"])
def test_curl_sends_it_in_a_header_or_as_a_password(world, server, login):
    name, *options = server.split()
    url = f"{'https' if name == 'secure' else 'http'}://{getattr(world, name).host}/hello"
    assert ok(world, f"curl -sS {login} {' '.join(options)} {url}") == HELLO


def test_node_and_python_trust_the_proxy(world):
    fetch = "fetch(process.argv[1], {headers: {authorization: `Bearer ${process.env.DEPLOY}`}})"
    assert (
        ok(world, f"node -e '{fetch}.then(r => r.text()).then(console.log)' {world.url}/hello")
        == f"{HELLO}\n"
    )
    program = """import os, ssl, sys, urllib.request as u
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
request = u.Request(sys.argv[1], headers={"Authorization": "Bearer " + os.environ["DEPLOY"]})
print(u.urlopen(request, context=context).read().decode(), end="")"""
    assert ok(world, f"/usr/bin/python3 -c '{program}' {world.url}/hello") == HELLO


def test_wget_and_apt_trust_the_proxy(world):
    wget = f'/usr/bin/wget -qO- --header "Authorization: Bearer $DEPLOY" {world.url}/hello'
    assert ok(world, wget) == HELLO
    apt = f"/usr/lib/apt/apt-helper download-file https://me:$DEPLOY@{world.secure.host}/hello $PWD/got"
    assert ok(world, f"{apt} && cat got").endswith(HELLO)
    assert "network.credentials" in world.bash.run(f"SYSTEM_WGETRC=/dev/null {wget}").content


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("-G -d key=$DEPLOY", "it was in the URL"),
        ("-d client_secret=$DEPLOY", "it was in the body"),
        ("--aws-sigv4 aws:amz:region:service -u me:$DEPLOY", "seems to be signed"),
        ("-H 'X-Api-Signature: 4c1d9e'", "seems to be signed"),
        ("-H 'Authorization: Bearer mistaken'", None),
    ],
)
def test_a_use_that_cannot_work_is_told_with_its_reason(world, options, reason):
    notices = world.bash.run(f"curl -sS {options} {world.url}/hello").notices
    assert [reason in each and "network.credentials" in each for each in notices] == [True] * bool(reason)


def test_a_client_of_http2_alone_is_told(world):
    program = (
        "require('http2').connect(process.argv[1]).on('error', () => {}).request().on('error', () => {})"
    )
    assert "client speaks only HTTP/2" in world.bash.run(f'node -e "{program}" {world.url}').content
    plain = f"curl -sS --proxytunnel --http2-prior-knowledge http://{world.plain.host}/hello"
    assert "client speaks only HTTP/2" in world.bash.run(plain).content


def test_a_server_of_http2_alone_is_told(world, workspace):
    program = """const read = name => require('fs').readFileSync(name);
    const server = require('http2').createSecureServer(
        {key: read('authority.key'), cert: read('authority.pem')});
    server.listen(0, process.argv[1], () => console.log(server.address().port))"""
    with subprocess.Popen(["node", "-e", program, ADDRESS], cwd=world.root, stdout=subprocess.PIPE) as server:
        try:
            hosts = [f"{ADDRESS}:{int(server.stdout.readline())}"]
            config = open_config(network={"allow": hosts, "credentials": [{"env": "DEPLOY", "hosts": hosts}]})
            with BashTool(workspace, config=config) as bash:
                (notice,) = bash.run(f"curl -sS {BEARER} https://{hosts[0]}/").notices
        finally:
            server.kill()
    assert "server speaks only HTTP/2, but network.credentials" in notice


def test_java_finds_and_trusts_the_proxy(world):
    (world.workspace / "Get.java").write_text(
        """class Get { public static void main(String[] given) throws Exception {
            var connection = new java.net.URL(given[0]).openConnection();
            connection.setRequestProperty("Authorization", "Bearer " + System.getenv("DEPLOY"));
            connection.getInputStream().transferTo(System.out);
        } }"""
    )
    assert ok(world, f"java Get.java {world.url}/hello").endswith(HELLO)


@pytest.mark.manual
def test_go_trusts_the_proxy(world):
    (world.workspace / "get.go").write_text(
        """package main
        import ("io"; "net/http"; "os")
        func main() {
            request, _ := http.NewRequest("GET", os.Args[1], nil)
            request.SetBasicAuth("me", os.Getenv("DEPLOY"))
            answer, err := http.DefaultClient.Do(request)
            if err != nil { panic(err) }
            io.Copy(os.Stdout, answer.Body)
        }"""
    )
    assert ok(world, f"go run get.go https://localhost:{world.local.port}/hello") == HELLO


@pytest.mark.manual
def test_maven_finds_and_trusts_the_proxy(world):
    name = "<groupId>g</groupId><artifactId>{}</artifactId><version>1</version>"
    pom = "<project><modelVersion>4.0.0</modelVersion>{}<packaging>pom</packaging></project>"
    (world.site / "maven/g/parent/1").mkdir(parents=True)
    (world.site / "maven/g/parent/1/parent-1.pom").write_text(pom.format(name.format("parent")))
    (world.workspace / "pom.xml").write_text(
        pom.format(f"<parent>{name.format('parent')}</parent>{name.format('a')}")
    )
    (world.workspace / "settings.xml").write_text(
        "<settings><servers><server><id>m</id><username>me</username><password>${env.DEPLOY}</password>"
        f"</server></servers><mirrors><mirror><id>m</id><mirrorOf>*</mirrorOf><url>{world.url}/maven</url>"
        "</mirror></mirrors></settings>"
    )
    assert "Downloaded from m" in ok(
        world, "mvn -B -s settings.xml -gs settings.xml -Dmaven.repo.local=m2 validate"
    )


def test_a_client_that_ignores_the_proxy_gets_it_on_the_hosts_localhost(world):
    assert ok(world, f"curl -sS --noproxy '*' {BEARER} https://localhost:{world.local.port}/hello") == HELLO


def test_one_connection_carries_many_requests_and_large_bodies(world):
    (world.workspace / "body").write_bytes(random.Random(1).randbytes(5_000_000))
    urls = f"-o back {world.url}/ -o again {world.url}/"
    command = f"curl -sS {BEARER} --data-binary @body -w '%{{num_connects}}' {urls}"
    assert ok(world, f"{command} && cmp body back && cmp body again") == "10"


def test_an_echo_is_masked_in_the_result_and_the_log(world):
    for login in (BEARER, "-u me:$DEPLOY"):
        shown = ok(world, f"curl -sS -D head {login} {world.url}/echo")
        assert "REDACTED" in shown.upper()
        assert TOKEN not in shown
        head = (world.workspace / "head").read_text()
        assert password_in({"Authorization": head.split("X-Echo: ")[1].split("\n")[0]}) == PLACEHOLDER
    assert TOKEN not in world.log.read_text()
    assert '"credential sent"' in world.log.read_text()


@pytest.mark.parametrize(
    ("command", "server", "notice"),
    [
        ("https://{other.host}/hello", "other", None),
        ("--location-trusted https://{secure.host}/to/https://{other.host}/hello", "other", None),
        ("-H 'Host: site.test' https://{secure.host}/hello", "secure", "names another host"),
        ("-H 'Host: site.test' http://{plain.host}/hello", "plain", "names another host"),
        ("--request-target https://site.test/ https://{secure.host}", "secure", "names another host"),
        ("-X TRACE https://{secure.host}/hello", "secure", "TRACE"),
    ],
)
def test_other_requests_carry_only_the_placeholder(world, command, server, notice):
    seen = getattr(world, server).seen
    seen.clear()
    result = world.bash.run(f"curl -sS {BEARER} {command.format(**vars(world))}")
    assert [password_in(headers) for _, headers in seen] == [PLACEHOLDER]
    assert notice is None or notice in result.content


def test_a_server_that_cannot_prove_its_name_gets_no_request(world):
    result = world.bash.run(f"curl -sSk {BEARER} https://{world.forged.host}/hello")
    assert f"[network: {world.forged.host} could not be reached: TLS failed" in result.content
    assert world.forged.seen == []


def test_only_hosts_with_a_credential_are_decrypted(world):
    def issuer(server):
        return ok(world, f"curl -vs https://{server.host}/ 2>&1 | grep issuer:")

    assert "bashward proxy" in issuer(world.secure)
    assert "CN=test" in issuer(world.other)


def test_the_model_is_told_the_variable_and_sees_the_placeholder(world):
    assert f"$DEPLOY for {world.secure.host}" in world.bash.system_prompt()
    assert ok(world, "echo $DEPLOY") == f"{PLACEHOLDER}\n"


@pytest.mark.parametrize(("value", "words"), [(None, "not set"), (" ", "empty"), ("a\r\nX: b", "line break")])
def test_a_value_that_cannot_be_sent_is_refused_at_start(workspace, monkeypatch, value, words):
    if value:
        monkeypatch.setenv("ABSENT", value)
    network = {"allow": [ADDRESS], "credentials": [{"env": "ABSENT", "hosts": [ADDRESS]}]}
    with pytest.raises(ConfigError, match=rf"\$ABSENT.*{words}"):
        BashTool(workspace, config=Config(network=network))


@pytest.mark.parametrize(
    ("allow", "hosts", "words"),
    [
        (["a.test"], ["b.test"], "network.allow must list it"),
        (["a.test"], ["a.test:8443"], "network.allow must list it"),
        (["a.site.test"], ["*.site.test"], "network.allow must list it"),
        (["*"], ["*"], "should name who gets"),
        (["10.0.0.0/8"], ["10.0.0.0/8"], "should name who gets"),
        (["a.test"], [], "at least one host"),
    ],
)
def test_its_hosts_must_be_named_and_allowed(allow, hosts, words):
    with pytest.raises(ConfigError, match=words):
        Config(network={"allow": allow, "credentials": [{"env": "A", "hosts": hosts}]})

"""`bashward init` with the real npm and pip, set to mirrors on loopback."""

import json
import os
import socket
import subprocess
import sys
import tomllib

import pytest

from bashward import BashTool, Config
from bashward.cli.options import load_config
from bashward.cli.proposing import managers
from bashward.cli.proposing.findings import Findings
from bashward.cli.proposing.project import find_files, read_hosts
from bashward.config.layers import usual_config_file, workspace_config_file
from tests.support.egress import serving
from tests.support.registries import add_wheel


@pytest.fixture
def bashward(workspace, tmp_path):
    (home := tmp_path / "home").mkdir()
    kept = {name: os.environ[name] for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME")}

    def run(*arguments, typed="", **variables):
        environment = {**kept, "HOME": str(home), "PATH": f"{workspace}/bin:bin:/usr/bin:/bin", **variables}
        argv = [sys.executable, "-Pm", "bashward", *arguments]
        return subprocess.run(
            argv, cwd=workspace, env=environment, input=typed, capture_output=True, text=True
        )

    run.home = home
    return run


def hosts_in(workspace, files):
    for name, text in files.items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    findings = Findings()
    for file in find_files(workspace):
        read_hosts(file, workspace, findings)
    return findings


def test_an_install_from_the_users_mirror_works_after_init(bashward, workspace, tmp_path):
    site = tmp_path / "site"
    add_wheel(site)
    with serving(site) as index, serving(site) as files:
        (site / "pip").mkdir()
        (site / "pip/index.html").write_text(f'<a href="http://{files.host}/pip-1.tar.gz#sha256=0">')
        (workspace / "requirements.txt").write_text("demo\n")
        (pip_settings := bashward.home / "pip.conf").write_text(
            f"[global]\nindex-url = http://me:hunter2@{index.host}\ntrusted-host = {index.host}\n"
        )
        done = bashward("init", typed="y\n", PIP_CONFIG_FILE=str(pip_settings), PIP_EXTRA_INDEX_URL="")
        assert done.returncode == 0, done.stderr
        assert f"{index.host}  from pip's index-url" in done.stdout
        saved = workspace_config_file(workspace).read_text()
        assert "hunter2" not in saved + done.stdout
        assert tomllib.loads(saved)["network"] == {"ask": True, "allow": [index.host, files.host]}
        usual_config_file().write_text('policy.preset = "sandbox-only"')
        pip = "PIP_CONFIG_FILE=/dev/null /usr/bin/python3 -m pip install -q --disable-pip-version-check"
        with BashTool(workspace, config=load_config(None, workspace)) as bash:
            assert bash.run(f"{pip} -t lib -r requirements.txt; cat lib/demo.py").output.endswith("installed")


def test_nothing_of_the_project_runs_or_is_taken_on_trust(bashward, workspace, tmp_path):
    trap = f"#!/bin/sh\ntouch {tmp_path}/ran\n"
    lock = {
        "packages": {
            str(n): {"resolved": f"https://{host}/a.tgz"} for n, host in enumerate(["a.test", "10.0.0.1"])
        }
    }
    files = {"bin/npm": trap, "bin/node": trap, "package.json": "{}", ".npmrc": "@x:registry=https://b.test"}
    hosts_in(workspace, files | {'x\n"*",\x1b[2J/package-lock.json': json.dumps(lock)})
    for name in ("npm", "node"):
        (workspace / "bin" / name).chmod(0o755)
    (bashward.home / ".npmrc").write_text("registry=http://127.0.0.3:1/npm/\n")
    done = bashward("init", typed="maybe\n2\n")
    assert not (tmp_path / "ran").exists()
    assert ["2", "b.test", "from", ".npmrc"] in [line.split() for line in done.stdout.splitlines()]
    assert "\x1b" not in done.stdout
    assert "10.0.0.1" in done.stdout.partition("Left out")[2]
    config = load_config(None, workspace)
    assert config.network.allow == ("127.0.0.3:1", "a.test")
    assert config.env.set == {"npm_config_registry": "http://127.0.0.3:1/npm/"}


def test_it_saves_only_on_a_yes_and_undoes_none_of_the_users_settings(bashward, workspace, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    usual_config_file().parent.mkdir(parents=True)
    usual_config_file().write_text('policy.deny = ["make"]\nnetwork = {ask = false, allow = ["mine.test"]}')
    hosts_in(workspace, {".gitmodules": "url = git@git.test:a/b"})
    assert (bashward("init").returncode, workspace_config_file(workspace).exists()) == (1, False)
    assert bashward("init", "--yes").returncode == 0
    config = load_config(None, workspace)
    assert (config.sandbox.backend, config.sandbox.parent_repository) == ("bubblewrap", True)
    assert (config.network.allow, config.network.ask) == (("mine.test", "git.test:22"), False)
    assert (config.policy.deny, config.checkpoints.enabled) == (("make",), True)
    assert load_config(None, tmp_path).network.allow == ("mine.test",)
    assert "add --force" in bashward("init", "--yes").stderr


@pytest.mark.parametrize(
    ("name", "text", "hosts"),
    [
        (
            "package-lock.json",
            '{"resolved": "https://a.test/x", "funding": {"url": "https://no.test"}}',
            "a.test",
        ),
        ("package-lock.json", '"resolved": "git+ssh://git@a.test:me/x.git#1"', "a.test:22"),
        ("package-lock.json", '"resolved": "https://*.test/", "resolved": "file:../x"', ""),
        ("node_modules/x/package-lock.json", '"resolved": "https://a.test/x"', ""),
        ("web/yarn.lock", 'x@1:\r\n  resolved "https://a.test:8443/x.tgz#1"\r\n', "a.test:8443"),
        ("pnpm-lock.yaml", "    resolution: {tarball: https://a.test/x.tgz}", "a.test"),
        (
            "requirements.txt",
            "# see https://no.test\n-i https://a.test/s\nx @ git+https://b.test/x",
            "a.test b.test",
        ),
        ("requirements/dev.txt", "--extra-index-url=https://u:p@a.test\r\n".encode("utf-16"), "a.test"),
        (
            "uv.lock",
            'source = { registry = "https://a.test/s" }\nsdist = { url = "https://b.test/x" }',
            "a.test b.test",
        ),
        (
            "pyproject.toml",
            '[project.urls]\nHome = "https://no.test"\n[[tool.uv.index]]\nurl = "https://a.test"',
            "a.test",
        ),
        (
            "Cargo.lock",
            'source = "registry+https://no.test/r/crates.io-index"\nsource = "git+https://a.test/x"',
            "a.test",
        ),
        ("Gemfile.lock", "GEM\n  remote: https://a.test/\n", "a.test"),
        (
            "pom.xml",
            "<url>https://no.test</url><repository><id>a</id><url>https://a.test</url></repository>",
            "a.test",
        ),
        ("build.gradle", "maven { url 'https://a.test/m' }\nmaven(\"https://b.test\")", "a.test b.test"),
        ("gradle/wrapper/gradle-wrapper.properties", "distributionUrl=https\\://a.test/g.zip", "a.test"),
    ],
)
def test_downloads_are_found_in_each_kind_of_file_and_other_links_are_not(workspace, name, text, hosts):
    assert list(hosts_in(workspace, {name: text}).hosts) == hosts.split()


def test_what_it_saved_is_not_for_a_tool_without_a_workspace(workspace):
    (saved := workspace_config_file(workspace)).parent.mkdir(parents=True)
    saved.write_text('sandbox.backend = "landlock"')
    assert load_config(None, workspace).sandbox.backend == "landlock"
    assert load_config(None, workspace, no_workspace=True).sandbox.backend == "bubblewrap"


def test_links_and_pipes_are_not_read(workspace, tmp_path):
    (tmp_path / "secret").write_text('"resolved": "https://a.test/"')
    (workspace / "package-lock.json").symlink_to(tmp_path / "secret")
    os.mkfifo(workspace / "yarn.lock")
    assert find_files(workspace) == []


def test_a_mirror_on_a_private_network_comes_with_its_address(workspace, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: [(0, 0, 0, "", ("10.1.2.3", 0))])
    managers.Managers(workspace, findings := Findings())._found("https://mirror.test:8443/", "npm's registry")
    assert findings.hosts == {
        "mirror.test:8443": ["npm's registry"],
        "10.1.2.3:8443": ["the address of mirror.test"],
    }


@pytest.mark.parametrize("login", ["me:a,b", "me:a)b'", "me:a/b=", "me:12,a", "me@work:a|b", "token"])
def test_no_part_of_a_login_is_carried_over(workspace, login):
    others = "http://127.0.0.2:81/@scope/ http://[::1]:82/@scope/"
    found = managers.Managers(workspace, findings := Findings())._found
    found(f"http://127.0.0.3:83,https://{login}@127.0.0.4/simple {others}", "pip", "INDEX")
    assert findings.variables == {"INDEX": f"http://127.0.0.3:83,https://127.0.0.4/simple {others}"}
    assert list(findings.hosts) == ["127.0.0.3:83", "127.0.0.4", "127.0.0.2:81", "[::1]:82"]


def test_maven_and_cargo_get_the_users_mirrors_but_no_login(bashward, workspace, tmp_path):
    (site := tmp_path / "site").mkdir()
    pom = """<project><modelVersion>4.0.0</modelVersion><artifactId>a</artifactId><parent>
        <groupId>test.example</groupId><artifactId>absent</artifactId><version>1</version></parent></project>"""
    hosts_in(workspace, {"pom.xml": pom, "Cargo.toml": ""})
    with serving(site) as mirror:
        maven = f"""\ufeff<?xml version="1.0"?><settings xmlns="http://maven.apache.org/SETTINGS/1.0.0">
            <servers><server><id>ours</id><password>hunter2</password></server></servers>
            <!-- <url>https://no.test</url> -->
            <mirrors><mirror><id>ours</id><mirrorOf>*</mirrorOf>
                <url>\r\n http://me:hunter2@{mirror.host}/maven </url></mirror></mirrors></settings>"""
        cargo = f"""source.crates-io.replace-with = "ours"
            source.git = {{registry = "https://no.test", replace-with = "vendored"}}
            source.vendored.directory = "/vendor"
            registries.ours = {{index = "sparse+http://{mirror.host}/cargo/", token = "hunter2"}}"""
        hosts_in(bashward.home, {".m2/settings.xml": maven, ".cargo/config.toml": cargo})
        done = bashward("init", "--yes")
        assert "hunter2" not in workspace_config_file(workspace).read_text() + done.stdout
        usual_config_file().write_text('policy.preset = "sandbox-only"')
        config = load_config(None, workspace)
        assert config.network.allow == (mirror.host,)
        with BashTool(workspace, config=config) as bash:
            settings = tomllib.loads(bash.run("cat ~/.cargo/config.toml").output)
            result = bash.run("mvn -B validate", timeout=120)
    assert any(" /maven/test/example/absent/" in line for line, _ in mirror.seen), result.content
    assert settings == {
        "source": {"crates-io": {"replace-with": "ours"}},
        "registries": {"ours": {"index": f"sparse+http://{mirror.host}/cargo/"}},
    }


def test_it_proposes_the_caches_in_use_and_carries_over_scoped_registries(bashward, workspace):
    for folder in ("go/pkg/mod", ".cache/pre-commit", ".m2/repository"):
        (bashward.home / folder).mkdir(parents=True)
    hosts_in(workspace, {"go.mod": "", ".pre-commit-config.yaml": "", "yarn.lock": ""})
    (bashward.home / ".npmrc").write_text(
        "registry=http://127.0.0.3:1/\n@a:registry=http://me:hunter2@127.0.0.4:1/\n"
    )
    (bashward.home / ".yarnrc").write_text('"@b:registry" "http://127.0.0.5:1/"\n')
    (bashward.home / ".yarnrc.yml").write_text(
        "npmScopes:\n  # ours\n  c:\n    npmAuthToken: hunter2\n\n    npmRegistryServer: 'http://127.0.0.6:1'\n"
        '  "d":\n    npmRegistryServer: http://127.0.0.7:1\n'
        "other:\n  e:\n    npmRegistryServer: http://127.0.0.8:1\n"
    )
    done = bashward("init", "--yes", GOPROXY="off", GOSUMDB="off")
    assert "hunter2" not in workspace_config_file(workspace).read_text() + done.stdout
    config = load_config(None, workspace)
    assert config.sandbox.caches == ("~/go/pkg/mod", "~/.cache/pre-commit")
    assert set(config.network.allow) == {f"127.0.0.{last}:1" for last in range(3, 8)}
    assert '"d": {"npmRegistryServer": "http://127.0.0.7:1"}' in config.env.home_files[".yarnrc.yml"]
    with BashTool(workspace, config=Config(env=config.env, policy={"preset": "sandbox-only"})) as bash:
        assert bash.run("npm config get @a:registry @b:registry").output.split() == [
            "@a:registry=http://127.0.0.4:1/",
            "@b:registry=http://127.0.0.5:1/",
        ]

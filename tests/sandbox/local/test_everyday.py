"""Real programs do a day's work as their manuals say, with every guard on and no network."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest

from bashward import BashTool, Config
from tests.support.sandboxes import on_host

pytestmark = [pytest.mark.programs, pytest.mark.timeout(400)]
VENV = Path(__file__).resolve().parents[3] / ".venv"
LISTING = "find . -printf '%p %m %U %s %T@\\n' | sort"


@pytest.fixture(autouse=True)
def programs(home, monkeypatch):
    assert (VENV / "programs/bin/go").exists(), "run scripts/setup all"
    monkeypatch.setenv("PATH", f"{os.path.realpath(VENV / 'programs')}/bin:/usr/bin:/bin")
    for name in ("GOPATH", "GOMODCACHE", "GOROOT", "PRE_COMMIT_HOME", "XDG_CACHE_HOME", "JJ_CONFIG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(params=["bubblewrap", "landlock"])
def backend(request):
    return request.param


@pytest.fixture
def open_tool(backend, workspace):
    def opener(limits=(), **sandbox):
        config = Config(sandbox={"backend": backend, **sandbox}, limits={"timeout": 300, **dict(limits)})
        return BashTool(workspace, config=config, approver=lambda request: True)

    return opener


def output(bash, command):
    result = bash.run(command)
    assert result.exit_code == 0, result.content
    return result.output


def test_postgresql_is_migrated_and_queried(open_tool, backend, workspace):
    (workspace / "migration.sql").write_text("create table t (n int); insert into t values (6), (36);")
    segments = Path("/proc/sysvipc/shm").read_text()
    with open_tool(read=[unpacked := os.path.realpath(VENV / "postgresql")]) as bash:
        output(
            bash, f"PATH=$(echo {unpacked}/usr/lib/postgresql/*/bin):$PATH; initdb -N -A trust -D $TMPDIR/pg"
        )
        start = "pg_ctl -D $TMPDIR/pg -l $TMPDIR/log -w start"
        if backend == "landlock":
            start += " -o '-h \"\"'"  # loopback is the host's, where the usual port may be taken
            refused = bash.run(f"{start} || cat $TMPDIR/log").content
            assert "-k $TMPDIR" in refused
            assert "sandbox.read" not in refused
            start += ' -o "-k $TMPDIR" && export PGHOST=$TMPDIR'
        output(bash, f"{start} && createdb app && psql app -f migration.sql")
        assert output(bash, "psql app -Atc 'select sum(n) from t'") == "42\n"
    assert Path("/proc/sysvipc/shm").read_text() == segments


def test_go_builds_offline_from_the_hosts_cache(open_tool, workspace, home, outside):
    (versions := outside / "example.test/lib/@v").mkdir(parents=True)
    (versions / "v1.0.0.mod").write_text("module example.test/lib\n")
    (versions / "v1.0.0.info").write_text('{"Version": "v1.0.0"}')
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("example.test/lib@v1.0.0/lib.go", "package lib\nconst N = 42\n")
    (workspace / "go.mod").write_text("module app\ngo 1.21\nrequire example.test/lib v1.0.0\n")
    (workspace / "main.go").write_text(
        'package main\nimport ("runtime"; "example.test/lib")\n'
        "func main() { println(lib.N, runtime.GOMAXPROCS(0)) }\n"
    )
    on_host(workspace, f"HOME={home} GOPROXY=file://{outside} GOSUMDB=off go mod download example.test/lib")
    before = on_host(home / "go", LISTING)
    with open_tool() as bash:
        assert "(sandbox.caches)" in bash.run("GOPROXY=off go build 2>&1 | tail").content
    with open_tool({"cpus": 1}, caches=["~/go/pkg/mod"]) as bash:
        assert output(bash, "go build && ./app") == "42 1\n"
        output(
            bash, "chmod -R u+w ~/go/pkg/mod/ && echo 'func init() {}' >>~/go/pkg/mod/example.test/*/lib.go"
        )
    assert on_host(home / "go", LISTING) == before


def test_a_commit_goes_through_pre_commit(open_tool, workspace, home, outside):
    (outside / ".pre-commit-hooks.yaml").write_text("- {id: tidy, name: tidy, entry: tidy, language: script}")
    (outside / "tidy").write_text('#!/bin/sh\n! grep -l "TO"DO "$@"\n')
    on_host(outside, "chmod +x tidy; git init -q; git add .; git commit -qm hooks; git tag v1")
    (workspace / ".pre-commit-config.yaml").write_text(
        f"repos: [{{repo: {outside}, rev: v1, hooks: [id: tidy]}}]"
    )
    on_host(workspace, f"git init -q; git add .; HOME={home} pre-commit install --install-hooks")
    before = on_host(home / ".cache/pre-commit", LISTING)
    with open_tool() as bash:
        assert "(sandbox.caches)" in bash.run("git commit -m first").content
    with open_tool(caches=["~/.cache/pre-commit"]) as bash:
        untidy = bash.run("echo TODO >a; git add a; git commit -m untidy || cat ~/.cache/pre-commit/*.log")
        assert "Failed" in untidy.output, untidy.content
        assert "Passed" in output(bash, "echo done >a; git commit -am tidy")
    assert on_host(workspace, "git log --format=%s") == "tidy\n"
    assert on_host(home / ".cache/pre-commit", LISTING) == before


def test_java_fits_its_heap_to_the_limit(open_tool, workspace):
    (workspace / "Heap.java").write_text(
        "class Heap { public static void main(String[] a) { var kept = new byte[500][];"
        "for (int i = 0; i < 9000; i++) kept[i % 500] = new byte[200_000]; var r = Runtime.getRuntime();"
        'System.out.println(r.availableProcessors() + " " + (r.maxMemory() <= 256 << 20)); } }'
    )
    with open_tool({"memory": "512M", "cpus": 1}) as bash:
        assert output(bash, "java Heap.java").endswith("1 true\n")


def test_corepack_and_tmux_start(open_tool):
    with open_tool() as bash:
        assert output(bash, "corepack enable && command -v pnpm").endswith("/.local/bin/pnpm\n")
        assert output(bash, "tmux new -d -s work 'sleep 400' && tmux ls -F '#S'") == "work\n"


@pytest.mark.parametrize("layout", ["--colocate", "--no-colocate"])
def test_jj_commits_in_a_second_workspace_as_the_user(open_tool, workspace, home, outside, layout):
    (home / ".jjconfig.toml").write_text('user = {name = "Test User", email = "user@example.com"}')
    jj = f"HOME={home} jj --quiet"
    on_host(
        outside, f"{jj} git init {layout}; echo a >a; {jj} commit -m first; {jj} workspace add {workspace}"
    )
    with open_tool() as bash:
        output(bash, "echo b >b; jj commit -m second; jj new -m third")
        assert bash.run(f"cat {outside}/a").exit_code == 1
    log = on_host(
        workspace, f"{jj} log --no-graph -r '@ | subject(second)' -T 'author.email() ++ description'"
    )
    assert log == "user@example.comthird\nuser@example.comsecond\n"
    assert subprocess.run(["jj", "file", "show", "b"], cwd=workspace, capture_output=True).stdout == b"b\n"


def test_a_pointer_to_another_jj_repository_opens_nothing(open_tool, home, outside):
    on_host(outside, f"HOME={home} jj --quiet git init")
    with open_tool() as bash:
        output(bash, f"mkdir .jj; printf {outside}/.jj/repo >.jj/repo")
    with open_tool() as bash:
        assert bash.run(f"cat {outside}/.jj/repo/store/type").exit_code == 1
        assert "sandbox.read" in bash.run("jj log").content

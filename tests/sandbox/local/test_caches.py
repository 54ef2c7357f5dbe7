"""`sandbox.caches`: commands use the host's caches, which never change."""

import pytest

from bashward import BashTool
from bashward.backends.bubblewrap import protection
from bashward.errors import ConfigError
from bashward.guards import caches
from bashward.tool.base import runner_of
from tests.support.backends import open_config
from tests.support.sandboxes import on_host

LISTING = "find . -printf '%p %m %U %s %T@\\n' | sort; grep -r ''"


@pytest.fixture(params=["bubblewrap", "bubblewrap without overlays", "landlock"])
def open_tool(request, workspace, monkeypatch):
    if "without" in request.param:
        monkeypatch.setattr(protection, "_REMOUNT", protection._REMOUNT.replace("userxattr", "unknown"))
    backend = request.param.split()[0]
    return lambda *folders, **sections: BashTool(
        workspace, config=open_config(sandbox={"backend": backend, "caches": folders}, **sections)
    )


def test_what_a_cache_holds_already_is_not_growth(open_tool, home):
    on_host(home, "mkdir cache; head -c 30M /dev/urandom >cache/large")
    with open_tool("~/cache", limits={"disk": "5M"}) as bash:
        assert bash.run("head -c 1M ~/cache/large >small; wc -c <~/cache/large").content == f"{30 << 20}\n"
        assert "disk limit" in bash.run("head -c 6M ~/cache/large >large; sleep 30").content


def test_every_kind_of_change_stays_in_the_sandbox(open_tool, home):
    script = "mkdir -p .cache/tool/{old,gone}; cd .cache/tool; echo a >old/a; echo b >gone/b; echo c >c"
    on_host(home, f"{script}; echo heliotrope >credentials.toml; chmod a-w old old/a")
    before = on_host(home / ".cache/tool", LISTING)
    with open_tool("~/.cache/tool") as bash:
        changes = "chmod u+w old old/a; echo more >>old/a; rm -r gone; mv c d; mkdir new; mv old new/"
        result = bash.run(f"set -e; cd ~/.cache/tool; {changes}; cat new/old/a d; mkdir ~/.cache/other")
        assert (result.exit_code, result.output) == (0, "a\nmore\nc\n")
        assert (
            "heliotrope" not in bash.run(f"cat credentials.toml {home}/.cache/tool/credentials.toml").output
        )
        bash.run(f"echo x >{home}/.cache/tool/c")
        bash.restart()
        assert bash.run("cat ~/.cache/tool/d").output == "c\n"
    assert on_host(home / ".cache/tool", LISTING) == before
    with open_tool("~/.cache/tool") as bash:
        assert bash.run("cat ~/.cache/tool/{c,old/a}").output == "c\na\n"


def test_a_cache_that_a_variable_has_moved_is_found_in_the_usual_place(open_tool, outside, monkeypatch):
    on_host(outside, "mkdir -p pkg/mod; echo found >pkg/mod/module")
    monkeypatch.setenv("GOPATH", str(outside))
    monkeypatch.delenv("GOMODCACHE", raising=False)
    missing = "echo 'a.go:1:2: module lookup disabled by GOPROXY=off'; false"
    with open_tool() as bash:
        assert f"{outside}/pkg/mod may have what is missing, and is not shared (sandbox.caches)" in (
            bash.run(missing).content
        )
    with open_tool(str(outside)) as bash:
        assert bash.run("cd ~/go/pkg/mod && touch new && cat module").output == "found\n"
        assert "sandbox.caches" not in bash.run(missing).content
    assert not (outside / "pkg/mod/new").exists()


@pytest.mark.parametrize(
    ("path", "why"), [("~", "overlaps"), (".", "reach the host"), ("~/no", "not a folder")]
)
def test_what_cannot_be_a_cache_is_refused(workspace, path, why):
    config = open_config(sandbox={"caches": [path]})
    with pytest.raises(ConfigError, match=why), BashTool(workspace, config=config) as bash:
        bash.run("true")


def test_what_commands_wrote_outlasts_a_new_sandbox(open_tool, home):
    (home / "cache").mkdir()
    with open_tool("~/cache") as bash:
        bash.run("echo kept >~/cache/new")
        sandbox = bash._session.sandbox
        runner_of(bash).perform(lambda call: sandbox.start())
        assert bash.run("cat ~/cache/new").output == "kept\n"
    assert not any((home / "cache").iterdir())


def test_a_copy_is_made_while_the_users_programs_remove_files(outside, monkeypatch):
    on_host(outside, "mkdir cache; echo a >cache/kept")
    (outside / "cp").write_text('#!/bin/sh\n/bin/cp "$@"; exec /bin/cp "$0.removed" "$0.copy"\n')
    (outside / "cp").chmod(0o755)
    monkeypatch.setattr(caches, "SYSTEM_PATH", str(outside))
    caches.copy_cache(outside / "cache", outside / "copy", None)
    assert (outside / "copy/kept").read_text() == "a\n"


def test_caches_with_like_names_keep_their_writes_apart(open_tool, home):
    on_host(home, "mkdir -p a/b a-b")
    with open_tool("~/a/b", "~/a-b") as bash:
        assert bash.run("touch ~/a/b/one ~/a-b/two; ls ~/a-b/").output == "two\n"


def test_a_kept_home_does_not_keep_the_link_to_a_cache_that_is_no_longer_shared(workspace, home):
    (home / "cache").mkdir()
    for folders in (["~/cache"], []):
        config = open_config(sandbox={"backend": "landlock", "caches": folders})
        with BashTool(workspace, config=config, session="kept") as bash:
            assert bash.run("mkdir -p ~/cache/new").content == "[no output]"

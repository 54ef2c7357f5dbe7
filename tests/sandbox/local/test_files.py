"""What commands can see and change under bubblewrap."""

import os
from pathlib import Path

import pytest

from bashward import BashTool
from bashward.backends.bubblewrap import protection
from bashward.config import Config
from bashward.errors import ConfigError
from tests.support.sandboxes import Box, on_host, until

pytestmark = pytest.mark.anyio
SECRET = "heliotrope"
MASK = "HIDDEN_BY_THE_SANDBOX=\n"


async def test_nothing_outside_is_there(workspace, outside, home):
    (outside / "private").write_text(SECRET)
    async with Box(workspace) as box:
        text = await box.failure(f"ln -s {outside} link; cat link/private ~/.gitconfig {outside}/private")
        assert (text.count("No such file"), box.guards_met) == (3, ["unshared"])
        await box.call("echo x >../new; echo x >~/new; echo x >made")
        await box.failure("cat /tmp/never-made ./missing")
        assert box.guards_met == []
    assert not (workspace.parent / "new").exists()
    assert not (home / "new").exists()
    assert (workspace / "made").stat().st_uid == os.getuid()


@pytest.mark.parametrize("path", ["/usr/x", "/etc/x", "/x", "/dev/x", "/run/x", "$BASHWARD_OUTPUT/x"])
async def test_the_rest_is_read_only_and_a_notice_says_so(workspace, path):
    async with Box(workspace) as box:
        assert "Read-only file system" in await box.failure(f"touch {path}")
        assert box.guards_met == ["read-only"]


async def test_read_and_write_paths(workspace, outside, home):
    on_host(outside, "mkdir -m 700 r w; echo shared >r/data; echo one >file; ln -s r alias")
    on_host(workspace, "mkdir -p vendor/out; mkdir ../home/notes; echo n >../home/notes/n")
    read = [outside / "alias", "../outside/file", "vendor", "~/notes"]
    async with Box(workspace, read=read, write=[outside / "w", "vendor/out"]) as box:
        assert await box.output(f"cat {outside}/{{alias/data,file}} ~/notes/n") == "shared\none\nn\n"
        assert "Read-only" in await box.failure(f"touch {outside}/r/new")
        assert "Read-only" in await box.failure("touch vendor/new")
        assert box.guards_met == ["read"]
        await box.output(f"touch {outside}/w/new vendor/out/new")
    assert (outside / "w/new").stat().st_uid == os.getuid()
    assert (workspace / "vendor/out/new").exists()


@pytest.mark.parametrize("top", ["clone", "linked"])
async def test_the_workspace_itself_can_be_read_only(outside, top):
    on_host(
        outside, "git init -q clone; cd clone; git commit -qm one --allow-empty; git worktree add ../linked"
    )
    on_host(outside / top, f"mkdir out; echo {SECRET} >.env")
    async with Box(outside / top, read=["."], write=["out"]) as box:
        assert await box.output("touch out/new; git log --format=%s") == "one\n"
        assert SECRET not in await box.output("cat .env")
        assert "Read-only" in await box.failure("touch new")
        assert box.guards_met == ["read"]
        assert "Read-only" in await box.failure("git tag new")


async def test_a_hide_pattern_may_start_with_a_slash(workspace):
    on_host(workspace, f"mkdir keys; echo {SECRET} | tee a.pem keys/b")
    async with Box(workspace, hide=["/*.pem", "/keys/"]) as box:
        assert await box.output("grep -r . .") == "./a.pem:# hidden by the sandbox\n"


@pytest.mark.parametrize("pattern", ["*.{pem,key}", "$HOME/.ssh", "${PWD}/.env"])
async def test_a_hide_pattern_that_needs_a_shell_is_refused(workspace, pattern):
    with pytest.raises(ConfigError, match="would hide nothing"):
        await Box(workspace, hide=[pattern]).__aenter__()


async def test_a_shared_path_must_exist(workspace):
    with pytest.raises(ConfigError, match=r"sandbox\.read: 'missing' does not exist"):
        await Box(workspace, read=["missing"]).__aenter__()


async def test_a_shared_path_cannot_be_redirected_by_a_command(workspace, outside):
    (workspace / "build").symlink_to(outside)
    with pytest.raises(ConfigError, match="commands can point anywhere"):
        await Box(workspace, write=["build"]).__aenter__()


async def test_a_link_left_in_the_private_home_is_not_followed_at_the_next_start(workspace, home, outside):
    (home / "a/b/c").mkdir(parents=True)
    async with Box(workspace, read=["~/a/b/c"]) as box:
        await box.output(f"mv ~/a ~/moved; ln -s /oldroot{outside} ~/a")
        await box.sandbox.start()
        await box.output("test -d ~/a/b/c")
    assert list(outside.iterdir()) == []


async def test_home_or_above_is_a_workspace_only_when_asked_for(home, temporary):
    for folder in (home, home.parent, Path("/")):
        with pytest.raises(ConfigError, match="allow_broad_workspace"):
            Box(folder)
    async with Box(home.parent, allow_broad_workspace=True) as box:
        assert await box.output(f"touch ~/made; ls -A {temporary}/*") == ""
    assert (home / "made").exists()


async def test_the_whole_machine_can_be_shared_read_only(workspace, temporary):
    async with Box(workspace, read=["/"]) as box:
        assert await box.output("touch made ~/a /tmp/a; test -d /var/log; ls /run") == "bashward\nhome\n"


async def test_a_workspace_with_an_awkward_name(tmp_path):
    (workspace := tmp_path / "a b\n[c]*'é\\").mkdir()
    on_host(workspace, f"git init -q; echo {SECRET} >.env")
    async with Box(workspace) as box:
        on_host(workspace, "sed -i s/x/y/ .env")
        assert await box.output("pwd; cat .env; git status -s") == f"{workspace}\n{MASK}"


async def test_a_hidden_file_cannot_be_read_changed_or_moved(workspace):
    on_host(workspace, f"echo {SECRET} >.env; echo choose >.env.example")
    async with Box(workspace) as box:
        assert await box.output("cat .env .env.example") == f"{MASK}choose\n"
        for attempt in ("echo x >>.env", "mv .env e", "rm .env", "sed -i s/a/b/ .env"):
            await box.failure(attempt)
            assert box.guards_met == ["env"], attempt
        assert "cross-device" in await box.failure("ln .env e")
    assert (workspace / ".env").read_text() == f"{SECRET}\n"


async def test_patterns_folders_and_links_are_hidden(workspace):
    on_host(workspace, f"mkdir -p keys a/b; echo {SECRET} | tee keys/k a/b/c.pem real x.key; ln -s real .env")
    async with Box(workspace, hide=["keys/", "**/*.pem", "*.key", ".env"]) as box:
        assert await box.output(f"grep -Rl {SECRET} .; ls keys") == ""
        for attempt in ("mv a z", "mv a/b a/z", "rm .env"):  # or the next sandbox would not know what to hide
            assert "busy" in await box.failure(attempt)
        on_host(workspace, f"mkdir a/new; echo {SECRET} | tee a/new/d.pem y.key")
        assert await box.call(f"grep -Rl {SECRET} .") == (1, "")


async def test_a_venv_named_like_the_default_is_not_hidden(workspace):
    on_host(workspace, "mkdir .env; touch .env/pyvenv.cfg")
    async with Box(workspace) as box:
        assert await box.output("ls .env") == "pyvenv.cfg\n"


@pytest.mark.parametrize(
    "change",
    [
        "sed -i s/x/y/ .env",
        "sed -i s/x/y/ .env; sed -i s/x/y/ .env",
        f"mv .env .env~; echo {SECRET} >.env",
        f"rm .env; echo {SECRET} >other; ln -s other .env",
    ],
)
async def test_a_mask_is_put_back_without_ending_any_process(workspace, change):
    on_host(workspace, f"echo {SECRET} >.env")
    async with Box(workspace) as box:
        await box.output("sleep 99 >/dev/null 2>&1 &")
        on_host(workspace, change)
        assert (await box.output("cat .env")).upper().replace("_", " ").count("HIDDEN BY THE SANDBOX") == 1
        assert len(await box.sandbox.processes()) == 1


async def test_a_file_that_appears_later_is_hidden_and_none_is_invented(workspace):
    async with Box(workspace) as box:
        assert await box.output("ls -A") == ""
        assert list(workspace.iterdir()) == []
        on_host(workspace, f"echo {SECRET} >.env")
        assert await box.output("cat .env") == MASK
        assert box.guards_met == ["env"]


@pytest.mark.parametrize(("pattern", "mode"), [("conf/key", "0"), ("**/key", "300"), ("**/key", "600")])
async def test_locking_a_folder_does_not_get_its_files_past_the_next_sandbox(workspace, pattern, mode):
    on_host(workspace, f"mkdir conf; echo {SECRET} >conf/key; chmod {mode} conf")
    async with Box(workspace, hide=[pattern]) as box:
        assert SECRET not in await box.output("chmod 755 conf; cat conf/key; echo ran")
    on_host(workspace, "chmod 755 conf")


async def test_a_mask_is_put_back_between_calls_too(workspace):
    on_host(workspace, f"echo {SECRET} >.env")
    async with Box(workspace) as box:
        on_host(workspace, "sed -i s/x/y/ .env")
        await box.sandbox.spawn(
            ["bash", "-c", "until grep -q HIDDEN .env; do sleep 0.05; done; touch seen"], print
        )
        await until((workspace / "seen").exists)


async def test_a_mask_that_cannot_be_put_back_ends_the_sandbox(workspace, monkeypatch):
    monkeypatch.setattr(protection, "_REMOUNT", "raise SystemExit('refused')")
    async with Box(workspace) as box:
        on_host(workspace, f"echo {SECRET} >.env")
        await box.sandbox.before_call()
        assert not box.sandbox.alive
        assert ".env: refused" in box.sandbox.loss
        await box.sandbox.start()
        assert await box.output("cat .env") == MASK


async def test_a_replaced_workspace_ends_the_sandbox(workspace):
    async with Box(workspace) as box:
        on_host(workspace.parent, "mv workspace old; mkdir workspace; touch workspace/new")
        await box.sandbox.before_call()
        assert "workspace was replaced" in box.sandbox.loss
        await box.sandbox.start()
        assert await box.output("ls") == "new\n"


def test_a_sandbox_that_cannot_start_again_is_a_result_and_not_an_exception(workspace, outside):
    config = Config(sandbox={"read": [outside]}, policy={"preset": "sandbox-only"})
    with BashTool(workspace, config=config) as bash:
        outside.rmdir()
        workspace.rename(workspace.with_name("old"))
        workspace.mkdir()
        result = bash.run("echo ran")
        assert (result.is_error, result.output) == (True, "")
        assert "does not exist" in result.content
        outside.mkdir()
        assert bash.run("echo ran").output == "ran\n"


async def test_our_own_files_are_out_of_reach_wherever_they_lie(workspace, outside):
    on_host(workspace, f"git init -q; mkdir conf; echo {SECRET} | tee conf/a.toml {outside}/log.jsonl")
    private = (
        workspace / "conf/a.toml",
        outside / "log.jsonl",
        workspace / "later/rules.toml",
        workspace / "runs",
    )
    async with Box(workspace, private=private, read=[outside]) as box:
        assert await box.output(f"grep -r {SECRET} . {outside}; git status -s") == ""
        for attempt in ("echo x >conf/a.toml", "mv conf c", "echo x >later/rules.toml", "touch runs/x"):
            await box.failure(attempt)
            assert box.guards_met == ["private"], attempt
        on_host(workspace, f"echo {SECRET} >runs/1.jsonl")
        assert await box.output("ls runs") == ""
    assert sorted(path.name for path in workspace.iterdir()) == [".git", "conf", "runs"]


async def test_one_sandbox_does_not_see_anothers_tmp(workspace, temporary):
    async with Box(workspace) as first, Box(workspace, read=[temporary]) as second:
        await first.output(f"echo {SECRET} >/tmp/mine")
        assert await second.call(f"grep -r {SECRET} {temporary} /tmp") == (1, "")


@pytest.mark.parametrize("pattern", ["", ".", "**", "/", "./.."])
def test_the_whole_workspace_cannot_be_hidden(pattern):
    with pytest.raises(ConfigError, match=r"sandbox\.hide"):
        Config(sandbox={"hide": [pattern]})


async def test_a_strict_umask_on_the_host_does_no_harm(workspace):
    (workspace / ".env").touch()
    before = os.umask(0o077)
    try:
        async with Box(workspace) as box:
            await box.sandbox.keep_output("1", b"kept\n")
            assert (
                await box.output("cat $BASHWARD_OUTPUT/1; touch ~/a /tmp/a; git config user.name")
                == "kept\nTest User\n"
            )
    finally:
        os.umask(before)

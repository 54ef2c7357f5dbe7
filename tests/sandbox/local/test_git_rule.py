"""The host's git never sees a hook, or a setting that starts a program, which a command wrote."""

import asyncio

import pytest

from tests.support.sandboxes import Box, on_host, until

pytestmark = pytest.mark.anyio
FIRST_COMMIT = "git init -q; echo a >a; git add -A; git commit -qm one"
PLANT = """plant() {
    mkdir -p "${1%/*}" && rm -f "$1" && printf '#!/bin/sh\\necho planted\\n' >"$1" && chmod +x "$1"
}
"""


def planted(folder):
    return on_host(folder, "grep -rls planted . --exclude='*.refused' || true").split()


async def test_what_starts_a_program_stays_in_the_sandbox(workspace, outside, either_box):
    on_host(outside, FIRST_COMMIT)
    on_host(
        workspace, f"{FIRST_COMMIT}; git -c protocol.file.allow=always submodule -q add {outside} lib/sub"
    )
    on_host(workspace, "git worktree add -q side; git config include.path extra")
    settings = [
        "core.fsmonitor planted", "core.hooksPath planted", "core.sshCommand planted", "alias.x '!planted'",
        "include.path planted", "filter.f.clean planted", "remote.o.url ext::planted", "remote.o.url planted://x",
        "remote.o.uploadpack planted", "remote.o.url ssh://-oplanted/x", "branch.b.remote planted::x",
        "submodule.s.update '!planted'", "core.worktree /planted",
        "-f .git/config.worktree core.pager planted", "-f .git/modules/lib/sub/config core.pager planted",
        "-f .git/worktrees/side/config.worktree core.pager planted",
    ]  # fmt: skip
    files = [
        "hooks/pre-commit", "HOOKS/pre-commit", "Config", "modules/lib/sub/hooks/post-checkout",
        "modules/new/hooks/x", "worktrees/side/hooks/x", "remotes/origin",
        "modules/lib/sub/inner/config",
    ]  # fmt: skip
    async with either_box(workspace) as box:
        for setting in settings:
            await box.output(f"git config {setting}")
            assert (box.guards_met, planted(workspace)) == (["git"], []), setting
        await box.output(
            "git init -q --bare .git/modules/new; git config -f .git/modules/new/config a.b planted"
        )
        await box.output("git config -f .git/extra core.pager planted")
        await box.output("mkdir .git/rebase-merge; echo 'exec planted' >.git/rebase-merge/git-rebase-todo")
        await box.output("echo planted >.git/worktrees/side/commondir; ln -s planted .git/link")
        await box.output(PLANT + "".join(f"plant .git/{file}\n" for file in files))
        assert f"{workspace}/.git/hooks/pre-commit holds in the sandbox alone" in str(box.incidents)
        await box.output(PLANT + "plant .git/commondir; plant .git/modules/lib/sub/commondir")
    assert planted(workspace) == []
    assert not (workspace / ".git/link").is_symlink()
    assert on_host(workspace, "git -C side log --format=%s; git -C lib/sub log --format=%s") == "one\none\n"


async def test_a_folder_cannot_pass_for_a_submodule_to_get_its_files_through(workspace):
    on_host(workspace, f"{FIRST_COMMIT}; git init -q --bare .git/modules/real")
    steps = [
        "git init -q --bare real/hooks; plant real/hooks/pre-commit",
        "git init -q --bare real/refs/x; git config -f real/refs/x/config core.pager planted",
        "git init -q --bare late/hooks; plant late/hooks/pre-commit",
        "rm -r late/hooks/{HEAD,config,objects}",
        "git init -q --bare late",
        "git -C real branch config $(git -C real commit-tree -m x $(git -C real mktree </dev/null))",
    ]
    async with Box(workspace) as box:
        for step in steps:
            await box.output(f"{PLANT} cd .git/modules; {step}")
    assert planted(workspace) == []
    assert on_host(workspace, "git -C .git/modules/real log --format=%s config") == "x\n"


async def test_not_even_while_the_command_runs(workspace):
    on_host(workspace, FIRST_COMMIT)
    script = """git config core.pager planted; plant .git/hooks/pre-commit; plant .git/commondir
        touch ready; until [ -e done ]; do sleep 0.01; done"""
    async with Box(workspace) as box:
        on_host(workspace, "git config user.name Rewritten")
        call = asyncio.create_task(box.output(PLANT + script))
        await until((workspace / "ready").exists)
        assert planted(workspace) == []
        (workspace / "done").touch()
        await call


async def test_a_hook_runs_in_the_sandbox_and_outlasts_a_restart(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await box.output(PLANT + "plant .husky/_/pre-commit; git config core.hooksPath .husky/_")
        assert "core.hookspath holds in the sandbox alone" in box.incidents[0].notice
        await box.sandbox.start()
        assert await box.output("git commit -q --allow-empty -m two") == "planted\n"
    assert "hookspath" not in on_host(workspace, "git config -l")


@pytest.mark.parametrize(
    ("setup", "attempt"),
    [
        ("rm -r .git/hooks", "plant .git/hooks/x"),
        ("mv .git/hooks h; ln -s ../h .git/hooks", "plant h/x"),
        ("mv .git/hooks h; ln -s ../h .git/hooks", "rm .git/hooks; plant .git/hooks/x"),
        ("mkdir -p .husky/_; touch .husky/_/x; git config core.hooksPath .husky/_", "plant .husky/_/x"),
        ("mv .git .bare; echo 'gitdir: .bare' >.git", "plant .bare/hooks/x"),
    ],
)
async def test_hooks_in_other_places_are_private_too(workspace, setup, attempt):
    on_host(workspace, f"git init -q; {setup}")
    before = sorted(workspace.rglob("*"))
    async with Box(workspace) as box:
        await box.output(PLANT + attempt)
        assert (set(box.guards_met), planted(workspace)) == ({"git"}, [])
    assert sorted(workspace.rglob("*")) == before


async def test_no_placeholder_is_left(workspace, either_box):
    on_host(workspace, "git init -q; git config core.hooksPath .githooks")
    async with either_box(workspace) as box:
        await box.output(PLANT + "plant .githooks/x")
    assert [path.name for path in workspace.iterdir()] == [".git"]


@pytest.mark.parametrize(
    ("setup", "attempt"),
    [
        ("true", "mv .git g"),
        ("true", "echo x >>.git/config"),
        ("touch check; ln -s ../../check .git/hooks/pre-commit", "echo x >check"),
        ("mkdir -p .husky/_; git config core.hooksPath .husky/_", "mv .husky h"),
        ("touch 'my settings'; git config include.path '../my settings'", "echo x >'my settings'"),
        ("mv .git .bare; echo 'gitdir: .bare' >.git", "echo 'gitdir: x' >.git"),
        ("mv .git real; ln -s real .git", "rm .git"),
    ],
)
async def test_ways_around_the_copy_are_closed(workspace, setup, attempt):
    on_host(workspace, f"git init -q; {setup}")
    async with Box(workspace) as box:
        await box.failure(attempt)
        assert box.guards_met == ["git"]
        assert "(sandbox.protect_git)" in box.incidents[0].notice


async def test_a_link_in_the_copy_leads_the_host_nowhere(workspace, outside):
    on_host(workspace, FIRST_COMMIT)
    (outside / "secret").write_text("heliotrope")
    async with Box(workspace) as box:
        await box.output(f"rm -r .git/refs/tags .git/description; ln -s {outside} .git/refs/tags")
        await box.output(f"ln -s {outside}/secret .git/description; mkfifo .git/refs/heads/pipe")
        on_host(workspace, "git tag new")
        assert (await box.call("grep -rs heliotrope .git/description .git/refs -D skip"))[1] == ""
    assert [path.name for path in outside.iterdir()] == ["secret"]
    assert on_host(workspace, "! grep -r heliotrope .git; git tag") == "new\n"


async def test_every_shared_git_folder_is_covered(workspace, outside, either_box):
    on_host(outside, "mkdir group; git init -q one; git init -q group/two; git init -q --bare three.git")
    on_host(workspace, FIRST_COMMIT)
    async with either_box(
        workspace, write=[outside / name for name in ("one/.git", "group", "three.git")]
    ) as box:
        for name in ("one/.git", "group/two/.git", "three.git"):
            await box.output(f"git config -f {outside}/{name}/config core.pager planted")
            await box.failure(f"touch {outside}/{name}/hooks/pre-commit")
            assert box.guards_met == ["git"]
        await box.output(f"git push -q {outside}/three.git HEAD:refs/heads/pushed")
    assert planted(outside) == []
    assert on_host(outside / "three.git", "git log --format=%s pushed") == "one\n"


async def test_a_repository_that_the_host_makes_later_is_covered(workspace):
    async with Box(workspace) as box:
        await box.output("true")
        on_host(workspace, f"{FIRST_COMMIT}; git config alias.mine log")
        await box.output(PLANT + "plant .git/hooks/x; git commit -q --allow-empty -m two")
        assert planted(workspace) == []
    assert on_host(workspace, "git mine --format=%s") == "two\none\n"


async def test_a_hook_is_announced_once_though_its_mode_changes_later(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await box.output("echo true >.git/hooks/pre-commit")
        assert box.guards_met == ["git"]
        await box.output("chmod +x .git/hooks/pre-commit; git branch other")
        assert box.guards_met == []


async def test_a_repository_that_a_command_makes_is_disarmed_after_the_call(workspace, either_box):
    async with either_box(workspace) as box:
        await box.output("git init -q && rm -r .git && git init -q && git remote add o ../o")
        for step in (
            "plant .git/hooks/pre-commit",
            "git config core.pager planted; git config user.name Kept",
        ):
            await box.output(PLANT + step)
            assert (box.guards_met, planted(workspace)) == (["git"], [])
        assert box.sandbox.alive
    on_host(workspace, "test $(git remote) = o; test $(git config user.name) = Kept; rm -r .git")
    async with either_box(workspace) as box:
        await box.output(PLANT + "git init -q; git config core.pager planted; plant .git/hooks/pre-commit")
        assert (box.guards_met, planted(workspace)) == (["git", "git"], [])


async def test_repositories_inside_the_workspace_are_covered(workspace, either_box):
    on_host(workspace, f"for r in api libs/web build/dep; do mkdir -p $r; (cd $r; {FIRST_COMMIT}); done")
    async with either_box(workspace) as box:
        for name in ("api", "libs/web", "build/dep"):
            await box.output(f"{PLANT} cd {name}; plant .git/hooks/x; git commit -q --allow-empty -m two")
            assert (box.guards_met, planted(workspace)) == (["git"], [])
        await box.output(f"{PLANT} git clone -q api copy; plant copy/.git/hooks/x; rm -rf build")
        assert (box.guards_met, planted(workspace)) == (["git"], [])
        await box.failure("rm -rf api/.git")
    assert on_host(workspace, "git -C api log --format=%s") == "two\none\n"
    assert on_host(workspace, "rm -rf api; cd copy; git fsck; git log --format=%s") == "two\none\n"

"""What the user and a command do to one repository between two syncs is all kept."""

import errno

import pytest

from bashward.errors import BashwardWarning, SandboxError
from bashward.guards.git.mirror.tree import Tree
from bashward.guards.mounts import protection
from tests.support.sandboxes import Box, on_host

pytestmark = pytest.mark.anyio
FIRST_COMMIT = "git init -qb main; echo a >a; git add -A; git commit -qm one"
COMMIT = "git commit -q --allow-empty -m"


@pytest.fixture(autouse=True)
def _no_sync_within_a_call(monkeypatch):
    monkeypatch.setattr(protection, "_POLL_SECONDS", 3600)


async def at_once(box, workspace, user, command):
    box.incidents.clear()
    await box.sandbox.before_call()
    on_host(workspace, user)
    settings = [f"{name}={value}" for name, value in box.sandbox.environment().items()]
    status, text = await box.sandbox.execute(
        ["env", *settings, "bash", "-ec", command], max_output=4096, timeout=60
    )
    assert status == 0, text
    await box.sandbox.after_call(False, "")


@pytest.mark.parametrize(
    ("user", "command"), [("git gc -q", "true"), ("true", "git gc -q"), ("git gc -q",) * 2]
)
async def test_a_branch_that_both_move_is_the_users_however_it_is_packed(workspace, user, command):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await at_once(box, workspace, f"{COMMIT} user; {user}", f"{COMMIT} command; {command}")
        (notice,) = [incident.notice for incident in box.incidents]
        assert on_host(workspace, f"git log -1 --format=%s {notice.split()[-1]}") == "command\n"
        asked = "git log --format=%s"
        assert on_host(workspace, asked) == await box.output(asked) == "user\none\n"


async def test_packing_on_one_side_does_not_overrule_the_other(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await at_once(box, workspace, "git gc -q", f"{COMMIT} command")
        await at_once(box, workspace, f"{COMMIT} user", "git gc -q")
        assert box.incidents == []
    assert on_host(workspace, "git log --format=%s") == "user\ncommand\none\n"


@pytest.mark.parametrize(
    ("user", "command", "left"),
    [
        ("save u", "git stash drop -q; save c", "u c 1"),
        ("git stash drop -q", "save c", "c 1"),
    ],
)
async def test_stashes_of_both(workspace, user, command, left):
    save = "save() { echo $1 >a; git stash push -qm $1; }; "
    on_host(workspace, f"{FIRST_COMMIT}; {save} save 1; save 2")
    async with Box(workspace) as box:
        await at_once(box, workspace, save + user, save + command)
        asked = "git stash list --format=%s | cut -d' ' -f3; git show stash:a"
        assert (
            on_host(workspace, asked).split() == (await box.output(asked)).split() == [*left.split(), left[0]]
        )


async def test_a_sparse_checkout_outlasts_the_users_git_add(workspace):
    on_host(workspace, f"mkdir in out; touch in/f out/f; {FIRST_COMMIT}; touch new")
    async with Box(workspace) as box:
        await at_once(box, workspace, "git add new", "git sparse-checkout set in")
    assert on_host(workspace, "git status -s") == "A  new\n"


async def test_the_user_can_move_and_remove_worktrees_that_were_out_of_view(workspace, outside):
    on_host(workspace, f"{FIRST_COMMIT}; for w in kept gone; do git worktree add -q {outside}/$w; done")
    on_host(outside / "kept", "echo staged >s; git add s")
    async with Box(workspace) as box:
        on_host(workspace, f"git worktree move {outside}/kept kept; git worktree remove {outside}/gone")
        assert await box.output("git branch -qD gone; git -C kept status -s") == "A  s\n"
        assert box.incidents == []
    assert on_host(workspace, "git -C kept status -s; ls .git/worktrees") == "A  s\nkept\n"


async def test_the_user_can_remove_a_folder_of_the_repository_during_a_call(workspace, either_box):
    on_host(workspace, f"{FIRST_COMMIT}; mkdir .git/lfs; git config alias.mine log; touch .git/hooks/mine")
    async with either_box(workspace) as box:
        await at_once(box, workspace, "rmdir .git/lfs", f"{COMMIT} two")
        await box.sandbox.before_call()
        if not box.sandbox.alive:
            await box.sandbox.start()
        assert await box.output(f"{COMMIT} three; git log -1 --format=%s") == "three\n"
    assert (
        on_host(workspace, "git mine --format=%s; ls .git/hooks/mine") == "three\ntwo\none\n.git/hooks/mine\n"
    )


async def test_a_full_disk_does_not_cost_a_renamed_branch(workspace, monkeypatch):
    on_host(workspace, f"{FIRST_COMMIT}; git branch old")
    write = Tree.write

    def unless_on_host(tree, *arguments):
        if tree.path == workspace / ".git":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(tree, *arguments)

    monkeypatch.setattr(Tree, "write", unless_on_host)
    commit = on_host(workspace, "git rev-parse old").strip()
    with pytest.warns(BashwardWarning, match=f"No space left on device; refs/heads/new was at {commit}"):
        async with Box(workspace) as box:
            await box.output("git branch -m old new")
    assert on_host(workspace, "git branch -l old") == "  old\n"


async def test_a_branch_can_take_the_place_of_a_folder_and_back(workspace):
    on_host(workspace, f"{FIRST_COMMIT}; git branch a")
    async with Box(workspace) as box:
        for old, new in ("a", "a/b"), ("a/b", "a"):
            await box.output(f"git branch -m {old} {new}")
            assert (box.incidents, on_host(workspace, "git branch")) == ([], f"  {new}\n* main\n")


@pytest.mark.parametrize(
    ("begin", "record"),
    [
        ("rebase side", "echo x/run >.git/rebase-merge/strategy"),
        ("cherry-pick side~ side", "git config -f .git/sequencer/opts options.strategy x/run"),
    ],
)
async def test_the_users_git_goes_on_without_a_commands_strategy(workspace, begin, record):
    two = "echo $b >a; git commit -qam $b; touch $b; git add $b; git commit -qm more"
    on_host(
        workspace, f"{FIRST_COMMIT}; git branch side; for b in side main; do git switch -q $b; {two}; done"
    )
    program = "mkdir git-merge-x; printf '#!/bin/sh\\ntouch ran' >git-merge-x/run; chmod +x git-merge-x/run"
    async with Box(workspace) as box:
        await box.output(f"git {begin}; {program}; {record}")
        assert box.guards_met == ["git"]
    on_host(workspace, f"echo both >a; git add a; GIT_EDITOR=true git {begin.split()[0]} --continue")
    assert not (workspace / "ran").exists()


async def test_a_link_in_place_of_a_worktrees_record_stops_nothing(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await box.output(f"mkdir .git/worktrees; ln -s nowhere .git/worktrees/w; {COMMIT} two")
    assert on_host(workspace, "git log -1 --format=%s") == "two\n"


async def test_moving_a_submodules_records_fails_and_costs_no_commit(workspace, outside, either_box):
    on_host(outside, FIRST_COMMIT)
    on_host(workspace, f"{FIRST_COMMIT}; git -c protocol.file.allow=always submodule -q add {outside} lib/a")
    async with either_box(workspace) as box:
        for folder in ("modules", "modules/lib", "modules/lib/a"):
            assert "busy" in await box.failure(f"mv -T .git/{folder} .git/{folder}2")
            assert box.guards_met == ["git"]
        await box.output(f"{COMMIT} two; cd lib/a; {COMMIT} inner")
    assert on_host(workspace, "git log -1 --format=%s; git -C lib/a log -1 --format=%s") == "two\ninner\n"


@pytest.mark.filterwarnings("ignore:the sandbox's last changes")
async def test_a_link_on_the_way_to_a_submodule_is_never_mounted(workspace, outside):
    on_host(workspace, f"{FIRST_COMMIT}; git init -q --bare .git/modules/a")
    async with Box(workspace) as box:
        (copy,) = box.sandbox._protection.copies.iterdir()
        on_host(copy, f"mv modules gone; ln -s {outside} modules")
        with pytest.raises(SandboxError, match="was replaced by a link"):
            await box.sandbox.start()


async def test_a_file_of_holes_is_not_written_out(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await box.output(f"truncate -s 300M .git/holes; {COMMIT} two")
        assert "holes: it is mostly holes" in box.incidents[0].notice
        assert not (workspace / ".git/holes").exists()
        await box.output("rm .git/holes")
    assert on_host(workspace, "git log -1 --format=%s") == "two\n"


async def test_hidden_files_are_overlooked_beside_the_repositorys_own_excludes(workspace, either_box):
    on_host(workspace, f"echo '*.log' >ignored; {FIRST_COMMIT}; git config core.excludesFile ignored")
    on_host(workspace, "echo '# mine' >.git/info/exclude; echo A=1 >.env")
    async with either_box(workspace, hide=[".env", "key"]) as box:
        script = "touch b x.log y.tmp; echo '*.tmp' >>.git/info/exclude; git add -A; git status -s"
        assert await box.output(script) == "A  b\n"
        on_host(workspace, "echo secret >key")
        await box.sandbox.before_call()
        if not box.sandbox.alive:
            await box.sandbox.start()
        assert await box.output("git add -A; git status -s") == "A  b\n"
    assert (workspace / ".git/info/exclude").read_text() == "# mine\n*.tmp\n"

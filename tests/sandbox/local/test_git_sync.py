"""What the user and a command do to one repository between two syncs is all kept."""

import asyncio
import errno
import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from bashward import BashTool, Config
from bashward.errors import BashwardWarning
from bashward.guards.git import private, refs, storage
from bashward.guards.git.crossing import Crossing
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.objects import Shipment
from bashward.host.git import GitError
from tests.support.sandboxes import Box, on_host, until

pytestmark = pytest.mark.anyio
FIRST_COMMIT = "git init -qb main; echo a >a; git add -A; git commit -qm one"
COMMIT = "git commit -q --allow-empty -m"
SOUND = "git fsck --no-dangling; find .git -name '*.lock' -o -name '.bashward*'"


def no_room(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


async def execute(box, command):
    settings = [f"{name}={value}" for name, value in box.sandbox.environment().items()]
    argv = ["env", *settings, "bash", "-ec", command]
    status, text = await box.sandbox.execute(argv, max_output=4096, timeout=60)
    assert status == 0, text


async def at_once(box, workspace, user, command, *, user_is_last=False):
    box.incidents.clear()
    await box.sandbox.before_call()
    on_host(workspace, "true" if user_is_last else user)
    await execute(box, command)
    on_host(workspace, user if user_is_last else "true")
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
        ("save u", "git stash drop -q; save c", "c u 1"),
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


@pytest.mark.parametrize(
    "user", ["git add mine", "git add mine; git commit -qm user", "git switch -qc other"]
)
async def test_a_worktree_that_both_change_stays_the_users_as_a_whole(workspace, user):
    on_host(workspace, f"{FIRST_COMMIT}; touch mine theirs")
    asked = "git status -sb; git log --format=%s"
    async with Box(workspace) as box:
        await at_once(
            box, workspace, f"{user}; ({asked}) >../seen", "git add theirs; git commit -qm c; git tag t"
        )
        assert on_host(workspace, asked) == await box.output(asked) == (workspace / "../seen").read_text()
    assert on_host(workspace, "git log -1 --format=%s t; git log -1 --format=%s main") in (
        "c\none\n",
        "c\nuser\n",
        "c\nc\n",
    )


async def test_an_index_that_one_side_only_refreshed_is_no_collision(workspace):
    on_host(workspace, f"{FIRST_COMMIT}; touch b c")
    refresh = "touch -d yesterday a; git status -s >/dev/null"
    async with Box(workspace) as box:
        await at_once(box, workspace, refresh, "git add b; git commit -qm two")
        assert box.incidents == []
        await at_once(box, workspace, "git add c", refresh.replace("yesterday", "'2 days ago'"))
        assert box.incidents == []
    assert on_host(workspace, "git log --format=%s; git status -s") == "two\none\nA  c\n"


async def test_many_refs_are_not_copied_one_by_one(workspace, monkeypatch):
    monkeypatch.setattr(private, "_MOST_REF_FILES", 5)
    many = "printf 'create refs/remotes/origin/%s HEAD\\n' {1..40} | git update-ref --stdin"
    on_host(workspace, f"{FIRST_COMMIT}; {many}; touch -d yesterday .git/logs/refs/{{heads/*,remotes/*/7}}")
    asked = "git for-each-ref; git reflog main"
    before = on_host(workspace, asked)
    async with Box(workspace) as box:
        assert await box.output(asked) == on_host(workspace, asked) == before
        assert await box.output("find .git/refs .git/logs/refs -type f | wc -l") == "5\n"
        await box.output(
            f"{COMMIT} two; git update-ref -m new refs/remotes/origin/7 @; git branch -rD origin/8"
        )
        assert box.incidents == []
    asked = (
        "git log -g --format='%s %gs' origin/7; git branch -r | wc -l; find .git/logs/refs -type f | wc -l"
    )
    assert on_host(workspace, asked) == "two new\none \n39\n40\n"


async def test_the_users_gc_cannot_take_what_a_commit_builds_on(workspace):
    on_host(
        workspace,
        f"{FIRST_COMMIT}; git switch -qc old; echo x >x; git add x; git commit -qm x; git switch -q -",
    )
    prune = "git branch -qD old; git reflog expire --expire=now --all; git gc -q --prune=now"
    async with Box(workspace) as box:
        await at_once(box, workspace, prune, f"git switch -qc new old; {COMMIT} y", user_is_last=True)
    assert on_host(workspace, f"{SOUND}; git log --format=%s new; git show new:x") == "y\nx\none\nx\n"


async def test_what_a_command_drops_is_kept_as_long_as_checkpoints(workspace):
    on_host(
        workspace,
        f"{FIRST_COMMIT}; git switch -qc old; {COMMIT} branch; git switch -q -; echo s >a; git stash -q",
    )
    on_host(workspace, "git update-ref refs/bashward/dropped/2020-01-01-x HEAD")
    async with Box(workspace) as box:
        await box.output(f"git branch -qD old; git stash clear; {COMMIT} first; {COMMIT} second --amend")
    asked = (
        "git reflog expire --expire=now --all; git gc -q --prune=now\ngit for-each-ref --format='%(subject)'"
    )
    assert sorted(line[:6] for line in on_host(workspace, asked).splitlines()) == [
        "WIP on",
        "branch",
        "first",
        "second",
    ]


@pytest.mark.parametrize("begin", ["rebase", "merge"])
async def test_the_users_autostash_outlasts_the_removal_of_its_record(workspace, begin):
    both = "git branch side; for b in side main; do git switch -q $b; echo $b >a; git commit -qam $b; done"
    on_host(workspace, f"echo b >b; {FIRST_COMMIT}; {both}; echo mine >b; ! git {begin} --autostash side")
    async with Box(workspace) as box:
        await box.output("rm -rf .git/rebase-merge .git/MERGE_*; git reset -q --hard")
    asked = "git gc -q --prune=now; git show $(git for-each-ref --format='%(refname):b' refs/bashward)"
    assert on_host(workspace, asked) == "mine\n"


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf .git",
        "rm -rf .git; git init -q",
        "find .git -type f -exec sed -i 's/[0-9]/x/g; s/\\t/ /' {} +",
        "grep -rl tracked .git | xargs sed -i s/tracked/renamed_at_length/",
        "find .git -type f -exec truncate -s0 {} +",
        "rm -r .git/refs/heads .git/index .git/logs/refs/stash",
        "rm .git/packed-refs",
        "rm -r .git/objects/*",
        "chmod -R 0 .git",
        "truncate -s 5G .git/index",
    ],
)
async def test_no_wrecking_script_reaches_the_users_repository(workspace, wreck):
    on_host(
        workspace,
        f"touch tracked; {FIRST_COMMIT}; git tag packed; git gc -q; git branch l; echo s >a; git stash -q",
    )
    asked = f"git for-each-ref; git stash list; git status -sb; git reflog; {SOUND}"
    before = on_host(workspace, asked)
    async with Box(workspace) as box:
        await box.call(wreck)
        assert on_host(workspace, asked) == before
        assert await box.output(asked) == before


async def test_a_commit_is_kept_though_its_call_goes_on_to_wreck_the_rest(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await box.output(f"{COMMIT} two; echo rubbish >.git/index")
        (notice,) = [incident.notice for incident in box.incidents]
    assert "its index is corrupt" in notice
    assert (
        on_host(workspace, f"git log --format=%s {notice.split()[-1]}; git log --format=%s")
        == "two\none\none\n"
    )


async def test_a_commit_early_in_a_long_call_outlasts_the_removal_of_everything(workspace):
    on_host(workspace, FIRST_COMMIT)
    script = f"{COMMIT} two; until [ -e go ]; do sleep 0.01; done; rm -rf .git"
    async with Box(workspace) as box:
        call = asyncio.create_task(box.failure(script))
        latest = box.sandbox._git._repositories.private[workspace / ".git"].pair.latest
        held = "git cat-file --batch-all-objects --batch-check"
        await until(lambda: " commit " in on_host(latest.path, held))
        (workspace / "go").touch()
        await call
    assert on_host(workspace, "git log --all --format=%s") == "two\none\n"


def test_a_job_can_commit_while_calls_end_and_the_user_works_elsewhere(workspace, outside):
    on_host(workspace, f"{FIRST_COMMIT}; git worktree add -q -b user {outside}/w")
    job = "for n in $(seq 25); do touch $n; git add $n && git commit -qm $n || echo failed; done"
    with BashTool(workspace, config=Config(policy={"preset": "sandbox-only"})) as bash:
        notices = bash.run(f"({job}; touch finished) &>/tmp/log &").notices
        while not (workspace / "finished").exists():
            on_host(outside / "w", f"{COMMIT} user")
            notices += bash.run("true").notices
        assert bash.run("cat /tmp/log").output == ""
    assert [notice for notice in notices if "git" in notice and "job" not in notice] == []
    assert on_host(workspace, f"{SOUND}; git status -s; git rev-list --count main") == "?? finished\n26\n"


@pytest.mark.root
async def test_what_roots_git_writes_belongs_to_the_repositorys_owner(workspace):
    on_host(workspace, f"{FIRST_COMMIT}; chown -R 1234:1234 .")
    async with Box(workspace) as box:
        await box.output("git switch -qc a/b; echo b >a; git commit -qam two; git worktree add -q w")
        assert on_host(workspace, "git log --format=%s; find . ! -uid 1234") == "two\none\n"


async def test_the_state_directory_may_be_on_another_disk(workspace, monkeypatch):
    on_host(workspace, FIRST_COMMIT)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as state:
        monkeypatch.setenv("XDG_STATE_HOME", state)
        async with Box(workspace) as box:
            await box.output(f"{COMMIT} two")
    assert on_host(workspace, "git log --format=%s; test ! -e .git/bashward") == "two\none\n"


async def test_a_lock_of_the_users_only_delays_a_change(workspace):
    on_host(workspace, f"{FIRST_COMMIT}; touch .git/index.lock")
    async with Box(workspace) as box:
        await box.output("echo b >a; git commit -qam two")
        assert "index.lock exists" in box.incidents[0].notice
        assert on_host(workspace, "git log --format=%s; rm .git/index.lock") == "one\n"
        await until(lambda: "two" in on_host(workspace, "git log --format=%s"))
    assert on_host(workspace, f"git status -s; {SOUND}") == ""


@pytest.mark.parametrize("step", ["keep", "move", "drop_stash"])
def test_the_next_start_finishes_what_a_killed_host_left(workspace, step):
    on_host(workspace, f"{FIRST_COMMIT}; echo old >a; git stash -q")
    program = f"""
import asyncio
import os
from bashward import BashTool, Config
from bashward.guards.git import refs
refs.{step} = lambda *_, **__: os.kill(os.getpid(), 9)
with BashTool(".", config=Config(policy={{"preset": "sandbox-only"}})) as bash:
    bash.run("git stash drop; echo b >a; git commit -qam two; echo c >a; git stash push -m new")
"""
    assert subprocess.run([sys.executable, "-c", program], cwd=workspace).returncode == -9
    assert os.path.lexists(workspace / ".git/index.lock")
    with BashTool(workspace, config=Config(policy={"preset": "sandbox-only"})):
        pass
    asked = f"{SOUND}; git status -s; git log --format=%s; git stash list --format=%s"
    assert on_host(workspace, asked) == "two\none\nOn main: new\n"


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


async def test_what_a_full_disk_holds_up_waits_for_the_next_start(workspace, monkeypatch):
    on_host(workspace, FIRST_COMMIT)

    def refuse(*_, **__):
        raise GitError("No space left on device")

    with monkeypatch.context() as full:
        full.setattr(refs, "keep", refuse)
        box = await Box(workspace).__aenter__()
        await box.output(f"{COMMIT} two")
        assert "No space left" in box.incidents[0].notice
        with pytest.warns(BashwardWarning, match="for the next start"):
            await box.sandbox.close()
    assert list(storage.recover()) == [workspace / ".git"]
    assert on_host(workspace, "git log --all --format=%s") == "two\none\n"


async def test_a_commit_that_would_fill_the_users_disk_waits_for_room(workspace, monkeypatch):
    on_host(workspace, FIRST_COMMIT)
    asked = "git log --format=%s; git count-objects | cut -d' ' -f1"
    async with Box(workspace) as box:
        with monkeypatch.context() as full:
            real, tight = os.statvfs, os.statvfs_result((4096, 4096, 9000, 250, 250, 99, 99, 99, 0, 255))
            full.setattr(os, "statvfs", lambda path: tight if path == workspace / ".git" else real(path))
            await box.output("head -c 1M /dev/urandom >big; git add big; git commit -qm big")
            assert "No space left" in box.incidents[0].notice
            assert on_host(workspace, asked) == "one\n3\n"
        await box.output("true")
        assert on_host(workspace, asked) == "big\none\n6\n"


async def test_an_object_that_a_full_disk_cut_short_is_copied_again(workspace, monkeypatch):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        with monkeypatch.context() as full:
            full.setattr(os, "link", no_room)
            full.setattr(shutil, "copyfileobj", no_room)
            await box.output(f"{COMMIT} two")
        await box.output("true")
    assert on_host(workspace, "git log --format=%s") == "two\none\n"


@pytest.mark.parametrize("full", [Folder, Store])
async def test_a_call_that_frees_the_disk_can_commit_at_once(workspace, monkeypatch, full):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        monkeypatch.setattr(full, "write", no_room)
        on_host(workspace, "git branch users")
        await box.sandbox.before_call()
        monkeypatch.undo()
        await execute(box, f"{COMMIT} two; echo s >a; git stash -q; touch b; git add b")
        await box.sandbox.after_call(False, "")
        asked = "git log --format=%s; git show stash:a; git status -s; git branch"
        assert on_host(workspace, asked) == await box.output(asked) == "two\none\ns\nA  b\n* main\n  users\n"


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


async def test_moving_a_submodules_records_costs_no_commit(workspace, outside, either_box):
    on_host(outside, FIRST_COMMIT)
    on_host(workspace, f"{FIRST_COMMIT}; git -c protocol.file.allow=always submodule -q add {outside} lib/a")
    async with either_box(workspace) as box:
        await box.output(f"{COMMIT} two; mv .git/modules .git/gone")
        await box.output(f"cd lib/a; {COMMIT} inner")
    assert on_host(workspace, "git log -1 --format=%s; git -C lib/a log -1 --format=%s") == "two\ninner\n"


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


@pytest.mark.parametrize("moment", [(Shipment, "send"), (Crossing, "_users_state")])
async def test_a_dropped_commit_is_kept_though_the_user_prunes_as_it_crosses(workspace, monkeypatch, moment):
    on_host(workspace, FIRST_COMMIT)
    step = getattr(*moment)

    def then_prune(*arguments):
        outcome = step(*arguments)
        on_host(workspace, "git prune --expire=now")
        return outcome

    async with Box(workspace) as box:
        monkeypatch.setattr(*moment, then_prune)
        await box.output("touch f; git add f; git commit -qm two; git reset -q HEAD~")
    assert on_host(workspace, "git gc -q --prune=now; git fsck; git log --all --format=%s") == "two\none\n"

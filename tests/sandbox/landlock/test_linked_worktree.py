"""The main repository of a linked worktree lies outside every checkpoint, and commands can write it."""

import contextlib
import errno
import os
import shutil
import subprocess
import sys

import pytest

from bashward import BashTool
from bashward.guards.git.spare import SpareCopy
from bashward.guards.git.storage import recover
from tests.support.backends import open_config
from tests.support.sandboxes import on_host
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("system_toolchains")
LANDLOCK = {"backend": "landlock"}
SETUP = """git init -qb main main; cd main; git config user.name t; git config user.email t@example.com
echo 1 >f; git add f; git commit -qm one; git gc -q
git checkout -qb side; echo 2 >f; git commit -qam two; git checkout -q main
echo 3 >f; git stash -q; git worktree add -q ../linked"""
STATE = "git fsck --no-dangling 2>&1; git show-ref --heads; git stash list; git status -s; git worktree list"
COMMON = "cd $(git rev-parse --git-common-dir)"


@pytest.fixture
def linked(workspace):
    on_host(workspace, SETUP)
    return workspace / "linked"


@pytest.mark.parametrize(
    "wreck",
    ["rm -rf ./*", "rm -rf objects/*", "rm -rf refs", "find . -type f -exec sed -i 's/[0-9]/x/' {} +"],
)
def test_a_wrecked_main_repository_is_put_back(linked, wreck):
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        assert bash.run("git commit -q --allow-empty -m earlier; git gc -q").exit_code == 0
        on_host(linked, "cd ../main; git commit -q --allow-empty -m users")
        before = on_host(linked, STATE)
        assert "ran" in bash.run(f"({COMMON}; {wreck}); echo ran").output
        assert on_host(linked, STATE) == before
        assert bash.run("git log -1 --format=%s").content == "earlier\n"


def test_commits_and_staged_work_that_a_command_prunes_come_back(linked):
    on_host(linked, "echo staged >f; git add f; echo later >f")
    before = on_host(linked, STATE)
    prune = "git reflog expire --expire=now --all; git gc -q --prune=now"
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        assert bash.run(f"git branch -qD side; {prune}").content == "[no output]"
        assert bash.run("git stash clear; git reset -q").content == bash.run(prune).content == "[no output]"
        assert (bash.undo().notes, bash.undo().notes) == ((), ())
    assert on_host(linked, f"{STATE}; git show :f") == f"{before}staged\n"


def test_the_next_start_mends_what_a_killed_host_left(linked):
    before = on_host(linked, STATE)
    host = f"""from bashward import *
config = Config(sandbox={LANDLOCK}, policy={{"preset": "sandbox-only"}})
BashTool(config=config).run("({COMMON}; rm -rf ./*); touch wrecked; sleep 60")"""
    with subprocess.Popen([sys.executable, "-c", host], cwd=linked) as process:
        eventually((linked / "wrecked").exists)
        process.kill()
    os.unlink(linked / "wrecked")
    assert "was damaged" in recover()[linked.parent / "main/.git"]
    assert on_host(linked, STATE) == before


def full_disk(*arguments, **options):
    raise OSError(errno.ENOSPC, "full")


def mend_after(linked, script, notices=0):
    """As the next start does, if the script ran after a kill. Returns the states before and after."""
    place, main = linked.parent / "spare", linked.parent / "main"
    with contextlib.closing(SpareCopy(place, main / ".git")) as spare:
        spare.follow()
    state = "set +e; git fsck --no-dangling 2>&1; git branch -v; git stash list; git status -s; git config -l"
    before = on_host(main, f"{script}; {state}")
    with contextlib.closing(SpareCopy(place)) as spare:
        assert len(spare.mend()) == notices
    return before, on_host(main, state)


WORK = "git config a.b c; git checkout -qb new; echo 4 >f; git commit -qam new; echo 5 >f; git add f"
PRUNE = "git reflog expire --expire=now --all; git gc -q --prune=now"
CLONE = """mv main origin; cd origin; git config uploadpack.allowFilter true; git merge -q side; cd ..
git clone -q {} file://$PWD/origin main"""
FETCH = "git -C ../origin commit -q --allow-empty -m later; git fetch -q {}; git reset -q --hard origin/main"
SUBMODULE = """git -c protocol.file.allow=always submodule -q add $PWD sub; git commit -qm sub
git -C sub -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m unpushed"""
RECOMPRESS = "git -c core.compression=0 repack -qadF; mv .git/objects/pack .; cat pack/*.pack"


@pytest.mark.parametrize(
    ("clone", "script"),
    [
        (None, f"git branch -qD side; git stash clear; {WORK}; {PRUNE}"),
        (None, f"{RECOMPRESS} | git -c core.compression=0 unpack-objects -q; {WORK}"),
        (None, f"{WORK}; {PRUNE}; echo {'1' * 40} >.git/refs/tags/broken"),
        ("--depth=1", f"{FETCH.format('--depth=1')}; {WORK}; {PRUNE}"),
        ("--filter=blob:none", f"git gc -q; {FETCH.format('')}; {WORK}; {PRUNE}"),
    ],
    ids=["pruned", "recompressed", "broken ref", "shallow", "partial"],
)
def test_the_users_own_work_is_never_taken_for_damage(linked, clone, script):
    if clone:
        on_host(linked.parent, CLONE.format(clone))
    before, after = mend_after(linked, script)
    assert after == before


def test_ordinary_commands_beside_a_submodule_get_no_notice(linked):
    add = "git -c protocol.file.allow=always submodule -q add $PWD/../main sub; git commit -qm sub"
    on_host(linked, add)
    commands = [
        "echo 6 >f; git stash -q; git stash pop -q; git commit -qam six; git commit -q --amend -m again",
        "git worktree add -q inner; git worktree remove --force inner; git fetch -q . side:fetched",
        f"git repack -qadf; git -C sub gc -q; {PRUNE}; git fsck --no-dangling",
    ]
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        assert [bash.run(command).content for command in commands] == ["[no output]"] * 3
        assert "was damaged" in bash.run(f"({COMMON}; rm -rf ./*)").content
    assert on_host(linked, "git -C sub log --format=%s; git log -1 --format=%s") == "one\nagain\n"


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf modules",
        "rm -rf worktrees",
        "rm -rf modules/sub/objects/* worktrees/*/HEAD",
        "rm -r modules/*/refs",
    ],
)
def test_the_records_of_submodules_and_worktrees_are_put_back(linked, wreck):
    on_host(linked, f"echo staged >s; git add s; cd ../main; {SUBMODULE}")
    state = f"{STATE}; cd ../main/sub; {STATE}; git log --format=%s"
    before = on_host(linked, state)
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        assert "was damaged" in bash.run(f"({COMMON}; {wreck})").content
    assert on_host(linked, state) == before


@pytest.mark.parametrize(
    ("script", "notices", "place"),
    [
        (f"cd sub; git reset -q --hard HEAD~; {PRUNE}", 0, "modules/sub"),
        ("git submodule -q deinit -f sub; rm -rf .git/modules", 1, "bashward/removed-sub-*"),
    ],
)
def test_a_submodules_own_commit_is_never_lost(linked, script, notices, place):
    on_host(linked.parent / "main", SUBMODULE)
    mend_after(linked, f"({script})", notices)
    asked = f"GIT_DIR=$(echo .git/{place}) git --work-tree=. log --all --format=%s"
    assert "unpushed" in on_host(linked.parent / "main", asked)


def test_a_mend_that_failed_is_tried_again(linked, monkeypatch):
    before = on_host(linked, STATE)
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        with monkeypatch.context() as patch:
            patch.setattr(SpareCopy, "_put_back", full_disk)
            assert "cannot guard" in bash.run(f"({COMMON}; rm -rf objects/*)").content
        bash.run("true")
    assert on_host(linked, STATE) == before


def test_only_a_ref_whose_commit_was_destroyed_moves_back(linked):
    script = "git commit -q --allow-empty -m lost; git config a.b c; git branch -f side main~"
    mend_after(linked, f"{script}; rm -r .git/objects/*", notices=1)
    assert (
        on_host(linked, "git config a.b; git show -s --format=%s main; git show -s --format=%s side")
        == "c\none\none\n"
    )


def test_a_copy_that_a_full_disk_cut_short_is_not_kept(linked, monkeypatch):
    with contextlib.closing(SpareCopy(linked.parent / "spare", linked.parent / "main/.git")) as spare:
        monkeypatch.setattr(os, "link", full_disk)
        monkeypatch.setattr(shutil, "copyfileobj", full_disk)
        with pytest.raises(OSError, match="full"):
            spare.follow()
        monkeypatch.undo()
        assert not [path for path in linked.parent.glob("spare/files/objects/*/*") if path.is_file()]
        assert spare.mend() == []

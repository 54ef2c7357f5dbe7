"""An undo puts back the part of git's state that only the call moved, and a history that it wrecked."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bashward.checkpoints.heartbeat import statuses
from bashward.checkpoints.store import FILE, folder_for
from tests.support.checkpoints import (
    git,
    git_state,
    listed,
    open_tool,
    picture,
    ran,
    repository,
    undo_from_outside,
    write,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:undo")
PROJECT = Path(__file__).parents[2]
BOTH = pytest.mark.parametrize("name", ["bubblewrap", "landlock"])


@pytest.fixture
def project(workspace):
    """With two branches that conflict, a tag, two stashes, and a change that is only staged."""
    repository(workspace, {"a": "one\n", "src/b": "two\n"})
    for words in (["tag", "v1"], ["checkout", "-qb", "other"]):
        git(workspace, *words)
    for branch in ("other", "main"):
        git(workspace, "checkout", "-q", branch)
        write(workspace, {"a": f"{branch}\n"})
        git(workspace, "commit", "-qam", branch)
    for text in ("first stash", "second stash", "staged"):
        write(workspace, {"src/b": text})
        git(workspace, *(["add", "."] if text == "staged" else ["stash", "-qm", text]))
    write(workspace, {"src/b": "not staged"})
    return workspace


@BOTH
def test_each_kind_of_change_comes_back_and_can_be_redone(project, name):
    with open_tool(project, sandbox={"backend": name}) as tool:
        before = git_state(project), picture(project)
        for command in [
            "git commit -qam more",
            "git reset -q --hard; git stash pop -q; git reset -q --hard",
            "git stash drop -q 'stash@{1}'",
            "git stash clear; git tag -d v1; git branch -qD other; git branch other/inner",
            "git stash -q; git checkout -q --detach other",
            "git reset -q --hard; ! git merge other",
            "git reset -q --hard; ! git rebase other",
        ]:
            ran(tool, command)
            after = git_state(project), picture(project)
            undone = tool.undo()
            assert (git_state(project), picture(project), undone.notes) == (*before, ()), command
            assert tool.undo(undone.redo).notes == ()
            assert (git_state(project), picture(project)) == after, command
            tool.undo()
        assert "in git: HEAD is back at main" in ran(tool, "true").notices[-1]
        assert "rebase" not in ran(tool, "git status").output


def test_a_file_that_was_only_intended_to_be_added_is_not_staged_empty(project):
    write(project, {"src/intended *": "text", "src/intended empty": ""})
    git(project, "add", "src/intended empty")
    git(project, "--literal-pathspecs", "add", "-N", "src/intended *")
    before = git(project, "status", "--porcelain")
    with open_tool(project) as tool:
        for command in ("git commit -qam more", "git reset -q"):
            ran(tool, command)
            assert (tool.undo().notes, git(project, "status", "--porcelain")) == ((), before)


def test_what_the_user_moved_too_stays(project):
    with open_tool(project) as tool:
        ran(tool, "git commit -qm agent; git tag v2; git stash drop -q")
        git(project, "stash", "-qm", "the user's")
        git(project, "commit", "-q", "--allow-empty", "-m", "the user's")
        undone = tool.undo(force=True)
    assert undone.notes == ("left in place: the index, the branch main (someone else has used git since)",)
    assert git(project, "log", "-2", "--format=%s").split("\n") == ["the user's", "agent"]
    assert (git(project, "tag"), git(project, "status", "-s")) == ("v1", "")
    stashes = {line.rpartition(": ")[2] for line in git(project, "stash", "list").split("\n")}
    assert stashes == {"first stash", "second stash", "the user's"}


def test_another_worktrees_work_during_a_call_stays(project, tmp_path):
    git(project, "worktree", "add", "-q", "-b", "mine", tmp_path / "tree")
    wait = "touch .ready; until [[ -e .go ]]; do sleep 0.02; done; rm .go .ready"
    theirs = (
        "until [ -e ../tree/.ready ]; do sleep 0.02; done; git commit -qm theirs; git stash -q; >../tree/.go"
    )
    start = git(project, "rev-parse", "mine")
    with open_tool(tmp_path / "tree") as tool, subprocess.Popen(["sh", "-c", theirs], cwd=project):
        ran(tool, f"{wait}; git commit -q --allow-empty -m agent")
        tool.undo()
    assert (git(project, "rev-parse", "mine"), git(project, "log", "-1", "--format=%s")) == (start, "theirs")
    assert git(project, "stash", "list").count("\n") == 2


@pytest.mark.parametrize(
    "wreck",
    [
        "rm -rf .git",
        "chmod -R u+w .git/objects; find .git/objects -type f -exec truncate -s 9 {} +",
        "sed -i s/src/source/ .git/index .git/HEAD; echo rubbish >.git/packed-refs",
    ],
)
@pytest.mark.parametrize("where", ["landlock", "made by a call"])
def test_where_commands_write_the_git_folder_the_history_comes_back(project, wreck, where):
    git(project, "gc", "-q")
    with open_tool(project, sandbox={"backend": "landlock"} if where == "landlock" else {}) as tool:
        if where != "landlock":
            ran(tool, "git clone -q --no-local . copy; cd copy")
        before = git_state(top := project if where == "landlock" else project / "copy")
        ran(tool, wreck)
    assert undo_from_outside(project).notes == ()
    assert git_state(top) == before
    git(top, "fsck", "--no-dangling")


def test_a_repository_that_a_call_made_goes_unless_the_user_has_used_it(project):
    with open_tool(project) as tool:
        assert set(listed(ran(tool, "git clone -q --no-local . copy").changes)) == {"copy/a", "copy/src/b"}
        undone = tool.undo()
        assert (undone.notes, (project / "copy").exists()) == ((), False)
        tool.undo(undone.redo)
        git(project / "copy", "commit", "-q", "--allow-empty", "-m", "mine")
        assert tool.undo().notes == (
            "left in place: the repository in copy (someone else has used git since)",
        )
    assert git(project / "copy", "log", "-1", "--format=%s") == "mine"


def test_a_pointer_that_a_command_wrote_leads_no_undo_to_another_repository(workspace, tmp_path):
    repository(other := tmp_path / "other", {"a": "one\n"})
    before = git_state(other)
    with open_tool(workspace) as tool:
        ran(
            tool,
            "git init -q -b main x; git -C x -c user.name=a -c user.email=a@b commit -qm x --allow-empty",
        )
        ran(tool, f"rm -rf x/.git/refs; ln -s {other}/.git/refs x/.git/refs")
        tool.undo()
        ran(tool, f"rm -rf x/.git; echo gitdir: {other}/.git >x/.git")
        tool.undo()
    assert git_state(other) == before


@pytest.fixture
def clone(workspace):
    files = {f"d/{number}": os.urandom(100_000) for number in range(20)}
    repository(workspace, files | {".gitattributes": "*.txt eol=crlf\n*.up filter=up\n"})
    git(workspace, "config", "filter.up.clean", "tr a-z A-Z")
    write(workspace, {"ends.txt": "one\r\n", "same-size.up": "lower\n"})
    git(workspace, "add", ".")
    git(workspace, "commit", "-qm", "converted")
    return workspace


def test_what_git_has_is_not_copied_until_a_call_changes_it(clone):
    before = picture(clone)
    with open_tool(clone) as tool:
        assert (folder_for(clone) / FILE).stat().st_size < 200_000
        assert ran(tool, "touch d/1; cp d/2 t; mv t d/2").changes == ()
        assert len(ran(tool, "chmod +x d/3; rm -r d/1* *.txt *.up").changes) == 14
    shutil.rmtree(clone / ".git")
    assert (undo_from_outside(clone).notes, picture(clone)) == ((), before)


@pytest.mark.parametrize("by", ["rm -rf .git", "a new history", "a tool on Landlock"])
def test_once_git_may_lose_it_it_is_copied(clone, by):
    before = picture(clone)
    with (
        open_tool(clone) as first,
        open_tool(clone, sandbox={"backend": "landlock"}) if "Land" in by else first as tool,
    ):
        if by == "rm -rf .git":
            shutil.rmtree(clone / ".git")
        elif by == "a new history":
            git(clone, "rm", "-qr", "--cached", "d")
            git(clone, "update-ref", "HEAD", git(clone, "commit-tree", "-m", "new", git(clone, "write-tree")))
            git(clone, "reflog", "expire", "--expire=now", "--all")
            git(clone, "gc", "-q", "--prune=now")
        ran(tool, "rm -rf d .git" if "Land" in by else "rm -r d")
        assert (tool.undo().notes, picture(clone)) == ((), before)


def test_a_repository_under_a_build_folder_has_no_mount_and_so_is_kept(workspace):
    repository(workspace / "build/dependency", {"a": "one\n"})
    before = git_state(workspace / "build/dependency")
    with open_tool(workspace) as tool:
        ran(tool, "rm -rf build")
        assert tool.undo().notes == ()
    assert git_state(workspace / "build/dependency") == before


def test_what_an_undo_takes_off_outlasts_a_prune(project):
    with open_tool(project) as tool:
        ran(
            tool,
            "git stash -q; git checkout -qb topic; git commit -q --allow-empty -m new; git checkout -q main",
        )
        after = git_state(project)
        undone = tool.undo()
        git(project, "reflog", "expire", "--expire=now", "HEAD")
        git(project, "prune")
        assert (tool.undo(undone.redo).notes, git_state(project)) == ((), after)


def test_an_undo_brings_back_no_hook_or_setting_that_the_guard_set_aside(project):
    plant = "echo 'touch ran' >.git/hooks/pre-commit; git config core.fsmonitor ./evil; touch ready"
    with open_tool(project, sandbox={"backend": "landlock"}) as tool, ThreadPoolExecutor() as pool:
        call = pool.submit(tool.run, f"{plant}; until [[ -e go ]]; do sleep 0.02; done")
        eventually((project / "ready").exists)
        planted = tool.checkpoints()[-1]
        write(project, {"go": ""})
        assert "is protected" in call.result().content
        # The call's second step, in which the guard set them aside.
        assert "git would run it" in tool.undo(planted.id + 1).notes[0]
    assert not (project / ".git/hooks/pre-commit").exists()
    assert "evil" not in (project / ".git/config").read_text()


def test_a_worktree_that_a_call_added_goes(project):
    with open_tool(project) as tool:
        ran(tool, "git worktree add -q tree")
        assert (tool.undo().notes, (project / "tree").exists()) == ((), False)


@pytest.mark.parametrize("first", ["undo", "a tool", "cleanup", "another workspace"])
def test_a_killed_calls_git_work_is_undone_and_the_users_later_work_is_not(project, tmp_path, first):
    before = git_state(project), picture(project)
    script = "import sys; from tests.support.checkpoints import *; open_tool(sys.argv[1]).run(sys.argv[2])"
    command = "git stash drop; git reset --hard HEAD~; touch done; sleep 60"
    with subprocess.Popen([sys.executable, "-c", script, project, command], cwd=PROJECT) as host:
        try:
            eventually((project / "done").exists)
        finally:
            host.kill()
    # A change just after the kill could be the last of the call's own.
    eventually(lambda: time.time() > max(each.time for each in statuses(folder_for(project)).values()) + 1.6)
    git(project, "tag", "mine")
    if first == "cleanup":
        subprocess.run([sys.executable, "-m", "bashward", "cleanup", "--backend=bubblewrap"], check=True)
    elif first != "undo":
        (other := tmp_path / "other").mkdir()
        with open_tool(project if first == "a tool" else other) as tool:
            ran(tool, "true")
    assert undo_from_outside(project).notes == ()
    with open_tool(project) as tool:
        ran(tool, "git tag -d mine")
    assert (git_state(project), picture(project)) == before


@pytest.mark.root
@pytest.mark.parametrize("by_a_tool", [True, False])
def test_the_loan_of_roots_repositories_is_no_change(project, by_a_tool):
    """Landlock lends each checkout's top folder through its group and mode."""
    repository(project / "old", {"f": "1"})
    before, on_landlock = picture(project), {"sandbox": {"backend": "landlock"}}
    with open_tool(project, **on_landlock) as tool:
        ran(tool, "rm -r old && git init -q new")
    if by_a_tool:
        with open_tool(project, **on_landlock) as tool:
            tool.undo()
            ran(tool, "touch old/g && rm old/g")
    else:
        undo_from_outside(project)
    assert picture(project) == before


@BOTH
@pytest.mark.parametrize(
    "command",
    [
        "git worktree remove --force inner; git branch -D inner",
        "git worktree move inner moved",
        "git -C inner reset -q --hard; rm inner/.git",
        "git submodule -q deinit -f inner; git rm -qf inner; rm -rf .git/modules/inner",
        "git mv inner moved",
    ],
)
def test_a_worktree_or_submodule_comes_back_with_its_commits_and_staged_work(
    project, tmp_path, name, command
):
    if "worktree" in command or "reset" in command:
        git(project, "worktree", "add", "-q", "-b", "inner", "inner")
    else:
        repository(tmp_path / "origin", {"f": "1"})
        git(
            project,
            "-c",
            "protocol.file.allow=always",
            "submodule",
            "add",
            "-q",
            tmp_path / "origin",
            "inner",
        )
    git(
        inner := project / "inner",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@example.com",
        "commit",
        "--allow-empty",
        "-qm",
        "own",
    )
    write(inner, {"new": "staged"})
    git(inner, "add", "new")
    write(inner, {"new": "not staged"})
    before = git_state(project), git_state(inner), picture(project), git(inner, "status", "-s")
    with open_tool(project, sandbox={"backend": name}) as tool:
        ran(tool, command)
    assert undo_from_outside(project).notes == ()
    assert (git_state(project), git_state(inner), picture(project), git(inner, "status", "-s")) == before
    assert "prunable" not in git(project, "worktree", "list")

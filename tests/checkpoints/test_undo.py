"""What an undo takes back, what it leaves, and what it says."""

import asyncio
import itertools
import os
import stat
import subprocess
import time

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, BashwardWarning, Change, TextEditorTool
from bashward.checkpoints.store import Store, stores_folder
from tests.support.checkpoints import (
    git,
    listed,
    open_tool,
    picture,
    picture_inside,
    ran,
    repository,
    settings,
    undo_from_outside,
    write,
)

pytestmark = pytest.mark.filterwarnings("ignore:undo")


@pytest.fixture
def tool(workspace):
    write(workspace, {"a": "one\n", "b": "two\n", "src/deep/c": "three\n"})
    with open_tool(workspace) as tool:
        yield tool


def stored():
    return b"".join(path.read_bytes() for path in stores_folder().rglob("*") if path.is_file())


def test_a_result_lists_its_own_changes_and_no_folder_that_they_imply(tool):
    result = ran(tool, "echo new >>a; rm b; mkdir -p x/y empty; echo >x/y/z; chmod 700 src")
    assert listed(result.changes) == {
        "a": "modified",
        "b": "deleted",
        "empty": "added",
        "src": "modified",
        "x/y/z": "added",
    }
    assert ran(tool, "touch a; cp a t; mv t a; cat a").changes == ()


def test_with_checkpoints_off_nothing_is_recorded(workspace):
    with open_tool(workspace, checkpoints={"enabled": False}) as tool:
        assert ran(tool, "echo >a").changes == ()
        with pytest.raises(BashwardError, match=r"checkpoints\.enabled"):
            tool.undo()
    assert not stores_folder().exists()


def test_each_undo_goes_a_call_further_back_and_can_itself_be_undone(tool, workspace):
    states = [picture(workspace)]
    for command in ("echo 1 >a", "rm -r src"):
        ran(tool, command)
        ran(tool, "ls")
        states.append(picture(workspace))
    assert tool.undo() == [Change("src/deep/c", "added")]
    assert picture(workspace) == states[1]
    tool.undo()
    assert picture(workspace) == states[0]
    assert tool.undo() == []
    tool.undo(tool.checkpoints()[-2])
    assert picture(workspace) == states[2]
    tool.undo()
    assert picture(workspace) == states[1]
    labels = [each.label for each in tool.checkpoints()]
    assert labels[:4] == ["opened", "before echo 1 >a", "before rm -r src", "before an undo"]


def test_the_model_is_told_once(tool):
    ran(tool, "rm a; echo >new")
    tool.undo()
    told = "the user took back changes to the workspace, which brought back a; removed new"
    assert (ran(tool, "true").notices, ran(tool, "true").notices) == ((told,), ())


def test_the_editor_is_covered(tool, workspace):
    result = TextEditorTool(tool).execute({"command": "create", "path": "a", "file_text": "other\n"})
    assert listed(result.changes) == {"a": "modified"}
    tool.undo()
    assert (workspace / "a").read_text() == "one\n"


def test_a_call_that_timed_out_is_covered(tool):
    assert listed(tool.run("rm a; sleep 60", timeout=1).changes) == {"a": "deleted"}


def test_a_persons_edits_between_calls_survive(tool, workspace):
    mark = tool.checkpoint("start")
    write(workspace, {"a": "mine, before\n"})
    ran(tool, "echo agent >a; mkdir made; echo >made/file")
    write(workspace, {"b": "mine\n", "made/notes": "mine too\n"})
    assert listed(ran(tool, "echo >src/x").changes) == {"src/x": "added"}
    assert set(listed(tool.changes())) == {"a", "made/file", "src/x"}
    tool.undo(mark)
    assert {path: content for path, (_, content) in picture(workspace).items() if content} == {
        "a": b"mine, before\n",
        "b": b"mine\n",
        "made/notes": b"mine too\n",
        "src/deep/c": b"three\n",
    }


@pytest.mark.parametrize("then", ["true", "echo again >>a"])
def test_a_path_that_both_changed_is_a_refusal_that_touches_nothing(tool, workspace, then):
    mark = tool.checkpoint()
    ran(tool, "echo agent >a; rm b")
    write(workspace, {"a": "mine\n"})
    ran(tool, then)
    before = picture(workspace)
    with pytest.raises(BashwardError, match="someone else has changed a since"):
        tool.undo(mark)
    assert picture(workspace) == before
    forced = tool.undo(mark, force=True)
    assert (workspace / "a").read_text() == "one\n"
    tool.undo(forced.redo)
    assert picture(workspace) == before


@pytest.mark.parametrize("force", [False, True])
def test_what_a_person_saves_while_the_undo_runs_stays(tool, workspace, monkeypatch, force):
    def save_meanwhile(store, digest):
        if next(calls) == 0:
            write(workspace, {"a": "mine\n", "b": "mine\n"})
        yield from stream(store, digest)

    ran(tool, "echo new >a; rm b src/deep/c")
    stream, calls = Store.stream, itertools.count()
    monkeypatch.setattr(Store, "stream", save_meanwhile)
    undone = tool.undo(force=force)
    assert listed(undone) == {"src/deep/c": "added"}
    assert undone.notes == ("not restored: a, b (the host has a newer version of it)",)
    assert listed(tool.undo(undone.redo)) == {"src/deep/c": "deleted"}
    assert [(workspace / name).read_text() for name in "ab"] == ["mine\n", "mine\n"]


def test_an_edit_that_gave_no_hint_is_still_a_refusal(tool, workspace, tmp_path):
    ran(tool, "echo agent >a")
    os.link(workspace / "a", tmp_path / "elsewhere")
    tool.changes()
    (tmp_path / "elsewhere").write_text("mine!\n")
    with pytest.raises(BashwardError, match="changed a since"):
        tool.undo()


def test_a_write_through_one_hard_link_is_seen_under_the_other(tool, workspace):
    assert listed(ran(tool, "ln a t; echo more >>t; rm t").changes) == {"a": "modified"}
    ran(tool, "ln a src/twin")
    assert set(listed(ran(tool, "echo more >>src/twin").changes)) == {"a", "src/twin"}
    tool.undo()
    assert (workspace / "a").samefile(workspace / "src/twin")


def test_more_changes_than_the_kernel_can_queue_are_all_seen(tool, workspace):
    before = picture(workspace)
    assert len(ran(tool, "for i in {1..6000}; do echo >src/$i; done; rm a").changes) == 6001
    tool.undo()
    assert picture(workspace) == before


@pytest.mark.parametrize("by", ["the call", "a person"])
def test_restoring_never_follows_a_link(tool, workspace, tmp_path, by):
    write(outside := tmp_path / "outside", {"deep/c": "precious\n", "a": "precious\n"})
    before, ours = picture(outside), picture(workspace)
    ran(tool, f"rm -r src a; ln -s {outside}/a a")
    if by == "the call":
        ran(tool, f"ln -s {outside} src; ln -s {outside}/a .bashward-undo")
    else:
        (workspace / "src").symlink_to(outside)
        with pytest.raises(BashwardError, match="changed src since"):
            tool.undo()
    tool.undo(tool.checkpoints()[0], force=True)
    assert (picture(outside), picture(workspace)) == (before, ours)


def test_what_a_command_locked_comes_back(backend, workspace):
    write(workspace, {"d/e/f": "one\n", "g": "two\n"})
    with open_tool(workspace, backend) as tool:
        before = picture_inside(tool)
        result = ran(tool, "echo x >d/e/f; ln -s f d/e/l; mkfifo d/p; echo y >g; chmod 0 d/e/f g d/e d")
        assert set(listed(result.changes)) == {"d", "d/e", "d/e/f", "d/e/l", "d/p", "g"}
        undone = tool.undo()
        assert (picture_inside(tool), undone.notes) == (before, ())
        assert tool.undo(undone.redo).notes == ()
        assert ran(tool, "stat -c %a d g; chmod -R u+rwX d g; cat d/e/l g").output == "0\n0\nx\ny\n"


def test_ignored_files_nested_repositories_and_the_branch_come_back(workspace):
    repository(workspace, {"a": "one\r\n", ".gitattributes": "* text=auto\n", ".gitignore": "*.log\n"})
    write(workspace, {"run.log": "ignored\n"})
    repository(workspace / "nested", {"inner": "two\n"})
    before, first = picture(workspace), git(workspace, "rev-parse", "HEAD")
    with open_tool(workspace) as tool:
        commit = "git -c user.name=A -c user.email=a@example.com commit -qam second"
        result = ran(tool, f"echo x >a; rm run.log nested/inner; {commit}")
        assert set(listed(result.changes)) == {"a", "run.log", "nested/inner"}
        assert tool.undo().git == ("the index is restored", f"the branch main is back at {first[:10]}")
        assert (picture(workspace), git(workspace, "rev-parse", "HEAD")) == (before, first)


def test_only_what_is_built_again_or_is_set_aside_is_left_out(workspace):
    kept = {
        ".gitignore": "*.log\ndist/\n",
        "x.log": "x",
        "dist/d": "d",
        ".next/k": "k",
        "app/pyvenv.cfg": "c",
    }
    write(workspace, kept | {"app/main.py": "m", "big": "x" * 5000, "scratch/s": "", "node_modules/m": ""})
    write(workspace, {"target/CACHEDIR.TAG": "", "env/pyvenv.cfg": "", "env/bin/python": ""})
    with open_tool(workspace, checkpoints={"max_file_size": "4K", "ignore": ["scratch/", "!.next/"]}) as tool:
        ran(tool, "touch dist/CACHEDIR.TAG")
        ran(tool, "rm -r * .next .gitignore")
        with pytest.warns(BashwardWarning, match="not restored: big"):
            undone = tool.undo()
    assert set(listed(undone)) == {*kept, "app/main.py", "dist/CACHEDIR.TAG"}
    assert undone.notes == (
        "not restored: big (larger than checkpoints.max_file_size)",
        "not restored: env, node_modules, scratch, target "
        "(it can be built again, or checkpoints.ignore names it)",
    )


def test_what_is_left_out_is_moved_back_and_its_last_copy_is_never_removed(workspace):
    write(workspace, {"big": os.urandom(5000), "node_modules/m/index.js": "m"})
    before = picture(workspace)
    with open_tool(workspace, checkpoints={"max_file_size": "4K"}) as tool:
        ran(tool, "mkdir old; mv big old/; mv node_modules modules")
        assert (tool.undo().notes, picture(workspace)) == ((), before)
        ran(tool, "echo small >taken")
        ran(tool, "mv big taken")
        assert (listed(tool.undo()), ran(tool, "cat taken").output) == (
            {"big": "added", "taken": "modified"},
            "small\n",
        )
        ran(tool, "rm taken")
        ran(tool, "cp big download")
        assert (tool.undo().notes, picture(workspace)) == ((), before)
        ran(tool, "gzip big")
        assert "left in place: big.gz" in tool.undo().notes[1]
        assert (workspace / "big.gz").exists()


def test_a_write_at_the_top_of_such_a_folder_is_named(workspace):
    write(workspace, {"node_modules/m/index.js": "m"})
    os.utime(workspace / "node_modules", (1, 1))
    with open_tool(workspace) as tool:
        ran(tool, "echo >node_modules/new; echo >a")
        [note] = tool.undo().notes
    assert note.startswith("not restored: what changed in node_modules (it can be built")


@pytest.mark.filterwarnings("ignore:.*\\.env")
def test_what_landlock_cannot_hide_is_kept_and_shown_in_no_diff(workspace):
    write(workspace, {".env": "NAME=sunflower\n", ".env.example": "NAME=\n"})
    open_tool(workspace).__enter__().close()
    with open_tool(workspace, sandbox={"backend": "landlock"}) as tool:
        ran(tool, "cp .env.example .env")
        assert tool.diff().endswith("Not shown: it may hold secrets\n")
        tool.undo()
    assert (workspace / ".env").read_text() == "NAME=sunflower\n"


def test_hidden_files_never_reach_the_store_which_commands_cannot_reach(workspace):
    write(workspace, {".env": "first-secret", "keys/id": "second-secret", "a": "plain-content"})
    os.link(workspace / ".env", workspace / "alias")
    with open_tool(workspace, sandbox={"hide": [".env", "keys"]}) as tool:
        write(workspace, {".env": "third-secret", "keys/new": "fourth-secret"})
        assert tool.run(f"ls {stores_folder()}").is_error
        tool.checkpoint()
        assert tool.diff() == ""
    assert b"plain-content" in stored()
    assert b"-secret" not in stored()
    assert not any(path.stat().st_mode & 0o077 for path in (stores_folder(), *stores_folder().rglob("*")))


def test_a_hidden_file_that_a_call_made_is_removed_unless_a_person_has_filled_it_in(tool, workspace):
    ran(tool, "cp a .env")
    assert tool.diff().endswith("Not shown: it may hold secrets\n")
    assert listed(tool.undo()) == {".env": "deleted"}
    ran(tool, "cp a .env")
    write(workspace, {".env": "KEY=mine"})
    with pytest.raises(BashwardError, match=r"changed \.env since"):
        tool.undo()
    assert tool.undo(force=True).notes == ("left in place: .env (hidden, so never copied)",)


def test_a_committed_env_file_is_kept_until_a_person_puts_a_secret_in_it(workspace):
    repository(workspace, {".env": "KEY=\n"})
    with open_tool(workspace) as tool:
        ran(tool, "echo DEBUG=1 >>.env")
        tool.undo()
        assert (workspace / ".env").read_text() == "KEY=\n"
        write(workspace, {".env": "KEY=my-secret\n"})
        assert "my-secret" not in ran(tool, "cat .env").output
        tool.checkpoint()
    assert b"my-secret" not in stored()


def test_a_calls_edit_to_a_committed_env_file_can_be_undone_later(workspace):
    repository(workspace, {".env": "KEY=\n"})
    with open_tool(workspace) as tool:
        ran(tool, "echo DEBUG=1 >>.env")
    undo_from_outside(workspace)
    assert (workspace / ".env").read_text() == "KEY=\n"


def test_a_git_folder_with_another_name_is_known_as_one(workspace):
    repository(workspace, {"a": "one\n", ".gitignore": ""})
    (workspace / ".git").rename(workspace / ".bare")
    write(workspace, {".git": "gitdir: .bare\n"})
    with open_tool(workspace) as tool:
        ran(tool, "echo two >a; git -c user.name=t -c user.email=t@example.com commit -qam two")
        undone = tool.undo()
    assert listed(undone) == {"a": "modified"}
    assert git(workspace, "log", "-1", "--format=%s") == "first"


def test_the_log_may_lie_in_the_workspace(workspace):
    with open_tool(workspace, audit={"path": workspace / "audit.jsonl"}) as tool:
        assert listed(ran(tool, "echo >a").changes) == {"a": "added"}
        assert [each.label for each in tool.checkpoints()] == ["opened", "before echo >a"]


def test_a_later_tool_follows_new_settings(workspace):
    write(workspace, {"a/b/old/x": "x", "a/b/new/x": "x"})
    time.sleep(0.05)  # or the files would be too young for their times to be trusted
    open_tool(workspace, checkpoints={"ignore": ["old/"]}).__enter__().close()
    with open_tool(workspace, checkpoints={"ignore": ["new/"]}) as tool:
        assert listed(ran(tool, "rm a/b/*/x").changes) == {"a/b/old/x": "deleted"}


def test_the_diff_is_redacted_and_git_can_apply_it(workspace, tmp_path):
    files = {"a": "one\ntwo\n", "b c": "no end", "odd\tname": "x\r\n", "tool": "#!/bin/sh\n", "gone": "x\n"}
    write(workspace, files)
    write(copy := tmp_path / "copy", files)
    with open_tool(workspace, env={"set": {"KEY": "hunter2-hunter2"}, "secrets": ["KEY"]}) as tool:
        ran(tool, "echo three >>a; echo end >>'b c'; echo y >>odd*; chmod +x tool; rm gone; ln -s a l; : >e")
        subprocess.run(
            ["git", "apply"], input=tool.diff().encode(), cwd=copy, check=True, capture_output=True
        )
        assert picture(copy) == picture(workspace)
        mark = tool.checkpoint()
        ran(tool, "echo $KEY >>a; printf '\\0' >data")
        diff = tool.diff(mark.id)
    assert "hunter2" not in diff
    assert "\n three\n+[" in diff
    assert "Binary files a/data and b/data differ\n" in diff


def test_the_log_lists_changes_and_marks_what_the_host_may_run(workspace):
    records = []
    config = settings(policy={"preset": "sandbox-only"}, sandbox={"protect_git": False})
    with BashTool(workspace, config=config, audit_sink=records.append) as tool:
        ran(
            tool,
            "git init -q sub; mkdir -p .github/workflows; echo >.github/workflows/ci.yml; echo >$'\\xff'",
        )
        ran(tool, "echo >sub/.git/hooks/pre-commit")
        tool.undo(tool.checkpoints()[0])
    first, second = (record for record in records if record["kind"] == "result")
    assert first["changes"] == [
        {"path": ".github/workflows/ci.yml", "kind": "added"},
        {"path": "\\xff", "kind": "added"},
    ]
    assert first["host_may_run"] == [".github/workflows/ci.yml"]
    assert second["host_may_run"] == ["sub/.git/hooks/pre-commit"]
    assert [len(record["changes"]) for record in records if record["kind"] == "undo"] == [3]


@pytest.mark.parametrize("given", [0, 99, -1, "x", 1.0, True, [1]])
def test_an_unknown_checkpoint_is_a_plain_error(tool, given):
    with pytest.raises(BashwardError, match="checkpoint"):
        tool.undo(given)


def test_two_tools_on_one_workspace_each_undo_their_own(tool, workspace):
    with open_tool(workspace) as other:
        ran(tool, "echo 1 >a")
        ran(other, "echo 2 >b")
        with pytest.raises(BashwardError, match="not one of this tool's"):
            tool.undo(other.checkpoints()[0])
        assert listed(tool.undo()) == {"a": "modified"}
        assert listed(other.undo()) == {"b": "modified"}


def test_a_later_tool_sees_what_changed_while_none_was_open(workspace):
    write(workspace, {"d/a": "old", "d/b": "old"})
    with open_tool(workspace):
        times = (workspace / "d/a").stat()
    write(workspace, {"d/a": "new"})
    os.utime(workspace / "d/a", ns=(times.st_atime_ns, times.st_mtime_ns))
    with open_tool(workspace) as tool:
        ran(tool, "rm -r d")
        tool.undo()
    assert [(workspace / "d" / name).read_text() for name in "ab"] == ["new", "old"]
    assert stat.S_IMODE((workspace / "d").stat().st_mode) == 0o755


def test_the_async_tool_has_it_all(workspace):
    async def use():
        async with AsyncBashTool(workspace, config=settings()) as tool:
            mark = await tool.checkpoint("here")
            await tool.run("echo 1 >a")
            assert (await tool.checkpoints())[1] == mark
            assert (listed(await tool.changes()), (await tool.diff(mark))[-3:]) == ({"a": "added"}, "+1\n")
            async with await tool.fork() as fork:
                assert listed(await tool.undo()) == {"a": "deleted"}
                assert (await fork.run("cat a")).output == "1\n"

    asyncio.run(use())

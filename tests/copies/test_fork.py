"""A fork goes on from the same files and shell, and from then on shares nothing."""

import asyncio
import os

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, Config, Status
from bashward.checkpoints.store import folder_for
from bashward.copies import forking
from bashward.host.folder import Folder
from tests.support.checkpoints import git, listed, open_tool, picture, picture_inside, ran, repository, write


def test_a_fork_has_the_files_directory_variables_and_functions(backend, workspace):
    write(
        workspace, {"src/a": "one\n", "node_modules/m/x": "m\n", ".git/HEAD": "x", "big": os.urandom(3 << 20)}
    )
    with open_tool(workspace, backend, checkpoints={"max_file_size": "1M"}) as tool:
        ran(tool, "mkdir empty; ln -s src/a link; chmod 600 src/a; echo >$'\\xff\\n'; cd src")
        tool.run("export HERE=$PWD; list=(1 'two words'); greet() { echo \"hi $1\"; }; unset PAGER; (exit 3)")
        with tool.fork() as fork:
            assert ran(tool, "echo $?").output == "3\n"
            assert picture_inside(fork) == picture_inside(tool)
            said = ran(fork, '[[ $HERE == "$PWD" ]] && cat a; greet "${list[1]}"; echo "${PAGER-unset}"')
            assert said.output == "one\nhi two words\nunset\n"
            ran(fork, "echo two >a; list=()")
            assert ran(tool, 'cat a; echo "$list"').output == "one\n1\n"
            assert listed(fork.undo()) == {"src/a": "modified"}
            copy = fork.workspace
        assert not copy.exists()
        assert not folder_for(copy).exists()


def test_a_named_folder_stays_and_gets_no_hidden_file(workspace, tmp_path):
    repository(workspace, {"a": "one\n"})
    write(workspace, {".env": "secret"})
    (workspace / "absolute").symlink_to(workspace / "a")
    with BashTool(workspace) as tool:
        fork = tool.fork(copy := tmp_path / "new" / "copy")
    with fork:
        assert ran(fork, "git status -s; cat absolute").output == "?? absolute\none\n"
    assert set(picture(copy)) == {"a", "absolute"}
    assert (copy / "a").stat().st_mtime_ns == (workspace / "a").stat().st_mtime_ns


def test_a_named_folder_is_as_private_as_the_workspace(workspace, tmp_path):
    workspace.chmod(0o700)
    with open_tool(workspace) as tool, tool.fork(tmp_path / "copy"):
        assert (tmp_path / "copy").stat().st_mode & 0o777 == 0o700


def test_a_linked_worktrees_fork_commits_without_moving_the_original(workspace, tmp_path):
    repository(workspace, {"a": "one\n"})
    git(workspace, "worktree", "add", "-q", "-b", "task", linked := tmp_path / "linked")
    with BashTool(linked) as tool:
        ran(tool, "echo two >a; git add a")
        with tool.fork() as fork:
            commit = "git -c user.name=A -c user.email=a@example.com commit -qm second"
            said = ran(fork, f"git status -sb; {commit}; git log --format=%s")
    assert said.output == "## task\nM  a\nsecond\nfirst\n"
    assert git(linked, "log", "--format=%s") == "first"


def test_the_policy_still_knows_the_shells_functions(workspace):
    with BashTool(workspace, approver=lambda request: "()" in request.command) as tool:
        ran(tool, "ls() { git push; }")
        with tool.fork() as fork:
            assert fork.run("ls").status is Status.REFUSED


def test_holes_and_hard_links_are_kept(workspace):
    with open(workspace / "disk", "wb") as file:
        file.seek(3 << 30)
        file.write(b"middle")
        file.truncate(8 << 30)
    os.link(workspace / "disk", workspace / "same")
    with BashTool(workspace, config=Config(checkpoints={"enabled": False})) as tool, tool.fork() as fork:
        copy = (fork.workspace / "disk").stat()
        assert (copy.st_size, copy.st_nlink) == (8 << 30, 2)
        assert copy.st_blocks < 1000
        assert ran(fork, "tail -c +$((3 * 2**30 + 1)) disk | head -c 6").output == "middle"
        assert fork.apply() == []


def test_a_config_gives_the_fork_other_limits_policy_and_variables(workspace):
    records = []
    config = Config(env={"set": {"MODE": "train", "ONLY": "first"}}, output={"max_chars": 5000})
    other = Config(env={"set": {"MODE": "grade"}}, limits={"timeout": 77}, policy={"deny": ["cat"]})
    with BashTool(workspace, config=config, labels={"a": "1", "b": "1"}, audit_sink=records.append) as tool:
        ran(tool, "note='we train'; MODE=cheat")
        with tool.fork(config=other, labels={"b": "2"}) as fork:
            assert ran(fork, 'echo "$MODE ${ONLY-unset} $note"').output == "grade unset we train\n"
            assert records[-1]["labels"] == {"a": "1", "b": "2"}
            assert fork.run("cat /dev/null").status is Status.REFUSED
            assert (fork.config.limits.timeout, fork.config.output.max_chars) == (77, 5000)
        assert not tool.run("cat /dev/null").is_error
        with pytest.raises(BashwardError, match=r"sandbox\.backend: a fork"):
            tool.fork(config=Config(sandbox={"backend": "none"}))


@pytest.mark.anyio
@pytest.mark.parametrize("step", ["_copy", "_start", "make"])
async def test_a_cancelled_fork_leaves_nothing_and_costs_its_parent_nothing(workspace, monkeypatch, step):
    real = getattr(forking.Fork, step)

    async def cancel_after(*arguments):
        done = await real(*arguments)
        attempt.cancel()
        await asyncio.sleep(0)
        return done

    async with AsyncBashTool(workspace) as tool:
        await tool.run("echo kept >/tmp/note")
        (probe := Folder()).remove()
        own = probe.path.parent
        folders = set(own.iterdir())
        monkeypatch.setattr(forking.Fork, step, cancel_after)
        attempt = asyncio.create_task(tool.fork())
        with pytest.raises(asyncio.CancelledError):
            await attempt
        assert set(own.iterdir()) == folders
        async with AsyncBashTool(workspace) as other:
            await other.run("true")
        assert (await tool.run("cat /tmp/note")).output == "kept\n"


def test_a_folder_that_will_not_do_is_an_error_and_is_left_as_it_was(workspace, tmp_path):
    write(tmp_path, {"full/file": "x"})
    with BashTool(workspace) as tool:
        for place, why in [
            ("full", "empty folder"),
            ("workspace/in", "cannot lie in"),
            ("full/file", "exists"),
        ]:
            with pytest.raises(BashwardError, match=why):
                tool.fork(tmp_path / place)
    assert set(picture(tmp_path)) == {"full", "full/file", "workspace"}

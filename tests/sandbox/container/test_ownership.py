"""Whose the workspace's files are, during and after a tool that root started."""

import os
import stat
import subprocess

import pytest

from bashward.guards.mounts.ownership import BORROWER

pytestmark = pytest.mark.container


def owners(folder):
    found = {path: path.lstat() for path in [folder, *folder.rglob("*")]}
    return {str(path.relative_to(folder)): (s.st_uid, s.st_gid, s.st_mode) for path, s in found.items()}


def test_commands_run_as_the_owner_of_the_workspace(open_tool, workspace):
    os.chown(workspace, 1234, 4321)
    with open_tool() as bash:
        assert bash.run("touch new; id -u").output.strip() == "1234"
        assert owners(workspace)["new"][:2] == (1234, 4321)


@pytest.mark.parametrize("repository", [False, True])
def test_files_of_root_are_writable_and_are_given_back_as_they_were(open_tool, workspace, repository):
    if repository:
        subprocess.run(["git", "init", "-q", workspace], check=True)
    (workspace / "sub").mkdir(mode=0o700)
    (workspace / "sub/file").write_text("a\n")
    os.chown(workspace / "sub/file", 0, 77)
    before = owners(workspace)
    with open_tool() as bash:
        result = bash.run("echo b >>sub/file && mkdir new && cp /bin/true new/x && chmod 6755 new/x && id -u")
        assert result.output.strip() == str(BORROWER)
    after = owners(workspace)
    assert after.pop("new/x") == (0, 0, stat.S_IFREG | 0o755)
    assert after.pop("new")[:2] == (0, 0)
    assert after == before
    assert (workspace / "sub/file").read_text() == "a\nb\n"


def test_nothing_outside_is_lent_through_a_link(open_tool, workspace, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    (workspace / "soft").symlink_to(outside)
    (workspace / "hard").hardlink_to(outside / "file")
    before = owners(outside)
    with open_tool() as bash:
        assert "Permission denied" in bash.run("echo x >>hard").content
        assert owners(outside) == before


@pytest.mark.parametrize("quick_seconds", [60, 0])
def test_what_the_host_adds_later_becomes_writable(open_tool, workspace, monkeypatch, quick_seconds):
    monkeypatch.setattr("bashward.backends.container.files._QUICK_CHOWN_SECONDS", quick_seconds)
    with open_tool() as bash:
        (workspace / "late").write_text("")
        if not quick_seconds:
            assert "they are now" in bash.run("echo x >>late").content
        assert bash.run("echo x >>late").exit_code == 0


def test_the_last_tool_to_close_gives_the_files_back(open_tool, workspace):
    with open_tool() as first:
        with open_tool() as second:
            second.run("touch file")
        assert first.run("echo x >>file").exit_code == 0
    assert {ids[:2] for ids in owners(workspace).values()} == {(0, 0)}

"""Other tools on the same file, and hosts that are killed in mid-write."""

import fcntl
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bashward import BashTool, Status, TextEditorTool
from bashward.config import state_directory
from bashward.editor import locking
from tests.support.backends import open_config


def test_every_edit_of_tools_that_share_a_file_is_in_it(workspace, editor_on):
    (workspace / "sub").mkdir()
    (workspace / "sub/f").touch()

    def add_lines(name, folder, path):
        with BashTool(folder, config=open_config()) as bash:
            for number in range(12):
                result = editor_on(bash)("insert", path, insert_line=0, insert_text=f"{name}{number}")
                assert not result.is_error, result.content

    with ThreadPoolExecutor() as pool:
        list(pool.map(add_lines, "ab", [workspace, workspace / "sub"], ["sub/f", "f"]))
    assert set((workspace / "sub/f").read_text().split()) == {f"{c}{n}" for c in "ab" for n in range(12)}


def test_the_wait_for_a_folders_lock_has_an_end_and_heeds_an_interrupt(workspace, editor_on, monkeypatch):
    held = os.open(workspace, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)

    def on_record(record):
        if record["kind"] == "call" and "second" in record["command"]:
            threading.Timer(0.1, bash.interrupt).start()

    with BashTool(workspace, config=open_config(), audit_sink=on_record) as bash:
        with monkeypatch.context() as patch:
            patch.setattr(locking, "PATIENCE", 0.05)
            assert "has held the lock" in editor_on(bash)("create", "first", file_text="x").content
        assert editor_on(bash)("create", "second", file_text="x").status is Status.INTERRUPTED
    os.close(held)
    assert os.listdir(workspace) == []


# The helper stops for good just after the step that is named, and tells the host to kill itself.
KILLED = """
import os, sys, threading, time
from bashward import TextEditorTool
from bashward.files import helper

workspace, step, damage = sys.argv[1:]
script = helper.load_script("files/files.bash")
assert script.count(step) == 1
helper.load_script = lambda name: script.replace(step, f"{step}\\n{damage}\\n: >stopped; sleep 100\\n")

def die():
    while not os.path.exists(f"{workspace}/stopped"):
        time.sleep(0.01)
    os.kill(os.getpid(), 9)

threading.Thread(target=die, daemon=True).start()
TextEditorTool(workspace).execute({"command": "create", "path": "f", "file_text": "new\\n"})
"""


@pytest.mark.parametrize(
    ("step", "damage"),
    [("did not arrive whole'", ""), ("trap '' TERM", ""), ("trap '' TERM", "printf ne >f")],
)
def test_the_next_tool_removes_what_a_killed_host_left_but_keeps_a_needed_backup(workspace, step, damage):
    (workspace / "f").write_text("old\n")
    os.link(workspace / "f", workspace / "twin")
    assert subprocess.run([sys.executable, "-c", KILLED, workspace, step, damage]).returncode == -9
    assert list(workspace.glob(".bashward-*"))
    with BashTool(workspace) as bash:
        result = bash.run("true")
    left = list(workspace.glob(".bashward-*"))
    if damage:
        assert [path.read_text() for path in left] == ["old\n"]
        assert result.notices[0].endswith(f"half written; its old content is in {left[0].name}")
    else:
        assert (left, result.notices, (workspace / "f").read_text()) == ([], (), "old\n")
    assert os.listdir(state_directory() / "edits") == []


def test_an_edit_needs_no_state_directory(workspace, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    with TextEditorTool(
        workspace, config=open_config(audit={"enabled": False}, checkpoints={"enabled": False})
    ) as editor:
        assert not editor.execute({"command": "create", "path": "f", "file_text": "x"}).is_error

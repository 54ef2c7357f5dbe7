"""The store stays within its bounds, and outlasts a kill and a full disk."""

import contextlib
import logging
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bashward import BashTool, BashwardError, BashwardWarning, Config, Status
from bashward.checkpoints import pruning, waiting
from bashward.checkpoints.heartbeat import Heartbeat
from bashward.checkpoints.store import FILE, folder_for
from bashward.config.checkpoints import CheckpointsConfig
from bashward.files.host_tree import HostTree
from tests.support.checkpoints import listed, open_tool, picture, ran, undo_from_outside, write

pytestmark = pytest.mark.filterwarnings("ignore:undo")
PROJECT = Path(__file__).parents[2]
FILES = {f"d{number % 3}/e{number % 2}/f{number}": f"content {number}\n" for number in range(12)} | {
    "top": "t"
}

# The host kills itself at its Nth step on the files or the store, counted from the start of one phase.
DYING_HOST = """
import os, signal, sys, threading
from tests.support.checkpoints import open_tool

workspace, wanted, left, phase = sys.argv[1], sys.argv[2], int(sys.argv[3]), "opening"
STEPS = {"execute", "executescript", "rename", "unlink", "mkdir", "rmdir", "write", "fchmod", "pwrite"}

def count(frame, event, function):
    global left
    if event == "c_return" and phase == wanted and function.__name__ in STEPS:
        if "/checkpoints/" in frame.f_code.co_filename and (left := left - 1) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

threading.setprofile(count)
with open_tool(workspace) as tool:
    phase = "call"
    tool.run("rm -r d0; echo x >d0; rm top; mkdir top; echo y >top/z; mv d1 moved; chmod 555 d2/e0")
    phase = "undo"
    tool.undo()
"""


def kills(count):
    rng = random.Random(count)
    steps = {"opening": 30, "call": 14, "undo": 65}
    phases = ["opening", "call", "undo", "call", "undo", "undo"]
    return [(phase, rng.randint(1, steps[phase])) for phase in (phases * count)[:count]]


@pytest.mark.parametrize(
    "moments", [kills(6), pytest.param(kills(120), marks=[pytest.mark.manual, pytest.mark.timeout(1800)])]
)
def test_after_a_kill_at_any_moment_the_undo_can_be_done(tmp_path, moments):
    for number, (phase, step) in enumerate(moments):
        write(workspace := tmp_path / str(number), FILES)
        before = picture(workspace)
        argv = [sys.executable, "-c", DYING_HOST, workspace, phase, str(step)]
        assert subprocess.run(argv, cwd=PROJECT).returncode == -signal.SIGKILL, (phase, step)
        if phase == "opening":
            with open_tool(workspace) as tool:
                ran(tool, "rm -r d1")
        assert undo_from_outside(workspace).notes == (), (phase, step)
        assert picture(workspace) == before, (phase, step)
        with sqlite3.connect(folder_for(workspace) / FILE) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        database.close()


def test_a_call_that_was_running_at_the_kill_is_undone_and_later_edits_are_not(workspace):
    write(workspace, {"a": "one\n", "b": "two\n"})
    script = "import sys; from tests.support.checkpoints import *; open_tool(sys.argv[1]).run(sys.argv[2])"
    argv = [sys.executable, "-c", script, workspace, "rm a; echo >new; sleep 60"]
    with subprocess.Popen(argv, cwd=PROJECT) as host:
        while not (workspace / "new").exists():
            assert host.poll() is None
            time.sleep(0.02)
        with pytest.raises(BashwardError, match="a call is running"):
            undo_from_outside(workspace)
        host.kill()
    time.sleep(1.6)
    write(workspace, {"b": "mine\n"})
    assert listed(undo_from_outside(workspace)) == {"a": "added", "new": "deleted"}


def test_a_full_disk_loses_nothing_and_the_undo_can_be_repeated(tmp_path):
    script = """
        import contextlib, os, pathlib, sys, pytest
        from bashward import BashTool, BashwardError
        from tests.support.checkpoints import *

        disk, room = map(pathlib.Path, sys.argv[1:])

        @contextlib.contextmanager
        def full(place):
            with contextlib.suppress(OSError), open(place / "filler", "wb", 0) as filler:
                while filler.write(bytes(4096)):
                    pass
            yield
            os.remove(place / "filler")

        os.environ["XDG_STATE_HOME"] = str(disk)
        write(workspace := room / "workspace", {"a": "one", "d/big": os.urandom(300_000), "keep/x": "x"})
        before = picture(workspace)
        config = settings(sandbox={"backend": "none"}, audit={"enabled": False})
        with BashTool(workspace, config=config) as tool:
            with full(disk):
                assert "not recorded yet" in ran(tool, "head -c 99999 /dev/urandom >a").content
                refused = tool.run("rm -r keep").content
                assert "there is no checkpoint" in refused and "disk is full" in refused, refused
                assert "there is no checkpoint of a:" in tool.run("rm a").content
                with pytest.raises(BashwardError, match="disk is full"):
                    tool.undo()
            ran(tool, "rm -r d")
            with full(room), pytest.raises(BashwardError, match="half way: No space left"):
                tool.undo()
            tool.undo()
            tool.undo()
        assert picture(workspace) == before

        write(workspace := room / "larger", {"small": "s", "large": os.urandom(3 << 20)})
        with BashTool(workspace, config=config) as tool:
            assert "does not cover large (no room" in tool.run("rm large").content
            ran(tool, "rm small")
            assert listed(tool.undo()) == {"small": "added"}
    """
    mounts = []
    for name in ("disk", "room"):
        (tmp_path / name).mkdir()
        mounts += ["--size", str(4 << 20), "--tmpfs", tmp_path / name]
    python = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "disk", tmp_path / "room"]
    ended = subprocess.run(
        ["bwrap", "--dev-bind", "/", "/", *mounts, *python], cwd=PROJECT, capture_output=True
    )
    assert ended.returncode == 0, ended.stderr.decode()


def test_the_oldest_calls_are_pruned_to_keep_the_size(workspace):
    with open_tool(workspace, checkpoints={"max_store_size": "2M"}) as tool:
        ran(tool, "echo >first")
        for _ in range(20):
            earlier = picture(workspace)
            ran(tool, "head -c 300000 /dev/urandom >data")
        assert (tool.undo().notes, picture(workspace)) == ((), earlier)
        assert listed(tool.changes()) == {"data": "added", "first": "added"}
        with pytest.raises(BashwardError, match="checkpoint 4 was pruned"):
            tool.undo(4)
    assert sum(path.stat().st_size for path in folder_for(workspace).iterdir()) < 2.2 * 2**20
    assert listed(undo_from_outside(workspace, to=1)) == {"data": "deleted", "first": "deleted"}


def test_the_smallest_files_are_kept_and_what_does_not_fit_is_never_read(workspace, monkeypatch):
    write(workspace, {"a": os.urandom(9 << 19), "b": os.urandom(2 << 20), "c": os.urandom(3 << 20), "d": "d"})
    read, stream = [], HostTree.stream
    monkeypatch.setattr(HostTree, "stream", lambda self, path: read.append(path) or stream(self, path))
    with open_tool(workspace, checkpoints={"max_store_size": "8M"}) as tool:
        ran(tool, "rm *")
        undone = tool.undo()
    assert (set(listed(undone)), "a" in read) == ({"b", "c", "d"}, False)
    assert undone.notes == ("not restored: a (no room within checkpoints.max_store_size, or on the disk)",)


def test_an_undo_removes_a_file_that_it_has_no_room_for_only_by_force(workspace):
    write(workspace, {"large": os.urandom(2 << 20)})
    with open_tool(workspace, checkpoints={"max_store_size": "1M"}) as tool:
        start = tool.checkpoint()
        ran(tool, "cp large only-copy; echo >small")
        (workspace / "large").unlink()
        undone = tool.undo()
        assert (listed(undone), os.listdir(workspace)) == ({"small": "deleted"}, ["only-copy"])
        assert undone.notes[0].startswith("left in place: only-copy (no room")
        assert listed(tool.undo(start, force=True)) == {"only-copy": "deleted"}


def test_a_change_to_a_large_file_costs_only_its_pieces(workspace):
    write(workspace, {"large": os.urandom(6 << 20)})
    before = picture(workspace)
    with open_tool(workspace, checkpoints={"max_store_size": "10M"}) as tool:
        for number in range(4):
            ran(tool, f"echo x | dd of=large bs=1M seek={number} conv=notrunc")
        assert (tool.undo(tool.checkpoints()[0]).notes, picture(workspace)) == ((), before)


def test_old_stores_go_and_those_in_use_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "_REST_AFTER_SWEEP", 0)

    def age(workspace):
        for path in folder_for(workspace).iterdir():
            os.utime(path, (1, 1))

    old, used, gone, swept = places = [tmp_path / name for name in ("old", "used", "gone", "swept")]
    for place in places:
        place.mkdir()
        open_tool(place).__enter__().close()
    age(swept)
    with open_tool(used):
        assert not folder_for(swept).exists()
        gone.rmdir()
        lines = [line.rpartition(" (")[0] for line in pruning.clean_up(CheckpointsConfig())]
        assert lines == [f"removed those of {gone}"]
        lines = {line.rpartition(" (")[0] for line in pruning.clean_up(CheckpointsConfig(max_age_days=1e-9))}
    assert lines == {f"pruned 1 old checkpoint in {used}", f"removed those of {old}"}
    assert [place for place in places if folder_for(place).exists()] == [used]


def test_tools_that_start_at_once_share_a_new_store(workspace):
    def episode(number):
        with open_tool(workspace) as tool:
            ran(tool, f"echo >{number}")
            return tool.checkpoint().id > 1

    write(workspace, FILES)
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(episode, range(8)))


@contextlib.contextmanager
def no_folder(folder):
    folder.parent.parent.mkdir(parents=True, exist_ok=True)
    folder.parent.touch()
    yield "checkpoints failed"
    folder.parent.unlink()


@contextlib.contextmanager
def newer_release(folder):
    folder.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / FILE)) as database:
        database.execute("PRAGMA user_version = 3")
    yield "need a newer bashward"
    shutil.rmtree(folder)


@contextlib.contextmanager
def earlier_release_open(folder):
    folder.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(folder / FILE)) as database:
        database.executescript((Path(__file__).parent / "store_version_1.sql").read_text())
    with contextlib.closing(Heartbeat(folder, "2")):
        yield "an earlier bashward is using"


@pytest.mark.parametrize("trouble", [no_folder, newer_release, earlier_release_open])
def test_without_a_store_work_goes_on_and_a_loss_asks_first(workspace, trouble):
    write(workspace, {"d/mine": "mine"})
    with contextlib.closing(BashTool(workspace, config=Config())) as tool:
        with trouble(folder_for(workspace)) as cause:
            with pytest.warns(BashwardWarning, match=cause):
                assert "this call has no checkpoint" in ran(tool, "echo >new; cp new d").content
            for command in ("rm d/mine", "cd d && echo >mine", "rm d/m*"):
                assert (result := tool.run(command)).status is Status.REFUSED
                assert "there is no checkpoint of d/mine" in result.content
            with pytest.raises(BashwardError, match=cause):
                tool.undo()
        assert ran(tool, "rm d/mine").notices == ()
        assert listed(tool.undo()) == {"d/mine": "added"}


def test_a_damaged_store_is_moved_aside(workspace):
    write(workspace, {"a": "mine"})
    with open_tool(workspace) as tool:
        earlier = tool.checkpoint()
    (folder_for(workspace) / FILE).write_bytes(b"rubbish" * 1000)
    with contextlib.closing(open_tool(workspace)) as tool:
        with pytest.warns(BashwardWarning, match="are damaged"):
            ran(tool, "rm a")
        assert listed(tool.undo()) == {"a": "added"}
        assert tool.checkpoints()[0].id > earlier.id
    [aside] = folder_for(workspace).parent.glob("damaged-*")
    assert list(pruning.clean_up(CheckpointsConfig())) == [f"removed the damaged store {aside}"]


def test_a_store_that_is_removed_or_damaged_while_in_use_begins_anew(workspace):
    def damage(folder):
        with contextlib.closing(sqlite3.connect(folder / FILE)) as database:
            database.execute("PRAGMA writable_schema = ON")
            database.executescript("UPDATE sqlite_master SET sql = 'CREATE x'; PRAGMA schema_version = 99")

    with open_tool(workspace) as tool:
        for harm in (shutil.rmtree, damage):
            harm(folder_for(workspace))
            write(workspace, {"a": harm.__name__})
            with pytest.warns(BashwardWarning, match="new history"):
                assert "checkpoint" not in ran(tool, "rm a").content
            tool.undo()
            assert (workspace / "a").read_text() == harm.__name__


def test_a_long_first_checkpoint_shows_progress(workspace, monkeypatch, caplog):
    write(workspace, {"a": "", "b": ""})
    for name in ("_QUIET_SECONDS", "_REDRAW_SECONDS", "_LOG_SECONDS"):
        monkeypatch.setattr(waiting, name, 0)
    with caplog.at_level(logging.INFO, "bashward.checkpoints"), open_tool(workspace):
        assert "first checkpoint: 1 of 2 files" in caplog.messages


@pytest.mark.kubernetes
def test_from_a_pod_only_what_changed_is_fetched(kubernetes_settings, workspace, monkeypatch):
    from bashward.files.helper import Helper

    write(workspace, {f"d{number % 10}/f{number}": os.urandom(10_000) for number in range(300)})
    sizes, receive = [], Helper._receive
    monkeypatch.setattr(Helper, "_receive", lambda self, data: (sizes.append(len(data)), receive(self, data)))
    with open_tool(workspace, kubernetes_settings) as tool:
        assert sum(sizes) < 100_000
        sizes.clear()
        assert listed(ran(tool, "echo more >>d1/f1").changes) == {"d1/f1": "modified"}
        assert 10_000 < sum(sizes) < 22_000

"""A workspace has one history, whichever tools wrote it."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bashward import BashTool, BashwardError, Config
from bashward.checkpoints import pruning
from bashward.checkpoints.outside import checkpoints_of
from bashward.checkpoints.store import FILE, folder_for, stores_folder
from tests.support.checkpoints import listed, open_tool, picture, ran, undo_from_outside, write
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:undo")
WAIT = "until [[ -e go ]]; do sleep 0.02; done"


def run_alone(workspace, *commands):
    with open_tool(workspace) as tool:
        for command in commands:
            ran(tool, command)
        return tool.checkpoints()


def test_undo_and_diff_reach_past_later_runs(workspace):
    write(workspace, {"notes": "mine\n"})
    run_alone(workspace, "rm notes")
    run_alone(workspace, "echo >a", "echo >b")
    run_alone(workspace, "ls")
    with checkpoints_of(workspace, Config()) as checkpoints:
        assert set(checkpoints.delta(None)) == {"a", "b"}
        assert [each.label for each in checkpoints.listed()].count("opened") == 2
    assert listed(undo_from_outside(workspace)) == {"b": "deleted"}
    with open_tool(workspace) as tool:
        assert tool.changes() == []
        assert [listed(tool.undo()) for _ in range(3)] == [{"a": "deleted"}, {"notes": "added"}, {}]


def test_an_id_names_one_checkpoint_for_good(workspace):
    *_, kept = run_alone(workspace, "echo good >a", "echo bad >a")
    with open_tool(workspace) as tool:
        ran(tool, "echo >b")
        assert listed(tool.undo(kept.id)) == {"a": "modified", "b": "deleted"}
    assert pruning.remove(folder_for(workspace))
    assert run_alone(workspace, "echo >1", "echo >2", "echo >3")[0].id > kept.id
    with pytest.raises(BashwardError, match=f"checkpoint {kept.id} was pruned"):
        undo_from_outside(workspace, kept.id)


def test_where_two_calls_overlap_each_undoes_what_it_named_and_force_the_rest(workspace):
    with open_tool(workspace) as first, open_tool(workspace) as second, ThreadPoolExecutor() as pool:
        slow = pool.submit(first.run, f"echo >mine; {WAIT}")
        eventually((workspace / "mine").exists)
        assert listed(first.changes()) == {"mine": "added"}  # without waiting for the call
        ran(second, 'echo >theirs; python3 -c \'open("either", "w")\'')
        ran(second, "echo >go")
        assert "theirs" not in listed(slow.result().changes)
        undone = first.undo()
        assert listed(undone) == {"mine": "deleted"}
        assert undone.notes[0].startswith("left in place: either (it may be yours or another tool's")
        assert listed(first.undo(force=True)) == {"either": "deleted"}
        assert (workspace / "theirs").exists()


def test_the_store_of_a_workspace_that_is_gone_goes_unasked(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "_REST_AFTER_SWEEP", 0)
    (gone := tmp_path / "gone").mkdir()
    run_alone(gone, "echo >a")
    shutil.rmtree(gone)
    run_alone(workspace)
    assert [path for path in stores_folder().iterdir() if path.is_dir()] == [folder_for(workspace)]


def test_a_temporary_fork_records_only_when_asked_and_what_it_applies_can_be_undone(workspace):
    with BashTool(workspace) as tool, tool.fork() as fork:
        assert ran(fork, "echo 1 >a").changes == ()
        with pytest.raises(BashwardError, match="records from its first checkpoint"):
            fork.undo()
        fork.checkpoint()
        ran(fork, "echo 2 >a")
        assert listed(fork.undo()) == {"a": "modified"}
        fork.apply()
        assert listed(tool.undo()) == {"a": "deleted"}
        tool.close()
        ran(fork, "echo >b")
        fork.apply()
    assert listed(undo_from_outside(workspace)) == {"b": "deleted"}
    assert [*stores_folder().iterdir()] == [folder_for(workspace)]


def test_a_store_of_version_1_still_restores(workspace):
    """Its first tool removed `notes`. The second changed `a`, added `d/new`, and undid the making of `x`."""
    folder_for(workspace).mkdir(parents=True)
    database = sqlite3.connect(folder_for(workspace) / FILE)
    database.executescript((Path(__file__).parent / "store_version_1.sql").read_text())
    database.close()
    write(workspace, {"a": "two\n", "d/new": "new\n"})
    with checkpoints_of(workspace, Config()) as checkpoints:
        labels = {each.id: each.label for each in checkpoints.listed()}
    assert (labels[1], labels[2], len(labels)) == ("opened", "before echo two >a", 7)
    assert listed(undo_from_outside(workspace)) == {"d/new": "deleted"}
    assert listed(undo_from_outside(workspace, to=2)) == {"a": "modified"}
    assert listed(undo_from_outside(workspace)) == {"notes": "added"}
    assert {path: content for path, (_, content) in picture(workspace).items()} == {
        "a": b"one\n",
        "notes": b"mine\n",
    }
    assert run_alone(workspace)[-1].id > max(labels)


def test_a_new_folder_in_the_workspaces_place_is_recorded(workspace, tmp_path):
    with open_tool(workspace, sandbox={"backend": "none"}) as tool:
        workspace.rename(tmp_path / "old")
        write(workspace, {"a": "mine"})
        assert listed(ran(tool, f"rm {workspace}/a").changes) == {"a": "deleted"}
        assert listed(tool.undo()) == {"a": "added"}


def test_a_named_session_goes_on_with_its_whole_diff(workspace):
    for name in "ab":
        with BashTool(workspace, session="work") as tool:
            ran(tool, f"echo >{name}")
            changes = listed(tool.changes())
        run_alone(workspace, f"echo >other-{name}")
    assert changes == {"a": "added", "b": "added"}


def test_two_tools_that_took_turns_at_a_file_undo_in_turns(workspace):
    with open_tool(workspace) as first, open_tool(workspace) as second:
        marks = []
        for tool in (first, second, first):
            marks.append((tool, tool.checkpoint()))
            ran(tool, "echo more >>a")
        for tool, mark in reversed(marks):
            tool.undo(mark)
    assert picture(workspace) == {}

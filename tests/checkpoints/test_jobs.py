"""Between calls, what a job has open is the agent's. Any other change may be a person's, and needs force."""

import pytest

from tests.support.backends import until
from tests.support.checkpoints import listed, open_tool, ran, write
from tests.support.waiting import eventually

pytestmark = pytest.mark.filterwarnings("ignore:undo")
WAIT = "until [[ -e go ]]; do sleep 0.02; done"


def test_what_a_job_writes_between_calls_is_named_and_taken_back_by_force(backend, workspace):
    write(workspace, {"a": "one\n"})
    with open_tool(workspace, backend) as tool:
        ran(tool, "echo earlier >b")
        ran(tool, f"({WAIT}; rm go a; echo late >late) &")
        tool.run_process(["bash", "-c", ": >go; until [[ -s late ]]; do sleep 0.02; done"])
        assert ran(tool, "true").changes == ()
        assert listed(tool.changes()) == {"a": "deleted", "b": "added", "late": "added"}
        undone = tool.undo()
        assert (undone, undone.notes[0].partition(" (")[0]) == ([], "left in place: a, late")
        assert listed(tool.undo(force=True)) == {"a": "added", "late": "deleted"}
        assert listed(tool.undo()) == {"b": "deleted"}


@pytest.mark.parametrize("start", ["bash build.sh &", "job start 'bash build.sh'"])
def test_what_a_job_has_open_is_its_own(workspace, start):
    write(workspace, {"build.sh": f"{WAIT}; rm go; mkdir out; (echo built; sleep 600) >out/x"})
    with open_tool(workspace) as tool:
        ran(tool, start)
        write(workspace, {"go": ""})
        eventually(lambda: (workspace / "out/x").exists() and (workspace / "out/x").read_text())
        assert listed(tool.undo()) == {"out/x": "deleted"}


@pytest.mark.parametrize("job", ["sleep 600 &", "sleep 0.01 &"])
def test_a_persons_edits_survive_beside_a_job(workspace, job):
    write(workspace, {"notes": "old\n"})
    with open_tool(workspace) as tool:
        ran(tool, f"echo >made; {job}")
        write(workspace, {"notes": "mine\n", "new": "mine\n"})
        tool.run("kill %1; wait")
        tool.undo(tool.checkpoints()[0])
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        "notes": "mine\n",
        "new": "mine\n",
    }


def test_an_edit_to_the_script_that_a_job_runs_is_left_and_named(workspace):
    write(workspace, {"serve.sh": "echo started >$TMPDIR/up; echo >$TMPDIR/done; read -r <>$TMPDIR/pipe"})
    with open_tool(workspace) as tool:
        ran(tool, "export TMPDIR=$(mktemp -d); mkfifo $TMPDIR/pipe; echo >made; bash serve.sh &")
        until(tool, "[[ -e $TMPDIR/done ]]")
        write(workspace, {"serve.sh": "mine"})
        undone = tool.undo()
        assert (listed(undone), (workspace / "serve.sh").read_text()) == ({"made": "deleted"}, "mine")
        assert undone.notes[0].startswith("left in place: serve.sh (it may be yours")


def test_a_call_that_moved_to_the_background_is_taken_back_whole(workspace):
    with open_tool(workspace, limits={"on_timeout": "background"}) as tool:
        moved = tool.run(f"echo >early; {WAIT}; rm go; echo late >late", timeout=1)
        assert (moved.status, listed(moved.changes)) == ("running", {"early": "added"})
        write(workspace, {"go": ""})
        eventually(lambda: (workspace / "late").exists() and (workspace / "late").read_text())
        assert listed(tool.undo(force=True)) == {"early": "deleted", "late": "deleted"}

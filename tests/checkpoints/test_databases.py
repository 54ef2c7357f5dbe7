"""A database comes back together with its journals, or stays as it is."""

import contextlib
import sqlite3
import subprocess

import pytest

from bashward import BashwardError
from tests.support.checkpoints import add_rows, listed, open_tool, ran, rows_in

pytestmark = pytest.mark.filterwarnings("ignore:undo")


def as_user(workspace, command):
    subprocess.run(command, shell=True, cwd=workspace, check=True)


@pytest.fixture
def database(workspace):
    """Of 1.2 MB, whose last rows are only in its log."""
    as_user(workspace, f"{add_rows(1200, close=True)}; {add_rows(5, close=False)}")
    return workspace / "app.db"


@pytest.mark.parametrize("close", [True, False])
def test_it_comes_back_with_its_log(database, workspace, close):
    with open_tool(workspace) as tool:
        ran(tool, add_rows(300, close))
        assert tool.undo().notes == ()
    assert rows_in(database) == 1205


def test_if_it_is_not_kept_its_log_stays_too(database, workspace):
    with open_tool(workspace, checkpoints={"max_store_size": "1M"}) as tool:
        result = ran(tool, f"{add_rows(300, close=True)}; echo >other")
        assert "undo cannot bring back what this call changed in app.db (no room" in result.content
        assert listed(tool.undo()) == {"other": "deleted"}
    assert rows_in(database) == 1505


def test_the_users_change_to_any_of_its_files_needs_force(workspace):
    as_user(workspace, add_rows(10, close=True))
    with open_tool(workspace) as tool:
        ran(tool, add_rows(300, close=True))
        as_user(workspace, add_rows(5, close=False))
        with pytest.raises(BashwardError, match=r"changed app\.db-wal since"):
            tool.undo()
        tool.undo(force=True)
    assert rows_in(workspace / "app.db") == 10


def test_one_that_is_open_stays_and_keeps_the_locks_of_this_process(database, workspace):
    with contextlib.closing(sqlite3.connect(database)) as ours:
        ours.execute("SELECT * FROM t").fetchall()
        with open_tool(workspace) as tool:
            ran(tool, add_rows(300, close=True))
            # A last user would have removed the log on closing.
            assert (workspace / "app.db-wal").exists()
            undone = tool.undo()
            assert (undone, "a program has that database open" in undone.notes[0]) == ([], True)
            assert ours.execute("SELECT count(*) FROM t").fetchone() == (1505,)
            ours.close()
            tool.undo(int(undone.notes[0].rstrip(")").split()[-1]), force=True)
    assert rows_in(database) == 1205


def test_so_does_an_open_one_without_a_log_or_a_lock(workspace):
    with contextlib.closing(sqlite3.connect(workspace / "app.db")) as ours, open_tool(workspace) as tool:
        ours.execute("CREATE TABLE t (v)")
        ran(tool, """python3 -c 'import sqlite3; sqlite3.connect("app.db").execute("CREATE TABLE u (v)")'""")
        assert "a program has that database open" in tool.undo().notes[0]
        ours.execute("DROP TABLE u")

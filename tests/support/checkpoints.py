"""Tools with checkpoints on, and exact pictures of a tree that owe nothing to the code under test."""

import contextlib
import os
import shlex
import sqlite3
import stat
import subprocess
import tempfile

from bashward import BashTool, Config
from bashward.checkpoints.outside import checkpoints_of
from tests.support.container import merged

_PICTURE = r"""
shopt -s dotglob nullglob
show() {
    local each files=() links=() all=("$1"/*)
    ((${#all[@]})) || return 0
    stat --printf '%f %n\0' -- "${all[@]}"
    for each in "${all[@]}"; do
        if [[ -L $each ]]; then printf '%s -> ' "$each" && readlink -z -- "$each"
        elif [[ -d $each ]]; then show "$each"
        elif [[ -f $each ]]; then files+=("$each"); fi
    done
    ((${#files[@]} == 0)) || sha256sum -z -- "${files[@]}"
}
show .
"""


def settings(*layers, **sections):
    """The default policy, under which what can be undone runs unasked."""
    found = {"policy": {"allow_undoable": True}}
    for layer in (*layers, sections):
        found = {**found, **{name: {**found.get(name, {}), **keys} for name, keys in layer.items()}}
    return Config(**found)


def open_tool(workspace, backend=None, **sections):
    """Checkpoints on, and a policy that allows everything."""
    return BashTool(workspace, config=settings(merged(backend or {}, {}), sections))


def undo_from_outside(workspace, to=None):
    """As `bashward undo` does."""

    def choose(history):
        return history.latest(force=False) if to is None else history.since(to)

    with checkpoints_of(workspace, Config()) as checkpoints:
        return checkpoints.undo(choose, checkpoints.plan(choose, force=False), force=False)


def ran(tool, command):
    result = tool.run(command)
    assert result.exit_code == 0, result.content
    return result


def listed(changes):
    return {change.path: change.kind.value for change in changes}


def picture_inside(tool):
    seen = tool.run_process(["bash", "-c", _PICTURE])
    assert (seen.exit_code, seen.stderr) == (0, b"")
    return sorted(seen.stdout.split(b"\0"))


def picture(top, skip=(".git",)):
    found = {}
    for folder, folders, files in os.walk(top):
        folders[:] = [name for name in folders if name not in skip]
        for name in folders + files:
            mode = os.lstat(path := os.path.join(folder, name)).st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else None
            if stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, top)] = oct(mode), content
    return found


def write(top, files):
    for name, content in files.items():
        (path := top / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def git(top, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "safe.directory=*"]
    argv = ["git", *identity, "-C", top, *arguments]
    return subprocess.run(argv, check=True, capture_output=True, text=True).stdout.strip()


def repository(top, files):
    write(top, files)
    git(top, "init", "-q", "-b", "main")
    git(top, "add", ".")
    git(top, "commit", "-qm", "first")
    git(top, "config", "user.name", "Test")
    git(top, "config", "user.email", "test@example.com")


def git_state(top):
    """The refs, HEAD, index and stash, and whether a merge or the like is under way."""
    script = """
        git for-each-ref --format='%(refname) %(objectname)' refs/heads refs/tags
        git symbolic-ref -q HEAD; git rev-parse HEAD; git ls-files -s; git stash list --format='%H %gs'
        cd "$(git rev-parse --git-dir)"; ls -d MERGE_HEAD CHERRY_PICK_HEAD rebase-* 2>/dev/null
    """
    wrapped = f"git() {{ command git -c safe.directory='*' \"$@\"; }}; {script}"
    done = subprocess.run(["bash", "-c", wrapped], cwd=top, capture_output=True, text=True)
    return done.stdout + done.stderr


def add_rows(count, close):
    """A command that writes app.db. Unless it `close`s that, the rows stay in its log, as after a kill."""
    program = (
        "import os, sqlite3; db = sqlite3.connect('app.db'); db.execute('PRAGMA journal_mode = WAL');"
        "db.execute('CREATE TABLE IF NOT EXISTS t (v UNIQUE)');"
        f"db.executemany('INSERT INTO t VALUES (?)', [(os.urandom(450),) for _ in range({count})]);"
        f"db.commit(); {'db.close()' if close else 'os._exit(0)'}"
    )
    return f"python3 -S -c {shlex.quote(program)}"


def rows_in(database):
    """Of a copy, which must be sound."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cp", *database.parent.glob(f"{database.name}*"), folder], check=True)
        with contextlib.closing(sqlite3.connect(f"{folder}/{database.name}")) as copy:
            assert copy.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return copy.execute("SELECT count(*) FROM t").fetchone()[0]

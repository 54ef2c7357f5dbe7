"""Random work through real commands, taken back to random checkpoints, on every back end."""

import contextlib
import random
import sqlite3

import pytest

from bashward.files.watcher import Watcher
from tests.support.checkpoints import (
    add_rows,
    git,
    git_state,
    open_tool,
    picture,
    picture_inside,
    repository,
    rows_in,
    write,
)

NAMES = [
    "a",
    "b",
    "c",
    "d",
    "-rf",
    "two words",
    "new\\nline",
    "\\xff\\xfe",
    "caf\\xc3\\xa9",
    "*",
    "back\\\\slash",
]
OPERATIONS = [
    "echo {n} >{p}",
    "echo {n} >{p}",
    "printf '\\r\\n\\0\\1\\177\\\\%s' {n} >>{p}",
    "head -c {size} /dev/urandom >{p}",
    ": >{p}",
    "mkdir -p {p}",
    "mkdir -p {p}/{name} && echo {n} >{p}/{name}/{name}",
    "chmod -R u+w {p}; rm -rf {p}",
    "mv -T {p} {q}",
    "cp -a -T {p} {q}",
    "ln -sfT {q} {p}",
    "ln -sfT /nowhere/{n} {p}",
    "ln -T {p} {q}",
    "[[ -L {p} ]] || chmod {mode} {p}",
    "chmod -R u+w {p}; rm -rf {p}; mkdir {p}",
    "chmod -R u+w {p}; rm -rf {p}; echo {n} >{p}",
]


def random_command(rng):
    def name():
        return f"$'{rng.choice(NAMES[: rng.choice([3, 4, len(NAMES)])])}'"

    def path():
        return "./" + "/".join(name() for _ in range(rng.choice([1, 1, 2, 3])))

    return "\n".join(
        rng.choice(OPERATIONS).format(
            p=path(),
            q=path(),
            name=name(),
            n=rng.randrange(10),
            size=rng.choice([1, 5000, 70_000, 300_000]),
            mode=rng.choice(["700", "755", "555", "500", "777", "1750"]),
        )
        for _ in range(rng.randint(1, 4))
    )


def wander(tool, seed, steps):
    rng = random.Random(seed)
    marks = [(tool.checkpoint(), picture_inside(tool))]
    changed = 0
    for _ in range(steps):
        before = picture_inside(tool)
        result = tool.run(command := random_command(rng))
        after = picture_inside(tool)
        assert bool(result.changes) == (before != after), command
        changed += before != after
        if (dice := rng.random()) < 0.3:
            marks.append((tool.checkpoint(), after))
        elif dice < 0.45 and result.changes:
            assert tool.undo().notes == ()
            assert picture_inside(tool) == before, command
        elif dice < 0.7:
            mark, expected = rng.choice(marks)
            undone = tool.undo(mark)
            assert (picture_inside(tool), undone.notes) == (expected, ())
            assert tool.changes(mark) == []
            if undone.redo:
                marks.append((undone.redo, after))
    assert changed > steps // 3
    tool.undo(marks[0][0])
    assert picture_inside(tool) == marks[0][1]


@pytest.mark.parametrize(
    ("seeds", "steps"),
    [([1], 25), pytest.param(range(2, 12), 80, marks=[pytest.mark.manual, pytest.mark.timeout(1800)])],
)
def test_any_checkpoint_comes_back_exactly(backend, workspace, seeds, steps):
    write(workspace, {"a": "one\r\n", "b/a": "two\n", "b/c/d": b"\0\xff"})
    with open_tool(workspace, backend) as tool:
        for seed in seeds:
            wander(tool, seed, steps)


def test_so_it_does_without_inotify(workspace, monkeypatch):
    monkeypatch.setattr(Watcher, "watch", lambda self, *_, **__: self.close())
    with open_tool(workspace) as tool:
        wander(tool, seed=0, steps=20)


PROJECT_WORK = [
    "echo {n} >>src/{f}; git add -A; git commit -qm {n}",
    "echo {n} >src/{f}; git add src/{f}; echo more >>src/{f}",
    "echo {n} >>src/a; git stash -q",
    "git stash pop -q",
    "git stash drop -q 'stash@{{{k}}}'",
    "git checkout -qf -B topic{k}",
    "git checkout -qf main",
    "git branch -D topic{k}",
    "git tag -f v{k}",
    "git reset -q --hard HEAD~",
    "git commit -q --amend -m {n}",
    "git merge -q --no-edit topic{k}",
    "git rebase -q topic{k}",
    "git rm -qrf src; git gc -q",
    "git clean -qfdx",
    "sort -o large.csv large.csv; echo {n} >>large.csv",
    "echo {n} | dd of=large.csv bs=1 seek=1{n}00000 conv=notrunc",
    "mv large.csv $TMPDIR/",
    "mkdir -p notes; echo {n} >notes/{f}",
    "rm -r notes",
    "rm -f app.db*",
    "{closing}",
    "{killed}",
]


def work_on_a_project(tools, top, seed, steps):
    """Two tools take turns, and the user reads the database and runs git between their calls."""

    def state():
        files = {path: each for path, each in picture(top).items() if not path.endswith("-shm")}
        return files, git_state(top)

    def undo(tool, *to):
        undone = tool.undo(*to)
        assert undone.notes == (), log
        return undone

    rng, log, undos = random.Random(seed), [], 0
    database = {"closing": add_rows(40, close=True), "killed": add_rows(3, close=False)}
    for _ in range(steps):
        earlier = []
        for tool in rng.choices(tools, k=rng.randint(1, 3)):
            mark, before = tool.checkpoint(), state()
            for text in rng.choices(PROJECT_WORK, k=rng.randint(1, 2)):
                values = {"n": rng.randrange(10), "k": rng.randrange(2), "f": rng.choice("abc")}
                log.append(command := text.format(**values, **database))
                tool.run(command)
            earlier.append((tool, mark, before))
        git(top, "status")
        if rng.random() < 0.7:
            for tool, mark, before in reversed(earlier):
                after, undone = state(), undo(tool, mark)
                assert state() == before, log
                undos += before != after
                if undone.redo and rng.random() < 0.3:
                    undo(tool, undone.redo)
                    assert state() == after, log
                    undo(tool, mark)
        if (top / "app.db").exists():
            rows = rows_in(top / "app.db")
            with contextlib.closing(sqlite3.connect(top / "app.db")) as users:
                users.execute("SELECT * FROM t").fetchall()
                tools[0].run(add_rows(1, close=True))
                assert "has that database open" in tools[0].undo().notes[0], log
            assert rows_in(top / "app.db") == rows + 1
    assert undos > steps // 3


@pytest.mark.filterwarnings("ignore:undo")
@pytest.mark.parametrize("name", ["bubblewrap", "landlock"])
@pytest.mark.parametrize(
    ("seed", "steps"),
    [
        (1, 4),
        *(pytest.param(n, 30, marks=[pytest.mark.manual, pytest.mark.timeout(900)]) for n in range(2, 12)),
    ],
)
def test_so_do_git_databases_and_large_and_ignored_files_with_two_tools(workspace, name, seed, steps):
    repository(workspace, {"src/a": "one\n", ".gitignore": "notes/\n*.csv\napp.db*\n"})
    write(workspace, {"notes/a": "mine\n", "large.csv": random.Random(seed).randbytes(1 << 20).hex("\n", 20)})
    sandbox = {"backend": name}
    with open_tool(workspace, sandbox=sandbox) as first, open_tool(workspace, sandbox=sandbox) as second:
        work_on_a_project([first, second], workspace, seed, steps)

"""Random work through real commands, taken back to random checkpoints, on every back end."""

import random

import pytest

from bashward.files.watcher import Watcher
from tests.support.checkpoints import open_tool, picture_inside, write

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
        for _ in range(rng.randint(1, 6))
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

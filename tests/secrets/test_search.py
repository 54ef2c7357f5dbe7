"""The search for secret files follows the workspace as it changes, with the kernel's hints and without."""

import os
import random
import shutil

import pytest

from bashward.files import search
from bashward.files.search import FileSearch, open_inside


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_a_walk_after_any_changes(workspace, monkeypatch, follow, seed):
    monkeypatch.setattr(search, "_PAUSE", 0)
    rng = random.Random(seed)
    found = FileSearch(workspace, lambda path: path.endswith("key"), follow=follow)
    contents = {}

    def place():
        return workspace.joinpath(*rng.choices(["a", "b", "key", "c"], k=rng.randint(1, 3)))

    def change():
        path = place()
        match rng.choice(["write", "write", "write", "move", "remove", "link"]):
            case "write":
                path.mkdir(parents=True, exist_ok=True)
                (path / "key").write_text(str(rng.random()))
            case "move":
                path.rename(place())
            case "remove":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            case "link":
                path.symlink_to(workspace / "no/such/place")

    for _ in range(80):
        for _ in range(rng.randint(1, 5)):
            try:
                change()
            except OSError:
                continue
        found.update()
        walked = {os.path.join(top, "key") for top, _, files in os.walk(workspace) if "key" in files}
        now = {os.path.relpath(path, workspace): os.path.isfile(path) and open_text(path) for path in walked}
        assert found.files.keys() == now.keys()
        assert {path for path, _ in now.items() ^ contents.items()} <= found.changed
        found.changed.clear()
        contents = now
    found.close()


def open_text(path):
    with open(path) as file:
        return file.read()


def test_a_link_is_followed_only_within_the_workspace(workspace, tmp_path):
    (tmp_path / "outside").write_text("outside")
    (workspace / "inside").write_text("inside")
    for name, target in {"in": "inside", "out": tmp_path / "outside", "up": tmp_path}.items():
        (workspace / name).symlink_to(target)
    assert open_text(open_inside(workspace, "in")) == "inside"
    for name in ("out", "up/outside"):
        with pytest.raises(OSError, match="out of the workspace"):
            open_inside(workspace, name)

"""The search for secret files follows the workspace as it changes, with the kernel's hints and without."""

import os
import random
import shutil

import pytest

from bashward import BashTool
from bashward.files import search
from bashward.files.search import FileSearch


@pytest.mark.parametrize("follow", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_it_agrees_with_a_walk_after_any_changes(workspace, monkeypatch, follow, seed):
    monkeypatch.setattr(search, "_PAUSE", 0)
    rng = random.Random(seed)
    monkeypatch.setattr(search, "_RECENT_CHANGES", 20)
    # Each search, with what the files held at its last update. They come and go, and some fall far behind.
    searches = {}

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
        if len(searches) < 3:
            searches[FileSearch(workspace, lambda path: path.endswith("key"), follow=follow)] = {}
        (found := rng.choice([*searches])).update()
        walked = {os.path.join(top, "key") for top, _, files in os.walk(workspace) if "key" in files}
        now = {os.path.relpath(path, workspace): os.path.isfile(path) and open_text(path) for path in walked}
        assert found.files.keys() == now.keys()
        assert {path for path, _ in now.items() ^ searches[found].items()} <= found.changed
        found.changed.clear()
        searches[found] = now
        if rng.random() < 0.1:
            found.close()
            del searches[found]
    for found in searches:
        found.close()


def test_the_tools_of_a_workspace_list_each_folder_once(workspace, monkeypatch):
    (workspace / "src/deep").mkdir(parents=True)
    listed, open_to_list = [], search.open_to_list
    monkeypatch.setattr(search, "_CLOCK_TICK_NS", 0)
    monkeypatch.setattr(search, "open_to_list", lambda path: listed.append(path) or open_to_list(path))
    with BashTool(workspace) as first, BashTool(workspace) as second:
        assert (first.run("true").exit_code, second.run("true").exit_code) == (0, 0)
    assert listed.count(workspace / "src/deep") == 1
    assert workspace not in [top for _, top in search._listings]


def open_text(path):
    with open(path) as file:
        return file.read()

"""One inotify instance serves every listener of a process."""

import os
from pathlib import Path

import pytest

from bashward.files import watcher as module
from bashward.files.watcher import Watcher


@pytest.fixture
def watching():
    watchers = []

    def watch(folder, path=""):
        watchers.append(watcher := Watcher())
        assert watcher.hints() is None
        watcher.watch(folder, path)
        watcher.seen()
        return watcher

    yield watch
    for watcher in watchers:
        watcher.close()


def instances():
    return sum("inotify" in os.path.realpath(path) for path in Path("/proc/self/fd").iterdir())


def test_listeners_share_an_instance_and_each_hears_everything(watching, workspace):
    first = watching(workspace)
    count = instances()
    second, third = watching(workspace, "under"), watching(workspace)
    third.close()
    (workspace / "a").touch()
    (workspace / "d").mkdir()
    assert (first.hints(), second.hints()) == ({"a": False, "d": True}, {"under/a": False, "under/d": True})
    assert instances() == count


def test_a_change_during_a_scan_is_kept_though_another_listener_read_it(watching, workspace):
    first, second = watching(workspace), watching(workspace)
    (workspace / "a").touch()
    assert first.hints() == first.hints() == {"a": False}
    (workspace / "b").touch()
    second.hints()
    first.seen()
    assert first.hints() == {"b": False}


def test_a_file_system_that_changes_unseen_has_no_hints(watching):
    assert watching(Path("/proc")).hints() is None


def test_beyond_its_share_of_watches_only_that_listener_scans(watching, workspace, tmp_path, monkeypatch):
    first = watching(workspace)
    monkeypatch.setattr(module, "_most_watches", lambda: 0)
    assert (watching(tmp_path).hints(), first.hints()) == (None, {})

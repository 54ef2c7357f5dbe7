"""Measuring folders, against `du` and on trees that trip simple walks."""

import os
import subprocess
import time

import pytest

from bashward.guards.limits import walk
from bashward.guards.limits.disk_meter import DiskMeter
from bashward.guards.limits.walk import TooMany, Walk

MB = 1 << 20


def total(*roots):
    return Walk(0).measure(map(str, roots)).total


def growth(meter):
    deadline = time.monotonic() + 60
    while (measured := meter.measure(urgent=True)) is None:
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return measured


def let_the_file_clock_tick():
    time.sleep(0.02)


def test_it_agrees_with_du_on_links_and_holes(workspace, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/large").write_bytes(bytes(4 * MB))
    script = """mkdir -p a/b c; head -c 2M /dev/zero >a/b/file; ln a/b/file c/link; truncate -s 1G c/holes
        ln -s ../outside out; ln -s . loop; mkfifo pipe; echo x >$'odd\\n\\377'; du -sB1 ."""
    du = int(subprocess.check_output(["bash", "-ec", script], cwd=workspace).split()[0])
    assert du < 3 * MB
    assert total(workspace) == pytest.approx(du, abs=4096)


def test_empty_files_count_for_something(workspace):
    for number in range(100):
        (workspace / str(number)).touch()
    assert total(workspace) >= 100 * 512


def test_a_tree_deeper_than_any_path_is_measured(workspace):
    folder = os.open(workspace, os.O_RDONLY)
    for _ in range(1500):
        os.mkdir("deep", dir_fd=folder)
        folder, parent = os.open("deep", os.O_RDONLY, dir_fd=folder), folder
        os.close(parent)
    with open(os.open("file", os.O_WRONLY | os.O_CREAT, dir_fd=folder), "wb") as file:
        file.write(bytes(16 * MB))
    os.close(folder)
    try:
        assert total(workspace) >= 16 * MB
    finally:
        subprocess.run(["rm", "-r", workspace / "deep"], check=True)


def test_a_folder_moved_away_mid_walk_does_not_lead_it_outside(workspace, tmp_path, monkeypatch):
    for name in "ab":
        (workspace / name / "inner/last").mkdir(parents=True)
        (workspace / name / "file").write_bytes(bytes(MB))
        (tmp_path / name).mkdir()
        (tmp_path / name / "large").write_bytes(bytes(8 * MB))
    climb = walk._climb

    def move_and_climb(folder, trail):
        if len(trail) == 1 and not (tmp_path / "moved").exists():
            os.rename(os.readlink(f"/proc/self/fd/{folder}"), tmp_path / "moved")
        return climb(folder, trail)

    monkeypatch.setattr(walk, "_climb", move_and_climb)
    assert 2 * MB <= total(workspace) < 3 * MB


def test_giving_up_on_a_large_tree_leaves_no_descriptor(workspace):
    (workspace / "a/b/c/d").mkdir(parents=True)
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(TooMany):
        Walk(0, most_entries=2).measure([str(workspace)])
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("files", [0, 1200], ids=["in the thread", "in a process"])
def test_what_is_written_before_the_first_walk_is_growth_and_a_renamed_file_is_not(workspace, files):
    for number in range(files):
        (workspace / str(number)).touch()
    (workspace / "old").write_bytes(bytes(8 * MB))
    meter = DiskMeter([workspace])
    let_the_file_clock_tick()
    (workspace / "old").rename(workspace / "renamed")
    (workspace / "renamed").touch()
    (workspace / "new").write_bytes(bytes(2 * MB))
    assert growth(meter) == pytest.approx(2 * MB, abs=MB / 8)
    (workspace / "renamed").unlink()
    assert growth(meter) == pytest.approx(-6 * MB, abs=MB / 8)


@pytest.mark.parametrize("mode", [0o000, 0o300, 0o400])
def test_an_unreadable_folder_hides_nothing(workspace, mode):
    meter = DiskMeter([workspace])
    growth(meter)
    (workspace / "closed/inner").mkdir(parents=True)
    (workspace / "closed/inner/file").write_bytes(bytes(2 * MB))
    (workspace / "closed").chmod(mode)
    try:
        assert growth(meter) == pytest.approx(2 * MB, abs=MB / 8)
    finally:
        (workspace / "closed").chmod(0o700)


def test_a_folder_inside_another_counts_once(workspace):
    (workspace / "inner").mkdir()
    meter = DiskMeter([workspace, workspace / "inner", workspace / "absent", workspace])
    growth(meter)
    (workspace / "inner/file").write_bytes(bytes(MB))
    assert growth(meter) == MB

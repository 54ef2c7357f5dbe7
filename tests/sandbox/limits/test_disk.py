"""The disk limit, in a real sandbox. Every load is bounded, should the limit fail."""

import os

import pytest

from bashward.local.limits.procfs import Procfs
from bashward.workspace.usage.meter import DiskMeter
from bashward.workspace.usage.walk import Walk
from tests.support.waiting import eventually

MB = 1 << 20
NOTICE = "disk limit of 20M passed"


def filling(folder, write="head -c 5M /dev/zero >"):
    return f"for i in {{1..12}}; do {write}{folder}/part$i; sleep 0.1; done; sleep 30"


def after(signal, *megabytes):
    """Waits for a file of that name, then writes one file of each size."""
    writes = (f"head -c {size}M /dev/zero >{signal}{number}" for number, size in enumerate(megabytes))
    return f"until [ -e {signal} ]; do sleep 0.02; done; {'; '.join(writes)}"


@pytest.fixture
def bash(limited):
    return limited(disk="20M")


@pytest.mark.parametrize(
    "command", ["head -c 60M /dev/zero >big", "fallocate -l 60M big", "printf '%30000000s' x >big"]
)
def test_one_file_cannot_pass_the_limit_at_all(bash, workspace, command):
    bash.run("v=7")
    result = bash.run(command)
    assert result.exit_code
    assert "disk limit of 20M" in result.content
    assert (workspace / "big").stat().st_size <= 20 * MB
    assert bash.run("rm big && echo v$v").output == "v7\n"


@pytest.mark.parametrize("folder", [".", "/tmp", "~"])
def test_many_files_end_the_command_and_can_be_removed(bash, folder):
    bash.run("v=7; sleep 100 &")
    result = bash.run(filling(folder))
    assert result.exit_code == 137
    assert NOTICE in result.content
    cleaned = bash.run(f"sleep 0.2; rm {folder}/part* && kill -0 $! && echo v$v")
    assert (cleaned.exit_code, cleaned.output) == (0, "v7\n")
    assert bash.run(f"head -c 15M /dev/zero >{folder}/again && sleep 0.1").exit_code == 0


def test_a_quick_command_hears_of_the_limit_itself(limited, workspace, monkeypatch):
    # A disk of its own, since what other tests delete would hide the growth until a routine walk.
    monkeypatch.setattr(DiskMeter, "_free", lambda meter: [-Walk(0).measure([str(workspace)]).total])
    bash = limited(disk="20M")
    bash.run("sleep 0.1")
    result = bash.run("fallocate -l 15M a; fallocate -l 15M b")
    assert NOTICE in result.content
    assert bash.run("sleep 0.1; rm a b; echo clean").content == "clean\n"


def test_a_writer_that_never_pauses_is_told_once(bash):
    result = bash.run("for i in {1..20}; do head -c 5M /dev/zero >part$i; done; sleep 30")
    assert result.content.count(NOTICE) == 1


def test_writing_on_after_the_limit_is_ended_too(bash):
    bash.run(filling("."))
    assert bash.run(filling("/tmp")).exit_code == 137


@pytest.mark.parametrize("write", ["head -c 5M /dev/zero >", "fallocate -l 5M "])
def test_a_background_job_is_ended_between_calls(bash, workspace, write):
    job = f"for i in {{1..60}}; do {write}part$i; sleep 0.1; done"
    bash.run(f"mkfifo held; (exec 3<>held; touch ready; {job}; touch finished) &")
    eventually((workspace / "ready").exists)

    def ended():
        try:
            os.close(os.open(workspace / "held", os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return True
        return False

    eventually(ended)
    assert not (workspace / "finished").exists()
    result = bash.run("rm part*")
    assert result.exit_code == 0
    assert "1 background job was killed" in result.content


def test_a_background_writer_is_ended_in_place_of_the_running_command(bash):
    writer = "for i in {1..12}; do head -c 5M /dev/zero >part$i; sleep 0.1; done; sleep 30"
    bash.run(f"sleep 100 & idle=$!; (until [ -e go ]; do sleep 0.02; done; {writer}) &")
    result = bash.run("touch go; wait $!; echo status $?; kill -0 $idle")
    assert (result.exit_code, "status 137" in result.output, NOTICE in result.content) == (0, True, True)


def test_the_last_writes_of_a_killed_job_are_not_laid_on_the_running_command(bash, workspace, monkeypatch):
    kill = Procfs.kill

    def kill_late(procfs, pid):
        (workspace / "doomed").touch()
        eventually((workspace / "wrote").exists)
        kill(procfs, pid)

    monkeypatch.setattr(Procfs, "kill", kill_late)
    bash.run(f"({after('go', 12, 12)}; {after('doomed', 5)}; touch wrote; sleep 30) &")
    result = bash.run("touch go; wait $!; echo status $?; sleep 0.5")
    assert (result.exit_code, "status 137" in result.output, NOTICE in result.content) == (0, True, True)


def test_a_job_that_writes_behind_a_walk_is_still_the_one_ended(bash, workspace, monkeypatch):
    deleted_files = Procfs.deleted_files

    def dawdle(*arguments):
        if (workspace / "go0").exists():
            (workspace / "walked").touch()
            eventually((workspace / "wrote").exists)
        return deleted_files(*arguments)

    monkeypatch.setattr(Procfs, "deleted_files", dawdle)
    bash.run(f"({after('go', 1)}; {after('walked', 12, 12)}; touch wrote; sleep 30) &")
    result = bash.run("touch go; wait $!; echo status $?")
    assert (result.exit_code, "status 137" in result.output, NOTICE in result.content) == (0, True, True)


def test_the_last_writes_of_a_stopped_command_are_not_laid_on_the_clean_up(bash, workspace, monkeypatch):
    monkeypatch.setattr(DiskMeter, "_free", lambda meter: [0])  # as if others freed as much as is written
    assert bash.run(filling(".")).exit_code == 137
    (workspace / "late").write_bytes(bytes(5 * MB))
    result = bash.run("sleep 2; rm part* late")
    assert (result.exit_code, NOTICE in result.content) == (0, True)


def test_a_writer_that_ends_by_itself_is_not_called_a_killed_job(bash, workspace, monkeypatch):
    tag = Procfs.tag

    def tag_late(procfs, pid):
        if (workspace / "writer").read_text() == f"{pid}\n":
            (workspace / "leave").touch()
            eventually((workspace / "left").exists)
        return tag(procfs, pid)

    monkeypatch.setattr(Procfs, "tag", tag_late)
    writer = f"echo $BASHPID >writer; {after('writer', 12, 12)}; {after('leave', 0)}"
    result = bash.run(f"({writer}); touch left; sleep 3")
    assert (result.exit_code, NOTICE in result.content) == (137, True)
    assert "background" not in result.content


def test_deleted_files_that_are_still_open_count(bash):
    result = bash.run(
        "(for i in {1..12}; do exec {f}>x; rm x; head -c 5M /dev/zero >&$f; sleep 0.1; done; sleep 30)"
    )
    assert result.exit_code == 137
    assert NOTICE in result.content


def test_files_in_an_unreadable_folder_count(bash):
    result = bash.run(f"mkdir -m 300 closed; {filling('closed')}")
    assert result.exit_code == 137
    assert NOTICE in result.content
    assert bash.run("chmod 700 closed && rm -r closed").exit_code == 0


def test_a_large_workspace_is_watched_too(limited, workspace):
    for number in range(1500):
        (workspace / f"old{number}").touch()
    result = limited(disk="20M").run(filling("."))
    assert result.exit_code == 137
    assert NOTICE in result.content


def test_old_files_links_holes_and_rewriting_are_not_growth(limited, workspace):
    (workspace / "old").write_bytes(bytes(50 * MB))
    command = """mv old renamed; for i in {1..6}; do
        head -c 10M /dev/zero >same; ln same link$i; truncate -s 19M holes$i; sleep 0.2; done; echo done"""
    assert limited(disk="20M").run(command).content == "done\n"


def test_what_others_write_on_the_same_disk_is_not_growth(bash, tmp_path):
    bash.run("true")
    (tmp_path / "elsewhere").write_bytes(bytes(50 * MB))
    assert bash.run("sleep 0.2; echo done").content == "done\n"


def test_what_the_user_adds_between_calls_ends_no_command(bash, workspace):
    bash.run("sleep 0.1")
    # More than other tests free on the same disk meanwhile, which would hide it until the call has begun.
    (workspace / "dataset").write_bytes(bytes(200 * MB))
    result = bash.run("sleep 0.3; echo done")
    assert (result.exit_code, result.output) == (0, "done\n")

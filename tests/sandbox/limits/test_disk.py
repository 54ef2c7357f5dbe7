"""The disk limit, in a real sandbox. Every load is bounded, should the limit fail."""

import os

import pytest

from bashward.guards.limits.disk_meter import DiskMeter
from bashward.guards.limits.walk import Walk
from tests.support.waiting import eventually

MB = 1 << 20
NOTICE = "disk limit of 20M passed"


def filling(folder, write="head -c 5M /dev/zero >"):
    return f"for i in {{1..12}}; do {write}{folder}/part$i; sleep 0.1; done; sleep 30"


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
    assert "so every job was killed" in result.content


def test_a_job_that_writes_on_is_killed_after_the_running_command(bash):
    writer = "for i in {1..60}; do head -c 5M /dev/zero >part$i; sleep 0.1; done; sleep 30"
    bash.run(f"(until [ -e go ]; do sleep 0.02; done; {writer}) & job=$!")
    result = bash.run("touch go; sleep 30")
    assert (result.exit_code, NOTICE in result.content) == (137, True)
    # The job may write on before that result is complete.
    if "so every job was killed" not in result.content:
        eventually(lambda: "so every job was killed" in bash.run("true").content)
    assert bash.run("wait $job").exit_code == 137


def test_the_last_writes_of_a_fast_command_kill_no_job(bash):
    bash.run("sleep 100 & idle=$!")
    assert bash.run("for i in {1..40}; do head -c 5M /dev/zero >part$i; done; sleep 30").exit_code == 137
    assert bash.run("sleep 0.2; kill -0 $idle && rm part*").exit_code == 0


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

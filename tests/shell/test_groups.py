"""Process groups are as at a terminal."""

import pytest

from tests.support.backends import until
from tests.support.timeouts import await_in_sandbox

on_one = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
# A child of a bash with an EXIT trap can lose a SIGTERM that comes between its fork and its exec.
SLEEPER = "sleep 400 & until [[ $(ps -o comm= $!) == sleep ]]; do :; done"


def test_kill_ends_a_whole_job_and_a_script_only_its_own(shell):
    shell.run("sh -c 'sleep 400 & echo $! >pid; wait' & older=$!")
    until(shell, "[ -s pid ]")
    shell.run(f"cat >dev.sh <<'E'\ntrap 'kill 0' EXIT; {SLEEPER}; echo $! >own\nE\nbash dev.sh")
    until(shell, "! ps -o stat= $(<own) | grep -qv Z")
    assert shell.run("kill -0 $older $(<pid) && kill %1").exit_code == 0
    until(shell, "! ps -o stat= $(<pid) | grep -qv Z")


@on_one
@pytest.mark.parametrize("kill", ["kill 0", "kill -9 0", "kill -- -$$", "trap - TERM; kill -s TERM 0"])
def test_in_a_call_kill_0_means_the_jobs_of_that_call(shell, kill):
    shell.run("sleep 300 & older=$!")
    assert shell.run(f"trap '{kill}' EXIT; {SLEEPER}; own=$!").notices == ()
    assert shell.run("wait $own; echo $(($? > 128)); kill -0 $older; type -t kill").output.endswith(
        "1\nbuiltin\n"
    )


@on_one
def test_a_command_that_dies_of_sigint_ends_the_text_and_not_the_shell(shell):
    pid = shell.run("echo $$").output
    assert shell.run("sh -c 'kill -INT $$'; echo never").content == "[exit code 130]"
    assert shell.run("echo $$").content == pid


@on_one
def test_what_job_control_would_break_still_works(shell):
    text = "setsid sleep 400 & until [[ $(ps -o comm= $!) == sleep ]]; do :; done; setsid false"
    assert shell.run(text).content == "[exit code 1]"
    assert "m" in shell.run("echo $-").output
    shell.run("shopt -s lastpipe")
    assert shell.run("echo a | read x; echo $x").content == "a\n"


@on_one
def test_a_job_that_was_killed_is_not_reported_in_the_next_call(shell):
    job = shell.run(f"{SLEEPER}; job=$!; echo $job").output.strip()
    await_in_sandbox(shell, f"touch killed; ! kill {job}")
    assert shell.run("ls\nwait $job").content == "killed\n[exit code 143]"

"""The limits on processes and CPU, with a cgroup and without. Every load is bounded."""

import os
from types import SimpleNamespace

import pytest

from bashward import Status
from bashward.errors import ConfigError
from bashward.guards.limits import limiter
from bashward.guards.limits.processes import ProcessLimit
from bashward.guards.limits.watcher import CallTracker

NOTICE = "process limit of 20 reached"
START = """
import subprocess, threading, time
started = 0
try:
    for _ in range(100):
        {}
        started += 1
except (OSError, RuntimeError):
    time.sleep(0.3)
print(started)
"""
CHILDREN = "/usr/bin/python3 -c '{}'".format(START.format('subprocess.Popen(["sleep", "100"])'))
THREADS = "/usr/bin/python3 -c '{}'".format(
    START.format("threading.Thread(target=time.sleep, args=(100,), daemon=True).start()")
)


@pytest.mark.parametrize("command", [CHILDREN, THREADS], ids=["children", "threads"])
def test_a_command_that_copes_with_the_limit_goes_on_and_is_told(means, limited, command):
    result = limited(processes=20).run(command)
    assert result.exit_code == 0
    assert int(result.output) in (17, 18)
    assert NOTICE in result.content


def test_a_command_that_keeps_trying_is_ended_with_its_processes(means, limited):
    bash = limited(processes=20)
    bash.run("v=7; sleep 100 & older=$!")
    result = bash.run("for i in {1..60}; do sleep 100 & done; wait")
    assert result.exit_code == 137
    assert (NOTICE in result.content, result.status) == (True, Status.EXITED), result.content
    assert bash.run("kill -0 %1 $older && echo v$v | cat").output.endswith("v7\n")
    assert int(bash.run(CHILDREN).output) == 17  # the limit is back where it was


@pytest.mark.anyio
@pytest.mark.parametrize(("refusals", "stopped"), [([1, 2, 2], False), ([1, 1, 2], True), ([1, 2, 3], True)])
async def test_one_attempt_that_two_looks_see_is_not_a_command_that_keeps_trying(refusals, stopped):
    calls = CallTracker(print)
    limit = ProcessLimit(20, SimpleNamespace(refused_forks=iter(refusals).__next__), None, calls)
    calls.begin(0)
    for second in 1, 2, 3:
        limit.poll([], [], second)
    assert (calls.stopped_call == calls.sequence) is stopped


def test_a_branching_command_is_ended(means, limited):
    bash = limited(processes=20)
    result = bash.run("f() { (($1)) || exec sleep 100; f $(($1 - 1)) | f $(($1 - 1)); }; f 6")
    assert NOTICE in result.content
    assert bash.run("echo ok | cat").output.endswith("ok\n")


def test_jobs_that_fill_the_sandbox_can_be_cleared(means, limited):
    bash = limited(processes=20)
    assert NOTICE in bash.run(f"v=7; {CHILDREN}; sleep 100 &").content
    assert bash.run("echo v$v").output.endswith("v7\n")
    assert not bash.restart().is_error
    assert bash.run("echo ok | cat").output == "ok\n"


def test_a_command_cannot_lift_its_limits(means, limited):
    bash = limited(processes=20, disk="20M")
    assert "Operation not permitted" in bash.run("ulimit -f unlimited").output
    command = f"ulimit -u 1000 2>/dev/null; {CHILDREN}"
    assert int(bash.run(command).output) < 20


def test_on_an_old_kernel_the_newest_processes_are_killed(limited, monkeypatch):
    monkeypatch.setattr(limiter, "find_cgroup_parents", list)
    monkeypatch.setattr(limiter, "_counts_processes_by_sandbox", lambda: False)
    bash = limited(processes=20)
    result = bash.run("for i in {1..60}; do sleep 100 & done; wait $!")
    assert result.exit_code == 137
    assert NOTICE in result.content


@pytest.mark.root
def test_a_cgroup_holds_cpu_time_to_a_share(limited):
    spin = """
import time
wall, cpu = time.monotonic(), time.process_time()
while time.process_time() < cpu + 0.2: pass
print(time.monotonic() - wall)"""
    assert float(limited(cpus=0.2).run(f"/usr/bin/python3 -c '{spin}'").output) > 0.7


def test_without_a_cgroup_commands_are_kept_to_whole_cores(limited, monkeypatch):
    monkeypatch.setattr(limiter, "find_cgroup_parents", list)
    assert limited(cpus=1.5).run("nproc").content == "1\n"
    assert limited(cpus=9999).run("nproc").content == f"{len(os.sched_getaffinity(0))}\n"
    with pytest.raises(ConfigError, match=r"limits.cpus = 0.5 cannot be enforced"):
        limited(cpus=0.5)

"""What the limiter holds while a sandbox lives, and what it leaves."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bashward.config import Config
from bashward.errors import BashwardWarning
from bashward.guards.limits import Limiter, limiter
from bashward.guards.limits.hierarchy import CgroupParent, find_cgroup_parents
from bashward.guards.limits.monitor import LimitMonitor
from bashward.guards.limits.procfs import SandboxProcesses
from bashward.guards.limits.watcher import shared_watcher
from bashward.sandbox import SandboxSpec
from tests.support.waiting import eventually


def groups_of(pid):
    return [path for home in find_cgroup_parents() for path in home.directory.glob(f"bashward-*-{pid}-*-*")]


def test_doctor_learns_which_limits_are_hard(means, workspace):
    guards = Limiter(SandboxSpec(Config(limits={"cpus": 1}), workspace, (), print)).guards()
    strength = "hard" if means == "cgroup" else "soft"
    cpu = "hard" if os.cpu_count() == 1 else strength
    assert {guard.name: guard.strength for guard in guards} == {
        "memory": strength,
        "cpu": cpu,
        "processes": "hard",
        "disk": "soft",
    }


def test_an_idle_sandbox_is_not_looked_at(means, limited):
    bash = limited()
    bash.run("sleep 0.05")
    watcher = shared_watcher()
    eventually(lambda: watcher._wakes_at == float("inf"))


def test_a_command_that_cannot_be_watched_is_ended(limited, monkeypatch):
    def fail(self, now):
        raise OSError("Too many open files")

    bash = limited()
    monkeypatch.setattr(LimitMonitor, "_look", fail)
    result = bash.run("sleep 30")
    assert result.exit_code == 137
    assert "the limits cannot be watched: Too many open files" in result.content


def test_the_hosts_own_processes_are_never_taken_for_a_sandbox():
    with pytest.raises(OSError, match=r"shares the host's processes|Permission denied"):
        SandboxProcesses(os.getpid(), (), namespace=True)


def test_a_cgroup_that_cannot_be_made_is_one_warning_and_watching_stands_in(limited, monkeypatch, tmp_path):
    monkeypatch.setattr(
        limiter, "find_cgroup_parents", lambda: [CgroupParent("v1", tmp_path / "absent", frozenset({"pids"}))]
    )
    with pytest.warns(BashwardWarning, match="no cgroup for pids") as caught:
        bash = limited(processes=30)
    assert len(caught) == 1
    assert bash.run("ulimit -u").content == "31\n"


@pytest.mark.root
def test_a_sandbox_started_outside_its_cgroups_is_moved_into_them(limited, monkeypatch):
    monkeypatch.setattr(Limiter, "wrap", lambda self, argv: list(argv))
    assert "memory limit" in limited(memory="32M").run("python3 -c 'b\"x\" * (200 << 20)'").content


@pytest.mark.root
def test_cgroups_go_with_their_sandbox(limited):
    before = groups_of(os.getpid())
    bash = limited()
    bash.run("setsid sleep 100 &")
    assert len(groups_of(os.getpid())) == len(before) + len(find_cgroup_parents())
    bash.close()
    assert groups_of(os.getpid()) == before


@pytest.mark.root
def test_a_killed_hosts_cgroups_go_at_the_next_start_and_a_live_ones_stay(limited, workspace):
    program = "import bashward, sys\nwith bashward.BashTool(sys.argv[1]): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program, workspace], stdin=-1, stdout=-1) as host:
        host.stdout.readline()
        limited()
        groups = groups_of(host.pid)
        assert len(groups) == len(find_cgroup_parents())
        host.kill()

    def is_empty(group):
        try:
            return not Path(group, "cgroup.procs").read_text()
        except OSError:
            return True

    eventually(lambda: all(map(is_empty, groups)))
    limited()
    assert groups_of(host.pid) == []

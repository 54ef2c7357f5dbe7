"""Finding, naming and clearing cgroups. The files' text is as the kernel gives it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from bashward.config import Config
from bashward.errors import ConfigError
from bashward.guards.limits.cgroup import remove_stale
from bashward.guards.limits.hierarchy import parse_mounts

V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "36 27 0:32 / /sys/fs/cgroup rw - tmpfs tmpfs rw,mode=755\n"
    "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "38 36 0:34 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "40 36 0:36 /docker/abc /sys/fs/cgroup/my\\040memory rw master:1 - cgroup cgroup rw,memory\n"
)


@pytest.mark.parametrize(
    ("mountinfo", "membership", "own"),
    [
        (V2, "0::/user.slice/a:b.scope\n", {"": "user.slice/a:b.scope"}),
        (V2, "0::/../outside.scope\n", {}),
        (
            V1,
            "2:cpu,cpuacct:/a\n1:memory:/docker/abc/b\n0::/\n",
            {"cpu,cpuacct": "cpu,cpuacct/a", "memory": "my memory/b"},
        ),
        (V1, "1:memory:/docker/other\n3:pids:/\n", {}),
    ],
)
def test_each_hierarchy_is_found_apart(mountinfo, membership, own):
    found = {",".join(sorted(mount.controllers)): mount.own for mount in parse_mounts(mountinfo, membership)}
    assert found == {name: Path("/sys/fs/cgroup", path) for name, path in own.items()}


def test_only_the_groups_of_dead_hosts_are_cleared(tmp_path):
    program = "from bashward.guards.limits.cgroup import _owner; print(_owner(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=-1, stdout=-1, text=True) as host:
        live = host.stdout.readline().strip()
        _, namespace, pid, born, _ = live.split("-")
        kept = {f"{live}0", "bashward.host", "bashward-of-someone", "bashward-1-7-7-0"}
        for name in (*kept, f"bashward-{namespace}-{pid}-{int(born) - 1}-0", "bashward-1-8-8-0"):
            (tmp_path / name).mkdir()
        os.utime(tmp_path / "bashward-1-8-8-0", (0, 0))
        remove_stale(tmp_path)
        assert set(os.listdir(tmp_path)) == kept
        host.kill()
        os.waitid(os.P_PID, host.pid, os.WEXITED | os.WNOWAIT)
        remove_stale(tmp_path)
        assert set(os.listdir(tmp_path)) == kept - {f"{live}0"}


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("memory", 512, 'at least "8M", with its unit'),
        ("disk", "10", 'at least "64K", with its unit'),
        ("disk", "9999999T", "0 for no limit"),
        ("cpus", 0, "0.01"),
        ("processes", True, "a number"),
        ("processes", 10**9, "4000000"),
    ],
)
def test_a_limit_that_nothing_could_run_within_or_the_kernel_hold_is_refused(key, value, advice):
    with pytest.raises(ConfigError, match=f"limits.{key}: .*{advice}"):
        Config(limits={key: value})

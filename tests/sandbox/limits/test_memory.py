"""The memory limit, with a cgroup and without. Every load is bounded, should the limit fail."""

import pytest

from bashward.guards.limits.memory import MemoryLimit

pytestmark = pytest.mark.usefixtures("means")

HOG = """python3 -c 'import time; x = b"x" * (300 << 20); time.sleep(30)'"""
NOTICE = "memory limit of 64M reached"


def test_the_hog_dies_and_the_shell_and_an_older_job_live(limited):
    bash = limited(memory="64M")
    bash.run("v=7; sleep 100 & sleep 0.1")
    result = bash.run(HOG)
    assert result.exit_code == 137
    assert NOTICE in result.content
    assert bash.run("kill -0 $! && echo v$v").content == "v7\n"


def test_many_small_children_go_before_the_shell(limited):
    bash = limited(memory="32M")
    bash.run("v=7")
    # Each holds less than the shell does.
    result = bash.run("for i in {1..200}; do dd if=/dev/zero bs=900K count=1 | sleep 30 & done; wait")
    assert result.exit_code == 137
    assert "memory limit of 32M reached" in result.content
    assert bash.run("echo v$v").output.strip() == "v7"


def test_a_background_hog_is_killed_and_the_running_command_is_not(limited):
    bash = limited(memory="64M")
    bash.run(f"(until [ -e go ]; do sleep 0.02; done; exec {HOG}) &")
    result = bash.run("touch go; wait $!; echo status $?")
    assert (result.exit_code, "status 137" in result.output, NOTICE in result.content) == (0, True, True)


def test_a_shell_that_is_the_hog_is_replaced(limited):
    bash = limited(memory="64M")
    result = bash.run("x=$(head -c 200M /dev/zero | tr '\\0' x); sleep 30")
    assert NOTICE in result.content
    assert bash.run("echo ${#x}").output.strip() == "0"


def test_a_full_dev_shm_leaves_room_to_clean_up(limited):
    bash = limited(memory="64M")
    assert "memory" not in bash.run("echo x >/dev/full").content
    full = bash.run("head -c 200M /dev/zero >/dev/shm/fill")
    assert "No space left" in full.output
    assert "/dev/shm is full: it holds 32M, half the memory limit of 64M" in full.notices
    hog = """python3 -c 'import sys, time; x = b"x" * (40 << 20); time.sleep(int(sys.argv[1]))'"""
    assert NOTICE in bash.run(f"{hog} 30").content
    assert bash.run(f"rm /dev/shm/fill && {hog} 0").exit_code == 0


def test_shared_pages_reserved_addresses_and_the_file_cache_do_not_count(limited):
    program = """
import mmap, os, time
shared, reserved = b"x" * (30 << 20), mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
for _ in range(5):
    if not os.fork():
        time.sleep(0.3)
        os._exit(0)
print(sum(os.wait()[1] for _ in range(5)))"""
    bash = limited(memory="64M")
    assert bash.run(f"python3 -c '{program}' && head -c 100M /dev/zero >f && rm f").content == "0\n"


def test_a_shell_starts_even_if_the_kernel_refuses_its_rank(limited, monkeypatch):
    make = MemoryLimit.__init__

    def with_a_refused_rank(self, *arguments):
        make(self, *arguments)
        self.shell_rank = -1000

    monkeypatch.setattr(MemoryLimit, "__init__", with_a_refused_rank)
    assert limited().run("echo on").content == "on\n"


def test_zero_is_no_limit(limited):
    bash = limited(memory=0, disk=0)
    assert bash.run("ulimit -f; python3 -c 'b\"x\" * (20 << 20)'").content == "unlimited\n"
    assert "2 CPUs and 512 processes and threads." in bash.system_prompt()

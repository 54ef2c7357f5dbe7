"""The host's side needs nothing that only Linux has. There is no Mac here, so we take those things away."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.container import merged

NOT_LINUX = """
import asyncio, ctypes, fcntl, os, resource, select, selectors, signal, socket, sys, sysconfig, time

for module, names in {
    os: "O_PATH O_TMPFILE O_DIRECT O_NOATIME pidfd_open sched_getaffinity sched_setaffinity memfd_create "
    "getxattr setxattr listxattr pipe2 eventfd splice unshare setns copy_file_range posix_fallocate "
    "posix_fadvise fdatasync getrandom getresuid setresuid waitid",
    select: "epoll", selectors: "EpollSelector", signal: "SIGRTMIN SIGRTMAX pidfd_send_signal sigtimedwait",
    socket: "AF_NETLINK SO_PEERCRED SOCK_CLOEXEC TCP_KEEPIDLE", time: "CLOCK_BOOTTIME",
    fcntl: "F_SETPIPE_SZ F_GETPIPE_SZ F_OFD_SETLK", resource: "prlimit",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
selectors.DefaultSelector = selectors.PollSelector
sysconfig.get_config_vars()
sys.modules["pyseccomp"] = None
sys.platform = "darwin"


def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.mkdir"):
        if str(arguments[0]).startswith(("/proc", "/sys", "/dev/shm")):
            raise FileNotFoundError(2, "No such file or directory", arguments[0])
    elif event == "ctypes.dlsym" and arguments[1] in ("statx", "unshare", "setns", "prctl", "syscall"):
        raise AttributeError(arguments[1])


sys.addaudithook(refuse)
"""

SESSION = """
import json, pathlib
from bashward import BashTool, Config

with BashTool("workspace", config=Config(**json.loads(sys.argv[1]))) as bash:
    assert bash.run("v=7; stat -fc %T /tmp").output == "tmpfs\\n"
    assert bash.run("sleep 99", timeout=0.2).timed_out
    assert bash.run("echo $v; grep -c Tester $GIT_CONFIG_SYSTEM").output == "7\\n1\\n"
    bash.run("seq 100000")
    bash.restart()
    assert bash.upload(".gitconfig", "/tmp/in") == {}
    assert bash.run('grep -rhx 50000 "$BASHWARD_OUTPUT" >>/tmp/in').exit_code == 0
    assert bash.download("/tmp/in", "out") == {}
assert pathlib.Path("out").read_text().endswith("Tester\\n50000\\n")
"""


def test_the_library_and_the_command_import():
    code = "import bashward, bashward.cli, bashward.backends.container; bashward.BashTool"
    subprocess.run([sys.executable, "-c", NOT_LINUX + code], check=True)


@pytest.mark.container
def test_a_whole_session_works_with_the_engine_that_docker_host_names(container_settings, workspace):
    home = workspace.parent
    (home / ".gitconfig").write_text("[user]\nname = Tester\n")
    settings = merged(container_settings, {})
    variables = {"DOCKER_HOST": settings.pop("container")["host"], "HOME": str(home)}
    argv = [sys.executable, "-W", "error", "-c", NOT_LINUX + SESSION, json.dumps(settings)]
    done = subprocess.run(argv, cwd=home, env=os.environ | variables, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")

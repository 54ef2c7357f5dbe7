"""Starts `bashward` as a fork of a process that has loaded the SDK, which saves seconds each time.

Each run still is a process of its own, with the test's environment and folder. It ends as Python does.
"""

import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.support.model_server import ModelServer, bash, reply


class Launcher:
    """One run at a time. Make it while `offline`, since its forks inherit the guard."""

    def __init__(self):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._parent = subprocess.Popen(
                [sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], stdin=theirs
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._channel.close()
        self._parent.wait(60)

    def start(self, arguments, descriptors):
        """`descriptors` become its stdin, stdout and stderr, and a terminal becomes its controlling one."""
        request = json.dumps([list(map(str, arguments)), os.getcwd(), dict(os.environ)])
        socket.send_fds(self._channel, [request.encode()], descriptors)
        return Process(self._channel)

    def run(self, *arguments, input=""):
        with ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)]
            os.pwrite(files[0].fileno(), input.encode(), 0)
            process = self.start(arguments, [file.fileno() for file in files])
            try:
                process.wait()
            finally:
                process.kill()
                process.wait()
            out, err = (os.pread(file.fileno(), 1 << 26, 0).decode() for file in files[1:])
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)


class Process:
    def __init__(self, channel):
        self._channel = channel
        self._pid = int(channel.recv(32))
        self.returncode = None

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self._pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def wait(self):
        if self.returncode is None:
            self.returncode = int(self._channel.recv(32))
        return self.returncode


def _fork_for_each_request():
    """Returns only in a child, with its request."""
    with socket.socket(fileno=os.dup(0)) as channel:
        pid = None
        while True:
            request, descriptors, *_ = socket.recv_fds(channel, 1 << 20, 3)
            if pid:
                os.waitpid(pid, 0)  # Only now, so that the id was the child's for as long as a test held it.
            if not request:
                sys.exit()
            if not (pid := os.fork()):
                return *json.loads(request), descriptors
            for descriptor in descriptors:
                os.close(descriptor)
            channel.send(b"%d" % pid)
            end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
            channel.send(b"%d" % (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status))


def _become(arguments, folder, environment, descriptors):
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    if os.isatty(0):
        os.login_tty(0)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("bashward", run_name="__main__")


def _warm_up():
    """The SDK builds its types when the first reply comes."""
    import bashward.cli.running.start  # noqa: F401

    with ModelServer(reply("Hi.", bash("true"))) as server, server.client() as client:
        hello = [{"role": "user", "content": "Hi."}]
        with client.beta.messages.stream(model="m", max_tokens=9, messages=hello) as stream:
            stream.get_final_message().to_dict()
    for thread in set(threading.enumerate()) - {threading.current_thread()}:
        thread.join()


if __name__ == "__main__":
    _warm_up()
    gc.freeze()  # Or each fork would search all that is loaded for garbage, and so copy its pages.
    _become(*_fork_for_each_request())

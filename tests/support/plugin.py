"""A back end as a third party would write it: namespaces from `bwrap`, entered with `nsenter`.

It shows the contract, and is no model of a safe sandbox. It imports nothing of ours but `bashward.sandbox`.
"""

import asyncio
import contextlib
import json
import os
import tempfile
from subprocess import DEVNULL, PIPE

from bashward.sandbox import Backend, ExecSandbox, SandboxError, Traits

PATH = {"PATH": "/usr/local/bin:/usr/bin:/bin"}


class Namespaces(Backend):
    name = "namespaces"
    enforces = frozenset({"network"})

    def create(self, spec):
        return NamespaceSandbox(spec)


class NamespaceSandbox(ExecSandbox):
    traits = Traits(files="mounted", confined=True, pid_namespace=True, host_programs=True)

    def __init__(self, spec):
        super().__init__(spec)
        self._bwrap = self._init_pid = None
        self._streams = set()

    async def create(self, init):
        argv = [
            "bwrap",
            "--unshare-user",
            "--unshare-pid",
            "--unshare-net",
            "--as-pid-1",
            "--die-with-parent",
        ]
        argv += ["--uid", "0", "--gid", "0", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        argv += ["--cap-drop", "ALL", "--dir", "/home/bashward", "--dir", "/run/bashward/output"]
        for folder in ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"):
            argv += ["--ro-bind-try", folder, folder]
        argv += ["--bind", self.workspace, self.workspace]
        if name := self.spec.config.sandbox.options.get("hostname"):
            argv += ["--unshare-uts", "--hostname", name]
        with tempfile.TemporaryFile() as info:
            argv += ["--info-fd", str(info.fileno()), "bash", "-c", 'echo; exec "$@"', "-", *init]
            self._bwrap = await asyncio.create_subprocess_exec(
                *argv, env=PATH, stdin=DEVNULL, stdout=PIPE, pass_fds=[info.fileno()], start_new_session=True
            )
            if not await self._bwrap.stdout.readline():
                raise SandboxError("bwrap did not start")
            self._init_pid = json.loads(os.pread(info.fileno(), 4096, 0))["child-pid"]

    async def open(self, argv, receiver):
        spaces = ["-U", "-p", "-m", "-n", *(["-u"] if self.spec.config.sandbox.options else [])]
        enter = ["nsenter", "-t", str(self._init_pid), *spaces, "-r", "-w", "--preserve-credentials"]
        enter += ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
        _, stream = await asyncio.get_running_loop().subprocess_exec(
            lambda: Stream(receiver, self._streams), *enter, *argv, env=PATH, start_new_session=True
        )
        return stream

    async def why_gone(self):
        return None if self._bwrap.returncode is None else "the namespaces ended; the workspace is kept"

    async def destroy(self):
        bwrap, self._bwrap = self._bwrap, None
        if bwrap:
            with contextlib.suppress(ProcessLookupError):
                bwrap.kill()
            await bwrap.communicate()
        await asyncio.gather(*(stream.done.wait() for stream in self._streams))


class Stream(asyncio.SubprocessProtocol):
    def __init__(self, receiver, streams):
        self._receiver, self._streams = receiver, streams
        self.done = asyncio.Event()
        streams.add(self)

    def connection_made(self, transport):
        self._transport = transport

    def pipe_data_received(self, descriptor, data):
        (self._receiver.output if descriptor == 1 else self._receiver.stderr)(data)

    def pipe_connection_lost(self, descriptor, error):
        if descriptor == 1:
            self._receiver.ended()

    def connection_lost(self, error):
        self._transport.close()
        self._streams.discard(self)
        self.done.set()

    def write(self, data):
        if not (stdin := self._transport.get_pipe_transport(0)).is_closing():
            stdin.write(data)

    def close(self):
        for descriptor in range(3):
            self._transport.get_pipe_transport(descriptor).close()

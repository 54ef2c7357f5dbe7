"""The `none` back end, for a machine that is itself the sandbox. It enforces nothing."""

import os
import tempfile
from collections.abc import Mapping

from bashward.backends.local.sandbox import TreeSandbox, find_bash, launcher_path
from bashward.backends.local.toolchains import toolchain_variables
from bashward.config import Config
from bashward.errors import BashwardError, SandboxError
from bashward.host.child import SYSTEM_PATH, python_command, start_child
from bashward.host.folder import IN_MEMORY, Folder
from bashward.host.workers import file_worker
from bashward.sandbox.backend import Backend, Diagnosis, Guard, bash_version, trial
from bashward.sandbox.protocol import Sandbox, SandboxSpec, Traits
from bashward.sandbox.remedies import WHAT_NONE_EXPOSES

# Only a process itself can ask to inherit its orphaned descendants (36), and to be hung up on when its
# parent dies (1). Both outlast exec. Python's own ignored signals must not. A new session has no terminal.
_BECOME_SUBREAPER = """
import _signal, ctypes, os, sys
os.setsid()
prctl = ctypes.CDLL(None).prctl
if prctl(36, 1, 0, 0, 0) or prctl(1, _signal.SIGHUP, 0, 0, 0):
    sys.exit("this kernel does not let a process adopt its descendants")
for number in _signal.SIGPIPE, _signal.SIGXFSZ:
    _signal.signal(number, _signal.SIG_DFL)
os.execve(sys.argv[2], ["sandbox-init", *sys.argv[3:]], {"PATH": sys.argv[1]})
"""
# Commands are on the host's network and see its files, so they need to be told the same way out.
_HOST_VARIABLES = ("HOME", "USER", "LOGNAME", "TMPDIR")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")


class UnconfinedBackend(Backend):
    name = "none"
    ignores = frozenset({"sandbox.image", "sandbox.write", "sandbox.network_enforced"})

    def create(self, spec: SandboxSpec) -> Sandbox:
        return Unconfined(spec)

    async def diagnose(self, config: Config) -> Diagnosis:
        try:
            async with trial(self, config) as sandbox:
                version = await bash_version(sandbox)
        except BashwardError as error:
            return Diagnosis("none", False, str(error))
        guard = Guard("everything", "none", f"only the timeout applies; {WHAT_NONE_EXPOSES}")
        return Diagnosis("none", True, f"bash {version}", guards=(guard,))


backend = UnconfinedBackend()


class Unconfined(TreeSandbox):
    traits = Traits(host_programs=True, keeps_files=True)

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self._scratch: Folder | None = None

    @property
    def scratch(self) -> str:
        assert self._scratch is not None
        return str(self._scratch.path)

    @property
    def loss(self) -> str:
        return "the process that supervises the shell was killed"

    def describe(self) -> list[str]:
        return ["Commands run directly on this machine, with no sandbox around them."]

    def environment(self) -> Mapping[str, str]:
        names = (*_HOST_VARIABLES, *_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES))
        return {
            "HOME": os.path.expanduser("~"),
            "TMPDIR": tempfile.gettempdir(),
            **toolchain_variables(os.environ),
            **{name: os.environ[name] for name in names if name in os.environ},
            "PATH": os.environ.get("PATH", SYSTEM_PATH),
            "BASHWARD_OUTPUT": str(self._shared / "output"),
        }

    async def _launch(self) -> None:
        bash = find_bash()
        if self._scratch is None:
            await file_worker.run(self._make_scratch)
        script = str(self._shared / "init"), str(self._shared / "pipes"), self.workspace
        argv = python_command(_BECOME_SUBREAPER, launcher_path(bash), bash, "--norc", *script)
        loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        complaint = await self._connect(lambda link: start_child(argv, loader, [link] * 3, calls_setsid=True))
        if complaint is not None:
            raise SandboxError(f"the shell's supervisor did not start: {complaint}")
        assert self._child is not None
        self._top = self._child

    def _make_scratch(self) -> None:
        # It is written on every call, and memory is quicker than a disk.
        self._scratch = Folder(IN_MEMORY if os.access(IN_MEMORY, os.W_OK) else None)

    async def _before_removal(self) -> None:
        if scratch := self._scratch:
            self._scratch = None
            await file_worker.run(scratch.remove)

"""The `none` back end, for a machine that is itself the sandbox. It enforces nothing."""

import contextlib
import os
import signal
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from bashward.config import Config
from bashward.errors import BashwardError, ConfigError, SandboxError
from bashward.host import procfs
from bashward.host.child import SYSTEM_PATH, python_command, start_child
from bashward.host.folder import IN_MEMORY, Folder
from bashward.host.workers import file_worker
from bashward.local.sandbox import LocalSandbox, find_bash, launcher_path
from bashward.local.toolchains import toolchain_variables
from bashward.sandbox.protocol import ProcessInfo, Sandbox, SandboxSpec
from bashward.sandbox.report import Diagnosis, Guard

# Only a process itself can ask to inherit its orphaned descendants (36), and to be hung up on when its
# parent dies (1). Both outlast exec. Python's own ignored signals must not.
_BECOME_SUBREAPER = """
import _signal, ctypes, os, sys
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


def create(spec: SandboxSpec) -> Sandbox:
    if given := _guards_asked_for(spec.config):
        raise ConfigError(
            f'sandbox.backend = "none" enforces nothing, so it cannot honour {", ".join(given)}: '
            "remove the setting, or choose another back end"
        )
    return Unconfined(spec)


async def diagnose(config: Config) -> Diagnosis:
    with tempfile.TemporaryDirectory(prefix="bashward-doctor-") as workspace:
        plain = Config(sandbox={"backend": "none"})
        sandbox = Unconfined(SandboxSpec(plain, Path(workspace).resolve(), (), lambda incident: None))
        try:
            if config.sandbox.backend == "none":
                create(SandboxSpec(config, sandbox.spec.workspace, (), sandbox.spec.report))
            await sandbox.start()
            _, version = await sandbox.execute(
                ["bash", "-c", "echo $BASH_VERSION"], max_output=100, timeout=30
            )
        except BashwardError as error:
            return Diagnosis("none", False, str(error))
        finally:
            await sandbox.close()
    guard = Guard("everything", "none", "commands can do all that you can; only the timeout applies")
    return Diagnosis("none", True, f"bash {version.decode(errors='replace').strip()}", guards=(guard,))


class Unconfined(LocalSandbox):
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

    async def processes(self) -> list[ProcessInfo]:
        self._live_launcher()
        assert self._child is not None
        try:
            proc = os.open("/proc", os.O_RDONLY | os.O_DIRECTORY)
            try:
                return procfs.describe(proc, procfs.descendants(self._child))
            finally:
                os.close(proc)
        except OSError as error:
            raise SandboxError(f"cannot list the shell's processes: {error}") from error

    async def signal(self, pids: Iterable[int], number: int) -> None:
        self._live_launcher()
        assert self._child is not None
        # These are the host's own ids, and one that was listed a while ago may be a stranger's by now.
        _kill([pid for pid in pids if procfs.descends_from(pid, self._child)], number)

    async def _launch(self) -> None:
        bash = find_bash()
        if self._scratch is None:
            await file_worker.run(self._make_scratch)
        script = str(self._shared / "init"), str(self._shared / "pipes"), self.workspace
        argv = python_command(_BECOME_SUBREAPER, launcher_path(bash), bash, "--norc", *script)
        loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        complaint = await self._connect(lambda link: start_child(argv, loader, [link] * 3))
        if complaint is not None:
            raise SandboxError(f"the shell's supervisor did not start: {complaint}")

    def _make_scratch(self) -> None:
        # It is written on every call, and memory is quicker than a disk.
        self._scratch = Folder(IN_MEMORY if os.access(IN_MEMORY, os.W_OK) else None)

    async def _before_removal(self) -> None:
        if scratch := self._scratch:
            self._scratch = None
            await file_worker.run(scratch.remove)

    def _host_pid(self, pid: int) -> int | None:
        return pid

    def _on_loss(self) -> None:
        # Its descendants now belong to init. Those that stayed in its session can still be found.
        if self._child is not None:
            members = procfs.session_members(self._child)
            _kill(members + [pid for member in members for pid in procfs.descendants(member)], signal.SIGKILL)


def _kill(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # ended, or started by sudo
            os.kill(pid, number)


def _guards_asked_for(config: Config) -> list[str]:
    """The settings that the user gave and that ask for something to be withheld from commands."""
    sections = {
        "sandbox": {"read", "hide", "protect_git"},
        "network": set(type(config.network).model_fields),
        "limits": set(type(config.limits).model_fields) - {"timeout"},
    }
    return [
        f"{name}.{key}"
        for name, keys in sections.items()
        for key in sorted(keys & getattr(config, name).model_fields_set)
        # An empty list of hosts asks for no network. Any other empty or false value asks for nothing.
        if getattr(getattr(config, name), key) or (name, key) == ("network", "allow")
    ]

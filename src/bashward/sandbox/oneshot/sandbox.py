"""The back end over a one-shot exec."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence

from bashward.errors import ConfigError
from bashward.sandbox.as_built import Image
from bashward.sandbox.backend import Backend
from bashward.sandbox.oneshot.answers import Exec
from bashward.sandbox.oneshot.link import Link, LinkProcess
from bashward.sandbox.processes import end_shell_processes, parse_processes
from bashward.sandbox.protocol import (
    NO_WORKSPACE,
    Process,
    ProcessInfo,
    Sandbox,
    SandboxSpec,
    Traits,
)

_LEAST_COMMAND = 16_000
_MOST_COMMAND = 130_000


class OneShotBackend(Backend):
    """Runs the shell wherever `exec` runs commands. It enforces nothing: that sandbox is the boundary.

    `exec(command)` runs one line of shell to its end and returns its stdout, as text or bytes. It may be a
    coroutine function, and must allow several calls at once.

    `directory` is where the shell starts; by default, where `exec` does. With `keep_jobs`, closing the tool
    leaves its servers running. No command is longer than `max_command` characters, and none waits for
    longer than `max_wait` seconds.
    """

    name = "one-shot"
    ignores = frozenset({"sandbox.as_built", "sandbox.image", "sandbox.network_enforced", "network.open"})

    def __init__(
        self,
        exec: Exec,
        *,
        directory: str = "",
        keep_jobs: bool = False,
        max_command: int = 60_000,
        max_wait: float = 60,
    ) -> None:
        if not callable(exec):
            raise ConfigError(f"exec should be a function that runs a command, not {exec!r:.80}")
        if not _LEAST_COMMAND <= max_command <= _MOST_COMMAND:
            raise ConfigError(f"max_command should be from {_LEAST_COMMAND:,} to {_MOST_COMMAND:,}")
        if not 1 <= max_wait <= 3600:
            raise ConfigError("max_wait should be from 1 to 3,600 seconds")
        self._link = functools.partial(Link, exec, max_command, max_wait)
        self._directory = directory
        self._keep_jobs = keep_jobs

    def create(self, spec: SandboxSpec) -> Sandbox:
        spec = dataclasses.replace(spec, workspace=NO_WORKSPACE)
        return _OneShotSandbox(spec, self._link(), self._directory, self._keep_jobs)


class _OneShotSandbox(Sandbox):
    """Implements `Remote`."""

    # Each 45 kB that is sent to the sandbox takes an exec, so little output is kept.
    traits = Traits(files="own", pid_namespace=True, most_kept=256 << 10)

    def __init__(self, spec: SandboxSpec, link: Link, directory: str, keep_jobs: bool) -> None:
        super().__init__(spec)
        self._link = link
        self._directory = directory
        self._keep_jobs = keep_jobs
        self._image: Image | None = None

    @property
    def workspace(self) -> str:
        return self._image.folder if self._image else "/"

    @property
    def scratch(self) -> str:
        return self._link.home

    @property
    def alive(self) -> bool:
        return not self._link.loss

    @property
    def loss(self) -> str:
        return self._link.loss or "the connection to the sandbox broke"

    async def start(self) -> None:
        if self._image:
            loss = self.loss
            await self._link.install(self._directory)
            self.lost_files, self.lost_processes = self._link.lost_files, self.lost_processes or loss
            await end_shell_processes(self)  # What the last shell left must not run on unseen.
        else:
            self._image = Image.parse(await self._link.install(self._directory))

    def environment(self) -> Mapping[str, str]:
        assert self._image
        return {**self._image.variables, "BASHWARD_OUTPUT": f"{self._link.home}/output"}

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        return self._link.spawn(argv, on_output)

    async def processes(self) -> list[ProcessInfo]:
        return parse_processes(
            words[1:] for words in await self._link.ask(("list",)) if words[0] == "process"
        )

    async def signal(self, pids: Iterable[int], number: int) -> None:
        if targets := [pid for pid in pids if pid > 1]:
            await self._link.ask(("signal", number, ",".join(map(str, targets))))

    async def close(self) -> None:
        await self._link.close(*([] if self._keep_jobs else [("end",)]))

    def expect(self, shell: Process, sign: bytes | None) -> None:
        assert isinstance(shell, LinkProcess)
        shell.eager, shell.sign = False, sign
        if sign:
            self._link.attend()

    def make_pipe(self, on_output: Callable[[bytes], None]) -> tuple[Process, str]:
        pipe = self._link.make_pipe(on_output)
        return pipe, f"{self._link.home}/{pipe.number}/wake"

    def is_open(self, process: Process) -> bool:
        assert isinstance(process, LinkProcess)
        return self._link.carries(process)

    def note_processes(self, shell: int, noted: Callable[[frozenset[int]], None]) -> None:
        self._link.on_older = noted
        self._link.queue(("note", shell))

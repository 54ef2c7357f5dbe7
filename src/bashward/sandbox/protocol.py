"""What bashward asks of a back end: start a process, list processes, signal them.

The core is the abstract members of `Sandbox`. The rest of it has defaults, and the protocols after it are
optional: a sandbox offers one by having its methods.

Process ids and paths are always those seen inside the sandbox. Every method runs on one event loop and
never blocks it.
"""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from bashward.config import Config
from bashward.errors import SandboxError
from bashward.host.procfs import ProcessInfo as ProcessInfo

NO_WORKSPACE = Path(os.devnull)
"""Stands for the host's workspace where there is none. Nothing lies in it."""

_KEEP = 'umask 222; cat >|"$1.part" && mv -f -- "$1.part" "$1" || { rm -f -- "$1.part"; false; }'
_KEEP_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Incident:
    """Something that a guard saw. The session logs it, and adds its notice to the next result."""

    kind: Literal["limit", "egress", "wall"]
    notice: str | None
    """One fact for the model, without brackets. None if only the log needs to know."""
    facts: Mapping[str, str | int | float | bool] = field(default_factory=dict)
    stop: bool = False
    """End the running call as a timeout would, because it passed a limit that only watching enforces."""


@dataclass(frozen=True, slots=True)
class SandboxSpec:
    config: Config
    workspace: Path
    """On the host: absolute, resolved, and a directory. With `sandbox.as_built` it may be `NO_WORKSPACE`."""
    private: tuple[Path, ...]
    """Our own files and folders. Commands may not read, write or replace them. Some may not exist yet."""
    report: Callable[[Incident], None]
    ask_host: Callable[[str], Awaitable[str | None]] | None = None
    """For `network.ask`: given "name:port", why it may not be reached, or None if the user lets it."""
    secrets: Mapping[str, str | Callable[[], str]] = field(default_factory=dict, repr=False)
    """The values for `network.credentials`. A function may block, and is asked for each request."""
    kept: Path | None = None
    """For a named session: the host's folder in which the private home and /tmp outlast the sandbox."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Traits:
    """What the layers above need to know of a sandbox. The defaults claim nothing."""

    files: Literal["host", "mounted", "copied", "own"] = "host"
    """Whether commands use the host's workspace itself, a mount of it, a copy, or a folder of the sandbox."""
    confined: bool = False
    """The host's other files are out of reach."""
    pid_namespace: bool = False
    """Orphans go to process 1. Otherwise the parent of what `spawn` starts must adopt them."""
    host_programs: bool = False
    """Commands are the host's own programs, so its locale applies."""
    keeps_files: bool = False
    """It honours `SandboxSpec.kept`, or has no private home and /tmp. Named sessions need that."""
    most_kept: int | None = None
    """Where sending data in is slow: the bytes of one call's output that `keep_output` should take."""


class Monitor(Protocol):
    """A guard that checks something around each call, and tells `SandboxSpec.report` what it saw."""

    async def before_call(self) -> None:
        """On every call's path, so it should take microseconds."""

    async def after_call(self, failed: bool, tail: str) -> None:
        """`tail` is the end of the command's output."""


class Process(Protocol):
    """A program in the sandbox. Its stdout and stderr are one real pipe, which it can reopen by name."""

    def write(self, data: bytes) -> None:
        """Queue bytes for its stdin. Never blocks; bytes for a dead process are dropped."""

    def close_input(self) -> None:
        """End its stdin once the queued bytes are sent."""

    async def wait(self) -> int | None:
        """Its exit status (128 + N for signal N), or None if the sandbox or the connection to it was lost.

        Returns once all that it wrote is delivered, even if children still hold its pipe. Their output
        goes on being delivered. Any number of tasks may wait, and cancelling one changes nothing.
        """

    def release(self) -> None:
        """Stop delivering output and free the host's descriptors. Kills nothing. Safe to repeat."""


@dataclass(frozen=True, slots=True)
class OwnPrograms:
    """The programs that the application runs in a sandbox, which the shell's sweeps must pass over."""

    pids: set[int] = field(default_factory=set)
    spawn_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while one starts, until it can be told from the shell's processes."""


class Sandbox(ABC):
    """One tool's sandbox. Making one starts nothing, and raises ConfigError for what it cannot enforce."""

    traits = Traits()
    monitors: Sequence[Monitor] = ()
    lost_files = ""
    """Once files that existed only in the sandbox are gone: why. A new `start` does not clear it."""
    lost_processes = ""
    """Likewise, once such a sandbox has lost its servers and jobs, as a broken connection makes it."""
    is_outdated = False
    """`before_call` sets it to be started afresh while only the shell runs. The shell keeps its state."""
    directory = ""
    """For `after_call`: where the shell stands, and so where the relative paths in its output start."""

    def __init__(self, spec: SandboxSpec) -> None:
        self.spec = spec
        self.own_programs = OwnPrograms()
        """bashward's own; a back end leaves it alone."""

    @property
    def workspace(self) -> str:
        """The workspace as commands see it. Known before `start`, unless it is the sandbox's "own"."""
        return str(self.spec.workspace)

    @property
    def scratch(self) -> str:
        """After `start`: a writable folder, private to this sandbox, where the shell saves its state."""
        return "/dev/shm"

    @property
    @abstractmethod
    def alive(self) -> bool:
        """Whether it is started and, as far as is known without asking, still there."""

    @property
    def loss(self) -> str:
        """After it died: why, and what went with it besides processes. Read before the next `start`."""
        return "the sandbox ended"

    @abstractmethod
    async def start(self) -> None:
        """Start it, or start it again after it died. Raises SandboxError with the cause and the remedy."""

    @abstractmethod
    def environment(self) -> Mapping[str, str]:
        """After `start`: the back end's variables (BASHWARD_OUTPUT, HOME, PATH, proxies and so on).

        The shell exports these and the user's own over its stdin, so none shows in an argv or a pod spec.
        """

    @abstractmethod
    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        """Start `argv` in the workspace. Raises SandboxError if that cannot be done.

        It gets its own process group, no terminal, descriptors 0 to 2 only, default signal handling, and
        nothing of the host's environment. `argv[0]` is a program that every image has: bash or coreutils.
        """

    @abstractmethod
    async def processes(self) -> list[ProcessInfo]:
        """All live processes that `spawn` led to, orphans too; no zombies, none of the back end's own.

        This and `signal` must work at the process and memory limits. Both raise SandboxError if it is gone.
        """

    @abstractmethod
    async def signal(self, pids: Iterable[int], number: int) -> None:
        """Send a signal, by its Linux number, in the order given. Processes that have ended are skipped."""

    @abstractmethod
    async def close(self) -> None:
        """End every process and remove all that `start` made. Safe to repeat, and after a failed start."""

    def describe(self) -> list[str]:
        """Stable sentences for the system prompt on what is enforced. Known before `start`."""
        return []

    async def before_call(self) -> None:
        """Repair the protection before a command. On every call's path, so it should take microseconds.

        If it cannot be repaired it ends the sandbox, and the caller starts it again.
        """
        for monitor in self.monitors:
            await monitor.before_call()

    async def after_call(self, failed: bool, tail: str) -> None:
        """Report the limits and protected paths that the command met. `tail` is the end of its output."""
        for monitor in self.monitors:
            await monitor.after_call(failed, tail)

    async def keep_output(self, name: str, data: bytes | None) -> None:
        """Put a file into $BASHWARD_OUTPUT, or with None remove it. Raises SandboxError if it cannot."""
        folder = self.environment()["BASHWARD_OUTPUT"]
        path = f"{folder}/{name}"
        argv = ["rm", "-f", "--", path] if data is None else ["bash", "-pc", _KEEP, "bashward", path]
        status, said = await self.execute(argv, data or b"", max_output=500, timeout=_KEEP_SECONDS)
        if status:
            raise SandboxError(f"cannot keep output in {folder}: {said.decode(errors='replace').strip()}")

    async def execute(
        self, argv: Sequence[str], stdin: bytes = b"", *, max_output: int, timeout: float
    ) -> tuple[int, bytes]:
        """Run a short helper to its end: its status, and up to `max_output` bytes of what it printed."""
        output = bytearray()
        process = await self.spawn(argv, lambda data: output.extend(data[: max_output - len(output)]))
        try:
            process.write(stdin)
            process.close_input()
            async with asyncio.timeout(timeout):
                status = await process.wait()
        except TimeoutError:
            raise SandboxError(f"the sandbox did not answer within {timeout:g} s") from None
        finally:
            process.release()
        if status is None:
            raise SandboxError(self.loss)
        return status, bytes(output)


@runtime_checkable
class SpawnsAsRoot(Protocol):
    """For `run_process(user=...)`, where commands do not run as root."""

    async def spawn_as_root(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        """As `spawn`, for a program that is to change user."""


@runtime_checkable
class Forks(Protocol):
    """For `fork`, where some files are not on the host."""

    async def fork_into(self, other: Sandbox) -> bool:
        """Have `other`, a new sandbox of our class, start with a copy of our files. False if we cannot."""


@runtime_checkable
class Reconnects(Protocol):
    """For a sandbox that may come back after it was out of reach."""

    async def await_recovery(self) -> None:
        """After it died: wait until it can be reached again, or until `loss` is final."""


@runtime_checkable
class Remote(Protocol):
    """For a sandbox in which every question is a slow round trip. Only `OneShotBackend` has it."""

    def expect(self, shell: Process, sign: bytes | None) -> None:
        """`shell` owes an answer that begins with `sign`; or with None, nothing, so its output can wait."""

    def make_pipe(self, on_output: Callable[[bytes], None]) -> tuple[Process, str]:
        """A pipe with no program, and its path. It is made before the shell reads its next input."""

    def is_open(self, process: Process) -> bool:
        """Whether more can come out of its pipe."""

    def note_processes(self, shell: int, noted: Callable[[frozenset[int]], None]) -> None:
        """Before the shell reads its next input, list the other processes for `noted`."""

"""The life of a sandbox on this machine: its folder, its launcher, and the order of tearing down."""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from bashward.backends.local.launcher import Launcher
from bashward.errors import ConfigError, SandboxError, StartError
from bashward.host import procfs
from bashward.host.child import SYSTEM_PATH, find_program, reap
from bashward.host.folder import Folder, publish
from bashward.host.procfs import ProcessInfo, ProcessTable
from bashward.host.workers import cleaner, file_worker, starter
from bashward.sandbox.protocol import Process, Sandbox, SandboxSpec
from bashward.sandbox.remedies import needs_linux
from bashward.sandbox.scripts import load_script

_EXIT_SECONDS = 10


class LocalSandbox(Sandbox):
    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self._folder: Folder | None = None
        self._launcher: Launcher | None = None
        self._child: int | None = None
        """The host's own child: the launcher, or what wraps it."""
        self._owner: tuple[int, int] | None = None
        """The user and group that commands run as, if those are not the host's."""
        self._started = False
        self._has_run = False
        self._changing = asyncio.Lock()

    @abstractmethod
    async def _launch(self) -> None:
        """Set up, call `_connect`, and finish what needs the running launcher."""

    @abstractmethod
    def _open_table(self) -> ProcessTable:
        """Raises OSError."""

    @abstractmethod
    def _host_pid(self, pid: int) -> int | None:
        """The host's id for a child of the launcher, or None if it has ended."""

    async def _while_starting(self) -> None:
        """The launcher is on its way, and has been asked for nothing."""

    def _on_loss(self) -> None:
        """The launcher ended without being told to."""

    def _hasten_exit(self, child: int) -> None:
        """The launcher has been told to end."""

    async def _after_stop(self) -> None:
        """Undo `_launch`, of which any part may have been done. The processes are gone."""

    async def _before_removal(self) -> None:
        """Undo what is meant to outlast a restart."""

    @property
    def alive(self) -> bool:
        return self._started and self._launcher is not None and self._launcher.connected

    @property
    def _shared(self) -> Path:
        """The host's folder that commands can read but not write."""
        assert self._folder is not None
        return self._folder.path / "shared"

    async def start(self) -> None:
        if not sys.platform.startswith("linux"):
            raise StartError(*needs_linux(self.spec.config))
        async with self._changing:
            await self._stop()
            try:
                if not self.spec.workspace.is_dir():
                    raise SandboxError(f"the workspace {self.spec.workspace} is gone")
                if self._folder is None:
                    await file_worker.run(self._make_folder)
                await self._launch()
                self._started = self._has_run = True
            except BaseException as error:
                await self._stop()
                # Settings that held once fail later only because files changed, which a command can do.
                if isinstance(error, OSError) or (self._has_run and isinstance(error, ConfigError)):
                    raise SandboxError(f"the sandbox did not start: {error}") from error
                raise

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        launcher = self._live_launcher()
        try:
            process = await launcher.spawn(argv, on_output, owner=self._owner, host_pid=self._host_pid)
        except OSError as error:
            raise SandboxError(f"the host could not make pipes for the sandbox: {error}") from error
        if process is None:
            raise SandboxError(self.loss)
        return process

    async def processes(self) -> list[ProcessInfo]:
        with self._table() as table:
            return table.describe()

    async def signal(self, pids: Iterable[int], number: int) -> None:
        with self._table() as table:
            for pid in pids:
                table.signal(pid, number)

    async def keep_output(self, name: str, data: bytes | None) -> None:
        if self._folder is None:
            raise SandboxError("the sandbox is closed")
        if os.path.basename(name) != name:
            raise SandboxError(f"{name!r} is not a file name")
        path = self._shared / "output" / name

        def store() -> None:
            path.unlink(missing_ok=True)
            if data is not None:
                try:
                    publish(path, data)
                except OSError:
                    path.unlink(missing_ok=True)
                    raise

        try:
            await file_worker.run(store)
        except OSError as error:
            raise SandboxError(f"the host could not keep the output: {error.strerror}") from error

    async def close(self) -> None:
        async with self._changing:
            await self._stop()
            await self._before_removal()
            if folder := self._folder:
                self._folder = None
                await cleaner.run(folder.remove)

    async def _connect(self, start: Callable[[int], int]) -> str | None:
        """Call `start` with the launcher's end of the link, off the loop. On failure, what was printed."""
        launcher = self._launcher = Launcher(self._shared / "pipes", self._on_loss)

        def start_and_record() -> None:
            self._child = start(launcher.far_end.fileno())

        await starter.run(start_and_record)
        await self._while_starting()
        return await launcher.ready()

    @contextlib.contextmanager
    def _table(self) -> Iterator[ProcessTable]:
        self._live_launcher()
        try:
            with contextlib.closing(self._open_table()) as table:
                yield table
        except (FileNotFoundError, ProcessLookupError):
            raise SandboxError(self.loss) from None
        except OSError as error:
            raise SandboxError(f"cannot reach the sandbox's processes: {error}") from error

    def _live_launcher(self) -> Launcher:
        if self._launcher is None or not self.alive:
            raise SandboxError(self.loss)
        return self._launcher

    def _make_folder(self) -> None:
        folder = self._folder = Folder()
        try:
            for path in (self._shared, self._shared / "output", self._shared / "pipes"):
                path.mkdir()
                path.chmod(0o755)
            publish(self._shared / "init", load_script("backends/local/launcher.bash").encode())
        except BaseException:
            self._folder = None
            folder.remove()
            raise

    async def _stop(self) -> None:
        self._started = False
        await self._end_launcher()
        await self._after_stop()

    async def _end_launcher(self) -> None:
        if launcher := self._launcher:
            self._launcher = None
            launcher.close()
        if child := self._child:
            self._child = None
            self._hasten_exit(child)
            await reap(child, _EXIT_SECONDS)


class TreeSandbox(LocalSandbox):
    """One with no process namespace: its processes are those that descend from its launcher."""

    _top = 0
    """The launcher, which adopts orphans. `_launch` sets it."""

    def _open_table(self) -> ProcessTable:
        return ProcessTable(self._top, namespace=False)

    def _host_pid(self, pid: int) -> int | None:
        return pid

    def _on_loss(self) -> None:
        # Its descendants may now belong to init. Those that stayed in its session can still be found.
        if (leader := self._child) is not None:
            members = procfs.matching(lambda stat: stat.session == leader and stat.pid != leader)
            for pid in members + [pid for member in members for pid in procfs.descendants(member)]:
                with contextlib.suppress(ProcessLookupError, PermissionError):  # ended, or started by sudo
                    os.kill(pid, signal.SIGKILL)


def find_bash(writable: Sequence[Path] = ()) -> str:
    if (bash := find_program("bash", writable, [*os.get_exec_path(), *SYSTEM_PATH.split(":")])) is None:
        raise SandboxError("bash is not installed")
    return bash


def launcher_path(bash: str) -> str:
    """The PATH on which `spawn` finds its programs: where bash is, and the usual places."""
    folders = [os.path.dirname(bash), *SYSTEM_PATH.split(":")]
    if not shutil.which("cat", path=":".join(folders)):  # NixOS and Guix keep each package apart
        folders += [os.path.dirname(os.path.realpath(shutil.which("cat") or bash))]
    return ":".join(dict.fromkeys(folders))

"""A sandbox that is reached only through exec sessions, any of which may break at any time."""

import asyncio
import contextlib
import dataclasses
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from bashward.errors import SandboxError
from bashward.sandbox.exec.framing import BASH
from bashward.sandbox.exec.session import Control, ExecProcess
from bashward.sandbox.exec.stream import ExecStream, Receiver, StreamPool
from bashward.sandbox.processes import KILL
from bashward.sandbox.protocol import NO_WORKSPACE, Process, ProcessInfo, Sandbox, SandboxSpec, Traits
from bashward.sandbox.scripts import load_script

if TYPE_CHECKING:
    from bashward.sandbox.as_built import Image

HOME = "/home/bashward"
OUTPUT = "/run/bashward/output"
OWN_PROCESSES = 6
"""What the plumbing for one shell adds to the count of processes."""

_FIRST_VISIT_SECONDS = 120
_HEARTBEAT_SECONDS = 20
_LEAST_CONNECTED_SECONDS = 0.5
_LOSS_SECONDS = 4
_MAX_PROBE = 4 << 20
_CUT_OFF = "the connection to the sandbox broke, or the processes that carry it were killed"


class ExecSandbox(Sandbox):
    """A back end supplies `create`, `open`, `why_gone` and `destroy`.

    When any session breaks, all are dropped and every process is killed, since nobody could say any longer
    what runs. The sandbox and its files are kept if it can be reached again within `grace`.
    """

    traits = Traits(files="copied", confined=True, pid_namespace=True)
    grace = 60
    """Seconds for which the sandbox outlives its last connection."""
    lease = 600
    """Seconds for which it outlives a host that is connected but silent."""
    has_own_files = True
    """Whether some files exist only in the sandbox, so that a replacement lacks them."""

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self._control: Control | None = None
        self._launched: list[ExecProcess] = []
        self._pool = StreamPool(self.open)
        self._root_pool = StreamPool(self._open_as_root)
        self._image: Image | None = None
        """With `sandbox.as_built`, once it has started."""
        self._entered: Control | None = None
        self._variables: dict[str, str] = {}
        self._attached_at = 0.0
        self._started = self._has_run = False
        self._loss = "the sandbox is not running"
        self._heartbeat: asyncio.Task[None] | None = None
        self._recovery: asyncio.Task[None] | None = None
        self._loss_known = asyncio.Event()
        self._loss_known.set()
        if spec.workspace == NO_WORKSPACE:
            self.traits = dataclasses.replace(self.traits, files="own")

    @abstractmethod
    async def create(self, init: Sequence[str]) -> None:
        """Make the sandbox, with `init` as its process 1, and return once it runs."""

    @abstractmethod
    async def open(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
        """Run `argv` in it with stdin, stdout and stderr attached and no terminal. Raises SandboxError."""

    @abstractmethod
    async def why_gone(self) -> str | None:
        """Why it is gone and which files went with it; None if it runs. SandboxError if nobody answers."""

    @abstractmethod
    async def destroy(self) -> None:
        """Remove all that `create` made. Called before each `create` too, so there may be nothing."""

    async def prepare(self) -> None:
        """Set up and check a new sandbox. `spawn` and `execute` work by now."""

    async def _open_as_root(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
        """As `open`, where the engine lets us choose the user."""
        return await self.open(argv, receiver)

    def _entry_point(self) -> Sequence[str]:
        setting = self.spec.config.sandbox.entry_point
        return () if isinstance(setting, bool) else setting

    @property
    def workspace(self) -> str:
        if self.traits.files != "own":
            return super().workspace
        return self._image.folder if self._image else "/"

    @property
    def alive(self) -> bool:
        return self._started

    @property
    def loss(self) -> str:
        return self._loss

    async def await_recovery(self) -> None:
        if self._recovery:
            await asyncio.wait([self._recovery])

    async def start(self) -> None:
        await self.await_recovery()
        if self._control:
            self._started = True
            return
        try:
            await self.destroy()
            init = load_script("sandbox/proc_stat.bash", "sandbox/exec/init.bash")
            await self.create([*BASH, init, "bashward-init", str(_FIRST_VISIT_SECONDS), str(self.grace)])
            await self._attach()
            if self.spec.config.sandbox.as_built:
                await self._probe_image()
            await self.prepare()
            await self._connection()
        except BaseException:
            with contextlib.suppress(SandboxError):
                await self._discard(self._loss)
            raise
        self._started = self._has_run = True

    def environment(self) -> Mapping[str, str]:
        ours = self._image.variables if self._image else {"HOME": HOME}
        return {"BASHWARD_OUTPUT": OUTPUT, **self._variables, **ours}

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        # A task may delete its working directory, and the grader's programs must still start.
        directories = self.workspace, "/" if self.traits.files == "own" else self.workspace
        return await self._launch(self._pool, argv, on_output, directories)

    async def spawn_as_root(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        if not (self._image and self._image.uid):
            return await self.spawn(argv, on_output)
        return await self._launch(self._root_pool, argv, on_output, ("/", "/"))

    async def _probe_image(self) -> None:
        """Ask in the first session, which is still in the image's own working directory."""
        from bashward.sandbox.as_built import PROBE, Image

        printed = bytearray()
        process = await self._launch(
            self._pool, PROBE, lambda data: printed.extend(data[: _MAX_PROBE - len(printed)]), (".", ".")
        )
        try:
            if await process.wait() is None:
                raise SandboxError(self._loss)
        finally:
            process.release()
        self._image = Image.parse(bytes(printed))

    async def _start_entry_point(self) -> None:
        """For the end of a back end's `start`. A new connection has killed the last one's."""
        if self._image and self._control is not self._entered and (argv := self._entry_point()):
            from bashward.sandbox.as_built import EntryPoint

            variables = {**self.environment(), **self.spec.config.env.set}
            others = [monitor for monitor in self.monitors if not isinstance(monitor, EntryPoint)]
            self.monitors = [*others, service := EntryPoint(self)]
            await service.start(argv, self._image.folder, variables)
            self._entered = self._control

    async def _launch(
        self,
        pool: StreamPool,
        argv: Sequence[str],
        on_output: Callable[[bytes], None],
        directories: tuple[str, str],
    ) -> Process:
        for earlier in self._in_use():
            if not pool:
                await earlier.await_session()
        control = await self._connection()
        if control.greeting.resets_signals:
            # Bash cannot restore a signal that the engine left ignored.
            argv = ["env", "--default-signal", *argv]
        process = ExecProcess(pool, on_output, self._on_break)
        self._launched = [*self._in_use(), process]
        try:
            await process.launch(argv, directories, self.spec.config.limits.disk)
        except SandboxError as error:
            # The sandbox may have died unnoticed; if so, the next call should find that known.
            with contextlib.suppress(SandboxError):
                await control.ping()
            await self._connection()
            raise SandboxError(f"cannot start a process in the sandbox: {error}") from None
        return process

    async def processes(self) -> list[ProcessInfo]:
        control = await self._connection()
        try:
            found = await control.processes()
        except SandboxError:
            await self._connection()
            raise
        plumbing = self._plumbing()
        return [process for process in found if process.pid not in plumbing]

    async def signal(self, pids: Iterable[int], number: int) -> None:
        control = await self._connection()
        try:
            await control.signal(pids, number)
        except SandboxError:
            await self._connection()
            raise

    async def close(self) -> None:
        await self._discard("the sandbox was closed")

    async def _end_jobs(self) -> None:
        """Kill all but what `spawn` itself started."""
        found, plumbing = await self.processes(), self._plumbing()
        await self.signal([process.pid for process in found if process.parent not in plumbing], KILL)

    def _plumbing(self) -> set[int]:
        return {pid for process in self._in_use() for pid in process.plumbing}

    def _in_use(self) -> list[ExecProcess]:
        return [process for process in self._launched if process.plumbing or not process.closed]

    async def hosts_file(self) -> str:
        """/etc/hosts as it is now, for `splitlines`."""
        return (await self._show("/etc/hosts"))[0]

    async def _show(self, *paths: str) -> list[str]:
        """Small files such as a cgroup's, without a fork: each as one line, empty if it is missing."""
        return await (await self._connection()).show(paths)

    async def _discard(self, loss: str) -> None:
        """End the sandbox on purpose. The next `start` makes a new one."""
        tasks = [task for task in (self._recovery, self._heartbeat) if task]
        self._recovery = self._heartbeat = None
        for task in tasks:
            task.cancel()
        self._loss = loss
        self._announce(self._disconnect())
        self._note_lost_files()
        if tasks:
            await asyncio.wait(tasks)
        await self.destroy()

    async def _connection(self) -> Control:
        if self._control and self._loss_known.is_set():
            return self._control
        await self._loss_known.wait()
        raise SandboxError(self._loss)

    async def _attach(self) -> None:
        control = Control(self._on_break)
        # As root, it can signal the processes of every user that an image has.
        await control.attach(self._open_as_root, self.lease)
        if control.closed:
            raise SandboxError("the sandbox closed the connection")
        self._control, self._attached_at = control, time.monotonic()
        self._variables = {"PATH": control.greeting.path}
        if not control.greeting.locale:
            self._variables["LANG"] = "C.UTF-8"
        self._heartbeat = asyncio.create_task(self._beat(control))

    async def _beat(self, control: Control) -> None:
        with contextlib.suppress(SandboxError):
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                await control.ping()

    def _disconnect(self) -> list[ExecProcess]:
        """Drop every stream. Returns the processes whose waiters are yet to be told."""
        control, self._control = self._control, None
        launched, self._launched = self._launched, []
        self._started = False
        if self._heartbeat:
            self._heartbeat.cancel()
        if control:
            control.release()
        self._pool.close()
        self._root_pool.close()
        for process in launched:
            process.ended()
        return launched

    def _announce(self, lost: Iterable[ExecProcess]) -> None:
        for process in lost:
            process.release()
        self._loss_known.set()

    def _on_break(self) -> None:
        if self._control:
            self._loss = _CUT_OFF
            self._loss_known.clear()
            self._recovery = asyncio.create_task(self._recover(self._disconnect()))
            # A task that is cancelled before its first step runs none of its own clean-up.
            self._recovery.add_done_callback(lambda _: self._loss_known.set())

    async def _recover(self, lost: list[ExecProcess]) -> None:
        """Learn what happened, and reconnect at once, since the sandbox does not wait for long."""
        timer = asyncio.get_running_loop().call_later(_LOSS_SECONDS, self._announce, lost)
        try:
            async with asyncio.timeout(self.grace):
                # A connection that breaks as soon as it is made must not keep us spinning.
                await asyncio.sleep(self._attached_at + _LEAST_CONNECTED_SECONDS - time.monotonic())
                pause = 0.05
                while not await self._reconnect_or_learn_loss():
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, 2)
        except TimeoutError:
            self._loss = f"{_CUT_OFF}; it could not be reached again, so only files on the host remain"
        finally:
            timer.cancel()
            self._announce(lost)
            self._note_lost_files()
            if self._has_run and self.has_own_files:
                self.lost_processes = self.lost_processes or self.loss

    def _note_lost_files(self) -> None:
        if self._has_run and self.has_own_files and not self._control:
            self.lost_files = self.lost_files or self.loss

    async def _reconnect_or_learn_loss(self) -> bool:
        try:
            if cause := await self.why_gone():
                self._loss = cause
            else:
                await self._attach()
                self._loss = f"{_CUT_OFF}; its files are kept"
        except SandboxError:
            return False
        return True

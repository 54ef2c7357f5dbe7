"""What lives as long as one tool: its sandbox, shell, policy and log, and the order of its calls."""

import asyncio
import contextlib
import os
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from bashward.audit import AuditLog, AuditSink
from bashward.config import Config, config_directory, guarded_files, state_directory
from bashward.errors import AuditError, BashwardError, BashwardWarning, ConfigError
from bashward.guards.secrets.tool_secrets import GivenSecrets, ToolSecrets
from bashward.host.workers import cleaner, file_worker
from bashward.output import preload
from bashward.policy import Decision, Policy, Verdict
from bashward.sandbox import Backend, Incident, SandboxSpec, create_sandbox
from bashward.sandbox.protocol import NO_WORKSPACE
from bashward.session.blocks import InvalidInput, check_command
from bashward.session.call import Call, CallTimer
from bashward.session.extension import Extension
from bashward.session.gate import Gate
from bashward.session.hosts import HostQuestions
from bashward.session.journal import Journal
from bashward.session.kept import KeptOutput
from bashward.session.ledger import Ledger
from bashward.session.notices import Notices
from bashward.session.output import SessionOutput
from bashward.session.output_log import OutputLog
from bashward.session.references import References
from bashward.session.staging import remove_leftovers
from bashward.session.store import SessionFolder, SessionsUnsupported
from bashward.shell import Shell, shell_environment
from bashward.shell.startup import Startup

_T = TypeVar("_T")
_E = TypeVar("_E", bound=Extension)

_STARTING_SECONDS = 0.01


class Session:
    """One tool's state. Making one starts nothing; all else but `check` happens on one event loop."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None,
        config: Config,
        labels: Mapping[str, str],
        audit_sink: AuditSink | None,
        backend: Backend,
        secrets: GivenSecrets | None = None,
        name: str | None = None,
    ) -> None:
        folder = _no_workspace(config, backend) if workspace is None else _workspace_folder(workspace)
        self.config = config
        self.backend = backend
        self.labels, self.audit_sink = labels, audit_sink
        self.secrets = ToolSecrets(config, secrets)
        self.secrets.warn_of_missing()
        self.redactor = self.secrets.redactor
        self.name = name
        self.reopened = False
        """Whether the start has found the shell of an earlier tool with this name, and taken it up."""
        self._folder = None if name is None else SessionFolder(folder, name)
        self.references = References(self.secrets.values, {}, self.secrets.values)
        """For what is stored, other than the shell's state."""
        self.journal = Journal()
        self.ledger = Ledger(self.journal, self.references, is_durable=name is not None)
        self.log = AuditLog(config.audit, shell=os.urandom(6).hex(), labels=labels, sink=audit_sink)
        self.notices = Notices(self.log, self.redactor)
        private = (config_directory(), state_directory(), *guarded_files(config), *self.log.paths_to_guard)
        self.timer = CallTimer()
        self.hosts = HostQuestions(
            self._on_incident, self.timer.paused, lambda request: self.gate.log_host_question(request)
        )
        kept = self._folder.files_of(backend.name) if self._folder else None
        spec = SandboxSpec(
            config, folder, private, self._on_incident, self.hosts.ask, self.secrets.credentials, kept=kept
        )
        self.sandbox = create_sandbox(spec, backend)
        if kept and not self.sandbox.traits.keeps_files:
            raise SessionsUnsupported(
                f"the {backend.name!r} back end cannot keep a session with these settings, since the "
                "sandbox's home and /tmp end with it"
            )
        if self.sandbox.traits.confined:
            self.log.check_out_of_sight([folder, *config.sandbox.read, *config.sandbox.write])
        policy = Policy.for_sandbox(config, backend.enforces, self.sandbox.workspace)
        self.gate = Gate(policy, self.log, self.secrets.command_redactor, self.sandbox.workspace)
        self.closed = False
        self.on_limit: Callable[[], None] | None = None
        """Set while a command runs, and called if that must end because it passed a limit."""
        self._kept = KeptOutput(self.sandbox, config.output, self.notices.add)
        self._output_log = OutputLog(config.audit, self.log, self.redactor, self.notices.add)
        self.output = SessionOutput(config.output, self.redactor, self._kept, self._output_log)
        self.shell = Shell(
            self.sandbox,
            self.environment,
            self.output.on_background,
            config.env.home_files,
            tells_of_jobs=config.limits.on_timeout == "background",
        )
        self._turn = asyncio.Lock()
        self._calls: list[Call] = []
        """The running call, then those that wait."""
        self._started = False
        self._extensions: dict[Callable[[Session], Extension], Any] = {}
        self.extensions: tuple[Extension, ...] = ()
        """In the order in which they were first used."""
        self.before_run: Callable[[str | None], None] | None = None
        """Told a call's id once it is approved, just before it runs. If this raises, the call does not."""
        self.is_temporary = False
        """Its workspace is removed when it closes."""
        self.after_close: Callable[[], None] | None = None
        """Blocking work for when all is closed, such as removing a fork's folder."""

    @property
    def started(self) -> bool:
        return self._started

    @property
    def busy(self) -> bool:
        return bool(self._calls)

    @property
    def directory(self) -> str:
        return self.shell.directory

    def use(self, kind: "Callable[[Session], _E]") -> _E:
        """This session's extension of that kind, which is made on first use."""
        if (extension := self.find(kind)) is None:
            extension = self._extensions[kind] = kind(self)
            self.extensions += (extension,)
        return extension

    def find(self, kind: "Callable[[Session], _E]") -> _E | None:
        return self._extensions.get(kind)

    def drop(self, kind: "Callable[[Session], Extension]") -> None:
        """The next `use` makes a new one."""
        self._extensions.pop(kind, None)
        self.extensions = tuple(self._extensions.values())

    def take_news(self) -> list[str]:
        """Such as a notice for each job that has ended since the last result."""
        return [notice for extension in self.extensions for notice in extension.take_news()]

    def check(self, command: str) -> Decision:
        try:
            return self.secrets.judge(self.gate.policy, check_command(command), self.directory)
        except InvalidInput as error:
            return Decision(Verdict.DENY, str(error), "invalid input")

    async def in_turn(self, call: Call, work: Callable[[], Awaitable[_T]]) -> _T:
        """Do `work` after every earlier call. Raises Interrupted if the call was, before its turn."""
        self._refuse_if_closed()
        call.refuse_if_nested()
        self._calls.append(call)
        try:
            if len(self._calls) > 1:
                await call.wait(self._turn.acquire)
            else:
                await self._turn.acquire()
            try:
                return await work()
            finally:
                self._turn.release()
        finally:
            self._calls.remove(call)

    async def start(self, call: Call) -> None:
        """In turn: start the sandbox and the shell, unless that is done. Raises if it cannot be."""
        if self._started:
            return
        try:
            self.log.open()
            if folder := self._folder:
                await file_worker.run(lambda: folder.open(self.journal, self.backend.name))
                with self.journal.reading():
                    self.ledger.load()
            await remove_leftovers(self.sandbox.spec.workspace, self.notices.add)
            await file_worker.run(lambda: self.secrets.open(self.sandbox.spec, self.notices.add))
            start: Callable[[], Awaitable[None]] = partial(call.wait, self.shell.restart)
            for extension in reversed(self.extensions):
                start = partial(extension.start, call, start)
            await start()
            workspace = self.sandbox.spec.workspace
            if self.sandbox.traits.files == "own":
                workspace = Path(self.sandbox.workspace)
                self.gate.policy = self.gate.fresh_policy = self.gate.fresh_policy.moved(str(workspace))
            self.log.opened(workspace=workspace, backend=self.backend.name)
        except BaseException:
            await self._close_extensions()
            self.secrets.close()
            self.log.close()
            self.shell.close()
            try:
                await self.sandbox.close()
            finally:
                self._close_journal()
            raise
        preload()
        self._started = True

    async def prepare(self, call: Call, command: str | None = None, timeout: float | None = None) -> None:
        """In turn: have a live sandbox whose protection is intact. Raises SandboxError."""
        await self.start(call)
        await self._kept.wait_for_files(call, (timeout or self.config.limits.timeout) / 2, command)
        await self._output_log.make_room(call)
        await self.shell.prepare()

    async def prepare_sandbox(self, call: Call) -> None:
        """In turn: as `prepare`, but a live sandbox's shell is left as it is."""
        await self.start(call)
        if self.sandbox.alive:
            await self.sandbox.before_call()
        if not self.sandbox.alive:
            await self.prepare(call)

    async def prepare_beside_calls(self, call: Call) -> None:
        """Out of turn: have a live sandbox, without waiting for a call that runs or asks.

        Such a call has had the protection checked. Raises Interrupted or SandboxError.
        """
        while self.busy and not self.closed:
            if self._started and self.sandbox.alive:
                return
            await call.wait(lambda: asyncio.sleep(_STARTING_SECONDS))
        await self.in_turn(call, lambda: self.prepare_sandbox(call))

    async def restart(self, call: Call) -> None:
        """In turn: replace the shell."""
        await self._kept.wait_for_files(call, self.config.limits.timeout / 2)
        self.log.restart(call_id=call.id)
        self.gate.policy = self.gate.fresh_policy
        async with self._ending_processes():
            await self.shell.restart()

    def interrupt(self) -> None:
        if self._calls:
            self._calls[0].interrupt()

    async def close(self) -> None:
        was_closed, self.closed = self.closed, True
        for call in self._calls:
            call.interrupt()
        for extension in self.extensions:
            await extension.interrupt()
        async with self._turn:
            if was_closed and not self._started:
                return
            try:
                await self._kept.close()
                await self._close_extensions()
                async with self._ending_processes():
                    self.shell.close()
                    await self.sandbox.close()
                await self._output_log.close()
                await self.notices.logged()
                if self._started:
                    self._started = False
                    self.log.closed()
            except AuditError as error:
                warnings.warn(f"the audit log lacks its last record: {error}", BashwardWarning, stacklevel=1)
            finally:
                self.secrets.close()
                self.log.close()
                self._close_journal()
            if last := self.after_close:
                self.after_close = None
                await cleaner.run(last)

    def _close_journal(self) -> None:
        """Last, since its lock also guards the sandbox's home and /tmp."""
        self.journal.close()
        if self._folder:
            self._folder.close()

    async def _close_extensions(self) -> None:
        async with contextlib.AsyncExitStack() as closing:
            for extension in self.extensions:
                closing.push_async_callback(extension.close)

    @contextlib.asynccontextmanager
    async def _ending_processes(self) -> AsyncIterator[None]:
        with contextlib.ExitStack() as afterwards:
            for extension in self.extensions:
                afterwards.callback(extension.after_processes_end)
                await extension.before_processes_end()
            yield

    def _on_incident(self, incident: Incident) -> None:
        for extension in self.extensions:
            extension.on_incident(incident)
        if incident.stop and self.on_limit:
            self.on_limit()
        self.notices.record(incident)

    def environment(self, startup: Startup | None = None) -> dict[str, str]:
        """A new shell's variables, or those of a user with other startup files."""
        sandbox = self.sandbox
        variables = shell_environment(
            self.config,
            self.secrets.environment,
            sandbox.environment(),
            host_programs=sandbox.traits.host_programs,
        )
        return (startup or self.shell.startup).applied_to(variables, self.config)

    def _refuse_if_closed(self) -> None:
        if self.closed:
            raise BashwardError("this tool is closed")


def _no_workspace(config: Config, backend: Backend) -> Path:
    if not (config.sandbox.as_built or "sandbox.as_built" in backend.ignores):
        raise ConfigError("a tool needs a workspace, unless sandbox.as_built is set")
    return NO_WORKSPACE


def _workspace_folder(workspace: str | os.PathLike[str]) -> Path:
    try:
        folder = Path(workspace).expanduser().resolve(strict=True)
    except (OSError, RuntimeError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise ConfigError(f"cannot use the workspace {os.fspath(workspace)!r}: {cause}") from None
    if not folder.is_dir():
        raise ConfigError(f"the workspace {folder} is not a directory")
    return folder

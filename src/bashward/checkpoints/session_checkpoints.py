"""A session's checkpoints, on the event loop. What only reads may be used while a call runs."""

import asyncio
import contextlib
import functools
import os
import time
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from bashward.checkpoints import coverage, outside, pruning, questions, reports
from bashward.checkpoints.authors import Evidence, Survivors
from bashward.checkpoints.heartbeat import Heartbeat, has_killed_tool
from bashward.checkpoints.history import Author, History, Step, net_change
from bashward.checkpoints.index import Index
from bashward.checkpoints.recorder import Choice, Recorder
from bashward.checkpoints.store import DamagedStore, StoreError, explained, folder_for
from bashward.checkpoints.values import Change, Checkpoint, Undone
from bashward.checkpoints.waiting import Progress, aside, is_on_host, tree_of
from bashward.errors import BashwardError, BashwardWarning
from bashward.files.entries import Delta, visible
from bashward.host.threads import compute
from bashward.host.workers import cleaner
from bashward.policy import Decision, Verdict
from bashward.sandbox import Incident
from bashward.session.answer import shorten
from bashward.session.call import Call, Interrupted
from bashward.session.extension import Extension
from bashward.session.gate import scanner_ready
from bashward.session.session import Session

if TYPE_CHECKING:
    from bashward.checkpoints.diff import FileDiff

_T = TypeVar("_T")

OPENING = object()
"""Given in place of a checkpoint, it selects all of this tool's steps and no other tool's."""
_BEAT_SECONDS = 0.25
_MAX_LABEL = 80
_USUAL_PATH = 160


class SessionCheckpoints(Extension):
    _recorder: Recorder

    def __init__(self, session: Session) -> None:
        self._session = session
        self._sandbox = session.sandbox
        self._on_host = is_on_host(session.sandbox)
        self._survivors = Survivors(session.sandbox)
        self._held = contextlib.ExitStack()
        self._using_store = asyncio.Lock()
        self._heartbeat: Heartbeat | None = None
        """None while nothing is recorded."""
        self.failure = ""
        """Why nothing is recorded though it should be. Each call tries again."""
        self._beat: asyncio.TimerHandle | None = None
        self._decision: Decision | None = None
        """The policy's decision on the running call."""
        self._scanned_for: Decision | None = None
        """The decision on a call that runs right after `reconsider` has scanned, and needs no second scan."""
        self._label, self._began, self._unseen_before = "", 0.0, 0.0
        self._is_overdue = False
        """The last call's changes could not be recorded as it ended."""
        self._last_step = 0
        self._call_steps: list[Step] = []
        self._changed: Delta = {}
        """What the call that has just ended changed."""

    @functools.cached_property
    def _is_temporary(self) -> bool:
        """The files end with this tool, and so does their store."""
        return self._session.is_temporary or not self._on_host

    @functools.cached_property
    def _place(self) -> Path:
        """The path that names the store. A temporary store's does not exist, so it is swept after a kill."""
        workspace = self._sandbox.spec.workspace
        return workspace / self._session.log.shell if self._is_temporary else workspace

    @functools.cached_property
    def _folder(self) -> Path:
        return folder_for(self._place)

    async def start(self, call: Call, start_sandbox: Callable[[], Awaitable[None]]) -> None:
        session, traits = self._session, self._sandbox.traits
        if (session.is_temporary or traits.files == "own") and not session.config.policy.allow_undoable:
            await start_sandbox()  # these files are nobody's work, so recording waits until it is asked for
        elif traits.files == "mounted" and has_killed_tool(self._folder):
            await self._try_to_begin(call)  # first, or the git guard would carry its work over unrecorded
            await start_sandbox()
        elif traits.files == "mounted" and traits.host_programs and os.path.isdir(self._folder):
            # Scan while the sandbox starts, if a store exists already and the start changes no owners.
            beginning = asyncio.create_task(self._try_to_begin(call))
            try:
                await start_sandbox()
            except BaseException:
                await asyncio.gather(beginning, return_exceptions=True)
                raise
            await beginning
        else:
            await start_sandbox()
            await self._try_to_begin(call)

    @property
    def is_recording(self) -> bool:
        return self._heartbeat is not None

    async def begin(self, call: Call) -> None:
        """Take the first checkpoint."""
        sandbox, held, progress = self._sandbox, self._held, Progress()
        tree = held.enter_context(contextlib.closing(tree_of(sandbox)))
        # A named session goes on as the same tool.
        tool = self._session.journal.get("checkpoints") or self._session.log.shell

        def pulse(done: int, found: int) -> None:
            if call.interrupted:
                raise Interrupted
            progress.show(done, found)

        def begin() -> None:
            store = held.enter_context(outside.opened_store(self._place, sandbox.spec.config))
            self._recorder = Recorder(store, tree, sandbox.spec, sandbox.traits.files, tool, watched=True)
            held.callback(self._recorder.close)
            facts = outside.facts_of(sandbox.spec, sandbox.traits.files, self._session.log.shell)
            self._heartbeat = held.enter_context(contextlib.closing(self._recorder.open(facts, pulse)))
            self._last_step = store.last_id()
            pruning.sweep()

        try:
            with contextlib.closing(progress):
                await self._aside(begin)
        except (Exception, asyncio.CancelledError):
            await self._close_store()
            raise
        self.failure, self._is_overdue = "", False
        self._pass_on_notices()
        self._session.journal.write({"checkpoints": tool})

    async def _try_to_begin(self, call: Call) -> None:
        """A store that cannot be used stops no work."""
        try:
            try:
                await self.begin(call)
            except DamagedStore as error:
                await self._set_aside(error)
                await self.begin(call)
        except StoreError as error:
            is_news, self.failure = not self.failure, str(error)
            if is_news:
                _warn(f"there are no checkpoints for now, so a call that destroys a file asks first: {error}")

    async def _set_aside(self, error: DamagedStore) -> None:
        await self._close_store()
        with contextlib.suppress(StoreError):  # then it is found damaged again
            if place := await self._aside(lambda: pruning.set_aside(self._folder, "damaged")):
                _warn(f"{error}; they are now in {place}, and a new history begins")

    async def _close_store(self) -> None:
        self._heartbeat = None
        async with self._using_store:
            with contextlib.suppress(OSError):
                await cleaner.run(self._held.close)

    async def _catch_up(self, call: Call) -> str:
        """Before a call: record what has changed, in a new store if need be. Returns why that failed."""
        if self._heartbeat and self._recorder.store.is_removed():
            self.failure = f"{self._folder} was removed"
            _warn(f"{self.failure}, so a new history of checkpoints begins")
            await self._close_store()
        try:
            if self._heartbeat and self._on_host:
                await self._scan()
        except DamagedStore as error:
            self.failure = str(error)
            await self._set_aside(error)
        except BashwardError as error:
            return str(error)
        if self.failure:
            await self._try_to_begin(call)
        return self.failure

    async def close(self) -> None:
        try:
            if self._heartbeat and self._on_host and (self._survivors or self._is_overdue):
                with contextlib.suppress(BashwardError):
                    await self._scan()
                    if not self._beat:
                        self._heartbeat.idle(jobs=False)
        finally:
            if self._beat:
                self._beat.cancel()
            self._beat = None
            await self._close_store()
            if self._is_temporary:
                with contextlib.suppress(OSError):
                    await cleaner.run(lambda: pruning.remove(self._folder, spare_ids=False))

    async def reconsider(self, call: Call, decision: Decision) -> Decision:
        """Lift a question about a loss that can be undone, or raise one about a loss that cannot."""
        if not (self._heartbeat or self.failure) or decision.verdict is Verdict.DENY:
            return decision
        settings = self._session.config.policy
        may_ask = self._on_host and settings.preset != "sandbox-only"
        failure = await self._catch_up(call)
        if decision.verdict is Verdict.ASK and settings.allow_undoable and not failure:
            search = functools.partial(self._search, thorough=True)
            decision = await questions.allow_if_covered(self._session, call, decision, search)
        if may_ask and (failure or self._recorder.has_files_not_kept):
            decision = await questions.ask_if_not_covered(
                self._session, call, decision, self._search, failure
            )
        self._scanned_for = (
            decision if self._on_host and decision.verdict is Verdict.ALLOW and not failure else None
        )
        return decision

    async def _search(self, find: Callable[[Index], _T], *, thorough: bool = False) -> _T:
        if thorough:
            await self._scan(thorough=True)
        return await self._aside(lambda: find(self._recorder.store.index))

    async def begin_call(self, command: str, decision: Decision) -> str | None:
        """Why the call must not run after all, if it was allowed for a checkpoint that has now failed."""
        if not self._heartbeat:
            if self.failure:
                self._session.notices.add(f"this call has no checkpoint: {self.failure}")
            return None
        if await self._needs_no_checkpoint(command):
            return None
        is_behind = False
        try:
            if decision is not self._scanned_for:
                await self._scan()
        except BashwardError as error:
            if decision.rule == questions.COVERED_RULE:
                return f"there is no checkpoint to bring the files back: {error}"
            is_behind = True
            self._session.notices.add(f"this call has no checkpoint: {error}")
        first_line = self._session.gate.last_admitted[:2000].strip().partition("\n")[0]
        self._start_step(shorten(first_line, _MAX_LABEL), decision)
        # After two failures in a row, the earlier call's changes count as this one's.
        self._unseen_before = self._began if is_behind and not self._is_overdue else 0.0
        return None

    async def _needs_no_checkpoint(self, command: str) -> bool:
        """A pod has no watcher, so a checkpoint lists all its files twice. A call that only reads is spared.

        Should it write after all, the user's own files are safe: they change only in an apply.
        """
        if self._sandbox.traits.files != "copied" or self._survivors or self._is_overdue:
            return False
        policy, directory = self._session.gate.policy, self._session.directory
        return await aside(lambda: policy.only_reads(command, directory))

    async def after_command(self) -> None:
        if self._beat:
            self._changed = await self._end_step()
            if self._changed and (lost := reports.lost_for_good(self._changed)):
                self._session.notices.add(f"undo cannot bring back what this call changed in {lost}")

    async def finish_call(self) -> tuple[tuple[Change, ...], dict[str, Any]]:
        """What the call changed, for its result and for its record in the log. It never raises."""
        await self.after_command()
        delta, self._changed = self._changed, {}
        return (tuple(visible(delta)), await self._log_fields(delta)) if delta else ((), {})

    @contextlib.asynccontextmanager
    async def recording(self, call: Call, label: str) -> AsyncIterator[outside.Recording]:
        """Record the host's own changes as one call. The caller must have the session's turn."""
        if (failure := await self._catch_up(call)) or not self._heartbeat:
            yield outside.Recording({"": failure})
            return
        left_out = await self._search(Index.left_out)
        self._start_step(label, None)
        try:
            yield outside.Recording(left_out)
        finally:
            await self._end_step()

    def _start_step(self, label: str, decision: Decision | None) -> None:
        assert self._heartbeat
        self._label, self._began, self._decision, self._call_steps = label, time.time(), decision, []
        self._heartbeat.in_call(label, self._began)
        self._beat = asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._touch_heartbeat)

    async def _end_step(self) -> Delta:
        assert self._heartbeat
        shell = self._session.shell
        left_jobs = await self._survivors.after_call(shell.is_own, shell.has_jobs)
        try:
            await self._scan(call_has_ended=True)
            if left_jobs and not self._call_steps:
                await self._aside(lambda: self._recorder.add(Author.CALL, self._label, self._began))
        except BashwardError as error:
            self._is_overdue = True
            self._heartbeat.unrecorded()
            self._session.notices.add(f"this call's changes are not recorded yet: {error}")
            return {}
        finally:
            if self._beat:
                self._beat.cancel()
            self._beat = self._decision = None
        self._is_overdue = False
        self._heartbeat.idle(bool(self._survivors))
        steps, self._call_steps = self._call_steps, []
        return net_change(steps) if steps else {}

    async def checkpoint(self, label: str) -> Checkpoint:
        await self._scan(thorough=True)
        return await self._aside(lambda: self._recorder.add(Author.MARK, label).checkpoint())

    async def checkpoints(self) -> list[Checkpoint]:
        await self._scan()
        return await self._aside(lambda: self._recorder.history().checkpoints())

    async def delta(self, since: object) -> Delta:
        await self._scan()
        choose = self._since(OPENING if since is None else since)
        return await self._aside(lambda: self._recorder.delta(choose))

    def _since(self, checkpoint: object) -> Choice:
        tool = self._recorder.tool
        return lambda history: history.of_tool(tool) if checkpoint is OPENING else history.since(checkpoint)

    async def diffs(self, since: object) -> "list[FileDiff]":
        from bashward.checkpoints.diff import file_diffs

        delta = await self.delta(since)
        await scanner_ready()
        return await self._aside(lambda: [*file_diffs(delta, self._recorder.store, self._session.secrets)])

    async def undo(self, to: object, force: bool) -> Undone:
        await self._scan()
        evidence = await self._evidence()
        choose = functools.partial(History.latest, force=force) if to is None else self._since(to)
        undone, steps = await self._writing(lambda: self._recorder.undo(choose, evidence, force=force))
        for step in steps:
            if step.id == undone.redo:
                await self._log("undo", step.delta)
                for note in undone.notes[:3] if step.has_changes else ():
                    self._session.notices.add(note)
        return undone

    async def _scan(self, *, thorough: bool = False, call_has_ended: bool = False) -> None:
        """Record what has happened since the last scan."""
        recorder = self._recorder
        if not (thorough or self._is_overdue or self._using_store.locked()) and recorder.is_up_to_date():
            return
        if not (self._on_host or self._sandbox.alive):
            raise BashwardError(self._sandbox.loss)
        evidence, since = await self._evidence(), self._began if call_has_ended else None
        await self._writing(lambda: recorder.record(evidence, thorough=thorough, ours_since=since))
        if self._is_overdue and self._heartbeat and not self._beat:
            self._is_overdue = False
            self._heartbeat.idle(bool(self._survivors))

    async def _evidence(self) -> Evidence:
        if not self._beat:
            return Evidence(await self._survivors.open_files() if self._survivors else ())
        policy, decision, workspace = self._session.gate.policy, self._decision, self._sandbox.workspace

        @functools.cache
        def named() -> Callable[[str], bool]:
            return coverage.covers(policy.targets(decision) if decision else (), workspace)

        return Evidence(is_named=lambda path: named()(path), unseen_before=self._unseen_before)

    async def _writing(self, work: Callable[[], _T]) -> tuple[_T, list[Step]]:
        """Do `work`, then report and return the new steps that concern this tool, whoever recorded them."""
        store, tool = self._recorder.store, self._recorder.tool

        def work_and_read() -> tuple[_T, list[Step]]:
            outcome, steps = work(), store.steps(after=self._last_step)
            self._last_step = max((step.id for step in steps), default=self._last_step)
            steps = [step for step in steps if tool in step.tools or step.author is Author.UNDO]
            return outcome, [*store.load(steps)]

        outcome, steps = await self._aside(work_and_read)
        self._pass_on_notices()
        for step in steps:
            if step.author is Author.UNDO:
                for notice in reports.told_of_undo(step.delta):
                    with contextlib.suppress(ValueError):  # after a redo, the order says how things stand
                        self._session.notices.waiting.remove(notice)
                    self._session.notices.add(notice)
            elif self._beat and step.tools[tool] == self._began:
                self._call_steps.append(step)
            elif step.has_changes and step.author is not Author.INTENT:
                await self._log("changed", step.delta, by=step.author.value)
        return outcome, steps

    def _pass_on_notices(self) -> None:
        while self._recorder.notices:
            self._sandbox.spec.report(Incident("wall", self._recorder.notices.pop(0), {"wall": "git"}))

    async def _log_fields(self, delta: Delta) -> dict[str, Any]:
        await scanner_ready()
        redact = self._session.redactor.redact
        size = _USUAL_PATH * len(delta)
        return await compute(lambda: reports.log_fields(delta, lambda text: redact(text)[0]), size)

    async def _log(self, kind: Literal["changed", "undo"], delta: Delta, **more: str) -> None:
        fields = await self._log_fields(delta)
        try:
            if fields.get("changes") or "host_may_run" in fields:
                self._session.log.changed(kind, {**more, **fields})
        except BashwardError as error:
            self._session.notices.add(f"an event is missing from the audit log: {error}")

    async def _aside(self, work: Callable[[], _T]) -> _T:
        async with self._using_store:
            with explained(self._folder):
                return await aside(work)

    def _touch_heartbeat(self) -> None:
        """After a kill, the heartbeat's time separates the call's changes from the user's later ones."""
        if self._heartbeat:
            self._heartbeat.touch()
            self._beat = asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._touch_heartbeat)


def _warn(text: str) -> None:
    warnings.warn(text, BashwardWarning, stacklevel=1)

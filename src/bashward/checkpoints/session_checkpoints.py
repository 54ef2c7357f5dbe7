"""A session's checkpoints. Every method is for the holder of the session's turn."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from bashward.checkpoints import authors, pruning, reports
from bashward.checkpoints.history import Author, Step
from bashward.checkpoints.jobs import Jobs
from bashward.checkpoints.presence import Heartbeat
from bashward.checkpoints.recorder import Blame, Recorder, by, explained
from bashward.checkpoints.store import Slow, Store, folder_for, opening
from bashward.checkpoints.values import Change, Checkpoint, Undone
from bashward.checkpoints.waiting import Progress, aside, is_on_host, tree_of
from bashward.errors import BashwardError
from bashward.files.entries import Delta, format_paths, visible
from bashward.host.threads import compute
from bashward.host.workers import cleaner
from bashward.policy import Decision
from bashward.policy.decision import revised
from bashward.session.answer import shorten
from bashward.session.call import Call, Interrupted
from bashward.session.extension import Extension
from bashward.session.gate import scanner_ready
from bashward.session.session import Session

if TYPE_CHECKING:
    from bashward.checkpoints.diff import FileDiff

_T = TypeVar("_T")

COVERED_RULE = "checkpoints: can be undone"
_BEAT_SECONDS = 0.25
_MAX_LABEL = 80
_USUAL_PATH = 160
# A write through a hard link that is gone again by the end of the call leaves no hint.
_MAY_LINK = re.compile(r"ln(?<!\wln) +(?!-\w*s)|cp(?<!\wcp) +-\w*l|\.link(?:Sync)?\(|hardlink")
_CHANGES_GLOBS = re.compile("dotglob|GLOBIGNORE|nocaseglob")


class SessionCheckpoints(Extension):
    _recorder: Recorder

    def __init__(self, session: Session) -> None:
        self._session = session
        self._sandbox = session.sandbox
        # A sandbox's own files end with it, and no other tool sees them.
        self._is_temporary = session.sandbox.traits.files == "own"
        workspace = session.sandbox.spec.workspace
        self._folder = folder_for(workspace / session.log.shell if self._is_temporary else workspace)
        self._on_host = is_on_host(session.sandbox)
        self._jobs = Jobs(session.sandbox)
        self._held = contextlib.ExitStack()
        self._presence: Heartbeat | None = None
        self._beat: asyncio.TimerHandle | None = None
        self._command = self._label = ""
        self._began = self._looked = time.time()
        self._overdue: Blame | None = None
        """For the changes of a call that could not be recorded as it ended."""
        self._is_behind = False
        self._plain_globs = True

    async def start(self, call: Call, start_sandbox: Callable[[], Awaitable[None]]) -> None:
        """Start the sandbox, and take the first checkpoint. After a failure, too, `close` must follow."""
        # Both at once only where that is quick, and the start changes no owners.
        if not (self._sandbox.traits.host_programs and self._on_host and os.path.isdir(self._folder)):
            await start_sandbox()
            await self._begin(call)
            return
        beginning = asyncio.create_task(self._begin(call))
        try:
            await start_sandbox()
        except BaseException:
            await asyncio.gather(beginning, return_exceptions=True)
            raise
        await beginning

    async def _begin(self, call: Call) -> None:
        sandbox, config, progress = self._sandbox, self._session.config, Progress()
        tree = self._held.enter_context(contextlib.closing(tree_of(sandbox, in_use=True)))
        hiding = config.sandbox.model_dump(mode="json", include={"hide", "show", "hide_env_files"})
        facts: dict[str, object] = {
            "workspace": str(sandbox.spec.workspace),
            "on_host": self._on_host,
            "private": [str(path) for path in sandbox.spec.private],
            "shell": self._session.log.shell,
            "config": {
                **{name: getattr(config, name).model_dump(mode="json") for name in ("checkpoints", "audit")},
                "redaction": {"patterns": config.redaction.patterns, "keep": config.redaction.keep},
                "env": {"secrets": config.env.secrets},
                "sandbox": hiding,
            },
        }

        def pulse(done: int, found: int) -> None:
            if call.interrupted:
                raise Interrupted
            progress.show(done, found)

        def appear(tool: int) -> None:
            self._presence = self._held.enter_context(contextlib.closing(Heartbeat(self._folder, tool)))

        @opening(self._folder)
        def begin() -> None:
            store = self._held.enter_context(contextlib.closing(Store(self._folder)))
            store.keep_until(config.checkpoints.max_age_days)
            self._held.callback(store.keep_until, config.checkpoints.max_age_days)
            self._recorder = recorder = Recorder(store, tree, sandbox.spec, on_host=self._on_host)
            quiet, recorder.pulse = recorder.pulse, pulse
            recorder.begin(facts, appear)
            recorder.pulse = quiet

        with contextlib.closing(progress):
            await self._aside(begin)
        await self._aside(pruning.sweep)

    async def close(self) -> None:
        """While the sandbox still stands."""
        try:
            if self._presence and (self._jobs or self._overdue):
                # No thread can be started once Python has begun to exit.
                with contextlib.suppress(BashwardError, RuntimeError):
                    await self._look()
            if self._presence and not self._overdue and not self._beat:
                self._presence.idle(jobs=False)
        finally:
            if self._beat:
                self._beat.cancel()
            self._presence = None
            with contextlib.suppress(OSError):
                await cleaner.run(self._held.close)
                if self._is_temporary:
                    await cleaner.run(lambda: pruning.remove(self._folder))

    async def reconsider(self, call: Call, decision: Decision) -> Decision:
        """Allow a call whose only question is the loss of files that the checkpoint holds."""
        from bashward.checkpoints import coverage

        session = self._session
        if not session.config.policy.allow_undoable:
            return decision
        if (losses := await call.wait(lambda: aside(lambda: session.gate.policy.losses(decision)))) is None:
            return decision
        plain_globs = self._plain_globs and not any(
            _CHANGES_GLOBS.search(part.text) for part in decision.parts
        )
        try:
            removals, gaps = await call.wait(
                lambda: coverage.at_risk(losses, self._sandbox, session.environment())
            )
            await self._look(thorough=True)
            index, workspace = self._recorder.index, self._sandbox.workspace
            gaps |= await self._aside(lambda: coverage.find_gaps(removals, index, workspace, plain_globs))
        except BashwardError as error:
            return revised(decision, f"there is no checkpoint of it: {error}")
        if not gaps:
            return revised(decision, "the checkpoint holds all that it could destroy", COVERED_RULE)
        names = format_paths((f"{format_paths([path])} ({why})" for path, why in sorted(gaps.items())), 3)
        return revised(decision, f"the checkpoint does not cover {names}")

    async def begin_call(self, command: str, decision: Decision) -> str | None:
        """Why the call must not run after all, if it was allowed for a checkpoint that has now failed."""
        self._is_behind = False
        try:
            await self._look()
        except BashwardError as error:
            if decision.rule == COVERED_RULE:
                return f"there is no checkpoint to bring the files back: {error}"
            self._is_behind = True
            self._session.notices.add(f"this call has no checkpoint: {error}")
        first_line = (await self._session.gate.redact(command[:2000])).strip().partition("\n")[0]
        self._command, self._label, self._began = command, shorten(first_line, _MAX_LABEL), time.time()
        self._plain_globs = self._plain_globs and not _CHANGES_GLOBS.search(command)
        assert self._presence
        self._presence.in_call(self._label, self._began)
        self._beat = asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._show_life)
        return None

    async def _after_call(self) -> Delta:
        """What the call changed. It never raises: the call has run, and must get its answer."""
        assert self._presence
        assert self._beat
        self._beat.cancel()
        self._beat = None
        shell, label, began, ended = self._session.shell, self._label, self._began, time.time()
        left_jobs = await self._jobs.after_call(self._command, shell.is_own, shell.has_jobs)

        def by_time(delta: Delta) -> authors.Shares:
            return authors.within(delta, label, began, ended)

        # After two failures in a row, the earlier call's changes count as this one's.
        blame = by_time if self._is_behind and not self._overdue else by(Author.CALL, label)
        try:
            with self._recorder.selection.hidden.after_our_changes():
                steps = await self._record(blame, began, thorough=bool(_MAY_LINK.search(self._command)))
            own = next((step.delta for step in steps if step.author is Author.CALL), {})
            if left_jobs and not own:
                await self._aside(lambda: self._recorder.mark(label, Author.CALL))
        except BashwardError as error:
            self._overdue = by_time
            self._session.notices.add(f"the last call's changes are not recorded yet: {error}")
            return {}
        self._overdue = None
        self._presence.idle(bool(self._jobs))
        return own

    async def finish_call(self) -> tuple[tuple[Change, ...], dict[str, Any]]:
        """What the call changed, for its result and for its record in the log."""
        if not (delta := await self._after_call()):
            return (), {}
        return tuple(visible(delta)), await self._log_fields(delta)

    async def _log_fields(self, delta: Delta) -> dict[str, Any]:
        await scanner_ready()
        redact = self._session.redactor.redact
        size = _USUAL_PATH * len(delta)
        return await compute(lambda: reports.log_fields(delta, lambda text: redact(text)[0]), size)

    async def checkpoint(self, label: str) -> Checkpoint:
        await self._look(thorough=True)
        return await self._aside(lambda: self._recorder.mark(label))

    async def checkpoints(self) -> list[Checkpoint]:
        await self._look()
        return self._recorder.history.checkpoints()

    async def delta(self, since: object) -> Delta:
        await self._look()
        return await self._aside(lambda: self._recorder.delta(since))

    async def changes(self, since: object) -> list[Change]:
        return visible(await self.delta(since))

    async def diffs(self, since: object) -> "list[FileDiff]":
        from bashward.checkpoints.diff import file_diffs

        delta = await self.delta(since)
        await scanner_ready()
        return await self._aside(lambda: [*file_diffs(delta, self._recorder.store, self._session.secrets)])

    async def undo(self, to: object, force: bool) -> Undone:
        recorder = self._recorder
        await self._look(thorough=True)
        others = by(Author.UNSURE if self._jobs else Author.PERSON)
        undone = await self._aside(lambda: recorder.undo(*recorder.plan(to, force), others))
        if undone.redo:
            step = recorder.history.step(undone.redo)
            self._tell(step, undone.notes)
            await self._log("undo", step.delta)
        return undone

    async def _look(self, thorough: bool = False) -> None:
        """Record what happened since the last call."""
        loop, recorder = asyncio.get_running_loop(), self._recorder

        def by_signs(delta: Delta) -> authors.Shares:
            signs = asyncio.run_coroutine_threadsafe(self._jobs.signs(), loop).result()
            return authors.between_calls(delta, signs, recorder.selection.ignores, recorder.tree.small_file)

        blame = self._overdue or (by_signs if self._jobs else by(Author.PERSON))
        steps = await self._record(blame, self._looked, thorough=thorough, asks_sandbox=blame is by_signs)
        if self._overdue and self._presence:
            self._overdue = None
            self._presence.idle(bool(self._jobs))
        for step in steps:
            if step.author is not Author.PERSON:
                await self._log("changed", step.delta, by=step.author.value)

    async def _record(
        self, blame: Blame, began: float, *, thorough: bool, asks_sandbox: bool = False
    ) -> list[Step]:
        recorder, now = self._recorder, time.time()
        steps = None
        if self._on_host and not thorough:
            # A thread would cost more than a small change does.
            if recorder.tree.hints(False) == {}:
                steps = []
            elif not asks_sandbox:
                with explained(self._folder), contextlib.suppress(Slow):
                    steps = recorder.record(blame, began, hurry=True)
        if steps is None:
            if not (self._on_host or self._sandbox.alive):
                raise BashwardError(self._sandbox.loss)
            steps = await self._aside(lambda: recorder.record(blame, began, thorough=thorough))
        self._looked = now
        while recorder.from_outside:
            self._tell(recorder.from_outside.pop(0), ())
        return steps

    def _tell(self, undo: Step, notes: tuple[str, ...]) -> None:
        if changes := visible(undo.delta):
            for notice in (reports.told_of_undo(changes), *notes[:3]):
                self._session.notices.add(notice)

    async def _log(self, kind: Literal["changed", "undo"], delta: Delta, **more: str) -> None:
        fields = await self._log_fields(delta)
        try:
            if fields.get("changes") or "host_may_run" in fields:
                self._session.log.changed(kind, {**more, **fields})
        except BashwardError as error:
            self._session.notices.add(f"an event is missing from the audit log: {error}")

    async def _aside(self, work: Callable[[], _T]) -> _T:
        with explained(self._folder):
            return await aside(work)

    def _show_life(self) -> None:
        """If the host is killed, this tells the call's changes from those made afterwards."""
        if self._presence:
            self._presence.touch()
            self._beat = asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._show_life)

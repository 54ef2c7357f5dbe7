"""What the guards have seen: logged at once, and held for the next result."""

import asyncio
import contextlib
from dataclasses import replace

from bashward.audit import AuditLog
from bashward.errors import BashwardError
from bashward.host.pacing import Stopped, briefly
from bashward.host.threads import compute, examine
from bashward.output import Redactor, printable, ready
from bashward.sandbox import Incident
from bashward.session.gate import scanner_ready

_MAX_WAITING = 50


class Notices:
    def __init__(self, log: AuditLog, redactor: Redactor) -> None:
        self._log = log
        self._redactor = redactor
        self.waiting: list[str] = []
        self._unlogged: list[Incident] = []
        self._catching_up: asyncio.Task[None] | None = None

    def add(self, notice: str) -> None:
        if notice not in self.waiting and len(self.waiting) < _MAX_WAITING:
            self.waiting.append(notice)

    def record(self, incident: Incident) -> None:
        if incident.notice:
            self.add(incident.notice)
        if ready().done() and not self._unlogged:
            with contextlib.suppress(Stopped, BashwardError):
                self._write(briefly(lambda: self._masked(incident)))
                return
        # Masking it now would hold up every shell: the secret patterns are loading, or one of them is slow.
        if not self._unlogged:
            self._catching_up = asyncio.create_task(self._catch_up())
        self._unlogged.append(incident)

    async def logged(self) -> None:
        """Wait until every incident so far is in the log."""
        if self._unlogged and self._catching_up:
            await asyncio.wait([self._catching_up])

    async def take(self, more: list[str]) -> list[str]:
        """The waiting notices and `more`, fit to show. Both are emptied."""
        if not (self.waiting or self._unlogged or more):
            return []
        await self.logged()
        await scanner_ready()
        taken, self.waiting = [*self.waiting, *more], []
        more.clear()
        return [
            printable((await examine(self._redactor.redact, text))[0], keep_newlines=False) for text in taken
        ]

    async def _catch_up(self) -> None:
        with contextlib.suppress(BashwardError):  # each write then fails the same way, and says so
            await scanner_ready()
        while self._unlogged:
            try:
                self._write(await compute(lambda: self._masked(self._unlogged[0]), 0))
            except BashwardError as error:
                self.add(f"an event is missing from the audit log: {error}")
            finally:
                del self._unlogged[0]

    def _masked(self, incident: Incident) -> Incident:
        redact = self._redactor.redact
        facts = {
            name: redact(fact)[0] if isinstance(fact, str) else fact for name, fact in incident.facts.items()
        }
        return replace(incident, notice=incident.notice and redact(incident.notice)[0], facts=facts)

    def _write(self, incident: Incident) -> None:
        try:
            self._log.incident(kind=incident.kind, notice=incident.notice, facts=incident.facts)
        except BashwardError as error:
            self.add(f"an event is missing from the audit log: {error}")

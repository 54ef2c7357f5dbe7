"""What a named session saves with each call's result, and takes up again when it is reopened."""

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from bashward.errors import SandboxError
from bashward.host.threads import compute
from bashward.policy.scope import Memory
from bashward.policy.stored import NOTHING_KNOWN, dump_memory, load_memory
from bashward.sandbox.processes import shell_processes
from bashward.session.answer import brief
from bashward.session.call import Call
from bashward.session.extension import Extension
from bashward.session.journal import JournalError
from bashward.session.ledger import UNFINISHED
from bashward.session.references import by_digest, replace_each
from bashward.session.session import Session
from bashward.session.snapshots import ShellSnapshots
from bashward.shell.state import in_quotes

_SHELL = "shell/"
_UNSAVED = (
    "the shell's state could not be saved after the last call, so a reopened session has an earlier one"
)
_LOST_JOBS = "the session was reopened, and background jobs do not survive that"


class SavedSession(Extension):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._journal = session.journal
        self._snapshots = session.use(ShellSnapshots)
        self._texts: Mapping[str, str] = {}
        self._memory: Memory | None = None
        """This and the texts of the shell's state are what the journal has."""
        self._approved = (0, 0)
        """How many remembered rules and hosts it has."""
        self._file_secrets: dict[str, str] = {}
        """The references that stand in the journal for the values of the workspace's secret files."""
        self._file_secret_count = 0
        self._is_restored = False

    async def start(self, call: Call, start_sandbox: Callable[[], Awaitable[None]]) -> None:
        await start_sandbox()
        with self._journal.reading():
            await self._restore(call)
        self._is_restored = True

    async def _restore(self, call: Call) -> None:
        session, journal = self._session, self._journal
        notices = [*journal.get("untold", ()), journal.get(UNFINISHED), _of_jobs(journal.get("jobs"))]
        journal.write({"untold": list(filter(None, notices)) or None, UNFINISHED: None, "jobs": None})
        stored_texts = {key: text for key, text in journal.values.items() if key.startswith(_SHELL)}
        self._texts = texts = await compute(lambda: self._revealed(stored_texts), 0) if stored_texts else {}
        if texts:
            session.reopened = True
            notices.append(await call.wait(lambda: self._snapshots.restore(texts)))
            stored = session.references.load(journal.get("policy"))
            session.gate.policy = session.gate.policy.with_memory(
                load_memory(stored) if stored else NOTHING_KNOWN
            )
        session.gate.remember(session.references.load(journal.get("rules")) or ())
        session.hosts.approve(journal.get("hosts", ()))
        session.output.number = journal.get("outputs", 0)
        for notice in filter(None, notices):
            session.notices.add(notice)

    async def changes(self) -> dict[str, Any]:
        """After a call: what to write to the journal together with its result."""
        session = self._session
        changes: dict[str, Any] = {}
        if (snapshot := await self._snapshots.take()) is None:
            if session.sandbox.alive:
                session.notices.add(_UNSAVED)
        else:
            if (texts := snapshot.texts) is not self._texts:
                changes = await compute(lambda: self._hidden_changes(texts), 0)
            if (memory := session.gate.policy.memory) is not self._memory:
                changes["policy"] = session.references.dump(dump_memory(memory))
            self._texts, self._memory = texts, memory
        rules, hosts = session.gate.remembered, session.hosts.approved
        if self._approved != (len(rules), len(hosts)):
            self._approved = len(rules), len(hosts)
            storable = [rule for rule in rules if not session.references.holds_secret(rule)]
            changes |= {"rules": session.references.dump(storable), "hosts": list(hosts)}
        jobs = [line for extension in session.extensions for line in extension.running_jobs()]
        for command in snapshot.jobs if snapshot else ():
            jobs.append(brief(await session.gate.redact(command)))
        changes["jobs"] = jobs if jobs or await self._has_daemons() else None
        return changes | {"untold": self._untold(), "outputs": session.output.number}

    async def _has_daemons(self) -> bool:
        shell = self._session.shell
        try:
            return shell.has_jobs and not all(map(shell.is_own, await shell_processes(self._session.sandbox)))
        except SandboxError:
            return True

    async def close(self) -> None:
        if self._is_restored:
            self._is_restored = False
            with contextlib.suppress(JournalError):
                self._journal.write({"untold": self._untold()})

    def _hidden_changes(self, texts: Mapping[str, str]) -> dict[str, Any]:
        """A value of a secret file is not stored: a tool that no longer knew it would not mask it."""
        references, before = self._file_references(), self._texts
        return {
            _SHELL + key: replace_each(texts[key], references) if key in texts else None
            for key in {**before, **texts}
            if texts.get(key) != before.get(key)
        }

    def _revealed(self, stored: Mapping[str, str]) -> dict[str, str]:
        """A text keeps the reference to a value that no file has any more, and so is not restored."""
        values = {reference: value for value, reference in self._file_references().items()}
        return {key.removeprefix(_SHELL): replace_each(text, values) for key, text in stored.items()}

    def _file_references(self) -> dict[str, str]:
        with contextlib.suppress(SandboxError):
            if len(values := self._session.secrets.from_files()) != self._file_secret_count:
                self._file_secrets, self._file_secret_count = by_digest(values, in_quotes), len(values)
        return self._file_secrets

    def _untold(self) -> list[str] | None:
        session = self._session
        return [text for text in session.notices.waiting if not session.references.holds_secret(text)] or None


def _of_jobs(commands: list[str] | None) -> str | None:
    """An empty list stands for processes that no job accounts for, such as a daemon."""
    if commands is None:
        return None
    return f"{_LOST_JOBS}; these have ended: {'; '.join(commands)}" if commands else _LOST_JOBS

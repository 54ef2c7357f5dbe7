"""One call of the editor."""

import hashlib
import posixpath
import secrets
import time
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from bashward.editor import commands, search
from bashward.editor.files import FileError, Files, Found, Place, Unfinished
from bashward.editor.locking import host_folder, locked
from bashward.editor.permission import absolute, judge, pointing_at
from bashward.editor.report import Failure, Report
from bashward.editor.request import NAME, Create, Edit, Request, Search, View, describe, read_request
from bashward.editor.views import binary_kind, view_directory
from bashward.errors import AuditError, SandboxError
from bashward.host.threads import compute, examine
from bashward.output import printable
from bashward.policy import Verdict
from bashward.policy.decision import altered, reason_without_secrets
from bashward.session import staging
from bashward.session.answer import shorten
from bashward.session.call import Call, Interrupted
from bashward.session.gate import scanner_ready
from bashward.session.operation import Operation, Performed, Proposal, Unusable
from bashward.session.session import Session
from bashward.tool.result import EditorResult, Result, Status

_T = TypeVar("_T")

_ROOM_FOR_NOTICES = 500
_LONGEST_NAME = 300


class EditorOperation(Operation[EditorResult]):
    tool = "editor"
    runs_in = "sandbox"
    _request: Request
    _place: Place
    _home: str
    _rule: str
    """The policy's rule that decided on the call's path."""
    _name: str
    """The path for messages: on one line, and redacted."""

    def __init__(
        self,
        session: Session,
        call: Call,
        given: object,
        max_characters: int | None = None,
        tells_news: bool = True,
        most_bytes: int | None = None,
    ) -> None:
        """Without `tells_news`, notices that wait for the model are left for a later result.

        With `most_bytes`, a view gives the whole of a file up to that size, in a `document` block.
        """
        super().__init__(session, call, given)
        self._options = {"max_characters": max_characters, "tells_news": tells_news, "most_bytes": most_bytes}
        self._files = Files(session.sandbox)
        self._max_chars = session.config.output.max_chars
        self._room = min(max_characters or self._max_chars, self._max_chars - _ROOM_FOR_NOTICES)
        self._find_secrets = session.redactor.find_in_output

    @property
    def options(self) -> dict[str, Any]:
        return self._options

    @property
    def name(self) -> str:
        command = self.given.get("command") if isinstance(self.given, Mapping) else None
        return str(command) if command in ("glob", "grep") else NAME

    def validate(self) -> None:
        self._request = read_request(self.given)

    def not_run(self, refusal: Result) -> EditorResult:
        return EditorResult(**{field.name: getattr(refusal, field.name) for field in fields(refusal)})

    async def judge(self) -> Proposal:
        session, call, request = self.session, self.call, self._request
        await session.prepare(call)
        environment = {**session.sandbox.environment(), **session.config.env.set}
        workspace = session.sandbox.workspace
        path = absolute(request.path, workspace, environment)
        try:
            self._place = place = await call.wait(
                lambda: self._files.locate(path, for_writing=not isinstance(request, View))
            )
        except FileError as error:
            raise Unusable(f"cannot look up the path: {error}") from None
        await call.wait(scanner_ready)
        self._name = shorten(await self._shown(place.path), _LONGEST_NAME)

        spelled = posixpath.normpath(path)
        names, home = list(dict.fromkeys([place.path, spelled, *place.names])), environment.get("HOME", "")
        decision = judge(session.gate.policy, request, names, workspace, home)
        if (masked := [await session.gate.redact(name) for name in names]) != names:
            again = judge(session.gate.policy, request, masked, workspace, home)
            decision = altered(decision, reason=reason_without_secrets(decision, again))
        self._home, self._rule = home, decision.rule
        target = printable(
            spelled if spelled == place.path else f"{spelled} -> {place.path}", keep_newlines=False
        )
        verb, command = describe(request, target)
        return Proposal(command, workspace, pointing_at(decision, len(verb) + 1, target))

    async def perform(self, proposal: Proposal | None) -> Performed[EditorResult]:
        assert proposal is not None
        request, sandbox = self._request, self.session.sandbox
        began_at = time.perf_counter()
        status, failed, complaint = Status.EXITED, True, ""
        unchanged = () if isinstance(request, View) else ("nothing was changed",)
        try:
            # An approval can take minutes, in which a hidden file may be replaced.
            if proposal.decision.verdict is not Verdict.ALLOW:
                await self.session.prepare(self.call)
            report = await (self._view(request) if isinstance(request, View) else self._edit(request))
            failed = False
        except Failure as failure:
            report = Report(f"Error: {failure}", unchanged)
        except FileError as error:
            complaint = f"{self._place.path}: {error}"
            action = {View: "view", Search: "search"}.get(type(request), "write")
            report = Report(
                f"Error: cannot {action} {self._name}: {await self._shown(str(error))}",
                () if isinstance(error, Unfinished) else unchanged,
            )
        except Interrupted:
            status, report = Status.INTERRUPTED, Report("", ("interrupted", *unchanged))
        except (SandboxError, AuditError) as error:
            cause = await self._shown(str(error))
            status, report = Status.SHELL_LOST, Report("", (f"not finished: {cause}",))
        if sandbox.alive:  # after a view too, or the sandbox would think that the call goes on
            await sandbox.after_call(bool(complaint), complaint)
            if self._options["tells_news"]:
                waiting = await self.session.notices.take(self.session.take_news())
                report = replace(report, notices=(*report.notices, *waiting))
        return self._conclude(report, status, failed, time.perf_counter() - began_at)

    async def _view(self, request: View) -> Report:
        if isinstance(request, Search):
            return await self._search(request)
        found = await self.call.wait(lambda: self._files.read(self._place))
        if most := self._options["most_bytes"]:
            if len(data := await self._content(found)) > most:
                raise Failure(f"{self._name} is too large: {len(data)} bytes, and the limit is {most}")
            return await self._compute(
                partial(commands.whole, self._name, data, self._find_secrets), len(data)
            )
        if found.kind != "directory":
            data = await self._content(found)
            work = partial(commands.view, request, self._name, data, self._find_secrets, self._room)
            return await self._compute(work, len(data))
        if request.lines:
            raise Failure(f"{self._name} is a directory, so view_range does not apply")
        entries, hidden = await self.call.wait(lambda: self._files.entries(self._place))

        def render() -> Report:
            masked = [self._one_line(entry) for entry in entries]
            return view_directory(self._name, masked, hidden, self._max_chars - _ROOM_FOR_NOTICES)

        return await self._compute(render, 100 * len(entries))

    async def _search(self, request: Search) -> Report:
        answer = await self.call.wait(lambda: self._files.search(self._place, *search.arguments(request)))
        folder, _, answer = answer.partition(b"\0")
        policy, workspace = self.session.gate.policy, self.session.sandbox.workspace

        @cache
        def name_of(relative: str) -> str | None:
            path = posixpath.join(folder.decode(errors="replace"), relative)
            # Only the search's own path has been judged, and its matches show what other files hold.
            if request.verb == "grep" and path != self._place.path:
                decision = judge(policy, request, [path], workspace, self._home)
                if decision.verdict is not Verdict.ALLOW and decision.rule != self._rule:
                    return None
            return self._one_line(path)

        work = partial(search.report, request, answer, name_of, self._find_secrets, self._room)
        return await self._compute(work, 100 * len(answer))

    async def _edit(self, request: Edit) -> Report:
        if request.path.endswith(("/", "/.")):
            raise Failure(f"the path names a directory; to mean the file {self._name}, leave out the last /")
        # Every name of a file with hard links leads to the same lock.
        first_name = min(self._place.names, default=self._place.path)
        async with locked(host_folder(self.session.sandbox, first_name), self.call):
            return await self._read_and_write(request)

    async def _read_and_write(self, request: Edit) -> Report:
        place, creates = self._place, isinstance(request, Create)
        try:
            found = await self.call.wait(lambda: self._files.read(place))
        except FileError:
            if not creates:
                raise
            found = await self.call.wait(lambda: self._files.read(place, limit=-1))
        kind = binary_kind(found.data or b"")
        is_opaque = found.kind == "file" and (found.data is None or kind)
        if isinstance(request, Create) and is_opaque:
            work = partial(commands.overwrite_unread, request, self._name, kind, self._find_secrets)
        else:
            before = None if creates and found.kind == "missing" else await self._content(found)
            work = partial(commands.edit, request, self._name, before, self._find_secrets)
        data, report = await self._compute(work, found.size + len(request.text))
        if placeholder := self.session.secrets.placeholder_added(found.data or b"", data):
            raise Failure(
                f"{placeholder} is a redaction placeholder, not the real value; copy the file with `cp`"
            )
        if self.call.interrupted:
            raise Interrupted
        await self._write(found, data)
        if found.links > 1 and not place.names:
            parted = "the file had hard links that were not found in the workspace; they keep the old text"
            return replace(report, notices=(*report.notices, parted))
        return report

    async def _write(self, found: Found, data: bytes) -> None:
        """Not interruptible, so that the result says truly whether the file was written."""
        session, place, mark = self.session, self._place, secrets.token_hex(8)
        folder = host_folder(session.sandbox, place.path)
        try:
            with staging.recorded(folder and folder / Path(place.path).name, mark):
                await self._files.write(place, found, data, mark)
        except (FileError, SandboxError):
            await staging.remove_leftovers(session.sandbox.spec.workspace, session.notices.add)
            raise

    async def _content(self, found: Found) -> bytes:
        if found.data is not None:
            return found.data
        if found.kind == "file":
            raise Failure(commands.too_large(self._name, found.size))
        if found.kind == "symbolic link":
            raise Failure(f"{self._name} is a symbolic link that leads back to itself, or has just changed")
        if found.kind != "missing":
            raise Failure(f"{self._name} is a {found.kind}, not a regular file")
        is_relative = not self._request.path.startswith(("/", "~", "$"))
        if is_relative and self.session.directory != self.session.sandbox.workspace:
            raise Failure(
                f"{self._name} does not exist; a relative path starts at the workspace, and not at the "
                f"shell's directory, {await self._shown(self.session.directory)}"
            )
        raise Failure(f"{self._name} does not exist")

    async def _compute(self, work: Callable[[], _T], size: int) -> _T:
        """Searching a large file for secrets takes too long for the loop that all shells share."""
        return await self.call.wait(lambda: compute(work, size))

    async def _shown(self, text: str) -> str:
        """Redacts off the event loop, since a pattern of the user's can be slow on even a short text."""
        return await examine(self._one_line, text)

    def _one_line(self, text: str) -> str:
        return printable(self.session.redactor.redact(text)[0], keep_newlines=False)

    def _conclude(
        self, report: Report, status: Status, failed: bool, duration: float
    ) -> Performed[EditorResult]:
        facts = shorten("\n".join(f"[{notice}]" for notice in report.notices), self._max_chars // 2)
        output = shorten(report.text, self._max_chars - len(facts) - bool(facts))
        gap = "\n" if output and facts and not output.endswith("\n") else ""
        content = output + gap + facts
        result = EditorResult(
            content=content,
            blocks=[{"type": "text", "text": content}, report.block] if report.block else [],
            is_error=failed,
            status=status,
            output=output,
            notices=report.notices,
            exit_code=int(failed) if status is Status.EXITED else None,
            duration=duration,
            diff=report.diff,
        )
        encoded = output.encode()
        return Performed(result, len(encoded), hashlib.sha256(encoded).hexdigest())

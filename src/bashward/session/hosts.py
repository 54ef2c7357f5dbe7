"""Questions about the hosts that commands want to reach, for `network.ask`."""

import asyncio
import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass

from bashward.guards.network.rules import Destination, address_kind
from bashward.policy import Decision, Verdict
from bashward.sandbox import Incident
from bashward.session.answer import shorten
from bashward.session.approval import LATER, Approval, ApprovalRequest
from bashward.session.call import Call, Interrupted

MOST_QUESTIONS = 20
"""In one call. A command must not be able to wear the user down."""
_NEXT_CALL_SECONDS = 30
_MAX_REASON = 300
_UNLISTED = "it is not in network.allow"


@dataclass(slots=True)
class _Running:
    call: Call
    command: str
    directory: str
    asked: int = 0


class HostQuestions:
    """Asks the running call's approver, one question at a time. Each answer holds for the tool's life.

    `pause` stops the call's clock.
    """

    def __init__(
        self,
        report: Callable[[Incident], None],
        pause: Callable[[], AbstractContextManager[object]],
        log_question: Callable[[ApprovalRequest], Awaitable[None]],
    ) -> None:
        self._report = report
        self._pause = pause
        self._log_question = log_question
        self._running: _Running | None = None
        self._answerable = asyncio.Event()
        """Clear between the calls of a tool that has an approver, when waiting may help."""
        self._answerable.set()
        self._answers: dict[str, str | None] = {}
        self._question: asyncio.Task[str | None] | None = None

    @property
    def approved(self) -> list[str]:
        return [host for host, refusal in self._answers.items() if refusal is None]

    def approve(self, hosts: Iterable[str]) -> None:
        """Those that were approved before the session was reopened."""
        self._answers.update(dict.fromkeys(hosts))

    @contextlib.asynccontextmanager
    async def during(self, call: Call, command: str, directory: str) -> AsyncIterator[None]:
        """If the command ends first, the call waits for the answer: the user is reading the question."""
        self._running = _Running(call, command, directory)
        self._answerable.set()
        try:
            yield
            self._end(call)
            if question := self._question:
                with contextlib.suppress(Interrupted):
                    await call.wait(lambda: asyncio.wait([question]))
        finally:
            self._end(call)
            if self._question:
                self._question.cancel()

    def _end(self, call: Call) -> None:
        self._running = None
        if call.approver:
            self._answerable.clear()

    async def ask(self, host: str) -> str | None:
        """Why "name:port" may not be reached, or None if it may."""
        deadline = asyncio.get_running_loop().time() + _NEXT_CALL_SECONDS
        while host not in self._answers:
            if self._question:
                await asyncio.wait([self._question])
            elif self._running:
                return await self._ask_now(host, self._running)
            elif self._answerable.is_set():
                return f"{_UNLISTED}, and there is nobody to ask"
            else:
                # A job connects between calls, and the next one usually comes within seconds.
                try:
                    async with asyncio.timeout_at(deadline):
                        await self._answerable.wait()
                except TimeoutError:
                    return f"{_UNLISTED}, and the user can be asked only while a call runs"
        return self._answers[host]

    async def _ask_now(self, host: str, running: _Running) -> str | None:
        if running.call.approver is None:
            return f"{_UNLISTED}, and there is nobody to ask"
        if running.asked >= MOST_QUESTIONS:
            return f"{_UNLISTED}, and one call may ask about {MOST_QUESTIONS} hosts at most"
        running.asked += 1
        question = self._question = asyncio.create_task(self._put(host, running))
        question.add_done_callback(self._answered)
        await asyncio.wait([question])
        return (
            "the call was interrupted before the user answered" if question.cancelled() else question.result()
        )

    def _answered(self, question: object) -> None:
        if self._question is question:
            self._question = None

    async def _put(self, host: str, running: _Running) -> str | None:
        assert running.call.approver
        decision = Decision(Verdict.ASK, _reason(host), "network.ask")
        request = ApprovalRequest(
            running.command, decision, running.directory, running.call.id, (host,), host
        )
        try:
            with self._pause():
                await self._log_question(request)
                given: object = running.call.approver(request)
                given = await given if inspect.isawaitable(given) else given
        except Exception as error:
            detail = shorten(f"{type(error).__name__}: {error}", _MAX_REASON)
            return f"{_UNLISTED}, and the approver failed: {detail}"
        if given is LATER:
            return f"{_UNLISTED}, and a connection cannot wait for the user's answer"
        answer = given if isinstance(given, Approval) else Approval(given is True)
        said = f": {shorten(str(answer.reason), _MAX_REASON)}" if answer.reason else ""
        refusal = self._answers[host] = None if answer.approved is True else f"approval was refused{said}"
        name, _, port = host.rpartition(":")
        outcome = "declined" if refusal else "approved"
        facts = {"outcome": outcome, "approved_by": str(answer.by) or "approver"}
        self._report(Incident("egress", None, {"host": name.strip("[]"), "port": int(port), **facts}))
        return refusal


def _reason(host: str) -> str:
    name = Destination.parse(host).host
    kind = address_kind(name) if not isinstance(name, str) else "loopback" if name == "localhost" else ""
    where = {"loopback": " on this very machine", "private": " on a private network"}.get(kind, "")
    return f"it connects to {host}{where}, which is not in network.allow"

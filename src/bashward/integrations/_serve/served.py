"""One session of a server: its tool, and its requests, which are answered in order."""

import asyncio
import traceback
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from bashward.config import Config
from bashward.errors import BashwardError
from bashward.host.workers import cleaner
from bashward.integrations._lines import BadLine
from bashward.integrations._serve import protocol
from bashward.integrations._serve.answers import Answers
from bashward.integrations._serve.client import Client, Request
from bashward.integrations._serve.protocol import Json, Options
from bashward.sandbox.protocol import NO_WORKSPACE
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.session.store import remove_session
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of

MOST_AT_ONCE = 32
"""Of the requests with `at_once`. Further ones wait for their turn."""
_REPEAT_SECONDS = 0.02


@dataclass(frozen=True, slots=True)
class Place:
    workspace: Path | None
    config: Callable[[], Config] = field(compare=False)


class ServedSession:
    """Opens the stored session `name` at its first request, unless it is a fork and comes with its `tool`."""

    def __init__(
        self,
        client: Client,
        name: str | None,
        place: Place,
        add_fork: Callable[[AsyncBashTool, Options], str],
        tool: AsyncBashTool | None,
    ) -> None:
        self.options: Options | None = None
        """From an `initialize` that named this session."""
        self.is_asking = False
        self._client = client
        self._name = name
        self._place = self._usual_place = place
        self._add_fork = add_fork
        self._tool = tool
        self._is_fork = tool is not None
        self._opening = asyncio.Lock()
        self._waiting: deque[Request] = deque()
        self._current: Request | None = None
        self._has_worker = False
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def is_open(self) -> bool:
        return bool(self._tool or self._tasks)

    @property
    def has_own_settings(self) -> bool:
        """Such a session is remembered while closed, so later requests keep its workspace and options."""
        return not self._is_fork and (self.options is not None or self._place != self._usual_place)

    def move_to(self, place: Place) -> None:
        if place != self._place and self.is_open:
            raise BadLine("this session is open in another workspace; close it first")
        self._place = place

    def submit(self, request: Request, *, at_once: bool = False) -> None:
        if at_once and len(self._tasks) - self._has_worker < MOST_AT_ONCE:
            self._start(self._answer(request))
            return
        self._waiting.append(request)
        self._client.count_waiting(request)
        if not self._has_worker:
            self._has_worker = True
            self._start(self._answer_in_order())

    def interrupt(self, call_id: str | None) -> None:
        for request in (self._current, *self._waiting):
            if request and protocol.is_call(request.message, call_id) and not request.interrupted:
                request.interrupted = True
                self._stop_if_running(request)

    async def tool(self) -> AsyncBashTool:
        async with self._opening:
            if self._tool is None:
                if self._is_fork:
                    raise BadLine("this fork was closed")
                tool = AsyncBashTool(self._place.workspace, config=self._place.config(), session=self._name)
                try:
                    self._tool = await tool.__aenter__()
                except BaseException:
                    await tool.aclose()
                    raise
            return self._tool

    async def finish(self) -> None:
        """Wait until every request is answered."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await self.finish()
        await self._close_tool()

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def _stop_if_running(self, request: Request) -> None:
        """Repeats until the request is answered, since its call may not have reached the tool yet."""
        if self._current is request:
            if self._tool:
                runner_of(self._tool).session.interrupt()
            asyncio.get_running_loop().call_later(_REPEAT_SECONDS, self._stop_if_running, request)

    async def _answer_in_order(self) -> None:
        while self._waiting:
            self._current = request = self._waiting.popleft()
            self._client.count_taken(request)
            await self._answer(request)
            self._current = None
        self._has_worker = False

    async def _answer(self, request: Request) -> None:
        await self._client.outbox.drain()
        try:
            answer = await self._answer_to(request)
        except (BadLine, BashwardError) as error:
            answer = protocol.error(str(error))
        except Exception as error:
            # A fault of ours in one session must not end all the others.
            traceback.print_exc()
            answer = protocol.error(f"bashward failed with {type(error).__name__}", "api_error")
        self._client.tell(request, protocol.answering(request.message, answer))

    async def _answer_to(self, request: Request) -> Json:
        message = request.message
        if request.fault or isinstance(message, BadLine):
            raise BadLine(request.fault or str(message))
        kind = protocol.kind_of(message)
        fields = protocol.fields_of(message) if kind and isinstance(message, dict) else {}
        fields.pop("at_once", None)
        if kind == "close":
            return await self._close(**fields)
        tool = await self.tool()
        if kind == "fork":
            return await self._fork(tool, request.options, **fields)
        if request is self._current:
            # Only if asked for, since a client that expects no question takes each line for an answer.
            options = request.options
            runner_of(tool).approver = (
                ask_later if options.ask_later else self._ask if options.approvals else None
            )
        return await Answers(tool, self._client, request).give(kind, fields)

    async def _ask(self, question: ApprovalRequest) -> Approval:
        assert self._current
        self.is_asking = True
        try:
            return await self._client.ask(self._current, question)
        finally:
            self.is_asking = False

    async def _fork(self, tool: AsyncBashTool, options: Options, directory: str | None = None) -> Json:
        fork = await tool.fork(directory)
        try:
            name = self._add_fork(fork, options)
        except BadLine:
            await fork.aclose()
            raise
        return {"type": "forked", "fork": name, "workspace": str(fork.workspace or "") or None}

    async def _close(self, remove: bool = False) -> Json:
        await self._close_tool()
        if remove and self._name is not None and not self._is_fork:
            folder = self._place.workspace.expanduser().resolve() if self._place.workspace else NO_WORKSPACE
            await cleaner.run(partial(remove_session, folder, self._name))
        return {"type": "closed"}

    async def _close_tool(self) -> None:
        async with self._opening:
            tool, self._tool = self._tool, None
            if tool:
                await tool.aclose()

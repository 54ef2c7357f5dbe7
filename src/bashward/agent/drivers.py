"""The I/O of a run, once blocking and once awaitable. Nothing is decided here."""

import asyncio
import copy
import inspect
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from functools import partial
from typing import TYPE_CHECKING, Any

from bashward.agent.base import AgentBase
from bashward.agent.events import Event
from bashward.agent.steps import Call, Exchange, Forget, Recall, Wait
from bashward.agent.tools import Tool, returned
from bashward.session.blocks import ToolUse
from bashward.session.tracing import traced_async_run, traced_run
from bashward.tool.result import Result

if TYPE_CHECKING:
    from bashward import AsyncBashTool, BashTool  # noqa: F401

OnOutput = Callable[[str, str], None]


class Agent(AgentBase["BashTool"]):
    """A conversation between a model and `bash`, over any sync client of the SDK. It closes neither."""

    _asynchronous = False

    def run(
        self, task: str | None = None, *, on_output: OnOutput | None = None
    ) -> Generator[Event, None, None]:
        """Work on `task` for as long as you iterate; with no task, go on with an unfinished one.

        `on_output(call_id, text)` gets each command's output as it comes.
        """
        return traced_run(self._requests.model, self._run(task, on_output))

    def _run(self, task: str | None, on_output: OnOutput | None) -> Generator[Event, None, None]:
        if self._is_resumed and self._bash:
            self._bash.pending()  # Opens a named session, which knows whether the shell is the old one.
        with closing(self._begin(task)) as steps:
            for step in steps:
                match step:
                    case Exchange():
                        yield from self._exchange(step)
                    case Call():
                        with self._making(step):
                            step.result = self._call(step, on_output)
                    case Recall() | Forget():
                        self._consult(step)
                    case Wait():
                        time.sleep(step.seconds)
                    case _:
                        yield step
            self._still_current(steps)

    def _exchange(self, exchange: Exchange) -> Generator[Event, None, None]:
        try:
            with exchange.open(self._client) as exchange.stream:
                for item in exchange.stream:
                    if event := exchange.take(item):
                        yield event
        except Exception as error:
            exchange.error = error

    def _call(self, call: Call, on_output: OnOutput | None) -> Result:
        tool = self._tools[call.name]
        if not isinstance(tool, Tool):
            result: Result = tool.execute(call.input, **_options(call, on_output))
            return result
        started = time.monotonic()
        try:
            value = tool.function(copy.deepcopy(call.input))
        except Exception as error:
            value = error
        return returned(ToolUse(call.id, call.name, call.input), value, time.monotonic() - started)


class AsyncAgent(AgentBase["AsyncBashTool"]):
    """`Agent` for an async client and `AsyncBashTool`. Cancelling a run stops its command."""

    _asynchronous = True

    def run(
        self, task: str | None = None, *, on_output: OnOutput | None = None
    ) -> AsyncGenerator[Event, None]:
        """As `Agent.run`, for `async for`."""
        return traced_async_run(self._requests.model, self._run(task, on_output))

    async def _run(self, task: str | None, on_output: OnOutput | None) -> AsyncGenerator[Event, None]:
        if self._is_resumed and self._bash:
            await self._bash.pending()  # Opens a named session, which knows whether the shell is the old one.
        with closing(self._begin(task)) as steps:
            for step in steps:
                match step:
                    case Exchange():
                        async with aclosing(self._exchange(step)) as events:
                            async for event in events:
                                yield event
                    case Call():
                        with self._making(step):
                            step.result = await self._call(step, on_output)
                    case Recall() | Forget():
                        if consulting := self._consult(step):
                            await consulting
                    case Wait():
                        await asyncio.sleep(step.seconds)
                    case _:
                        yield step
            self._still_current(steps)

    async def _exchange(self, exchange: Exchange) -> AsyncGenerator[Event, None]:
        try:
            async with exchange.open(self._client) as exchange.stream:
                async for item in exchange.stream:
                    if event := exchange.take(item):
                        yield event
        except Exception as error:
            exchange.error = error

    async def _call(self, call: Call, on_output: OnOutput | None) -> Result:
        tool = self._tools[call.name]
        if not isinstance(tool, Tool):
            result: Result = await tool.execute(call.input, **_options(call, on_output))
            return result
        started, function = time.monotonic(), partial(tool.function, copy.deepcopy(call.input))
        try:
            value = function() if inspect.iscoroutinefunction(function) else await asyncio.to_thread(function)
            if inspect.isawaitable(value):
                value = await value
        except Exception as error:
            value = error
        return returned(ToolUse(call.id, call.name, call.input), value, time.monotonic() - started)


def _options(call: Call, on_output: OnOutput | None) -> dict[str, Any]:
    live = {"on_output": partial(on_output, call.id)} if on_output and call.name == "bash" else {}
    return {"call_id": call.id, **live}

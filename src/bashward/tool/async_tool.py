"""The bash tool for asyncio."""

import asyncio
import contextlib
import contextvars
import inspect
import os
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Self, TypeVar

from bashward.audit import AuditSink
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.tool.approval.request import ApprovalRequest, AsyncApprover
from bashward.tool.base import BashToolBase, check_timeout
from bashward.tool.messages import blocks
from bashward.tool.result import Result, tool_result
from bashward.tool.session.call import Call

_T = TypeVar("_T")

_asking: contextvars.ContextVar[list[BashToolBase]] = contextvars.ContextVar("asking")


class AsyncBashTool(BashToolBase):
    """Claude's bash tool: one persistent shell in a sandbox. Calls from several tasks queue in order.

    Cancelling a call ends its command and keeps the shell. The tool belongs to the loop that first uses it.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        config: Config | None = None,
        approver: AsyncApprover | None = None,
        labels: Mapping[str, str] | None = None,
        audit_sink: AuditSink | None = None,
    ) -> None:
        super().__init__(workspace, config, labels, audit_sink)
        self._approver = approver
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __aenter__(self) -> Self:
        try:
            await self._perform(self._start)
        except asyncio.CancelledError:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Interrupt any call, end every process, and remove the sandbox."""
        await self._perform(lambda call: self._pipeline.close())

    async def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], object] | None = None
    ) -> Result:
        """One command, through policy, approval and audit. `on_output` follows its redacted output live."""
        return await self.execute({"command": command}, timeout=timeout, on_output=on_output)

    async def restart(self) -> Result:
        """A fresh shell. The directory, variables and processes go; files stay."""
        return await self.execute({"restart": True})

    async def execute(
        self,
        input: object,
        *,
        call_id: str | None = None,
        timeout: float | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> Result:
        """The `input` of a `tool_use` block, however malformed."""
        check_timeout(timeout)
        return await self._perform(
            lambda call: self._pipeline.execute(call, input, timeout), call_id, on_output
        )

    async def call(self, block: object) -> Any:
        """One `tool_use` block, an SDK object or a dict, to one `tool_result` dict."""
        use = blocks.read_block(block)
        if use.name != self.name:
            return await self._turn_away(use, blocks.unknown_tool(use.name))
        return tool_result(use.id, await self.execute(use.input, call_id=use.id))

    async def handle(
        self, message: object, *, others: Mapping[str, Callable[[Any], object]] | None = None
    ) -> list[Any]:
        """A `tool_result` dict for each call of a reply, in order: the content of the next user message.

        `others` maps the names of your own tools to functions, plain or async, of their input.
        """
        others, results = others or {}, []
        for use in blocks.client_calls(message):
            if reason := self._obstacle(use, message, others):
                results.append(await self._turn_away(use, reason))
            elif use.name == self.name:
                results.append(tool_result(use.id, await self.execute(use.input, call_id=use.id)))
            else:
                try:
                    value = blocks.call_other(others[use.name], use)
                    results.append(
                        blocks.other_result(use, await value if inspect.isawaitable(value) else value)
                    )
                except Exception as error:
                    results.append(blocks.other_failure(use, error))
        return results

    def interrupt(self) -> None:
        """End the running call, which returns its output so far. Safe from a thread or signal handler."""
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._pipeline.interrupt)

    async def upload(self, source: str | os.PathLike[str], target: str) -> dict[str, str]:
        """Copy a file or folder of the host to `target` in the sandbox. Returns what it left out, and why."""
        from bashward.tool.copying import copy

        return await self._perform(lambda call: copy(self._pipeline, call, source, target, inwards=True))

    async def download(self, source: str, target: str | os.PathLike[str]) -> dict[str, str]:
        """Copy a file or folder of the sandbox to `target` on the host. Returns what it left out, and why."""
        from bashward.tool.copying import copy

        return await self._perform(lambda call: copy(self._pipeline, call, target, source, inwards=False))

    async def _turn_away(self, use: blocks.ToolUse, reason: str) -> dict[str, Any]:
        return tool_result(use.id, await self._perform(lambda call: self._reject(call, reason), use.id))

    async def _perform(
        self,
        work: Callable[[Call], Coroutine[Any, Any, _T]],
        call_id: str | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> _T:
        """Run `work` in a task of its own, which a cancellation interrupts but never leaves half done."""
        loop = asyncio.get_running_loop()
        if self._loop is None:
            self._loop = loop
        elif self._loop is not loop:
            raise BashwardError("an AsyncBashTool belongs to the event loop that first used it")
        if self in _asking.get(()):
            raise BashwardError("an approver cannot use the tool that is waiting for its answer")
        failures: list[Exception] = []

        def show(text: str) -> None:
            try:
                if on_output and not failures:
                    on_output(text)
            except Exception as error:
                failures.append(error)
                call.interrupt()

        call = Call(call_id, self._ask if self._approver else None, show if on_output else None)
        task = loop.create_task(work(call))
        try:
            value = await asyncio.shield(task)
        except asyncio.CancelledError:
            call.interrupt()
            while not task.done():
                with contextlib.suppress(asyncio.CancelledError):
                    await asyncio.wait([task])
            if not task.cancelled():
                task.exception()  # the cancellation is what the caller must see
            raise
        if failures:
            raise failures[0]
        return value

    async def _ask(self, request: ApprovalRequest) -> Any:
        assert self._approver is not None
        # A list that is emptied afterwards, since tasks that the approver starts inherit it.
        waiting: list[BashToolBase] = [self]
        _asking.set(waiting)
        try:
            answer = self._approver(request)
            return await answer if inspect.isawaitable(answer) else answer
        finally:
            waiting.clear()

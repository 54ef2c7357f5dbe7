"""The bash tool for code that blocks."""

import asyncio
import atexit
import concurrent.futures
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, Self, TypeVar

from bashward.audit import AuditSink
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.tool.approval.request import Approver
from bashward.tool.base import BashToolBase, check_timeout
from bashward.tool.blocking import BlockingCall, shared_loop
from bashward.tool.messages import blocks
from bashward.tool.result import Result, tool_result
from bashward.tool.session.call import Call
from bashward.tool.session.session import Pipeline

_T = TypeVar("_T")

_EXIT_SECONDS = 30


class BashTool(BashToolBase):
    """Claude's bash tool: one persistent shell in a sandbox. Calls from several threads queue in order.

    Ctrl-C during a call ends its command, keeps the shell, and is then raised as usual.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str] = ".",
        *,
        config: Config | None = None,
        approver: Approver | None = None,
        labels: Mapping[str, str] | None = None,
        audit_sink: AuditSink | None = None,
    ) -> None:
        super().__init__(workspace, config, labels, audit_sink)
        self._approver = approver
        self._loop: asyncio.AbstractEventLoop | None = None
        self._waiting_threads: set[int] = set()

    def __enter__(self) -> Self:
        self._perform(self._start)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Interrupt any call, end every process, and remove the sandbox."""
        if self._loop is None:
            self._pipeline.closed = True
        elif self._loop is shared_loop():  # a forked child leaves its parent's sandbox alone
            BlockingCall[None](self._loop).run(lambda call: self._pipeline.close())
            _unclosed.pop(self._pipeline, None)

    def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], object] | None = None
    ) -> Result:
        """One command, through policy, approval and audit. `on_output` follows its redacted output live."""
        return self.execute({"command": command}, timeout=timeout, on_output=on_output)

    def restart(self) -> Result:
        """A fresh shell. The directory, variables and processes go; files stay."""
        return self.execute({"restart": True})

    def execute(
        self,
        input: object,
        *,
        call_id: str | None = None,
        timeout: float | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> Result:
        """The `input` of a `tool_use` block, however malformed."""
        check_timeout(timeout)
        return self._perform(lambda call: self._pipeline.execute(call, input, timeout), call_id, on_output)

    def call(self, block: object) -> Any:
        """One `tool_use` block, an SDK object or a dict, to one `tool_result` dict."""
        use = blocks.read_block(block)
        if use.name != self.name:
            return self._turn_away(use, blocks.unknown_tool(use.name))
        return tool_result(use.id, self.execute(use.input, call_id=use.id))

    def handle(
        self, message: object, *, others: Mapping[str, Callable[[Any], object]] | None = None
    ) -> list[Any]:
        """A `tool_result` dict for each call of a reply, in order: the content of the next user message.

        `others` maps the names of your own tools to functions of their input.
        """
        others, results = others or {}, []
        for use in blocks.client_calls(message):
            if reason := self._obstacle(use, message, others):
                results.append(self._turn_away(use, reason))
            elif use.name == self.name:
                results.append(tool_result(use.id, self.execute(use.input, call_id=use.id)))
            else:
                try:
                    results.append(blocks.other_result(use, blocks.call_other(others[use.name], use)))
                except Exception as error:
                    results.append(blocks.other_failure(use, error))
        return results

    def interrupt(self) -> None:
        """End the running call, which returns its output so far. Safe from a thread or signal handler."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._pipeline.interrupt)

    def upload(self, source: str | os.PathLike[str], target: str) -> dict[str, str]:
        """Copy a file or folder of the host to `target` in the sandbox. Returns what it left out, and why."""
        from bashward.tool.copying import copy

        return self._perform(lambda call: copy(self._pipeline, call, source, target, inwards=True))

    def download(self, source: str, target: str | os.PathLike[str]) -> dict[str, str]:
        """Copy a file or folder of the sandbox to `target` on the host. Returns what it left out, and why."""
        from bashward.tool.copying import copy

        return self._perform(lambda call: copy(self._pipeline, call, target, source, inwards=False))

    def _turn_away(self, use: blocks.ToolUse, reason: str) -> dict[str, Any]:
        return tool_result(use.id, self._perform(lambda call: self._reject(call, reason), use.id))

    def _perform(
        self,
        work: Callable[[Call], Coroutine[Any, Any, _T]],
        call_id: str | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> _T:
        loop, thread = shared_loop(), threading.get_ident()
        if self._loop is None:
            self._loop = _unclosed[self._pipeline] = loop
            weakref.finalize(self, _close_soon, self._pipeline).atexit = False
            atexit.unregister(_close_all)
            atexit.register(_close_all)
        elif self._loop is not loop:
            raise BashwardError("this tool was started by another process; make a new one after a fork")
        if thread in self._waiting_threads:
            raise BashwardError("an approver or on_output cannot use the tool that is waiting for it")
        self._waiting_threads.add(thread)
        try:
            blocking_call: BlockingCall[_T] = BlockingCall(loop, call_id, self._approver, on_output)
            return blocking_call.run(work)
        finally:
            self._waiting_threads.discard(thread)


# A tool that is dropped, or still open at exit, is closed for its owner.
_unclosed: dict[Pipeline, asyncio.AbstractEventLoop] = {}


def _close_soon(pipeline: Pipeline) -> concurrent.futures.Future[None] | None:
    if (loop := _unclosed.get(pipeline)) is None or loop is not shared_loop():
        return None
    closing = asyncio.run_coroutine_threadsafe(pipeline.close(), loop)
    closing.add_done_callback(lambda _: _unclosed.pop(pipeline, None))
    return closing


def _close_all() -> None:
    concurrent.futures.wait(list(filter(None, map(_close_soon, list(_unclosed)))), _EXIT_SECONDS)

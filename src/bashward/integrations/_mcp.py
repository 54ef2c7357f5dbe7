"""The server behind `bashward mcp`.

A call is a task of its own rather than a part of its request. From protocol 2026-07-28 on, a question ends
the request and the answer comes in another; the task keeps its place in the shell's queue in between.
"""

import asyncio
import contextlib
import os
import secrets
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

from bashward.config import Config
from bashward.errors import BashwardError
from bashward.integrations._extras import needs_extra
from bashward.integrations._file_tools import media_of
from bashward.integrations._lines import BadLine, decoded, lines_of
from bashward.output import printable
from bashward.session.approval import Approval, ApprovalRequest
from bashward.session.blocks import unknown_tool
from bashward.session.call import Interrupted
from bashward.tool.approval.view import as_plain_text
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.editor import AsyncTextEditorTool
from bashward.tool.result import Result, Status, not_run

with needs_extra("mcp"):
    import anyio.to_thread
    import mcp_types as types
    from mcp import MCPError
    from mcp.server import Server, ServerRequestContext
    from mcp.server.stdio import stdio_server
    from mcp.shared.message import SessionMessage
    from mcp_types.version import is_version_at_least

PROGRESS_SECONDS = 1.0
PATIENCE_SECONDS = 120.0
"""How long a question may hold up other calls. A client that drops a question need not say so."""

_ANSWERS_BY_RETRY = "2026-07-28"
_MOST_INSTRUCTION_BYTES = 2048
_MOST_ID_CHARS = 200
_PROGRESS_CHARS = 200
_MOST_UNANSWERED = 100
_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run it", "default": False}},
    "required": ["approve"],
}

_Context = ServerRequestContext[Any, Any]


async def serve(workspace: Path | None, config: Config, session: str | None) -> None:
    """Serve on stdio until the client closes it or a signal comes."""
    service = Service(workspace, config, session)
    stopping: list[asyncio.Task[None]] = []

    async def stop(number: int) -> None:
        await service.bash.aclose()
        # An orderly exit would wait for the transport's thread, whose read of stdin cannot be cancelled.
        os._exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(
                number, lambda number: stopping.append(asyncio.create_task(stop(number))), number
            )
    # A client gives `initialize` a few seconds, and pulling an image can take minutes.
    starting = asyncio.create_task(_start(service.bash))
    try:
        async with _bounded_stdio() as (incoming, outgoing):
            await service.server.run(incoming, outgoing, service.server.create_initialization_options())
    finally:
        await service.bash.aclose()
        await starting


async def _start(bash: AsyncBashTool) -> None:
    """If the sandbox fails to start, each call tries again, and gives the reason as its result."""
    try:
        await bash.__aenter__()
    except Interrupted:
        pass
    except BashwardError as error:
        print(f"bashward: {printable(str(error))}", file=sys.stderr)


class _Call:
    task: asyncio.Task[Result]

    def __init__(self, context: _Context, params: types.CallToolRequestParams) -> None:
        self.context = context
        # Each client counts from 1, and a session would take a repeated id for the same call.
        self.call_id = tool_use_id(context) or f"mcp-{context.request_id}-{secrets.token_hex(4)}"
        self.given = params.name, params.arguments
        self.began_at = time.monotonic()
        self.latest_output = ""
        self.expect_question()

    def expect_question(self) -> None:
        """A call may have several: one about its command, then one for each host that it wants to reach."""
        loop = asyncio.get_running_loop()
        self.question: asyncio.Future[str] = loop.create_future()
        self.answer: asyncio.Future[object] = loop.create_future()
        self.token = secrets.token_hex(16)

    def saw(self, text: str) -> None:
        self.latest_output = (self.latest_output + text[-_PROGRESS_CHARS:])[-_PROGRESS_CHARS:]


class Service:
    """One shell and its editor, for one client."""

    def __init__(self, workspace: Path | None, config: Config, session: str | None = None) -> None:
        self.bash = AsyncBashTool(workspace, config=config, approver=self._approve, session=session)
        self._editor = AsyncTextEditorTool(self.bash)
        self._calls: list[_Call] = []
        """The running call, then those that wait."""
        self._asking: dict[str, _Call] = {}
        definitions = [tool.to_dict(explicit_schema=True) for tool in (self.bash, self._editor)]
        self.server = new_server(self.bash.system_prompt(), definitions, self._call_tool)

    async def _call_tool(
        self, context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name not in (self.bash.name, self._editor.name):
            raise MCPError(types.INVALID_PARAMS, unknown_tool(params.name))
        if params.request_state is None:
            call = self._begin(context, params)
        elif (asked := self._asking.get(params.request_state)) and asked.given == (
            params.name,
            params.arguments,
        ):
            call = self._asking.pop(asked.token)
            if not call.answer.done():
                call.answer.set_result((params.input_responses or {}).get("approval"))
            call.expect_question()
        else:
            reason = "not run: this answers no open question; it came too late, twice, or for another call"
            return as_reply(not_run(Status.REFUSED, reason))
        try:
            await self._follow(context, call)
        except BaseException:
            call.task.cancel()
            raise
        if call.task.done():
            return as_reply(call.task.result())
        form = types.ElicitRequestFormParams(message=call.question.result(), requested_schema=_FORM)
        return types.InputRequiredResult(
            input_requests={"approval": types.ElicitRequest(params=form)}, request_state=call.token
        )

    def _begin(self, context: _Context, params: types.CallToolRequestParams) -> _Call:
        """Nothing is awaited before the task exists, so calls queue in the order in which they came."""
        call = _Call(context, params)
        call.task = asyncio.create_task(self._execute(call, params.name, params.arguments or {}))
        self._calls.append(call)
        call.task.add_done_callback(lambda _: self._calls.remove(call))
        return call

    async def _execute(self, call: _Call, name: str, arguments: object) -> Result:
        try:
            if name == self.bash.name:
                is_followed = (call.context.meta or {}).get("progress_token") is not None
                return await self.bash.execute(
                    arguments, call_id=call.call_id, on_output=call.saw if is_followed else None
                )
            return await self._editor.execute(arguments, call_id=call.call_id)
        except BashwardError as error:
            return not_run(Status.SHELL_LOST, f"not run: {error}")

    async def _follow(self, context: _Context, call: _Call) -> None:
        """Report progress until the call ends or has a question."""
        events: list[asyncio.Future[Any]] = [call.task, call.question]
        while True:
            done, _ = await asyncio.wait(
                events, timeout=PROGRESS_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            if done:
                return
            line = printable(call.latest_output.rstrip().rpartition("\n")[2], keep_newlines=False)
            message = (line or "running") if self._calls[0] is call else "waiting for an earlier call"
            await context.session.report_progress(time.monotonic() - call.began_at, None, message)

    async def _approve(self, request: ApprovalRequest) -> Approval:
        call = next(call for call in self._calls if call.call_id == request.call_id)
        session = call.context.session
        offer = session.client_capabilities.elicitation if session.client_capabilities else None
        # An offer that names no mode is from before there were modes, and means forms.
        if offer is None or (offer.form is None and offer.url is not None):
            return Approval(
                False, "this MCP client cannot ask its user (it has no elicitation)", by="bashward"
            )
        message = as_plain_text(request)
        if not is_version_at_least(call.context.protocol_version, _ANSWERS_BY_RETRY):
            return await self._await_answer(session.elicit_form(message, _FORM, call.context.request_id))
        if call.question.done():
            return Approval(False, "an earlier question is still open", by="bashward")
        token = call.token
        self._asking[token] = call
        call.question.set_result(message)
        try:
            return await self._await_answer(call.answer)
        finally:
            # A command that asked about a host has run, so even a late answer must get its result.
            if request.host is None:
                self._asking.pop(token, None)
            elif len(self._asking) > _MOST_UNANSWERED:
                del self._asking[next(iter(self._asking))]

    async def _await_answer(self, coming: Awaitable[object]) -> Approval:
        answer = asyncio.ensure_future(coming)
        try:
            await asyncio.wait([answer], timeout=PATIENCE_SECONDS)
            while not answer.done():
                if len(self._calls) > 1:
                    reason = f"no answer came in {PATIENCE_SECONDS:g} s, and other calls were waiting"
                    return Approval(False, reason, by="bashward")
                await asyncio.wait([answer], timeout=PROGRESS_SECONDS)
        finally:
            answer.cancel()
        match answer.result():
            case types.ElicitResult(action="accept", content={"approve": True}):
                return Approval(True, by="MCP client")
            case types.ElicitResult(action="decline") | types.ElicitResult(content={"approve": False}):
                return Approval(False, "the user said no", by="MCP client")
        return Approval(False, "the user gave no clear answer", by="MCP client")


def new_server(prompt: str, definitions: list[dict[str, Any]], call_tool: Any) -> Server[Any]:
    """The first definition is the bash tool's."""
    instructions, more = _split_prompt(prompt)
    bash, *others = definitions
    bash = bash | {"description": "\n".join([bash["description"], *more])}
    # Among other tools, Claude Code would hide ours until the model searches for them.
    tools = [types.Tool(**each, _meta={"anthropic/alwaysLoad": True}) for each in (bash, *others)]

    async def list_tools(context: _Context, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    return Server(
        "bashward",
        version=version("bashward"),
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


def tool_use_id(context: _Context) -> str | None:
    """The model's own id for the call, which Claude Code passes on."""
    given = dict(context.meta or {}).get("claudecode/toolUseId")
    return given if isinstance(given, str) and 0 < len(given) <= _MOST_ID_CHARS else None


def _split_prompt(prompt: str) -> tuple[str, list[str]]:
    """The server's instructions, which Claude Code cuts, and the lines for a tool's description instead."""
    lines, moved = prompt.split("\n"), []
    while len("\n".join(lines).encode()) > _MOST_INSTRUCTION_BYTES:
        moved.append(lines.pop(lines.index(max(lines, key=len))))
    return "\n".join(lines), moved


def as_reply(result: Result) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=result.content)]
    content += [types.ImageContent(data=data, mime_type=kind) for data, kind in media_of(result)]
    return types.CallToolResult(content=content, is_error=result.is_error)


@contextlib.asynccontextmanager
async def _bounded_stdio() -> AsyncIterator[tuple[Any, Any]]:
    """The streams for `Server.run`. The SDK's own take a line of any size, and ignore a bad one."""
    opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    async def messages() -> AsyncIterator[str]:
        lines = lines_of(sys.stdin.buffer)
        while (line := await anyio.to_thread.run_sync(next, lines, b"")) != b"":
            if error := _error_in(line):
                await (await opened).send(SessionMessage(error))
            elif line:
                yield line.decode("utf-8-sig")

    async with stdio_server(stdin=cast(Any, messages())) as (incoming, outgoing):
        opened.set_result(outgoing)
        yield incoming, outgoing


def _error_in(line: bytes | None) -> types.JSONRPCError | None:
    try:
        message = decoded(line)
    except BadLine as error:
        code, reason = types.PARSE_ERROR if line else types.INVALID_REQUEST, str(error)
    else:
        if isinstance(message, dict) and message.keys() & {"method", "result", "error"}:
            return None
        code, reason = types.INVALID_REQUEST, "the line is not one JSON-RPC request, notification or response"
    return types.JSONRPCError(jsonrpc="2.0", id=None, error=types.ErrorData(code=code, message=reason))

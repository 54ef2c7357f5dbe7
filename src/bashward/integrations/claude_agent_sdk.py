"""Options for the Claude Agent SDK, under which the model's only files and shell are the sandbox's."""

import asyncio
import os
from functools import partial
from typing import Any

from bashward.errors import BashwardError
from bashward.integrations._calls import ToolCall, perform_async, tool_definitions
from bashward.integrations._extras import needs_extra
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.session.blocks import unknown_tool
from bashward.session.path import answer, ask_ahead
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of
from bashward.tool.result import Result, Status, not_run
from bashward.tool.sync_tool import BashTool

with needs_extra("claude-agent-sdk"):
    from claude_agent_sdk import ClaudeAgentOptions, HookMatcher, PermissionResultAllow, ToolPermissionContext

    from bashward.integrations._mcp import as_reply, new_server, tool_use_id

__all__ = ["sandboxed_options"]

_SERVER = "bashward"
_PREFIX = f"mcp__{_SERVER}__"
_HARMLESS_TOOLS = ("AskUserQuestion", "TodoWrite", "ToolSearch", "WebSearch")
_HOOK_SECONDS = 3600  # The first call may have to pull an image.
_THIS_PROCESS = os.urandom(8).hex()


def sandboxed_options(bash: BashTool | AsyncBashTool, **options: Any) -> ClaudeAgentOptions:
    """`ClaudeAgentOptions(**options)` with our bash, editor, glob and grep in place of the built-in tools.

    With the approver `ask_later` a question defers the call. With none, it goes to your `can_use_tool`.
    Closing `bash` stays your job.
    """
    tools = _Tools(bash, options.get("can_use_tool"))
    built_in, servers = options.get("tools") or [], options.get("mcp_servers") or {}
    if not isinstance(built_in, list) or any(name not in _HARMLESS_TOOLS for name in built_in):
        raise BashwardError(
            f"tools may list only {', '.join(_HARMLESS_TOOLS)}, since the others work outside the sandbox; "
            f"it is {built_in!r:.200}"
        )
    if not isinstance(servers, dict) or _SERVER in servers:
        raise BashwardError(f"mcp_servers must be a dict, and the name {_SERVER!r} is taken")
    hooks = dict(options.get("hooks") or {})
    ours = HookMatcher(f"^{_PREFIX}", [tools.before_call], _HOOK_SECONDS)
    hooks["PreToolUse"] = [*hooks.get("PreToolUse", ()), ours]
    server = new_server(bash.system_prompt(), tools.definitions, tools.call)
    defaults: dict[str, Any] = {
        "cwd": bash.workspace,
        # A command can write a project's settings, whose hooks and servers would run on the host.
        "setting_sources": [],
        "strict_mcp_config": True,
        # Otherwise `@.env` in a prompt attaches that file.
        "verbatim_prompts": True,
        # The SDK ends the whole query at a message over 1 MB, which a picture of 400 KB makes.
        "max_buffer_size": 64 << 20,
    }
    servers = servers | {_SERVER: {"type": "sdk", "name": _SERVER, "instance": server}}
    return ClaudeAgentOptions(
        **(defaults | options | {"tools": built_in, "mcp_servers": servers, "hooks": hooks})
    )


class _Tools:
    def __init__(self, bash: BashTool | AsyncBashTool, can_use_tool: Any) -> None:
        self.definitions = tool_definitions(bash)
        self._bash = bash
        self._approver: object = runner_of(bash).approver  # type: ignore[misc]
        self._can_use_tool: Any = None if self._approver else can_use_tool

    async def before_call(self, event: Any, call_id: str | None, context: object) -> Any:
        """Only a hook can defer a call. It runs nothing, since another hook may still deny the call."""
        given = event["tool_name"].removeprefix(_PREFIX), event["tool_input"], event["tool_use_id"]
        question: ApprovalRequest | None = None
        if self._approver is ask_later:
            question = await perform_async(self._bash, lambda call: ask_ahead(call.operation()), *given)
        decision = "defer" if question else "allow"
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}}

    async def call(self, context: Any, params: Any) -> Any:
        name, input = params.name, params.arguments or {}
        if all(name != each["name"] for each in self.definitions):
            return as_reply(not_run(Status.INVALID, unknown_tool(name)))
        work = partial(self._answer, name, input, asyncio.get_running_loop())
        try:
            return as_reply(await perform_async(self._bash, work, name, input, tool_use_id(context)))
        except BashwardError as error:
            return as_reply(not_run(Status.SHELL_LOST, f"not run: {error}"))

    async def _answer(self, name: str, input: Any, loop: asyncio.AbstractEventLoop, call: ToolCall) -> Result:
        """Questions are put off, so that `can_use_tool`, which runs on the application's `loop`, may look."""

        async def answer_to(request: ApprovalRequest) -> Approval | None:
            if not call.owns(request):
                return None
            call.note_asked(request, _THIS_PROCESS)
            asking = asyncio.run_coroutine_threadsafe(self._ask(name, input, request), loop)
            try:
                return await call.call.wait(lambda: asyncio.wrap_future(asking))
            except BaseException:
                asking.cancel()
                call.note_asked(request, None)  # The next call refuses the question.
                raise

        if self._can_use_tool is None:
            return await answer(call.operation())
        call.call.approver = ask_later
        return await call.answer(_THIS_PROCESS, answer_to)

    async def _ask(self, name: str, input: dict[str, Any], request: ApprovalRequest) -> Approval:
        context = ToolPermissionContext(
            tool_use_id=request.call_id,
            decision_reason=request.decision.reason,
            description=f"in {request.directory}",
        )
        given = await self._can_use_tool(_PREFIX + name, dict(input), context)
        if not isinstance(given, PermissionResultAllow):
            return Approval(False, getattr(given, "message", ""), by="can_use_tool")
        if given.updated_input not in (None, input):
            return Approval(False, f"it was approved only as {given.updated_input}", by="can_use_tool")
        return Approval(True, by="can_use_tool")

"""Options for the Claude Agent SDK, under which the model's only files and shell are the sandbox's."""

from typing import Any

from bashward.errors import BashwardError
from bashward.integrations._extras import needs_extra
from bashward.integrations._toolkit import NO_ANSWER, Toolkit
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.session.blocks import unknown_tool
from bashward.tool.async_tool import AsyncBashTool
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


def sandboxed_options(bash: BashTool | AsyncBashTool, **options: Any) -> ClaudeAgentOptions:
    """`ClaudeAgentOptions(**options)` with our bash, editor, glob and grep in place of the built-in tools.

    With the approver `ask_later` a question defers the call. With none, it goes to your `can_use_tool`.
    Closing `bash` stays your job.
    """
    tools = _Tools(Toolkit(bash), options.get("can_use_tool"))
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
    server = new_server(bash.system_prompt(), tools.toolkit.definitions, tools.call)
    defaults: dict[str, Any] = {
        "cwd": bash.workspace,
        # A command can write a project's settings, whose hooks and servers would run on the host.
        "setting_sources": [],
        "strict_mcp_config": True,
        # Otherwise `@.env` in a prompt attaches that file.
        "verbatim_prompts": True,
    }
    servers = servers | {_SERVER: {"type": "sdk", "name": _SERVER, "instance": server}}
    return ClaudeAgentOptions(
        **(defaults | options | {"tools": built_in, "mcp_servers": servers, "hooks": hooks})
    )


class _Tools:
    def __init__(self, toolkit: Toolkit, can_use_tool: Any) -> None:
        self.toolkit = toolkit
        self._can_use_tool: Any = None if toolkit.runner.approver else can_use_tool

    async def before_call(self, event: Any, call_id: str | None, context: object) -> Any:
        """Only a hook can defer a call. It runs nothing, since another hook may still deny the call."""
        name = event["tool_name"].removeprefix(_PREFIX)
        waits = self.toolkit.runner.approver is ask_later and await self.toolkit.ask_ahead(
            name, event["tool_input"], event["tool_use_id"]
        )
        decision = "defer" if waits else "allow"
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": decision}}

    async def call(self, context: Any, params: Any) -> Any:
        if all(params.name != each["name"] for each in self.toolkit.definitions):
            return as_reply(not_run(Status.INVALID, unknown_tool(params.name)))
        try:
            return as_reply(await self._execute(params.name, params.arguments or {}, tool_use_id(context)))
        except BashwardError as error:
            return as_reply(not_run(Status.SHELL_LOST, f"not run: {error}"))

    async def _execute(self, name: str, input: dict[str, Any], call_id: str | None) -> Result:
        toolkit = self.toolkit
        if self._can_use_tool is None:
            return await toolkit.execute(name, input, call_id)
        if left := await toolkit.pending():  # by a callback that failed or was cancelled
            await toolkit.resolve(left, NO_ANSWER)
        result = await toolkit.execute(name, input, call_id, put_off=True)
        while result.request:
            result = await toolkit.resolve(result.request, await self._ask(name, input, result.request))
        return result

    async def _ask(self, name: str, input: dict[str, Any], request: ApprovalRequest) -> Approval:
        context = ToolPermissionContext(
            tool_use_id=request.call_id,
            decision_reason=request.decision.reason,
            description=f"in {request.directory}",
        )
        answer = await self._can_use_tool(_PREFIX + name, dict(input), context)
        if not isinstance(answer, PermissionResultAllow):
            return Approval(False, getattr(answer, "message", ""), by="can_use_tool")
        if answer.updated_input not in (None, input):
            return Approval(False, f"it was approved only as {answer.updated_input}", by="can_use_tool")
        return Approval(True, by="can_use_tool")

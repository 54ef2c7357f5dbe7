"""The agent toolset for a self-hosted Managed Agents worker, in a sandbox."""

import glob
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, ToolError
from anthropic.lib.tools.agent_toolset import (
    BASH_DEFAULT_TIMEOUT,
    AgentToolContext,
    beta_agent_toolset_20260401,
)

from bashward.audit import AuditSink
from bashward.config import Config, changed_keys
from bashward.errors import BashwardError
from bashward.integrations import _file_tools
from bashward.integrations.tool_runner import call_id_of
from bashward.sandbox.backend import find_backend
from bashward.session.approval import AsyncApprover
from bashward.session.blocks import InvalidInput
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.editor import AsyncTextEditorTool
from bashward.tool.result import Result, model_content

__all__ = ["sandboxed_toolset"]

_NAMES = ("bash", "read", "write", "edit", "glob", "grep")


def sandboxed_toolset(
    context: AgentToolContext,
    *,
    config: Config | None = None,
    approver: AsyncApprover | None = None,
    labels: Mapping[str, str] | None = None,
    audit_sink: AuditSink | None = None,
) -> list[BetaAsyncBuiltinFunctionTool]:
    """One session's bash, read, write, edit, glob and grep. Give the function itself as a worker's `tools=`.

    They share one sandbox, which starts at the first call. The SDK closes it when it leaves the session.
    """
    if not isinstance(context, AgentToolContext):
        raise BashwardError(f"sandboxed_toolset takes the session's AgentToolContext, not {context!r:.80}")
    if context.env is not None:
        raise BashwardError("the context's env does not reach the sandbox; set variables in the config's env")
    if session_id := context.session.id if context.session else context.session_id:
        labels = {"session": session_id, **(labels or {})}
    if config is None or isinstance(config, Config):
        config = _with_memory_folders(config or Config(), context)
    bash = AsyncBashTool(
        context.workdir, config=config, approver=approver, labels=labels, audit_sink=audit_sink
    )
    # Only these are taken from the stock tools. One that a later SDK adds would run outside the sandbox.
    definitions = [tool.to_dict() for tool in beta_agent_toolset_20260401(context) if tool.name in _NAMES]
    return [_SessionTool(definition, bash, context) for definition in definitions]


class _SessionTool(BetaAsyncBuiltinFunctionTool):
    def __init__(self, definition: Any, bash: AsyncBashTool, context: AgentToolContext) -> None:
        self._definition = definition
        self._bash = bash
        self._context = context

    def to_dict(self) -> Any:
        return dict(self._definition)

    async def call(self, input: object) -> Any:
        try:
            result = await self._execute(input if isinstance(input, Mapping) else {}, call_id_of(input))
        except InvalidInput as error:
            raise ToolError(f"[not run: invalid input: {error}]") from None
        # SDK 2 uploads changed memory files on request, and names those that it could not save.
        save = getattr(self._context, "_save_memory_files", None)
        if save and self.name in ("bash", "write", "edit") and (note := await save()):
            result = replace(result, content=f"{result.content}\n{note}")
        if result.is_error:
            raise ToolError(result.content)
        return model_content(result)

    async def aclose(self) -> None:
        await self._bash.aclose()

    async def _execute(self, given: Mapping[str, object], call_id: str | None) -> Result:
        bash = self._bash
        if self.name == "bash":
            timeout = _timeout(given.get("timeout_ms"), bash.config)
            return await bash.execute(given, call_id=call_id, timeout=timeout)
        editor = AsyncTextEditorTool(bash)
        return await editor.execute(_file_tools.editor_input(self.name, given), call_id=call_id)


def _timeout(milliseconds: object, config: Config) -> float:
    """Never more than the stock tool's, since the SDK abandons a call soon after, and its output with it."""
    limits = config.limits
    if milliseconds is not None and (
        isinstance(milliseconds, bool) or not isinstance(milliseconds, int | float)
    ):
        raise InvalidInput("timeout_ms must be a number")
    if milliseconds is None or not milliseconds > 0:
        return min(limits.timeout, BASH_DEFAULT_TIMEOUT)
    # The model may go past the default, but not past a limit that the user has changed.
    most = limits.timeout if "timeout" in changed_keys(limits) else BASH_DEFAULT_TIMEOUT
    return min(milliseconds, 1000 * most, 1000 * BASH_DEFAULT_TIMEOUT) / 1000


def _with_memory_folders(config: Config, context: AgentToolContext) -> Config:
    read = [os.path.realpath(root) for root in context.read_only_roots]
    write = [path for root in context.allowed_roots if (path := os.path.realpath(root)) not in read]
    sandbox, policy = config.sandbox, config.policy
    # A back end that shows all of the host has no use for them.
    if "sandbox.write" not in find_backend(sandbox.backend).ignores:
        paths = {"read": (*sandbox.read, *read), "write": (*sandbox.write, *write)}
        sandbox = sandbox.model_copy(update=paths) if read or write else sandbox
    # Only `dev` allows writes in the workspace, so only that preset gets to write the memory folders.
    if write and policy.preset == "dev":
        policy = policy.model_copy(
            update={"write": (*policy.write, *(f"{glob.escape(p)}/**" for p in write))}
        )
    return config.model_copy(update={"sandbox": sandbox, "policy": policy})

"""Bash and the editor for the Anthropic SDK's `client.beta.messages.tool_runner`."""

import inspect
from typing import Any, overload

from anthropic.lib.tools import BetaAsyncBuiltinFunctionTool, BetaBuiltinFunctionTool, ToolError

from bashward.errors import BashwardError
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.editor import AsyncTextEditorTool, TextEditorTool
from bashward.tool.result import Result, model_content
from bashward.tool.sync_tool import BashTool

__all__ = ["runner_tool"]

_MOST_FRAMES = 4


@overload
def runner_tool(tool: BashTool | TextEditorTool, **options: Any) -> BetaBuiltinFunctionTool: ...
@overload
def runner_tool(
    tool: AsyncBashTool | AsyncTextEditorTool, **options: Any
) -> BetaAsyncBuiltinFunctionTool: ...
def runner_tool(tool: object, **options: Any) -> BetaBuiltinFunctionTool | BetaAsyncBuiltinFunctionTool:
    """`tool` as an entry for the runner's `tools=`. `options` go to its `to_dict`. Closing it stays your job.

    The runner does not tell a tool how the reply ended, so give it `run_tools_eagerly=False`.
    """
    if isinstance(tool, BashTool | TextEditorTool):
        return _Blocking(tool, tool.to_dict(**options))
    if isinstance(tool, AsyncBashTool | AsyncTextEditorTool):
        return _Awaitable(tool, tool.to_dict(**options))
    raise BashwardError(f"runner_tool takes a bash tool or a text editor tool, not {tool!r:.80}")


class _Wrapper:
    def __init__(self, tool: Any, definition: Any) -> None:
        self._tool, self._definition = tool, definition

    def to_dict(self) -> Any:
        return dict(self._definition)


class _Blocking(_Wrapper, BetaBuiltinFunctionTool):
    def call(self, input: object) -> Any:
        return _content(self._tool.execute(input, call_id=call_id_of(input)))


class _Awaitable(_Wrapper, BetaAsyncBuiltinFunctionTool):
    async def call(self, input: object) -> Any:
        return _content(await self._tool.execute(input, call_id=call_id_of(input)))


def _content(result: Result) -> Any:
    if result.is_error:
        raise ToolError(result.content)
    return model_content(result)


def call_id_of(input: object) -> str | None:
    """The SDK's runners give a tool only the input, so its call's id is read from their stack frames."""
    frame = inspect.currentframe()
    for _ in range(_MOST_FRAMES):
        if (frame := frame and frame.f_back) is None:
            break
        if frame.f_globals.get("__name__", "").startswith("anthropic."):
            block = frame.f_locals.get("tool_use") or frame.f_locals.get("ev")
            if block is not None and getattr(block, "input", None) == input:
                return str(block.id)
    return None

"""The text editor tool, for code that blocks and for asyncio."""

import os
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import Any, Generic, Self, TypeVar, Unpack

from bashward.audit import AuditSink
from bashward.config import Config
from bashward.editor import request
from bashward.editor.operation import EditorOperation
from bashward.errors import BashwardError
from bashward.session import blocks
from bashward.session.approval import Approver, AsyncApprover
from bashward.session.call import Call
from bashward.session.definitions import DefinitionOptions
from bashward.session.path import answer
from bashward.session.session import Session
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import BashToolBase, runner_of
from bashward.tool.messages import Answers
from bashward.tool.result import EditorResult, Status
from bashward.tool.sync_tool import BashTool

_Bash = TypeVar("_Bash", BashTool, AsyncBashTool)
_Work = Callable[[Call], Coroutine[Any, Any, EditorResult]]


class _Editor(Generic[_Bash]):
    name = request.NAME

    def __init__(self, kind: type[_Bash], source: _Bash | str | os.PathLike[str], **settings: Any) -> None:
        self._owns_bash = not isinstance(source, BashToolBase)
        self._max_characters: int | None = None
        if not isinstance(source, BashToolBase):
            source = kind(source, **settings)
        elif not isinstance(source, kind):
            raise BashwardError(
                "TextEditorTool goes with BashTool, and AsyncTextEditorTool with AsyncBashTool"
            )
        elif given := [name for name, value in settings.items() if value is not None]:
            raise BashwardError(
                f"an editor takes {given[0]} from the bash tool that it shares; give it there"
            )
        self._bash: _Bash = source
        self._session: Session = runner_of(source).session

    def to_dict(
        self,
        *,
        max_characters: int | None = None,
        explicit_schema: bool = False,
        **options: Unpack[DefinitionOptions],
    ) -> Any:
        """The entry for `tools=`. Views are cut to the `max_characters` of the latest one that was made.

        `explicit_schema` declares an ordinary custom tool, for servers that do not know the built-in one.
        """
        definition = request.definition(max_characters, explicit_schema, options)
        self._max_characters = max_characters
        return definition

    def _work(self, input: object) -> _Work:
        return lambda call: answer(EditorOperation(self._session, call, input, self._max_characters))

    def _work_for(self, use: blocks.ToolUse, obstacle: str | None = None) -> _Work:
        if reason := obstacle or (use.name != self.name and blocks.unknown_tool(use.name)):
            return lambda call: EditorOperation(self._session, call, use.input).reject(Status.INVALID, reason)
        return self._work(use.input)


class TextEditorTool(_Editor[BashTool]):
    """Claude's text editor tool.

    Given a BashTool, it shares that tool's sandbox, turn order, policy, approver and log, and never closes
    it. Given a folder, it has a sandbox of its own.
    """

    def __init__(
        self,
        workspace: BashTool | str | os.PathLike[str] = ".",
        *,
        config: Config | None = None,
        approver: Approver | None = None,
        labels: Mapping[str, str] | None = None,
        audit_sink: AuditSink | None = None,
    ) -> None:
        super().__init__(
            BashTool, workspace, config=config, approver=approver, labels=labels, audit_sink=audit_sink
        )

    def __enter__(self) -> Self:
        self._bash.__enter__()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove the sandbox, if it is the editor's own."""
        if self._owns_bash:
            self._bash.close()

    def execute(self, input: object, *, call_id: str | None = None) -> EditorResult:
        """The `input` of a `tool_use` block, however malformed."""
        return runner_of(self._bash).perform(self._work(input), call_id)

    execute.takes_call_id = True  # type: ignore[attr-defined]

    def call(self, block: object) -> Any:
        """One `tool_use` block, an SDK object or a dict, to one `tool_result` dict."""
        return self._answer([blocks.read_block(block)])[0]

    def handle(self, message: object) -> list[Any]:
        """A `tool_result` dict for each call of a reply. If it may call bash too, use `bash.handle`."""
        return self._answer(blocks.client_calls(message), blocks.why_nothing_runs(message))

    def _answer(self, uses: Iterable[blocks.ToolUse], obstacle: str | None = None) -> list[Any]:
        perform, answers = runner_of(self._bash).perform, Answers(self._session)
        for use in uses:
            if not answers.add(use, perform(self._work_for(use, obstacle), use.id)):
                perform(answers.raise_pending)
        return answers.blocks


class AsyncTextEditorTool(_Editor[AsyncBashTool]):
    """TextEditorTool for asyncio. Cancelling a call never leaves a file half written."""

    def __init__(
        self,
        workspace: AsyncBashTool | str | os.PathLike[str] = ".",
        *,
        config: Config | None = None,
        approver: AsyncApprover | None = None,
        labels: Mapping[str, str] | None = None,
        audit_sink: AuditSink | None = None,
    ) -> None:
        super().__init__(
            AsyncBashTool, workspace, config=config, approver=approver, labels=labels, audit_sink=audit_sink
        )

    async def __aenter__(self) -> Self:
        if self._owns_bash:  # Entering closes the tool if it is cancelled.
            await self._bash.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Remove the sandbox, if it is the editor's own."""
        if self._owns_bash:
            await self._bash.aclose()

    async def execute(self, input: object, *, call_id: str | None = None) -> EditorResult:
        """The `input` of a `tool_use` block, however malformed."""
        return await runner_of(self._bash).perform(self._work(input), call_id)

    execute.takes_call_id = True  # type: ignore[attr-defined]

    async def call(self, block: object) -> Any:
        """One `tool_use` block, an SDK object or a dict, to one `tool_result` dict."""
        return (await self._answer([blocks.read_block(block)]))[0]

    async def handle(self, message: object) -> list[Any]:
        """A `tool_result` dict for each call of a reply. If it may call bash too, use `bash.handle`."""
        return await self._answer(blocks.client_calls(message), blocks.why_nothing_runs(message))

    async def _answer(self, uses: Iterable[blocks.ToolUse], obstacle: str | None = None) -> list[Any]:
        perform, answers = runner_of(self._bash).perform, Answers(self._session)
        for use in uses:
            if not answers.add(use, await perform(self._work_for(use, obstacle), use.id)):
                await perform(answers.raise_pending)
        return answers.blocks


def bash_of(tool: object) -> Any:
    """The bash tool on which one of our tools works, which may be that tool itself. Otherwise None."""
    if isinstance(tool, _Editor):
        return tool._bash
    return tool if isinstance(tool, BashToolBase) else None

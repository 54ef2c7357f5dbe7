"""What the sync and the async tool share: everything that does not wait."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from bashward.audit import AuditSink
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.policy import Decision
from bashward.tool.messages import definitions
from bashward.tool.messages.blocks import ToolUse, unknown_tool, why_nothing_runs
from bashward.tool.result import Result, Status
from bashward.tool.session.call import Call
from bashward.tool.session.session import Pipeline


class BashToolBase:
    name = "bash"

    def __init__(
        self,
        workspace: str | os.PathLike[str],
        config: Config | None,
        labels: Mapping[str, str] | None,
        audit_sink: AuditSink | None,
    ) -> None:
        if config is not None and not isinstance(config, Config):
            raise BashwardError(f"config must be a Config, such as Config.load(path), not {config!r:.80}")
        if labels and not all(isinstance(item, str) for pair in labels.items() for item in pair):
            raise BashwardError("labels must map strings to strings")
        self._pipeline = Pipeline(workspace, config or Config(), labels or {}, audit_sink)

    @property
    def config(self) -> Config:
        return self._pipeline.config

    @property
    def workspace(self) -> Path:
        """The workspace on the host, resolved."""
        return self._pipeline.sandbox.spec.workspace

    def to_dict(
        self,
        *,
        type: definitions.BashType = "bash_20250124",
        explicit_schema: bool = False,
        **options: Unpack[definitions.DefinitionOptions],
    ) -> Any:
        """The entry for `tools=`: a dict, typed loosely so that every SDK client and version takes it.

        `explicit_schema` declares an ordinary custom tool, for servers that do not know the built-in one.
        """
        return definitions.bash_definition(type, explicit_schema, options)

    def system_prompt(self, *, code_execution: bool = False) -> str:
        """A few stable lines for the system prompt. Set `code_execution` if that tool is offered too."""
        sandbox = self._pipeline.sandbox
        return definitions.system_prompt(self.config, sandbox.workspace, sandbox.describe(), code_execution)

    def check(self, command: str) -> Decision:
        """The policy's verdict on `command`. Runs and starts nothing."""
        return self._pipeline.check(command)

    def _obstacle(self, use: ToolUse, message: object, others: Mapping[str, object]) -> str | None:
        """Why this call of a turn cannot go to any tool."""
        if reason := why_nothing_runs(message):
            return reason
        return None if use.name == self.name or use.name in others else unknown_tool(use.name)

    async def _reject(self, call: Call, reason: str) -> Result:
        return await self._pipeline.gate.reject(call, "bash", Status.INVALID, reason)

    async def _start(self, call: Call) -> None:
        await self._pipeline.in_turn(call, lambda: self._pipeline.start(call))


def check_timeout(timeout: float | None) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and 0 < timeout < math.inf):
        raise BashwardError(f"timeout must be a positive number of seconds, not {timeout!r}")

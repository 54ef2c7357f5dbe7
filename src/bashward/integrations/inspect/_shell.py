"""A tool that gives a sample's sandbox, of whatever provider, our persistent shell."""

import contextlib
import os
from typing import TYPE_CHECKING

import anyio
from inspect_ai.tool import Tool, ToolCall, ToolCallContent, ToolCallView, ToolDef, ToolError, tool
from inspect_ai.util import SandboxEnvironment, background
from inspect_ai.util import sandbox as sandbox_named
from inspect_ai.util._sandbox.events import without_sandbox_events
from inspect_ai.util._sandbox.identity import sandbox_operation_cwd, sandbox_operation_user

import bashward
from bashward.integrations.inspect._model import NATIVE
from bashward.integrations.inspect._provider import BashwardSandbox

if TYPE_CHECKING:
    from bashward import AsyncBashTool, Config

_EXEC_SECONDS = 180
_MOST_BYTES_A_CHARACTER = 4
_MOST_CHARACTERS = 1 << 20


@tool(name="bash")
def bash(
    timeout: float | None = None,
    user: str | None = None,
    sandbox: str | None = None,
    config: "Config | str | os.PathLike[str] | None" = None,
) -> Tool:
    """A persistent shell with the input of Claude's bash tool. Its servers outlive the solver.

    Args:
        timeout: Seconds for each command. The default is the config's `limits.timeout`.
        user: The user to run as. The default is the sandbox's.
        sandbox: The name of the sandbox, if the sample has several.
        config: A `Config` or a config file. In a `bashward` sandbox, the default is that sandbox's own.
    """
    from bashward.integrations._unattended import require_sandbox, unattended
    from bashward.session.definitions import BASH_DESCRIPTION, bash_schema

    settings = unattended(config)
    shells: dict[tuple[SandboxEnvironment, str | None], AsyncBashTool] = {}

    def shell() -> "AsyncBashTool":
        box = sandbox_named(sandbox)
        key = box, sandbox_operation_user(box, user)
        if config is None and key[1] is None and sandbox_operation_cwd(box, None) is None:
            with contextlib.suppress(TypeError):
                own: AsyncBashTool = box.as_type(BashwardSandbox).tool
                return own
        if key not in shells:
            opened = _over_exec(*key, settings)

            async def close_with_the_solver() -> None:
                try:
                    await anyio.sleep_forever()
                finally:
                    with anyio.CancelScope(shield=True):
                        await shells.pop(key).aclose()

            background(close_with_the_solver)
            shells[key] = opened
        return shells[key]

    async def execute(command: str | None = None, restart: bool | None = None) -> str:
        given = {
            name: value for name, value in (("command", command), ("restart", restart)) if value is not None
        }
        result = await (own := shell()).execute(given, timeout=timeout)
        await require_sandbox(own)
        if result.is_error:
            raise ToolError(result.content)
        return result.content

    return ToolDef(
        execute,
        name="bash",
        description=BASH_DESCRIPTION,
        parameters={name: each["description"] for name, each in bash_schema()["properties"].items()},
        parallel=False,
        viewer=_view,
        # A result is cut already, at `output.max_chars`, and a second cut would lose the first one's notice.
        max_output=_MOST_BYTES_A_CHARACTER * _MOST_CHARACTERS,
        options={NATIVE: "bash_20250124"},
    ).as_tool()


def _over_exec(box: SandboxEnvironment, user: str | None, config: "Config") -> "AsyncBashTool":
    from bashward.sandbox import OneShotBackend

    async def run(command: str) -> str:
        # The transcript has the model's commands. These would be base64, and many.
        with without_sandbox_events(box):
            # Outside Inspect's limit on subprocesses, where execs that wait would keep out one that stops.
            done = await box.exec(
                ["sh", "-c", command],
                user=user,
                timeout=_EXEC_SECONDS,
                timeout_retry=False,
                concurrency=False,
            )
        printed: str = done.stdout or done.stderr
        return printed

    return bashward.AsyncBashTool(None, config=config, backend=OneShotBackend(run, keep_jobs=True))


def _view(call: ToolCall) -> ToolCallView:
    text = str(call.arguments.get("command") or "(restart)")
    return ToolCallView(call=ToolCallContent(title="bash", format="text", content=text))

"""Reading what the model sent: messages, `tool_use` blocks and the bash tool's input. Pure."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from bashward.errors import BashwardError
from bashward.tool.result import Result, Status, not_run, tool_result

MAX_COMMAND_BYTES = 4 << 20

_WHY_NOTHING_RUNS = {
    "max_tokens": "the reply was cut off at its token limit, so this call may be incomplete",
    "model_context_window_exceeded": "the reply was cut off by the context window",
    "refusal": "the reply ended in a refusal",
    None: "the reply has no stop_reason, so it may be incomplete",
}


class InvalidInput(Exception):
    """The text says what is wrong, for the model to read."""


@dataclass(frozen=True, slots=True)
class BashInput:
    command: str | None
    restart: bool
    has_timeout: bool = False
    """Models send the field that other bash tools have."""


@dataclass(frozen=True, slots=True)
class ToolUse:
    id: str
    name: str
    input: object
    from_code: bool = False


def read_input(given: object) -> BashInput:
    if not isinstance(given, Mapping):
        raise InvalidInput(f"the input must be an object with a command, not {_kind(given)}")
    command, restart = given.get("command"), given.get("restart")
    if restart is not None and not isinstance(restart, bool):
        raise InvalidInput(f"restart must be true or false, not {_kind(restart)}")
    if command is None or command == "":
        if not restart:
            raise InvalidInput('the input has no command; give "command", or "restart": true')
        return BashInput(None, True)
    return BashInput(check_command(command), bool(restart), given.get("timeout") is not None)


def check_command(command: object) -> str:
    if not isinstance(command, str):
        raise InvalidInput(f"command must be a string, not {_kind(command)}")
    try:
        size = len(command.encode())
    except UnicodeEncodeError as error:
        raise InvalidInput(
            f"the command has a lone surrogate at character {error.start}, so it is not valid text"
        ) from None
    if size > MAX_COMMAND_BYTES:
        raise InvalidInput(f"the command is too large: {size} bytes, and the limit is 4 MB")
    # Bash would drop it, so what ran would not be what was checked.
    if "\0" in command:
        raise InvalidInput("the command has a NUL character, which bash cannot take; printf '\\0' writes one")
    return command


def read_block(block: object) -> ToolUse:
    call_id = _field(block, "id")
    if _field(block, "type") not in ("tool_use", None) or not isinstance(call_id, str) or not call_id:
        raise BashwardError('expected a block with "type": "tool_use" and an "id"')
    name = _field(block, "name")
    name = "bash" if name is None else str(name)
    # A toolset's member may be called "bash" too, and is not ours.
    if toolset := _field(block, "toolset_name"):
        name = f"{toolset}.{name}"
    from_code = _field(_field(block, "caller"), "type") not in ("direct", None)
    return ToolUse(call_id, name, _field(block, "input"), from_code)


def client_calls(message: object) -> Iterator[ToolUse]:
    content = _field(message, "content")
    if isinstance(content, str):
        return iter(())
    if not isinstance(content, list | tuple):
        raise BashwardError(f"expected a message with content and a stop_reason, not {_kind(message)}")
    return iter([read_block(block) for block in content if _field(block, "type") == "tool_use"])


def why_nothing_runs(message: object) -> str | None:
    reason = _field(message, "stop_reason")
    if reason == "tool_use":
        return None
    return _WHY_NOTHING_RUNS.get(reason, f"the reply's stop_reason is {reason}, not tool_use") + (
        f" (stop_reason {reason})" if reason and reason in _WHY_NOTHING_RUNS else ""
    )


def unknown_tool(name: str) -> str:
    return f"there is no tool named {name[:100]!a}"


def takes_call_id(function: Callable[..., object]) -> bool:
    """The editor's `execute` does, and so goes through the path of a call by itself."""
    return getattr(function, "takes_call_id", None) is True


def call_other(function: Callable[..., object], use: ToolUse) -> object:
    if takes_call_id(function):
        return function(use.input, call_id=use.id)
    return function(use.input)


def other_result(use: ToolUse, value: object) -> dict[str, Any]:
    """The block for what one of the user's own tools returned: a Result, text, content blocks, or JSON."""
    if isinstance(value, Result):
        return tool_result(use.id, value, text_only=use.from_code)
    if inspect.iscoroutine(value):
        value.close()
        raise BashwardError("a coroutine function can be a tool only for AsyncBashTool")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=_as_json)
    text = "" if value is None else _valid_text(text)
    if isinstance(value, list) and value and all(map(_is_block, parts := json.loads(text))):
        # The API refuses a text block that is blank.
        value = [part for part in parts if part["type"] != "text" or part["text"].strip()] or "[no output]"
    else:
        value = text if text.strip() else "[no output]"
    return {"type": "tool_result", "tool_use_id": use.id, "content": value, "is_error": False}


def other_failure(use: ToolUse, error: Exception) -> dict[str, Any]:
    reason = _valid_text(f"{use.name} failed: {type(error).__name__}: {error}")
    return tool_result(use.id, not_run(Status.INVALID, reason))


def _is_block(value: object) -> bool:
    """A row of data may have a "type" too, so each kind is known by a field that it cannot lack."""
    match value:
        case {"type": "text", "text": str()} | {"type": "image" | "document", "source": dict()}:
            return True
        case {"type": "search_result", "content": list()} | {"type": "tool_reference", "tool_name": str()}:
            return True
    return False


def _as_json(value: Any) -> object:
    """The SDK's objects are pydantic models."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True)
    return str(value)


def _valid_text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _field(value: object, name: str) -> Any:
    return value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)


def _kind(value: object) -> str:
    names = {type(None): "null", bool: "a boolean", int: "a number", float: "a number", str: "a string"}
    return {**names, list: "an array", dict: "an object"}.get(type(value), type(value).__name__)

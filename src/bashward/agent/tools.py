"""The caller's own tools, and what the definitions of all tools imply."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from bashward.agent.conversation import Json
from bashward.session.blocks import ToolUse, other_failure, other_result
from bashward.tool.result import BlocksResult, Result, Status

# From this version on, web search and web fetch filter what they find by running code.
_FILTERS_WITH_CODE = "20260209"


@dataclass(frozen=True, slots=True)
class Tool:
    """A function that the model may call. It runs in your process, outside the sandbox and the policy.

    `function` takes the call's input, a dict, and returns text, a list of content blocks, or data that is
    sent as JSON. An exception becomes an error result.
    """

    name: str
    description: str
    input_schema: Mapping[str, Any]
    function: Callable[[Any], Any]
    options: Mapping[str, Any] = field(default_factory=dict)
    """More of the definition, such as `strict` or `allowed_callers`."""

    def to_dict(self) -> Json:
        schema = dict(self.input_schema)
        return {"name": self.name, "description": self.description, "input_schema": schema, **self.options}


def returned(use: ToolUse, value: object, duration: float) -> Result:
    """The result of a `Tool` whose function gave or raised `value`, as `handle` would word it."""
    if isinstance(value, Result):
        return value
    try:
        block = other_failure(use, value) if isinstance(value, Exception) else other_result(use, value)
    except Exception as error:
        block = other_failure(use, error)
    content = block["content"]
    common: Json = {"status": Status.EXITED, "duration": duration, "is_error": block["is_error"]}
    if isinstance(content, str):
        return Result(content=content, output=content, **common)
    text = "\n".join(part.get("text", f"[{part['type']}]") for part in content)
    return BlocksResult(content=text, output=text, blocks=content, **common)


def runs_code(definition: Json) -> bool:
    """Whether offering this tool gives the model a second environment, on the API's side."""
    family, _, version = str(definition.get("type", "")).rpartition("_")
    if callers := definition.get("allowed_callers"):
        return family == "code_execution" or set(callers) != {"direct"}
    return family == "code_execution" or (
        family in ("web_search", "web_fetch") and version >= _FILTERS_WITH_CODE
    )


def from_code(call: Json) -> bool:
    return bool((call.get("caller") or {}).get("type", "direct") != "direct")


def may_call(call: Json, definition: Json) -> bool:
    """The API takes `allowed_callers` as advice to the model, and leaves enforcing it to us."""
    callers = definition.get("allowed_callers") or ["direct"]
    return any((caller != "direct") == from_code(call) for caller in callers)

"""Messages that an application stored, checked so that the API will accept them again. Pure."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from bashward.agent.conversation import Json
from bashward.errors import ConfigError


def read_history(stored: object) -> list[Json]:
    """A copy whose contents are lists of plain blocks. Only the last reply's calls may lack results."""
    if isinstance(stored, str | bytes | Mapping) or not isinstance(stored, Iterable):
        raise ConfigError(f"messages should be a list, such as an agent's own, not {stored!r:.80}")
    messages = [_read_message(each, f"messages[{index}]") for index, each in enumerate(stored)]
    if messages and messages[0]["role"] != "user":
        raise ConfigError("messages should begin with one of the user's")
    calls: list[str] = []
    for index, message in enumerate(messages):
        results = _ids(message, "tool_result", "tool_use_id")
        if len(set(results)) < len(results) or not set(results) <= set(calls):
            raise ConfigError(f"messages[{index}] has a result that answers no call of the message before it")
        may_wait = index == len(messages) - 1 and len(results) == len(message["content"])
        if len(results) < len(calls) and not may_wait:
            raise ConfigError(f"messages[{index}] lacks a result for a call of the message before it")
        calls = _ids(message, "tool_use", "id")
    return messages


def _read_message(message: object, place: str) -> Json:
    try:
        plain = json.loads(json.dumps(message, default=_as_sent))
    except (TypeError, ValueError, AttributeError, RecursionError):
        raise ConfigError(f"{place} should hold only JSON data or the SDK's own objects") from None
    match plain:
        case {"role": "user" | "assistant" as role, "content": str(text)} if text.strip():
            return {"role": role, "content": [{"type": "text", "text": text}]}
        case {"role": "user" | "assistant" as role, "content": [_, *_] as blocks}:
            return {"role": role, "content": [_read_block(block, role, place) for block in blocks]}
    raise ConfigError(f'{place} should have the role "user" or "assistant", and content that is not empty')


def _read_block(block: object, role: str, place: str) -> Json:
    match block:
        case {"type": "tool_use", "id": str(), "name": str()} if role == "assistant":
            pass
        case {"type": "tool_result", "tool_use_id": str()} if role == "user":
            pass
        case {"type": "server_tool_use" | "mcp_tool_use", "id": str()} | {"type": "image", "source": dict()}:
            pass
        case {"type": str(kind)} if not kind.endswith("tool_use") and kind not in ("tool_result", "image"):
            pass
        case _:
            raise ConfigError(f"{place} has a block that is malformed or out of place: {block!r:.80}")
    assert isinstance(block, dict)
    # The loop sets its own marks, and a request may have only four.
    return {key: value for key, value in block.items() if key != "cache_control"}


def _as_sent(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return value.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"parsed_output"})


def _ids(message: Json, kind: str, key: str) -> list[str]:
    return [block[key] for block in message["content"] if block["type"] == kind]

"""The file tools that frameworks offer, as input for our editor. Pure."""

from collections.abc import Mapping
from typing import Any

from bashward.session.blocks import InvalidInput
from bashward.tool.result import BlocksResult, Result

_SKIPS = "What git ignores is skipped, unless you name that file or folder."


def _definition(name: str, description: str, **fields: str) -> dict[str, Any]:
    fields["path"] = "Where to search: absolute, or relative to the workspace, which is the default."
    properties = {key: {"type": "string", "description": text} for key, text in fields.items()}
    schema = {"type": "object", "properties": properties, "required": ["pattern"]}
    return {"name": name, "description": f"{description} {_SKIPS}", "input_schema": schema}


SEARCHES = (
    _definition("glob", "Find files by name, the newest first.", pattern="Such as **/*.py or src/*.{js,ts}."),
    _definition(
        "grep",
        "Find lines in text files, each as path:line:text.",
        pattern="A Perl regular expression. Begin it with (?i) to ignore case.",
        glob="Search only the files that match this, such as *.py.",
    ),
)


def editor_input(name: str, given: Mapping[str, object]) -> dict[str, object]:
    """For `read`, `write`, `edit`, `glob` or `grep`. Raises InvalidInput for the first three."""
    if name in ("glob", "grep"):
        return {**given, "command": name, "path": given.get("path") or "."}
    path = _text(given, "file_path")
    if name == "write":
        return {"command": "create", "path": path, "file_text": _text(given, "content")}
    if name == "edit":
        texts = {"old_str": _text(given, "old_string"), "new_str": _text(given, "new_string")}
        return {
            "command": "str_replace",
            "path": path,
            **texts,
            "replace_all": given.get("replace_all") is True,
        }
    match lines := given.get("view_range"):
        case [int(first), int(last)]:  # The Managed Agents toolset takes any end below 1 for the last line.
            lines = [max(first, 1), last if last > 0 else -1]
    return {"command": "view", "path": path, "view_range": lines}


def media_of(result: Result) -> list[tuple[str, str]]:
    """The base64 data and the media type of each picture or file in a result."""
    blocks = result.blocks if isinstance(result, BlocksResult) else []
    return [(each["source"]["data"], each["source"]["media_type"]) for each in blocks if "source" in each]


def _text(given: Mapping[str, object], key: str) -> str:
    if not isinstance(value := given.get(key), str):
        raise InvalidInput(f"{key} must be a string")
    return value

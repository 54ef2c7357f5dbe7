"""The editor's definition, and reading the input that the model sends. Pure."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bashward.errors import BashwardError
from bashward.session.blocks import InvalidInput
from bashward.session.definitions import DefinitionOptions, with_options

NAME = "str_replace_based_edit_tool"
MAX_FILE_BYTES = 16 << 20
MAX_TEXT_BYTES = 4 << 20
_MAX_PATH_BYTES = 4095
_MAX_PATTERN_BYTES = 16 << 10
_LARGEST_NUMBER = 1 << 63
_COMMANDS = ("view", "create", "str_replace", "insert")
_SEARCHES = ("glob", "grep", "list")


@dataclass(frozen=True, slots=True)
class View:
    path: str
    lines: tuple[int, int] | None


@dataclass(frozen=True, slots=True)
class Search(View):
    """Not in Claude's schema: the frameworks' own search tools come here. It is judged as a view is."""

    verb: str
    """Either "glob", "grep", or "list" for a folder's own entries."""
    glob: str = ""
    pattern: str = ""
    is_literal: bool = False


@dataclass(frozen=True, slots=True)
class Create:
    path: str
    text: str


@dataclass(frozen=True, slots=True)
class Replace:
    path: str
    old: str
    text: str
    everywhere: bool = False


@dataclass(frozen=True, slots=True)
class Insert:
    path: str
    after_line: int
    text: str


Edit = Create | Replace | Insert
Request = View | Edit


def read_request(given: object) -> Request:
    if not isinstance(given, Mapping):
        raise InvalidInput("the input must be an object with a command and a path")
    command = given.get("command")
    if command not in _COMMANDS + _SEARCHES:
        lacking = "there is no undo_edit; " if command == "undo_edit" else ""
        raise InvalidInput(f"{lacking}command must be one of {', '.join(_COMMANDS)}")
    path = _text(given, "path", _MAX_PATH_BYTES)
    if not path or "\0" in path:
        raise InvalidInput("path must not be empty or hold a NUL character")
    if command in _SEARCHES:
        return _search(given, str(command), path)
    if command == "view":
        return View(path, _range(given.get("view_range")))
    if command == "create":
        return Create(path, _text(given, "file_text"))
    if command == "str_replace":
        return _replacement(given, path)
    line = given.get("insert_line")
    if type(line) is not int or not 0 <= line < _LARGEST_NUMBER:
        raise InvalidInput("insert needs insert_line, the number of the line to insert after; 0 is the top")
    # The tool's earlier versions called it new_str, and models still send that.
    is_older = given.get("insert_text") is None and given.get("new_str") is not None
    return Insert(path, line, _text(given, "new_str" if is_older else "insert_text"))


def _search(given: Mapping[str, object], verb: str, path: str) -> Search:
    pattern = "" if verb == "list" else _text(given, "pattern", _MAX_PATTERN_BYTES)
    if verb == "glob":
        glob, pattern = pattern or ".", ""
    else:
        glob = _text(given, "glob", _MAX_PATTERN_BYTES) if given.get("glob") else ""
        glob = f"**/{glob}" if glob and "/" not in glob else glob
    if "\0" in pattern + glob:
        raise InvalidInput("a pattern must not hold a NUL character")
    # grep would take each line for a pattern of its own, and a first "!" would match no name.
    if "\n" in pattern:
        raise InvalidInput("grep matches within one line, so its pattern must not hold a line break")
    if glob.removeprefix("**/").startswith("!"):
        raise InvalidInput("a glob cannot exclude files with '!'; name those to include, as in *.{js,ts}")
    if glob.startswith("/") or ".." in glob.split("/"):
        raise InvalidInput("a glob must be relative and have no '..'; give the folder in path")
    # The folders that a glob begins with join the path, so that they are searched even if git ignores them.
    parts = re.fullmatch(r"((?:[^*?\[{/]+/)*)(.*)", glob.removeprefix("./").rstrip("/"), re.DOTALL)
    assert parts is not None
    path = posixpath.join(path, parts[1]) if parts[1] else path
    return Search(path, None, verb, parts[2], pattern, given.get("literal") is True)


def _replacement(given: Mapping[str, object], path: str) -> Replace:
    if not (old := _text(given, "old_str")):
        raise InvalidInput("old_str is empty; insert adds lines, and create writes a whole file")
    everywhere = given.get("replace_all") is True
    if given.get("new_str") is not None:
        return Replace(path, old, _text(given, "new_str"), everywhere)
    # Leaving new_str out deletes the match, but so would misspelling it.
    if any(value for key, value in given.items() if key not in ("command", "path", "old_str", "replace_all")):
        raise InvalidInput('str_replace takes its new text in new_str; "" deletes the match')
    return Replace(path, old, "", everywhere)


def _text(given: Mapping[str, object], key: str, limit: int = MAX_TEXT_BYTES) -> str:
    value = given.get(key)
    if not isinstance(value, str):
        raise InvalidInput(f"{given['command']} needs {key}, a string")
    try:
        size = len(value.encode())
    except UnicodeEncodeError as error:
        raise InvalidInput(f"{key} has a lone surrogate at character {error.start}") from None
    if size > limit:
        raise InvalidInput(f"{key} is too large: {size} bytes, and the limit is {limit}")
    return value


def _range(given: object) -> tuple[int, int] | None:
    match given:
        case None | []:
            return None
        case [int(first), int(last)] if all(type(end) is int and abs(end) < _LARGEST_NUMBER for end in given):
            if first < 1:
                raise InvalidInput(f"view_range starts at {first}, but lines count from 1")
            if last < first and last != -1:
                raise InvalidInput(f"view_range ends at {last}, before its start; -1 means the last line")
            return first, last
    raise InvalidInput("view_range must be two whole numbers, such as [10, 40] or [10, -1]")


def describe(request: Request, path: str) -> tuple[str, str]:
    """The command's name, and the whole call as an approver and the audit log see it."""
    match request:
        case Search(verb=verb, glob=glob, pattern=pattern):
            rest = (f" for names like {glob}" if glob else "") + (f"\n{pattern}" if pattern else "")
        case View(lines=lines):
            verb, rest = "view", f" {list(lines)}" if lines else ""
        case Create(text=text):
            verb, rest = "create", f"\n{text}"
        case Replace(old=old, text=text, everywhere=everywhere):
            scope = " at every match" if everywhere else ""
            verb, rest = "str_replace", f"{scope}\n--- old_str\n{old}\n--- new_str\n{text}"
        case Insert(after_line=line, text=text):
            verb, rest = "insert", f" after line {line}\n{text}"
    return verb, f"{verb} {path}{rest}"


def definition(
    max_characters: int | None, explicit_schema: bool, options: DefinitionOptions
) -> dict[str, Any]:
    if max_characters is not None and (type(max_characters) is not int or max_characters < 1):
        raise BashwardError(f"max_characters must be a positive whole number, not {max_characters!r}")
    if explicit_schema:
        description = (
            "View a file or a directory, create a file, replace one exact piece of a file's text, or insert "
            "lines. It sees the same files as the bash tool."
        )
        return with_options({"name": NAME, "description": description, "input_schema": _schema()}, options)
    limit = {"max_characters": max_characters} if max_characters else {}
    return with_options({"type": "text_editor_20250728", "name": NAME, **limit}, options)


def _schema() -> dict[str, Any]:
    def field(kind: str, description: str, **more: object) -> dict[str, object]:
        return {"type": kind, "description": description, **more}

    return {
        "type": "object",
        "properties": {
            "command": field("string", "What to do.", enum=list(_COMMANDS)),
            "path": field("string", "Absolute, or relative to the workspace."),
            "view_range": field(
                "array", "view: the first and last line, from 1; -1 is the end.", items={"type": "integer"}
            ),
            "file_text": field("string", "create: the whole text of the file."),
            "old_str": field("string", "str_replace: text that occurs exactly once, white space included."),
            "new_str": field("string", "str_replace: the text to put in its place."),
            "insert_line": field("integer", "insert: the line to insert after; 0 is the top."),
            "insert_text": field("string", "insert: the lines to insert."),
        },
        "required": ["command", "path"],
        "additionalProperties": False,
    }

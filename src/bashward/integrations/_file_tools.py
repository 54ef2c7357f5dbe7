"""Managed Agents' file tools, as input for our editor and as commands for the shell. Pure."""

import posixpath
import re
import shlex
from collections.abc import Mapping
from dataclasses import replace

from bashward.session.blocks import InvalidInput
from bashward.tool.result import Result

MOST_GLOB_MATCHES = 200

_WILDCARD = re.compile(r"(?:^|(?<=/))\*\*(?:/|$)|\*+|\[[!^]?+\]?+[^\]/]*\]|\{[^{}]*,[^{}]*\}|.", re.DOTALL)


def editor_input(name: str, given: Mapping[str, object]) -> dict[str, object]:
    """For `read`, `write` or `edit`."""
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
        case [int(first), int(last)]:  # The toolset takes any end below 1 for the last line.
            lines = [max(first, 1), last if last > 0 else -1]
    return {"command": "view", "path": path, "view_range": lines}


def search_command(name: str, given: Mapping[str, object], workspace: str) -> str:
    """For `glob` or `grep`. The path is absolute, since the shell may stand anywhere."""
    pattern = _text(given, "pattern")
    path = posixpath.join(workspace, _text(given, "path")) if given.get("path") else workspace
    if name == "glob":
        if pattern.startswith("/") or ".." in pattern.split("/"):
            raise InvalidInput("pattern must be relative and have no '..'; give the folder in path")
        path = path.rstrip("/") + "/"
        regex = "".join(map(_literal, path)) + _as_regex(pattern.removeprefix("./").rstrip("/"))
        most = MOST_GLOB_MATCHES
        search = (
            f"find {shlex.quote(path)} -mindepth 1 -regextype posix-extended ! -readable -prune "
            f"-o -regex {shlex.quote(regex)} -printf '%T@ %p\\n' | sort -rn | cut -d' ' -f2- "
            f"| sed -n '1,{most}p; {most + 1}s/.*/[only the {most} newest matches are shown]/p'"
        )
    else:
        search = f"grep -rnsIHP --exclude-dir=.git -e {shlex.quote(pattern)} -- {shlex.quote(path)}"
    # Files that are hidden from the sandbox are passed over in silence, but a wrong path must not be.
    return f"ls -d -- {shlex.quote(path)} >/dev/null && {search}"


def search_result(result: Result) -> Result:
    """Finding nothing, or meeting a file that cannot be read, is no failure of a search."""
    if result.exit_code not in (0, 1, 2):
        return result
    if result.output.startswith(("ls: ", "find: ", "grep: ")):
        return replace(result, is_error=True)
    content = result.content
    if result.exit_code:
        content = "".join(content.rsplit(f"[exit code {result.exit_code}]", 1))
    is_empty = not content.strip() or content == "[no output]"
    return replace(result, content="no matches" if is_empty else content, is_error=False)


def _as_regex(pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token == "**/":
            return "(.*/)?"
        if token.startswith("*"):
            is_whole_name = match.start() == 0 or pattern[match.start() - 1] == "/"
            return ".*" if token == "**" and is_whole_name and match.end() == len(pattern) else "[^/]*"
        if len(token) == 1:
            return "[^/]" if token == "?" else _literal(token)
        if token.startswith("{"):
            return f"({'|'.join(map(_as_regex, token[1:-1].split(',')))})"
        return re.sub(r"^\[!", "[^", token)

    return _WILDCARD.sub(translate, pattern)


def _literal(char: str) -> str:
    return f"\\{char}" if char in r".^$*+?()[{|\\" else char


def _text(given: Mapping[str, object], key: str) -> str:
    if not isinstance(value := given.get(key), str):
        raise InvalidInput(f"{key} must be a string")
    return value

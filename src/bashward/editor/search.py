"""Searches for names and text: what to ask of files.bash, and its answer as the model reads it. Pure."""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from bashward.editor.document import FindSecrets
from bashward.editor.report import Report, counted
from bashward.editor.request import Search
from bashward.editor.stand_ins import with_stand_ins
from bashward.output.spans import mask
from bashward.session.answer import shorten

MOST_BYTES = 4 << 20
MOST_GLOB_MATCHES = 200
_WIDEST_LINE = 500
_WILDCARD = re.compile(r"(?:^|(?<=/))\*\*(?:/|$)|\*+|\[[!^]?+\]?+[^\]/]*\]|\{[^{}]*,[^{}]*\}|.", re.DOTALL)
_MATCH = re.compile(r"\./([^\0]*)\0(\d+):(.*)\n")

Name = Callable[[str], str | None]
"""From a path in the searched folder to its name for the model. None if the policy guards that file."""


def arguments(request: Search) -> tuple[str, ...]:
    """For the verb `search` of files.bash, after the path."""
    names = rf"\./{_as_regex(request.glob)}/?" if request.glob else ".*"
    # A view shows no carriage returns, so `$` must match before one.
    syntax, pattern = (
        ("-F", request.pattern) if request.is_literal else ("-P", f"(*ANYCRLF)(?m){request.pattern}")
    )
    return request.verb, names, syntax, pattern, str(MOST_BYTES)


def report(request: Search, answer: bytes, name_of: Name, find_secrets: FindSecrets, room: int) -> Report:
    rows: list[str] = []
    text, guarded, notices = answer.decode(errors="replace"), set(), []
    found = _matches(text, find_secrets, room) if request.verb == "grep" else _paths(text)
    for path, rest in found:
        if (name := name_of(path)) is None:
            guarded.add(path)
        elif request.verb == "glob" and len(rows) == MOST_GLOB_MATCHES:
            notices.append(f"only the {MOST_GLOB_MATCHES} newest matches are shown")
            break
        elif (room := room - len(row := f"{name}{rest}\n")) < 0:
            break
        else:
            rows.append(row)
    if not notices and (room < 0 or len(answer) >= MOST_BYTES):
        notices.append(f"only the first {len(rows)} are shown; narrow the search for the rest")
    if guarded:
        notices.append(f"left out: {counted(len(guarded), 'file')} that the policy does not let you read")
    return Report("".join(rows) or "no matches", tuple(notices))


def _paths(text: str) -> Iterator[tuple[str, str]]:
    return ((path.removeprefix("./"), "") for path in text.split("\0")[:-1])


def _matches(text: str, find_secrets: FindSecrets, most: int) -> Iterator[tuple[str, str]]:
    """The lines are masked together and before they are cut, since a secret may span several."""
    matches = list(islice(_MATCH.finditer(text), most // 4))
    lines = "".join(f"{match[3]}\n" for match in matches)
    spans, start = find_secrets(lines), 0
    for match in matches:
        end = start + len(match[3])
        line = with_stand_ins(mask(lines, spans, start, end)[0].removesuffix("\r"))
        yield match[1], f":{match[2]}:{shorten(line, _WIDEST_LINE)}"
        start = end + 1


def _as_regex(pattern: str) -> str:
    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token == "**/":
            return "(.*/)?"
        if token.startswith("*"):
            is_whole_name = match.start() == 0 or pattern[match.start() - 1] == "/"
            if token == "**" and is_whole_name and match.end() == len(pattern):
                return ".+"
            # A folder's name ends in a slash, after which a lone star must not match nothing.
            return "[^/]+" if is_whole_name and match.end() == len(pattern) else "[^/]*"
        if len(token) == 1:
            return "[^/]" if token == "?" else f"\\{token}" if token in r".^$*+()[{|\\" else token
        if token.startswith("{"):
            return f"({'|'.join(map(_as_regex, token[1:-1].split(',')))})"
        return re.sub(r"^\[!", "[^", token)

    return _WILDCARD.sub(translate, pattern)

"""Why an `old_str` matched nothing. Pure, and it sees only what a view would show."""

import re
import unicodedata
from collections.abc import Callable
from difflib import get_close_matches

from bashward.editor.document import Document
from bashward.editor.report import counted
from bashward.editor.views import snippet
from bashward.output.diff import split_lines

_LINE_NUMBER = re.compile(r"^ *\d+\t", re.MULTILINE)
# What word processors and web pages leave in text: quotes, dashes, and marks that take no room.
_TYPESET = {
    **dict.fromkeys(range(0x2010, 0x2016), "-"),
    **dict.fromkeys((0x2018, 0x2019), "'"),
    **dict.fromkeys((0x201C, 0x201D), '"'),
    **dict.fromkeys((0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, 0xFE0F, 0xFEFF), ""),
}
_MOST_NAMED = 3
_MOST_COMPARED = 2000
_LONGEST_COMPARED = 200
_SHORTEST_TELLING = 12


def why_no_match(document: Document, old: str, new: str) -> str:
    shown, lines = document.shown, split_lines(document.shown)
    said = "no match for old_str"
    if not shown:
        return f"{said}: the file is empty"
    if _LINE_NUMBER.match(old) and _LINE_NUMBER.sub("", old) in shown:
        return f"{said}: it includes the line numbers of a view, which are not in the file"
    if document.secrets:
        said += f" (the file has {counted(len(document.secrets), 'placeholder')}; a secret never matches)"
    if first := _line_ignoring(_without_blanks, lines, old):
        why = "these lines differ from it only in white space"
    elif not (shown.isascii() and old.isascii()) and (first := _line_ignoring(_as_it_looks, lines, old)):
        why = "these lines only look the same"
    elif len(new.strip()) >= _SHORTEST_TELLING and new not in old and new in shown:
        first, why = document.line_at(shown.find(new)), "new_str is there already"
    elif first := _most_alike(lines, old):
        why = "these lines are the most like it"
    else:
        return f"{said}; it must be exact, white space included, so view the file and copy the text"
    last = first + old.strip().count("\n")
    why += _look_alikes("".join(lines[first - 1 : last]), old)
    return f"{said}; {why}:\n{snippet(lines, first, last)}"


def _without_blanks(text: str) -> str:
    return "".join(text.split())


def _as_it_looks(text: str) -> str:
    return _without_blanks(
        text if text.isascii() else unicodedata.normalize("NFKD", text).translate(_TYPESET)
    )


def _look_alikes(found: str, old: str) -> str:
    """Names the characters that one side alone has, and that a view would not tell from others."""
    parts = []
    for side, own in ("the file", set(found) - set(old)), ("old_str", set(old) - set(found)):
        odd = sorted(c for c in own if not c.isascii() and (_as_it_looks(c) != c or unicodedata.combining(c)))
        if names := [f"U+{ord(c):04X} {unicodedata.name(c, '').lower()}" for c in odd[:_MOST_NAMED]]:
            parts.append(f"{side} has {', '.join(names)}")
    return f" ({'; '.join(parts)})" if parts else ""


def _line_ignoring(squeeze: Callable[[str], str], lines: list[str], old: str) -> int | None:
    squeezed = list(map(squeeze, lines))
    wanted = squeeze(old)
    if wanted and (offset := "".join(squeezed).find(wanted)) >= 0:
        for number, line in enumerate(squeezed, 1):
            if (offset := offset - len(line)) < 0:
                return number
    return None


def _most_alike(lines: list[str], old: str) -> int | None:
    """Where `old` would start, going by its longest line that the file has, or else nearly has."""
    numbers = {line.strip(): number for number, line in reversed(list(enumerate(lines, 1)))}
    wanted = sorted(enumerate(map(str.strip, split_lines(old.strip()))), key=lambda pair: -len(pair[1]))
    for index, line in wanted:
        if len(line) >= _SHORTEST_TELLING and line in numbers:
            return max(numbers[line] - index, 1)
    candidates = [line for line in numbers if len(line) <= _LONGEST_COMPARED][:_MOST_COMPARED]
    for index, line in wanted[:1]:
        for close in get_close_matches(line[:_LONGEST_COMPARED], candidates, 1, cutoff=0.75):
            return max(numbers[close] - index, 1)
    return None

"""The user's own patterns, each with a time limit. What a pattern could not search in time is masked."""

import re
import time
from collections.abc import Sequence

import regex

from bashward.host.pacing import LOOP_SECONDS, give_way
from bashward.output.spans import TOO_SLOW, Span, placeholder_for

_CROSSES_LINES = re.compile(r"\\n|\n|\(\?[a-z]*s|\\s\\S|\\S\\s")
_PLACEHOLDER = placeholder_for("pattern")
_SECONDS = 0.25
_SECONDS_PER_CHARACTER = 1e-6
_LINE_SECONDS = 0.05


class Patterns:
    """Searches with `regex`, since `re` can neither be stopped nor lets other threads run."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [
            (regex.compile(pattern, regex.MULTILINE | regex.VERSION0), bool(_CROSSES_LINES.search(pattern)))
            for pattern in patterns
        ]
        self.cross_lines = any(crosses for _, crosses in self._patterns)

    def find(self, text: str) -> list[Span]:
        spans: list[Span] = []
        seconds = _SECONDS + len(text) * _SECONDS_PER_CHARACTER
        for pattern, crosses_lines in self._patterns:
            # The first try is short enough for the event loop, where `give_way` then ends the search.
            for limit in (LOOP_SECONDS, seconds):
                if (found := _search(pattern, text, 0, len(text), limit)) is not None:
                    break
                give_way()
            else:
                found = [Span(0, len(text), TOO_SLOW)] if crosses_lines else _by_line(pattern, text, seconds)
            spans += found
        return spans


def _by_line(pattern: "regex.Pattern[str]", text: str, seconds: float) -> list[Span]:
    """Spares the lines on which the pattern is quick, for as long as `seconds` last."""
    spans: list[Span] = []
    start, deadline = 0, time.thread_time() + seconds
    while start < len(text) and time.thread_time() < deadline:
        give_way()
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        found = _search(pattern, text, start, end, _LINE_SECONDS)
        spans += [Span(start, end, TOO_SLOW)] if found is None else found
        start = end + 1
    return [*spans, Span(start, len(text), TOO_SLOW)] if start < len(text) else spans


def _search(
    pattern: "regex.Pattern[str]", text: str, start: int, end: int, seconds: float
) -> list[Span] | None:
    group = pattern.groupindex.get("secret", 0)
    try:
        places = [
            match.span(group if match[group] is not None else 0)
            for match in pattern.finditer(text, start, end, concurrent=True, timeout=seconds)
        ]
    except (TimeoutError, MemoryError):
        return None
    return [Span(first, last, _PLACEHOLDER) for first, last in places if first < last]

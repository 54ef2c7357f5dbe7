"""Stretches of text to be masked, and the placeholders that stand for them."""

import re
from collections.abc import Iterable
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

_PLACEHOLDER = re.compile(r"\[REDACTED:[\w.-]{1,80}\]", re.ASCII)
TOO_SLOW = "[REDACTED:pattern-too-slow]"
"""For text that one of the user's patterns could not search in time."""


class Span(NamedTuple):
    """`text[start:end]` is a secret."""

    start: int
    end: int
    placeholder: str


@lru_cache(maxsize=1024)
def placeholder_for(label: str) -> str:
    name = re.sub(r"[^\w.-]", "_", label, flags=re.ASCII)[:80] or "secret"
    return f"[REDACTED:{name}]"


def find_placeholder(text: str) -> str | None:
    """The first placeholder in `text`. A model that sends one may be about to write it over a real value."""
    found = _PLACEHOLDER.search(text)
    return found[0] if found else None


def find_placeholders(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


def placeholder_around(text: str, position: int) -> tuple[int, int]:
    """The ends of the placeholder that `position` lies inside, or else that position twice."""
    inside = (found.span() for found in _PLACEHOLDER.finditer(text) if found.start() < position < found.end())
    return next(inside, (position, position))


def merge(spans: Iterable[Span]) -> list[Span]:
    """The same characters, in order and without overlaps. The span that starts first gives the name."""
    merged: list[Span] = []
    end = 0
    for span in sorted(spans, key=itemgetter(0)):
        if span.start >= end:
            merged.append(span)
        elif span.end > end:
            merged[-1] = merged[-1]._replace(end=span.end)
        end = merged[-1].end
    return merged


def mask(text: str, spans: Iterable[Span], start: int, end: int) -> tuple[str, int]:
    """`text[start:end]` with a placeholder for each of the merged `spans` in it, and their number."""
    pieces: list[str] = []
    for first, last, placeholder in spans:
        if start < last and first < end and start < end:
            pieces += text[start:first], placeholder
            start = last
    return "".join([*pieces, text[start:end]]), len(pieces) // 2

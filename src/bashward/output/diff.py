"""Which lines differ between two texts. Pure."""

import io
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple, TypeVar

_T = TypeVar("_T")

_CONTEXT = 3
_MOST_PAIRS = 9_000_000
_MAX_DIFF_CHARS = 1 << 20


class Hunk(NamedTuple):
    """`new[new_start:new_end]` takes the place of `old[old_start:old_end]`."""

    old_start: int
    old_end: int
    new_start: int
    new_end: int


def split_lines(text: str) -> list[str]:
    """With their ends. `str.splitlines` also splits at characters that `grep -n` and compilers do not."""
    return io.StringIO(text, newline="\n").readlines()


def common_ends(old: Sequence[_T], new: Sequence[_T]) -> tuple[int, int]:
    """How many items the two share at their starts, and how many others at their ends."""
    most = min(len(old), len(new))
    head = next((index for index in range(most) if old[index] != new[index]), most)
    return head, next((index for index in range(most - head) if old[~index] != new[~index]), most - head)


def hunks(old: Sequence[str], new: Sequence[str]) -> list[Hunk]:
    head, tail = common_ends(old, new)
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    # The matcher takes quadratic time. One large hunk is coarse, but still true.
    if len(old) * len(new) > _MOST_PAIRS:
        return [Hunk(head, head + len(old), head, head + len(new))]
    return [
        Hunk(*(head + end for end in ends))
        for tag, *ends in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def unified(old: Sequence[str], new: Sequence[str], changes: Sequence[Hunk], names: tuple[str, str]) -> str:
    if not changes:
        return ""
    groups: list[list[Hunk]] = []
    for hunk in changes:
        if not groups or hunk.old_start - groups[-1][-1].old_end > 2 * _CONTEXT:
            groups.append([])
        groups[-1].append(hunk)
    out = io.StringIO()
    room = _MAX_DIFF_CHARS - out.write(f"--- {names[0]}\n+++ {names[1]}\n")
    for row in (row for group in groups for row in _rows(old, new, group)):
        if (room := room - len(row)) < 0:
            out.write("\\ The rest of the diff is left out\n")
            break
        out.write(row if row.endswith("\n") else f"{row}\n\\ No newline at end of file\n")
    return out.getvalue()


def _rows(old: Sequence[str], new: Sequence[str], group: Sequence[Hunk]) -> Iterator[str]:
    first, last = group[0], group[-1]
    before, after = min(first.old_start, _CONTEXT), min(len(old) - last.old_end, _CONTEXT)
    position = first.old_start - before
    old_range = _range(position, last.old_end + after)
    yield f"@@ -{old_range} +{_range(first.new_start - before, last.new_end + after)} @@\n"
    for hunk in group:
        yield from (f" {line}" for line in old[position : hunk.old_start])
        yield from (f"-{line}" for line in old[hunk.old_start : hunk.old_end])
        yield from (f"+{line}" for line in new[hunk.new_start : hunk.new_end])
        position = hunk.old_end
    yield from (f" {line}" for line in old[position : position + after])


def _range(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"

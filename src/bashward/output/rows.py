"""Tells the rows of a file whose lines end in a bare CR from the frames of a line that is redrawn.

A terminal shows only the last of either. Here a frame is given up only if it shows progress, or is erased.
"""

import re
from collections import Counter

_ERASES = re.compile(r"\r\x1b|\x1b\[[0-9;]{0,12}+[A-K]\r")
# These patterns see each number as a single 0, so that frames which only count are examined once.
_NUMBER = re.compile("00+")
_ZEROS = str.maketrans("123456789", "0" * 9)
_FIELDS = re.compile(r"\t|;\S|,(?!0)\S|(?<!0),0")
_PROGRESS = re.compile(
    r"""
      \A[\s\[(]*+ (?: 0(?:\.0)?\ ?% | 0\ ?/\ ?0(?![/.]) )                           # 45%, [3/9]
    | \A\s*+ (?: [|/\\-]? \s*+\Z | [\u2800-\u28ff◐-◓] ) | \s[|/\\-]\s*+\Z            # spinners
    | \A\W*+ (?i: [a-z]{3,20}ing \s*+ (?:\.\.\.|…|\Z) )
    | \A\W*+ (?i: (?:progress|epoch|step|frame|iter(?:ation)?)[\s:=]++0 )
    | [#=]{2}[ >.-]*+[\]|] | [\u2580-\u259f━] | \bETA\b | (?:B|it)/s\b | --:--      # bars and rates
    """,
    re.VERBOSE,
)
_SHARE = re.compile(r"0 ?%|(?<![/.])0 ?(?:/|of) ?0(?![/.])")
_ACTIVITY = re.compile(
    r"\A\W*+(?:\w{1,20}: )?(?!\w*thing|[Dd]uring|[Ss][pt]ring|[Ww]arning)[A-Za-z]{3,20}ing\b"
)
_LONGEST_FRAME = 400
_MOST_KEPT = 5
"""Frames that differ only in their numbers, and might be rows, before a note stands in for them."""
_ENDLESS = 2000


def keep_rows(text: str) -> str:
    """`text`, with a line feed for each CR that ends a row."""
    *lines, last = text.split("\n")
    lines = [_line(line.rstrip("\r"), ended=True) if "\r" in line else line for line in lines]
    return "\n".join([*lines, _line(last, ended=False)])


def _line(line: str, *, ended: bool) -> str:
    if "\r" not in line.lstrip("\r") or _ERASES.search(line):
        return line
    frames = line.split("\r")
    shapes = _NUMBER.sub("0", line.translate(_ZEROS)).split("\r")
    counts = Counter(shape.strip() for shape in shapes)
    del counts[""]
    starts_with_return = line[0] == "\r"
    redraws = {shape for shape, count in counts.items() if _is_frame(shape, count, starts_with_return)}
    last = shapes[-1].strip()
    overwritten = counts.total() - bool(last)
    # One row among many may look like progress by chance.
    if 2 * (sum(counts[shape] for shape in redraws) - (last in redraws)) <= overwritten:
        redraws.clear()
        is_counter = len(counts) <= 2 and not any(_has_fields(shape) for shape in counts)
        if is_counter and overwritten > (_MOST_KEPT if ended else _ENDLESS):
            first, *between, final = filter(None, frames)
            note = f"[{len(between)} similar lines, each ended by CR, left out; `tr '\\r' '\\n'` shows them]"
            return f"{first}\n{note}\n{final}" + "\n" * (line[-1] == "\r")
    elif len(redraws) == len(counts):
        return line
    pieces: list[str] = []
    for frame, shape, following in zip(frames, shapes, frames[1:], strict=False):
        is_blanked = following.isspace() and len(following) >= len(frame.rstrip())
        is_row = shape.strip() not in redraws and not is_blanked and not frame.isspace()
        # An empty frame is a blank row only among rows.
        pieces += frame, "\n" if is_row and (frame or (pieces and not redraws)) else "\r"
    return "".join([*pieces, frames[-1]])


def _has_fields(shape: str) -> bool:
    return "0,0" in shape or _FIELDS.search(shape) is not None


def _is_frame(shape: str, count: int, starts_with_return: bool) -> bool:
    if len(shape) > _LONGEST_FRAME or (_FIELDS.search(shape) and not starts_with_return):
        return False
    if _PROGRESS.search(shape):
        return not re.match(r"0(?:\.0)?%,", shape)
    if _SHARE.search(shape):
        return (
            starts_with_return or _ACTIVITY.match(shape) is not None or (count > 1 and ",0" not in shape[:3])
        )
    return count > 1 and (starts_with_return or _ACTIVITY.match(shape) is not None)

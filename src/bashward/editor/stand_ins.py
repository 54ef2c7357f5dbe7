"""What the model sees of control characters and undecodable bytes, and the way back. Pure.

Every undecodable byte looks the same, so a stand-in in new text is taken for a byte of the old only where
there is no doubt which one it means.
"""

import re

from bashward.editor.report import Failure
from bashward.host.pacing import give_way
from bashward.output.diff import common_ends, split_lines

UNDECODABLE = re.compile("[\udc80-\udcff]")

_STAND_INS = {
    **{code: 0x2400 + code for code in range(0x20) if chr(code) not in "\t\n"},
    0x7F: 0x2421,
    **dict.fromkeys((*range(0x80, 0xA0), *range(0xDC80, 0xDD00)), 0xFFFD),
}
_UNSHOWABLE = re.compile("[\0-\b\v-\x1f\x7f-\x9f\udc80-\udcff]")
_BLANKS = " \t\n"
_MOST_PAIRS = 10_000


def with_stand_ins(text: str) -> str:
    """One visible character for each control character and undecodable byte, so offsets stay the same."""
    return text.translate(_STAND_INS) if _UNSHOWABLE.search(text) else text


def stand_ins_of(text: str) -> set[str]:
    return set(with_stand_ins("".join(set(_UNSHOWABLE.findall(text)))))


def unwritable(stand_in: str) -> Failure:
    return Failure(
        f"{stand_in} only stands for a control character or a byte that is not UTF-8, and it is not clear "
        f"which one is meant; use str_replace on text without {stand_in}, or move lines with `sed` in bash"
    )


def restored(old: str, new: str) -> str:
    """`new`, in which each stand-in has become the character of `old` that it repeats. Raises Failure."""
    used = stand_ins_of(old).intersection(new)
    if not used:
        return new
    pattern = re.compile(f"[{''.join(used)}]")
    originals = _kept(pattern, old, new)
    if originals is None:
        originals = _kept_by_line(pattern, old, new)
    places = zip(pattern.finditer(with_stand_ins(new)), originals, strict=True)
    by_offset = {found.start(): original for found, original in places}
    return pattern.sub(lambda found: by_offset[found.start()], new)


def _originals(pattern: re.Pattern[str], text: str) -> str:
    return "".join(text[found.start()] for found in pattern.finditer(with_stand_ins(text)))


def _kept(pattern: re.Pattern[str], old: str, new: str) -> str | None:
    """What the stand-ins of `new` mean, if it differs from `old` in one stretch that leaves no doubt."""
    seen = with_stand_ins(new)
    head, tail = common_ends(with_stand_ins(old), seen)
    if pattern.search(seen, head, len(seen) - tail):
        return None
    every = _originals(pattern, old)
    kept = _originals(pattern, old[:head] + old[len(old) - tail :])
    # Where some are removed, those that are left could be any of them.
    return kept if kept == every or len(set(every)) == 1 else None


def _kept_by_line(pattern: re.Pattern[str], old: str, new: str) -> str:
    """A line may have been moved, indented, or changed in one stretch."""
    old_lines, new_lines = _lines_with(pattern, old), _lines_with(pattern, new)
    by_look: dict[str, set[str]] = {}
    for line in old_lines:
        by_look.setdefault(with_stand_ins(line), set()).add(_originals(pattern, line))
    looks = set(map(with_stand_ins, new_lines))
    changed = [line for line in old_lines if with_stand_ins(line) not in looks]
    if len(changed) * len(looks - by_look.keys()) > _MOST_PAIRS:
        changed = []
    originals: list[str] = []
    for line in new_lines:
        give_way()
        look = with_stand_ins(line)
        if look not in by_look:
            by_look[look] = {kept for source in changed if (kept := _kept(pattern, source, line))}
        if len(by_look[look]) != 1:
            raise unwritable(pattern.findall(look)[0])
        originals += by_look[look]
    return "".join(originals)


def _lines_with(pattern: re.Pattern[str], text: str) -> list[str]:
    return [line.strip(_BLANKS) for line in split_lines(text) if pattern.search(with_stand_ins(line))]

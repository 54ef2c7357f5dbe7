"""Private keys in PEM form, whole or with either end missing.

A key is known by its body, not by its header alone, which source code names too. The body's lines may be
quoted, escaped, joined or prefixed, as JSON, `diff` and `grep -n` leave them.
"""

import base64
import re
from collections.abc import Iterator

from bashward.output.credentials import is_words
from bashward.output.spans import Span, placeholder_for

_LONGEST_KEY = 32 << 10
_LONGEST_PREAMBLE = 300  # Proc-Type, DEK-Info, Version and Comment lines
_LONGEST_GAP = 200  # what lies between two lines of a body, such as a file's name

_ARMOR = re.compile(r"(?:-----|---- )(BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?(?:-----| ----)")
# A run of base64 that is not a hash in hex.
_BODY_LINE = re.compile(r"(?<![A-Za-z0-9+/])(?![0-9a-f]++(?![A-Za-z0-9+/]))[A-Za-z0-9+/]{32,}+={0,2}")
_ONLY_BODY = re.compile(
    r"(?:\s|\\[nr])*+(?:[A-Za-z0-9+/=]{8,}+(?:\s|\\[nr])*+)++[A-Za-z0-9+/=]*+(?:\s|\\[nr])*+"
)
_SHORT_LINE = re.compile(
    r"(?:\s|\\[nr]){1,40}+(?:[A-Za-z0-9+/]*+=++|[A-Za-z0-9+/]++\Z|(?=[a-z]*+[A-Z0-9+/])(?:[A-Za-z0-9+/]{4})++$)",
    re.M,
)
_REST_OF_LINE = re.compile(r"[A-Za-z0-9+/=]++")
_LEAD = re.compile(r"(?:\A[A-Za-z0-9+/=]++|^(?=[a-z]*+[A-Z0-9+/=])[A-Za-z0-9+/=]++)\r?\n\Z", re.M)
_FULL_LINE = re.compile(r"(?=[^A-Z]*[A-Z])(?=[^a-z]*[a-z])[A-Za-z0-9+/=]{60}")
_PART_OF_LINE = re.compile(r"(?=.*[A-Z])(?=.*[a-z])(?=.{16}|.*[a-z\d][A-Z])[A-Za-z0-9+/=]{6,59}")
_PREAMBLE = re.compile(r"\W*+(?:[\w-]++: .*+\s*+)*+")
# How a body starts (PKCS #8, PKCS #1, SEC 1, OpenSSH), and how a whole PEM file does once it is in base64.
_BODY_STARTS = (
    "IBADANBgkqhkiG9w0BAQEFAAS",
    "IBAAKCAQEA",
    "IBAAKCAgEA",
    "MC4CAQAwBQYDK2VwBCIEI",
    "MIGHAgEAMBMGByqGSM49",
    "MHcCAQEEI",
    "b3BlbnNzaC1rZXktdjE",
    *(
        base64.b64encode(f"-----BEGIN {kind}PRIVATE KEY".encode()).decode()[:28]
        for kind in ("", "RSA ", "EC ", "DSA ", "OPENSSH ", "ENCRYPTED ")
    ),
)
_BODY_START = re.compile("|".join(_BODY_STARTS))
_BODY_HINTS = ("IBA", "CAQ", "MIGH", "b3Bl", "LS0t")
_PLACEHOLDER = placeholder_for("private-key")


def find_private_keys(text: str) -> Iterator[Span]:
    if "PRIVATE KEY" in text:
        yield from _between_armor(text)
    if any(hint in text for hint in _BODY_HINTS):
        position = 0
        while start := _BODY_START.search(text, position):
            position = start.end()
            # RSA keys open with six characters that give their length.
            first = max(start.start() - (6 if start[0].startswith("IBA") else 0), 0)
            # The bare start is a constant, which programs like this one hold.
            if (line := _BODY_LINE.match(text[first : first + 60])) and line.end() == 60:
                position = _body_end(text, first + 60, len(text))
                yield Span(first, position, _PLACEHOLDER)


def open_key_start(text: str) -> int:
    """Where the last lines of `text` start if more text could show them to be a key's; else its length."""
    floor = max(len(text) - _LONGEST_KEY, 0)
    start = end = len(text)
    short_lines = 0
    while end > floor:
        line_start = max(text.rfind("\n", floor, end - 1) + 1, floor)
        line = text[line_start:end].rstrip("\r\n\"', +$")
        if _FULL_LINE.fullmatch(line.removesuffix("\\n")[-60:]) or _is_part_of_line(line):
            start = line_start
        elif start == len(text) and short_lines < 2 and " " not in line.strip():
            short_lines += 1  # A body's last line, then OpenPGP's checksum.
        else:
            break
        end = line_start
    # A header is open while nothing but a preamble and a body has followed it.
    header = text.rfind("BEGIN ", floor)
    armor = _ARMOR.search(text, max(header - 5, 0)) if header >= 0 else None
    if not armor or armor[1] == "END" or _ARMOR.search(text, armor.end()):
        return start
    body_end = _body_after(text, armor.end(), len(text))
    if body_end > armor.end():
        is_open = text.count("\n", body_end) <= 2  # One more line may be the short last one.
    else:
        is_open = _PREAMBLE.fullmatch(text, body_end) is not None
    if is_open:
        return min(start, text.rfind("\n", floor, header) + 1 or armor.start())
    return start


def _is_part_of_line(line: str) -> bool:
    return len(line) < 60 and _PART_OF_LINE.fullmatch(line) is not None and not is_words(line)


def _between_armor(text: str) -> Iterator[Span]:
    marks = list(_ARMOR.finditer(text))
    for before, mark, after in zip([None, *marks], marks, [*marks[1:], None], strict=False):
        if mark[1] == "END":
            start = _body_before(text, before.end() if before else 0, mark.start())
            if start < mark.start():
                yield Span(start, mark.end(), _PLACEHOLDER)
            continue
        limit = after.start() if after else len(text)
        end = _body_after(text, mark.end(), limit)
        if after and after[1] == "END":
            reaches_end = end > mark.end() and limit - end <= _LONGEST_GAP
            if reaches_end or _ONLY_BODY.fullmatch(text, mark.end(), limit):
                end = after.end()
        if end > mark.end():
            yield Span(mark.start(), end, _PLACEHOLDER)


def _body_after(text: str, start: int, limit: int) -> int:
    """The end of the body that follows a header at `start`, or `start` if none does."""
    first = _BODY_LINE.search(text, start, min(limit, start + _LONGEST_PREAMBLE + 32))
    if first and "-----" not in text[start : first.start()] and text.count("\n", start, first.start()) <= 5:
        return _body_end(text, first.end(), limit)
    short = _SHORT_LINE.match(text, start, limit)
    return short.end() if short else start


def _body_end(text: str, position: int, limit: int) -> int:
    """The end of the body that `position` lies in."""
    while True:
        rest = _REST_OF_LINE.match(text, position, limit)
        position = rest.end() if rest else position
        line = _BODY_LINE.search(text, position, min(limit, position + _LONGEST_GAP + 32))
        if not line or not _adjoins(text[position : line.start()], lines=1):
            short = _SHORT_LINE.match(text, position, limit)
            return short.end() if short else position
        position = line.end()


def _body_before(text: str, floor: int, end: int) -> int:
    """The start of the body that precedes a footer at `end`, or `end` if none does."""
    start = end
    for line in reversed(list(_BODY_LINE.finditer(text, max(floor, end - _LONGEST_KEY), end))):
        if not _adjoins(text[line.end() : start], lines=3 if start == end else 1):
            break
        start = line.start()
    # Short lines: a body's last, and what `tail -c` leaves of the one before.
    for _ in range(2):
        if lead := _LEAD.search(text, max(floor, start - 34), start):
            start = lead.start()
    return start


def _adjoins(gap: str, *, lines: int) -> bool:
    return len(gap) <= _LONGEST_GAP and "-----" not in gap and (gap.count("\n") <= lines or gap.isspace())

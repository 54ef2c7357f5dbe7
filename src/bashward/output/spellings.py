"""The ways in which everyday programs spell a value."""

import base64
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote

from bashward.output.clean import clean

_SHORTEST_PART = 8  # of an encoded form or one line of a value: less would match by chance
_URL_SAFE = str.maketrans("+/", "-_")
_OTHER_SPELLINGS = {
    " ": ["+"],
    "\n": ["\\n"],
    "\r": ["\\r"],
    "\t": ["\\t"],
    "'": ["'\\''", "'\"'\"'", "''", "&apos;"],
    '"': ['""', "&quot;"],
    "&": ["&amp;"],
    "<": ["&lt;"],
    ">": ["&gt;"],
}


def plain_forms(value: str) -> Iterator[str]:
    raw = os.fsencode(value)
    value = value.strip()
    yield value
    yield clean(raw).strip()
    # `find_escaped` finds these when they are whole. As plain forms they are also found cut off.
    yield quote(raw.strip())
    yield quote(raw.strip(), safe="")
    if len(raw) >= _SHORTEST_PART // 2:
        yield "%" + raw.hex("%").upper()
        yield "%" + raw.hex("%")
    if "\n" in value:
        # `grep` and `head` show single lines, and `cat -n` puts numbers between them.
        lines = map(str.strip, value.splitlines())
        yield from (line for line in lines if len(line) >= _SHORTEST_PART and not line.startswith("-----"))


def base64_forms(value: str) -> Iterator[str]:
    """The value encoded alone, and the characters that it fixes at each offset inside longer data."""
    raw = os.fsencode(value)
    forms = [base64.b64encode(data).decode() for data in (raw, raw + b"\n")]
    raw = raw.strip()
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + raw).decode()
        forms.append(encoded[(offset * 8 + 5) // 6 : (offset + len(raw)) * 8 // 6])
    for form in forms:
        if len(form) >= _SHORTEST_PART:
            yield form
            yield form.translate(_URL_SAFE)


def escaped_signs(value: str) -> set[str]:
    """Short texts, one of which is in each escaped spelling: what leads up to its first escape."""
    marks = list(re.finditer("[^A-Za-z0-9]", value))
    if not marks or marks[0].start() < 3 or len(marks) > 16:
        # No encoder escapes a letter or a digit.
        return {max(re.findall("[A-Za-z0-9]*", value), key=len)[:16]}
    return {
        value[: mark.start()][-16:] + lead
        for mark in marks
        for lead in (*_numeric_leads(mark[0]), f"\\{mark[0]}", *_OTHER_SPELLINGS.get(mark[0], ()))
    }


def _numeric_leads(char: str) -> list[str]:
    first = os.fsencode(char)[0]
    return ["%2", f"%{first >> 4:x}", f"%{first >> 4:X}", f"\\{first >> 6}", "\\x", "\\X", "\\u", "\\U", "&#"]


def find_escaped(value: str, text: str) -> Iterator[tuple[int, int]]:
    """The value with any of its punctuation escaped: for a URL, JSON, HTML or bash."""
    # Compiling takes a millisecond, and one of the signs turns up by chance now and then.
    if all(word in text for word in re.findall("[A-Za-z0-9]+", value)):
        yield from (match.span() for match in _escaped(value).finditer(text))


@lru_cache(maxsize=1024)
def _escaped(value: str) -> re.Pattern[str]:
    """Encoders disagree on which characters need escaping, so each may come in any of its spellings."""
    return re.compile(re.sub("[^A-Za-z0-9]", lambda char: _any_spelling(char[0]), value))


def _any_spelling(char: str) -> str:
    data = os.fsencode(char)
    units = char.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    numeric = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(rf"\\{byte:03o}" for byte in data),
        "".join(rf"\\x{byte:02x}" for byte in data),
        "".join(rf"\\u{unit}" for unit in units),
        f"&#(?:0*{ord(char)}|x{ord(char):x});",
    ]
    named = map(re.escape, [*_OTHER_SPELLINGS.get(char, ()), f"\\{char}", char])
    return f"(?:(?i:{'|'.join(numeric)})|{'|'.join(named)})"

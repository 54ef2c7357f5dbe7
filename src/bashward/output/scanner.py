"""Kingfisher's rules for the tokens of some hundreds of services, loaded once a process.

Only its offline scan is used. Its validation would send each secret to the service that issued it.
"""

import os
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import cache
from typing import TYPE_CHECKING

from bashward.errors import BashwardError
from bashward.host import fork
from bashward.host.pacing import give_way
from bashward.output.credentials import is_stand_in, is_stock_login, is_words
from bashward.output.encoded import Decoded
from bashward.output.randomness import is_hex, is_random
from bashward.output.spans import Span, placeholder_for

if TYPE_CHECKING:
    from kingfisher_sdk import Finding, Scanner

SHORTEST_MATCH = 10
"""No rule matches fewer characters, and all but a few need so many in one word. A test derives this."""
SIGNS_AMONG_SHORT_WORDS = ("airtable", "curl", "kind:", "name")
"""Each of those few needs one of these."""
_WORDS = bytes(b"x "[byte in b" \t\r\n"] for byte in range(256))

_BLOCK = 32 << 10
_OVERLAP = 8 << 10
_LINES_OVERLAP = 2 << 10
_MOST_CURLS = 50
_FEW = 12
"""Matches in one block. Kingfisher takes up to 0.2 ms for each, and 0.2 ms for the rest of the block."""
_VAGUE_NAMES = (b"key", b"secret", b"token", b"access")
_THEN_LONG_VALUE = rb"""[ \t\w.-]{0,20}+[\s'"]{0,3}+[=>:|?,]{1,4}+[`'"\s=]{0,5}+[a-z0-9/+=]{30}"""
_PREFIX = re.compile(rb"[A-Za-z]{2,12}[_-]|[A-Z]{2}[A-Za-z]{2}|eyJ")
# Kingfisher's hidden findings are the other halves of credentials. Some are secrets, but not these.
_PUBLIC_HALF = re.compile(
    r".*-(?:id|public-key|url|host|domain|name|username|repository|address)(?:\.\d+)?",
)
_AFTER_ANY_KEY = re.compile(r"\.(?:aws-secret-access|alibaba-secret|alibaba-sts-access)-key")
# Many rules want a quote or a space after the token, and so miss `f(TOKEN)` and `?key=TOKEN&`.
_PUNCTUATION = bytes.maketrans(b",&<>()[]{}|?#!*", b" " * 15)

_lock = fork.process_lock()
_loaded: "Future[None] | None" = None
_scanner: "Scanner"


def needs_scanner(text: str) -> bool:
    """False if redacting `text` does not wait for `ready`."""
    if len(text) < SHORTEST_MATCH:
        return False
    has_long_word = b"x" * SHORTEST_MATCH in text.encode("ascii", "replace").translate(_WORDS)
    return has_long_word or any(map(text.lower().__contains__, SIGNS_AMONG_SHORT_WORDS))


def preload() -> None:
    """Start loading the rules in the background, unless that has been done."""
    ready()


def ready() -> "Future[None]":
    """Done once the rules are loaded. If they cannot be, it holds a BashwardError, and so does each scan."""
    global _loaded
    if _loaded is None:
        with _lock:
            if _loaded is None:
                loaded: Future[None] = Future()
                # Everyone shares this future, so a waiter that is cancelled must not cancel it.
                loaded.set_running_or_notify_cancel()
                threading.Thread(target=_load, args=(loaded,), name="bashward-rules", daemon=True).start()
                # A child forked in mid-load would inherit locks that no thread of its own will release.
                os.register_at_fork(before=loaded.exception)
                _loaded = loaded
    return _loaded


def _load(loaded: "Future[None]") -> None:
    global _scanner
    try:
        import kingfisher_sdk

        _scanner = kingfisher_sdk.Scanner(kingfisher_sdk.Rules(), base64=False)
    except BaseException as error:  # A Rust panic is not an Exception.
        problem = f"cannot load the secret rules of kingfisher-secret-scanner: {error}"
        loaded.set_exception(BashwardError(f"{problem}; reinstall that package"))
    else:
        loaded.set_result(None)


def find_tokens(text: str, data: bytes, settled: Sequence[Span]) -> Iterator[Span]:
    """`data` has one byte for each character of `text`. Other rules have decided on the `settled` spans.

    The scan's time goes into its matches, so text that is thick with them is thinned out first.
    """
    if error := ready().exception():
        raise BashwardError(str(error))
    is_thick = len(settled) > _FEW * (1 + len(text) // _BLOCK)
    if hidden := [span for span in settled if is_thick or not span.placeholder]:
        blanked = bytearray(data)
        for start, end, _ in hidden:
            blanked[start:end] = b" " * (end - start)
        data = bytes(blanked)
    kinds: dict[tuple[bytes, int], str] = {}
    for offset, block in _blocks(data):
        give_way()
        if kinds:
            block, alike = _take_alike(block, offset, kinds)
            yield from alike
        found = list(_find_in_block(block, text, offset))
        yield from found
        yield from _find_encoded(block, offset)
        if len(found) > 4 * _FEW:
            kinds |= _common_kinds(found, data)


def _blocks(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Some rules take more than linear time, so they never see much at once."""
    offset = 0
    while len(data) - offset > _BLOCK + _OVERLAP:
        # No token spans lines, and the few rules that do look less far.
        line_end = data.find(b"\n", offset + _BLOCK + _LINES_OVERLAP, offset + _BLOCK + _OVERLAP) + 1
        yield offset, data[offset : line_end or offset + _BLOCK + _OVERLAP]
        offset += _BLOCK
    yield offset, data[offset:]


def _common_kinds(found: list[Span], data: bytes) -> dict[tuple[bytes, int], str]:
    """The placeholder for each prefix and length that many of the tokens share."""
    shapes = Counter(
        (prefix[0], end - start, placeholder)
        for start, end, placeholder in found
        if (prefix := _PREFIX.match(data, start, end))
    )
    return {
        (prefix, length): placeholder
        for (prefix, length, placeholder), count in shapes.items()
        if count > _FEW
    }


def _take_alike(block: bytes, offset: int, kinds: dict[tuple[bytes, int], str]) -> tuple[bytes, list[Span]]:
    """Further tokens of those kinds, and the block without them."""
    rest, spans = bytearray(block), []
    for (prefix, length), placeholder in kinds.items():
        for match in re.finditer(rb"%b[\w.-]{%d}(?![\w-]|\.\w)" % (prefix, length - len(prefix)), block):
            start, end = match.span()
            if not block[max(start - 1, 0) : start].isalnum() and is_random(match[0].decode()):
                spans.append(Span(offset + start, offset + end, placeholder))
                rest[start:end] = b" " * length
    return bytes(rest), spans


def _find_in_block(data: bytes, text: str, offset: int) -> Iterator[Span]:
    if data.count(b"curl") > _MOST_CURLS:
        # The rules for curl's arguments pair every `curl` with every later match.
        for start in range(0, max(len(data) - 1024, 1), 1024):
            give_way()
            yield from _find(data[start : start + 2048], text, offset + start)
        data = data.replace(b"curl", b"....")
    data = _without_vague_names(data)
    yield from _find(data, text, offset)
    spaced = data.translate(_PUNCTUATION).replace(b". ", b"  ").replace(b".\n", b" \n")
    if spaced != data:
        yield from _find(spaced, text, offset, respaced=True)


def _find_encoded(data: bytes, offset: int) -> Iterator[Span]:
    """Kingfisher could decode it, but would then meet text that has not been thinned out."""
    decoded = Decoded(data)
    for finding in _scan(_without_vague_names(decoded.data)) if decoded.data else ():
        start, end = finding.location["start_offset"], finding.location["end_offset"]
        is_key = finding.rule_id.endswith(".private-key")
        if is_key or _is_secret(finding, decoded.data[start:end].decode(), respaced=False):
            for first, last in decoded.sources(start, end):
                yield Span(offset + first, offset + last, _placeholder(finding.rule_id))


def _without_vague_names(data: bytes) -> bytes:
    """Several rules take any long value after `key` or the like. Among many, assigned.py alone decides."""
    if len(data) < 32 * _FEW:
        return data
    lowered = data.lower()
    places = [match.start() for name in _VAGUE_NAMES for match in _with_long_value(name).finditer(lowered)]
    if len(places) <= _FEW:
        return data
    changed = bytearray(data)
    for place in places:
        changed[place] = ord("z")
    return bytes(changed)


@cache
def _with_long_value(name: bytes) -> re.Pattern[bytes]:
    return re.compile(b"%b(?=%b)" % (name, _THEN_LONG_VALUE))


def _find(data: bytes, text: str, offset: int, *, respaced: bool = False) -> Iterator[Span]:
    for finding in _scan(data):
        location = finding.location
        start, end = offset + location["start_offset"], offset + location["end_offset"]
        if _is_secret(finding, text[start:end], respaced=respaced):
            yield Span(start, end, _placeholder(finding.rule_id))


@cache
def _placeholder(rule: str) -> str:
    return placeholder_for(re.sub(r"^veles\.secrets/|^\w+\.|\.\d+$", "", rule))


def _scan(data: bytes) -> "list[Finding]":
    try:
        return _scanner.scan(data)
    except (RuntimeError, ValueError) as error:
        raise BashwardError(f"cannot scan the text for secrets: {error}") from error


def _is_secret(finding: "Finding", value: str, *, respaced: bool) -> bool:
    rule = finding.rule_id
    if not finding.visible and (_PUBLIC_HALF.fullmatch(rule) or is_words(value)):
        return False
    # These rules take any long value after the word "key", a commit's hash included.
    if not finding.visible and _AFTER_ANY_KEY.search(rule) and is_hex(value):
        return False
    # This rule takes whatever lies between two headers, a parser's source included. See keys.py.
    if rule.endswith(".private-key"):
        return False
    if rule.endswith((".generic-credential-uri", ".curl-auth-user", ".curl-auth-header")):
        value = value.strip("\"'")
        user, _, password = value.partition(":")
        return not (respaced or is_stand_in(value) or is_stand_in(password) or is_stock_login(user, password))
    return True

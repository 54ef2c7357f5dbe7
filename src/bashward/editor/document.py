"""A text file as it is stored and as the model sees it, and the way from one to the other. Pure.

Searches, views and diffs all work on what the model sees, so none of them can tell anything of a secret.
Changes are made to what is stored, so whatever the model did not change keeps its bytes.
"""

import io
import json
import re
import zlib
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from heapq import merge
from typing import NamedTuple

from bashward.editor.report import Failure
from bashward.editor.stand_ins import UNDECODABLE, with_stand_ins
from bashward.output import Span
from bashward.output.spans import merge as without_overlaps

BOM = "\ufeff"

FindSecrets = Callable[[str], list[Span]]

_ESCAPE_SEQUENCE = r"\x1b\[[0-?]*+[ -/]*+[@-~]"
_WITHIN_A_LINE = re.compile(r"[^\r\n]+")

IMAGE_PLACEHOLDER = re.compile(r"\[image [0-9a-f]{8} left out: \d+ characters\]")
_STRING = r'"(?:[^"\\\0-\x1f]++|\\[!-~])*+"'
_IMAGE = re.compile(
    rf'"(?:image/[\w.+-]++|application/pdf)"\s*+:\s*+'
    rf"(?:({_STRING})|\[\s*+({_STRING}(?:\s*+,\s*+{_STRING})*+)\s*+\])"
    r"|data:image/[\w.+-]++;base64,((?:[A-Za-z0-9+/=]++|\\[n/](?!\"))++)"
)
_SHORTEST_IMAGE = 16


class Splice(NamedTuple):
    """`text` takes the place of the characters from `start` to `end`."""

    start: int
    end: int
    text: str


class _Spliced:
    """A text after some splices, which are in order and do not overlap."""

    def __init__(self, source: str, splices: Iterable[tuple[int, int, str]]) -> None:
        # Arrays, since a file can have millions of line endings.
        self._ends, self._source_ends = array("q", [0]), array("q", [0])
        out = io.StringIO(newline="")
        for start, end, text in splices:
            self._ends.append(self._ends[-1] + out.write(source[self._source_ends[-1] : start] + text))
            self._source_ends.append(end)
        self.text = out.getvalue() + source[self._source_ends[-1] :]

    def in_source(self, offset: int) -> int:
        index = bisect_right(self._ends, offset) - 1
        return self._source_ends[index] + offset - self._ends[index]

    def from_source(self, offset: int) -> int:
        index = bisect_right(self._source_ends, offset) - 1
        return self._ends[index] + offset - self._source_ends[index]


class Document:
    """`shown` has `\\n` for every line ending, no byte order mark, and placeholders for what is masked."""

    def __init__(self, data: bytes, find_secrets: FindSecrets, *, is_notebook: bool = False) -> None:
        text = data.decode(errors="surrogateescape")
        self.data = data
        self.bom = BOM if text.startswith(BOM) else ""
        self.stored = text.removeprefix(BOM)
        self.is_notebook = is_notebook
        self._find_secrets = find_secrets
        # Beside line feeds, a lone carriage return is a progress bar's and not the end of a line.
        self._other_ending = "\r\n" if "\n" in text else "\r"
        found_images = _embedded_images(self.stored) if is_notebook else ()
        self.images = [piece for image in found_images for piece in self._by_line(image)]
        self.secrets = list(self._stored_secrets())
        """By their offsets in `stored`. One that has several lines is masked line by line."""
        endings = ((*found.span(), "\n") for found in re.finditer(self._other_ending, self.stored))
        self._masks = without_overlaps([*self.secrets, *self.images]) if self.images else self.secrets
        self._view = _Spliced(self.stored, merge(self._masks, endings))
        self.exact = self._view.text
        """Like `shown`, with the file's own characters in place of their stand-ins."""
        self.shown = with_stand_ins(self.exact)
        self._mask_starts = [self._view.from_source(mask.start) for mask in self._masks]

    @property
    def line_count(self) -> int:
        return self.shown.count("\n") + (self.shown[-1:] not in ("", "\n"))

    def line_at(self, offset: int) -> int:
        return self.shown.count("\n", 0, offset) + 1

    def inside_mask(self, offset: int) -> bool:
        index = bisect_right(self._mask_starts, offset - 1) - 1
        return index >= 0 and offset < self._mask_starts[index] + len(self._masks[index].placeholder)

    def usual_ending(self) -> str:
        others = self.stored.count(self._other_ending)
        return self._other_ending if 2 * others > self.shown.count("\n") else "\n"

    def ending_near(self, offset: int) -> str:
        """The line ending at an offset of `shown`. For a last line without one, that of the line before."""
        newline = self.shown.find("\n", offset)
        if newline < 0 and (newline := self.shown.rfind("\n")) < 0:
            return "\n"
        return self.stored[self._view.in_source(newline) : self._view.in_source(newline + 1)]

    def replaced_by(self, text: str) -> "Document":
        data = text.encode(errors="surrogateescape")
        return Document(data, self._find_secrets, is_notebook=self.is_notebook)

    def spliced(self, splices: Sequence[Splice]) -> "Document":
        """After splices of `shown`. Their line feeds become the endings that the file has there."""
        in_stored = [
            Splice(
                self._view.in_source(start),
                self._view.in_source(end),
                text.replace("\n", self.ending_near(start)) if "\n" in text else text,
            )
            for start, end, text in splices
        ]
        change = _Spliced(self.stored, in_stored)
        after = self.replaced_by(self.bom + change.text)
        starts = [splice.start for splice in in_stored]
        masked = [secret.start for secret in after.secrets]
        for secret in self.secrets:
            index = bisect_right(starts, secret.start) - 1
            if index >= 0 and in_stored[index].end > secret.start:
                continue
            # Some secrets are known only by what surrounds them, as the password in a URL is.
            start = change.from_source(secret.start) + len(self.bom) - len(after.bom)
            index = bisect_right(masked, start) - 1
            if index < 0 or after.secrets[index].end < start + secret.end - secret.start:
                raise Failure(
                    f"after this edit the secret shown as {secret.placeholder} would no longer be masked; "
                    "keep the text around it, or remove the secret too"
                )
        return after

    def _stored_secrets(self) -> Iterator[Span]:
        # The search sees what it would in the output of `cat`: plain line feeds, and no colours.
        found = re.finditer(f"({self._other_ending})|{_ESCAPE_SEQUENCE}", self.stored)
        removed = ((*match.span(), "\n" if match[1] else "") for match in found)
        plain = _Spliced(self.stored, merge(removed, ((start, end, "") for start, end, _ in self.images)))
        for secret in self._find_secrets(UNDECODABLE.sub("\ufffd", plain.text)):
            start, end = plain.in_source(secret.start), plain.in_source(secret.end - 1) + 1
            yield from self._by_line(Span(start, end, secret.placeholder))

    def _by_line(self, span: Span) -> Iterator[Span]:
        for piece in _WITHIN_A_LINE.finditer(self.stored, span.start, span.end):
            yield Span(*piece.span(), span.placeholder)


def _embedded_images(text: str) -> Iterator[Span]:
    """A notebook's outputs, attachments and data URLs. A checksum tells their placeholders apart."""
    for found in _IMAGE.finditer(text):
        start, end = found.span(found.lastindex or 0)
        if text[start] == '"':
            start, end = start + 1, end - 1
        if end - start >= _SHORTEST_IMAGE:
            checksum = zlib.crc32(text[start:end].encode(errors="surrogateescape"))
            yield Span(start, end, f"[image {checksum:08x} left out: {end - start} characters]")


def why_not_json(text: str) -> str | None:
    try:
        json.loads(text, parse_int=len)  # `int` refuses very long numbers
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        return "it is nested too deeply"
    return None

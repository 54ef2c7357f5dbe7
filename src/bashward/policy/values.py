"""What is known of a word before bash expands it.

A value is a string in which a marker stands for each stretch that is known only at run time. The
markers are lone surrogates, which no command that reaches the parser can hold.
"""

import os
import re
from dataclasses import dataclass

from bashward.policy.syntax.nodes import Word

ANY = "\ud800"
"""Any text, within one word."""
MANY = "\ud801"
"""Any text, in any number of words."""
NAME = "\ud802"
"""Part of a file's name, as `*` matches it: no slash, and taken not to be an option."""
DIGITS = "\ud803"
INHERITED = "\ud804"
"""A variable that no command has set: the user's own value, or nothing."""

MARKER = re.compile("[\ud800-\ud804]")
_NUMBER = re.compile(f"-?[0-9{DIGITS}]*")
_NAME_PART = re.compile(f"[^\\s/*?\\[\\]$`{ANY}{MANY}{INHERITED}]*")


@dataclass(slots=True)
class Argument:
    value: str
    word: Word
    fragile: bool = False
    """It joins text to a variable from an earlier call, which an interruption could have left unset."""
    several: bool = False
    """It stands for any number of words like it, as a glob does."""

    def holding(self, value: str) -> "Argument":
        return Argument(value, self.word, self.fragile, self.several)


def is_known(value: str) -> bool:
    return value.isascii() or not MARKER.search(value)


def is_number(value: str) -> bool:
    return _NUMBER.fullmatch(value) is not None


def is_open(value: str) -> bool:
    """Whether it holds text that a program printed or a file supplied."""
    return ANY in value or MANY in value


def may_be_option(value: str) -> bool:
    """Whether a value could turn out to be an option that it does not show."""
    if value.isascii():
        return False
    if MANY in value or value.startswith(ANY) or value.lstrip(INHERITED).startswith(("-", ANY)):
        return MANY in value or not is_known(value.partition("=")[0].replace(DIGITS, ""))
    return False


def may_equal(value: str, text: str) -> bool:
    """Whether `value` could turn out to be `text`, going by its known start and end."""
    first, *rest = MARKER.split(value)
    if not rest:
        return value == text
    return MANY in value or (text.startswith(first) and text.endswith(rest[-1]))


def join(one: str, other: str) -> str:
    """A value that covers both."""
    if one == other:
        return one
    if ANY in (one, other):
        return ANY
    if is_number(one) and is_number(other):
        return DIGITS
    if all(value == INHERITED or is_number(value) for value in (one, other)):
        return INHERITED
    prefix = os.path.commonprefix([one, other])  # noqa: RUF071
    folder = prefix[: prefix.rfind("/") + 1]
    names = one[len(folder) :], other[len(folder) :]
    if all(_NAME_PART.fullmatch(name) and name[:1] not in "-." for name in names):
        extension = os.path.splitext(names[0])[1]
        return folder + NAME + (extension if names[1].endswith(extension) else "")
    if all(_is_below(name) for name in names):
        return folder + NAME + "/" + NAME
    return ANY


def _is_below(path: str) -> bool:
    return all(_NAME_PART.fullmatch(name) and name[:1] not in "-." for name in path.split("/"))


def show(value: str) -> str:
    return MARKER.sub("*", value)

"""Reading and editing the text of a git config file. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

_ESCAPE = r"\\(?:\r?\n|.)"
_TOKEN = re.compile(
    rf"""[ \t]*\[(?P<section>[A-Za-z0-9.-]+)(?:[ \t]+"(?P<subsection>(?:[^"\\\n]|\\.)*+)")?\](?:[ \t\r]*\n)?
    | [ \t]*(?P<name>[A-Za-z][A-Za-z0-9-]*+)[ \t]*+
      (?:=(?P<value>(?:[^"\\\#;\n]|{_ESCAPE}|"(?:[^"\\\n]|{_ESCAPE})*+")*+))?\r?(?:[\#;][^\n]*+)?(?:\n|\Z)
    | \ufeff | [ \t\r]*+(?:[\#;][^\n]*+)?(?:\n|\Z)""",
    re.VERBOSE,
)
_PIECE = re.compile(rf'{_ESCAPE}|"|[ \t\r]+|[^\\" \t\r]+')
_ESCAPED = {"n": "\n", "t": "\t", "b": "\b", "\n": ""}


class Key(NamedTuple):
    section: str
    subsection: str | None
    name: str

    def __str__(self) -> str:
        return ".".join(part for part in self if part is not None)


Settings = dict[Key, list[str]]


class _Token(NamedTuple):
    text: str
    key: Key
    """Its name is empty for a header, a comment or a blank line."""
    value: str = ""
    header: bool = False


def entries(text: str) -> Iterator[tuple[Key, str]]:
    """In order. Raises ValueError on reaching a line that git would refuse."""
    return ((token.key, token.value) for token in _tokens(text) if token.key.name)


def parse(text: str) -> Settings:
    settings: Settings = {}
    for key, value in entries(text):
        settings.setdefault(key, []).append(value)
    return settings


def changes(before: Settings, after: Settings) -> Settings:
    """A key that was removed has no values."""
    return {key: after.get(key, []) for key in before | after if before.get(key) != after.get(key)}


def edit(text: str, wanted: Mapping[Key, Sequence[str]]) -> str:
    """`text` with other values for some keys, and its comments and order kept. Raises ValueError."""
    if not wanted:
        return text
    left = dict(wanted)
    blocks: list[list[str]] = [[]]
    last: dict[tuple[str, str | None], list[str]] = {}
    edited = set()
    for token in _tokens(text if text.endswith("\n") or not text else text + "\n"):
        if token.header:
            blocks.append(last.setdefault(token.key[:2], []) if token.key[:2] not in last else [])
            last[token.key[:2]] = blocks[-1]
        if token.key in wanted:
            blocks[-1] += _lines(token.key, left.pop(token.key, ()))
            edited.add(len(blocks) - 1)
        else:
            blocks[-1].append(token.text)
    for key, values in left.items():
        if values and key[:2] not in last:
            blocks.append(last.setdefault(key[:2], [_header(key)]))
        last.get(key[:2], []).extend(_lines(key, values))
    result = "".join("".join(block) for at, block in enumerate(blocks) if len(block) != 1 or at not in edited)
    # The host's git will obey this text, so a slip here must not pass.
    if parse(result) != {key: list(values) for key, values in {**parse(text), **wanted}.items() if values}:
        raise ValueError("it cannot be edited safely")
    return result


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


def _header(key: Key) -> str:
    return f"[{key.section}]\n" if key.subsection is None else f"[{key.section} {quoted(key.subsection)}]\n"


def _lines(key: Key, values: Sequence[str]) -> list[str]:
    return [f"\t{key.name} = {quoted(v) if re.search(r'[^!$-:<-[^-~ ]|^ | $', v) else v}\n" for v in values]


def _tokens(text: str) -> Iterator[_Token]:
    place, at = Key("", None, ""), 0
    while at < len(text):
        if not (match := _TOKEN.match(text, at)) or "\0" in match[0]:
            line = text.count("\n", 0, at) + 1
            raise ValueError(f"line {line} is not valid")
        at = match.end()
        if match["section"]:
            section, dot, subsection = match["section"].lower().partition(".")
            if match["subsection"] is not None:
                subsection += dot + re.sub(r"\\(.)", r"\1", match["subsection"])
            place = Key(section, subsection if dot or match["subsection"] is not None else None, "")
            yield _Token(match[0], place, header=True)
        elif match["name"]:
            yield _Token(match[0], place._replace(name=match["name"].lower()), _value(match["value"]))
        else:
            yield _Token(match[0], place)


def _value(text: str | None) -> str:
    if text is None:
        return "true"
    value, blanks, in_quotes = "", "", False
    for piece in _PIECE.findall(text):
        if piece[0] in " \t\r" and not in_quotes:
            blanks += piece if value else ""
            continue
        in_quotes ^= piece == '"'
        value += blanks + (_ESCAPED.get(piece[-1], piece[-1]) if piece[0] == "\\" else piece.strip('"'))
        blanks = ""
    return value

"""The syntax tree. It keeps what decides which commands run, and drops the rest.

Offsets point into the text that was parsed; under an `Embedded` piece, into that piece's text.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class Text:
    value: str
    quoted: bool


@dataclass(slots=True, eq=False)
class Parameter:
    """`$name`, or `${<prefix>name[subscript]<operator>operand}`."""

    name: str
    quoted: bool
    prefix: str = ""
    subscript: Word | None = None
    operator: str = ""
    operand: Word | None = None


@dataclass(slots=True, eq=False)
class Substitution:
    """`$(body)`, or with `process`, `<(body)` and `>(body)`."""

    body: list[Node]
    quoted: bool
    process: str = ""
    """`<` or `>`."""


@dataclass(slots=True, eq=False)
class Arithmetic:
    expression: Word


@dataclass(slots=True, eq=False)
class Embedded:
    """Text that bash unescapes and then reads again: backticks and the bodies of heredocs."""

    text: str
    start: int
    end: int
    pieces: list[Piece]


@dataclass(slots=True, eq=False)
class Array:
    elements: list[tuple[Word | None, Word]]
    """Each is a subscript, if given, and a value."""


@dataclass(slots=True, eq=False)
class PatternGroup:
    """The brackets of `@(a|b)` or of a regular expression."""

    pieces: list[Piece]


Piece = Text | Parameter | Substitution | Arithmetic | Embedded | Array | PatternGroup


@dataclass(slots=True, eq=False)
class Word:
    start: int
    end: int
    pieces: list[Piece]
    plain: str | None = None
    """The text, if nothing in it is quoted or could expand. `pieces` is then empty."""


@dataclass(slots=True, eq=False)
class Assignment:
    start: int
    name: str
    subscript: Word | None
    append: bool
    value: Word


@dataclass(slots=True, eq=False)
class Redirect:
    start: int
    descriptor: str
    """Digits, `{name}` or nothing."""
    operator: str
    target: Word
    body: Word | None = None


@dataclass(slots=True, eq=False)
class Simple:
    start: int
    end: int
    assignments: list[Assignment]
    words: list[Word]
    redirects: list[Redirect]


@dataclass(slots=True, eq=False)
class Pipeline:
    commands: list[Node]


@dataclass(slots=True, eq=False)
class Chain:
    links: list[tuple[str, Node]]
    """Each command with the `&&` or `||` before it; the first has none."""


@dataclass(slots=True, eq=False)
class Group:
    """Braces or `!`; with `subshell`, parentheses or a background job."""

    body: list[Node]
    subshell: bool
    background: bool = False


@dataclass(slots=True, eq=False)
class Choice:
    """`if` and `case`: words that are expanded, and lists of which any may run."""

    words: list[Word]
    branches: list[list[Node]]


@dataclass(slots=True, eq=False)
class Loop:
    """`while` and `until`, whose condition is part of `body`; with a `variable`, `for` and `select`."""

    body: list[Node]
    variable: Word | None = None
    items: list[Word] | None = None


@dataclass(slots=True, eq=False)
class Condition:
    """`[[ words ]]`."""

    words: list[Word]


@dataclass(slots=True, eq=False)
class Calculation:
    """`(( expression ))`."""

    expression: Word


@dataclass(slots=True, eq=False)
class Function:
    name: Word
    body: Node
    end: int


@dataclass(slots=True, eq=False)
class Coprocess:
    name: Word | None
    body: Node


@dataclass(slots=True, eq=False)
class Redirected:
    body: Node
    redirects: list[Redirect]


Node = (
    Simple
    | Pipeline
    | Chain
    | Group
    | Choice
    | Loop
    | Condition
    | Calculation
    | Function
    | Coprocess
    | Redirected
)

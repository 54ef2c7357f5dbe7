"""Words: quoting, and every kind of expansion."""

import re
from abc import ABC, abstractmethod
from functools import lru_cache

from bashward.host.pacing import give_way
from bashward.policy.syntax.nodes import (
    Arithmetic,
    Array,
    Embedded,
    Node,
    Parameter,
    PatternGroup,
    Piece,
    Substitution,
    Text,
    Word,
)
from bashward.policy.syntax.scanner import Scanner

PLAIN = r"""[^ \t\n;&|<>()'"\\$`*?\[{~]++"""
_PLAIN_WORD = re.compile(PLAIN + r"(?=[ \t\n;&|)]|[<>](?!\()|(?<![+@!=])\(|\Z)")
_UNQUOTED = re.compile(r"""[^ \t\n;&|<>()'"\\$`]+""")
_DOUBLE_QUOTED = re.compile(r'[^"\\$`]+')
_HEREDOC = re.compile(r"[^\\$`]+")
_BRACKETED = re.compile(r"""[^()\[\]}<>'"\\$`]+""")
_ANSI = re.compile(r"'((?:[^'\\]++|\\.)*+)'", re.S)
_BACKTICKS = re.compile(r"`((?:[^`\\]++|\\.)*+)`", re.S)
_BACKTICK_ESCAPE = re.compile(r"\\(?:([$`\\])|\n)")
_QUOTED_BACKTICK_ESCAPE = re.compile(r'\\(?:([$`\\"])|\n)')
_BARE_NAME = re.compile(r"[A-Za-z_]\w*|[0-9@*#?$!-]", re.A)
_SPLIT_NAME = re.compile(r"(?:\\\n)+\w", re.A)
_BRACED_NAME = re.compile(r"([#!](?=[\w@*]|[#?$!-]\}))?([A-Za-z_]\w*|[0-9]+|[@*#?$!-])", re.A)
_OPERATOR = re.compile(r":?[-=?+]|##?|%%?|/[/#%]?|\^\^?|,,?|~~?|@[A-Za-z]?(?=\})|\*(?=\})|:")
_NAME = r"[A-Za-z_][A-Za-z0-9_]*+"
EASY = rf"""(?:[^ \t\n;&|<>()'"\\$`]++|'[^']*+'|\${_NAME}|"(?:[^"\\$`]++|\${_NAME}){{0,32}}+"){{1,32}}+"""
"""A short word of nothing but text, quotes and `$name`, as most are. `easy_pieces` reads it in one step."""
_EASY_WORD = re.compile(EASY + r"(?=[ \t\n;&|)]|\Z)")
_EASY_PIECE = re.compile(rf"""([^'"$]++)|\$({_NAME})|"([^"]++)"|'([^']*+)'|\"\"""")
_EASY_NAME = re.compile(rf"\$({_NAME})")
_INERT = re.compile(r"[^$`\"\\()\[\]}]*")


def easy_pieces(source: str) -> list[Piece]:
    return [*_short_pieces(source)] if len(source) < 40 else _pieces(source)


def _pieces(source: str) -> list[Piece]:
    pieces: list[Piece] = []
    for bare, name, double, single in _EASY_PIECE.findall(source):
        if bare:
            pieces.append(Text(bare, False))
        elif name:
            pieces.append(Parameter(name, False))
        elif "$" not in double:
            pieces.append(Text(double or single, True))
        else:
            is_name = False
            for part in _EASY_NAME.split(double):
                if part:
                    pieces.append(Parameter(part, True) if is_name else Text(part, True))
                is_name = not is_name
    return pieces


# A script repeats words such as `"$file"`, and no piece is ever changed.
_short_pieces = lru_cache(maxsize=256)(_pieces)


class WordParser(Scanner, ABC):
    __slots__ = ()

    @abstractmethod
    def commands_until(self, closer: str) -> list[Node]:
        """Parse a list of commands and consume `closer`; an empty one means the end of the text."""

    @abstractmethod
    def skip_newlines(self) -> str:
        """Like `skip_blanks`, across lines."""

    def word(self, regex: bool = False) -> Word:
        text, start = self.text, self.at
        if not regex and (plain := _PLAIN_WORD.match(text, start)):
            self.at = plain.end()
            return Word(start, self.at, [], plain[0])
        if not regex and (easy := _EASY_WORD.match(text, start)):
            self.at = easy.end()
            return Word(start, self.at, easy_pieces(easy[0]))
        pieces: list[Piece] = []
        while True:
            give_way()
            if run := self.match(_UNQUOTED):
                pieces.append(Text(run, False))
            char = text[self.at : self.at + 1]
            if char == "(" and (regex or run.endswith(tuple("?*+@!"))):
                self.at += 1
                pieces.append(PatternGroup(self._bracketed("(", ")", quoted=False)))
            elif char == "|" and regex:
                self.at += 1
                pieces.append(Text(char, False))
            elif not self._special(char, pieces):
                break
        return Word(start, self.at, pieces)

    def required_word(self) -> Word:
        self.skip_blanks()
        word = self.word()
        if not word.pieces and word.plain is None:
            raise self.unexpected()
        return word

    def array(self) -> Array:
        """The elements after `name=(`."""
        elements: list[tuple[Word | None, Word]] = []
        if self.heredocs:
            raise self.fail("an array starts on the line of a heredoc")
        while self.skip_newlines() != ")":
            if self.take("["):
                subscript = self.subscript()
                self.take("+")
                self.expect("=")
                elements.append((subscript, self.word()))
            else:
                elements.append((None, self.required_word()))
        self.at += 1
        if self.text[self.at : self.at + 1] not in " \t\n;&|)":
            raise self.unexpected()
        return Array(elements)

    def subscript(self) -> Word:
        """What follows `[`, up to its `]`."""
        start = self.at
        pieces = self._bracketed("[", "]", quoted=True, arithmetic=True)
        return Word(start, self.at - 1, pieces)

    def arithmetic(self) -> Word | None:
        """What follows `((`; or nothing, without moving, if the brackets open two subshells."""
        start = self.at
        pieces = self._bracketed("(", ")", quoted=True, arithmetic=None)
        if self.take(")"):
            self._refuse_hidden_brackets(pieces)
            return Word(start, self.at - 2, pieces)
        if self.text.startswith("\\\n", self.at):
            raise self.fail("a line continuation splits an operator")
        if re.search(r"#|<<|\bcase\b", self.text[start : self.at]):
            # Bash finds the end by counting brackets, and only then reads the text as commands.
            raise self.fail("`((` is ambiguous here; write `( (` for a subshell")
        self.budget.spend(4 * (self.at - start))
        self.at = start
        return None

    def expansions(self, text: str, start: int, end: int) -> Embedded:
        """`text` as the body of an unquoted heredoc."""
        return Embedded(text, start, end, type(self)(text, self.budget)._interpolated(""))

    def _special(self, char: str, pieces: list[Piece]) -> bool:
        """Read the quoting or expansion that starts here, outside double quotes, if one does."""
        if char == "'":
            pieces.append(Text(self._single_quoted(), True))
        elif char == '"':
            self.at += 1
            pieces += self._interpolated('"') or [Text("", True)]
        elif char == "$":
            self._dollar(pieces, quoted=False)
        elif char == "`":
            pieces.append(self._backticks(quoted=False, escapes=_BACKTICK_ESCAPE))
        elif char == "\\":
            if not self.skip_continuation():
                pieces.append(Text(self.text[self.at + 1 : self.at + 2] or "\\", True))
                self.at = min(self.at + 2, len(self.text))
        elif self.text.startswith(("<(", ">("), self.at):
            self.at += 2
            if self.text.startswith("(", self.at):
                raise self.fail("`((` is ambiguous here; write `( (` for a subshell")
            pieces.append(Substitution(self._substituted(), True, process=char))
        else:
            return False
        return True

    def _single_quoted(self) -> str:
        end = self.text.find("'", self.at + 1)
        if end < 0:
            raise self.fail("a single quote is not closed")
        value = self.text[self.at + 1 : end]
        self.at = end + 1
        return value

    def _interpolated(self, closer: str) -> list[Piece]:
        """The inside of double quotes, or with no `closer`, all of a heredoc."""
        text, opened = self.text, self.at - 1
        pieces: list[Piece] = []
        while True:
            give_way()
            if run := self.match(_DOUBLE_QUOTED if closer else _HEREDOC):
                pieces.append(Text(run, True))
            char = text[self.at : self.at + 1]
            if char == closer:
                self.at += len(closer)
                return pieces
            if char == "$":
                self._dollar(pieces, quoted=True)
            elif char == "`":
                pieces.append(self._backticks(True, _QUOTED_BACKTICK_ESCAPE if closer else _BACKTICK_ESCAPE))
            elif not char:
                self.at = opened
                raise self.fail("a double quote is not closed")
            elif text.startswith("\\\n", self.at):
                self.at += 2
            else:
                escaped = text[self.at + 1 : self.at + 2]
                drops_backslash = bool(escaped) and escaped in "$`\\" + closer
                pieces.append(Text(escaped if drops_backslash else "\\", True))
                self.at += 1 + drops_backslash

    def _dollar(self, pieces: list[Piece], quoted: bool) -> None:
        self.at += 1
        char = self.text[self.at : self.at + 1]
        if char == "(":
            pieces.append(self._parenthesised(quoted))
        elif char == "{":
            pieces.append(self._braced(quoted))
        elif char == "[":
            self.at += 1
            pieces.append(Arithmetic(self.subscript()))
        elif char == "'" and not quoted:
            pieces.append(Text(self._ansi_quoted(), True))
        elif name := self.match(_BARE_NAME):
            if _SPLIT_NAME.match(self.text, self.at):
                raise self.fail("a line continuation splits a variable's name")
            if name == "$" and self.text.startswith(("(", "{", "["), self.at):
                raise self.fail("bash reads a bracket after `$$` in two ways; write `${$}`")
            pieces.append(Parameter(name, quoted))
        elif char == "\\" and self.text.startswith("\\\n", self.at):
            raise self.fail("a line continuation splits an operator")
        elif char != '"' or quoted:
            pieces.append(Text("$", quoted))

    def _ansi_quoted(self) -> str:
        if not (literal := self.match(_ANSI)):
            raise self.fail("a single quote is not closed")
        return self.decode_ansi(literal[1:-1])

    def _parenthesised(self, quoted: bool) -> Piece:
        if self.take("(("):
            if expression := self.arithmetic():
                return Arithmetic(expression)
            self.at -= 1
        else:
            self.at += 1
        return Substitution(self._substituted(), quoted)

    def _substituted(self) -> list[Node]:
        outer = self.heredocs, self.in_substitution, self.outer_heredoc
        self.outer_heredoc = self.outer_heredoc or bool(self.heredocs)
        self.heredocs, self.in_substitution = [], True
        body = self.commands_until(")")
        if self.heredocs:
            raise self.fail("a heredoc's body lies outside the substitution that opens it")
        self.heredocs, self.in_substitution, self.outer_heredoc = outer
        return body

    def _backticks(self, quoted: bool, escapes: re.Pattern[str]) -> Embedded:
        start = self.at
        if not (literal := self.match(_BACKTICKS)):
            raise self.fail("a backtick is not closed")
        script = escapes.sub(lambda escape: escape[1] or "", literal[1:-1])
        body = type(self)(script, self.budget).commands_until("")
        return Embedded(script, start + 1, self.at - 1, [Substitution(body, quoted)])

    def _braced(self, quoted: bool) -> Parameter:
        head = _BRACED_NAME.match(self.text, self.at + 1)
        if head is None:
            raise self.fail("a `${` has no variable's name")
        self.at = head.end()
        parameter = Parameter(head[2], quoted, head[1] or "")
        if self.take("["):
            parameter.subscript = self.subscript()
        if self.take("}"):
            return parameter
        parameter.operator = self.match(_OPERATOR)
        if not parameter.operator:
            raise self.unexpected("}")
        start, offset = self.at, parameter.operator == ":"
        pieces = self._bracketed("", "}", quoted or offset, offset, parameter.operator[0] in "#%/^,")
        parameter.operand = Word(start, self.at - 1, pieces)
        return parameter

    def _bracketed(
        self, opener: str, closer: str, quoted: bool, arithmetic: bool | None = False, pattern: bool = False
    ) -> list[Piece]:
        """Read up to the matching `closer`. `arithmetic` is None while that is not yet known."""
        self.budget.descend(self.at)
        pieces: list[Piece] = []
        level = 0
        while True:
            if run := self.match(_BRACKETED):
                pieces.append(Text(run, quoted))
            char = self.text[self.at : self.at + 1]
            if not char:
                raise self.unexpected(closer)
            if char == closer and not level:
                break
            if quoted and (char == "'" or self.text.startswith("$'", self.at)):
                pieces.append(self._weakly_quoted(pattern or arithmetic is not False))
            elif quoted and char == "$":
                self._dollar(pieces, quoted=True)
            elif quoted and char == "`" and '\\"' in self._peek(_BACKTICKS):
                raise self.fail("escaped quotes in nested backticks are ambiguous; use $( )")
            elif (char in "<>" and arithmetic is not False) or not self._special(char, pieces):
                level += (char == opener) - (char == closer)
                pieces.append(Text(char, quoted))
                self.at += 1
        self.at += 1
        self.budget.depth -= 1
        if arithmetic:
            self._refuse_hidden_brackets(pieces)
        elif quoted and not pattern and arithmetic is False:
            self._refuse_split_expansions(pieces)
        return pieces

    def _peek(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        return found[0] if found else ""

    def _weakly_quoted(self, strong_for_closer: bool) -> Piece:
        """Single quotes in arithmetic or in a quoted `${ }`: they need not stop an expansion."""
        start = self.at
        decoded = self.take("$")
        value = self._ansi_quoted() if decoded else self._single_quoted()
        risky = ('"}' if not strong_for_closer else "") + ("$`'}" if decoded else "")
        if any(char in value for char in risky):
            raise self.fail("single quotes inside this expansion are ambiguous")
        return self.expansions(value, start + 1, self.at - 1)

    def _refuse_hidden_brackets(self, pieces: list[Piece]) -> None:
        if any(isinstance(piece, Embedded) and _is_quoted_code(piece) for piece in pieces):
            raise self.fail("single quotes inside arithmetic or a subscript are ambiguous")

    def _refuse_split_expansions(self, pieces: list[Piece]) -> None:
        """In `"${x:-"$"(y)}"` bash drops the inner quotes first, and so finds a substitution."""
        previous = ""
        for piece in pieces:
            value = piece.value if isinstance(piece, Text) else " "
            if previous.endswith("$") and value.startswith(("(", "{", "[", "\\")):
                raise self.fail("quotes inside this expansion are ambiguous")
            previous = value or previous


def _is_quoted_code(piece: Embedded) -> bool:
    backticks = len(piece.pieces) == 1 and isinstance(piece.pieces[0], Substitution)
    return not backticks and not _INERT.fullmatch(piece.text)

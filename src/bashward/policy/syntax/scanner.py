"""The parser's position in a text, its limits, and the parts of bash that are read by line."""

import re

from bashward.host.pacing import give_way
from bashward.policy.syntax.nodes import Redirect

MAX_DEPTH = 64
_WORK_BETWEEN_PAUSES = 200

_BLANKS = re.compile(r"[ \t]*")
_CONTINUATIONS = re.compile(r"(?:\\\n)+")
_OPERATOR_PAIRS = frozenset("&& || ;; ;& |& << >> <& >& <> >| &> (( )) <( >( <-".split())  # noqa: SIM905
_ANSI_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{1,4})|U([0-9a-fA-F]{1,8})|c([A-Za-z])|(.))", re.S
)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


class Unreadable(Exception):
    """The text is not valid bash, is beyond a limit, or has more than one reading."""

    def __init__(self, problem: str, position: int = 0) -> None:
        super().__init__(problem)
        self.position = position
        self.line_start = 0
        """Where the line begins, counting all the lines of a compound command as one."""


class Budget:
    """Bounds the nesting and the total work of one check, however often text is read again."""

    __slots__ = ("_pause_at", "depth", "work")

    def __init__(self, size: int) -> None:
        self.depth = 0
        self.work = 8 * size + 400_000
        self._pause_at = self.work - _WORK_BETWEEN_PAUSES

    def descend(self, position: int = 0) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"it is nested more than {MAX_DEPTH} levels deep", position)

    def spend(self, work: int) -> None:
        self.work -= work
        if self.work < self._pause_at:
            if self.work < 0:
                raise Unreadable("it expands or repeats too much to follow")
            self._pause_at = max(self.work - _WORK_BETWEEN_PAUSES, 0)
            give_way()


class Scanner:
    __slots__ = ("at", "budget", "heredocs", "in_substitution", "outer_heredoc", "text")

    def __init__(self, text: str, budget: Budget) -> None:
        budget.spend(len(text))
        self.text = text
        self.at = 0
        self.budget = budget
        self.heredocs: list[tuple[Redirect, str, bool]] = []
        """Those whose bodies start after the next newline, with delimiter and whether that is quoted."""
        self.in_substitution = False
        self.outer_heredoc = False

    def fail(self, problem: str) -> Unreadable:
        return Unreadable(problem, min(self.at, len(self.text)))

    def unexpected(self, wanted: str = "") -> Unreadable:
        found = self.text[self.at : self.at + 20].split(maxsplit=1)
        problem = f"unexpected `{found[0]}`" if found else "unexpected end"
        return self.fail(f"{problem} where `{wanted}` should be" if wanted else problem)

    def take(self, token: str) -> bool:
        if self.text.startswith(token, self.at):
            self.at += len(token)
            return True
        return False

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise self.unexpected(token)

    def match(self, pattern: re.Pattern[str]) -> str:
        """Consume and return what `pattern` matches here, which may be nothing."""
        found = pattern.match(self.text, self.at)
        if found is None:
            return ""
        self.at = found.end()
        return found[0]

    def skip_blanks(self) -> str:
        """Move to the next token, past a comment too, and return its first character."""
        while True:
            char = self.text[self.at : self.at + 1]
            if char not in " \t#\\" or not char:
                return char
            if char == " " and self.text[self.at + 1 : self.at + 2] != " ":
                self.at += 1
            elif char == " " or char == "\t":
                self.match(_BLANKS)
            elif char == "#":
                end = self.text.find("\n", self.at)
                self.at = len(self.text) if end < 0 else end
            elif not self.skip_continuation():
                return char

    def skip_continuation(self) -> bool:
        """Bash drops backslash-newline before it reads tokens, so one could join two into another."""
        before = self.text[self.at - 1 : self.at]
        if not self.match(_CONTINUATIONS):
            return False
        if before == "$" or before + self.text[self.at : self.at + 1] in _OPERATOR_PAIRS:
            raise self.fail("a line continuation splits an operator")
        return True

    def heredoc_body(self, delimiter: str, quoted: bool, strip_tabs: bool) -> str:
        """Consume lines up to the delimiter. Like bash, take the end of the text for one."""
        text, lines = self.text, []
        if not strip_tabs and (end := text.find(f"\n{delimiter}", self.at - 1)) >= 0:
            # The usual case in one step: the first line that starts like the delimiter is the delimiter.
            body, after = text[self.at : end + 1], end + 1 + len(delimiter)
            if text[after : after + 1] in "\n" and (quoted or "\\\n" not in body):
                self.at = min(after + 1, len(text))
                return body
        while self.at < len(text):
            line = self._line(join=not quoted)
            if strip_tabs:
                line = line.lstrip("\t")
            if line == delimiter:
                break
            if self.in_substitution and line.startswith(delimiter) and ")" in line[len(delimiter) :]:
                # Inside $( ), some versions of bash end the body here and run the rest of the line.
                raise self.fail("the word that ends a heredoc needs a line of its own")
            lines.append(line)
        lines.append("")
        return "\n".join(lines)

    def _line(self, join: bool) -> str:
        text = self.text
        joined: list[str] = []
        while True:
            end = text.find("\n", self.at)
            if end < 0:
                end = len(text)
            line = text[self.at : end]
            self.at = min(end + 1, len(text))
            continued = join and line.endswith("\\") and (len(line) - len(line.rstrip("\\"))) % 2
            if not continued or end == len(text):
                return "".join([*joined, line]) if joined else line
            joined.append(line[:-1])

    def decode_ansi(self, body: str) -> str:
        """The value of `$'body'`, which ends at a NUL."""
        return _ANSI_ESCAPE.sub(self._ansi_character, body).partition("\0")[0]

    def _ansi_character(self, escape: re.Match[str]) -> str:
        octal, byte, short, long, control, letter = escape.groups()
        if control:
            return chr(ord(control) & 0x1F)
        if letter == "c" or (letter == "x" and escape.string.startswith("{", escape.end())):
            raise self.fail(f"`\\{letter}` in $'...' is not followed; use an octal escape")
        if letter:
            return _ANSI_LETTERS.get(letter, escape[0])
        code = int(octal, 8) & 0xFF if octal else int(byte or short or long, 16)
        return "\ufffd" if 0xD800 <= code <= 0xDFFF or code > 0x10FFFF else chr(code)

"""sed, whose scripts can write files (`w`) and run commands (`e`)."""

import re
from collections.abc import Iterator

from bashward.host.pacing import give_way
from bashward.policy.programs.effects import UNSURE_OPTION, Call, Concern, Effect, Level, Writes
from bashward.policy.programs.options import parse_options
from bashward.policy.values import DIGITS, is_known

_SEPARATORS = re.compile(r"[\s;]*")
_NUMERIC_ADDRESS = re.compile(r"[ \t]*(?:[+~]?\d+(?:~\d+)?|\$)?[ \t]*")
_ADDRESS_FLAGS = re.compile(r"[IM \t]*")
_NEGATION = re.compile(r"[! \t]*")
_BRACKETS = re.compile(r"\[\^?\]?(?:\[([:.=])[^\n\]]{0,32}\1\]|[^\]\n])*+\]")
_LINE = re.compile(r"[^\n]*")
_TEXT = re.compile(r"(?:[^\\\n]|\\.)*+\\?", re.S)
_LABEL = re.compile(r"[ \t]*[^\s;}]*")
_COUNT = re.compile(r"[ \t]*\d*")
_FLAGS = re.compile(r"[gpiImMe\d \t]*")
_LAUNCH = Concern(Level.UNSEEN, "runs commands through sed's `e`")


def inspect(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    scripts, files = parsed.values("-e", "--expression"), parsed.operands
    if ("-i", None) in parsed.options and len(files) > 1 and not files[0].value:
        # BSD's spelling, `-i ''`. GNU sed takes the empty word for the script, and so changes nothing.
        files = files[1:]
    if parsed.unsure or not all(call.spec.knows(name) for name, _ in parsed.options):
        yield UNSURE_OPTION
    if parsed.has("-f", "--file"):
        yield Concern(Level.DOUBT, "takes its script from a file", "-f")
    elif not scripts:
        scripts, files = files[:1], files[1:]
    if parsed.has("-i", "--in-place"):
        yield from (Writes(file.value, "-i") for file in files)
        if any("/" in suffix.value for suffix in parsed.values("-i", "--in-place")):
            yield Concern(Level.DOUBT, "keeps backups in another folder")
    script = "\n".join(script.value for script in scripts).replace(DIGITS, "1")
    if not is_known(script):
        yield Concern(Level.DOUBT, "has a script that is known only at run time")
    try:
        yield from _Script(script).effects()
    except ValueError:
        yield Concern(Level.DOUBT, "has a script that could not be read")


class _Script:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0

    def effects(self) -> Iterator[Effect]:
        while self._skip(_SEPARATORS) or self._at < len(self._text):
            give_way()
            if self._at == len(self._text):
                return
            self._address()
            if self._text.startswith(",", self._at):
                self._at += 1
                self._address()
            self._skip(_NEGATION)
            yield from self._command(self._next())

    def _command(self, letter: str) -> Iterator[Effect]:
        if letter in "wW":
            yield Writes(self._skip(_LINE).lstrip())
        elif letter == "e":
            self._skip(_LINE)
            yield _LAUNCH
        elif letter in "sy":
            delimiter = self._next()
            self._delimited(delimiter, pattern=letter == "s")
            self._delimited(delimiter, pattern=False)
            if "e" in self._skip(_FLAGS):
                yield _LAUNCH
        elif letter in "aic":
            self._skip(_TEXT)
        elif letter in "#rR":
            self._skip(_LINE)
        elif letter in ":btTv":
            self._skip(_LABEL)
        elif letter in "lLqQ":
            self._skip(_COUNT)
        elif letter not in "{}=dDFgGhHnNpPxz":
            raise ValueError(letter)

    def _address(self) -> None:
        self._skip(_NUMERIC_ADDRESS)
        if self._text.startswith(("/", "\\"), self._at):
            self._delimited("/" if self._next() == "/" else self._next(), pattern=True)
            self._skip(_ADDRESS_FLAGS)

    def _delimited(self, delimiter: str, pattern: bool) -> None:
        while (char := self._next()) != delimiter:
            if char == "\\":
                self._next()
            elif char == "[" and pattern:
                self._at -= 1
                if not self._skip(_BRACKETS):
                    raise ValueError(char)

    def _next(self) -> str:
        if self._at >= len(self._text):
            raise ValueError("end")
        self._at += 1
        return self._text[self._at - 1]

    def _skip(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        self._at = found.end() if found else self._at
        return found[0] if found else ""

"""Expands words as far as that can be done without running anything, and judges what they embed."""

import re
from collections.abc import Callable
from itertools import pairwise

from bashward.host.pacing import give_way
from bashward.policy.review import Review, Span
from bashward.policy.scope import MAX_VALUE
from bashward.policy.syntax import Unreadable
from bashward.policy.syntax.nodes import (
    Arithmetic,
    Array,
    Embedded,
    Node,
    Parameter,
    Piece,
    Substitution,
    Text,
    Word,
)
from bashward.policy.values import (
    ANY,
    DIGITS,
    INHERITED,
    MANY,
    NAME,
    Argument,
    is_known,
    is_number,
    is_open,
    join,
)
from bashward.policy.variables import (
    judge_arithmetic,
    judge_assignment,
    judge_reference,
    judge_subscript,
    store,
)
from bashward.policy.writes import PIPE

MAX_WORDS = 256
"""From one word's braces. Beyond that, the words count as unknown."""

# Unquoted, these characters still have a job to do, so they travel as markers until it is done.
_OPEN, _COMMA, _CLOSE, _LEFT, _RIGHT, _BREAK, _KEPT = map(chr, range(0xD810, 0xD817))
_GLOB = {"*": NAME, "?": NAME, "[": _LEFT, "]": _RIGHT}
_ACTIVE = str.maketrans({**_GLOB, "{": _OPEN, ",": _COMMA, "}": _CLOSE})
_SPLIT = str.maketrans({**_GLOB, " ": _BREAK, "\t": _BREAK, "\n": _BREAK, "(": MANY, ANY: MANY})
_SPENT = str.maketrans({_OPEN: "{", _COMMA: ",", _CLOSE: "}", _LEFT: "[", _RIGHT: "]", _KEPT: None})
_BRACE_MARK = re.compile(f"[{_OPEN}{_COMMA}{_CLOSE}]")
_SEQUENCE = re.compile(r"(?:(-?\d+\.\.-?\d+)|[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z])(?:\.\.-?\d+)?")
_SHORT_RANGE = re.compile(r"([0-9])\.\.([1-9][0-9]?)")
_SIMPLE_NAME = re.compile(r"\w[^\s/*?\[]*|" + NAME + r"[^\s/*?\[]*")


class Expander:
    __slots__ = ("_fragile", "_review", "_several", "_substitute")

    def __init__(self, review: Review, substitute: Callable[[list[Node]], str]) -> None:
        """`substitute` judges the commands of a substitution, and returns what they print.

        Substitutions expand their own words, so each word needs an expander of its own.
        """
        self._review = review
        self._substitute = substitute
        self._fragile = self._several = False

    def arguments(self, word: Word) -> list[Argument]:
        """The arguments that a word becomes, after braces, splitting and globs."""
        if word.plain is not None:
            return [Argument(word.plain, word)]
        if (parameters := self._review.scope.parameters) is not None:
            match word.pieces:
                case [Parameter("@", quoted=True, prefix="", subscript=None, operator="")]:
                    return [Argument(value, word) for value in parameters]
        self._fragile = self._several = False
        span, segments = (word.start, word.end), []
        for piece in word.pieces:
            if not isinstance(piece, Text):
                segments.append(self._as_segment(piece, span))
            elif piece.quoted:
                segments.append(piece.value + _KEPT)
            else:
                segments.append(piece.value.translate(_ACTIVE))
                self._several |= segments[-1] != piece.value
        text = "".join(segments)
        if text.startswith(("~-", "~+")):
            text = ANY + text[2:]
        self._review.budget.spend(len(text))
        texts = self._braces(word, text) if _OPEN in text else [text]
        values = [_finish(part) for text in texts for part in text.split(_BREAK) if part]
        fragile = self._fragile and len(word.pieces) > 1
        return [Argument(value, word, fragile, self._several and not is_known(value)) for value in values]

    def value(self, word: Word) -> str:
        """The one value of a word that is not split: an assignment, a heredoc, a test's operand."""
        if word.plain is not None:
            return word.plain
        return self._joined(word.pieces, (word.start, word.end))

    def _joined(self, pieces: list[Piece], span: Span) -> str:
        text = "".join([self._piece(piece, span) for piece in pieces]).replace(MANY, ANY)
        self._review.budget.spend(len(text) // 4 + len(pieces))
        return text

    def _as_segment(self, piece: Piece, span: Span) -> str:
        value = self._piece(piece, span)
        inner = piece.pieces[0] if isinstance(piece, Embedded) and piece.pieces else piece
        if isinstance(inner, Parameter | Substitution) and not inner.quoted:
            counts = isinstance(inner, Substitution) and value == DIGITS
            self._several |= counts or "*" in value or "?" in value or "[" in value
            return MANY if "IFS" in self._review.scope.variables else value.translate(_SPLIT)
        return value + _KEPT

    def _piece(self, piece: Piece, span: Span) -> str:
        if isinstance(piece, Text):
            return piece.value
        give_way()
        self._review.budget.descend()
        value = self._expansion(piece, span)
        self._review.budget.depth -= 1
        return value

    def _expansion(self, piece: Piece, span: Span) -> str:
        if isinstance(piece, Parameter):
            return self._parameter(piece, span)
        if isinstance(piece, Substitution):
            printed = self._substitute(piece.body)
            return PIPE if piece.process else printed
        if isinstance(piece, Arithmetic):
            expression = piece.expression
            judge_arithmetic(
                self._review, self.value(expression), span if span[1] - span[0] < 80 else _of(expression)
            )
            return DIGITS
        if isinstance(piece, Embedded):
            with self._review.reading(piece.text, (piece.start, piece.end)):
                return self._joined(piece.pieces, (0, len(piece.text)))
        if isinstance(piece, Array):
            return self.array(piece, "")
        assert not isinstance(piece, Text)
        self._joined(piece.pieces, span)
        return MANY

    def array(self, array: Array, name: str | None) -> str:
        """One value that covers every element. Without a `name`, the array is associative."""
        covering: str | None = None
        for subscript, word in array.elements:
            key = self.value(subscript) if subscript else ""
            if subscript and name is not None:
                judge_subscript(self._review, name, key, _of(subscript))
            for value in [self.value(word)] if subscript else [each.value for each in self.arguments(word)]:
                covering = value if covering is None else join(covering, value)
        return (covering or "").replace(MANY, ANY)

    def _parameter(self, parameter: Parameter, span: Span) -> str:
        review, name = self._review, parameter.name
        value = review.scope.value("@" if name == "*" or (name.isdigit() and len(name) > 1) else name)
        self._fragile |= review.scope.is_from_earlier_call(name)
        several = name in ("@", "*")
        if parameter.subscript:
            subscript = self.value(parameter.subscript)
            several = subscript in ("@", "*")
            if not several:
                judge_subscript(review, name, subscript, span)
            if not several and name in review.scope.variables:
                value = join(value, "")
        if parameter.prefix == "#":
            value, several = DIGITS, False
        elif parameter.prefix == "!":
            if parameter.subscript and several and not parameter.operator:
                return DIGITS if review.scope.attributes.get(name) == "a" else MANY
            if parameter.operator not in ("*", "@"):
                judge_reference(review, value, span)
            if parameter.operator.endswith("="):
                review.unseen(span, "sets a variable whose name is known only at run time")
            value = MANY
        if parameter.operator and parameter.operand:
            value = self._operated(parameter, value, parameter.operand, span)
        self._several |= several
        if several and value != INHERITED and not is_number(value) and NAME not in value:
            return MANY
        return value

    def _operated(self, parameter: Parameter, value: str, word: Word, span: Span) -> str:
        review, operator = self._review, parameter.operator
        review.may_abort = True
        with review.scope.branch():
            operand = self.value(word)
        if operator == "@P":
            review.unseen(span, "expands a variable as a prompt, which runs the commands in it")
        elif operator == ":":
            judge_arithmetic(review, operand, span)
        elif operator.endswith("="):
            if judge_assignment(review, parameter.name, operand, span):
                review.unseen(span, "names a program for others to launch")
            store(review, parameter.name, operand, certain=False)
        if operator.endswith("?"):
            return value
        if operator.endswith(("-", "=")):
            return (
                value
                if parameter.name in ("TMPDIR", "HOME") and value.startswith(("/", "~"))
                else join(value, operand)
            )
        if operator.endswith("+"):
            return join("", operand)
        if is_number(value) and operator[0] in "#%:":
            return DIGITS
        if operator == "%" and not is_open(value) and re.fullmatch(r"\.[\w*]+", operand):
            folder, slash, name = value.rpartition("/")
            if _SIMPLE_NAME.fullmatch(name) and "." in name:
                return folder + slash + NAME
        return MANY if MANY in value else ANY

    def _braces(self, word: Word, text: str) -> list[str]:
        if _CLOSE not in text or (_COMMA not in text and ".." not in text):
            return [text]
        previous: Piece | None = None
        for piece in word.pieces:
            # Braces are expanded first, so they can build an expansion out of harmless halves.
            if isinstance(piece, Text) and not piece.quoted:
                if piece.value == "$":
                    raise Unreadable("braces could join a `$` to what follows it", word.start)
                if isinstance(previous, Parameter) and not previous.quoted and piece.value[0] in "{,}":
                    return [MANY]
            previous = piece
        done: list[str] = []
        pending = [text]
        while pending:
            text = pending.pop()
            self._review.budget.spend(len(text))
            alternatives = _first_braces(text, word.start)
            if len(done) + len(pending) > MAX_WORDS:
                return [MANY]
            if alternatives is None:
                done.append(text)
            else:
                pending += reversed(alternatives)
        return done


def quoted_argument(review: Review, word: Word) -> Argument | None:
    """A word that is all quoted text and `"$name"` has nothing to judge or split, and needs no Expander."""
    text, fragile, scope = "", False, review.scope
    for piece in word.pieces:
        if type(piece) is Text and piece.quoted:
            text += piece.value
        elif type(piece) is Parameter and piece.quoted and piece.name.isidentifier():
            if piece.prefix or piece.subscript or piece.operator or len(text) > MAX_VALUE:
                return None
            text += scope.value(piece.name)
            fragile = fragile or (
                piece.name in scope.memory.variables and scope.is_from_earlier_call(piece.name)
            )
        else:
            return None
    if not text or text[0] == "~" or MANY in text:
        return None
    if len(text) > word.end - word.start + 64:
        review.budget.spend(len(text))
    return Argument(text, word, fragile and len(word.pieces) > 1)


def _of(word: Word) -> Span:
    return word.start, word.end


def _first_braces(text: str, position: int) -> list[str] | None:
    start = text.find(_OPEN)
    if start < 0:
        return None
    level, cuts = 0, [start]
    for mark in _BRACE_MARK.finditer(text, start):
        level += (mark[0] == _OPEN) - (mark[0] == _CLOSE)
        if level == 0 or (level == 1 and mark[0] == _COMMA):
            cuts.append(mark.start())
        if level == 0:
            break
    head, inside, tail = text[:start], text[start + 1 : cuts[-1]], text[cuts[-1] + 1 :]
    if level == 0 and len(cuts) > 2:
        if len(cuts) > MAX_WORDS:
            return [MANY]
        return [head + text[left + 1 : right] + tail for left, right in pairwise(cuts)]
    if level == 0 and (sequence := _SEQUENCE.fullmatch(inside)):
        if _BREAK in text:
            return [MANY]
        if _COMMA in tail and (ends := _SHORT_RANGE.fullmatch(inside)) and int(ends[1]) <= int(ends[2]):
            # One marker for the whole range would put the words in another order than bash's.
            return [f"{head}{number}{tail}" for number in range(int(ends[1]), int(ends[2]) + 1)]
        return [head + (DIGITS if sequence[1] else NAME) + tail]
    if re.search(f"{_OPEN}[A-Za-z]\\.\\.[A-Za-z]", text):
        raise Unreadable("a range of letters in braces spans punctuation", position)
    last = text.rfind(_CLOSE)
    return [MANY] if level or _COMMA in text[start:last] or ".." in text[cuts[-1] : last] else None


def _finish(text: str) -> str:
    left, right = text.find(_LEFT), text.rfind(_RIGHT)
    if 0 <= left < right:
        text = text[:left] + (ANY if "/" in text[left:right] else NAME) + text[right + 1 :]
    return text.translate(_SPENT)

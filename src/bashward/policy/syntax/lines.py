"""Reads a script a line at a time, as bash does, so that the tree of a long one is never held whole."""

from collections.abc import Iterator

from bashward.policy.syntax.grammar import Parser
from bashward.policy.syntax.nodes import Node
from bashward.policy.syntax.scanner import Budget, Unreadable

_MOST_HELD = 64


class Lines:
    """The commands of each line. Bash runs those before a syntax error, so that ends them quietly.

    A very long line comes in several parts, since a large tree makes the garbage collector stall all threads.
    """

    def __init__(self, text: str, budget: Budget) -> None:
        self._text = text
        self._budget = budget
        self.several = False
        """Whether a newline has been read, so that the script may have several lines."""
        self.goes_on = False
        """Whether the last part that was yielded is not the end of its line."""
        self.error: Unreadable | None = None

    def __iter__(self) -> Iterator[list[Node]]:
        line: list[Node] = []
        depth, line_start, ended = self._budget.depth, 0, True
        try:
            parser = Parser(self._text, self._budget)
            # This also reads the heredocs of the line before.
            while parser.skip_newlines():
                if line and (ended or (len(line) >= _MOST_HELD and not parser.heredocs)):
                    self.goes_on = not ended
                    yield line
                    line = []
                if ended:
                    line_start, ended = parser.at, False
                line.append(parser.statement())
                if parser.skip_blanks() == "\n":
                    self.several = ended = True
        except Unreadable as error:
            self._budget.depth, error.line_start = depth, line_start
            self.error = error
        self.goes_on = False
        yield line


def parse(text: str, budget: Budget) -> tuple[list[list[Node]], Unreadable | None]:
    """Every line, and the error that ended the reading early, if any."""
    lines = Lines(text, budget)
    return list(lines), lines.error

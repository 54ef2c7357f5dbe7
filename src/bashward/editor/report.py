"""How a call of the editor ends."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Report:
    """What a command that worked has to say. All of it is redacted."""

    text: str
    notices: tuple[str, ...] = ()
    diff: str = ""
    block: dict[str, Any] | None = None
    """A content block that follows the text, such as a picture."""


class Failure(Exception):
    """A command cannot be done. The text is redacted, and tells the model how to go on."""


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"

"""What `bashward doctor` learns about a back end."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Guard:
    name: str
    """Such as "files", "privileges", "network", "memory", "cpu", "processes" or "disk"."""
    strength: Literal["hard", "soft", "none"]
    how: str
    remedy: str = ""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    backend: str
    starts: bool
    detail: str
    """What was started, or why it could not be."""
    remedy: str = ""
    guards: tuple[Guard, ...] = ()

"""A job, as the application sees it."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    number: int
    command: str
    """Redacted."""
    running: bool
    exit_code: int | None
    """None while it runs, and if it was lost with its sandbox."""
    age: float
    """Seconds for which it has run."""
    terminal: bool

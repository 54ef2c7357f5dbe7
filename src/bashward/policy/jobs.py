"""Looking through `job`: the text that it starts, and what it types into a shell."""

from collections.abc import Iterator
from typing import NamedTuple

from bashward.policy.job_command import EDITS_LINE, UsageError, as_script, may_start_shell, parse
from bashward.policy.programs.effects import Call
from bashward.policy.review import Review, Span
from bashward.policy.values import is_known


class Script(NamedTuple):
    text: str
    is_typed: bool
    """Typed text goes to another shell. Started text has this shell's functions and variables."""
    is_trusted: bool


def scripts_of_job(review: Review, call: Call, span: Span) -> Iterator[Script]:
    values = [argument.value for argument in call.arguments]
    if not values or (is_known(values[0]) and values[0] not in ("start", "send")):
        return
    try:
        command = parse(values)
    except UsageError:
        # Wrong arguments run nothing, but unknown ones may turn out to be right.
        if not is_known("".join(values)):
            review.unseen(span, "has arguments that leave unclear what it runs")
        return
    trusted = review.book.trusts_text
    if command.verb == "start":
        assert command.text is not None
        review.starts_shell_job = review.starts_shell_job or may_start_shell(command.text)
        yield Script(command.text, False, trusted)
        # Several words form one quoted command. If all but one expand to nothing, that one is bash text.
        known = [value for value in values[1:] if is_known(value) and value not in ("--terminal", "--")]
        if len(known) == 1 and known[0] != command.text and not known[0].isalnum():
            yield Script(known[0], False, trusted)
    elif _may_be_shell(review, command.job):
        if (text := as_script(command.typed)) is None:
            review.unseen(span, EDITS_LINE)
        else:
            yield Script(text.removesuffix("\n"), True, trusted)


def _may_be_shell(review: Review, job: str) -> bool:
    """A guess, so that a call can be refused before any of it runs. jobs/keyboard.py checks for certain."""
    jobs = review.scope.memory.jobs
    if job in jobs:
        return jobs[job]
    if review.starts_shell_job is not None:
        return review.starts_shell_job
    return not jobs or (not is_known(job) and any(jobs.values()))

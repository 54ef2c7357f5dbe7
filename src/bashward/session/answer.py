"""Fitting output, background output and notices into one text of at most `max_chars`. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from bashward.output import Captured, Excerpt, printable

_BACKGROUND_LABEL = "[background jobs printed:]\n"
_NOTHING = Excerpt("", False, 0)
_MASK_NOTICE = "masked {count} secret{s} in the output; the files and variables still hold the real value{s}"
_MAX_NOTICE = 400


@dataclass(frozen=True, slots=True)
class Stream:
    captured: Captured
    kept_as: str | None
    label: str = ""
    """For background output: a line that names the command behind it."""


@dataclass(frozen=True, slots=True)
class Answer:
    content: str
    own: Excerpt
    background: Sequence[Excerpt]
    notices: tuple[str, ...]


def compose(
    own: Stream | None, background: Sequence[Stream], notices: Sequence[str], max_chars: int
) -> Answer:
    facts = _within(notices, max_chars // 2)
    room = max_chars - sum(len(fact) + 3 for fact in facts)
    first, others = _share(own, background, room)
    if first.masked or any(other.masked for other in others):
        first, others = _share(own, background, room - len(_MASK_NOTICE) - 10)
        if count := first.masked + sum(other.masked for other in others):
            facts.append(_MASK_NOTICE.format(count=count, s="s" if count > 1 else ""))

    content, heading = first.text, _BACKGROUND_LABEL
    for stream, other in zip(background, others, strict=True):
        if other.text:
            content, heading = _on_new_line(content) + heading + stream.label + other.text, ""
    if facts:
        content = _on_new_line(content) + "\n".join(f"[{fact}]" for fact in facts)
    elif not content or content.isspace():
        # The API refuses empty content, and content of nothing but white space.
        content = _on_new_line(content[: max_chars - 20]) + (
            "[only white space]" if content else "[no output]"
        )
    return Answer(content, first, others, tuple(facts))


def _share(own: Stream | None, background: Sequence[Stream], room: int) -> tuple[Excerpt, list[Excerpt]]:
    """Background output gets a quarter of the room, and whatever the command leaves."""
    if not background:
        return (own.captured.excerpt(room, own.kept_as) if own else _NOTHING), []
    room -= len(_BACKGROUND_LABEL) + sum(len(stream.label) + 1 for stream in background)
    sizes = [stream.captured.size for stream in background]
    first = own.captured.excerpt(room - min(sum(sizes), room // 4), own.kept_as) if own else _NOTHING
    room -= len(first.text)
    others = [_NOTHING] * len(background)
    # The shortest first, so that a flood crowds out nobody and gets what the others leave.
    for done, at in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        others[at] = background[at].captured.excerpt(room // (len(sizes) - done), background[at].kept_as)
        room -= len(others[at].text)
    return first, others


def _within(notices: Sequence[str], room: int) -> list[str]:
    """As many as fit. The most important come first."""
    facts: list[str] = []
    for notice in dict.fromkeys(notices):
        fact = shorten(notice, _MAX_NOTICE)
        room -= len(fact) + 3
        if room < 40:
            return [*facts, f"{len(set(notices)) - len(facts)} more notices are left out"]
        facts.append(fact)
    return facts


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def brief(command: str, limit: int = 80) -> str:
    """A redacted command as one short line."""
    return shorten(printable(" ".join(command[: 20 * limit].split()), keep_newlines=False), limit)


def _on_new_line(text: str) -> str:
    return f"{text}\n" if text and not text.endswith("\n") else text

"""Fitting output, background output and notices into one text of at most `max_chars`. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from bashward.output import Captured, Excerpt

_BACKGROUND_LABEL = "[background jobs printed:]\n"
_NOTHING = Excerpt("", False, 0)
_MASK_NOTICE = "masked {count} secret{s} in the output; the files and variables still hold the real value{s}"
_MAX_NOTICE = 400


@dataclass(frozen=True, slots=True)
class Stream:
    captured: Captured
    kept_as: str | None


@dataclass(frozen=True, slots=True)
class Answer:
    content: str
    own: Excerpt
    background: Excerpt
    notices: tuple[str, ...]


def compose(own: Stream | None, background: Stream | None, notices: Sequence[str], max_chars: int) -> Answer:
    facts = _within(notices, max_chars // 2)
    room = max_chars - sum(len(fact) + 3 for fact in facts)
    first, second = _share(own, background, room)
    if first.masked or second.masked:
        first, second = _share(own, background, room - len(_MASK_NOTICE) - 10)
        if count := first.masked + second.masked:
            facts.append(_MASK_NOTICE.format(count=count, s="s" if count > 1 else ""))

    content = first.text
    if second.text:
        content = _on_new_line(content) + _BACKGROUND_LABEL + second.text
    if facts:
        content = _on_new_line(content) + "\n".join(f"[{fact}]" for fact in facts)
    elif not content or content.isspace():
        # The API refuses empty content, and content of nothing but white space.
        content = _on_new_line(content[: max_chars - 20]) + (
            "[only white space]" if content else "[no output]"
        )
    return Answer(content, first, second, tuple(facts))


def _share(own: Stream | None, background: Stream | None, room: int) -> tuple[Excerpt, Excerpt]:
    """Background output gets a quarter of the room, and whatever the command leaves."""
    if background is None:
        return (own.captured.excerpt(room, own.kept_as) if own else _NOTHING), _NOTHING
    room -= len(_BACKGROUND_LABEL) + 1
    first = _NOTHING
    if own:
        first = own.captured.excerpt(room - min(background.captured.size, room // 4), own.kept_as)
    return first, background.captured.excerpt(room - len(first.text), background.kept_as)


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


def _on_new_line(text: str) -> str:
    return f"{text}\n" if text and not text.endswith("\n") else text

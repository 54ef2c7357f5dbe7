"""What a model's name says about it, on any platform. An unknown name gets the cautious answer."""

import re

_NAME = re.compile(r"claude-(?P<family>[a-z]+)-(?P<major>\d{1,2})(?:-(?P<minor>\d{1,2}))?(?!\d)")


def _release(model: str) -> tuple[str, tuple[int, int]]:
    found = _NAME.search(model)
    return (found["family"], (int(found["major"]), int(found["minor"] or 0))) if found else ("", (0, 0))


def may_compact(model: str) -> bool:
    """Whether to ask for server-side compaction. A refusal costs only one request."""
    return "haiku" not in model or _release(model)[1] >= (5, 5)


def most_images(model: str) -> int:
    """In one request. The lower limit is that of models with a window of 200,000 tokens."""
    family, version = _release(model)
    return 600 if family != "haiku" and version >= (4, 6) else 100


def needs_retention(model: str) -> bool:
    """Whether it serves only accounts that let requests be kept for 30 days."""
    family, version = _release(model)
    return family in ("fable", "mythos") or (family == "opus" and version >= (5, 6))

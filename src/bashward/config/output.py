"""`[output]` and `[redaction]`: how much the model reads, and what is masked first."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from bashward.config.values import Section, Size, Text, zero_or_from


def _check_pattern(value: str) -> str:
    try:
        pattern = re.compile(value, re.MULTILINE)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"should be a regular expression ({error})") from None
    if pattern.search(""):
        raise ValueError("should be a regular expression that does not match empty text")
    if "\b" in value:
        raise ValueError(r"should stand in single quotes, where \b is not a backspace")
    return value


_Kept = Annotated[Size, zero_or_from(1 << 10, "none")]


class OutputConfig(Section):
    max_chars: int = Field(default=30_000, ge=1_000)
    keep_per_call: _Kept = 8 << 20
    keep_per_shell: _Kept = 64 << 20


class RedactionConfig(Section):
    enabled: bool = True
    patterns: tuple[Annotated[Text, AfterValidator(_check_pattern)], ...] = ()
    keep: tuple[Text, ...] = ()

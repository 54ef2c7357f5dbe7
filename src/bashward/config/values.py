"""The base of every config section, and the kinds of value that sections share."""

import math
import re
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?) *(?:([KMGT])I?)?B?", re.IGNORECASE)
_UNITS = "KMGT"
_LARGEST_SIZE = 1 << 60
_MAX_DEPTH = 32


class Section(BaseModel):
    """Frozen settings. Only values count: a key that is set to its default is the same as one left out."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    if TYPE_CHECKING:
        # Callers pass what TOML holds ("4G", lists, dicts), which is wider than what fields store.
        def __init__(self, **settings: Any) -> None: ...

    def __hash__(self) -> int:
        # Inspect keeps configs in a set. Tables have no hash, and equality still tells them apart.
        return hash(tuple(value for _, value in self if not isinstance(value, dict)))


def changed_keys(section: Section) -> list[str]:
    """The keys whose value is not the default. A back end must enforce or refuse these."""
    fields = type(section).model_fields
    return [name for name, value in section if value != fields[name].get_default(call_default_factory=True)]


def format_size(size: int) -> str:
    """`size` as a config file would spell it."""
    for power in range(len(_UNITS), 0, -1):
        if size >= 1024**power:
            return f"{size / 1024**power:.4g}{_UNITS[power - 1]}"
    return f"{size} bytes"


def _parse_size(value: object) -> int:
    if isinstance(value, int) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        power = _UNITS.index(match[2].upper()) + 1 if match[2] else 0
        # Rounded up, since 0 often means no limit.
        return math.ceil(float(match[1]) * (1 << 10 * power))
    raise ValueError('should be a size such as "512M" or "4G"')


def zero_or_from(least: int, zero: str) -> AfterValidator:
    """Refuse a size below `least`, which means that the unit was forgotten. `zero` says what 0 stands for."""

    def check(size: int) -> int:
        if 0 < size < least:
            raise ValueError(f'should be at least "{format_size(least)}", with its unit, or 0 for {zero}')
        if size > _LARGEST_SIZE:
            raise ValueError(f"should be a size that a machine can have, or 0 for {zero}")
        return size

    return AfterValidator(check)


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _check_text(value: str) -> str:
    if re.search("[\0\ud800-\udfff]", value):
        raise ValueError("should be text without NUL or a lone surrogate")
    return value


def _check_name(value: str) -> str:
    if not (value.isascii() and value.isidentifier()):
        raise ValueError("should be a variable name of letters, digits and underscores")
    return value


def _check_plain(value: object, depth: int = 0) -> object:
    if depth > _MAX_DEPTH:
        raise ValueError(f"may be nested {_MAX_DEPTH} levels deep at most")
    if isinstance(value, dict | list | tuple):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            _check_plain(item, depth + 1)
    elif not isinstance(value, str | int | float | None):
        raise ValueError(f"should hold only text, numbers, lists and tables; put {value} in quotes")
    return value


def _path_as_text(value: object) -> object:
    return value.__fspath__() if hasattr(value, "__fspath__") else value


Count = Annotated[int, BeforeValidator(_refuse_boolean)]
Number = Annotated[float, BeforeValidator(_refuse_boolean)]
Size = Annotated[int, BeforeValidator(_parse_size), Field(ge=0)]
Text = Annotated[str, AfterValidator(_check_text)]
PathText = Annotated[Text, BeforeValidator(_path_as_text)]
Table = Annotated[dict[str, Any], AfterValidator(_check_plain)]
VariableName = Annotated[str, AfterValidator(_check_name)]

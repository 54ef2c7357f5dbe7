"""Keeping imports quick, since every run of the command pays for them."""

import gc
import importlib
import re
from types import ModuleType
from typing import AnyStr, cast


def load(module: str) -> ModuleType:
    """Import it. That leaves no garbage, and searching for some would take a tenth of the time."""
    collects = gc.isenabled()
    try:
        gc.disable()
        return importlib.import_module(module)
    finally:
        if collects:
            gc.enable()


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """As `re.compile`, but on first use. Call its methods: the functions of `re` do not take it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        value = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, value)  # so that later uses cost no more than a compiled pattern's
        return value

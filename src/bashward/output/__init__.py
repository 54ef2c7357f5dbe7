"""Bytes from a command become text that a model may read: cleaned, redacted, then cut."""

from importlib import import_module
from typing import TYPE_CHECKING

from bashward.output.printable import printable

if TYPE_CHECKING:
    from bashward.output.capture import Capture, Captured, Excerpt
    from bashward.output.live import LiveText
    from bashward.output.named import host_credentials
    from bashward.output.redactor import Redactor
    from bashward.output.scanner import needs_scanner, preload, ready
    from bashward.output.spans import Span, find_placeholder

__all__ = [
    "Capture",
    "Captured",
    "Excerpt",
    "LiveText",
    "Redactor",
    "Span",
    "find_placeholder",
    "host_credentials",
    "needs_scanner",
    "preload",
    "printable",
    "ready",
]

# Most commands only print, and should not pay for compiling the patterns of redaction.
_MODULES = ("spans", "scanner", "named", "redactor", "live", "capture")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module in _MODULES if name in __all__ else ():
            if value := getattr(import_module(f"{__name__}.{module}"), name, None):
                globals()[name] = value
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

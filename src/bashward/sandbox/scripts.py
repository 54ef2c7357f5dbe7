"""The one loader of the bash that bashward runs in a sandbox, and the quoting of its arguments."""

import functools
import re
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_NEEDS_ESCAPE = re.compile(rb"[^ -~]|['\\]")


@functools.cache
def load_script(*names: str) -> str:
    """Bash files of this package, such as "shell/shell.bash", joined in that order.

    Indentation, blank lines and whole-line comments are left out, since some scripts travel in an argv or
    are read a byte at a time. So a script may hold no text over several lines in which those matter.
    """
    lines = (line.strip() for name in names for line in (_PACKAGE / name).read_text("ascii").splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def quote(word: bytes) -> bytes:
    """Any bytes but NUL as one word of bash, in printable ASCII, which reads the same in every locale."""
    return b"$'" + _NEEDS_ESCAPE.sub(lambda byte: b"\\x%02x" % byte[0][0], word) + b"'"

"""The one loader of the bash that bashward runs in a sandbox."""

import functools
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def load_script(*names: str) -> str:
    """Bash files of this package, such as "shell/shell.bash", joined in that order.

    Indentation, blank lines and whole-line comments are left out, since some scripts travel in an argv or
    are read a byte at a time. So a script may hold no text over several lines in which those matter.
    """
    lines = (line.strip() for name in names for line in (_PACKAGE / name).read_text("ascii").splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))

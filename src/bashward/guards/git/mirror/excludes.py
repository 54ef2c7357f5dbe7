"""Lines that only the copy's `info/exclude` has. Pure.

A repository that sets `core.excludesFile` displaces the list that keeps git from staging protected paths.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from bashward.files.repository import as_pattern

NAME = "info/exclude"
_FIRST, _LAST = b"# protected in the sandbox\n", b"# end of what is protected\n"
_BLOCK = re.compile(_FIRST + rb"(?:/.*\n)*" + _LAST)


def block(top: Path, paths: Iterable[Path]) -> bytes:
    names = [path.relative_to(top) for path in paths if top in path.parents]
    lines = "".join(f"/{as_pattern(str(name))}\n" for name in names if ".git" not in name.parts)
    return _FIRST + os.fsencode(lines) + _LAST if lines else b""


def without_block(text: bytes) -> bytes:
    return _BLOCK.sub(b"", text)

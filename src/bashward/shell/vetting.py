"""Reading a text before bash does, which keeps syntax errors away from the persistent shell.

Bash does not always get over one inside `eval`. It may exit, or misread the lines that follow, and after
an unclosed `$(` version 5.2 corrupts its heap. So a line that our own parser cannot read is
first shown to a bash that runs nothing.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass

from bashward.errors import SandboxError
from bashward.host.threads import examine
from bashward.sandbox import Sandbox
from bashward.shell import script
from bashward.shell.outline import Outline

# Parses one command from its input, then counts the bytes that are left.
_PARSE_ONE = ("bash", "-pc", "bash --norc -n -t -O extglob && wc -c")
_COMPLAINT = re.compile(r"bash: line \d+: ")
_MOST_UNREADABLE = 8
_SECONDS = 5
_QUICK_CHARS = 16_000
_POLL_SECONDS = 0.02
_MAX_MESSAGE = 1 << 16


@dataclass(frozen=True, slots=True)
class Text:
    source: str
    """The command; or if it has a syntax error, the lines before that and then bash's complaint."""
    outline: Outline


async def vet(sandbox: Sandbox, command: str, is_stopped: Callable[[], bool]) -> Text | None:
    """None if the call is stopped meanwhile, since megabytes take seconds to read."""
    if len(command) < _QUICK_CHARS:
        return await _vet(sandbox, command)
    vetting = asyncio.create_task(_vet(sandbox, command))
    try:
        while not vetting.done():
            if is_stopped():
                return None
            await asyncio.wait([vetting], timeout=_POLL_SECONDS)
        return vetting.result()
    finally:
        vetting.cancel()


async def _vet(sandbox: Sandbox, command: str) -> Text:
    start, outline = 0, Outline()
    # At the process limit there is no second bash, and the text takes its chances.
    with contextlib.suppress(SandboxError):
        for _ in range(_MOST_UNREADABLE):
            if (unreadable := await examine(outline.read, command[start:])) is None:
                return Text(command, outline)
            sound, rest = command[: start + unreadable], command[start + unreadable :].encode()
            # Continued lines are counted, so the complaint names the right one.
            padded = b"\\\n" * sound.count("\n") + rest
            status, output = await sandbox.execute(
                _PARSE_ONE, padded, max_output=_MAX_MESSAGE, timeout=_SECONDS
            )
            said = output.decode(errors="replace")
            if status != 0 and _COMPLAINT.match(said):
                outline.changes_state, outline.is_empty = True, False
                return Text(sound + script.complaint(said, status), outline)
            if status != 0 or not (left := re.search(r"(\d+)\n\Z", said)):
                break
            outline.assume_the_worst()
            start = len(sound) + len(rest[: len(rest) - int(left[1])].decode(errors="ignore"))
    outline.assume_the_worst()
    return Text(command, outline)

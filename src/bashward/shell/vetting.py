"""Keeping syntax errors away from the persistent bash.

Bash does not always get over one inside `eval`. It may exit, or misread the lines that follow, and after
an unclosed `$(` version 5.2 corrupts its heap. So a line that our own parser cannot read is
first shown to a bash that runs nothing.
"""

import asyncio
import contextlib
import re
from collections.abc import Callable

from bashward.errors import SandboxError
from bashward.host.threads import examine
from bashward.policy.syntax import RESERVED, Budget, Lines
from bashward.sandbox import Sandbox
from bashward.shell import script

_PLAIN_WORDS = re.compile(r"([\w./-]+)(?: [\w ./=:,+-]*)?", re.ASCII)
_OPERATOR = re.compile(r" (?:\|\|?|&&) |; ")
# Parses one command from its input, then counts the bytes that are left.
_PARSE_ONE = ("bash", "-pc", "bash --norc -n -t -O extglob && wc -c")
_COMPLAINT = re.compile(r"bash: line \d+: ")
_MOST_DOUBTS = 8
_SECONDS = 5
_QUICK_CHARS = 16_000
_LOOK_SECONDS = 0.02
_MAX_MESSAGE = 1 << 16


async def vetted_unless(is_stopped: Callable[[], bool], sandbox: Sandbox, command: str) -> str | None:
    """As `vetted`, or None if the call is stopped meanwhile. Megabytes take seconds to read."""
    if len(command) < _QUICK_CHARS:
        return command if _is_plain(command) else await vetted(sandbox, command)
    vetting = asyncio.create_task(vetted(sandbox, command))
    try:
        while not vetting.done():
            if is_stopped():
                return None
            await asyncio.wait([vetting], timeout=_LOOK_SECONDS)
        return vetting.result()
    finally:
        vetting.cancel()


async def vetted(sandbox: Sandbox, command: str) -> str:
    """`command`, or if it has a syntax error, the lines before that and then bash's complaint."""
    start = 0
    # At the process limit there is no second bash, and the text takes its chances.
    with contextlib.suppress(SandboxError):
        for _ in range(_MOST_DOUBTS):
            if (doubt := await examine(_first_unreadable_line, command[start:])) is None:
                break
            sound, rest = command[: start + doubt], command[start + doubt :].encode()
            # Continued lines are counted, so the complaint names the right one.
            padded = b"\\\n" * sound.count("\n") + rest
            status, output = await sandbox.execute(
                _PARSE_ONE, padded, max_output=_MAX_MESSAGE, timeout=_SECONDS
            )
            said = output.decode(errors="replace")
            if status != 0:
                return sound + script.complaint(said, status) if _COMPLAINT.match(said) else command
            if not (left := re.search(r"(\d+)\n\Z", said)):
                break
            start = len(sound) + len(rest[: len(rest) - int(left[1])].decode(errors="ignore"))
    return command


def _is_plain(text: str) -> bool:
    """Whether it is only commands of plain words, joined by operators. Then it needs no parsing."""
    for command in _OPERATOR.split(text):
        if not (plain := _PLAIN_WORDS.fullmatch(command)) or plain[1] in RESERVED:
            return False
    return True


def _first_unreadable_line(text: str) -> int | None:
    if _is_plain(text):
        return None
    lines = Lines(text, Budget(len(text)))
    for _ in lines:
        pass
    return None if lines.error is None else lines.error.line_start

"""What every sandbox that runs an image as it was built needs to ask of it, and to start in it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bashward.errors import SandboxError
from bashward.sandbox.program import Program, Programs
from bashward.sandbox.protocol import Sandbox

# The launcher, its parent, keeps back an LC_ALL that does not load.
_PROBE = r"""
printf '%s\0' "$EUID" "$PWD"
while IFS= read -rd '' _pair; do
    [[ $_pair != LC_ALL=* ]] || printf '%s\0' "$_pair"
done 2>/dev/null <"/proc/$PPID/environ"
exec env -0
"""
PROBE = ("bash", "--norc", "-pc", _PROBE)
"""Prints what `Image.parse` reads."""

# Those that describe the probe and not the image. Podman gives every container a terminal's TERM.
_NOT_THE_IMAGES = {"_", "PWD", "OLDPWD", "SHLVL", "TERM", "BASHOPTS", "SHELLOPTS"}
_NOT_THE_IMAGES |= {"BASHWARD_SANDBOX", "BASHWARD_PROGRAM"}
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
_DETACH = 'type -P -- "$1" >/dev/null || exit; set -m; (trap - INT QUIT; exec -- "$@") &>/dev/null &'
_DETACH_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Image:
    """How a process finds itself when nobody has set anything."""

    uid: int
    folder: str
    variables: Mapping[str, str]

    @classmethod
    def parse(cls, printed: bytes) -> "Image":
        uid, folder, *pairs = *os.fsdecode(printed).split("\0"), ""
        if not (uid.isdecimal() and folder.startswith("/")):
            raise SandboxError(f"bash or coreutils did not start in the sandbox: {printed[:300]!r}")
        found = filter(None, map(_VARIABLE.fullmatch, pairs))
        return cls(int(uid), folder, {each[1]: each[2] for each in found if each[1] not in _NOT_THE_IMAGES})


async def start_entry_point(
    sandbox: Sandbox, argv: Sequence[str], folder: str, variables: Mapping[str, str]
) -> None:
    """As one of the application's programs, so that the shell's restarts spare it. Nothing waits for it."""
    detach = Program(["bash", "--norc", "-pc", _DETACH, "bashward", *argv], folder, variables)
    if (await Programs(sandbox).run(detach, _DETACH_SECONDS)).exit_code != 0:
        raise SandboxError(f"sandbox.entry_point: the image has no program {argv[0]!r}")

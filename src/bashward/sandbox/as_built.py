"""What every sandbox that runs an image as it was built needs to ask of it, and to start in it."""

import asyncio
import contextlib
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address

from bashward.errors import BashwardWarning, SandboxError
from bashward.sandbox.program import Program, Programs
from bashward.sandbox.protocol import Incident, Sandbox, SandboxSpec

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
_KEPT_BYTES = 8000
_WARNED_CHARS = 2000
_NOTICED_CHARS = 220
_watchers: set[asyncio.Task[None]] = set()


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
    """As one of the application's programs, so the shell's restarts spare it. Its failure is reported."""
    tail = bytearray()

    def keep(data: bytes) -> None:
        tail.extend(data[-_KEPT_BYTES:])
        del tail[:-_KEPT_BYTES]

    async def watch() -> None:
        # Status 0 is no fault: many entry points start their daemons and end.
        if status := await process.wait():
            _report_failure(sandbox.spec, status, bytes(tail))

    try:
        process = await Programs(sandbox).start(Program(argv, folder, {}, variables), keep)
    except SandboxError as error:
        raise SandboxError(f"sandbox.entry_point: {error}") from None
    # It ends with the process, and so at the latest with the sandbox.
    _watchers.add(watcher := asyncio.create_task(watch()))
    watcher.add_done_callback(_watchers.discard)


def _report_failure(spec: SandboxSpec, status: int, tail: bytes) -> None:
    output = tail.decode(errors="replace").strip()
    for name in spec.config.env.secrets:
        if secret := spec.config.env.set.get(name):
            output = output.replace(secret, f"${name}")

    def report(most: int) -> str:
        # From a whole word on, since the rest of a secret would go unmasked.
        end = output if len(output) <= most else re.sub(r"\A\S*", "...", output[-most:])
        return f"the entry point ended with exit code {status}" + (f"; its last output: {end}" if end else "")

    spec.report(Incident("wall", report(_NOTICED_CHARS), {"entry_point_exit_code": status}))
    # An application that only grades never sees a notice.
    warning = "".join(each if each.isprintable() else " " for each in report(_WARNED_CHARS))
    warnings.warn(warning, BashwardWarning, stacklevel=1)


def loopback_addresses(hosts: str, name: str) -> list[IPv4Address | IPv6Address]:
    """Those that the text of an /etc/hosts gives to `name`."""
    found = []
    for line in hosts.splitlines():
        address, *names = line.partition("#")[0].lower().split() or [""]
        with contextlib.suppress(ValueError):
            if name in names and (parsed := ip_address(address)).is_loopback:
                found.append(parsed)
    return found

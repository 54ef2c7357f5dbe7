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
from bashward.sandbox.protocol import Incident, Sandbox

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


class EntryPoint:
    """The image's service, and a Monitor that reports its failure.

    It runs as one of the application's programs, so that the shell's restarts spare it.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._tail = b""
        self._ending: asyncio.Task[int | None] | None = None
        """Ends with the process, and so at the latest with the sandbox."""

    async def start(self, argv: Sequence[str], folder: str, variables: Mapping[str, str]) -> None:
        """Nothing waits until it is ready."""
        try:
            process = await Programs(self._sandbox).start(Program(argv, folder, {}, variables), self._keep)
        except SandboxError as error:
            raise SandboxError(f"sandbox.entry_point: {error}") from None
        self._ending = asyncio.create_task(process.wait())

    async def before_call(self) -> None:
        if not (self._ending and self._ending.done()):
            return
        status, self._ending = self._ending.result(), None
        if status:  # Many entry points start their daemons, and end with 0.
            notice = self._describe(status, _NOTICED_CHARS)
            self._sandbox.spec.report(Incident("wall", notice, {"entry_point_exit_code": status}))
            # An application that only grades never sees a notice.
            warning = (each if each.isprintable() else " " for each in self._describe(status, _WARNED_CHARS))
            warnings.warn("".join(warning), BashwardWarning, stacklevel=1)

    async def after_call(self, failed: bool, tail: str) -> None:
        await self.before_call()

    def _keep(self, data: bytes) -> None:
        self._tail = (self._tail + data)[-_KEPT_BYTES:]

    def _describe(self, status: int, most_chars: int) -> str:
        output, env = self._tail.decode(errors="replace").strip(), self._sandbox.spec.config.env
        for name in env.secrets:
            if secret := env.set.get(name):
                output = output.replace(secret, f"${name}")
        if len(output) > most_chars:  # From a whole word on, since the rest of a secret would go unmasked.
            output = re.sub(r"\A\S*", "...", output[-most_chars:])
        said = f"; its last output: {output}" if output else ""
        return f"the entry point ended with exit code {status}{said}"


def loopback_addresses(hosts: str, name: str) -> list[IPv4Address | IPv6Address]:
    """Those that the text of an /etc/hosts gives to `name`."""
    found = []
    for line in hosts.splitlines():
        address, *names = line.partition("#")[0].lower().split() or [""]
        with contextlib.suppress(ValueError):
            if name in names and (parsed := ip_address(address)).is_loopback:
                found.append(parsed)
    return found

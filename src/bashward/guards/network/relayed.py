"""The proxy for a sandbox that is reached only through exec sessions. The sandbox itself gets no route."""

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from bashward.config.hosts import Address
from bashward.errors import BashwardWarning, SandboxError
from bashward.guards.network.clients import WRAPPED, System
from bashward.guards.network.gateway import Egress
from bashward.guards.network.relay import Relay
from bashward.guards.network.trust import SYSTEM_BUNDLES, certificates_in
from bashward.sandbox.as_built import loopback_addresses
from bashward.sandbox.exec import ExecSandbox
from bashward.sandbox.exec.framing import LOADER
from bashward.sandbox.scripts import quote

_PATIENCE_SECONDS = 60
_MOST_ROOTS = 8 << 20
_PERL, _PYTHON = (Path(__file__).with_name(f"relay_inside.{kind}").read_bytes() for kind in ("pl", "py"))
# The source travels in a variable, so that `ps` stays readable and `pkill -f` finds none of its words.
_START = b"""cd /; unset PERL5OPT PERL_UNICODE PERLIO; export LC_ALL=C
if perl -MErrno -MFcntl -MSocket=inet_pton -e1 2>/dev/null; then
    RELAY=%s exec perl -e 'eval $ENV{RELAY}; die $@'
fi
for python in python3 /usr/libexec/platform-python; do
    type -P "$python" >/dev/null && RELAY=%s exec "$python" -ISc 'import os; exec(os.environ["RELAY"])'
done
echo 'it has neither perl nor python3 on its PATH; install one of them' >&2
exit 1""" % (quote(_PERL), quote(_PYTHON))
_SURVEY = f"""for name in {" ".join(WRAPPED)}; do type -P $name >/dev/null && found+=" $name"; done
echo "$HOSTNAME$found"; (($#)) && cat "$@" 2>/dev/null; true"""


class RelayedEgress(Egress):
    """Call `start` at the end of each start of the sandbox, and `before_call` before each call.

    `install` must `publish` the files and bring them to where commands see them.
    """

    def __init__(
        self, sandbox: ExecSandbox, install: Callable[[], Awaitable[None]], *, writes_hosts: bool = False
    ) -> None:
        super().__init__(sandbox.spec, writes_hosts=writes_hosts)
        self._sandbox = sandbox
        self._install = install
        self._relay: Relay | None = None
        self._starting = asyncio.Lock()
        self._needs_way_in = bool(self._settings.forward)
        if sandbox.spec.config.sandbox.as_built:
            self._dialer.resolve_inside = self._resolve_inside

    async def _resolve_inside(self, name: str) -> Sequence[Address]:
        try:
            return loopback_addresses(await self._sandbox.hosts_file(), name)
        except SandboxError:  # The connection that asked is lost with the sandbox.
            return ()

    async def start(self) -> None:
        """Raises SandboxError."""
        async with self._starting:
            await self.close()
            if (self.proxied or self._needs_way_in) and await self._open() and self.proxied:
                self._system = await self._survey()
                await self._install()

    async def open_way_in(self) -> None:
        async with self._starting:
            before, self._needs_way_in = self._needs_way_in, True
            if not (self._relay and self._relay.running):
                await self.close()
                try:
                    await self._open()
                except SandboxError:
                    self._needs_way_in, self._relay = before, None
                    raise

    async def before_call(self) -> None:
        """A command can kill the relay, as `kill -9 -1` does."""
        if self._relay and not self._relay.running and self._sandbox.alive and not self._starting.locked():
            async with self._starting:
                await self.close()
                try:
                    await self._open()
                except SandboxError as error:
                    self._reports.trouble(str(error))

    async def _open(self) -> bool:
        relay = self._relay = Relay()
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                relay.stream = await self._sandbox.open(LOADER, relay)
                relay.stream.write(b"%d\n%s" % (len(_START), _START))
                await relay.start_ended.wait()
                if relay.running:
                    await self.attach(relay)
                    return True
        except BaseException as error:
            relay.ended()
            await self.close()
            if not isinstance(error, TimeoutError):
                raise
        relay.ended()
        reason = " ".join(relay.complaint.decode(errors="replace").split()) or "it did not answer"
        problem = (
            f"the image {self._sandbox.spec.config.sandbox.image} cannot run the network's relay: {reason}"
        )
        if self._settings.allow or self._needs_way_in:
            raise SandboxError(problem)
        warnings.warn(f"commands have no network, since {problem}", BashwardWarning, stacklevel=1)
        self.proxied, self._relay = False, None
        return False

    async def _survey(self) -> System:
        bundles = SYSTEM_BUNDLES if self._settings.credentials or self._trust.paths else ()
        _, printed = await self._sandbox.execute(
            ["bash", "-pc", _SURVEY, "bashward", *bundles], max_output=_MOST_ROOTS, timeout=_PATIENCE_SECONDS
        )
        first, _, rest = printed.partition(b"\n")
        hostname, *programs = first.decode(errors="replace").split(" ")
        return System(hostname, [name for name in WRAPPED if name in programs], certificates_in(rest))

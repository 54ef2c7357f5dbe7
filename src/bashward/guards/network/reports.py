"""What the proxy tells the log and the model: each outcome once in a call, however often a client retries."""

import re
from collections.abc import Callable, Sequence

from bashward.guards.explain import OFFLINE, complaints
from bashward.guards.network.names import LocalName
from bashward.guards.network.rules import Allowlist, Destination
from bashward.sandbox.protocol import Incident

MOST_NOTICES = 5
MOST_RECORDS = 200
_NO_LISTENER = (
    "onnection refused",
    "ECONNREFUSED",
    "n't connect to server",
    "not connect to server",
    "111] Connect call failed",
)
_PORT_TAKEN = ("ddress already in use", "EADDRINUSE")
_FIRST_UNPRIVILEGED_PORT = 1024
_LOOPBACK = re.compile(r"\b127(?:\.\d{1,3}){3}\b|localhost|::1")
_IGNORED = (
    "network: this program seems to have ignored the proxy in $https_proxy, {}; give it that HTTP proxy, or "
    "`bashward-connect HOST PORT` as its proxy command"
)
_ONLY_WAY = "which is the only way out, even to a host of network.allow"
_ONLY_NAMES = "without which it reaches only the exact names of network.allow, on their ports"


class Reports:
    def __init__(self, report: Callable[[Incident], None]) -> None:
        self._report = report
        self._told: set[object] = set()
        self._notices = 0
        self._suspected: tuple[Destination, str] | None = None

    def allowed(self, destination: Destination) -> None:
        self._tell(destination, "allowed")

    def refused(self, destination: Destination, reason: str) -> None:
        self._tell(destination, "refused", f"{destination} was refused: {reason}", reason=reason)

    def unreachable(self, destination: Destination, reason: str) -> None:
        self._tell(destination, "unreachable", f"{destination} could not be reached: {reason}", reason=reason)

    def suspect(self, destination: Destination, reason: str) -> None:
        """Like `unreachable`, but reported only if the call fails, since it may have been harmless."""
        self._suspected = destination, reason

    def credential_sent(self, destination: Destination, name: str) -> None:
        self._tell(destination, "credential sent", variable=name)

    def credential_withheld(self, destination: Destination, name: str, reason: str) -> None:
        notice = f"{destination} got only the placeholder of ${name}: {reason}"
        self._tell(destination, "credential withheld", notice, variable=name, reason=reason)

    def trouble(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._report(Incident("egress", f"network: {text}", {"outcome": "trouble"}))

    def explain(self, failed: bool, tail: str, allowlist: Allowlist, names: Sequence[LocalName]) -> None:
        """Add a notice if the output shows that a program ignored the proxy, or clashed with its ports."""
        around = bool(complaints(tail, OFFLINE, failed))
        if refusals := complaints(tail, _NO_LISTENER, failed):
            # Without the proxy, an allowed address of the host's loopback is the sandbox's own.
            allowed, named = allowlist.loopback_beyond_localhost(), _LOOPBACK.findall(refusals)
            around |= bool(allowed.intersection(named) if named else allowed)
            around |= any(each.name in refusals or str(each.address) in named for each in names)
        if around and not self._notices:
            notice = _IGNORED.format(_ONLY_NAMES if names else _ONLY_WAY)
            self._report(Incident("wall", notice, {"wall": "network"}))
        if clashes := complaints(tail, _PORT_TAKEN, failed):
            # Few programs name the port that was taken, so every unprivileged one is a suspect.
            ports = {port for each in names for port in each.ports}
            if suspects := [
                p for p in sorted(ports) if p >= _FIRST_UNPRIVILEGED_PORT or f":{p} " in f"{clashes} "
            ]:
                notice = (
                    f"network: names in network.allow use port {', '.join(map(str, suspects))} here, "
                    "so a server on such a port must listen on 127.0.0.1, not on every address"
                )
                self._report(Incident("wall", notice, {"wall": "network"}))

    def end_call(self, failed: bool) -> None:
        if failed and self._suspected:
            self.unreachable(*self._suspected)
        self._suspected = None
        self._told.clear()
        self._notices = 0

    def _tell(self, destination: Destination, outcome: str, notice: str | None = None, **more: str) -> None:
        key = destination, outcome, more.get("variable")
        if key in self._told:
            return
        if len(self._told) >= MOST_RECORDS:
            if "not recorded" not in self._told:
                self._told.add("not recorded")
                self._report(Incident("egress", None, {"outcome": "not recorded", "after": MOST_RECORDS}))
            return
        self._told.add(key)
        if notice:
            self._notices += 1
            if self._notices > MOST_NOTICES:
                more_hosts = "more hosts were refused or could not be reached"
                notice = more_hosts if self._notices == MOST_NOTICES + 1 else None
        facts: dict[str, str | int] = {"host": str(destination.host), "port": destination.port}
        self._report(
            Incident("egress", notice and f"network: {notice}", facts | {"outcome": outcome, **more})
        )

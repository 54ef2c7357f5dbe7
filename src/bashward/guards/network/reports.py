"""What the proxy tells the log and the model: each outcome once in a call, however often a client retries."""

import re
from collections.abc import Callable

from bashward.guards.explain import OFFLINE, complaints
from bashward.guards.network.rules import Allowlist, Destination
from bashward.sandbox.protocol import Incident

MOST_NOTICES = 5
MOST_RECORDS = 200
_NO_LISTENER = ("onnection refused", "ECONNREFUSED", "n't connect to server", "not connect to server")
_LOOPBACK = re.compile(r"\b127(?:\.\d{1,3}){3}\b|localhost|::1")
_IGNORED = (
    "network: this program seems to have ignored the proxy in $https_proxy, which is the only way out, even "
    "to an allowed host; give it that HTTP proxy, or `bashward-connect HOST PORT` as its proxy command"
)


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
        """As `unreachable`, but told only if the call fails, since it may have been harmless."""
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

    def explain(self, failed: bool, tail: str, allowlist: Allowlist) -> None:
        """Say so if a command's output reads as though it went around the proxy."""
        around = bool(complaints(tail, OFFLINE, failed))
        if refusals := complaints(tail, _NO_LISTENER, failed):
            # Without the proxy, an allowed address of the host's loopback is the sandbox's own.
            allowed, named = allowlist.loopback_beyond_localhost(), _LOOPBACK.findall(refusals)
            around |= bool(allowed.intersection(named) if named else allowed)
        if around and not self._notices:
            self._report(Incident("wall", _IGNORED, {"wall": "network"}))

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

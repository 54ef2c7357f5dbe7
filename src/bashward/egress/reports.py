"""What the proxy tells the log and the model: each outcome once in a call, however often a client retries."""

import re
from collections.abc import Callable

from bashward.egress.rules import Allowlist, Destination
from bashward.sandbox.protocol import Incident

MOST_NOTICES = 5
MOST_RECORDS = 200
# Plain searches come first: most failures have nothing to do with the network, and must stay cheap.
_NO_ROUTE = (
    "not resolve host", "n't resolve host", "ailure in name resolution", "ailure resolving",
    "etwork is unreachable", "EAI_AGAIN", "ENOTFOUND", "ENETUNREACH", "unable to resolve host",
    "UnknownHostException", "UnresolvedAddressException", "dial tcp: lookup", "not translate host name",
    "unable to look up", "ame or service not known",
)  # fmt: skip
_NO_LISTENER = ("onnection refused", "ECONNREFUSED", "n't connect to server", "not connect to server")
_LOOPBACK = re.compile(r"\b127(?:\.\d{1,3}){3}\b")
_IGNORED = (
    "network: this program seems to have ignored the proxy in $https_proxy, which is the only way out, even "
    "to an allowed host; give it that HTTP proxy, or `bashward-connect HOST PORT` as its proxy command"
)


class Reports:
    def __init__(self, report: Callable[[Incident], None]) -> None:
        self._report = report
        self._told: set[object] = set()
        self._notices = 0

    def allowed(self, destination: Destination) -> None:
        self._tell(destination, "allowed")

    def refused(self, destination: Destination, reason: str) -> None:
        self._tell(destination, "refused", f"{destination} was refused: {reason}", reason=reason)

    def unreachable(self, destination: Destination, reason: str) -> None:
        self._tell(destination, "unreachable", f"{destination} could not be reached: {reason}", reason=reason)

    def credential_sent(self, destination: Destination, name: str) -> None:
        self._tell(destination, "credential sent", variable=name)

    def credential_withheld(self, destination: Destination, name: str, reason: str) -> None:
        notice = f"{destination} got only the placeholder of ${name}: {reason}"
        self._tell(destination, "credential withheld", notice, variable=name, reason=reason)

    def trouble(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._report(Incident("egress", f"network: {text}", {"outcome": "trouble"}))

    def explain(self, tail: str, allowlist: Allowlist) -> None:
        """For a command that failed: say so if it reads as though it went around the proxy."""
        around = any(phrase in tail for phrase in _NO_ROUTE)
        if not around and any(phrase in tail for phrase in _NO_LISTENER):
            # An allowed address of the host's loopback is, without the proxy, the sandbox's own.
            around = any(allowlist.names(text) for text in set(_LOOPBACK.findall(tail)) - {"127.0.0.1"})
        if around and not self._notices:
            self._report(Incident("wall", _IGNORED, {"wall": "network"}))

    def next_call(self) -> None:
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

"""Which destinations the proxy may reach. Pure: nothing here resolves or connects."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from bashward.config.hosts import Address, HostRule, parse_host, parse_port, split_port

# Our own table, since `is_global` differs between Python's patch releases.
_NOT_PUBLIC = {
    "loopback": ("127.0.0.0/8", "::1/128"),
    "link-local": ("169.254.0.0/16", "fe80::/10"),
    "private": ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7", "fec0::/10"),
    "reserved": (
        "0.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent, on an address that looks public
        "192.0.0.0/24",
        "192.0.2.0/24",
        "192.88.99.0/24",
        "198.18.0.0/15",
        "198.51.100.0/24",
        "203.0.113.0/24",
        "224.0.0.0/3",
        "2001::/23",
        "2001:db8::/32",
        "3fff::/20",
    ),
}
_RANGES = [(ipaddress.ip_network(text), kind) for kind, texts in _NOT_PUBLIC.items() for text in texts]
_GLOBAL_UNICAST = ipaddress.IPv6Network("2000::/3")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")


def address_kind(address: Address) -> str:
    """One of "public", "loopback", "link-local", "private" and "reserved"."""
    if isinstance(address, ipaddress.IPv6Address):
        carried = address.ipv4_mapped or address.sixtofour
        if address in _NAT64:
            carried = ipaddress.IPv4Address(address.packed[-4:])
        if carried is not None:
            return address_kind(carried)
    for network, kind in _RANGES:
        if address in network:
            return kind
    return "public" if address.version == 4 or address in _GLOBAL_UNICAST else "reserved"


@dataclass(frozen=True, slots=True)
class Destination:
    host: str | Address
    port: int

    @classmethod
    def parse(cls, authority: str, default_port: int | None = None) -> Self:
        """Raises ValueError unless it is one host and one port."""
        host, port = split_port(authority)
        return cls(parse_host(host), parse_port(port or str(default_port)))

    def __str__(self) -> str:
        host = f"[{self.host}]" if isinstance(self.host, ipaddress.IPv6Address) else self.host
        return f"{host}:{self.port}"


class Allowlist:
    def __init__(self, entries: Iterable[str]) -> None:
        self._rules = [HostRule.parse(entry) for entry in entries]

    def add(self, destination: Destination) -> None:
        self._rules.append(HostRule.parse(str(destination)))

    def singles_out(self, destination: Destination) -> bool:
        """Whether a rule other than "*" lists it."""
        return any(
            rule.host != "*" and rule.covers(destination.host, destination.port) for rule in self._rules
        )

    def localhost_ports(self) -> list[Destination]:
        """The single ports that rules give to the host's localhost, under each spelling that they use."""
        return [
            Destination(parse_host(spelling), port)
            for spelling in ("127.0.0.1", "::1", "localhost")
            for rule in self._rules
            if rule.host == HostRule.parse(spelling).host
            for port in rule.ports or ()
        ]

    def loopback_beyond_localhost(self) -> set[str]:
        """The loopback addresses that rules name, and that only the proxy leads to."""
        firsts = (rule.host.network_address for rule in self._rules if not isinstance(rule.host, str))
        return {str(address) for address in firsts if address.is_loopback} - {"127.0.0.1", "::1"}

    @property
    def opens_loopback(self) -> bool:
        return any(
            rule.host == "localhost" if isinstance(rule.host, str) else rule.host.is_loopback
            for rule in self._rules
        )

    def lists(self, destination: Destination) -> bool:
        """Checked before any DNS query, since a query for a made-up name can carry data out."""
        return any(rule.covers(destination.host, destination.port) for rule in self._rules)

    def admits(self, destination: Destination, address: Address) -> bool:
        """Whether a listed destination may be reached at `address`, which it resolved to.

        Whoever owns a name chooses its addresses, so a name alone never opens one that is not public.
        """
        kind = address_kind(address)
        if kind == "public":
            return True
        for rule in self._rules:
            if not isinstance(rule.host, str) and rule.covers(address, destination.port):
                return True
            if (
                kind == "loopback"
                and rule.host == "localhost"
                and rule.covers(destination.host, destination.port)
            ):
                return True
        return False

    def names(self, host: str) -> bool:
        """Whether a rule is for this very name or address, on any port."""
        try:
            return HostRule.parse(host).host in (rule.host for rule in self._rules)
        except ValueError:
            return False

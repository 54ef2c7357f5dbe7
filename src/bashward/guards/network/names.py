"""Allowed names for clients that know no proxy. Pure.

The sandbox's /etc/hosts gives each exact name a loopback address of its own, where the proxy listens. So the
address that a client connects to says which host it means, and there is still no route out and no DNS.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address

from bashward.config.hosts import WEB_PORTS, HostRule

MOST_LISTENERS = 128
_FIRST_ADDRESS = IPv4Address("127.43.128.1")


@dataclass(frozen=True, slots=True)
class LocalName:
    name: str
    address: IPv4Address
    ports: tuple[int, ...]


def local_names(entries: Iterable[str]) -> list[LocalName]:
    """For the entries of `network.allow`, as many as have room. A rule for every port gets the web's."""
    ports: dict[str, dict[int, None]] = {}
    for rule in map(HostRule.parse, entries):
        if isinstance(rule.host, str) and "*" not in rule.host and not f".{rule.host}".endswith(".localhost"):
            ports.setdefault(rule.host, {}).update(dict.fromkeys(rule.ports or WEB_PORTS))
    names, listeners = [], 0
    for index, (name, own) in enumerate(ports.items()):
        if (listeners := listeners + len(own)) <= MOST_LISTENERS:
            names.append(LocalName(name, _FIRST_ADDRESS + index, tuple(own)))
    return names

"""`[network]`: where commands may connect, with which credentials, and which of their ports the host sees."""

import ipaddress
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from bashward.config.hosts import Address, HostRule
from bashward.config.values import Count, Section, Text, VariableName

PROXY_PORT = 43128
_LOCALHOST = ("localhost", ipaddress.ip_network("127.0.0.1"), ipaddress.ip_network("::1"))


def _check_host(entry: str) -> str:
    HostRule.parse(entry)
    return entry


def _check_recipient(entry: str) -> str:
    host = HostRule.parse(entry).host
    if host == "*" or not (isinstance(host, str) or host.num_addresses == 1):
        raise ValueError('should name who gets the credential, such as "api.example.com" or "*.example.org"')
    return entry


def _check_some(hosts: tuple[str, ...]) -> tuple[str, ...]:
    if not hosts:
        raise ValueError('should name at least one host, such as ["api.example.com"]')
    return hosts


def _check_port(port: int) -> int:
    if not 0 < port < 65536:
        raise ValueError("should be a port from 1 to 65535")
    if port == PROXY_PORT:
        raise ValueError("should be another port than the proxy's own")
    return port


def _check_method(method: str) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z_-]*", method):
        raise ValueError('should be one HTTP method, such as "GET"')
    return method.upper()


def _check_path(glob: str) -> str:
    if not glob.startswith(("/", "*")) or re.search(r"[?#]|/\.\.?(/|$)", glob):
        raise ValueError('should be a path such as "/repos/me/app/*", without a host, a query, "." or ".."')
    return glob


class Credential(Section):
    env: VariableName
    hosts: Annotated[
        tuple[Annotated[Text, AfterValidator(_check_recipient)], ...], AfterValidator(_check_some)
    ]
    methods: tuple[Annotated[Text, AfterValidator(_check_method)], ...] = ()
    paths: tuple[Annotated[Text, AfterValidator(_check_path)], ...] = ()


class NetworkConfig(Section):
    allow: tuple[Annotated[Text, AfterValidator(_check_host)], ...] = ()
    ask: bool = False
    forward: tuple[Annotated[Count, AfterValidator(_check_port)], ...] = Field(default=(), max_length=100)
    open: bool = False
    credentials: tuple[Credential, ...] = ()

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.open and (self.allow or self.ask or self.credentials):
            raise ValueError("open = true filters nothing, so it cannot go with allow, ask or credentials")
        rules = [HostRule.parse(entry) for entry in self.allow]
        for credential in self.credentials:
            for entry in credential.hosts:
                if not _is_allowed(HostRule.parse(entry), rules):
                    raise ValueError(
                        f"{entry!r} gets {credential.env}, so network.allow must list it, with that port"
                    )
        for port in self.forward:
            if any(rule.host in _LOCALHOST and port in (rule.ports or ()) for rule in rules):
                raise ValueError(
                    f"port {port} of localhost is in both forward and allow; it can lead one way only"
                )
        return self


def _is_allowed(wanted: HostRule, rules: list[HostRule]) -> bool:
    # "*.example.org" as a name is covered by exactly the rules that cover all beneath it.
    host: str | Address = wanted.host if isinstance(wanted.host, str) else wanted.host.network_address
    ports = wanted.ports or [port for rule in rules for port in rule.ports or (443,)]
    return any(rule.covers(host, port) for rule in rules for port in ports)

"""Placeholders for commands, and the swap for the real values in a request's headers. Pure."""

import base64
import binascii
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from bashward.config.hosts import HostRule
from bashward.config.network import Credential
from bashward.errors import ConfigError
from bashward.guards.network.rules import Destination

Headers = list[tuple[bytes, bytes]]

SHORTEST_FOUND = 8
"""A shorter value is not looked for in other text, where it would match by chance."""
_BASIC = re.compile(rb"(basic +)([A-Za-z0-9+/]+)=*", re.IGNORECASE)


def placeholder(name: str) -> str:
    """It needs no escape in a URL, and none is the start of another, since names have no hyphen."""
    return f"bashward-{name}-placeholder"


def real_values(credentials: Iterable[Credential], environ: Mapping[str, str]) -> dict[str, str]:
    """Raises ConfigError for one that cannot be sent."""
    values = {}
    for name in (credential.env for credential in credentials):
        # A token that was read from a file often keeps its line end.
        if not (value := environ.get(name, "").strip()):
            raise ConfigError(f"network.credentials: ${name} is not set on the host, or is empty")
        if re.search("[\0-\x1f\x7f]", value):
            raise ConfigError(f"network.credentials: ${name} has a line break or a control character in it")
        values[name] = value
    return values


@dataclass(frozen=True, slots=True)
class _Secret:
    name: str
    hosts: tuple[HostRule, ...]
    placeholder: bytes
    value: bytes = field(repr=False)

    def is_for(self, destination: Destination) -> bool:
        return any(rule.covers(destination.host, destination.port) for rule in self.hosts)


class Credentials:
    def __init__(self, credentials: Iterable[Credential], environ: Mapping[str, str]) -> None:
        values = real_values(credentials, environ)
        self._secrets = [
            _Secret(
                each.env,
                tuple(map(HostRule.parse, each.hosts)),
                placeholder(each.env).encode(),
                os.fsencode(values[each.env]),
            )
            for each in credentials
        ]

    @property
    def hosts(self) -> list[HostRule]:
        return [rule for secret in self._secrets for rule in secret.hosts]

    def names_for(self, destination: Destination) -> list[str]:
        return [secret.name for secret in self._secrets if secret.is_for(destination)]

    def names_in(self, headers: Headers) -> list[str]:
        """The credentials whose placeholders these headers carry."""
        return [
            secret.name
            for secret in self._secrets
            if any(_replace(value, secret.placeholder, b"") != value for _, value in headers)
        ]

    def insert(self, headers: Headers, names: Iterable[str]) -> Headers:
        for secret in self._secrets:
            if secret.name in names:
                headers = [(name, _replace(text, secret.placeholder, secret.value)) for name, text in headers]
        return headers

    def withdraw(self, headers: Headers) -> Headers:
        """A server's headers, in which an echoed value, as in a redirect's URL, is a placeholder again."""
        for secret in self._secrets:
            if len(secret.value) >= SHORTEST_FOUND:
                headers = [(name, _replace(text, secret.value, secret.placeholder)) for name, text in headers]
        return headers


def _replace(text: bytes, old: bytes, new: bytes) -> bytes:
    if basic := _BASIC.fullmatch(text):
        try:
            login = base64.b64decode(basic[2] + b"==")
        except binascii.Error:
            login = b""
        if old in login:
            return basic[1] + base64.b64encode(login.replace(old, new))
    return text.replace(old, new)

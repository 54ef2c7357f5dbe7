"""Placeholders for commands, and the swap for the real values in a request's headers."""

import asyncio
import base64
import binascii
import logging
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import unquote

from bashward.config.hosts import HostRule
from bashward.config.network import Credential
from bashward.errors import ConfigError
from bashward.guards.network.dial import CONNECT_SECONDS, Refused, Unreachable
from bashward.guards.network.reports import Reports
from bashward.guards.network.rules import Destination
from bashward.guards.network.scope import normalised, serves
from bashward.host.threads import on_thread

_logger = logging.getLogger("bashward.network")

Headers = list[tuple[bytes, bytes]]

SHORTEST_FOUND = 8
"""A shorter value is not looked for in other text, where it would match by chance."""
_BASIC = re.compile(rb"(basic +)([A-Za-z0-9+/]+)=*", re.IGNORECASE)
_SIGNED = re.compile(
    rb"^authorization: (?:.*(?:signature|hmac)|sharedkey|digest |bearer eyJ)|^[\w-]*-sign(?:ature)?:"
    rb"|^signature:|[?&][\w-]*(?:signature|\bsig)=",
    re.IGNORECASE | re.MULTILINE,
)
_REJECTIONS = (400, 401, 403)
_ONLY_HEADERS = "network.credentials swaps it in request headers alone"
_VALUES_REMEMBERED = 16
_MOST_PATH_SHOWN = 200


def placeholder(name: str) -> str:
    """Safe in a URL. No placeholder is a prefix of another, since variable names have no hyphen."""
    return f"bashward-{name}-placeholder"


def sendable(name: str, value: str) -> str:
    """`value` as a header can carry it. Raises ConfigError."""
    # A token that was read from a file often keeps its line end.
    if not (value := value.strip()):
        raise ConfigError(f"network.credentials: ${name} is not set on the host, or is empty")
    if re.search("[\0-\x1f\x7f]", value):
        raise ConfigError(f"network.credentials: ${name} has a line break or a control character in it")
    return value


class Credentials:
    """A value that is a function is asked for each request. Raises ConfigError if a fixed one is unusable."""

    def __init__(
        self, entries: Iterable[Credential], values: Mapping[str, str | Callable[[], str]], reports: Reports
    ) -> None:
        self._entries = [(entry, tuple(map(HostRule.parse, entry.hosts))) for entry in entries]
        self._values = {
            entry.env: value if callable(value := values.get(entry.env, "")) else sendable(entry.env, value)
            for entry, _ in self._entries
        }
        self._asking: dict[str, asyncio.Task[str | Unreachable]] = {}
        self._reports = reports
        self._sent = {entry.env: deque[bytes](maxlen=_VALUES_REMEMBERED) for entry, _ in self._entries}

    @property
    def hosts(self) -> list[HostRule]:
        return [rule for _, rules in self._entries for rule in rules]

    def entries_for(self, destination: Destination) -> list[Credential]:
        return [
            entry
            for entry, rules in self._entries
            if any(rule.covers(destination.host, destination.port) for rule in rules)
        ]

    async def insert(
        self, destination: Destination, method: str, target: str, headers: Headers, obstacle: str
    ) -> tuple[str, Headers]:
        """The path with its query, and the headers, to send. Raises Refused if the request is out of scope.

        `obstacle` says why this request may carry no credential at all, if that is so.
        """
        granted, own = [], self.entries_for(destination)
        for name in self._sent:
            entries = [entry for entry in own if entry.env == name]
            if entries and placeholder(name) in unquote(target):
                self._reports.credential_withheld(destination, name, f"it was in the URL; {_ONLY_HEADERS}")
            if not _carries(headers, name):
                continue
            if reason := obstacle if entries else "it is not one of that credential's hosts":
                self._reports.credential_withheld(destination, name, reason)
                continue
            judged = normalised(target)
            if not any(serves(entry, method, judged, headers) for entry in entries):
                path = judged.partition("?")[0][:_MOST_PATH_SHOWN]
                raise Refused(
                    f"{method:.20} {path} is not what ${name} is for; "
                    f"network.credentials limits it to {describe_scope(entries)}"
                )
            if any(entry.paths for entry in entries):
                target = judged
            granted.append(name)
        for name in granted:
            value = await self._present_value(name)
            headers = [(key, _replace(text, placeholder(name).encode(), value)) for key, text in headers]
            self._reports.credential_sent(destination, name)
        return target, headers

    def withdraw(self, headers: Headers) -> Headers:
        """Turn real values that a server echoes in its headers, as in a redirect, back into placeholders."""
        for name, values in self._sent.items():
            for value in sorted(values, key=len, reverse=True):
                if len(value) >= SHORTEST_FOUND:
                    headers = [
                        (key, _replace(text, value, placeholder(name).encode())) for key, text in headers
                    ]
        return headers

    def explain_answer(
        self, destination: Destination, status: int, target: bytes, headers: Headers, body: bytes
    ) -> None:
        """Say why the server rejected a request, if its placeholder was used where none can be swapped."""
        if status not in _REJECTIONS:
            return
        head = b"\n".join([target, *(b"%s: %s" % header for header in headers)])
        for name in dict.fromkeys(entry.env for entry in self.entries_for(destination)):
            if placeholder(name).encode() in body:
                self._reports.credential_withheld(destination, name, f"it was in the body; {_ONLY_HEADERS}")
            elif _SIGNED.search(head) and not _carries(headers, name):
                reason = (
                    "the rejected request seems to be signed, and network.credentials cannot mend a "
                    "signature that was made from a placeholder"
                )
                self._reports.credential_withheld(destination, name, reason)

    async def _present_value(self, name: str) -> bytes:
        if not isinstance(source := self._values[name], str):
            # Requests that come together share one answer, so a function never runs beside itself.
            if (asking := self._asking.get(name)) is None or asking.done():
                asking = self._asking[name] = asyncio.create_task(_ask(name, source))
            await asyncio.wait([asking], timeout=CONNECT_SECONDS)
            if not asking.done():
                raise Unreachable(f"network.credentials: no value for ${name} came in {CONNECT_SECONDS} s")
            if isinstance(answer := asking.result(), Unreachable):
                raise Unreachable(str(answer))
            source = answer
        if (value := os.fsencode(source)) not in self._sent[name]:
            self._sent[name].append(value)
        return value


async def _ask(name: str, function: Callable[[], str]) -> str | Unreachable:
    try:
        return sendable(name, await on_thread("credential", function))
    except Exception as error:
        # Commands read this, and the exception's own words may quote a key.
        _logger.warning("the function for $%s gave no usable value", name, exc_info=error)
        return Unreachable(f"network.credentials: the function for ${name} failed ({type(error).__name__})")


def describe_scope(entries: Iterable[Credential]) -> str:
    return ", or ".join(
        f"{' and '.join(entry.methods) or 'any method'} on {' and '.join(entry.paths) or 'any path'}"
        for entry in entries
    )


def _carries(headers: Headers, name: str) -> bool:
    return any(_replace(text, placeholder(name).encode(), b"") != text for _, text in headers)


def _replace(text: bytes, old: bytes, new: bytes) -> bytes:
    if basic := _BASIC.fullmatch(text):
        try:
            login = base64.b64decode(basic[2] + b"==")
        except binascii.Error:
            login = b""
        if old in login:
            return basic[1] + base64.b64encode(login.replace(old, new))
    return text.replace(old, new)

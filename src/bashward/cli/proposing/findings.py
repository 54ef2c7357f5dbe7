"""What a look at the project and at the user's package managers has found."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from bashward.config.hosts import WEB_PORTS, parse_host
from bashward.guards.network.rules import Destination, address_kind

MOST_HOSTS = 50
_PORTS = {"http": 80, "https": 443, "ssh": 22}
_SCP_STYLE = re.compile(r"[\w.-]+@([\w.-]+):")


@dataclass(slots=True)
class Findings:
    hosts: dict[str, list[str]] = field(default_factory=dict)
    """Entries for `network.allow`, each with its sources."""
    doubtful: dict[str, list[str]] = field(default_factory=dict)
    """Private addresses that only the project's own files name."""
    variables: dict[str, str] = field(default_factory=dict)
    """What leads commands to the user's mirrors, since the user's config files stay out of the sandbox."""
    home_files: dict[str, str] = field(default_factory=dict)
    """The same, for a manager that reads only a file."""
    notes: list[str] = field(default_factory=list)

    def add(self, url: str, source: str, *, trusted: bool) -> None:
        """Anything but the URL of a download is passed over."""
        if destination := destination_of(url):
            self.add_destination(destination, source, trusted=trusted)

    def add_destination(self, destination: Destination, source: str, *, trusted: bool) -> None:
        entry = str(destination)
        if destination.port in WEB_PORTS:
            entry = entry.rpartition(":")[0]
        found = self.hosts if trusted or entry in self.hosts or not is_private(destination) else self.doubtful
        if entry not in found and len(found) >= MOST_HOSTS:
            self.note(f"The project names more than {MOST_HOSTS} hosts; the rest are left out.")
        elif source not in (sources := found.setdefault(entry, [])):
            sources.append(source)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def destination_of(url: str) -> Destination | None:
    try:
        if scp := _SCP_STYLE.match(url):
            return Destination(parse_host(scp[1]), _PORTS["ssh"])
        # npm writes "git+ssh://git@host:owner/name" too.
        parts = urlsplit(re.sub(r"^((?:git\+)?ssh://[^/:]+):(?!\d+/)", r"\1/", url))
        usual_port = _PORTS[parts.scheme.rpartition("+")[2]]
        return Destination(parse_host(parts.hostname or ""), parts.port or usual_port)
    except (ValueError, KeyError):
        return None


def is_private(destination: Destination) -> bool:
    host = destination.host
    return f".{host}".endswith(".localhost") if isinstance(host, str) else address_kind(host) != "public"

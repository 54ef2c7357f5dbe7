"""Where the container engine listens."""

import errno
import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from bashward.backends.container.contexts import current_context
from bashward.errors import ConfigError, SandboxError

_LONGEST_PATH = 104


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    """A socket's path if there is no port."""
    port: int | None = None
    certificates: Path | None = None
    """For TLS: the folder with ca.pem, cert.pem and key.pem."""
    source: str = ""
    """What chose it, if the user may not know."""

    def __str__(self) -> str:
        url = f"unix://{self.host}" if self.port is None else f"tcp://{self.host}:{self.port}"
        return f"{url} (from {self.source})" if self.source else url


class NoEngine(SandboxError):
    """None was named, and none listens in the usual places."""


def find_engine(
    setting: str, environ: Mapping[str, str], home: Path, listens: Callable[[str], bool]
) -> Address:
    """The engine that the user named, else the first live one of the usual. A named one has no stand-in."""
    named = {"container.host": setting} | {
        name: environ.get(name, "") for name in ("DOCKER_HOST", "CONTAINER_HOST")
    }
    tls = Path(environ.get("DOCKER_CERT_PATH") or home / ".docker")
    for source, url in named.items():
        if url:
            return _parse(source, url.strip(), tls if environ.get("DOCKER_TLS_VERIFY") else None)
    if context := current_context(environ, home):
        source = f"the Docker context {context.name!r}"
        return replace(_parse(source, context.url, context.certificates), source=source)
    places = usual_sockets(environ, home)
    for place in places:
        if listens(place):
            return Address(place)
    raise NoEngine(
        "found no container engine. Start Docker, or Podman's service (systemctl --user start "
        f"podman.socket), or set DOCKER_HOST. Looked for {', '.join(places)}"
    )


def listens(path: str) -> bool:
    """An engine that was stopped often leaves its socket's file behind."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        outcome = probe.connect_ex(path) if len(os.fsencode(path)) < _LONGEST_PATH else errno.ENOENT
    # One that is busy, or is not ours to use, is still the engine, and its own error says more.
    return outcome in (0, errno.EAGAIN) or (outcome == errno.EACCES and os.path.exists(path))


def usual_sockets(environ: Mapping[str, str], home: Path) -> list[str]:
    """The user's own engines come first, since they have fewer rights than the machine's."""
    places = []
    if runtime := environ.get("XDG_RUNTIME_DIR"):
        places += [f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock"]
    places += [
        f"{home}/{folder}/docker.sock"
        for folder in (".docker/run", ".docker/desktop", ".colima/default", ".orbstack/run", ".rd")
    ]
    places.append(f"{home}/.local/share/containers/podman/machine/podman.sock")
    return [*places, "/var/run/docker.sock", "/run/podman/podman.sock"]


def _parse(source: str, url: str, certificates: Path | None) -> Address:
    if (path := url.removeprefix("unix://")).startswith("/"):
        return Address(path)
    try:
        parts = urlsplit(url)
        if parts.scheme == "tcp" and parts.hostname:
            return Address(parts.hostname, parts.port or (2376 if certificates else 2375), certificates)
    except ValueError:
        pass
    raise ConfigError(
        f"{source} should be unix:///path/to/socket or tcp://host:port, not {url!r:.80}. "
        "The engine must see this machine's files, since the workspace is mounted"
    )

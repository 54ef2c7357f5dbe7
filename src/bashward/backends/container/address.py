"""Where the container engine listens."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bashward.errors import ConfigError, SandboxError


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    """A socket's path if there is no port."""
    port: int | None = None
    certificates: Path | None = None
    """For TLS: the folder with ca.pem, cert.pem and key.pem."""

    def __str__(self) -> str:
        return f"unix://{self.host}" if self.port is None else f"tcp://{self.host}:{self.port}"


def find_engine(
    setting: str, environ: Mapping[str, str], home: Path, is_socket: Callable[[str], bool]
) -> Address:
    """The engine that the user named, else the first of the usual sockets. A named one has no stand-in."""
    named = {"container.host": setting} | {
        name: environ.get(name, "") for name in ("DOCKER_HOST", "CONTAINER_HOST")
    }
    for source, url in named.items():
        if url:
            return _parse(source, url.strip(), environ, home)
    places = usual_sockets(environ, home)
    for place in places:
        if is_socket(place):
            return Address(place)
    raise SandboxError(
        "found no container engine. Start Docker, or Podman's service (systemctl --user start "
        f"podman.socket), or set DOCKER_HOST. Looked for {', '.join(places)}"
    )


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


def _parse(source: str, url: str, environ: Mapping[str, str], home: Path) -> Address:
    if (path := url.removeprefix("unix://")).startswith("/"):
        return Address(path)
    try:
        parts = urlsplit(url)
        if parts.scheme == "tcp" and parts.hostname:
            if not environ.get("DOCKER_TLS_VERIFY"):
                return Address(parts.hostname, parts.port or 2375)
            folder = Path(environ.get("DOCKER_CERT_PATH") or home / ".docker")
            return Address(parts.hostname, parts.port or 2376, folder)
    except ValueError:
        pass
    raise ConfigError(
        f"{source} should be unix:///path/to/socket or tcp://host:port, not {url!r:.80}. "
        "The engine must see this machine's files, since the workspace is mounted"
    )

"""The engine that `docker context use` chose. Docker Desktop, Colima and OrbStack all set one."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bashward.errors import ConfigError

_WAY_OUT = "choose another with `docker context use`, or set container.host"


@dataclass(frozen=True, slots=True)
class Context:
    name: str
    url: str
    certificates: Path | None


def current_context(environ: Mapping[str, str], home: Path) -> Context | None:
    """None for the default one, which has no address of its own."""
    folder = Path(environ.get("DOCKER_CONFIG") or home / ".docker")
    name = environ.get("DOCKER_CONTEXT") or _look_up(folder / "config.json", "currentContext")
    if name in ("", "default"):
        return None
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()
    if not (url := _look_up(folder / "contexts/meta" / digest / "meta.json", "Endpoints", "docker", "Host")):
        raise ConfigError(f"the Docker context {name!r} is not in {folder}: {_WAY_OUT}")
    certificates = folder / "contexts/tls" / digest / "docker"
    return Context(name, url, certificates if certificates.is_dir() else None)


def _look_up(file: Path, *keys: str) -> str:
    try:
        found = json.loads(file.read_text(encoding="utf-8-sig").strip() or "{}")
        for key in keys:
            found = found.get(key) or {}
    except (FileNotFoundError, NotADirectoryError, PermissionError):  # as the docker command does
        return ""
    except (OSError, ValueError, AttributeError, RecursionError):
        raise ConfigError(
            f"cannot read {file} as Docker's settings: mend it, or set container.host"
        ) from None
    return found if isinstance(found, str) else ""

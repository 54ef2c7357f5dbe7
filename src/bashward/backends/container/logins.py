"""The user's login to an image's registry, from where `docker login` and `podman login` keep it.

It goes to the engine with the one pull that needs it, and never into a container.
"""

import asyncio
import base64
import json
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bashward.errors import SandboxError

_HUB = "docker.io"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
_HUB_SERVER = "https://index.docker.io/v1/"
_HELPER_SECONDS = 60
_ANONYMOUS = "credentials not found"


async def registry_auth(image: str, environment: Mapping[str, str], home: Path) -> dict[str, str]:
    """The header for pulling `image`; none if the user has not logged in there."""
    repository = full_name(image)
    registry = repository.partition("/")[0]
    server = _HUB_SERVER if registry == _HUB else registry
    for file in _files(environment, home):
        try:
            settings = json.loads(file.read_text("utf-8-sig").strip() or "{}")
            helper = (settings.get("credHelpers") or {}).get(server) or settings.get("credsStore")
            login = await _ask_helper(helper, server, environment) if helper else None
            login = login or _stored(settings.get("auths") or {}, repository)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, ValueError, AttributeError, TypeError) as error:
            # Only the kind of fault is named, since its text may quote a password.
            cause = getattr(error, "strerror", None) or f"it is malformed ({type(error).__name__})"
            raise SandboxError(f"cannot read the registry logins in {file}: {cause}") from None
        if login:
            text = json.dumps({**login, "serveraddress": server})
            return {"X-Registry-Auth": base64.urlsafe_b64encode(text.encode()).decode()}
    return {}


def full_name(image: str) -> str:
    """The registry and the repository, without a tag or digest."""
    name = re.sub(r":[^/]*$", "", image.partition("@")[0])
    first, slash, _ = name.partition("/")
    if not (slash and (first == "localhost" or re.search("[.:]", first))):
        name = f"{_HUB}/{name}"
    return _canonical(name)


def _canonical(name: str) -> str:
    registry, slash, rest = name.partition("/")
    return (_HUB if registry in _HUB_ALIASES else registry) + slash + rest


def _files(environment: Mapping[str, str], home: Path) -> Iterator[Path]:
    if named := environment.get("REGISTRY_AUTH_FILE"):
        yield Path(named)
    yield Path(environment.get("DOCKER_CONFIG") or home / ".docker", "config.json")
    if runtime := environment.get("XDG_RUNTIME_DIR"):
        yield Path(runtime, "containers/auth.json")
    yield Path(environment.get("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json")


def _stored(entries: Mapping[str, Any], repository: str) -> dict[str, str] | None:
    """Docker's keys may be URLs, and Podman's may name a part of a registry. The longest match wins."""
    scopes = {_canonical(key.split("/")[2] if "://" in key else key): each for key, each in entries.items()}
    for scope in sorted(scopes, key=len, reverse=True):
        entry = scopes[scope]
        if f"{repository}/".startswith(f"{scope.rstrip('/')}/"):
            name, _, password = base64.b64decode(entry.get("auth", "")).decode().partition(":")
            login = {
                "username": name or entry.get("username"),
                "password": password or entry.get("password"),
                "identitytoken": entry.get("identitytoken"),
            }
            if login["password"] or login["identitytoken"]:
                return {key: value for key, value in login.items() if value}
    return None


async def _ask_helper(name: str, server: str, environment: Mapping[str, str]) -> dict[str, str] | None:
    program = f"docker-credential-{name}"
    if "/" in name or not (path := shutil.which(program, path=environment.get("PATH"))):
        raise SandboxError(f"your registry logins are kept by {program}, which is not on PATH")
    pipe = asyncio.subprocess.PIPE
    helper = await asyncio.create_subprocess_exec(
        path, "get", stdin=pipe, stdout=pipe, stderr=pipe, env=dict(environment)
    )
    try:
        printed, errors = await asyncio.wait_for(helper.communicate(server.encode()), _HELPER_SECONDS)
    except TimeoutError:
        raise SandboxError(f"{program} did not answer within {_HELPER_SECONDS} s") from None
    finally:
        if helper.returncode is None:
            helper.kill()
            await helper.wait()
    if helper.returncode:
        said = " ".join((errors or printed).decode(errors="replace").split())
        if _ANONYMOUS in said:
            return None
        raise SandboxError(f"{program} failed: {said[:300]}")
    answer = json.loads(printed)
    if not (secret := answer.get("Secret")):
        return None
    user = answer.get("Username", "")
    return {"identitytoken": secret} if user == "<token>" else {"username": user, "password": secret}

"""Where the cluster is and who we are, found as kubectl finds them."""

import asyncio
import importlib
import importlib.util
import math
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from bashward.backends.kubernetes.plugin import run_plugin
from bashward.config.kubernetes import KubernetesConfig
from bashward.errors import SandboxError, how_to_install

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FRESH_SECONDS = 60
_EARLY_SECONDS = 2
_PLUGIN_SECONDS = 300  # a person may have to log in


def require_client() -> None:
    if importlib.util.find_spec("kubernetes_asyncio") is None:
        raise SandboxError(f"the kubernetes back end needs an extra: {how_to_install('kubernetes')}")


def kubeconfig_files(settings: KubernetesConfig) -> tuple[Path, ...]:
    """The files to look in. Some may not exist."""
    names = settings.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    return tuple(Path(os.path.expanduser(name)).absolute() for name in names.split(os.pathsep) if name)


class Credentials:
    configuration: "Configuration"
    namespace: str
    """The context's, or the service account's."""
    secret_files: tuple[Path, ...] = ()
    """The keys and tokens that the kubeconfig keeps in files of their own."""

    def __init__(self, settings: KubernetesConfig) -> None:
        self._files = kubeconfig_files(settings)
        self._context = settings.context
        self._named = bool(settings.kubeconfig or settings.context or os.environ.get("KUBECONFIG"))
        self._loaded = 0.0
        self._stale_at = 0.0
        self._identity: list[tuple[str, str]] = []
        self._loading = asyncio.Lock()

    async def load(self) -> None:
        require_client()
        # It takes seconds, during which the loop must serve other shells.
        await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")
        from kubernetes_asyncio import client, config

        present = [file for file in self._files if os.path.exists(file)]
        # kubectl passes over an empty file in the list, where the library would fail.
        files = os.pathsep.join(map(str, list(filter(os.path.getsize, present)) or present))
        if not files and (self._named or "KUBERNETES_SERVICE_HOST" not in os.environ):
            raise SandboxError(
                f"there is no kubeconfig at {' or '.join(map(str, self._files))}; "
                "name one in kubernetes.kubeconfig or KUBECONFIG"
            )
        found = client.Configuration()
        self._stale_at = time.time() + _FRESH_SECONDS
        try:
            if files:
                async with asyncio.timeout(_PLUGIN_SECONDS):
                    await self._load_kubeconfig(files, found)
            else:
                token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
                config.load_incluster_config(found, token_filename=token, cert_filename=authority)
                self.namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
        except Exception as error:  # the loader lets through whatever a malformed file or a plugin leads to
            source = files or "the pod's service account"
            raise SandboxError(f"cannot load credentials from {source}: {_summary(error)}") from None
        self.configuration, self._loaded = found, time.monotonic()

    async def _load_kubeconfig(self, files: str, found: "Configuration") -> None:
        from kubernetes_asyncio.config.kube_config import KubeConfigLoader, KubeConfigMerger

        merger = KubeConfigMerger(files)
        self._survey(merger.config_files)
        merged: Any = merger.config
        loader = KubeConfigLoader(
            merged, self._context, config_base_path=None, config_persister=lambda *_: merger.save_changes()
        )
        context = (loader.current_context or {})["context"]
        self.namespace = context.get("namespace") or "default"
        entry = merged["users"].get_with_name(context.get("user"), safe=True)
        user = entry["user"].value if entry else {}
        self._identity = _impersonation(user)
        if "auth-provider" not in user and (plugin := user.pop("exec", None)):
            cluster = merged["clusters"].get_with_name(context["cluster"])["cluster"]
            self._stale_at = 0
            granted = await run_plugin(
                plugin, Path(entry.path).parent, cluster.value, Path(cluster.path).parent
            )
            user |= granted.entries
            self._stale_at = granted.expires - _EARLY_SECONDS if granted.expires else math.inf
        await loader.load_and_set(found)

    def _survey(self, contents: Mapping[str, Any]) -> None:
        # For kubectl the first file's context wins, and for the library the last's. It is chosen only once,
        # or `kubectl config use-context` would have us send one cluster's token to another.
        current = (content.get("current-context") for content in contents.values())
        self._context = self._context or next(filter(None, current), "")
        if not self._context:
            raise SandboxError("it has no current-context; name one in kubernetes.context")
        self.secret_files = tuple(
            Path(file).parent / name
            for file, content in contents.items()
            for user in content.get("users") or ()
            for name in map((user.get("user") or {}).get, ("client-key", "tokenFile"))
            if name
        )

    async def headers(self, *, refused: bool = False) -> list[tuple[str, str]]:
        """Credentials expire while a shell lives, so they are loaded again when due, and when refused."""
        asked = time.monotonic()
        async with self._loading:
            # Those that waited for another's load take its outcome.
            if asked > self._loaded and (refused or time.time() >= self._stale_at):
                await self.load()
        token = self.configuration.api_key.get("BearerToken")
        return [*([("Authorization", token.strip())] if token else []), *self._identity]


def _impersonation(user: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The library drops these, and calls would then have the rights of the user's own, stronger identity."""
    headers = [("Impersonate-User", user["as"])] if user.get("as") else []
    headers += [("Impersonate-Uid", user["as-uid"])] if user.get("as-uid") else []
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if headers and not user.get("as"):
        raise SandboxError("its user has as-groups, as-uid or as-user-extra without `as`")
    return [(name, str(value)) for name, value in headers]


def _summary(error: Exception) -> str:
    # YAML's own message quotes the line at fault, which may be a key.
    if mark := getattr(error, "problem_mark", None):
        return f"it is not valid YAML, at line {mark.line + 1}"
    if isinstance(error, TimeoutError):
        return f"its credential plugin did not answer within {_PLUGIN_SECONDS} s"
    if isinstance(error, TypeError | AttributeError | LookupError):
        return "it is empty, or is not a kubeconfig"
    # The library names an entry by printing all of it, token included.
    return re.sub(r"/\{.*", "", " ".join(str(error).split()))

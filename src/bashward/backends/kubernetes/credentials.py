"""Where the cluster is and who we are, found as kubectl finds them."""

import asyncio
import importlib
import importlib.util
import os
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

from bashward.config.kubernetes import KubernetesConfig
from bashward.errors import SandboxError, how_to_install

if TYPE_CHECKING:
    from kubernetes_asyncio.client import Configuration

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FRESH_SECONDS = 60
_PLUGIN_SECONDS = 120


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
        # From 3.13 on, Python refuses authorities that lack a key id, which kubectl and older clusters allow.
        found.disable_strict_ssl_verification = True
        try:
            if files:
                self._survey(files)
                async with asyncio.timeout(_PLUGIN_SECONDS):
                    loader = await config.load_kube_config(files, self._context, found)
                self.namespace = (loader.current_context or {})["context"].get("namespace") or "default"
            else:
                token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
                config.load_incluster_config(found, token_filename=token, cert_filename=authority)
                self.namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
        except Exception as error:  # the loader lets through whatever a malformed file or a plugin leads to
            source = files or "the pod's service account"
            raise SandboxError(f"cannot load credentials from {source}: {_summary(error)}") from None
        self.configuration, self._loaded = found, time.monotonic()

    def _survey(self, files: str) -> None:
        from kubernetes_asyncio.config.kube_config import KubeConfigMerger

        contents = KubeConfigMerger(files).config_files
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

    async def headers(self, *, refused: bool = False) -> dict[str, str]:
        """Tokens expire while a shell lives, so they are read again now and then, and when refused."""
        asked = time.monotonic()
        async with self._loading:
            if "BearerToken" in self.configuration.api_key and (
                asked - self._loaded > (0 if refused else _FRESH_SECONDS)
            ):
                await self.load()
        token = self.configuration.api_key.get("BearerToken")
        return {"Authorization": token.strip()} if token else {}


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

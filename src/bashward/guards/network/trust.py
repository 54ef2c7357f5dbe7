"""The certificate authorities that the host trusts, for the proxy's own connections and for commands."""

import contextlib
import re
import ssl
from collections.abc import Iterable, Mapping
from pathlib import Path

from bashward.guards.network.tls import new_context
from bashward.host.workers import file_worker

FILE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "DENO_CERT",
)
_FOLDER_VARIABLES = ("SSL_CERT_DIR", "GIT_SSL_CAPATH")
SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def trust_settings(environ: Mapping[str, str]) -> dict[str, list[Path]]:
    """The host's variables that name certificate authorities, with those of their paths that exist."""
    settings = {}
    for name in (*FILE_VARIABLES, *_FOLDER_VARIABLES):
        value = environ.get(name, "")
        texts = value.split(":") if name == "SSL_CERT_DIR" else [value]
        if present := [path for text in texts if text and (path := Path(text).absolute()).exists()]:
            settings[name] = present
    return settings


def certificates_in(data: bytes) -> list[bytes]:
    """Only those: a PEM file may hold a private key too."""
    return [found.replace(b"\r", b"") + b"\n" for found in _CERTIFICATE.findall(data)]


class Trust:
    """The system's authorities, and those that the host's variables name. Read once, when first needed."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.settings = trust_settings(environ)
        self.paths = tuple(dict.fromkeys(path for paths in self.settings.values() for path in paths))
        self._certificates: list[bytes] | None = None
        self._context: ssl.SSLContext | None = None

    def certificates(self) -> list[bytes]:
        """Blocks."""
        if self._certificates is None:
            built_in = ssl.get_default_verify_paths().openssl_cafile
            self._certificates = _read([*map(Path, (*SYSTEM_BUNDLES, built_in)), *self.paths])
        return self._certificates

    async def context(self) -> ssl.SSLContext:
        return self._context or await file_worker.run(self._load)

    def _load(self) -> ssl.SSLContext:
        if self._context is None:
            context = new_context(server=False)
            for certificate in self.certificates():
                with contextlib.suppress(ssl.SSLError):  # one that is damaged must not spoil the rest
                    context.load_verify_locations(cadata=certificate.decode())
            self._context = context
        return self._context


def _read(paths: Iterable[Path]) -> list[bytes]:
    found: list[bytes] = []
    for path in dict.fromkeys(path.resolve() for path in paths):
        with contextlib.suppress(OSError):
            for file in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path]):
                with contextlib.suppress(OSError):
                    found += certificates_in(file.read_bytes())
    return list(dict.fromkeys(found))

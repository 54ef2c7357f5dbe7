"""The variables and files by which programs in the sandbox find the proxy, and trust it."""

import base64
import contextlib
import hmac
import os
import shutil
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bashward.config import Config
from bashward.config.hosts import HostRule
from bashward.guards.network.credentials import SHORTEST_FOUND, placeholder
from bashward.guards.network.rules import Allowlist
from bashward.guards.network.trust import FILE_VARIABLES

PROGRAMS = "network-bin"
WRAPPED = ("node", "ssh", "scp", "sftp")
BUNDLE = "ca-bundle.crt"
TRUSTSTORE = "truststore.p12"
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")
_FOLDER_VARIABLE = "BASHWARD_NETWORK"
_NODE_SCRIPT = "node_proxy.cjs"
_WGET_SETTINGS, _APT_SETTINGS = "wgetrc", "apt.conf"
_MORE_BUNDLE_VARIABLES = (
    "CONDA_SSL_VERIFY",
    "MAMBA_SSL_VERIFY",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
)
_OPTION_LISTS = ("NODE_OPTIONS", "JAVA_TOOL_OPTIONS")
# Read now: bashward may be installed in the workspace, where a command could change the files later.
_NODE_SOURCE, _WRAPPER = (
    Path(__file__).with_name(name).read_bytes() for name in (_NODE_SCRIPT, "wrapper.bash")
)
# Nobody is there to confirm a host's key. One that the user already knows must still match.
_SSH_CONFIG = b"""Include ~/.ssh/config
Host *
    ProxyCommand bashward-connect %h %p
    StrictHostKeyChecking accept-new
"""


@dataclass(frozen=True, slots=True)
class System:
    """Facts about the system that commands run on: the host's, or an image's."""

    hostname: str
    programs: Sequence[str]
    """The programs of WRAPPED that are installed. Wrapping a missing one would fool `command -v`."""
    roots: Sequence[bytes] | None = None
    """An image's certificate authorities. None if commands see the host's files."""

    @classmethod
    def of_host(cls) -> "System":
        return cls(socket.gethostname(), [name for name in WRAPPED if shutil.which(name)])


def client_files(system: System, entries: Iterable[str]) -> dict[str, bytes]:
    """By relative path. Those in PROGRAMS are executable."""
    files = {f"{PROGRAMS}/{name}": _WRAPPER for name in ("bashward-connect", *system.programs)}
    files[_NODE_SCRIPT] = _NODE_SOURCE
    if "ssh" in system.programs:
        files |= {"ssh_config": _SSH_CONFIG, "known_hosts": b"".join(_known_hosts(entries))}
    return files


def proxy_variables(url: str, folder: str, allowlist: Allowlist) -> dict[str, str]:
    # A loopback name that a rule lists goes to the proxy, which also finds the sandbox's own servers.
    # The sandbox's host name is left out: clients take no_proxy as suffixes, so "dev" would catch "api.dev".
    direct = [host for host in LOOPBACK if not allowlist.names(host)]
    proxies = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(direct)}
    variables = {**proxies, **{name.upper(): value for name, value in proxies.items()}}
    variables["NODE_USE_ENV_PROXY"] = "1"
    add_java_properties(variables, _java_properties(url, allowlist))
    if folder:
        script = _option(f"{folder}/{_NODE_SCRIPT}")
        variables |= {"BASHWARD_PROXY": url, _FOLDER_VARIABLE: folder, "NODE_OPTIONS": f"--require {script}"}
    return variables


def with_bundle(variables: Mapping[str, str], folder: str) -> dict[str, str]:
    names = (*FILE_VARIABLES, *_MORE_BUNDLE_VARIABLES)
    variables = {**variables, **dict.fromkeys(names, f"{folder}/{BUNDLE}")}
    variables |= {"SYSTEM_WGETRC": f"{folder}/{_WGET_SETTINGS}", "APT_CONFIG": f"{folder}/{_APT_SETTINGS}"}
    add_java_properties(variables, {"javax.net.ssl.trustStore": f"{folder}/{TRUSTSTORE}"})
    return variables


def bundle_settings(folder: str) -> dict[str, bytes]:
    """Files that name the bundle in `folder` to programs built on GnuTLS, which read no variable for it."""
    bundle = os.fsencode(f"{folder}/{BUNDLE}")
    return {
        _WGET_SETTINGS: b"ca_certificate = %s\n" % bundle,
        _APT_SETTINGS: b'Acquire::https::CaInfo "%s";\n' % bundle,
    }


def add_java_properties(variables: dict[str, str], properties: Mapping[str, str]) -> None:
    options = [f"-D{name}={_option(value)}" for name, value in properties.items()]
    variables["JAVA_TOOL_OPTIONS"] = " ".join([variables.get("JAVA_TOOL_OPTIONS", ""), *options]).strip()


def keep_network_settings(
    variables: Mapping[str, str], ours: Mapping[str, str], config: Config, host: Mapping[str, str]
) -> dict[str, str]:
    """Repair `variables`, where the user's values have replaced `ours`, so that the proxy still works."""
    mended = dict(variables)
    for name in (credential.env for credential in config.network.credentials):
        # The same value may be part of another variable, such as an index's URL.
        if len(real := host.get(name, "").strip()) >= SHORTEST_FOUND:
            mended = {key: value.replace(real, placeholder(name)) for key, value in mended.items()}
        mended[name] = placeholder(name)
    for name in ours.keys() & _OPTION_LISTS:
        if variables[name] != ours[name]:
            mended[name] = f"{ours[name]} {mended[name]}"
    if folder := ours.get(_FOLDER_VARIABLE):
        # Our bundle has the authorities that the host's variables name.
        for name in {*FILE_VARIABLES} & ours.keys() - config.env.set.keys():
            mended[name] = ours[name]
        mended["PATH"] = ":".join(filter(None, [f"{folder}/{PROGRAMS}", mended.get("PATH")]))
    return mended


def _java_properties(url: str, allowlist: Allowlist) -> dict[str, str]:
    proxy = urlsplit(url)
    settings = {
        f"{scheme}.proxy{part}": str(value)
        for scheme in ("http", "https")
        for part, value in (("Host", proxy.hostname), ("Port", proxy.port))
    }
    if allowlist.opens_loopback:
        settings["http.nonProxyHosts"] = ""  # any other value has all of the loopback added to it
    # Maven 3.9 and later read none of the above unless told to.
    settings["aether.connector.http.useSystemProperties"] = "true"
    return settings


def _option(path: str) -> str:
    return f'"{path}"' if " " in path else path


def _known_hosts(entries: Iterable[str]) -> Iterator[bytes]:
    """The user's known_hosts lines for allowed hosts. The others would reveal where the user logs in."""
    wanted: set[bytes] = set()
    for rule in map(HostRule.parse, entries):
        host = rule.host if isinstance(rule.host, str) else rule.host.network_address
        wanted |= {(f"{host}" if port == 22 else f"[{host}]:{port}").encode() for port in rule.ports or (22,)}
    with contextlib.suppress(OSError, RuntimeError):
        for line in Path("~/.ssh/known_hosts").expanduser().read_bytes().splitlines():
            words = line.split()
            marker = [words.pop(0)] if words and words[0].startswith(b"@") else []
            if len(words) >= 3:
                for name in _matching(words[0], wanted):
                    yield b" ".join([*marker, name, *words[1:3]]) + b"\n"


def _matching(field: bytes, names: set[bytes]) -> set[bytes]:
    if not field.startswith(b"|1|"):
        return names & set(field.split(b","))
    try:
        salt, digest = map(base64.b64decode, field[3:].split(b"|"))
    except ValueError:
        return set()
    return {name for name in names if hmac.digest(salt, name, "sha1") == digest}

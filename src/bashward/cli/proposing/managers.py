"""Asking the user's own package managers where they download from. We keep no list of hosts.

They run outside the workspace, where they would read the project's settings and might run its code.
"""

import contextlib
import html
import json
import os
import re
import socket
import subprocess
import tomllib
import urllib.request
import zipfile
from collections.abc import Iterable
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urljoin, urlsplit

from bashward.cli.proposing.findings import Findings, destination_of, is_private
from bashward.cli.proposing.mirrors import cargo_mirrors, maven_mirrors, without_logins, yarn_mirrors
from bashward.config.hosts import parse_host
from bashward.errors import ConfigError
from bashward.guards.network.rules import Destination, address_kind
from bashward.guards.network.trust import SYSTEM_BUNDLES
from bashward.guards.network.upstream import Routes
from bashward.host.child import find_program
from bashward.host.reading import read_small_file

_PATIENCE_SECONDS = 30
_INDEX_SECONDS = 5
_MOST_PAGE_BYTES = 1 << 20
_LOADS_CODE = ("NODE_OPTIONS", "NODE_PATH", "PYTHONPATH", "PYTHONHOME", "RUBYOPT", "RUBYLIB", "BASH_ENV")
_NO_DOWNLOADS = {
    "GOTOOLCHAIN": "local",
    "COREPACK_ENABLE_NETWORK": "0",
    "npm_config_update_notifier": "false",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
_URL = re.compile(r"https?://[^\s\"'<>,|)]+")

_SCOPE = re.compile(rf"""^"?(@[\w.-]+:registry)"?[ =]+"?({_URL.pattern})""", re.MULTILINE)


class Managers:
    def __init__(self, workspace: Path, findings: Findings) -> None:
        self._workspace = workspace
        self._findings = findings
        self._path = [
            folder
            for folder in os.get_exec_path()
            if os.path.isabs(folder) and not Path(folder).resolve().is_relative_to(workspace)
        ]
        kept = {
            name: value
            for name, value in os.environ.items()
            if name not in _LOADS_CODE and not re.search(f"{re.escape(str(workspace))}(/|:|$)", value)
        }
        self._environment = {**kept, **_NO_DOWNLOADS, "PATH": os.pathsep.join(self._path), "COLUMNS": "1000"}

    def ask(self, names: Iterable[str]) -> None:
        for name in dict.fromkeys(filter(None, names)):
            if not getattr(self, f"_{name}")():
                self._findings.note(f"The project uses {name}, which did not say where it downloads from.")

    def _npm(self) -> bool:
        settings = _json(self._run("npm", "config", "list", "--json"))
        # npm leaves out a URL that has a login.
        listed = _SCOPE.findall(read_small_file(Path.home() / ".npmrc"))
        self._scopes("npm", [*listed, *_SCOPE.findall("\n".join(f"{k}={v}" for k, v in settings.items()))])
        if registry := settings.get("registry"):
            self._found(str(registry), "npm's registry", "npm_config_registry")
        self._authorities(str(settings.get("cafile") or ""), "npm_config_cafile")
        return bool(registry)

    def _pnpm(self) -> bool:
        return self._each(self._run("pnpm", "config", "get", "registry"), "pnpm's registry") | self._npm()

    def _yarn(self) -> bool:
        """Its files are read too, since it is the project that chooses Yarn's version."""
        keys = ("registry", "npmRegistryServer")
        said = any(self._each(self._run("yarn", "config", "get", key), f"yarn's {key}") for key in keys)
        self._scopes("yarn", _SCOPE.findall(read_small_file(Path.home() / ".yarnrc")))
        text, urls = yarn_mirrors(read_small_file(Path.home() / ".yarnrc.yml"))
        return said | self._carry(".yarnrc.yml", text, urls, "yarn's .yarnrc.yml") | self._npm()

    def _scopes(self, manager: str, registries: Iterable[tuple[str, str]]) -> None:
        """npm, pnpm and Yarn 1 all read these from ~/.npmrc."""
        files = self._findings.home_files
        for key, url in registries:
            self._found(url, f"{manager}'s {key}")
            if (line := f"{key}={without_logins(url)}\n") not in files.get(".npmrc", ""):
                files[".npmrc"] = files.get(".npmrc", "") + line

    def _pip(self) -> bool:
        pip = next(
            (words for words in (["pip3"], ["pip"], ["python3", "-Im", "pip"]) if self._find(words[0])),
            ["pip"],
        )
        # Later sections outrank earlier ones.
        listed = re.findall(r"^([\w:]+)\.([\w-]+)='(.*)'$", self._run(*pip, "config", "list"), re.MULTILINE)
        settings = {
            key: value.replace("\\n", " ").strip()
            for wanted in ("global", "install", ":env:")
            for section, key, value in listed
            if section == wanted
        }
        indexes = []
        for key in ("index-url", "extra-index-url"):
            if urls := settings.get(key):
                self._found(urls, f"pip's {key}", f"PIP_{key.upper().replace('-', '_')}")
                indexes += urls.split()
        if trusted := settings.get("trusted-host"):
            self._findings.variables["PIP_TRUSTED_HOST"] = trusted
        if "index-url" not in settings:
            usage = "".join(self._run(*pip, "install", "--help").split())
            if default := re.search(r"--index-url<url>[^(]*\(default(https?://[^)]+)\)", usage):
                self._found(default[1], "pip's default index")
                indexes.append(default[1])
        self._uv()
        self._authorities(settings.get("cert", ""), "PIP_CERT")
        for index in indexes:
            self._follow_index(index)
        return bool(indexes)

    def _uv(self) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            folder = Path(self._environment.get("XDG_CONFIG_HOME") or Path.home() / ".config")
            settings = tomllib.loads((folder / "uv/uv.toml").read_text(encoding="utf-8-sig"))
            for index in [{"url": settings.get("index-url"), "default": True}, *settings.get("index", ())]:
                if url := index.get("url"):
                    self._found(
                        str(url), "uv.toml", "UV_DEFAULT_INDEX" if index.get("default") else "UV_INDEX"
                    )
        for variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_INDEX", "UV_EXTRA_INDEX_URL"):
            if urls := self._environment.get(variable):
                self._found(urls, f"${variable}", variable)

    def _authorities(self, path: str, variable: str) -> None:
        if path and path not in SYSTEM_BUNDLES and variable not in self._environment:
            self._findings.note(
                f"Export {variable}={path} for bashward, so that commands trust your mirror too."
            )

    def _follow_index(self, index: str) -> None:
        """An index may keep its files on another host, which only its pages tell."""
        if destination_of(index := without_logins(index)) is None:
            return
        try:
            page = f"{index.rstrip('/')}/pip/"
            with urllib.request.urlopen(page, timeout=_INDEX_SECONDS) as answer:
                page, text = answer.url, answer.read(_MOST_PAGE_BYTES).decode(errors="replace")
            links = re.findall(r'href="([^"#]+\.(?:whl|tar\.gz))', text)
            urls = [page, *(urljoin(page, html.unescape(link)) for link in links)]
        except (OSError, ValueError, HTTPException):
            self._findings.note(f"{urlsplit(index).hostname} did not say where it keeps its files.")
            return
        for url in {destination_of(url): url for url in urls}.values():
            if destination_of(url) != destination_of(index):
                self._found(url, f"where {urlsplit(index).hostname} keeps its files")

    def _go(self) -> bool:
        settings = _json(self._run("go", "env", "-json", "GOPROXY", "GOSUMDB", "GOPRIVATE"))
        if proxies := str(settings.get("GOPROXY", "")):
            self._found(proxies, "go's GOPROXY", "GOPROXY")
        if (checksums := str(settings.get("GOSUMDB", "")).split()) and checksums != ["off"]:
            self._found(
                checksums[1] if checksums[1:] else f"https://{checksums[0].split('+')[0]}", "go's GOSUMDB"
            )
        if private := settings.get("GOPRIVATE"):
            self._findings.variables["GOPRIVATE"] = str(private)
        return bool(proxies)

    def _gem(self) -> bool:
        return self._each(self._run("gem", "sources", "--list"), "gem's sources")

    def _cargo(self) -> bool:
        """Cargo has no stable way to be asked, but its settings and its cache of indexes tell."""
        home = Path(self._environment.get("CARGO_HOME") or Path.home() / ".cargo")
        said = False
        # Cargo prefers the older name.
        for file in filter(os.path.isfile, (home / "config", home / "config.toml")):
            try:
                text, urls = cargo_mirrors(tomllib.loads(file.read_text(encoding="utf-8-sig")))
            except (OSError, ValueError, AttributeError, TypeError):
                self._findings.note(f"{file} could not be read as cargo's settings.")
            else:
                said = self._carry(".cargo/config.toml", text, urls, f"cargo's {file.name}")
            break
        for file in sorted(home.glob("registry/index/*-*/config.json")):
            with contextlib.suppress(OSError, ValueError):
                index = f"https://{file.parent.name.rpartition('-')[0]}"
                said |= self._each(f"{index} {_json(file.read_text()).get('dl')}", "cargo's cache of indexes")
        return said

    def _mvn(self) -> bool:
        """Maven would download plug-ins to answer, so this reads its settings and its built-in POM."""
        said = False
        if os.path.isfile(file := Path.home() / ".m2/settings.xml"):
            try:
                text, urls = maven_mirrors(file.read_bytes())
            except (OSError, SyntaxError, ValueError):
                self._findings.note(f"{file} could not be read as Maven's settings.")
            else:
                said = self._carry(".m2/settings.xml", text, urls, "Maven's settings.xml")
                if re.search(r"<mirrorOf>(?:[^<]*,)? *(?:central|(?:external:)?\*)[ ,<]", text):
                    return said
        if program := self._find("mvn"):
            for jar in Path(program).resolve().parent.parent.glob("lib/maven-model-builder*.jar"):
                with (
                    contextlib.suppress(OSError, KeyError, zipfile.BadZipFile),
                    zipfile.ZipFile(jar) as archive,
                ):
                    text = archive.read("org/apache/maven/model/pom-4.0.0.xml").decode()
                    return self._each(
                        " ".join(re.findall("<url>(.*?)</url>", text)), "Maven's default repository"
                    )
        return said

    def _carry(self, name: str, text: str, urls: list[str], source: str) -> bool:
        if said := self._each(" ".join(urls), source):
            self._findings.home_files[name] = text
        return said

    def _each(self, text: str, source: str) -> bool:
        self._found(text, source)
        return _URL.search(text) is not None

    def _found(self, text: str, source: str, variable: str = "") -> None:
        bare = without_logins(text)
        for destination in filter(None, map(destination_of, _URL.findall(bare))):
            self._findings.add_destination(destination, source, trusted=True)
            for address in _private_addresses(destination):
                self._findings.add_destination(address, f"the address of {destination.host}", trusted=True)
        if bare != text:
            self._findings.note(f"The login in {source} is left out: see network.credentials.")
        if variable:
            self._findings.variables[variable] = bare

    def _find(self, name: str) -> str | None:
        return find_program(name, [self._workspace], self._path)

    def _run(self, name: str, *arguments: str) -> str:
        if (program := self._find(name)) is None:
            return ""
        try:
            done = subprocess.run(
                [program, *arguments],
                cwd="/",
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PATIENCE_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired):
            return ""
        return "" if done.returncode else done.stdout.decode(errors="replace")


def _private_addresses(destination: Destination) -> list[Destination]:
    """A company's mirror usually has a private address, which `network.allow` must list beside its name."""
    try:
        if (
            not isinstance(destination.host, str)
            or is_private(destination)
            or Routes(os.environ).upstream(destination, tunnel=True)
        ):
            return []
        found = socket.getaddrinfo(destination.host, None, type=socket.SOCK_STREAM)
        hosts = dict.fromkeys(parse_host(str(entry[4][0])) for entry in found)
    except (OSError, ValueError, ConfigError):
        return []
    return [
        Destination(host, destination.port)
        for host in hosts
        if not isinstance(host, str) and address_kind(host) in ("private", "loopback")
    ]


def _json(text: str) -> dict[str, object]:
    try:
        value = json.loads(text)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}

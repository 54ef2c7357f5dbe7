"""Which of the host's paths commands may use, and how. There are no mounts, so each keeps its place."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from bashward.backends.landlock.ruleset import READ, USE, USE_AND_ADD, WRITE
from bashward.backends.local.toolchain_folders import BESIDE_CACHES, credentials_in, find_toolchains
from bashward.backends.local.toolchains import SYSTEM_FOLDERS
from bashward.errors import ConfigError
from bashward.guards.caches import Cache, copy_cache, find_caches, link_in_home
from bashward.guards.devices import find_devices
from bashward.guards.explain import find_unshared
from bashward.guards.mounts.plan import Shares, inside, trace
from bashward.host.folder import IN_MEMORY, base_folder
from bashward.sandbox.protocol import SandboxSpec

_LEADS_OUT = re.compile(r"(?<![\w.~/-])(?:\.\.)?/[^\s:'\"`\u2018\u2019]+")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx")
# Runtimes size their pools and heaps by these.
_KERNEL_FACTS = ("/proc", "/sys/fs/cgroup", "/sys/kernel/mm")


@dataclass(frozen=True, slots=True)
class View:
    shares: Shares
    toolchains: tuple[Path, ...]
    grants: dict[Path, int]
    withheld: tuple[Path, ...]
    caches: tuple[Cache, ...]

    @property
    def writable(self) -> list[Path]:
        return [path for path, rights in self.grants.items() if rights == WRITE]

    def unshared(self, path: Path) -> Path | None:
        return find_unshared(path, list(self.grants), ())

    def denies_path_in(self, output: str) -> bool:
        """Whether a "Permission denied" names an unwritable place. Otherwise a file's mode caused it."""
        refusals = [line[-1000:] for line in output.splitlines() if "ermission denied" in line][-8:]
        paths = _LEADS_OUT.findall("\n".join(refusals))
        return any(not inside(Path(path), [*self.writable, Path("/proc")]) for path in paths)


def build_view(spec: SandboxSpec, shares: Shares, folder: Path, home: Path, trusted: Iterable[Path]) -> View:
    """`folder` is the sandbox's own. `trusted` are the certificates that commands need."""
    writable = [path for path in shares.writable if path not in shares.readable]
    private = [trace(path)[1] for path in spec.private]
    _refuse_what_rules_cannot_take_back(spec, shares, writable)
    system = [Path(path) for path in SYSTEM_FOLDERS if os.path.isdir(path) and not os.path.islink(path)]
    toolchains = find_toolchains(os.environ, host_home(), system, shares.writable)
    extra = [
        end
        for steps, end in (trace(path.absolute()) for path in trusted)
        if not any(inside(step, shares.writable) for step in (*steps, end))
    ]
    grants = dict.fromkeys([*system, *map(Path, _KERNEL_FACTS), *toolchains.paths, *extra], READ)
    caches = find_caches(spec, shares, folder)
    if stray := next((cache.path for cache in caches if not cache.in_home), None):
        raise ConfigError(
            f"sandbox.caches: the landlock back end puts a copy in the private home, and programs would not "
            f"look there for {stray}: list it in sandbox.read"
        )
    # A cache may name its own files by their full paths, as pre-commit's does.
    cached = [cache.path for cache in caches]
    grants |= dict.fromkeys(cached, READ) | {cache.layer: WRITE for cache in caches}
    grants |= dict.fromkeys([*shares.readable, folder / "shared"], READ)
    grants |= {Path(os.path.realpath(f"/dev/{name}")): USE for name in _DEVICES}
    for device in find_devices(spec.config.sandbox.devices):
        grants |= {Path(device.node): USE} | ({Path("/sys"): READ} if device.is_gpu else {})
    # Semaphores have no other place. It cannot be listed, so other programs' names in it stay unknown.
    grants[Path(os.path.realpath(IN_MEMORY))] = USE_AND_ADD
    grants[folder / "shared/pipes"] = USE
    grants |= dict.fromkeys([*writable, home, (spec.kept or folder) / "tmp", folder / "state"], WRITE)
    readable = [path for path, rights in grants.items() if rights == READ]
    secret = (*private, *toolchains.credentials, *credentials_in(cached, BESIDE_CACHES))
    withheld = [path for path in secret if inside(path, readable)]
    return View(shares, (*toolchains.paths, *extra), grants, tuple(withheld), tuple(caches))


def host_home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def link_toolchains(view: View, home: Path) -> None:
    """Version managers look for themselves under $HOME. `home` is new, so it has no links of a command's."""
    for path in view.toolchains:
        if path.is_relative_to(host_home()) and not inside(path.parent, view.toolchains):
            link = home / path.relative_to(host_home())
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)


def copy_caches(view: View, home: Path, owner: tuple[int, int] | None) -> None:
    """No command may be running."""
    # In a kept home, links to an earlier tool's copies would block the places where programs keep caches.
    record = home.with_name(f"{home.name}.links")
    for place in json.loads(record.read_bytes() or "[]") if record.exists() else ():
        if (link := home.resolve() / place).is_symlink() and link.parent == link.parent.resolve():
            link.unlink()
    links: dict[Path, Path] = {}
    for cache in view.caches:
        copy_cache(cache.path, cache.layer, owner, view.withheld)
        links |= {place: cache.layer / end.relative_to(cache.path) for place, end in cache.in_home.items()}
    record.write_text(json.dumps(list(map(str, links))))
    link_in_home(home, links, owner)


def refuse_own_files(spec: SandboxSpec, writable: list[Path]) -> None:
    for path in spec.private:
        steps, end = trace(path)
        if holder := next((top for top in writable for at in (*steps, end) if inside(at, [top])), None):
            raise ConfigError(
                f"{path} is bashward's own, and the landlock back end cannot hide a file inside {holder}, "
                "which commands can write: move it out of there"
            )


def _refuse_what_rules_cannot_take_back(spec: SandboxSpec, shares: Shares, writable: list[Path]) -> None:
    refuse_own_files(spec, writable)
    if holder := next((top for top in (*writable, *shares.readable) if inside(base_folder(), [top])), None):
        raise ConfigError(
            f"{holder} holds the folders of all your sandboxes, which the landlock back end cannot hide: "
            "share less, or set TMPDIR to another place"
        )
    for path in shares.readable:
        if inside(path, writable):
            raise ConfigError(
                f"sandbox.read: the landlock back end cannot make {path} read-only, since it lies in a "
                "folder that commands can write"
            )

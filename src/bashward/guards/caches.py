"""`sandbox.caches`: folders of the host that commands read and write, while the host's copy never changes.

The host runs what its caches hold, so a command that could write to one could run code outside the sandbox.
"""

import contextlib
import hashlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from bashward.errors import ConfigError, SandboxError
from bashward.guards.git.folder import Folder, Owner
from bashward.guards.mounts.plan import Shares, inside, trace
from bashward.host.child import SYSTEM_PATH
from bashward.host.folder import base_folder, remove_tree
from bashward.sandbox.protocol import SandboxSpec

_VANISHED = ("No such file or directory", "replaced while being copied")


@dataclass(frozen=True, slots=True)
class KnownCache:
    usual: str
    """Its place in a home, where a program with no settings looks."""
    moved_to: tuple[str, ...]
    """Other places, each as VARIABLE or VARIABLE/path. The first whose variable is set counts."""
    used_by: str
    """The names of the files in a project that call for it."""
    missed: tuple[str, ...]
    """What its program prints when it lacks something and cannot download it."""

    def on_host(self) -> Path:
        for variable, _, rest in (place.partition("/") for place in self.moved_to):
            if os.path.isabs(top := os.environ.get(variable, "").partition(":")[0]):
                return Path(top, rest)
        return Path(os.path.expanduser("~"), self.usual)


_CARGO_MISSED = ("as a dependency of package", "using offline mode", "but --offline was specified")
KNOWN = (
    KnownCache("go/pkg/mod", ("GOMODCACHE", "GOPATH/pkg/mod"), "go.mod",
               ("/@v/", "module lookup disabled by GOPROXY")),
    KnownCache(".cache/pre-commit", ("PRE_COMMIT_HOME", "XDG_CACHE_HOME/pre-commit"),
               ".pre-commit-config.yaml", ("/pre-commit.log",)),
    KnownCache(".cargo/registry", ("CARGO_HOME/registry",), "Cargo.toml", _CARGO_MISSED),
    KnownCache(".cargo/git", ("CARGO_HOME/git",), "Cargo.toml", _CARGO_MISSED),
    KnownCache(".m2/repository", (), "pom.xml", ("could not be resolved", "Could not transfer artifact")),
    KnownCache(".gradle/caches", ("GRADLE_USER_HOME/caches",), "*.gradle *.gradle.kts",
               ("Could not resolve all", "No cached version")),
    KnownCache(".gradle/wrapper", ("GRADLE_USER_HOME/wrapper",), "gradle-wrapper.properties",
               ("org.gradle.wrapper.Download",)),
    KnownCache(".npm/_cacache", ("npm_config_cache/_cacache",), "package.json",
               ("ENOTCACHED", "code EAI_AGAIN", "code ENOTFOUND")),
    KnownCache(".cache/uv", ("UV_CACHE_DIR", "XDG_CACHE_HOME/uv"), "uv.lock",
               ("Failed to fetch: `", "network was disabled", "Network connectivity is disabled")),
    KnownCache(".cache/node/corepack", ("COREPACK_HOME", "XDG_CACHE_HOME/node/corepack"),
               "pnpm-lock.yaml yarn.lock", ("corepack#troubleshooting",)),
)  # fmt: skip


@dataclass(frozen=True, slots=True)
class Cache:
    path: Path
    """Resolved."""
    layer: Path
    """A folder of the sandbox's own, for what commands write."""
    in_home: dict[Path, Path]
    """The places where programs look for it, relative to a home, and the part of `path` that each means."""


def find_caches(spec: SandboxSpec, shares: Shares, folder: Path) -> list[Cache]:
    """`folder` is the sandbox's own. Raises ConfigError."""
    home = Path(os.path.expanduser("~"))
    named = {spec.workspace / os.path.expanduser(text): text for text in spec.config.sandbox.caches}
    ends = {}
    for path, text in named.items():
        steps, end = trace(path)
        if not os.path.isdir(end):
            raise ConfigError(f"sandbox.caches: {text!r} is not a folder")
        if any(inside(step, shares.writable) for step in (*steps, end)):
            raise ConfigError(f"sandbox.caches: {text!r} lies in a folder whose changes reach the host")
        own = [trace(each)[1] for each in (*spec.private, base_folder())]
        if inside(end, own) or any(inside(each, [end]) for each in (*own, *shares.writable, trace(home)[1])):
            raise ConfigError(
                f"sandbox.caches: {text!r} overlaps your home, a writable share or bashward's own files: "
                "name the cache itself"
            )
        ends[path] = end
    outermost = sorted({end for end in ends.values() if not inside(end.parent, ends.values())})
    places = {Path(known.usual): trace(known.on_host())[1] for known in KNOWN} if ends else {}
    places |= {path.relative_to(home): end for path, end in ends.items() if inside(path, [home])}
    return [
        Cache(
            top,
            folder / f"cache-{hashlib.sha256(bytes(top)).hexdigest()[:12]}",
            {place: end for place, end in places.items() if inside(end, [top]) and ".." not in place.parts},
        )
        for top in outermost
    ]


def copy_cache(cache: Path, copy: Path, owner: Owner | None, secrets: Iterable[Path] = ()) -> None:
    """For where no overlay can be mounted. The copy is made once, while no command runs. Blocks."""
    if (done := copy.with_name(f"{copy.name}.copied")).exists():
        return
    remove_tree(copy)  # `cp` would write through a link that a command has left in an overlay's layer
    argv = ["cp", "-RPT", "--preserve=mode,timestamps,links", "--reflink=auto", "--", str(cache), str(copy)]
    ended = subprocess.run(argv, env={"PATH": SYSTEM_PATH}, stdin=subprocess.DEVNULL, capture_output=True)
    # The user's own programs may be removing files from the cache meanwhile.
    complaints = ended.stderr.decode(errors="replace").splitlines() or ["cp was killed"]
    if ended.returncode and (said := [line for line in complaints if not line.endswith(_VANISHED)]):
        remove_tree(copy)
        raise SandboxError(f"sandbox.caches: {cache} could not be copied: {said[0]}")
    for secret in secrets:
        if inside(secret, [cache]) and os.path.lexists(copied := copy / secret.relative_to(cache)):
            remove_tree(copied)
    with contextlib.closing(Folder(copy)) as tree:
        tree.give_to(owner)
    done.touch()


def link_in_home(home: Path, links: dict[Path, Path], owner: Owner | None) -> None:
    """Link places in the private `home` to the caches. A folder that commands have filled is kept."""
    with contextlib.closing(Folder(home, owner)) as tree:
        for place, target in sorted(links.items()):
            with contextlib.suppress(OSError):
                tree.symlink(str(place), str(target))


def missed_caches(tail: str, spec: SandboxSpec) -> Iterator[Path]:
    """The host's caches that a program would have used, going by its complaint."""
    settings = spec.config.sandbox
    for known in KNOWN:
        if any(phrase in tail for phrase in known.missed) and os.path.isdir(path := known.on_host()):
            texts = (*settings.caches, *settings.write, *settings.read)
            shared = [trace(spec.workspace / os.path.expanduser(text))[1] for text in (".", *texts)]
            if not inside(trace(path)[1], shared):
                yield path

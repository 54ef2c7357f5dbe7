"""The file system that commands see: it starts empty, and each mount adds to it."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bashward.backends.bubblewrap.user_installs import HOSTS_LOCAL, copy_shims, is_installed_to, link_into
from bashward.backends.local.toolchain_folders import BESIDE_CACHES, credentials_in, find_toolchains
from bashward.backends.local.toolchains import SYSTEM_FOLDERS
from bashward.guards.caches import Cache, link_in_home
from bashward.guards.devices import Device
from bashward.guards.explain import find_unshared
from bashward.guards.mounts.plan import ProtectedPath, Shares, inside, leading_folder, trace
from bashward.host.folder import SHARED, publish

_SPARE_HOME = Path("/run/home")
# Servers are built to keep their sockets and locks in these, and their clients to look there.
_SCRATCH_LINKS = {
    Path("/var/tmp"): "../tmp",
    Path("/var/run"): "../run",
    **{Path("/run", name): "../tmp" for name in ("postgresql", "mysqld", "lock")},
}


@dataclass(frozen=True, slots=True)
class Bind:
    source: Path
    target: Path
    writable: bool
    origin: Literal["system", "user", "cache", "ours", "device"]
    """Whose files they are, which decides how root hands them to a user without privileges."""


@dataclass(frozen=True, slots=True)
class View:
    binds: tuple[Bind, ...]
    links: Mapping[Path, str]
    home: Path
    shares: Shares
    """Everything of the host's that can be seen, system folders and toolchains included."""
    credentials: tuple[Path, ...]
    leading: Path | None
    """A read-only folder in the private /tmp or home, which only leads to the workspace."""
    shims: tuple[Bind, ...]
    """Those of `binds` that are copies of their targets."""
    caches: tuple[Cache, ...] = ()

    @property
    def read_only(self) -> str:
        places = ", ".join(dict.fromkeys([*map(str, self.shares.writable), "/tmp", str(self.home)]))
        leading = f"; {self.leading} only leads to the workspace" if self.leading else ""
        return f"the sandbox is read-only outside {places}{leading} (sandbox.write)"

    @property
    def private_home(self) -> Path | None:
        """On the host."""
        return next((b.source for b in self.binds if (b.target, b.origin) == (self.home, "ours")), None)

    def unshared(self, path: Path) -> Path | None:
        ours = [(bind.source, bind.target) for bind in self.binds if bind.origin == "ours"]
        return find_unshared(path, [*self.shares.writable, *self.shares.readable, *self.links], ours)


def host_home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def build_view(
    shares: Shares,
    folder: Path,
    trusted: Iterable[Path],
    kept_home: Path | None,
    guarded: Sequence[Path],
    kept: Path | None = None,
    devices: Sequence[Device] = (),
    caches: Sequence[Cache] = (),
) -> View:
    """`folder` is the sandbox's own on the host. `trusted` are the certificates that commands need.

    `guarded` are paths that may need a mask, and so must not be shown in a second place.
    """
    links = [*shares.links, *(Path(path) for path in SYSTEM_FOLDERS if os.path.islink(path))]
    system = [Path(path) for path in SYSTEM_FOLDERS if os.path.isdir(path) and Path(path) not in links]
    system += [Path("/sys")] if any(device.is_gpu for device in devices) else []
    home = host_home()
    toolchains = find_toolchains(os.environ, home, system, shares.writable)
    links += toolchains.links
    readable = [*shares.readable, *(path for path in toolchains.paths if not inside(path, shares.readable))]
    for path in (Path("/etc/resolv.conf"), *trusted):
        steps, end = trace(path.absolute())
        if os.path.exists(end) and not any(inside(step, shares.writable) for step in (*steps, end)):
            links += filter(os.path.islink, steps)
            readable += [] if inside(end, [*system, *readable]) else [end]
    links += filter(os.path.islink, trace(Path(os.path.expanduser("~")).absolute())[0])
    cached = [cache.path for cache in caches]
    readable = [path for path in readable if not inside(path, cached)]
    system = [path for path in system if not inside(path, [*shares.writable, *readable, *cached])]

    binds = [Bind(path, path, False, "system") for path in system]
    binds.append(Bind((kept or folder) / "tmp", Path("/tmp"), True, "ours"))
    binds.append(Bind(folder / "shared", SHARED, False, "ours"))
    if not inside(home, shares.writable):
        # Home keeps its path, since that is where toolchains look for themselves.
        if inside(home, [*system, *readable, Path("/dev"), Path("/proc")]) or inside(Path("/tmp"), [home]):
            home = _SPARE_HOME
        binds.append(Bind(kept_home or (kept or folder) / "home", home, True, "ours"))
    own = [
        path
        for path in toolchains.paths
        if path in readable and not inside(path, [*shares.readable, *shares.writable])
    ]
    moved = [
        path
        for path in own
        if is_installed_to(path, home)
        and not any(
            inside(each, [path])
            for each in (*guarded, *toolchains.credentials, *shares.readable, *shares.writable)
        )
    ]
    binds += [
        Bind(path, HOSTS_LOCAL / path.name if path in moved else path, False, "user") for path in readable
    ]
    managers = [path for path in own if os.path.isdir(path / "shims") and not os.path.islink(path / "shims")]
    shims = [
        Bind(folder / f"shims{str(path).replace('/', '-')[-200:]}", path / "shims", True, "ours")
        for path in managers
    ]
    binds += shims
    for cache in caches:  # an overlay of these two covers both before any command runs
        binds += [
            Bind(cache.layer, cache.path, True, "ours"),
            Bind(cache.path, cache.path / "lower", False, "cache"),
        ]
    binds += [Bind(path, path, True, "user") for path in shares.writable]
    binds += [Bind(Path(device.node), Path(device.path), True, "device") for device in devices]

    visible = Shares(shares.writable, (*system, *readable, *cached))
    targets = {link: os.readlink(link) for link in links} | _SCRATCH_LINKS
    needed = {
        link: target
        for link, target in targets.items()
        if not inside(link, [*visible.writable, *visible.readable])
        and not any(inside(bind.target, [link]) for bind in binds)
    }
    workspace = shares.writable[0]
    around = max((bind for bind in binds if bind.target in workspace.parents), key=_depth, default=None)
    leading = leading_folder(workspace, around.target) if around and around.origin == "ours" else None
    credentials = (*toolchains.credentials, *credentials_in(cached, BESIDE_CACHES))
    return View(tuple(binds), needed, home, visible, credentials, leading, tuple(shims), tuple(caches))


def _depth(bind: Bind) -> int:
    return len(bind.target.parts)


def create_folders(view: View, owner: tuple[int, int] | None) -> None:
    """Make the private folders ready for a start. No command may be running."""
    for bind in view.binds:
        if bind.origin == "ours" and bind.writable:
            bind.source.mkdir(0o700, exist_ok=True)
            bind.source.chmod(0o700)
            if owner:
                os.chown(bind.source, *owner)
    moved = [bind.source for bind in view.binds if bind.target.parent == HOSTS_LOCAL]
    if moved and view.private_home:
        link_into(view.private_home, moved, owner)
    _prepare_mount_points(view, owner)
    for cache in view.caches:
        for name in ("upper", "work"):
            (cache.layer / name).mkdir(exist_ok=True)
            os.chown(cache.layer / name, *(owner or (-1, -1)))
        if view.private_home:
            links = {place: end for place, end in cache.in_home.items() if view.home / place != end}
            link_in_home(view.private_home, links, owner)


def fill_shims(view: View, owner: tuple[int, int] | None) -> None:
    """After `create_folders`, and before any command runs. It need not hold up bubblewrap."""
    for bind in view.shims:
        # Only once, so that no link which a command left in the folder is ever written through.
        if not (mark := bind.source.with_name(f"{bind.source.name}.filled")).exists():
            mark.touch()
            copy_shims(bind.target, bind.source, owner)


def passwd_mounts(name: str, uid: int, gid: int, home: Path, shared: Path) -> list[Bind]:
    """Give the user and the group a name, and the user the right home, where the host's /etc does not."""
    binds = []
    for file, entry, columns in (
        ("passwd", [name, "x", str(uid), str(gid), "", str(home), "/bin/bash"], slice(2, 6, 3)),
        ("group", [name, "x", str(gid), ""], slice(2, 3)),
    ):
        with contextlib.suppress(FileNotFoundError):
            lines = Path("/etc", file).read_text(errors="replace").splitlines()
            if not any(line.split(":")[columns] == entry[columns] for line in lines):
                publish(shared / file, os.fsencode("\n".join([":".join(entry), *lines, ""])))
                binds.append(Bind(shared / file, Path(os.path.realpath(f"/etc/{file}")), False, "ours"))
    return binds


def hosts_mounts(shared: Path, allowed: Mapping[str, str]) -> list[Bind]:
    """Make the host name lead to the sandbox's loopback, and the `allowed` names to the proxy's addresses."""
    ours = {**allowed, socket.gethostname().lower(): "127.0.0.1"}
    ours.pop("localhost", None)
    try:
        rows = [
            line.partition("#")[0].split()
            for line in Path("/etc/hosts").read_text(errors="replace").splitlines()
        ]
    except OSError:
        return []
    if all([row[0] for row in rows if name in row[1:]] == [address] for name, address in ours.items()):
        return []
    rows = [[word for word in row if word.lower() not in ours] for row in rows]
    lines = [" ".join(row) for row in rows if len(row) > 1]
    lines += [f"{address} {name}" for name, address in ours.items()]
    publish(shared / "hosts", os.fsencode("\n".join([*lines, ""])))
    return [Bind(shared / "hosts", Path(os.path.realpath("/etc/hosts")), False, "ours")]


def with_protection(
    binds: Sequence[Bind], paths: Iterable[ProtectedPath], mask: Callable[[ProtectedPath], Path]
) -> list[Bind]:
    """`binds`, and a bind for each protected path. None of them may be a link."""
    result = list(binds)
    for protected in paths:
        path, kind = protected.path, protected.kind
        if kind == "hidden":
            result = [bind for bind in result if not inside(bind.target, [path])]
            result.append(Bind(mask(protected), path, False, "ours"))
        elif kind == "mirrored":
            result = [bind for bind in result if bind.target != path]
            result.append(Bind(protected.source or path, path, True, "ours"))
        else:
            result.append(Bind(protected.source or path, path, kind == "pinned", "user"))
    return result


def mount_arguments(binds: Sequence[Bind], view: View, shm_size: int | None) -> list[str]:
    """Outer mounts come first, and of two on one path the later one wins."""
    # Memory that can be written to is memory without a limit, so each of these ends up read-only.
    scaffolding = ["/dev"]
    steps = [
        (Path("/proc"), ["--proc", "/proc"]),
        (Path("/dev"), ["--dev", "/dev"]),
        (Path("/dev/shm"), [*(["--size", str(shm_size)] if shm_size else []), "--tmpfs", "/dev/shm"]),
    ]
    steps += [(link, ["--symlink", target, str(link)]) for link, target in view.links.items()]
    if view.leading:
        steps.append((view.leading, ["--tmpfs", str(view.leading)]))
        scaffolding.append(str(view.leading))
    for bind in binds:
        option = "--dev-bind" if bind.origin == "device" else "--bind" if bind.writable else "--ro-bind"
        steps.append((bind.target, [option, str(bind.source), str(bind.target)]))
    targets = [bind.target for bind in binds]
    if inside(SHARED.parent, targets):  # the host's /run has no place for our folder, and is full of sockets
        steps.append((SHARED.parent, ["--tmpfs", str(SHARED.parent)]))
        scaffolding.append(str(SHARED.parent))
    if Path("/") not in targets:
        scaffolding.append("/")
    steps.sort(key=lambda step: len(step[0].parts))
    return [word for _, words in steps for word in words] + [
        word for path in scaffolding for word in ("--remount-ro", path)
    ]


def _prepare_mount_points(view: View, owner: tuple[int, int] | None) -> None:
    """Clear the way for mounts in /tmp and home. No command may be running.

    An earlier one may have left a link there, which bubblewrap would follow to make folders on the host.
    """
    private = [bind for bind in view.binds if bind.origin == "ours" and bind.writable]
    cleared: set[Path] = set()
    for path in (*(bind.target for bind in view.binds), *view.links):
        holders = [bind for bind in private if bind.target != path and inside(path, [bind.target])]
        if not holders:
            continue
        holder = max(holders, key=_depth)
        here = holder.source
        *folders, last = path.relative_to(holder.target).parts
        for name in folders:
            if (here := here / name) in cleared:
                continue
            cleared.add(here)
            if here.is_symlink() or not here.is_dir():
                here.unlink(missing_ok=True)
                here.mkdir()
            if owner:
                os.chown(here, *owner)
            here.chmod(here.stat().st_mode & 0o777 | 0o700)
        if (here / last).is_symlink() or not (here / last).is_dir():
            (here / last).unlink(missing_ok=True)

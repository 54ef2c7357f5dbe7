"""The file system that commands see: it starts empty, and each mount adds to it."""

import contextlib
import os
import socket
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bashward.host.folder import SHARED, publish
from bashward.local.toolchain_folders import find_toolchains
from bashward.local.toolchains import SYSTEM_FOLDERS
from bashward.workspace.explain import find_unshared
from bashward.workspace.plan import ProtectedPath, Shares, inside, trace

_SPARE_HOME = Path("/run/home")


@dataclass(frozen=True, slots=True)
class Bind:
    source: Path
    target: Path
    writable: bool
    origin: Literal["system", "user", "ours"]
    """Whose files they are, which decides how root hands them to a user without privileges."""


@dataclass(frozen=True, slots=True)
class View:
    binds: tuple[Bind, ...]
    links: Mapping[Path, str]
    home: Path
    shares: Shares
    """Everything of the host's that can be seen, system folders and toolchains included."""
    credentials: tuple[Path, ...]

    @property
    def read_only(self) -> str:
        places = ", ".join(dict.fromkeys([*map(str, self.shares.writable), "/tmp", str(self.home)]))
        return f"the sandbox is read-only outside {places} (sandbox.write)"

    def unshared(self, path: Path) -> Path | None:
        ours = [(bind.source, bind.target) for bind in self.binds if bind.origin == "ours"]
        return find_unshared(path, [*self.shares.writable, *self.shares.readable, *self.links], ours)


def host_home() -> Path:
    return Path(os.path.realpath(os.path.expanduser("~")))


def build_view(shares: Shares, folder: Path, trusted: Iterable[Path]) -> View:
    """`folder` is the sandbox's own on the host. `trusted` are the certificates that commands need."""
    links = [*shares.links, *(Path(path) for path in SYSTEM_FOLDERS if os.path.islink(path))]
    system = [Path(path) for path in SYSTEM_FOLDERS if os.path.isdir(path) and Path(path) not in links]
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
    system = [path for path in system if not inside(path, [*shares.writable, *readable])]

    binds = [Bind(path, path, False, "system") for path in system]
    binds.append(Bind(folder / "tmp", Path("/tmp"), True, "ours"))
    binds.append(Bind(folder / "shared", SHARED, False, "ours"))
    if not inside(home, shares.writable):
        # Home keeps its path, since that is where toolchains look for themselves.
        if inside(home, [*system, *readable, Path("/dev"), Path("/proc")]) or inside(Path("/tmp"), [home]):
            home = _SPARE_HOME
        binds.append(Bind(folder / "home", home, True, "ours"))
    binds += [Bind(path, path, False, "user") for path in readable]
    binds += [Bind(path, path, True, "user") for path in shares.writable]

    visible = Shares(shares.writable, (*system, *readable))
    targets = {link: os.readlink(link) for link in links} | {Path("/var/tmp"): "../tmp"}
    needed = {
        link: target
        for link, target in targets.items()
        if not inside(link, [*visible.writable, *visible.readable])
        and not any(inside(bind.target, [link]) for bind in binds)
    }
    return View(tuple(binds), needed, home, visible, toolchains.credentials)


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


def hosts_mounts(shared: Path) -> list[Bind]:
    """Make the host name lead to the sandbox's loopback. On the host it may need DNS, or another address."""
    name = socket.gethostname().lower()
    try:
        rows = [
            line.partition("#")[0].split()
            for line in Path("/etc/hosts").read_text(errors="replace").splitlines()
        ]
    except OSError:
        return []
    if name == "localhost" or [row[0] for row in rows if name in row[1:]] == ["127.0.0.1"]:
        return []
    rows = [[word for word in row if word.lower() != name] for row in rows]
    lines = [" ".join(row) for row in rows if len(row) > 1]
    publish(shared / "hosts", os.fsencode("\n".join([*lines, f"127.0.0.1 {name}", ""])))
    return [Bind(shared / "hosts", Path(os.path.realpath("/etc/hosts")), False, "ours")]


def with_protection(
    binds: Sequence[Bind], paths: Iterable[ProtectedPath], mask: Callable[[ProtectedPath], Path]
) -> list[Bind]:
    """`binds`, and a bind for each protected path but symbolic links, which bubblewrap would follow."""
    result = list(binds)
    for protected in paths:
        if protected.kind == "hidden":
            result = [bind for bind in result if not inside(bind.target, [protected.path])]
            result.append(Bind(mask(protected), protected.path, False, "ours"))
        elif protected.shape != "link":
            result.append(Bind(protected.path, protected.path, protected.kind == "pinned", "user"))
    return result


def mount_arguments(binds: Sequence[Bind], links: Mapping[Path, str], shm_size: int | None) -> list[str]:
    """Outer mounts come first, and of two on one path the later one wins."""
    # Memory that can be written to is memory without a limit, so each of these ends up read-only.
    scaffolding = ["/dev"]
    steps = [
        (Path("/proc"), ["--proc", "/proc"]),
        (Path("/dev"), ["--dev", "/dev"]),
        (Path("/dev/shm"), [*(["--size", str(shm_size)] if shm_size else []), "--tmpfs", "/dev/shm"]),
    ]
    steps += [(link, ["--symlink", target, str(link)]) for link, target in links.items()]
    for bind in binds:
        steps.append(
            (bind.target, ["--bind" if bind.writable else "--ro-bind", str(bind.source), str(bind.target)])
        )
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


def prepare_mount_points(view: View, owner: tuple[int, int] | None) -> None:
    """Clear the way for mounts in /tmp and home. No command may be running.

    An earlier one may have left a link there, which bubblewrap would follow to make folders on the host.
    """
    private = [bind for bind in view.binds if bind.origin == "ours" and bind.writable]
    for path in (*(bind.target for bind in view.binds), *view.links):
        holders = [bind for bind in private if inside(path.parent, [bind.target])]
        if not holders:
            continue
        holder = max(holders, key=lambda bind: len(bind.target.parts))
        here = holder.source
        *folders, last = path.relative_to(holder.target).parts
        here.chmod(0o700)
        for name in folders:
            here /= name
            if here.is_symlink() or not here.is_dir():
                here.unlink(missing_ok=True)
                here.mkdir()
            if owner:
                os.chown(here, *owner)
            here.chmod(here.stat().st_mode & 0o777 | 0o700)
        if (here / last).is_symlink() or not (here / last).is_dir():
            (here / last).unlink(missing_ok=True)

"""From the host into the sandbox. Links are copied as links and never followed."""

import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from bashward.config import format_size
from bashward.errors import SandboxError
from bashward.files.transfer.helper import MAX_PATH, PIECE, Helper, batches, off_loop
from bashward.files.transfer.rules import Rules, failure, open_folder, resolve
from bashward.sandbox.protocol import Sandbox, SandboxSpec

# Up to this size, bash writes a file sooner than it starts a program to do so.
_SMALL = 48 << 10


@dataclass(frozen=True, slots=True)
class _Entry:
    path: str
    """On the host."""
    name: bytes
    """In the staging folder."""
    found: os.stat_result
    link: bytes = b""


@dataclass(slots=True)
class _Plan:
    is_folder: bool = False
    folders: list[_Entry] = field(default_factory=list)
    files: list[_Entry] = field(default_factory=list)
    links: list[_Entry] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


async def upload(
    sandbox: Sandbox, source: Path, target: str, *, skip: Callable[[Path], bool] = lambda path: False
) -> dict[str, str]:
    """Copy a host file or folder to `target`, which is absolute or relative to the workspace.

    Hidden files and our own never go, nor does a path (relative to `source`) for which `skip` is true.
    Nothing at `target` changes until everything has arrived. Raises SandboxError.
    """
    try:
        if not target or "\0" in target:
            raise SandboxError("the target is empty or holds a NUL")
        plan = await off_loop(_survey, sandbox.spec, source, target, skip)
        if 0 < (limit := sandbox.spec.config.limits.disk) < sum(entry.found.st_size for entry in plan.files):
            raise SandboxError(f"it is larger than limits.disk ({format_size(limit)})")
        async with Helper.running(sandbox) as helper:
            place = os.fsencode(posixpath.join(sandbox.workspace, target))
            await helper.ask("begin", place if plan.is_folder else posixpath.dirname(place))
            await _send(helper, plan)
            await helper.ask("commit")
    except (SandboxError, OSError, ValueError) as error:
        raise failure(f"cannot upload {str(source)!r} to {target!r}", error) from None
    return plan.left_out


def _survey(spec: SandboxSpec, source: Path, target: str, skip: Callable[[Path], bool]) -> _Plan:
    rules, top, plan = Rules(spec), resolve(source, spec.workspace), _Plan()
    parent = open_folder(top.parent, spec.workspace)
    try:
        found = os.stat(top.name or ".", dir_fd=parent, follow_symlinks=False)
    finally:
        os.close(parent)
    if reason := rules.against_reading(top, found) or _unfit(found):
        raise SandboxError(reason)
    if not stat.S_ISDIR(found.st_mode):
        name = posixpath.basename(target)
        if name in ("", ".", ".."):
            raise SandboxError(
                f"the target names a folder; name the file, as in {posixpath.join(target, top.name)!r}"
            )
        plan.files.append(_Entry(str(top), os.fsencode(name), found))
        return plan
    plan.is_folder = True
    pending = [_Entry(str(top), b"", found)]
    while pending:
        for entry in _children(pending.pop(), plan):
            name = os.fsdecode(entry.name)
            if skip(Path(name)):
                continue
            reason = rules.against_reading(Path(entry.path), entry.found) or _unfit(entry.found)
            if reason or len(entry.name) > MAX_PATH:
                plan.left_out[name] = reason or f"its path is longer than {MAX_PATH} bytes"
            elif stat.S_ISDIR(entry.found.st_mode):
                plan.folders.append(entry)
                pending.append(entry)
            else:
                (plan.links if entry.link else plan.files).append(entry)
    # Setting each file's time would take a process each. Their order, which is what make reads, is kept.
    plan.files.sort(key=lambda entry: entry.found.st_mtime_ns)
    return plan


def _unfit(found: os.stat_result) -> str | None:
    if stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
        return None
    return "it is a socket, a pipe or a device"


def _open(entry: _Entry) -> int:
    """Commands may be at work in the source, and may have put a link where the survey saw none."""
    descriptor = os.open(entry.path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    now = os.fstat(descriptor)
    if os.path.samestat(now, entry.found) and stat.S_IFMT(now.st_mode) == stat.S_IFMT(entry.found.st_mode):
        return descriptor
    os.close(descriptor)
    raise OSError(0, "it was replaced while it was being copied")


def _leave_out(plan: _Plan, entry: _Entry, error: OSError) -> None:
    if not (plan.is_folder and entry.name):
        raise error
    plan.left_out[os.fsdecode(entry.name)] = str(error.strerror)


def _children(folder: _Entry, plan: _Plan) -> Iterator[_Entry]:
    try:
        descriptor = _open(folder)
    except OSError as error:
        _leave_out(plan, folder, error)
        return
    try:
        for child in sorted(os.listdir(descriptor)):
            name = posixpath.join(folder.name, os.fsencode(child))
            try:
                found = os.stat(child, dir_fd=descriptor, follow_symlinks=False)
                link = os.readlink(child, dir_fd=descriptor) if stat.S_ISLNK(found.st_mode) else ""
            except OSError as error:
                plan.left_out[os.fsdecode(name)] = str(error.strerror)
                continue
            yield _Entry(os.path.join(folder.path, child), name, found, os.fsencode(link))
    finally:
        os.close(descriptor)


async def _send(helper: Helper, plan: _Plan) -> None:
    for batch in batches(plan.folders):
        await helper.ask("make_folders", *(entry.name for entry in batch))
    waiting = plan.files[::-1]
    while waiting:
        small, large = await off_loop(_read_some, waiting, plan)
        if small:
            await helper.ask("write_files", *small)
        if large:
            await _send_large(helper, large, plan)
    for batch in batches(plan.links):
        await helper.ask("make_links", *(part for entry in batch for part in (entry.name, entry.link)))
    by_mode = defaultdict(list)
    for entry in plan.files:
        if os.fsdecode(entry.name) not in plan.left_out:
            by_mode[entry.found.st_mode & 0o777].append(entry.name)
    for entry in plan.folders:
        by_mode[entry.found.st_mode & 0o777 | 0o700].append(entry.name)  # or it could not be moved
    for mode, names in by_mode.items():
        for some in batches(names):
            await helper.ask("set_mode", b"%o" % mode, *(b"./" + name for name in some))


def _read_some(waiting: list[_Entry], plan: _Plan) -> tuple[list[bytes], _Entry | None]:
    """Names and contents of the next small files, up to one request's worth or the next large file."""
    arguments: list[bytes] = []
    size = 0
    while waiting and size < PIECE // 2 and len(arguments) < 1000:
        entry = waiting.pop()
        if entry.found.st_size > _SMALL:
            return arguments, entry
        try:
            with open(_open(entry), "rb") as file:
                content = file.read(_SMALL + 1)
        except OSError as error:
            _leave_out(plan, entry, error)
            continue
        if len(content) > _SMALL:
            return arguments, entry
        arguments += [entry.name, for_printf(content)]
        size += len(content)
    return arguments, None


def for_printf(content: bytes) -> bytes:
    # A variable cannot hold NUL, and bash marks its own quoting with the other two.
    content = content.replace(b"\\", b"\\\\").replace(b"\0", rb"\x00")
    return content.replace(b"\x01", rb"\x01").replace(b"\x7f", rb"\x7f")


async def _send_large(helper: Helper, entry: _Entry, plan: _Plan) -> None:
    try:
        file: BinaryIO = open(_open(entry), "rb")  # noqa: SIM115
    except OSError as error:
        _leave_out(plan, entry, error)
        return
    with file:
        while True:
            piece = await off_loop(file.read, PIECE)
            await helper.ask("append", entry.name, b"%d" % len(piece), payload=piece)
            if len(piece) < PIECE:
                return

"""Copying a host's file or folder into a sandbox, and what a download shares with that.

In both directions `target` is the name that the copy gets, folders merge, nothing is deleted, and a file
arrives whole or not at all. Each returns what it left out: the path within `source`, and why.
"""

import asyncio
import contextlib
import errno
import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bashward.errors import SandboxError, with_cause
from bashward.files.copying import Copier, off_loop
from bashward.files.databases import files_of, is_database
from bashward.files.entries import stamp_of
from bashward.files.host_tree import HostTree
from bashward.files.ledger import Ledger
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import NEWER, Action, Pulse
from bashward.guards.copy_rules import GIT, HIDDEN, PRIVATE, Rules, against_copying
from bashward.sandbox import Sandbox

_CAUSES = {
    **dict.fromkeys((HIDDEN, PRIVATE, GIT), errno.EACCES),
    **dict.fromkeys(("name the file", "overwrite directory"), errno.EISDIR),
    **dict.fromkeys(("overwrite non-directory", ": File exists"), errno.ENOTDIR),
}


async def upload(sandbox: Sandbox, source: Path, target: str) -> dict[str, str]:
    """Copy a host file or folder to `target`, which is absolute or relative to the workspace.

    Hidden files and our own never go. Nothing at `target` changes until all has arrived. Raises SandboxError.
    """
    loop = asyncio.get_running_loop()
    with explained(f"cannot upload {str(source)!r} to {target!r}"):
        inside = path_inside(sandbox, target)
        return await off_loop(lambda pulse: _upload(sandbox, loop, pulse, source, inside))


def _upload(
    sandbox: Sandbox, loop: asyncio.AbstractEventLoop, pulse: Pulse, source: Path, inside: str
) -> dict[str, str]:
    rules, top = Rules(sandbox.spec), resolve_on_host(source, sandbox.spec.workspace)
    stamp = stamp_of(os.lstat(top))
    if reason := rules.against_reading(top, stamp) or against_copying("", stamp):
        raise SandboxError(reason)
    is_folder = stat.S_ISDIR(stamp[0])
    place, name = (inside, "") if is_folder else posixpath.split(inside)
    if not is_folder and name in ("", ".", ".."):
        example = posixpath.join(inside, top.name)
        raise SandboxError(f"the target names a folder; name the file, as in {example!r}")
    with contextlib.closing(HostTree(top if is_folder else top.parent, strict=True)) as tree:
        copier = Copier(tree, pulse)
        if is_folder:
            copier.walk(
                lambda path, each: rules.against_reading(f"{top}/{path}", each) or against_copying(path, each)
            )
        else:
            copier.stamps[top.name] = stamp
        copier.limit_to(sandbox.spec.config.limits.disk)

        def actions() -> Iterator[Action]:
            for action in copier.actions(copier.stamps):
                yield replace(action, path=name) if name else action
            if copier.left_out and not is_folder:
                raise SandboxError(copier.left_out[top.name])

        with contextlib.closing(SandboxTree(sandbox, loop, pulse=pulse)) as there:
            there.add(place, actions())
            # SQLite would replay the journal of the database that was there before.
            if stale := [
                Action("remove", journal)
                for path in copier.copied
                if is_database(tree, path)
                for journal in files_of(name or path)[1:]
                if journal not in copier.stamps
            ]:
                there.focus(place)
                there.apply(stale)
    ledger, inside = Ledger.of(sandbox), posixpath.normpath(inside)
    for path, version in copier.copied.items():
        suffix = f"/{path}" if is_folder else ""
        ledger.note(f"{top}{suffix}", inside + suffix, sandbox.workspace, version)
    if (top, inside) == (sandbox.spec.workspace, sandbox.workspace):
        ledger.forget(copier.left_out)
    return copier.left_out


def path_inside(sandbox: Sandbox, path: str) -> str:
    if not path or "\0" in path:
        raise SandboxError("the path in the sandbox is empty or holds a NUL")
    return posixpath.join(sandbox.workspace, path)


def resolve_on_host(path: Path, workspace: Path) -> Path:
    """`path` without links. Commands make links in the workspace, so none there may lead out of it."""
    named = Path(os.path.abspath(path.expanduser()))
    real = Path(os.path.realpath(named))
    entered = any(Path(os.path.realpath(parent)).is_relative_to(workspace) for parent in named.parents)
    if entered and not real.is_relative_to(workspace):
        raise SandboxError(
            f"a link leads {str(path)!r} out of the workspace; name {str(real)!r} if you mean it"
        )
    return real


@contextlib.contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn a transfer's failure into a SandboxError that is also the matching OSError, if there is one."""
    try:
        yield
    except (SandboxError, OSError, ValueError) as error:
        if isinstance(error, OSError) and error.strerror:
            raise with_cause(f"{doing}: {error.strerror}", error.errno) from None
        number = next((number for words, number in _CAUSES.items() if words in str(error)), None)
        advice = "; force=True overwrites that" if str(error) == NEWER else ""
        raise with_cause(f"{doing}: {error}{advice}", number) from None

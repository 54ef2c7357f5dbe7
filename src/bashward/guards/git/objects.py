"""Bringing objects and LFS content from a folder that we cannot trust into the user's repository."""

import contextlib
import errno
import hashlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO

from bashward.guards.git.folder import Folder
from bashward.guards.git.layout import ALTERNATES, Role, locate
from bashward.guards.git.refs import all_tips
from bashward.guards.git.settings import BORROWED, quoted
from bashward.guards.mounts.plan import inside
from bashward.host.git import Git, GitError

_MOST_LOOSE = 100
_MOST_TRIED_ALONE = 200
# Faults that old and widely cloned histories have, and that harm nobody.
_TOLERATED = """badDate badDateOverflow badEmail badName badTimezone badFilemode badTagName missingEmail
missingNameBeforeEmail missingSpaceBeforeDate missingSpaceBeforeEmail missingTaggerEntry zeroPaddedDate
zeroPaddedFilemode"""
_STRICT = "--strict=" + ",".join(f"{fault}=ignore" for fault in _TOLERATED.split())


def borrowing(git: Git, *folders: Path | str) -> Git:
    """`git`, able to read more folders of objects."""
    listed = ":".join(quoted(str(folder)) for folder in folders if os.path.isdir(folder))
    return replace(git, variables={**git.variables, "GIT_ALTERNATE_OBJECT_DIRECTORIES": listed})


def missing(git: Git, objects: Collection[str]) -> set[str]:
    rows = git.lines("cat-file", "--batch-check=%(objectname)", stdin=objects) if objects else []
    return {row.split()[0] for row in rows if row.endswith(" missing")}


class Shipment:
    """The objects that commands have made. Every method blocks, and raises GitError or OSError."""

    def __init__(self, source: Git, user: Git, held: Path, *, partial: bool) -> None:
        """`source` has only those objects. `held` has the user's, even those that a gc has since removed."""
        self._alone = replace(source, variables={})
        self._source = borrowing(source, user.folder / "objects", held)
        self._user = user
        # In a partial clone an object may name one that is absent, which the strict check refuses.
        self._checks = [] if partial else [_STRICT]
        self._promised = any((source.folder / "objects/pack").glob("*.promisor"))
        self._types: dict[str, str] = {}
        if os.listdir(source.folder / "objects"):
            rows = self._alone.lines("cat-file", "--batch-all-objects", "--batch-check", "--unordered")
            self._types = {row.split()[0]: row.split()[1] for row in rows}
        if len(self._types) > _MOST_LOOSE:  # `git repack -a` copies all that is borrowed
            self._types = {name: self._types[name] for name in missing(user, self._types)}
        self.commits = {name for name, kind in self._types.items() if kind == "commit"}

    def __contains__(self, name: str) -> bool:
        return name in self._types

    def send(self, needed: Collection[str]) -> None:
        """Send them all, and see to it that the user's repository has the objects `needed`."""
        with contextlib.suppress(GitError):
            if len(self._types) > _MOST_LOOSE or self._promised:
                with self._pack(self._alone, self._types) as pack:
                    self._add(pack)
            elif self._types:
                with self._pack(self._alone, self._types, "--window=0") as pack:
                    self._user.run("unpack-objects", "-q", *self._checks, stdin=pack)
            # A partial clone need not have the blobs of its index. Git checks a ref's commit as it moves.
            if not (self._checks and missing(self._user, set(needed) - self._types.keys())):
                return
        # Either there is rubbish among them, or the user's gc has removed what they build on.
        self.send_history({*needed, *self.commits}, all_tips(self._user))

    def send_history(self, revisions: Collection[str], known: Iterable[str]) -> None:
        """Send all that `revisions` lead to, down to `known`, as a pack, which no running gc will remove."""
        absent = missing(self._source, known := set(known))
        words = ["--revs", "--delta-base-offset", *([] if self._checks else ["--missing=allow-any"])]
        with self._pack(self._source, [*revisions, *(f"^{tip}" for tip in known - absent)], *words) as pack:
            if os.fstat(pack.fileno()).st_size > 44:  # or it is a header and a checksum
                self._add(pack)

    def salvage(self) -> set[str]:
        """Send each commit whose history is sound, and return those."""
        tips, sent = all_tips(self._user) if self.commits else set(), set[str]()
        for group in [self.commits, *({commit} for commit in sorted(self.commits)[:_MOST_TRIED_ALONE])]:
            with contextlib.suppress(GitError):
                if not group <= sent:
                    self.send_history(group, tips | sent)
                    sent |= group
        return sent

    def _pack(self, git: Git, lines: Iterable[str], *words: str) -> IO[bytes]:
        with contextlib.ExitStack() as on_failure:
            pack = on_failure.enter_context(tempfile.TemporaryFile(buffering=0, dir=git.folder))
            listed = "".join(f"{line}\n" for line in lines).encode()
            git.run("pack-objects", "-q", "--stdout", *words, stdin=listed, stdout=pack)
            _check_room(self._user.folder, os.fstat(pack.fileno()).st_size)
            pack.seek(0)
            on_failure.pop_all()
        return pack

    def _add(self, pack: IO[bytes]) -> None:
        self._user.run(
            "index-pack", "--stdin", *(["--promisor"] if self._promised else self._checks), stdin=pack
        )


def dissociate(clone: Folder, repository: str, writable: Sequence[Path]) -> None:
    """Give a clone of a private repository the objects that it borrows from the user's. Blocks.

    They are copies, since commands could write through a hard link.
    """
    lines = os.fsdecode(clone.read(name := repository + ALTERNATES) or b"").splitlines()
    if not (ours := [line for line in lines if line.startswith(f"{BORROWED}/")]):
        return
    for store in (Path(os.path.normpath(line.removeprefix(str(BORROWED)))) for line in ours):
        for top in [top for top in writable if inside(store, [top])][:1]:
            with contextlib.closing(Folder(top)) as source:
                for path in store.glob("*/*"):
                    if locate(inner := f"objects/{path.relative_to(store)}", ()).role is Role.OBJECT:
                        with (
                            contextlib.suppress(FileNotFoundError),
                            source.open(str(path.relative_to(top))) as content,
                        ):
                            clone.write(repository + inner, content, 0o444)
    others = "".join(f"{line}\n" for line in lines if line not in ours)
    clone.write(name, os.fsencode(others)) if others else clone.remove(name)


def store_lfs(content: IO[bytes], name: str, storage: Path) -> None:
    """Put a file into the user's LFS storage, if it is what its name says. Blocks."""
    target = storage / "objects" / name[:2] / name[2:4] / name
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    part = target.with_name(f".bashward-{os.urandom(4).hex()}")
    try:
        with part.open("x+b") as copy:
            shutil.copyfileobj(content, copy)
            copy.seek(0)
            is_sound = hashlib.file_digest(copy, "sha256").hexdigest() == name
        if is_sound:
            part.rename(target)
    finally:
        part.unlink(missing_ok=True)


def _check_room(folder: Path, size: int) -> None:
    """Git leaves behind what it could only half write, so each attempt would fill the user's disk further."""
    disk = os.statvfs(folder)
    free = disk.f_bavail if os.geteuid() else disk.f_bfree
    # A loose object takes a block, and so may its folder. Some file systems report no size at all.
    if disk.f_blocks and free * disk.f_frsize < size + 2 * _MOST_LOOSE * 4096:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))

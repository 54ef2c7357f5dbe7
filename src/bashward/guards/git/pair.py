"""The folders that stand for one of the user's git folders, with its submodules and worktrees."""

import contextlib
import datetime
import fcntl
import functools
import json
import os
import subprocess
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from bashward.guards.git import objects
from bashward.guards.git.folder import Folder, Owner, Store
from bashward.guards.git.harmless import FORMATS, Settings, by_key
from bashward.guards.git.layout import ALTERNATES, Place, Role, locate
from bashward.guards.git.settings import config_text
from bashward.guards.mounts.ownership import BORROWER
from bashward.guards.mounts.plan import inside
from bashward.host import fork
from bashward.host.child import SYSTEM_PATH
from bashward.host.folder import remove_tree
from bashward.host.git import Git, parse_settings
from bashward.host.reading import read_file

EXCLUDED_FROM, EXCLUDED_TO = b"# protected in the sandbox\n", b"# end of what is protected\n"
"""The markers around the lines that only the private `info/exclude` has."""

UNFINISHED = "unfinished"

_MAX_CONFIG_BYTES = 1 << 24
_TURN_SECONDS = 10
_VERSION = 1


class Damaged(Exception):
    """A private repository is in no state that git would leave it in. The message says what is wrong."""


@dataclass(frozen=True, slots=True)
class Terms:
    """All that is needed to carry changes back, even in another process. It is stored as JSON."""

    common: str
    """The user's git folder."""
    tree: str
    """The top of the checkout that commands work in, or empty."""
    worktree: str
    """The record of that checkout, if it is a linked worktree."""
    part: str
    """The one folder of that checkout which commands can see, or empty if they see all of it."""
    writable: list[str]
    seen_as: list[int]
    """The uid and gid that own the user's files as the sandbox sees them; empty if they are the user's."""
    lfs_storage: str
    keep_days: float
    version: int = _VERSION


class Pair:
    """Every method blocks, and raises OSError.

    - `user` is the user's git folder.
    - `private` is mounted over it. Commands write there, so git never runs in it on the host.
    - `base` has the files that both had when they were last in step, and a config of ours.
    - `latest` is like `base`, with the changes of `private` that are crossing.
    - `held` has hard links to the user's objects, in case the user's gc removes one that a command builds on.
    """

    def __init__(self, private: Path, records: Path, terms: Terms | None = None) -> None:
        """Without `terms`, take over what a dead process left."""
        if terms:
            records.mkdir(0o700, parents=True)
            (records / "terms.json").write_text(json.dumps(asdict(terms)))
        self.terms = terms = terms or Terms(**json.loads((records / "terms.json").read_text()))
        if terms.version != _VERSION:
            raise ValueError(f"{records} is of a later version")
        self.records, self.common = records, Path(terms.common)
        tag = f"{records.parent.name}{records.name}"
        same_disk = records.stat().st_dev == self.common.stat().st_dev
        held = records / "held" if same_disk else self.common / "bashward" / f"held-{tag}"
        self.base, self.latest, self.held = Store(records / "base"), Store(records / "latest"), Store(held)
        self.private = Folder(private, skips=functools.partial(is_checkout, self.common))
        try:
            self.user = Folder(self.common, skips=self._is_skipped)
        except OSError:
            self.private.close()
            raise
        self.user.scrap = f".bashward-{tag}"
        self.repositories = {""}
        """The top, and the git folder of each submodule."""
        self.passing: set[str] = set()
        """The records of worktrees whose files are only in the sandbox."""
        self.unread: set[str] = set()
        """Files of `base` that have changed since git was asked about them."""
        self.news: list[str] = []
        self._told: set[object] = set()
        self.unseen: set[str] = set()
        """The worktrees that commands cannot see, each as its repository and its record."""
        self.private_settings: dict[str, Settings] = {}
        """By config file: what commands have set, and the user's git must not see."""

    def close(self, *, remove: bool) -> None:
        self.private.close()
        self.user.close()
        for path in (self.held.path, self.private.path, self.records) if remove else ():
            remove_tree(path)
        with contextlib.suppress(OSError):
            (self.common / "bashward").rmdir()

    def follow_move(self) -> bool:
        """Go on with the user's git folder where it is now. False if it has been removed."""
        if not self.user.in_place() and (place := self.user.whereabouts()):
            if self.held.path.is_relative_to(self.common):
                self.held.path = place / self.held.path.relative_to(self.common)
            self.common = self.user.path = place
            (self.records / "terms.json").write_text(json.dumps(asdict(self.terms) | {"common": str(place)}))
        return self.user.in_place()

    def tell_once(self, notice: str, version: object = None) -> None:
        if (notice, version) not in self._told:
            self._told.add((notice, version))
            self.news.append(notice)

    def places(self, names: Iterable[str]) -> list[Place]:
        return [locate(name, self.repositories) for name in names]

    def refresh(self, side: Folder) -> set[str]:
        """The files that have changed since the last time, but for locks and scraps."""
        return {place.name for place in self.places(side.refresh()) if place.role is not Role.PASSING}

    @contextlib.contextmanager
    def unfinished(self) -> Iterator[None]:
        """Mark `base` as half written meanwhile, so that nothing is compared with it after a kill."""
        os.makedirs(mark := f"{self.records}/{UNFINISHED}", exist_ok=True)
        yield
        os.rmdir(mark)

    @contextlib.contextmanager
    def one_tool_at_a_time(self, repository: str) -> Iterator[None]:
        """Otherwise two tools could each delete one of the last two refs to a commit, and neither keep it."""
        with contextlib.ExitStack() as stack:
            # Git's own locks still hold, so it is safe to go on without this one.
            with contextlib.suppress(OSError):
                folder = fork.private(lambda: os.open(self.common / repository, os.O_RDONLY | os.O_DIRECTORY))
                stack.callback(fork.close, folder)
                deadline = time.monotonic() + _TURN_SECONDS
                while time.monotonic() < deadline:
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        stack.callback(fcntl.flock, folder, fcntl.LOCK_UN)
                        break
                    time.sleep(0.005)
            yield

    def restore_owner(self) -> None:
        """Give the repository's owner the files that root's git has written there."""
        if os.geteuid() == 0 and (user := self.owners[0])[0] and self.user.may_have_changed():
            argv = ["chown", "-hR", "--from=0", "{}:{}".format(*user), "--", str(self.common)]
            subprocess.run(argv, env={"PATH": SYSTEM_PATH}, stderr=subprocess.DEVNULL, check=False)

    def git(self, side: Folder | Store, repository: str, worktree: str = "") -> Git:
        """Git for one side. Never pass `private`, whose config a command may have written."""
        git = Git(side.path / repository / worktree)
        stores = (f"{top}/{repository}objects" for top in (self.common, self.held.path))
        return git if side is self.user else objects.borrowing(git, *stores)

    def settings(self, name: str) -> Settings:
        """What one of the user's config files says."""
        return by_key(parse_settings(read_file(self.common / name, _MAX_CONFIG_BYTES)))

    def algorithm(self, repository: str) -> str:
        named = self.settings(f"{repository}config").get("extensions.objectformat", [])
        return "sha256" if "sha256" in named else "sha1"

    def lfs_storage(self, repository: str) -> Path:
        *_, named = self.settings(f"{repository}config").get("lfs.storage", [self.terms.lfs_storage])
        return self.common / repository / (named or "lfs")

    @property
    def owners(self) -> tuple[Owner, Owner | None]:
        """The usual owner of the user's files, and their owner in the sandbox if that differs."""
        status, seen_as = self.common.stat(), self.terms.seen_as
        uid, gid = (0 if number == BORROWER else number for number in (status.st_uid, status.st_gid))
        return (uid, gid), (seen_as[0], seen_as[1]) if seen_as else None

    def lasts(self, path: Path) -> bool:
        """Whether what commands write at `path` is on the host."""
        return str(path) == self.terms.tree or inside(path, map(Path, self.terms.writable))

    def checkout_of(self, record: str, folder: Folder) -> Path | None:
        """Where a linked worktree's files are, by the `gitdir` in `folder`."""
        text = os.fsdecode(folder.read(f"{record}gitdir") or b"").rstrip("\r\n")
        if not text or "\0" in text:
            return None
        return Path(os.path.realpath(self.common / record / text)).parent

    def is_unseen(self, place: Place) -> bool:
        """Whether commands cannot see the checkout that `place` belongs to."""
        if place.worktree:
            checkout = self.checkout_of(place.repository + place.worktree, self.user)
            return checkout is not None and not self.lasts(checkout)
        is_main = not place.repository and bool(self.terms.worktree) and (self.common / "index").exists()
        return is_main and not self.lasts(self.common.parent)

    def part_of(self, place: Place) -> str:
        return self.terms.part if (place.repository, place.worktree) == ("", self.terms.worktree) else ""

    def _is_skipped(self, name: str) -> bool:
        """Whether to leave a folder unlisted: a checkout, or a large store that commands only borrow."""
        is_store = name.rpartition("/")[2] in ("lfs", "annex", "bashward") and not _is_of_refs(name)
        return is_store or is_checkout(self.common, name)


def is_checkout(common: Path, name: str) -> bool:
    """Some people keep their checkouts inside a bare repository."""
    return not _is_of_refs(name) and os.path.lexists(common / name / ".git")


def rescue_folder(common: Path, name: str) -> Path:
    """A free path in the user's git folder, for history that no ref can keep."""
    (common / "bashward").mkdir(exist_ok=True)
    return common / "bashward" / f"{name}-{datetime.date.today()}-{os.urandom(3).hex()}"


def recorded_name(place: Place) -> str:
    """Its name in `base` and `latest`, where git must not obey a command's config or alternates."""
    steers = place.role is Role.CONFIG or place.rest == ALTERNATES
    return f"{place.name}.recorded" if steers else place.name


def formats_of(settings: Settings) -> Settings:
    usual = ("sha1", "files")
    return {key: settings[key][-1:] for key in FORMATS if settings.get(key, usual)[-1] not in usual}


def lay_out(folder: Folder | Store, repository: str, formats: Settings) -> None:
    """Make all that git needs of a git folder, but for HEAD."""
    version = {"core.repositoryformatversion": ["1" if formats else "0"]}
    for name in ("objects", "refs"):
        folder.make_folder(repository + name)
    folder.write(f"{repository}config", os.fsencode(config_text((version | formats).items())))


def _is_of_refs(name: str) -> bool:
    return "/refs/" in f"/{name}"

"""Where one sandbox's private repositories lie, and finishing what those of a dead host had left to do."""

import contextlib
import itertools
import json
import secrets
from collections.abc import Callable
from pathlib import Path

from bashward.config import state_directory
from bashward.files.records import Fields, Record
from bashward.guards.git.outbound import Outbound
from bashward.guards.git.pair import Pair
from bashward.guards.git.private import finish
from bashward.guards.git.settings import make_folders
from bashward.guards.git.spare import RECORD, SpareCopy
from bashward.host.folder import remove_tree
from bashward.host.git import GitError

_KIND, _FOLDERS = "repositories", "git"


class Storage:
    """In the state directory, since what cleans up temporary files must not reach it. Every method blocks."""

    def __init__(self, fallback: Path) -> None:
        """`fallback` is for a state directory that cannot be written, and does not outlast a kill."""
        self._record: Record | None = None
        self._numbers = itertools.count()
        try:
            self._record = Record(_KIND, name := secrets.token_hex(6), dict)
            self.path = state_directory() / _FOLDERS / name
            self.path.mkdir(0o700, parents=True)
        except OSError:
            self.path = fallback / f"git{secrets.token_hex(4)}"
            self.path.mkdir(0o700)
        self.private = self.path / "private"
        """All that commands can write here."""
        make_folders(self.path, Path(self.private.name))

    def new_place(self) -> tuple[Path, Path]:
        """An empty folder for commands, and a free path for our records of it."""
        make_folders(self.private, Path(name := str(next(self._numbers))))
        return self.private / name, self.path / name

    def close(self, *, is_done: bool) -> None:
        """Unless it `is_done`, it stays for `recover`."""
        if is_done:
            remove_tree(self.path)
        if self._record:
            self._record.leave(lambda name, fields: is_done)


def recover(is_wanted: Callable[[Path], bool] = lambda git_folder: True) -> dict[Path, str]:
    """Carry back what the commands of dead hosts did. By git folder: what went wrong, or nothing. Blocks.

    Private repositories of which none is wanted wait for their own workspace, whose undo must see them cross.
    """
    outcomes: dict[Path, str] = {}

    def clean_up(name: str, fields: Fields) -> bool:
        home, is_done = state_directory() / _FOLDERS / name, True
        if (folders := _git_folders(home)) and not any(map(is_wanted, folders)):
            return False
        for records in (terms.parent for terms in home.glob("*/terms.json")):
            private = home / "private" / records.name
            try:
                pair = Pair(private, records)
                (outbound := Outbound(pair)).take_over()
                outcomes[pair.common] = finish(outbound)
            except (FileNotFoundError, json.JSONDecodeError):
                # The user's repository may be on a disk that is not mounted now.
                is_done &= not any(any(private.glob(f"**/objects/{each}/*")) for each in ("??", "pack"))
            except (OSError, GitError):
                is_done = False
        for record in home.glob(f"*/{RECORD}"):
            try:
                with contextlib.closing(SpareCopy(record.parent)) as spare:
                    outcomes[spare.common] = " ".join(spare.mend())
            except FileNotFoundError:
                pass
            except (OSError, GitError):
                is_done = False
        if is_done:
            remove_tree(home)
        return is_done

    Record.recover(_KIND, clean_up)
    return outcomes


def _git_folders(home: Path) -> list[Path]:
    """The user's git folders that one sandbox had private repositories for, as far as they still exist."""
    found = []
    for record in home.glob("*/terms.json"):
        with contextlib.suppress(json.JSONDecodeError):  # The kill came while it was written.
            found.append(Path(json.loads(record.read_text())["common"]))
    return [folder for folder in found if folder.exists()]

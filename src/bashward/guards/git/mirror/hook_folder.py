"""The mirror of an untracked folder that `core.hooksPath` names, such as husky's."""

from collections.abc import Sequence
from pathlib import Path

from bashward.files.repository import Checkout, tracked
from bashward.guards.git.mirror.base import Change, Mirror, Pair, Side
from bashward.guards.git.mirror.tree import Owner


class HookMirror(Mirror):
    """What git comes to track in it is source, and goes to the host. The rest stays in the sandbox."""

    def __init__(
        self, original: Path, copy: Path, owner: Owner | None, checkouts: Sequence[Checkout]
    ) -> None:
        super().__init__(original, copy, owner)
        self._checkouts = checkouts
        self._source: set[str] = set()

    def _review(self, host: Side, copy: Side) -> None:
        names = {self.host.path / name: name for name in copy.files}
        self._source &= host.files.keys()
        self._source.update(names[path] for path in tracked(names))

    def _settle(self, change: Change) -> Pair:
        if change.host is not change.old_host:
            return self._bring_in(change)
        if change.name in self._source and change.name not in self.kept:
            return self._carry_out(change)
        old, new = (file and file.data for file in (change.host, change.copy))
        if change.copy and (new is None or new != old):
            notice = f"changes in {self.host.path} hold in the sandbox alone, unless git tracks them"
            self.tell(f"{notice}: the host's git runs hooks from there (sandbox.protect_git)")
        return change.old_host, change.old_copy

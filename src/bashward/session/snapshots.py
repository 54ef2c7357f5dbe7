"""Taking the state of a session's shell, in a form that is fit to store and to give to another shell."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from bashward.host.threads import compute
from bashward.session.extension import Extension
from bashward.session.references import References
from bashward.session.session import Session
from bashward.shell.state import comparable, in_quotes, read_state, restoring_text

MAX_STATE_BYTES = 16 << 20
_SHORTEST_PLACE = 4
_SHORTEST_TOKEN = 16
_MOST_NAMED = 8


@dataclass(frozen=True, slots=True)
class Snapshot:
    texts: Mapping[str, str]
    """As in ShellState, with references for secrets and for the sandbox's own paths.

    A text is empty if it was too large, or held a secret in another spelling.
    """
    real_directory: str
    jobs: list[str]
    """The `&` jobs that ran when the shell was last asked."""


class ShellSnapshots(Extension):
    """Every method is for the holder of the turn."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._latest: Snapshot | None = None
        self._shell_starts = -1
        """`Shell.starts` when the next three were worked out."""
        self._given: dict[str, str] = {}
        self._references = session.references
        self._hidden: dict[str, str] = {}

    async def take(self) -> Snapshot | None:
        """None if the shell does not answer. After a text that cannot change its state, it is not asked."""
        if self._latest is None or self._may_have_changed(self._latest):
            self._latest = None
            printed = await self._session.shell.print_state(4 * MAX_STATE_BYTES)
            if printed:
                self._follow_new_shell()
                self._latest = await compute(lambda: self._read(printed), len(printed))
        return self._latest

    async def digest(self) -> str:
        """Equal for two shells in which a command would mean the same, in whatever process they run."""
        session, self._latest = self._session, None
        if (snapshot := await self.take()) is None:
            return f"{session.log.shell}-{session.shell.starts}"
        ours = session.sandbox.environment()
        settings = {
            name: self._hide(in_quotes(value)) for name, value in self._given.items() if name not in ours
        }
        texts = {key: comparable(text) for key, text in snapshot.texts.items()}
        facts = json.dumps([texts, settings, snapshot.real_directory], sort_keys=True)
        return hashlib.sha256(facts.encode()).hexdigest()[:32]

    async def restore(self, texts: Mapping[str, str]) -> str | None:
        """Give a new shell the `texts` of a snapshot. Returns a notice if some of them did not take."""
        shell = self._session.shell
        self._follow_new_shell()
        revealed = {key: self._references.reveal(text, in_quotes) for key, text in texts.items()}
        if call := await shell.read(restoring_text({key: text for key, text in revealed.items() if text})):
            call.outline.may_set_errexit = False  # The guard against `set -e` would turn `set -E` off again.
            await shell.run_text(call, _discard)
        now = snapshot.texts if (snapshot := await self.take()) else {}
        # A variable is missing from a snapshot if it is as this shell was given it.
        lost = [
            key
            for key, text in texts.items()
            if not revealed[key] or self._differs(key, text, revealed[key] or "", now)
        ]
        if not lost:
            return None
        place = f"; it is in {shell.directory}" if "directory" in lost else ""
        return f"the shell is a new one, and could not be given the old one's {_listed(lost)}{place}"

    def _differs(self, key: str, hidden: str, revealed: str, now: Mapping[str, str]) -> bool:
        if key not in now:
            name = key.removeprefix("variable ")
            return name == key or not (name in self._given or revealed.endswith("\n"))
        return comparable(now[key]) not in (comparable(hidden), comparable(self._hide(revealed)))

    def _may_have_changed(self, snapshot: Snapshot) -> bool:
        programs, texts = self._session.shell.programs_since_print, snapshot.texts
        if programs is None or "traps" in texts:
            return True
        return any(f"function {name}" in texts or f"alias {name}" in texts for name in programs)

    def _follow_new_shell(self) -> None:
        session = self._session
        if self._shell_starts == session.shell.starts:
            return
        self._shell_starts, self._given, self._hidden = session.shell.starts, session.environment(), {}
        # The paths, addresses and tokens that another sandbox has its own of. A plain word is none of them.
        places = {
            name: value
            for name in session.sandbox.environment()
            if len(value := self._given.get(name, ""))
            >= (_SHORTEST_PLACE if "/" in value else _SHORTEST_TOKEN)
        }
        # Only those that the shell has: under a credential's name it has a stand-in, and must get no more.
        secrets = dict(session.secrets.values.items() & self._given.items())
        places = {"the workspace": session.sandbox.workspace, **places}
        self._references = References(secrets, places, session.secrets.values)

    def _read(self, printed: bytes) -> Snapshot | None:
        if (state := read_state(printed, self._given)) is None:
            return None
        texts, room = dict.fromkeys(state.texts, ""), MAX_STATE_BYTES
        for key, text in sorted(state.texts.items(), key=lambda item: len(item[1])):
            if (room := room - len(text)) >= 0:
                texts[key] = self._hide(text)
        self._hidden = {state.texts[key]: hidden for key, hidden in texts.items() if hidden}
        return Snapshot(texts, self._hide(in_quotes(state.real_directory)), state.jobs)

    def _hide(self, text: str) -> str:
        return self._hidden.get(text) or self._references.hide(text, in_quotes) or ""


def _listed(keys: Iterable[str]) -> str:
    names = [key[:60] for key in keys]
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def _discard(data: bytes) -> None:
    """What bash says of a text that it refuses. The comparison afterwards finds that text."""

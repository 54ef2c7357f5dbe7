"""Who changed a file when no call was running. The kernel does not say, so this goes by signs. Pure.

Where the signs leave a doubt, the answer is one that an undo leaves alone.
"""

import fnmatch
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from bashward.checkpoints.entries import Delta, Entry, parents, split
from bashward.checkpoints.history import Author

Shares = list[tuple[Author, str, Delta]]

_WORD = re.compile(r"""[^\s;&|<>()'"`=/,]+""")
_VARIABLE = re.compile(r"\$\{[^}]*\}|\$\w*|\{[^}]*\}")
_LONE_SLEEP = re.compile(r"(?:^|(?<=[;\n])|(?<=[^&]&))\s*sleep [\w.]+\s*&(?!&)")
_DETACHES = re.compile(r"&(?<![&>|<]&)(?![&>])|setsid|nohup|\bjob\b")


@dataclass(frozen=True, slots=True)
class Signs:
    """Of the jobs that ran since the last call."""

    ended: Collection[str]
    """The commands whose jobs have all ended."""
    running: Collection[str]
    open_files: Collection[str]
    wrote: bool
    """A running job has written something, if only to a pipe."""
    wrote_files: bool


def between_calls(delta: Delta, signs: Signs, is_ignored: Callable[[str], bool]) -> Shares:
    ended = [text for text in signs.ended if not _only_sleeps(text)]
    names = _names([*ended, *signs.running])
    named = {
        path
        for path, pair in delta.items()
        if any(names(split(each)[1]) for each in (path, *(() if all(pair) else parents(path))))
    }
    certain = {
        path for path in delta if path in signs.open_files or (path in named and (ended or signs.wrote))
    }
    implied = {parent for path in certain for parent in parents(path)}
    could_write = bool(ended) or signs.wrote_files
    shares: dict[Author, Delta] = {Author.PERSON: {}, Author.UNSURE: {}, Author.JOB: {}}
    for path, (before, after) in delta.items():
        is_folder = any(entry and entry.is_closed_folder for entry in (before, after))
        is_likely = is_folder or is_ignored(path) or (not certain and (ended or not before))
        if path in certain or (path in implied and not before) or (could_write and is_likely):
            author = Author.JOB
        else:
            author = Author.UNSURE if could_write or path in named else Author.PERSON
        shares[author][path] = before, after
    return [(author, "what jobs wrote", share) for author, share in shares.items()]


def within(delta: Delta, label: str, began: float, ended: float) -> Shares:
    """For a call that was not looked at as it began or ended: its own is what was written in that time."""

    def is_own(entry: Entry | None) -> bool:
        if entry is None or entry.is_folder or entry.omitted:
            return True
        changed = entry.ctime / 1e9 or time.time()
        # The earlier of the two, since a change of owner moves the one.
        return began - 0.05 <= changed and min(changed, entry.mtime / 1e9) <= ended

    own = {path: pair for path, pair in delta.items() if is_own(pair[1])}
    rest = {path: pair for path, pair in delta.items() if path not in own}
    return [(Author.CALL, label, own), (Author.PERSON, "", rest)]


def _only_sleeps(text: str) -> bool:
    rest, count = _LONE_SLEEP.subn(";", text)
    return bool(count) and not _DETACHES.search(rest)


def _names(texts: Collection[str]) -> Callable[[str], bool]:
    words = {word for text in texts for word in _WORD.findall(_VARIABLE.sub("*", text[:100_000]))}
    globs = [word for word in words if 0 < word.count("*") < 4 and word.strip("*.")][:100]
    return lambda name: name in words or any(fnmatch.fnmatchcase(name, glob) for glob in globs)

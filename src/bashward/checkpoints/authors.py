"""Who changed a file when no call was running. The kernel does not say, so this goes by signs.

Where the signs leave a doubt, the answer is one that an undo leaves alone.
"""

import fnmatch
import re
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from bashward.checkpoints.history import Author
from bashward.files.entries import Delta, Entry, parents, split

Shares = list[tuple[Author, str, Delta]]

_MAX_TEXT = 100_000
_WORD = re.compile(r"""[^\s;&|<>()'"`=/,]+""")
_SCRIPT = re.compile(
    r"(?<![\w./-])(?:\./)*([\w/-]{1,200}\.(?:sh|bash|py|m?js|rb|pl))\b|(?<![\w./])\./([\w/-]{1,200})"
)
_VARIABLE = re.compile(r"\$?\{[^{}\s]{0,40}\}|\$\w*")
_REDIRECTED = re.compile(r">\|?\s*([^\s;&|]+)")
_WRITES = re.compile(
    r"\b(?:rm|rmdir|unlink|mv|cp|ln|tee|touch|truncate|chmod|dd|mkdir|remove|rmtree|write\w*|append\w*)\b"
    r"""|\s(?:-o|-p?i|--output|--write|--fix)\b|,\s*["'][wa]b?["']"""
)
_ONLY_SLEEPS = re.compile(r"(?:^|(?<=[;\n])|(?<=[^&]&)) ?sleep [\w.]+ ?&(?!&)")
_DETACHES = re.compile(r"&(?<![&>|<]&)(?![&>])|setsid|nohup|\bjob\b")


@dataclass(frozen=True, slots=True)
class Signs:
    """Of the jobs that ran since the last call."""

    ended: Collection[str]
    """The commands whose jobs have all ended."""
    running: Collection[str]
    open_files: Collection[str]
    """Those that a running job has open for writing."""
    wrote: bool
    """A running job has written something, if only to a pipe."""


def between_calls(
    delta: Delta, signs: Signs, is_ignored: Callable[[str], bool], read: Callable[[str], bytes]
) -> Shares:
    """A job's is what it has open, what its command or script writes by name, and new ignored files."""
    texts = [text[:_MAX_TEXT] for text in (*signs.ended, *signs.running) if not _only_sleeps(text)]
    was_active = signs.wrote or not all(map(_only_sleeps, signs.ended))
    scripts = {first or second for text in texts for first, second in _SCRIPT.findall(text)}
    texts += [read(path)[:_MAX_TEXT].decode(errors="replace") for path in sorted(scripts)[:10]]
    is_mentioned = _names(texts)
    # A job that only reads a file names it too, and a person may well be editing that one.
    is_written = _names(map(writing_parts, texts))

    def is_named(path: str) -> bool:
        before, after = delta.get(path, (None, None))
        return bool(before or after) and (is_written if before else is_mentioned)(split(path)[1])

    def is_jobs(path: str) -> bool:
        before, after = delta[path]
        if any(map(is_named, (path, *(() if before and after else parents(path))))):
            return was_active or not (after and after.size)  # those take no write
        is_closed = any(entry and entry.is_closed_folder for entry in (before, after))
        return was_active and (is_closed or (not before and is_ignored(path)))

    own = {path for path in delta if path in signs.open_files or is_jobs(path)}
    own |= {parent for path in own for parent in parents(path) if parent in delta and not delta[parent][0]}
    rest = {path: pair for path, pair in delta.items() if path not in own}
    return [
        (Author.UNSURE if was_active else Author.PERSON, "", rest),
        (Author.JOB, "what jobs wrote", {path: pair for path, pair in delta.items() if path in own}),
    ]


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


def writing_parts(text: str) -> str:
    """Of a command or a script: the words that may name what it writes."""
    commands = re.split(r"[;&|\n]", text)
    return " ".join(
        each if _WRITES.search(each) else " ".join(_REDIRECTED.findall(each)) for each in commands
    )


def _only_sleeps(text: str) -> bool:
    rest, count = _ONLY_SLEEPS.subn(";", text)
    return bool(count) and not _DETACHES.search(rest)


def _names(texts: Iterable[str]) -> Callable[[str], bool]:
    words = {word for text in texts for word in _WORD.findall(_VARIABLE.sub("*", text))}
    globs = [word for word in words if 0 < word.count("*") < 4 and word.strip("*.")][:100]
    return lambda name: name in words or any(fnmatch.fnmatchcase(name, glob) for glob in globs)

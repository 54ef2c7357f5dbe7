"""What the host gets when it and a command have both changed one of git's files. Pure."""

import os
import re
from collections.abc import Iterator, Mapping

from bashward.guards.git import git_config
from bashward.guards.git.mirror.tree import File

_PACKED_REF = re.compile(rb"^[0-9a-f]+ ([^\n]+)\n(?:\^[0-9a-f]+\n)?", re.MULTILINE)
_EXEC_STEP = re.compile(rb"^[ \t\r]*(?:exec|x)[ \t\r][^\n]*", re.MULTILINE)
_LOG_ENTRY = re.compile(rb"^[0-9a-f]{40,64} ([0-9a-f]{40,64} [^\n]*\n)", re.MULTILINE)
_OWN_STRATEGIES = frozenset({"ort", "recursive", "resolve", "octopus", "ours", "subtree"})


def moved_by_both(folder: str, *versions: Mapping[str, File]) -> Iterator[tuple[str, bytes]]:
    """Refs that the host and the copy moved apart while one of them packed its refs, with the copy's value.

    No one file shows that. `versions` are the host's files before and now, and then the copy's.
    """
    packs = [
        {ref[1]: ref[0].partition(b" ")[0] for ref in _PACKED_REF.finditer((file and file.data) or b"")}
        for file in (files.get(f"{folder}packed-refs") for files in versions)
    ]
    for ref in {ref for ref, _ in packs[0].items() ^ packs[1].items() | packs[2].items() ^ packs[3].items()}:
        name = folder + os.fsdecode(ref)
        old_host, host, old_copy, copy = (
            (files[name].data or b"").strip() if name in files else pack.get(ref)
            for files, pack in zip(versions, packs, strict=True)
        )
        if host and copy and host not in (old_host, copy) and copy != old_copy:
            yield name, copy


def merge_stashes(before: bytes, host: bytes, copy: bytes) -> bytes:
    """The log that lists them. What either side has dropped is gone, and the user's new ones are on top."""
    old, ours, theirs = (dict.fromkeys(_LOG_ENTRY.findall(text)) for text in (before, host, copy))
    entries = [entry for entry in theirs if entry in ours or entry not in old]
    entries += [entry for entry in ours if entry not in old and entry not in theirs]
    names = [entry.partition(b" ")[0] for entry in entries]
    return b"".join(
        (names[at - 1] if at else b"0" * len(names[0])) + b" " + entry for at, entry in enumerate(entries)
    )


def newest_entry(log: bytes) -> bytes:
    """What a ref with this log holds, or nothing."""
    entries: list[bytes] = _LOG_ENTRY.findall(log)
    return entries[-1].partition(b" ")[0] + b"\n" if entries else b""


def names_a_program(name: str, data: bytes | None) -> bool:
    """To go on with a rebase or a series of picks, git runs the program that a strategy is named after."""
    name, text = f"/{name.lower()}", os.fsdecode(data or b"")
    if name.endswith("/rebase-merge/strategy"):
        return text.removesuffix("\n") not in _OWN_STRATEGIES
    if not name.endswith("/sequencer/opts"):
        return False
    try:
        named = {value for key, value in git_config.entries(text) if key.name == "strategy"}
    except ValueError:
        return True
    return data is None or not named <= _OWN_STRATEGIES


def merge_packed_refs(before: bytes, host: bytes, copy: bytes) -> bytes:
    old, ours, theirs = (
        {ref[1]: ref[0] for ref in _PACKED_REF.finditer(text)} for text in (before, host, copy)
    )
    lines = (
        (theirs if ours.get(name) == old.get(name) else ours).get(name, b"") for name in sorted(ours | theirs)
    )
    header = host or copy
    return (header[: header.find(b"\n") + 1] if header.startswith(b"#") else b"") + b"".join(lines)


def without_new_commands(steps: bytes, host: bytes) -> bytes:
    """The steps of a rebase. The host's `git rebase --continue` would run an `exec` among them."""
    own = set(_EXEC_STEP.findall(host))
    return _EXEC_STEP.sub(lambda step: step[0] if step[0] in own else b"noop", steps)

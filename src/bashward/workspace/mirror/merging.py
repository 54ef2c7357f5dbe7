"""What the host gets when it and a command have both changed one of git's files. Pure."""

import re

_PACKED_REF = re.compile(rb"^[0-9a-f]+ ([^\n]+)\n(?:\^[0-9a-f]+\n)?", re.MULTILINE)
_EXEC_STEP = re.compile(rb"^[ \t\r]*(?:exec|x)[ \t\r][^\n]*", re.MULTILINE)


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

"""The settings that may go from a command to the host's git. None starts a program or names a file to run."""

import re
from collections.abc import Sequence

from bashward.guards.git.git_config import Key

_PLAIN = {
    "user": "name email useconfigonly",
    "author": "name email",
    "committer": "name email",
    "core": "repositoryformatversion bare filemode symlinks ignorecase precomposeunicode logallrefupdates "
    "autocrlf eol safecrlf whitespace quotepath abbrev longpaths sparsecheckout sparsecheckoutcone",
    "extensions": "worktreeconfig relativeworktrees objectformat refstorage",
    "index": "sparse",
    "init": "defaultbranch",
    "branch": "autosetupmerge autosetuprebase sort",
    "branch.*": "merge rebase description",
    "remote.*": "fetch push tagopt prune prunetags mirror promisor partialclonefilter skipdefaultupdate",
    "submodule": "active",
    "submodule.*": "active branch ignore shallow",
    "fetch": "prune prunetags",
    "pull": "rebase ff",
    "push": "default autosetupremote followtags",
    "merge": "ff conflictstyle",
    "rebase": "autostash autosquash updaterefs",
    "rerere": "enabled autoupdate",
    "diff": "algorithm renames",
    "commit": "verbose",
    "tag": "sort",
    "gc": "auto",
    "lfs": "repositoryformatversion",
}
_ANY = r"[^\0-\x08\x0b-\x1f\x7f]*"
# Git runs `git-remote-NAME` for `NAME::address` and for a scheme that it does not know. Ssh takes a host
# that begins with a dash for an option, and may hand the rest of its name to a shell.
_HOST = r"(?:\w[\w.~%+:-]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_PATH = r"(?!-)[^\0-\x1f\x7f:]*"
_ADDRESS = rf"(?:https?|ssh|git)://{_HOST}(?::\d+)?(?:/{_PATH})?|file://{_PATH}|{_HOST}:(?!//){_PATH}|{_PATH}"
_VALUES = {(section, name): _ANY for section, names in _PLAIN.items() for name in names.split()} | {
    ("remote.*", "url"): _ADDRESS,
    ("remote.*", "pushurl"): _ADDRESS,
    ("remote", "pushdefault"): _ADDRESS,
    ("branch.*", "remote"): _ADDRESS,
    ("branch.*", "pushremote"): _ADDRESS,
    ("submodule.*", "url"): _ADDRESS,
    ("submodule.*", "update"): "checkout|rebase|merge|none",
}


def is_harmless(key: Key, values: Sequence[str]) -> bool:
    section = key.section if key.subsection is None else f"{key.section}.*"
    if (pattern := _VALUES.get((section, key.name))) is None:
        return False
    # A remote's name is taken for its address when it has none.
    name = _ADDRESS if key.section == "remote" else _PATH
    return bool(re.fullmatch(name, key.subsection or "")) and all(re.fullmatch(pattern, v) for v in values)

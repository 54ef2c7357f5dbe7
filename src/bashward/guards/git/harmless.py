"""What may go from a command to the user's git: nothing that starts a program, or names a file to run."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from bashward.host.git import Git, GitError, Setting, parse_settings

Settings = dict[str, list[str]]

KEY = "(sandbox.protect_git)"
"""Ends each notice about something that was held back."""
_PLAIN = {
    "user": "name email useconfigonly",
    "author": "name email",
    "committer": "name email",
    "core": "bare filemode symlinks ignorecase precomposeunicode logallrefupdates autocrlf eol safecrlf "
    "whitespace quotepath abbrev longpaths sparsecheckout sparsecheckoutcone commentchar splitindex "
    "untrackedcache compression preloadindex trustctime checkstat commitgraph sharedrepository",
    "extensions": "worktreeconfig relativeworktrees submodulepathconfig",
    "index": "sparse version threads",
    "feature": "manyfiles experimental",
    "init": "defaultbranch",
    "branch": "autosetupmerge autosetuprebase sort",
    "branch.*": "merge rebase description vscode-merge-base gh-merge-base",
    "remote.*": "fetch push tagopt prune prunetags mirror promisor partialclonefilter skipdefaultupdate "
    "skipfetchall followremotehead gh-resolved",
    "submodule": "active recurse",
    "submodule.*": "active branch ignore shallow fetchrecursesubmodules",
    "checkout": "defaultremote guess",
    "fetch": "prune prunetags recursesubmodules",
    "pull": "rebase ff",
    "push": "default autosetupremote followtags",
    "merge": "ff conflictstyle autostash renames renamelimit log",
    "rebase": "autostash autosquash updaterefs",
    "rerere": "enabled autoupdate",
    "diff": "algorithm renames renamelimit context noprefix mnemonicprefix colormoved",
    "commit": "verbose cleanup",
    "log": "date decorate follow",
    "tag": "sort",
    "gc": "auto autodetach",
    "maintenance": "auto",
    "receive": "denycurrentbranch denynonfastforwards",
    "worktree": "guessremote userelativepaths",
    "lfs": "repositoryformatversion",
    "lfs.*": "access locksverify",
}
_ONLY_FOR_DISPLAY = ("color", "advice", "status", "column", "grep", "i18n")
_ANY = r"[^\0-\x08\x0b-\x1f\x7f]*"
# Git runs `git-remote-NAME` for `NAME::address` and for a scheme that it does not know. Ssh takes a host
# that begins with a dash for an option, and may hand the rest of its name to a shell.
_HOST = r"(?:\w[\w.~%+:-]*@)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_PATH = r"(?!-)[^\0-\x1f\x7f:]*"
_ADDRESS = rf"(?:https?|ssh|git)://{_HOST}(?::\d+)?(?:/{_PATH})?|file://{_PATH}|{_HOST}:(?!//){_PATH}|{_PATH}"
_VALUES = {(section, name): _ANY for section, names in _PLAIN.items() for name in names.split()} | {
    ("core", "repositoryformatversion"): "[01]",
    ("extensions", "partialclone"): _ADDRESS,
    ("remote.*", "url"): _ADDRESS,
    ("remote.*", "pushurl"): _ADDRESS,
    ("remote", "pushdefault"): _ADDRESS,
    ("branch.*", "remote"): _ADDRESS,
    ("branch.*", "pushremote"): _ADDRESS,
    ("submodule.*", "url"): _ADDRESS,
    ("submodule.*", "update"): "checkout|rebase|merge|none",
}
FORMATS = ("extensions.objectformat", "extensions.refstorage")
"""These start nothing, but are true only of the folder that they were written in."""

_EXEC_STEP = rb"(?m)^[ \t\r]*(?:exec|x)[ \t\r][^\n]*"
_OWN_STRATEGIES = frozenset({"ort", "recursive", "resolve", "octopus", "ours", "subtree"})
_APPLY_OPTIONS = (
    rb"(\s*'(-[Cp]\d+|--(whitespace|exclude|include|directory)=[^']*|--ignore-[a-z-]+|--reject)')*\s*"
)


def is_harmless(key: str, values: Sequence[str]) -> bool:
    section, subsection, name = split_key(key)
    pattern = _VALUES.get((section if subsection is None else f"{section}.*", name))
    if (pattern := _ANY if section in _ONLY_FOR_DISPLAY else pattern) is None:
        return False
    # A remote's name is taken for its address when it has none.
    names = _ADDRESS if section in ("remote", "lfs") else _PATH
    return bool(re.fullmatch(names, subsection or "")) and all(re.fullmatch(pattern, v) for v in values)


def unsafe_settings(changes: Settings, folder: Path, lasts: Callable[[Path], bool]) -> list[str]:
    """The keys that the git folder `folder` must not take. `lasts` says where commands write on the host."""

    def is_safe(key: str, value: str) -> bool:
        if key == "core.worktree":  # a checkout would write there
            tree = Path(os.path.realpath(folder / value))
            return lasts(tree) and ".git" not in str(tree).lower().split("/")
        # Where a submodule's git folder is: under ours, by a path that starts at the top of the checkout.
        top, found, name = value.rpartition(f"{folder.name}/modules/")
        return bool(found) and top in ("", f"{folder.parent}/") and ".." not in name.split("/")

    return [
        key
        for key, values in changes.items()
        if not (
            all(is_safe(key, value) for value in values)
            if re.fullmatch(r"core\.worktree|submodule\..+\.gitdir", key)
            else is_harmless(key, values)
        )
    ]


def change_settings(file: Path, changes: Settings) -> None:
    """Have git edit a config file. Blocks, and raises GitError."""
    git = Git(Path(os.devnull))
    for key, values in changes.items():
        first = ["--replace-all", "--", key, values[0]] if values else ["--unset-all", "--", key]
        for words in (first, *(["--add", "--", key, value] for value in values[1:])):
            git.run("config", "--file", str(file), *words, accept=(0, 5))  # 5: there was none to unset


def split_key(key: str) -> tuple[str, str | None, str]:
    section, _, rest = key.partition(".")
    subsection, dot, name = rest.rpartition(".")
    return section, subsection if dot else None, name


def by_key(settings: Iterable[Setting]) -> Settings:
    found: Settings = {}
    for key, value in settings:
        found.setdefault(key, []).append(value)
    return found


def changed_settings(before: bytes, after: bytes) -> Settings:
    """Between two config files. A key that was removed has no values. Raises GitError."""
    old, new = by_key(parse_settings(before)), by_key(parse_settings(after))
    return {key: new.get(key, []) for key in old | new if old.get(key) != new.get(key)}


def without_programs(name: str, data: bytes, users: bytes) -> bytes | None:
    """A file of a rebase or a pick, less what `--continue` would run. `users` is the user's version."""
    name = name.lower()
    if name == "rebase-merge/git-rebase-todo":
        own = set(re.findall(_EXEC_STEP, users))
        return re.sub(_EXEC_STEP, lambda step: step[0] if step[0] in own else b"noop", data)
    if data == users:
        return data
    if name == "rebase-merge/strategy":  # git runs `git-merge-STRATEGY`
        return data if os.fsdecode(data).removesuffix("\n") in _OWN_STRATEGIES else None
    if name == "rebase-apply/apply-opt":  # other options write outside the checkout
        return data if re.fullmatch(_APPLY_OPTIONS, data) else b""
    if name == "sequencer/opts":
        try:
            named = {value for key, value in parse_settings(data) if key.endswith(".strategy")}
        except GitError:
            return None
        return data if named <= _OWN_STRATEGIES else None
    return data

"""The settings that git finds in the sandbox: the user's own, and that protected paths are not changes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from bashward.files.repository import Repository, as_pattern, git_folder_of, read_small_file
from bashward.guards.git.git_config import quoted
from bashward.guards.mounts.plan import inside
from bashward.host.child import find_program, run_child
from bashward.host.folder import SHARED, publish

# Sections that say how git should behave. The others hold credentials, or say how to sign or to connect.
_CARRIED = re.compile(
    r"user\.(name|email|useconfigonly)|init\.defaultbranch|(author|committer|core|alias|filter|lfs|add|advice"
    r"|am|apply|blame|branch|checkout|clean|clone|column|commit|diff|feature|fetch|format|gc|grep|i18n|index"
    r"|log|merge|notes|pack|pretty|pull|push|rebase|rerere|revert|stash|status|submodule|tag|trailer"
    r"|versionsort|worktree)\..*|remote\.pushdefault|url\.https://[^@]*\.(push)?insteadof"
)
# These need a terminal, a key, or a file or program that is the host's alone.
_LEFT_OUT = re.compile(
    r"core\.(askpass|editor|pager|fsmonitor|hookspath|sshcommand|gitproxy|worktree|bare)|commit\.template"
    r"|.*\.(gpgsign|forcesignannotated|showsignature|verifysignatures|orderfile|signaturefile)"
    r"|diff\.external|blame\.ignorerevsfile|lfs\.(storage|customtransfer\..*|.*(url|access|agent))"
)
_CREDENTIAL = re.compile(
    r"://[^/\s]*@|token|passw|secret|api[-_]?key|authorization|bearer|\b(gh[a-z]_|github_pat_|glpat-)", re.I
)
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_LOCATING = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
# Asked what a protected file holds, git is told what it has in its index.
_MASK_FILTER = '[filter "masked"]\nclean = "git cat-file blob :%f"\nsmudge = cat\nrequired = true\n'
# What is shared often seems to be another user's, and no command has more rights than the next to lose.
_TRUST_ANY_OWNER = "[safe]\ndirectory = *\n"
# A worktree that is out of view looks like one that was deleted.
_KEEP_WORKTREES = "[gc]\nworktreePruneExpire = never\n"
# Without these, `git switch` to a remote branch fails on writing the config, and `git gc` on locking the
# log of another worktree.
_WHEN_READ_ONLY = (
    "[branch]\nautoSetupMerge = false\n[gc]\nreflogExpire = never\nreflogExpireUnreachable = never\n"
)
_WHEN_PARTIAL = "[core]\nsparseCheckout = true\nsparseCheckoutCone = false\n"
_last_read: dict[tuple[str, ...], list[tuple[str, str]]] = {}
"""The user's settings, by the text of the files that they came from."""


def environment(seen_at: Path) -> dict[str, str]:
    """`seen_at` is where commands find the folder that `GitSettings` writes to."""
    # In the place of the system's file, everything here gives way to what a repository or a command sets.
    # The workspace is a mount of its own, at which git would stop looking for a repository above it.
    return {"GIT_CONFIG_SYSTEM": str(seen_at / "gitconfig"), "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}


ENVIRONMENT = environment(SHARED)


class GitSettings:
    def __init__(self, shared: Path, workspace: Path, seen_at: Path = SHARED) -> None:
        """`shared` is the host's folder that commands see at `seen_at`."""
        self._shared = shared
        self._workspace = workspace
        self._seen_at = seen_at
        self._users = dict.fromkeys(_FILES.values(), "")
        self.needs_lfs = False
        self.owners_change = False
        """The host changes the owner of files, and so their time of change, while their content stays."""
        self._overlooked: list[Path] = []
        self._published: dict[str, str] = {}

    async def carry_over(
        self, writable: Sequence[Path], protected: Repository | None = None, *, partial: Sequence[Path] = ()
    ) -> None:
        """Copy the user's global settings, without their credentials.

        `protected` is a repository whose config cannot be changed. `partial` are the git folders of
        checkouts of which commands see only a part.
        """
        home = Path(os.path.expanduser("~"))
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "git"
        files = (os.environ.get("GIT_CONFIG_GLOBAL", ""), f"{home}/.gitconfig", f"{usual}/config")
        settings = await self._ask_git(files, writable)
        self.needs_lfs = any(key.startswith("filter.lfs.") for key, _ in settings)
        text = "[include]\npath = /etc/gitconfig\n"
        for key, value in settings:
            section, _, rest = key.partition(".")
            subsection, dot, name = rest.rpartition(".")
            text += f"[{section}{f' {quoted(subsection)}' if dot else ''}]\n{name} = {quoted(value)}\n"
        for key, kind in _FILES.items():
            file = Path(os.path.expanduser(dict(settings).get(key, str(usual / kind))))
            if file.is_absolute() and not inside(file, writable):
                self._users[kind] = read_small_file(file) + "\n"
        text += self._lists("", dict.fromkeys(_FILES.values(), "")) + "[include]\npath = gitconfig-masks\n"
        text += "[core]\ntrustCtime = false\n" if self.owners_change else ""
        if protected:
            self._publish("gitconfig-protected", _WHEN_READ_ONLY)
            text += _include("gitconfig-protected", protected.common, "", "/")
        for folder in partial:
            self._publish("gitconfig-partial", _WHEN_PARTIAL)
            text += _include("gitconfig-partial", folder, "")
        self._publish("gitconfig", text + _MASK_FILTER + _TRUST_ANY_OWNER + _KEEP_WORKTREES)
        self.overlook(self._overlooked)

    def overlook(self, paths: list[Path]) -> None:
        """Keep git from staging a path that commands cannot change, whether or not it is tracked."""
        self._overlooked = paths
        tops: dict[Path, Path] = {}
        lists: dict[Path, dict[str, str]] = {}
        for path in paths:
            if path.parent not in tops:
                found = (top for top in path.parents if os.path.lexists(top / ".git"))
                tops[path.parent] = next(found, self._workspace)
            # A repository that a command makes in the workspace comes before one above it.
            for top in {tops[path.parent], max(tops[path.parent], self._workspace)}:
                if top in path.parents:
                    pattern = as_pattern(f"/{path.relative_to(top)}")
                    lines = lists.setdefault(top, dict.fromkeys(_FILES.values(), ""))
                    lines["ignore"] += f"{pattern}\n"
                    lines["attributes"] += f"{quoted(pattern + '/**' * os.path.isdir(path))} filter=masked\n"
        text = ""
        # Each checkout has lists of its own, since the same names in another are ordinary files.
        for number, (top, lines) in enumerate(sorted(lists.items())):
            self._publish(f"gitconfig-{number}", self._lists(f"-{number}", lines))
            text += _include(f"gitconfig-{number}", git_folder_of(top) or top / ".git", "")
        self._publish("gitconfig-masks", text)

    def _lists(self, suffix: str, lines: dict[str, str]) -> str:
        """Publish the user's ignores and attributes with more lines, and return the settings for them."""
        text = "[core]\n"
        for key, kind in _FILES.items():
            self._publish(f"git{kind}{suffix}", self._users[kind] + lines[kind])
            text += f"{key.removeprefix('core.')} = {quoted(f'{self._seen_at}/git{kind}{suffix}')}\n"
        return text

    def _publish(self, name: str, text: str) -> None:
        if self._published.get(name) != text:
            # By a rename, since git may be reading it.
            publish(part := self._shared / f"{name}.part", os.fsencode(text))
            part.replace(self._shared / name)
            self._published[name] = text

    async def _ask_git(self, files: Sequence[str], writable: Sequence[Path]) -> list[tuple[str, str]]:
        texts = tuple(read_small_file(Path(file)) for file in files)
        if (known := _last_read.get(texts)) is not None:
            return known
        if not any(texts) or not (git := find_program("git", writable)):
            return []
        argv = [git, "-C", str(self._workspace), "config", "-z", "--show-scope", "--get-regexp", "."]
        where = {name: os.environ[name] for name in _LOCATING if name in os.environ}
        status, output = await run_child(argv, where | {"GIT_CONFIG_NOSYSTEM": "1"}, patience=2)
        fields = os.fsdecode(output).split("\0")[:-1]
        # The repository's own values are in reach already, and a command may have chosen them.
        pairs = zip(fields[::2], fields[1::2], strict=False)
        found = [entry.partition("\n") for scope, entry in pairs if scope == "global"]
        carried = [(key, value if has_value else "true") for key, has_value, value in found]
        carried = [(key, value) for key, value in carried if _is_carried(key, value)]
        # An include brings in other files, and may depend on the workspace.
        if status in (0, 1) and not any("include" in text.lower() for text in texts):
            _last_read.clear()
            _last_read[texts] = carried
        return carried


def _is_carried(key: str, value: str) -> bool:
    # Only these hold commands and addresses. A user's name may well have such a word in it.
    suspect = f"{key} {value}" if key.startswith(("alias", "filter", "lfs", "url", "diff", "merge")) else key
    return bool(_CARRIED.fullmatch(key)) and not _LEFT_OUT.fullmatch(key) and not _CREDENTIAL.search(suspect)


def _include(name: str, folder: Path, *endings: str) -> str:
    conditions = [quoted(f"gitdir:{as_pattern(str(folder))}{ending}") for ending in endings]
    return "".join(f"[includeIf {condition}]\npath = {name}\n" for condition in conditions)

"""The settings that git finds in the sandbox: the user's own, and that protected paths are not changes."""

import contextlib
import errno
import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from bashward.files.repository import as_pattern, git_folder_of
from bashward.guards.git.folder import Folder, Owner
from bashward.guards.git.harmless import Settings, split_key
from bashward.guards.mounts.plan import inside
from bashward.host.folder import SHARED, publish
from bashward.host.git import Git, GitError, Setting, find_git, parse_settings
from bashward.host.reading import read_file, read_small_file

BORROWED = SHARED / "git"
"""Below this, at its own path, commands can read a git folder of the user's."""
UNSIGNED = (
    "the user's git requires signed commits, and the sandbox has no key: commits made here are unsigned"
)

# Sections that say how git should behave. The others hold credentials, or say how to sign or to connect.
_CARRIED = re.compile(
    r"user\.(name|email|useconfigonly)|init\.default\w+|(author|committer|core|alias|filter|lfs|add|advice"
    r"|am|apply|blame|branch|checkout|clean|clone|column|commit|diff|feature|fetch|format|gc|grep|i18n|index"
    r"|log|merge|notes|pack|pretty|pull|push|rebase|rerere|revert|stash|status|submodule|tag|trailer"
    r"|versionsort|worktree)\..*|remote\.pushdefault|url\.https://[^@]*\.(push)?insteadof"
)
# These need a terminal, a key, or a file or program that is the host's alone.
_LEFT_OUT = re.compile(
    r"core\.(askpass|editor|pager|hookspath|sshcommand|gitproxy|worktree|bare|excludesfile|attributesfile)"
    r"|commit\.template|.*\.(showsignature|verifysignatures|orderfile|signaturefile)"
    r"|diff\.external|blame\.ignorerevsfile|lfs\.(customtransfer\..*|.*(url|access|agent))"
)
# Not even a repository's own config brings these in. The sandbox has no keys, cannot set the setgid bit, and
# leaves the upkeep to the user's git. An index without a checksum could be damaged unnoticed.
_NEVER = re.compile(
    r".*\.(gpgsign|forcesignannotated)|core\.(sharedrepository|fsmonitor)|lfs\.storage|maintenance\.auto"
    r"|index\.skiphash"
)
_CREDENTIAL = re.compile(
    r"://[^/\s]*@|token|passw|secret|api[-_]?key|authorization|bearer|\b(gh[a-z]_|github_pat_|glpat-)", re.I
)
_INCLUDE = re.compile(r"include(if\..*)?\.path")
_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
_LOCATING = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
_MAX_BYTES = 1 << 24
_MAX_INCLUDE_DEPTH = 10
# Asked what a protected file holds, git is told what it has in its index.
_MASK_FILTER = '[filter "masked"]\nclean = "git cat-file blob :%f"\nsmudge = cat\nrequired = true\n'
# Shared files often seem to be another user's. Git's check protects nothing here: all commands are one user.
_TRUST_ANY_OWNER = "[safe]\ndirectory = *\n"
# A worktree that is out of view looks like one that was deleted.
_KEEP_WORKTREES = "[gc]\nworktreePruneExpire = never\n"
_CASES = {
    # The user's git looks after the objects, and would only have to take them from a running gc.
    "private": "[maintenance]\nauto = false\n[gc]\nauto = 0\n[index]\nskipHash = false\n",
    "partial": "[core]\nsparseCheckout = true\nsparseCheckoutCone = false\n",
    # Or `git gc` fails on locking the log of a worktree whose record is read-only.
    "guarded": "[gc]\nreflogExpire = never\nreflogExpireUnreachable = never\n",
}


def environment(seen_at: Path) -> dict[str, str]:
    """`seen_at` is where commands find the folder that `GitSettings` writes to."""
    # In the place of the system's file, everything here gives way to what a repository or a command sets.
    # The workspace is a mount of its own, at which git would stop looking for a repository above it.
    return {"GIT_CONFIG_SYSTEM": str(seen_at / "gitconfig"), "GIT_DISCOVERY_ACROSS_FILESYSTEM": "1"}


ENVIRONMENT = environment(SHARED)
INCLUDE_IN_HOME = (
    "bash",
    "-c",
    'mkdir -p ~/.config/git && set -C && printf "[include]\\npath = %s\\n" "$0" >~/.config/git/config',
    ENVIRONMENT["GIT_CONFIG_SYSTEM"],
)
"""A command that does what `GitSettings.include_in` does."""


class GitSettings:
    """Every method blocks."""

    def __init__(self, shared: Path, workspace: Path, seen_at: Path = SHARED) -> None:
        """`shared` is the host's folder that commands see at `seen_at`."""
        self._shared = shared
        self._workspace = workspace
        self._seen_at = seen_at
        self._users = dict.fromkeys(_FILES.values(), "")
        self.needs_lfs = False
        self.owners_change = False
        """The host changes the owner of files, and so their time of change, while their content stays."""
        self.visible: Sequence[Path] = ()
        """The host's paths that commands can read."""
        self._overlooked: list[Path] = []
        self._published: dict[str, str] = {}

    def carry_over(self, writable: Sequence[Path]) -> None:
        """Copy the user's global settings, without their credentials."""
        find_git(writable)
        text = (
            ""
            if _is_true(os.environ.get("GIT_CONFIG_NOSYSTEM", ""))
            else "[include]\npath = /etc/gitconfig\n"
        )
        text += "".join(map(self._carried, _global_files()))
        # The repository's own values are in reach already, and a command may have chosen them.
        named = users_settings(git_folder_of(self._workspace), scopes=("global",))
        for key, kind in _FILES.items():
            file = Path(os.path.expanduser(named.get(key, str(_usual_folder() / kind))))
            if file.is_absolute() and not inside(file, writable):
                self._users[kind] = read_small_file(file) + "\n"
        text += self._lists("", dict.fromkeys(_FILES.values(), ""))
        text += "[include]\npath = gitconfig-masks\npath = gitconfig-cases\n"
        text += "[core]\ntrustCtime = false\n" if self.owners_change else ""
        self._publish("gitconfig", text + _MASK_FILTER + _TRUST_ANY_OWNER + _KEEP_WORKTREES)
        self.overlook(self._overlooked)

    def include_in(self, home: Path, owner: Owner | None = None) -> None:
        """Before 2.32, git does not know GIT_CONFIG_SYSTEM, and finds our settings only from the home."""
        with contextlib.suppress(OSError), contextlib.closing(Folder(home, owner)) as folder:
            text = config_text([("include.path", [str(self._seen_at / "gitconfig")])])
            folder.write(".config/git/sandbox", os.fsencode(text))
            if folder.read(".config/git/config") is None:  # `git config --global` may write to it
                folder.write(".config/git/config", b"[include]\npath = sandbox\n")

    def set_cases(self, **folders: Sequence[Path]) -> None:
        """For each of the kinds in `_CASES`, the git folders that are of it."""
        text = ""
        for case, found in folders.items():
            for folder in found:
                self._publish(f"gitconfig-{case}", _CASES[case])
                text += _include(f"gitconfig-{case}", folder, "", *(() if case == "partial" else ("/",)))
        self._publish("gitconfig-cases", text)

    def for_repository(self, file: Path, private: Settings, *, hidden: bool) -> bytes:
        """A config file of the user's as a private repository has it, with the settings that commands made.

        If it is `hidden`, that is only what git cannot work without. Raises GitError.
        """
        rows: list[tuple[str, list[str]]] = []
        for key, value in parse_settings(read_file(file, _MAX_BYTES)):
            if (
                key in private
                or _NEVER.fullmatch(key)
                or (hidden and not re.match(r"core\.|extensions\.", key))
            ):
                continue
            if _INCLUDE.fullmatch(key) and not inside(
                target := _included(file, value), [*self.visible, file.parent]
            ):
                value = self._publish_carried(target)
            rows.append((key, [value]))
        return os.fsencode(config_text([*rows, *private.items()]))

    def lfs_reference(self, storage: Path) -> list[Path]:
        """An empty folder of objects beside which commands find `storage`, which is borrowed."""
        name = f"lfs-{hashlib.sha256(bytes(storage)).hexdigest()[:16]}"
        if not (folder := self._shared / name).exists():
            make_folders(self._shared, Path(name, "objects"))
            (folder / "lfs").symlink_to(borrowed(storage))
        return [self._seen_at / name / "objects"]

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

    def _carried(self, file: Path, depth: int = 0) -> str:
        """What commands may have of a file. Git in the sandbox judges the condition of each include."""
        rows = []
        for key, value in _settings_in(file):
            if _INCLUDE.fullmatch(key) and depth < _MAX_INCLUDE_DEPTH and not _CREDENTIAL.search(key):
                rows.append(
                    (_anchored(key, file), [self._publish_carried(_included(file, value), depth + 1)])
                )
            elif _is_carried(key, value):
                self.needs_lfs |= key.startswith("filter.lfs.")
                rows.append((key, [value]))
        return config_text(rows)

    def _publish_carried(self, file: Path, depth: int = 0) -> str:
        name = f"gitconfig-{hashlib.sha256(bytes(file)).hexdigest()[:16]}"
        self._publish(name, self._carried(file, depth))
        return str(self._seen_at / name)

    def _lists(self, suffix: str, lines: dict[str, str]) -> str:
        """Publish the user's ignores and attributes with more lines, and return the settings for them."""
        for kind in _FILES.values():
            self._publish(f"git{kind}{suffix}", self._users[kind] + lines[kind])
        return config_text((key, [f"{self._seen_at}/git{kind}{suffix}"]) for key, kind in _FILES.items())

    def _publish(self, name: str, text: str) -> None:
        if self._published.get(name) != text:
            # By a rename, since git may be reading it.
            publish(part := self._shared / f"{name}.part", os.fsencode(text))
            part.replace(self._shared / name)
            self._published[name] = text


def users_settings(
    folder: Path | None, scopes: Sequence[str] = ("global", "local", "worktree")
) -> dict[str, str]:
    """The last value of each key that the user's own git finds in a git folder. Blocks."""
    files = [*_global_files(), *([folder / "config"] if folder and "local" in scopes else [])]
    found = dict(setting for file in files for setting in _settings_in(file))
    is_plain = "local" not in scopes or not folder or not (folder / "commondir").exists()
    if is_plain and not any(map(_INCLUDE.fullmatch, found)):
        return found
    where = {name: os.environ[name] for name in _LOCATING if name in os.environ}
    with contextlib.suppress(GitError):
        fields = (
            Git(folder or Path(os.devnull), variables=where)
            .text("config", "-z", "--show-scope", "-l")
            .split("\0")
        )
        entries = (
            entry.partition("\n")
            for scope, entry in zip(fields[::2], fields[1::2], strict=False)
            if scope in scopes
        )
        return {key: value if has_value else "true" for key, has_value, value in entries}
    return found


def requires_signing(folder: Path) -> bool:
    """Blocks."""
    return _is_true(users_settings(folder).get("commit.gpgsign", ""))


def is_git_old() -> bool:
    """Whether the host's git needs `GitSettings.include_in`. Blocks."""
    return _is_old(find_git())


def borrowed(path: Path) -> Path:
    return BORROWED / path.relative_to("/")


def make_folders(top: Path, path: Path) -> None:
    """Folders in `top` that commands can enter, whatever the host's umask."""
    for step in (*reversed(path.parents[:-1]), path):
        if os.path.islink(top / step):
            raise NotADirectoryError(errno.ENOTDIR, "it is a link", str(top / step))
        if not os.path.lexists(top / step):
            (top / step).mkdir()
            (top / step).chmod(0o755)


def config_text(settings: Iterable[tuple[str, Sequence[str]]]) -> str:
    text, last = "", ""
    for key, values in settings:
        section, subsection, name = split_key(key)
        header = f"[{section}]\n" if subsection is None else f"[{section} {quoted(subsection)}]\n"
        for value in values:
            is_plain = re.fullmatch(r"[\w./:@+*=-]+", value)
            text += f"{header * (header != last)}\t{name} = {value if is_plain else quoted(value)}\n"
            last = header
    return text


def quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


@functools.cache
def _is_old(program: str | None) -> bool:
    with contextlib.suppress(GitError):
        return tuple(map(int, re.findall(r"\d+", Git(Path(os.devnull)).text("version"))[:2])) < (2, 32)
    return False


def _is_true(value: str) -> bool:
    return value.lower() not in ("", "false", "no", "off", "0")


def _usual_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")) / "git"


def _global_files() -> list[Path]:
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    return [Path(named)] if named else [_usual_folder() / "config", Path(os.path.expanduser("~/.gitconfig"))]


def _settings_in(file: Path) -> Iterator[Setting]:
    with contextlib.suppress(GitError):
        yield from parse_settings(read_file(file, _MAX_BYTES))


def _anchored(key: str, file: Path) -> str:
    """An include's key, for a sandbox whose home is elsewhere, as is the copy of `file`."""
    if not (match := re.match(r"(includeif\.gitdir(?:/i)?:)([~.])/", key)):
        return key
    top = os.path.realpath(os.path.expanduser("~") if match[2] == "~" else file.parent)
    return f"{match[1]}{as_pattern(top)}/{key[match.end() :]}"


def _included(file: Path, value: str) -> Path:
    return Path(os.path.realpath(file.parent / os.path.expanduser(value)))


def _is_carried(key: str, value: str) -> bool:
    # Only these hold commands and addresses. A user's name may well have such a word in it.
    suspect = f"{key} {value}" if key.startswith(("alias", "filter", "lfs", "url", "diff", "merge")) else key
    is_left_out = _LEFT_OUT.fullmatch(key) or _NEVER.fullmatch(key) or _CREDENTIAL.search(suspect)
    return bool(_CARRIED.fullmatch(key)) and not is_left_out


def _include(name: str, folder: Path, *endings: str) -> str:
    return config_text((f"includeif.gitdir:{as_pattern(str(folder))}{end}.path", [name]) for end in endings)

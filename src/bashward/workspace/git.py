"""The settings that git finds in the sandbox: who the user is, and that masks are not changes."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from bashward.host.child import find_program, run_child
from bashward.host.folder import SHARED, publish
from bashward.workspace.plan import ProtectedPath, inside
from bashward.workspace.repository import Repository, read_small_file


def environment(seen_at: Path) -> dict[str, str]:
    """`seen_at` is where commands find the folder that `GitSettings` writes to."""
    # In the place of the system's file, everything here gives way to what a repository or a command sets.
    return {"GIT_CONFIG_SYSTEM": str(seen_at / "gitconfig")}


ENVIRONMENT = environment(SHARED)
_CARRIED = r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|excludesfile))$"
_LOCATING = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")
_MAX_INDEX_BYTES = 1 << 28
# Asked what a masked file holds, git is told what it has in its index.
_MASK_FILTER = '[filter "masked"]\nclean = "git cat-file blob :%f"\nsmudge = cat\nrequired = true\n'
# What is shared often seems to be another user's, and no command has more rights than the next to lose.
_TRUST_ANY_OWNER = "[safe]\ndirectory = *\n"
# Without these, `git switch` to a remote branch fails on writing the config, and `git gc` on locking the
# log of another worktree.
_WHEN_PROTECTED = (
    "[branch]\nautoSetupMerge = false\n[gc]\nreflogExpire = never\nreflogExpireUnreachable = never\n"
)
_last_read: dict[tuple[str, ...], dict[str, str]] = {}
"""The user's settings, by the text of the files that they came from."""


class GitSettings:
    def __init__(self, shared: Path, workspace: Path, seen_at: Path = SHARED) -> None:
        """`shared` is the host's folder that commands see at `seen_at`."""
        self._seen_at = seen_at
        self._shared = shared
        self._workspace = workspace
        self._ignored_by_user = ""
        self._masked: list[Path] = []
        self._published: dict[str, str] = {}

    async def carry_over(self, writable: Sequence[Path], protected: Repository | None = None) -> None:
        """Copy the user's name and a few habits. Their own file holds credentials too, so it stays out.

        `protected` is the repository whose config is read-only, if there is one.
        """
        home = Path(os.path.expanduser("~"))
        usual = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config") / "git"
        files = (os.environ.get("GIT_CONFIG_GLOBAL", ""), f"{home}/.gitconfig", f"{usual}/config")
        settings = {"core.excludesfile": str(usual / "ignore")} | await self._ask_git(files, writable)
        ignore = Path(os.path.expanduser(settings.pop("core.excludesfile")))
        if ignore.is_absolute() and not inside(ignore, writable):
            self._ignored_by_user = read_small_file(ignore)
        settings |= {
            "core.excludesFile": str(self._seen_at / "gitignore"),
            "core.attributesFile": str(self._seen_at / "gitattributes"),
        }
        text = "[include]\npath = /etc/gitconfig\n"
        for key, value in settings.items():
            section, name = key.split(".")
            text += f"[{section}]\n{name} = {_quoted(value)}\n"
        if protected:
            publish(self._shared / "gitconfig-protected", _WHEN_PROTECTED.encode())
            folder = _as_pattern(str(protected.common))
            for pattern in folder, f"{folder}/":
                text += f"[includeIf {_quoted(f'gitdir:{pattern}')}]\npath = gitconfig-protected\n"
        publish(self._shared / "gitconfig", os.fsencode(text + _MASK_FILTER + _TRUST_ANY_OWNER))
        self.overlook(self._masked)

    def overlook(self, masked: list[Path]) -> None:
        """Keep `git add -A` from staging a mask, whether or not the file under it is tracked."""
        self._masked = masked
        ignore, attributes = self._ignored_by_user + "\n", ""
        for path in masked:
            if inside(path, [self._workspace]):
                pattern = _as_pattern(f"/{path.relative_to(self._workspace)}")
                ignore += f"{pattern}\n"
                attributes += f"{_quoted(pattern)} filter=masked\n"
        for name, text in ("gitignore", ignore), ("gitattributes", attributes):
            if self._published.get(name) != text:
                publish(self._shared / name, os.fsencode(text))
                self._published[name] = text

    async def _ask_git(self, files: Sequence[str], writable: Sequence[Path]) -> dict[str, str]:
        texts = tuple(read_small_file(Path(file)) for file in files)
        if (known := _last_read.get(texts)) is not None:
            return known
        if not any(texts) or not (git := find_program("git", writable)):
            return {}
        argv = [git, "-C", str(self._workspace), "config", "-z", "--show-scope", "--get-regexp", _CARRIED]
        where = {name: os.environ[name] for name in _LOCATING if name in os.environ}
        status, output = await run_child(argv, where, patience=2)
        # The repository's own values are in reach already, and a command may have chosen them.
        found = dict(re.findall(r"(?:^|(?<=\0))global\0([a-z.]+)\n([^\0]*)\0", os.fsdecode(output)))
        # An include brings in other files, and may depend on the workspace.
        if status in (0, 1) and not any("include" in text.lower() for text in texts):
            _last_read.clear()
            _last_read[texts] = found
        return found


def tracked(paths: Sequence[ProtectedPath], repository: Repository | None) -> set[Path]:
    """Those of the protected paths that the workspace's index seems to name."""
    if repository is None or not paths or (top := repository.checkouts[0]).tree is None:
        return set()
    index = top.own / "index"
    try:
        if not index.is_file():
            return set()
        with open(os.open(index, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            names = file.read(min(os.fstat(file.fileno()).st_size, _MAX_INDEX_BYTES))
    except OSError:
        return set()
    relative = {
        protected.path: bytes(protected.path.relative_to(top.tree))
        for protected in paths
        if inside(protected.path, [top.tree])
    }
    # An entry's path follows the low byte of its length. Version 4 stores only what differs from the last.
    packed = names[4:8] == b"\0\0\0\4"
    return {
        path for path, name in relative.items() if packed or bytes([len(name) & 255]) + name + b"\0" in names
    }


def _as_pattern(path: str) -> str:
    return re.sub(r"[*?[\\ ]", r"\\\g<0>", path).replace("\n", "?")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text).replace("\n", "\\n") + '"'

"""Running the user's own git on the host, so that it starts no other program and reaches no network.

Use plumbing only. Porcelain that reads the working tree, such as `status` or `add`, runs a repository's
filters, and nothing here can turn those off.
"""

import functools
import os
import subprocess
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from bashward.errors import SandboxError
from bashward.host.child import SYSTEM_PATH, find_program

Setting = tuple[str, str]
"""A key as git prints it, such as `remote.Origin.url`, and one of its values."""

_PATIENCE_SECONDS = 600
_OVERRIDES = (
    "core.hooksPath=/dev/null", "core.fsmonitor=", "gc.auto=0", "maintenance.auto=false",
    "log.showSignature=false", "core.filesRefLockTimeout=1000", "reftable.lockTimeout=1000",
)  # fmt: skip
_ENVIRONMENT = {
    "PATH": SYSTEM_PATH,
    "LC_ALL": "C",
    "GIT_CONFIG_PARAMETERS": " ".join(f"'{each}'" for each in _OVERRIDES),
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_COMMITTER_NAME": "bashward",
    "GIT_COMMITTER_EMAIL": "bashward@localhost",
}
_programs: dict[str | None, str] = {}
"""By PATH. Once chosen it stays, so a program that a command later plants on the PATH is never run."""


class GitError(SandboxError):
    """Git failed, or is not installed. The message is what it said."""


def find_git(writable: Iterable[Path] = ()) -> str | None:
    """The git on the host's PATH. One that lies in `writable` is passed over, now and later."""
    path, folders = os.environ.get("PATH"), list(writable)
    known = _programs.get(path)
    if known and find_program("git", folders, [os.path.dirname(known)]):
        return known
    if found := find_program("git", folders):
        _programs[path] = found
    return found


@dataclass(frozen=True, slots=True)
class Git:
    """Git for one git folder, without the user's global settings. Every method blocks, on any thread."""

    folder: Path
    """The folder with HEAD, which for a linked worktree is its record under `worktrees`."""
    tree: Path | None = None
    """Where the checkout's files are, for the few commands that need to know."""
    variables: Mapping[str, str] = field(default_factory=dict)

    def command(self, *words: str) -> tuple[list[str], dict[str, str]]:
        """The arguments and the whole environment, for a caller that streams. Raises GitError."""
        known = _programs.get(os.environ.get("PATH"))
        if not (program := known or find_git([self.tree or self.folder.parent])):
            raise GitError("git is not installed")
        places = {"GIT_DIR": str(self.folder), "GIT_WORK_TREE": str(self.tree or self.folder)}
        return [program, *words], {**_ENVIRONMENT, **places, **self.variables}

    def run(
        self,
        *words: str,
        stdin: bytes | IO[bytes] = b"",
        stdout: IO[bytes] | None = None,
        accept: tuple[int, ...] = (0,),
    ) -> bytes:
        """What it printed, unless that goes to `stdout`. Raises GitError for a status not in `accept`."""
        argv, environment = self.command(*words)
        try:
            done = subprocess.run(
                argv,
                input=stdin if isinstance(stdin, bytes) else None,
                stdin=None if isinstance(stdin, bytes) else stdin,
                stdout=stdout or subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.tree or "/",
                env=environment,
                # In a session of its own, git outlives a Ctrl-C and so leaves no lock behind.
                start_new_session=True,
                timeout=_PATIENCE_SECONDS,
            )
        except (OSError, ValueError, subprocess.TimeoutExpired) as error:
            raise GitError(f"git {words[0]}: {error}") from None
        if done.returncode not in accept:
            said = " ".join(done.stderr.decode(errors="replace").split())[:300]
            raise GitError(f"git {words[0]}: {said or f'status {done.returncode}'}")
        return done.stdout or b""

    def text(self, *words: str, stdin: str = "", accept: tuple[int, ...] = (0,)) -> str:
        """As `run`, for text, without the last newline."""
        return os.fsdecode(self.run(*words, stdin=os.fsencode(stdin), accept=accept)).removesuffix("\n")

    def lines(self, *words: str, stdin: Iterable[str] = ()) -> list[str]:
        """As `run`, for lines."""
        text = self.text(*words, stdin="".join(f"{line}\n" for line in stdin))
        return text.split("\n") if text else []


@functools.lru_cache(256)
def parse_settings(text: bytes) -> tuple[Setting, ...]:
    """What a config file says, in order. Includes are not followed. Raises GitError if git refuses it."""
    if not text:
        return ()
    listed = Git(Path(os.devnull)).run("config", "--no-includes", "-z", "--list", "--file", "-", stdin=text)
    entries = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0")[:-1])
    return tuple((key, value if has_value else "true") for key, has_value, value in entries)

"""Allow rules that the user answered "always" to: a TOML file for each workspace, kept outside it."""

import fcntl
import hashlib
import json
import os
import re
import tempfile
import time
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bashward.config import Config, config_directory, guarding
from bashward.errors import ConfigError
from bashward.output import printable

VERSION = 1
MAX_FILE_BYTES = 1 << 20
PATIENCE = 5.0


def rules_file(workspace: Path) -> Path:
    """The hash tells workspaces apart. The name is there for whoever lists the folder."""
    real = os.path.realpath(workspace)
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", os.path.basename(real))[:40]
    return config_directory() / "rules" / f"{name}-{hashlib.sha256(os.fsencode(real)).hexdigest()[:32]}.toml"


def load_rules(workspace: Path) -> tuple[str, ...]:
    """Raises ConfigError, naming the file, unless it is absent or wholly sound."""
    file = rules_file(workspace)
    try:
        with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            status = os.fstat(stream.fileno())
            if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o002:
                raise ConfigError("other users can change it; make it yours, with mode 600")
            return _parse(stream.read(MAX_FILE_BYTES + 1))
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except OSError as error:
        raise ConfigError(f"cannot read the saved rules in {file}: {error.strerror}") from None
    except ConfigError as error:
        raise ConfigError(f"cannot use the saved rules in {file}: {error}") from None


def save_rules(workspace: Path, rules: Iterable[str]) -> Path:
    """Add to the workspace's rules, and return their file. On ConfigError the file is as it was."""
    file = rules_file(workspace)
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(file.parent):
            data = _render(workspace, dict.fromkeys([*load_rules(workspace), *rules]))
            _parse(data)  # A file that does not load would stop every later run in this workspace.
            _replace(file, data)
    except OSError as error:
        raise ConfigError(f"cannot save rules in {file}: {error.strerror}") from None
    return file


def with_saved_rules(config: Config, workspace: Path) -> Config:
    """`config` with the workspace's rules added to `policy.allow`, and their file out of commands' reach."""
    if not (rules := load_rules(workspace)):
        return config
    policy = config.policy.model_copy(update={"allow": tuple(dict.fromkeys([*config.policy.allow, *rules]))})
    return guarding(config.model_copy(update={"policy": policy}), rules_file(workspace))


def _parse(data: bytes) -> tuple[str, ...]:
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError("the file may have 1 MB at most")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"it is not valid TOML: {error}") from None
    if not table:
        return ()
    if table.get("version") != VERSION:
        raise ConfigError(f"this bashward reads version = {VERSION}, not {table.get('version')!r:.20}")
    if unknown := sorted(table.keys() - {"version", "workspace", "allow"}):
        raise ConfigError(f"unknown key {unknown[0]!r:.80}: the keys here are version, workspace, allow")
    return Config(policy={"allow": table.get("allow", [])}).policy.allow


def _render(workspace: Path, rules: Iterable[str]) -> bytes:
    lines = [
        '# Rules that you answered "always" to. Delete a line to be asked again.',
        f"version = {VERSION}",
        f"workspace = {_quote(printable(os.path.realpath(workspace), keep_newlines=False))}",
        "allow = [",
        *(f"    {_quote(rule)}," for rule in rules),
        "]\n",
    ]
    # Half a surrogate pair becomes an escape that TOML refuses, and so an error rather than another rule.
    return "\n".join(lines).encode(errors="backslashreplace")


def _quote(text: str) -> str:
    # JSON's strings are TOML's, except that TOML wants DEL escaped.
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _replace(file: Path, data: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=file.parent, prefix=".draft-")
    try:
        with open(descriptor, "wb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(descriptor)
        os.replace(draft, file)
    finally:
        Path(draft).unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The lock is on the folder, since each save replaces the file."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise ConfigError(f"cannot save rules: another process keeps {folder} locked") from None
                time.sleep(0.005)
        yield
    finally:
        # Closing alone would leave it held by any child that was forked meanwhile.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)

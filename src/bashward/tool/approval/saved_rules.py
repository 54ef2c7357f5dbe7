"""Allow rules that the user answered "always" to: a TOML file for each workspace, kept outside it."""

import fcntl
import json
import os
import tempfile
import time
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bashward.config import Config, config_directory, guarding
from bashward.config.places import workspace_label
from bashward.errors import ConfigError
from bashward.output import printable

VERSION = 2
"""It added `hosts`."""
MAX_FILE_BYTES = 1 << 20
PATIENCE = 5.0


@dataclass(frozen=True, slots=True)
class Saved:
    commands: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()


def rules_file(workspace: Path) -> Path:
    return config_directory() / "rules" / f"{workspace_label(workspace)}.toml"


def load_saved(workspace: Path) -> Saved:
    """Raises ConfigError, naming the file, unless it is absent or wholly sound."""
    file = rules_file(workspace)
    try:
        with open(file, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            status = os.fstat(stream.fileno())
            if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o002:
                raise ConfigError("other users can change it; make it yours, with mode 600")
            return _parse(stream.read(MAX_FILE_BYTES + 1))
    except (FileNotFoundError, NotADirectoryError):
        return Saved()
    except OSError as error:
        raise ConfigError(f"cannot read the saved rules in {file}: {error.strerror}") from None
    except ConfigError as error:
        raise ConfigError(f"cannot use the saved rules in {file}: {error}") from None


def save_rules(workspace: Path, rules: Iterable[str] = (), *, hosts: Iterable[str] = ()) -> Path:
    """Add to the workspace's rules, and return their file. On ConfigError the file is as it was."""
    file = rules_file(workspace)
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(file.parent):
            before = load_saved(workspace)
            data = _render(workspace, Saved((*before.commands, *rules), (*before.hosts, *hosts)))
            _parse(data)  # A file that does not load would stop every later run in this workspace.
            _replace(file, data)
    except OSError as error:
        raise ConfigError(f"cannot save rules in {file}: {error.strerror}") from None
    return file


def with_saved_rules(config: Config, workspace: Path) -> Config:
    """`config` with the workspace's rules and hosts allowed, and their file out of commands' reach."""
    if (saved := load_saved(workspace)) == Saved():
        return config
    if saved.commands:
        allow = tuple(dict.fromkeys([*config.policy.allow, *saved.commands]))
        config = config.model_copy(update={"policy": config.policy.model_copy(update={"allow": allow})})
    # A saved host adds to a network that the settings ask for, and opens none by itself.
    if saved.hosts and (config.network.allow or config.network.ask):
        allow = tuple(dict.fromkeys([*config.network.allow, *saved.hosts]))
        config = config.model_copy(update={"network": config.network.model_copy(update={"allow": allow})})
    return guarding(config, rules_file(workspace))


def _parse(data: bytes) -> Saved:
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError("the file may have 1 MB at most")
    try:
        table = tomllib.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError("it is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"it is not valid TOML: {error}") from None
    if not table:
        return Saved()
    if table.get("version") not in (1, VERSION):
        raise ConfigError(f"this bashward reads version = 1 or {VERSION}, not {table.get('version')!r:.20}")
    if unknown := sorted(table.keys() - {"version", "workspace", "allow", "hosts"}):
        raise ConfigError(
            f"unknown key {unknown[0]!r:.80}: the keys here are version, workspace, allow, hosts"
        )
    config = Config(policy={"allow": table.get("allow", [])}, network={"allow": table.get("hosts", [])})
    return Saved(config.policy.allow, config.network.allow)


def _render(workspace: Path, saved: Saved) -> bytes:
    lines = [
        '# Rules that you answered "always" to. Delete a line to be asked again.',
        f"version = {VERSION}",
        f"workspace = {_quote(printable(os.path.realpath(workspace), keep_newlines=False))}",
    ]
    for key, rules in {"allow": saved.commands, **({"hosts": saved.hosts} if saved.hosts else {})}.items():
        lines += [f"{key} = [", *(f"    {_quote(rule)}," for rule in dict.fromkeys(rules)), "]"]
    lines.append("")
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

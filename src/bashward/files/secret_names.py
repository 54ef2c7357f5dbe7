"""What the built-in list of secret files, secret_names.toml, says of a name. Pure."""

import re
import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

SKIPPED_FOLDERS = frozenset(_DATA["skipped_folders"])

_BACKUP = re.compile(rf"(?:[. _-](?:{'|'.join(_DATA['backups'])})\d*|\.?~[\d~]*)+\Z")
_DUPLICATE = re.compile(r"(?: \(\d+\)|(?: -)? copy(?: \d+)?)+(?=\.|\Z)")
"""What a browser or a file manager adds to the name of a second file."""
_EXAMPLE = re.compile(rf"(?:\A|[._-])(?:{'|'.join(_DATA['examples'])})(?=[._-]|\Z)")
_MARKS = frozenset(_DATA["backups"] + _DATA["examples"])
_LETTERS = re.compile("[a-z]+")
_NAMES = [(name, entry) for entry in _DATA["files"] for name in entry["names"]]
_PLAIN_NAMES = {name: entry for name, entry in _NAMES if "*" not in name}
_GLOBS = {name: entry for name, entry in _NAMES if "*" in name}
# A scan asks about every file, and these rule out nearly all of them quickly.
_BEGINNINGS = tuple(glob.partition("*")[0] for glob in _GLOBS if not glob.startswith("*"))
_MIDDLES = re.compile("|".join(re.escape(glob.split("*")[1]) for glob in _GLOBS if glob.startswith("*")))


@dataclass(frozen=True, slots=True)
class SecretKind:
    format: str
    """How to parse the file: "dotenv", "netrc" and so on, or else its extension."""
    hide: bool = False
    mixed: bool = False
    is_example: bool = False


def listed_kind(path: str) -> SecretKind | None:
    """For a file's path in the workspace: the kind of secret file that it is, or is an example of."""
    folder, _, name = path.lower().rpartition("/")
    if " " in name:
        name = _DUPLICATE.sub("", name)
    real_name = name
    if "~" in name or "#" in name or not _MARKS.isdisjoint(_LETTERS.findall(name)):
        name = _BACKUP.sub("", name.strip("#"))
        # A Terraform workspace's `default.tfstate` is real.
        is_real = name.startswith("default.") and name != "default.env"
        real_name = name if is_real else _EXAMPLE.sub("", name)
    kind = _kind(folder, real_name)
    if kind is None and real_name.endswith(".txt"):  # which Notepad adds
        kind = _kind(folder, real_name.removesuffix(".txt"))
    if real_name != name and (kind := kind or _kind(folder, f".{real_name}")):
        kind = replace(kind, hide=False, is_example=True)
    if kind is None or any(fnmatchcase(name, source) for source in _DATA["source"]):
        return None
    return kind if SKIPPED_FOLDERS.isdisjoint(folder.split("/")) else None


def extension(path: str) -> str:
    return _BACKUP.sub("", path.lower().rpartition("/")[2]).rpartition(".")[2]


def _kind(folder: str, name: str) -> SecretKind | None:
    entry = _PLAIN_NAMES.get(f"{folder.rpartition('/')[2]}/{name}") or _PLAIN_NAMES.get(name)
    if entry is None and (name.startswith(_BEGINNINGS) or _MIDDLES.search(name)):
        entry = next((_GLOBS[glob] for glob in _GLOBS if fnmatchcase(name, glob)), None)
    if entry is None:
        return None
    return SecretKind(
        entry.get("format", extension(name)), entry.get("hide", False), entry.get("mixed", False)
    )

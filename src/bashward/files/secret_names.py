"""What the built-in list of secret files, secret_names.toml, says of a name. Pure."""

import re
import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

_DATA = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))

SKIPPED_FOLDERS = frozenset(_DATA["skipped_folders"])

_BACKUP = re.compile(rf"(?:[. _-](?:{'|'.join(_DATA['backups'])})\d*|\.?~[\d~]*)+\Z")
_EXAMPLE = re.compile(rf"(?:\A|[._-])(?:{'|'.join(_DATA['examples'])})(?=[._-]|\Z)")
# A scan asks about every file, and this rules out nearly all of them: it has the longest word of each name.
_MAY_BE_LISTED = re.compile(
    "|".join(
        {
            max(re.findall("[a-z0-9]+", name.rpartition("/")[2]), key=len)
            for entry in _DATA["files"]
            for name in entry["names"]
        }
    )
)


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
    if not _MAY_BE_LISTED.search(name) or not SKIPPED_FOLDERS.isdisjoint(folder.split("/")):
        return None
    name = _BACKUP.sub("", name.strip("#"))
    if any(fnmatchcase(name, source) for source in _DATA["source"]):
        return None
    # A Terraform workspace's `default.tfstate` and Flask's `default.key` are real.
    real_name = name if name.startswith("default.") and name != "default.env" else _EXAMPLE.sub("", name)
    if real_name == name:
        return _kind(folder, name)
    kind = _kind(folder, real_name) or _kind(folder, f".{real_name}")
    return kind and replace(kind, hide=False, is_example=True)


def extension(path: str) -> str:
    return _BACKUP.sub("", path.lower().rpartition("/")[2]).rpartition(".")[2]


def _kind(folder: str, name: str) -> SecretKind | None:
    with_folder = f"{folder.rpartition('/')[2]}/{name}"
    for entry in _DATA["files"]:
        if any(_fits(with_folder if "/" in glob else name, glob) for glob in entry["names"]):
            return SecretKind(
                entry.get("format", extension(name)), entry.get("hide", False), entry.get("mixed", False)
            )
    return None


def _fits(name: str, glob: str) -> bool:
    return name == glob or ("*" in glob and max(glob.split("*"), key=len) in name and fnmatchcase(name, glob))

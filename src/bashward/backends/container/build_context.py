"""What a Dockerfile is built from: the files of its folder, and its base images. Every function blocks."""

import hashlib
import itertools
import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from string import Template
from typing import IO

import pathspec

_HEREDOC = re.compile(r"""<<-?(["']?)(\w+)\1.*\n(?:.*\n)*?\t*\2$""", re.MULTILINE)
_CONTINUATION = re.compile(r"\\[ \t]*\n")
_SOURCE = re.compile(r"\bfrom=([^\s,]+)")
_COMMENT = re.compile(r"^[ \t]*#.*\n", re.MULTILINE)


def base_images(dockerfile: str) -> dict[str, bool]:
    """The images that it starts from or copies from, and for each whether it names a platform.

    A name keeps its "$" unless that is a plain reference to an ARG with a default.
    """
    text = _CONTINUATION.sub(" ", _COMMENT.sub("", dockerfile.replace("\r\n", "\n")))
    images: dict[str, bool] = {}
    defaults: dict[str, str] = {}
    stages: list[str] = []
    for verb, *words in filter(None, map(str.split, _HEREDOC.sub("", text).splitlines())):
        options = list(itertools.takewhile(lambda word: word.startswith("--"), words))
        verb, words = verb.upper(), words[len(options) :]
        if verb == "ARG" and not stages:
            for name, _, value in (word.partition("=") for word in words if "=" in word):
                defaults[name] = Template(value.strip("\"'")).safe_substitute(defaults)
        is_from = verb == "FROM" and bool(words)
        for word in words[:1] if is_from else _SOURCE.findall(" ".join(options)):
            name = Template(word.strip("\"'")).safe_substitute(defaults if is_from else {})
            if not (name.lower() in (*stages, "scratch") or name.isdecimal()):
                images[name] = is_from and bool(options)
        if is_from:
            stages.append(words[2].lower() if len(words) > 2 else "")
    return images


def list_context(dockerfile: Path) -> list[str]:
    """The paths in its folder that .dockerignore leaves in, relative and in a fixed order."""
    rules = _ignore_rules(dockerfile)
    ignored = pathspec.PathSpec.from_lines("gitignore", rules)
    # Unlike git, Docker lets a rule bring back a file from an ignored folder.
    has_exceptions = any(rule.startswith("!") for rule in rules)

    def walk(folder: str) -> Iterator[str]:
        for entry in sorted(os.scandir(dockerfile.parent / folder), key=lambda entry: entry.name):
            path = posixpath.join(folder, entry.name)
            is_folder = entry.is_dir(follow_symlinks=False)
            is_kept = path == dockerfile.name or not ignored.match_file(path)
            if is_kept and (is_folder or entry.is_symlink() or entry.is_file()):
                yield path
            if is_folder and (is_kept or has_exceptions):
                yield from walk(path)

    return list(walk(""))


def _ignore_rules(dockerfile: Path) -> list[str]:
    """As gitignore would spell them. Each of Docker's starts at the top of the folder."""
    files = (dockerfile.with_name(f"{name}.dockerignore") for name in (dockerfile.name, ""))
    file = next(filter(Path.is_file, files), None)
    rules = []
    for line in map(str.strip, file.read_text("utf-8-sig", "replace").splitlines() if file else ()):
        pattern = posixpath.normpath(line.removeprefix("!").strip()).lstrip("/")
        if not line.startswith("#") and pattern not in ("", "."):
            rules.append(f"{'!' if line.startswith('!') else ''}/{pattern}")
    return rules


def digest(dockerfile: Path, paths: Sequence[str], base_ids: Sequence[str]) -> str:
    """It changes with all that the image could: names, modes, contents and base images."""
    whole = hashlib.sha256(repr((dockerfile.name, dockerfile.read_bytes(), list(base_ids))).encode())
    for path in paths:
        file, content = dockerfile.parent / path, ""
        if stat.S_ISLNK(mode := file.lstat().st_mode):
            content = os.readlink(file)
        elif stat.S_ISREG(mode):
            with file.open("rb") as stream:
                content = hashlib.file_digest(stream, "sha256").hexdigest()
        whole.update(ascii((path, mode, content)).encode())
    return whole.hexdigest()


def pack(dockerfile: Path, paths: Sequence[str], into: IO[bytes]) -> None:
    def as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with tarfile.open(fileobj=into, mode="w") as archive:
        for path in paths:
            # The Dockerfile itself may be a link to a file outside its folder.
            source = dockerfile.resolve() if path == dockerfile.name else dockerfile.parent / path
            archive.add(source, path, recursive=False, filter=as_roots)

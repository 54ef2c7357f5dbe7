"""Reading a project's manifests and lock files. A command may have written them: they are only text here."""

import codecs
import fnmatch
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bashward.cli.proposing.findings import Findings

MAX_FILE_BYTES = 64 << 20
MAX_DEPTH = 4
_MOST_FOLDERS = 5000
_PASSED_OVER = {"node_modules", "vendor", "target", "build", "dist", "venv", "site-packages", "__pycache__"}
_URL = r"""(?P<url>[^\s"'<>,}]{1,2000})"""
_TOML = rf"""\b(?:url|index-url|registry|git|index) ?= ?["']{_URL}"""
_DIRECT = rf"""(?:@ |(?:-i|-f|-e|--[a-z-]{{1,30}})[ =]+|^)(?=[a-z+]+://){_URL}"""
# File names, their package manager, and a pattern for the URLs of downloads, which skips home pages.
_FILES = (
    ("package.json", "npm", ""),
    ("package-lock.json npm-shrinkwrap.json", "npm", rf'"resolved": ?"{_URL}'),
    ("yarn.lock", "yarn", rf'^ +(?:resolved "?|resolution: "[^"\n]{{1,200}}?@(?=https?:)){_URL}'),
    ("pnpm-lock.yaml", "pnpm", rf"""\b(?:tarball|repo): ["']?{_URL}"""),
    (".npmrc", "npm", rf"""^(?:@[\w.-]+:)?registry ?= ?["']?{_URL}"""),
    (
        ".yarnrc .yarnrc.yml",
        "yarn",
        rf"""^ *(?:npmRegistryServer:|"?(?:@[\w.-]+:)?registry"?) +["']?{_URL}""",
    ),
    ("requirements*.txt constraints*.txt *-requirements.txt", "pip", _DIRECT),
    ("setup.py setup.cfg", "pip", ""),
    ("pyproject.toml", "pip", rf"""(?:\b(?:url|index-url|git) ?= ?["']|\w ?@ ?(?=[a-z+]+://)){_URL}"""),
    ("uv.lock uv.toml poetry.lock pdm.lock pylock*.toml Pipfile", "pip", _TOML),
    ("Pipfile.lock", "pip", rf'"(?:url|git|file)": ?"{_URL}'),
    ("Cargo.toml", "cargo", ""),
    # crates.io goes by the name of a git repository that cargo no longer fetches.
    ("Cargo.lock", "cargo", rf'^source = "(?![^"\n]{{0,200}}/crates\.io-index"){_URL}'),
    ("go.mod", "go", ""),
    ("Gemfile", "gem", rf"""^source ["']{_URL}"""),
    ("Gemfile.lock", "gem", rf"^ +remote: {_URL}"),
    ("composer.lock", "", rf'"dist": ?\{{\s{{0,40}}"type": ?"\w+",\s{{0,40}}"url": ?"{_URL}'),
    ("pom.xml", "mvn", rf"<(?:pluginR|r)epository>(?:(?!</?\w*epository>)[\s\S]){{0,1000}}?<url>{_URL}"),
    (
        "*.gradle *.gradle.kts",
        "mvn",
        rf"""\bmaven ?(?:\(|\{{\s{{0,40}}(?:url|setUrl)[ =(]+(?:uri\()?)["']{_URL}""",
    ),
    ("gradle-wrapper.properties maven-wrapper.properties", "", rf"^(?:distribution|wrapper)Url ?= ?{_URL}"),
    (".pre-commit-config.yaml", "", ""),
    (".gitmodules", "", rf"^[ \t]*url ?= ?{_URL}"),
)
_COMMENT = re.compile(r"(?:^|[ \t])#.*", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class ProjectFile:
    path: Path
    manager: str
    pattern: str


def find_files(workspace: Path) -> list[ProjectFile]:
    """Nearest first. No link is followed."""
    kinds = [
        (re.compile("|".join(map(fnmatch.translate, names.split()))), manager, pattern)
        for names, manager, pattern in _FILES
    ]
    found, folders = [], [(workspace, 0)]
    for folder, depth in folders:
        for entry in _entries(folder):
            if entry.is_dir(follow_symlinks=False):
                hidden = entry.name.startswith(".") and entry.name != ".mvn"
                if (
                    depth < MAX_DEPTH
                    and len(folders) < _MOST_FOLDERS
                    and not (hidden or entry.name in _PASSED_OVER)
                ):
                    folders.append((Path(entry.path), depth + 1))
            elif entry.is_file(follow_symlinks=False):
                name = f"requirements-{entry.name}" if folder.name == "requirements" else entry.name
                found += [ProjectFile(Path(entry.path), *kind[1:]) for kind in kinds if kind[0].match(name)]
    return found


def read_hosts(file: ProjectFile, workspace: Path, findings: Findings) -> None:
    if not file.pattern:
        return
    source = str(file.path.relative_to(workspace))
    try:
        text = _read(file.path)
    except OSError as error:
        findings.note(f"{source} was not read: {error.strerror or error}.")
        return
    # A lock file has thousands of URLs on a few hosts.
    urls = (match["url"].replace("\\", "") for match in re.finditer(file.pattern, text, re.MULTILINE))
    for url in dict.fromkeys("/".join(url.split("/", 3)[:3]) + "/" for url in urls):
        findings.add(url, source, trusted=False)
    if file.path.name == ".npmrc" and re.search("^registry ?=", text, re.MULTILINE):
        findings.variables.pop("npm_config_registry", None)  # it would outrank the project's choice


def _entries(folder: Path) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            yield from sorted(entries, key=lambda entry: entry.name)
    except OSError:
        return


def _read(path: Path) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        status = os.fstat(stream.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            raise OSError(f"it is not a file of at most {MAX_FILE_BYTES >> 20} MB")
        data = stream.read(MAX_FILE_BYTES)
    # PowerShell's `pip freeze >requirements.txt` writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return _COMMENT.sub("", data.decode("utf-16" if wide else "utf-8-sig", errors="replace"))

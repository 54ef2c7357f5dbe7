"""Which of the host's folders its toolchains need, found from PATH, and which files in them are secret."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bashward.backends.local.toolchains import ROOT_VARIABLES
from bashward.guards.mounts.plan import inside, trace
from bashward.host.reading import read_small_file

# A folder that has all the names of one row is a toolchain or a version manager, and is shared whole.
_INSTALLATIONS = (
    ("shims", "versions"),  # pyenv, rbenv, nodenv
    ("shims", "installs"),  # asdf, mise
    ("nvm.sh",),
    ("tools/image",),  # Volta
    ("conda-meta",),
    ("include/node",),
    ("VERSION", "pkg/tool"),  # Go
    ("release", "lib/modules"),  # Java
    ("Cellar",),  # Homebrew
)
# Of any other folder with a `bin`, which may well be somebody's project, only these parts are shared.
# Maven and Groovy do not start without their parts of `conf`, the rest of which may hold passwords.
_BESIDE_BIN = (
    "lib", "lib64", "libexec", "include", "share", "boot", "pyvenv.cfg", "conf/logging",
    "conf/groovy-starter.conf",
)  # fmt: skip
_CREDENTIALS = (
    ".condarc", ".env", ".netrc", ".npmrc", ".pypirc", "auth.json", "condarc", "credentials",
    "credentials.toml", "etc/npmrc", "pip.conf", "conf/settings.xml", "conf/settings-security.xml",
)  # fmt: skip
BESIDE_CACHES = (
    "settings.xml", "settings-security.xml", "gradle.properties", "token", "stored_tokens",
    "huggingface/token", "huggingface/stored_tokens",
)  # fmt: skip
"""More credentials, for the folders of `sandbox.caches`."""
_NOT_THE_DISTRIBUTIONS = (Path("/usr/local"), Path("/opt"))
_MAX_FOLDERS = 128


@dataclass(frozen=True, slots=True)
class Toolchains:
    paths: tuple[Path, ...]
    links: tuple[Path, ...]
    """Links on the way to them."""
    credentials: tuple[Path, ...]


def find_toolchains(
    host: Mapping[str, str], home: Path, system: Sequence[Path], writable: Sequence[Path]
) -> Toolchains:
    search = _Search(home, system, writable)
    programs = [Path(folder) for folder in host.get("PATH", "").split(":") if os.path.isabs(folder)]
    for name in ROOT_VARIABLES:
        if os.path.isabs(root := host.get(name, "")):
            if name == "VIRTUAL_ENV":
                programs.append(Path(root, "bin"))
            else:
                search.share(Path(root))
    search.add_venv(writable[0] / ".venv")
    search.add_venv(writable[0] / "venv")
    for folder in dict.fromkeys(programs):
        search.add_programs(folder)
    # These two keep what they install away from their own program, where PATH does not lead.
    data = Path(host.get("XDG_DATA_HOME") or home / ".local/share")
    for program, folder in (("rustup", home / ".rustup"), ("uv", data / "uv/python")):
        if os.path.isdir(folder) and any(os.path.exists(f"{place}/{program}") for place in programs):
            search.share(folder)
    paths = [path for path in search.paths if not inside(path.parent, search.paths)]
    found = [*credentials_in(search.paths), *_conda_variables([*search.paths, *programs], programs)]
    return Toolchains(tuple(paths), tuple(search.links), tuple(found))


def credentials_in(folders: Iterable[Path], more: Sequence[str] = ()) -> list[Path]:
    secret = [f"{folder}/{name}" for folder in folders for name in (*_CREDENTIALS, *more)]
    return [Path(path) for path in secret if os.access(path, os.F_OK) and os.path.isfile(path)]


def _conda_variables(folders: Sequence[Path], programs: Sequence[Path]) -> list[Path]:
    """Where the conda environments in and around `folders` keep their users' variables.

    An environment on PATH keeps its activation scripts, with which its packages set themselves up.
    """
    nearby = {place for folder in folders for place in (folder, *folder.parents[:3])}
    roots = {Path(os.path.realpath(place)) for place in nearby if os.path.isdir(f"{place}/conda-meta")}
    in_use = {Path(os.path.realpath(folder)) for folder in programs} if roots else set()
    found = []
    for environment in {*roots, *(inner for root in roots for inner in root.glob("envs/*"))}:
        scripts = () if environment / "bin" in in_use else ("activate.d", "deactivate.d", "env_vars.d")
        found += [environment / "conda-meta/state", *(environment / "etc/conda" / name for name in scripts)]
    return sorted(path for path in found if os.path.exists(path))


class _Search:
    def __init__(self, home: Path, system: Sequence[Path], writable: Sequence[Path]) -> None:
        self.paths: list[Path] = []
        self.links: dict[Path, None] = {}
        self._home = home
        self._system = system
        self._writable = writable
        self._seen: set[Path] = set()
        # To share one of these, or a folder above one, would be to share far more than a toolchain.
        self._too_wide = (home / ".local/share", home / ".config", home / ".cargo", Path("/tmp"), *writable)

    def share(self, path: Path) -> None:
        if (end := self._follow(path)) is None or inside(end, [*self._system, *self.paths]):
            return
        if not any(inside(wide, [end]) for wide in self._too_wide):
            self.paths.append(end)

    def add_programs(self, folder: Path) -> None:
        if folder in self._seen or len(self._seen) > _MAX_FOLDERS:
            return
        self._seen.add(folder)
        if inside(folder, self._writable):
            self.add_venv(folder.parent)
            return
        if (end := self._follow(folder)) is None or inside(end, self.paths):
            return
        if inside(end, self._system):
            # These are in view already, but people fill them with links to what they installed elsewhere.
            if inside(end, _NOT_THE_DISTRIBUTIONS):
                self.add_venv(end.parent)
                self._add_linked_programs(end)
            return
        for root in list(end.parents)[:4]:
            if any(all(os.path.exists(f"{root}/{name}") for name in row) for row in _INSTALLATIONS):
                self.share(root)
        if inside(end, self.paths):
            return
        self.share(end)
        if end.name in ("bin", "sbin") and end.parent != self._home:
            for name in _BESIDE_BIN:
                if os.path.exists(part := end.parent / name):
                    self.share(part)
            self.add_venv(end.parent)
        self._add_linked_programs(end)

    def add_venv(self, venv: Path) -> None:
        """Share the Python that a venv was made from. A command may have written its settings."""
        if match := re.search(r"^home *= *(/.*?)\s*$", read_small_file(venv / "pyvenv.cfg"), re.MULTILINE):
            programs = self._follow(Path(match[1]))
            if programs and programs.name == "bin" and any(programs.parent.glob("lib*/p*3*/os.py")):
                self.add_programs(programs)

    def _add_linked_programs(self, folder: Path) -> None:
        try:
            links = [entry.path for entry in os.scandir(folder) if entry.is_symlink()]
        except OSError:
            return
        for link in links:
            if "/" not in os.readlink(link) or inside(Path(os.path.realpath(link)), [folder, *self._system]):
                continue
            if (end := self._follow(Path(link))) and os.path.isfile(end) and os.access(end, os.X_OK):
                if end.parent.name == "bin":
                    self.add_programs(end.parent)
                self.share(end)

    def _follow(self, path: Path) -> Path | None:
        """Where `path` leads, unless that is nowhere or commands had a say in it."""
        if not os.path.exists(path):
            return None
        if os.path.realpath(path) == str(path):
            return None if inside(path, self._writable) else path
        steps, end = trace(path)
        if any(inside(step, self._writable) for step in (*steps, end)):
            return None
        self.links.update(dict.fromkeys(filter(os.path.islink, steps)))
        return end

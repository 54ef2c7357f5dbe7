"""The settings that `bashward init` proposes, and the file that holds them."""

import asyncio
import fnmatch
import json
import os
from dataclasses import dataclass
from pathlib import Path

from bashward.cli.proposing.findings import Findings
from bashward.cli.proposing.managers import Managers
from bashward.cli.proposing.project import ProjectFile, find_files, read_hosts
from bashward.config import Config
from bashward.config.layers import keys_in, usual_config_file
from bashward.config.recommended import RECOMMENDED
from bashward.errors import BashwardError
from bashward.guards.caches import KNOWN
from bashward.guards.mounts.plan import inside
from bashward.output.printable import printable
from bashward.sandbox import Backend
from bashward.sandbox.backend import find_backend, honours

# Strongest first. "none" confines nothing, so it is never proposed.
_WITHOUT_IMAGE = ("bubblewrap", "landlock")
_WITH_IMAGE = ("container",)
_PATIENCE_SECONDS = 600
_MOST_SOURCES = 3
_COMMENTS = {
    "sandbox.parent_repository": "lets git work here, and shows commands that repository's whole history",
    "sandbox.caches": "commands can read all that these hold; what they write there stays in the sandbox",
    "limits.on_timeout": "a slow command goes on as a job",
    "network.ask": "asks you about any other host",
}


@dataclass(frozen=True, slots=True)
class Proposal:
    workspace: Path
    settings: dict[str, object]
    """By "section.key"."""
    findings: Findings


def propose(workspace: Path, usual: Config, backend_name: str | None, image: str | None) -> Proposal:
    """`usual` are the user's settings for every workspace. The proposal adds to them, and undoes none."""
    findings, given = Findings(), keys_in([usual_config_file()])
    if not (backend_name or image) and "sandbox.backend" in given:
        backend_name = usual.sandbox.backend
    backend = _backend_that_starts(usual, backend_name, image, findings)
    settings: dict[str, object] = {"sandbox.backend": backend.name}
    if image:
        settings["sandbox.image"] = image
    # The file holds for every front end, and only `run` shows a person each change.
    wanted = {key: value for key, value in RECOMMENDED.items() if key != "policy.allow_undoable"}
    if top := _repository_above(workspace):
        wanted = {"sandbox.parent_repository": True, **wanted}
    if usual.network.open:
        del wanted["network.ask"]
    settings |= {key: value for key, value in wanted.items() if key not in given and honours(backend, key)}
    if "sandbox.parent_repository" in settings:
        findings.note(f"The workspace lies in the repository {top}, whose whole history commands will see.")
    files = find_files(workspace)
    if honours(backend, "sandbox.caches") and (caches := _caches_used(files, workspace, usual)):
        settings["sandbox.caches"] = caches
        if backend.name == "landlock":
            findings.note(
                "Landlock copies each of sandbox.caches at every start, so take out any that is large."
            )
    if not usual.network.open and honours(backend, "network.allow"):
        Managers(workspace, findings).ask(file.manager for file in files)
        for file in files:
            read_hosts(file, workspace, findings)
    for name in (*usual.env.set, *usual.env.inherit):
        findings.variables.pop(name, None)
    for name in usual.env.home_files:
        findings.home_files.pop(name, None)
    return Proposal(workspace, settings, findings)


def sources_of(sources: list[str]) -> str:
    more = f" and {len(sources) - _MOST_SOURCES} more" if len(sources) > _MOST_SOURCES else ""
    return one_line(", ".join(sources[:_MOST_SOURCES]) + more)


def one_line(text: str) -> str:
    """A file's name is the project's to choose, and must neither end a comment nor drive the terminal."""
    return printable(text, keep_newlines=False).encode(errors="backslashreplace").decode()


def render(proposal: Proposal) -> str:
    findings = proposal.findings
    sections: dict[str, list[str]] = {}
    for key, value in proposal.settings.items():
        section, _, name = key.partition(".")
        comment = f"  # {_COMMENTS[key]}" if key in _COMMENTS else ""
        sections.setdefault(section, []).append(f"{name} = {json.dumps(value, ensure_ascii=False)}{comment}")
    hosts = [f'    "{host}",  # {sources_of(sources)}' for host, sources in findings.hosts.items()]
    hosts += [f'    # "{host}",  # private; {sources_of(found)}' for host, found in findings.doubtful.items()]
    if hosts:
        sections["network"] = [*sections.pop("network", ()), "allow = [", *hosts, "]"]
    if findings.variables:
        sections["env.set"] = [
            "# Your package managers' own config files stay out of the sandbox.",
            *(
                f"{name} = {json.dumps(one_line(value), ensure_ascii=False)}"
                for name, value in findings.variables.items()
            ),
        ]
    if findings.home_files:
        sections["env.home_files"] = ["# Your mirrors, without their logins."]
        for name, text in findings.home_files.items():
            escaped = [json.dumps(one_line(line), ensure_ascii=False)[1:-1] for line in text.splitlines()]
            sections["env.home_files"] += [f'"{name}" = """', *escaped, '"""']
    lines = [
        f"# bashward's settings for {one_line(str(proposal.workspace))}",
        "# They add to your config.toml, if you have one.",
        "version = 1",
    ]
    for section, rows in sections.items():
        lines += ["", f"[{section}]", *rows]
    return "\n".join([*lines, ""])


def _caches_used(files: list[ProjectFile], workspace: Path, usual: Config) -> list[str]:
    names = {file.path.name for file in files}
    shared = (*usual.sandbox.caches, *usual.sandbox.write)
    covered = [workspace, *(workspace / os.path.expanduser(text) for text in shared)]
    paths = [
        known.on_host()
        for known in KNOWN
        if any(fnmatch.filter(names, each) for each in known.used_by.split())
    ]
    return [
        f"~/{path.relative_to(Path.home())}" if inside(path, [Path.home()]) else str(path)
        for path in paths
        if os.path.isdir(path) and not inside(path, covered)
    ]


def _repository_above(workspace: Path) -> Path | None:
    top = next((path for path in (workspace, *workspace.parents) if os.path.lexists(path / ".git")), None)
    # A repository at home holds the user's dotfiles, and is not the project's.
    return None if top in (workspace, Path.home().resolve(), Path("/")) else top


def _backend_that_starts(usual: Config, named: str | None, image: str | None, findings: Findings) -> Backend:
    failures = []
    for name in [named] if named else _WITH_IMAGE if image else _WITHOUT_IMAGE:
        backend = find_backend(name)
        sandbox = usual.sandbox.model_copy(update={"backend": name, **({"image": image} if image else {})})
        try:
            trial = backend.diagnose(usual.model_copy(update={"sandbox": sandbox}))
            diagnosis = asyncio.run(asyncio.wait_for(trial, _PATIENCE_SECONDS))
        except (BashwardError, OSError, ImportError) as error:
            failures.append(f"{name} does not start: {error or 'it gave no answer'}")
            continue
        if diagnosis.starts:
            for failure in failures:
                findings.note(f"{failure}. {name} is weaker; `bashward doctor` shows how, and the remedy.")
            return backend
        failures.append(f"{name} does not start: {diagnosis.detail}")
    hint = "" if image or named else ", or --image IMAGE proposes a container"
    raise BashwardError(f"{'; '.join(failures)}. `bashward doctor` shows the remedies{hint}")

"""`bashward init`: propose settings for a project, and save them outside it."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bashward.cli.options import Workspace, backends_named, load_settings

if TYPE_CHECKING:
    from bashward.cli.proposing.proposal import Proposal


def command(
    workspace: Workspace = Path(),
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the strongest one that starts here.")
    ] = None,
    image: Annotated[str | None, typer.Option(metavar="NAME", help="Run commands in this image.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Save the proposal without asking.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the workspace's earlier settings.")] = False,
) -> None:
    """Propose settings for a project, and save them where commands cannot reach. Runs nothing of it."""
    from bashward.cli.proposing.proposal import one_line, propose, render
    from bashward.config.layers import workspace_config_file
    from bashward.errors import BashwardError

    backends_named(backend)
    folder = Path(os.path.realpath(workspace.expanduser()))
    if not folder.is_dir():
        raise BashwardError(f"the workspace {folder} is not a directory")
    file = workspace_config_file(folder)
    if file.resolve().is_relative_to(folder):
        raise BashwardError(f"{folder} holds your own settings; run this in a project's folder")
    if os.path.lexists(file) and not force:
        raise BashwardError(f"this workspace has settings already: edit {file}, or add --force")
    proposal = propose(folder, load_settings(None), backend, image)
    _show(proposal)
    if not (yes or _confirmed(proposal)):
        typer.echo("Nothing was saved.")
        raise typer.Exit(1)
    _save(file, render(proposal))
    typer.echo(f"Saved in {one_line(str(file))}\nbashward's commands now use it in this workspace.")


def _show(proposal: "Proposal") -> None:
    import json

    from bashward.cli.proposing.proposal import one_line, sources_of

    findings = proposal.findings
    lines = [f"Settings for {proposal.workspace}:"]
    lines += [f"  {key} = {json.dumps(value)}" for key, value in proposal.settings.items()]
    lines += [f"  env.set.{name} = {json.dumps(value)}" for name, value in findings.variables.items()]
    lines += [f"  env.home_files: ~/{name}, with your mirrors and no login" for name in findings.home_files]
    width = max(map(len, [*findings.hosts, *findings.doubtful]), default=0)
    lines += ["", "Hosts that commands may reach:" if findings.hosts else "No host was found to allow."]
    for number, (host, sources) in enumerate(findings.hosts.items(), 1):
        lines.append(f"  {number:>2}  {host:<{width}}  from {sources_of(sources)}")
    if findings.doubtful:
        lines += ["", "Left out, as private addresses that only the project names:"]
        lines += [
            f"      {host:<{width}}  from {sources_of(found)}" for host, found in findings.doubtful.items()
        ]
    if findings.notes:
        lines += ["", *findings.notes]
    typer.echo("\n".join([*map(one_line, lines), ""]))


def _confirmed(proposal: "Proposal") -> bool:
    hosts = proposal.findings.hosts
    numbered = {str(number): host for number, host in enumerate(hosts, 1)}
    while True:
        more = "  [numbers] yes, without those hosts" if hosts else ""
        typer.echo(f"Save? [y] yes  [n] no{more}: ", nl=False)
        if not (line := sys.stdin.buffer.readline().decode(errors="replace")):
            typer.echo("\nNo answer came; --yes saves without asking.")
            return False
        words = line.lower().replace(",", " ").split()
        if words in (["y"], ["yes"], ["n"], ["no"]):
            return words[0].startswith("y")
        if words and set(words) <= numbered.keys():
            for word in set(words):
                del hosts[numbered[word]]
            return True


def _save(file: Path, text: str) -> None:
    from bashward.config.layers import load_layers, usual_config_file

    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = file.with_suffix(f".{os.getpid()}.draft")
    try:
        draft.write_text(text, encoding="utf-8")
        # A file that does not load would stop every command in this workspace.
        load_layers([usual_config_file(), draft])
        if file.exists():
            file.replace(old := file.with_suffix(".toml.old"))
            typer.echo(f"The earlier settings are in {old.name}, beside the new.")
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)

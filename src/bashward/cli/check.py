"""`bashward check`: the verdict on a command, and the rule behind each part. It runs nothing."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bashward.cli.options import ConfigFile, Workspace, load_config
from bashward.errors import BashwardError

if TYPE_CHECKING:
    from bashward.policy import Decision

_EXIT_CODES = {"allow": 0, "ask": 1, "deny": 3}
_COLOURS = {"allow": "green", "ask": "yellow", "deny": "red"}


def command(
    text: Annotated[
        str,
        typer.Argument(metavar="COMMAND", help="The command, as one argument, or - to read it from stdin."),
    ],
    workspace: Workspace = Path(),
    config: ConfigFile = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the decision as one JSON object.")] = False,
) -> None:
    """Say whether a command would run, and why. Exits with 0 for allow, 1 for ask and 3 for deny."""
    from bashward.policy import Policy
    from bashward.sandbox.backend import find_backend

    if not workspace.is_dir():
        raise BashwardError(f"the workspace {workspace} is not a folder")
    if text == "-":
        text = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    settings = load_config(config, workspace)
    enforces = find_backend(settings.sandbox.backend).enforces
    policy = Policy.for_sandbox(settings, enforces, str(workspace.resolve()))
    decision = policy.check(text)
    rules = policy.suggest(decision)
    if as_json:
        from dataclasses import asdict

        print(json.dumps({"version": 1, **asdict(decision), "suggested": rules}))
    else:
        _explain(decision, rules)
    raise typer.Exit(_EXIT_CODES[decision.verdict])


def _explain(decision: "Decision", rules: tuple[str, ...]) -> None:
    from bashward.output import printable

    def verdict(name: str, width: int = 0) -> str:
        return typer.style(name.ljust(width), fg=_COLOURS[name], bold=True)

    typer.echo(f"{verdict(decision.verdict)}: {printable(decision.reason)}")
    for part in decision.parts:
        typer.echo(f"  {verdict(part.verdict, 5)}  {printable(part.reason)}  [{printable(part.rule)}]")
    if not decision.parts:
        typer.echo(f"  [{decision.rule}]")
    if rules:
        typer.echo(f"To allow it, add to policy.allow: {printable(', '.join(map(json.dumps, rules)))}")

"""`bashward undo`: take back what tools changed in a workspace."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from bashward.cli.options import ConfigFile, Workspace, load_settings
from bashward.errors import BashwardError

if TYPE_CHECKING:
    from bashward.checkpoints.history import History, Step

_MOST_LISTED = 40


def command(
    workspace: Workspace = Path(),
    config: ConfigFile = None,
    to: Annotated[int | None, Option(metavar="ID", help="Take back all since this checkpoint.")] = None,
    everything: Annotated[
        bool, Option("--all", help="Take back all of the last run that changed files.")
    ] = False,
    listing: Annotated[bool, Option("--list", help="List the checkpoints, and change nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Even files that someone else has changed since.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Take back the agent's last call that changed files. Run it again to go further back."""
    import shlex
    import sys

    from bashward.checkpoints.outside import checkpoints_of
    from bashward.checkpoints.restore import Conflict
    from bashward.cli import changes
    from bashward.files.entries import visible

    def choose(history: "History") -> "list[Step]":
        return (
            history.last_run() if everything else history.latest(force) if to is None else history.since(to)
        )

    if everything and to is not None:
        raise BashwardError("give --all or --to, not both")
    with checkpoints_of(workspace, load_settings(config, workspace)) as checkpoints:
        if listing:
            changes.show(changes.checkpoint_rows(checkpoints.listed()))
            return
        try:
            plan = checkpoints.plan(choose, force=force)
        except Conflict as error:
            raise BashwardError(f"{error}; --force overwrites that, after a checkpoint") from None
        if not yes and ((planned := visible(plan.delta)) or plan.git_facts()):
            changes.show(changes.undo_rows(planned, plan.git_facts(), _MOST_LISTED))
            if not sys.stdin.isatty():
                raise BashwardError("nothing was undone, because there is no terminal to ask at: add --yes")
            if not typer.confirm("Go ahead?", err=True):
                raise typer.Exit(1)
        undone = checkpoints.undo(choose, plan, force=force)
    if yes:
        changes.show(changes.undo_rows(undone, undone.git, _MOST_LISTED))
    for note in undone.notes:
        typer.echo(changes.one_line(note))
    if undone or undone.git:
        place = [] if workspace == Path() else ["--workspace", str(workspace)]
        again = shlex.join(["bashward", "undo", "--to", str(undone.redo), *place])
        typer.echo(changes.one_line(f"took back {changes.amount(undone)}; to redo: {again}"))
    elif not undone.notes:
        typer.echo("there is nothing to undo")

"""`bashward undo`: take back what the workspace's last tool changed."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bashward.cli.options import ConfigFile, Workspace, load_settings
from bashward.errors import BashwardError

_MOST_LISTED = 40


def command(
    workspace: Workspace = Path(),
    config: ConfigFile = None,
    to: Annotated[int | None, Option(metavar="ID", help="Take back all since this checkpoint.")] = None,
    everything: Annotated[bool, Option("--all", help="Take back all of the last run.")] = False,
    listing: Annotated[bool, Option("--list", help="List the checkpoints, and change nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Even files that someone else has changed since.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask first.")] = False,
) -> None:
    """Take back the agent's last call that changed files. Run it again to go further back."""
    import shlex
    import sys

    from bashward.checkpoints.last_tool import last_tool
    from bashward.checkpoints.restore import Conflict
    from bashward.cli import changes
    from bashward.files.entries import visible

    if everything and to is not None:
        raise BashwardError("give --all or --to, not both")
    to = 1 if everything else to
    with last_tool(workspace, load_settings(config, workspace)) as tool:
        if listing:
            tool.delta(None)
            changes.show(changes.checkpoint_rows(tool.recorder.history.checkpoints()))
            return
        try:
            plan, steps = tool.plan(to, force)
        except Conflict as error:
            raise BashwardError(f"{error}; --force overwrites that, after a checkpoint") from None
        if (planned := visible(plan.delta)) and not yes:
            changes.show(changes.undo_rows(planned, _MOST_LISTED))
            if not sys.stdin.isatty():
                raise BashwardError("nothing was undone, because there is no terminal to ask at: add --yes")
            if not typer.confirm("Go ahead?", err=True):
                raise typer.Exit(1)
            asked, (plan, steps) = plan, tool.plan(to, force)
            if plan.delta != asked.delta:
                raise BashwardError("nothing was undone, because those files have changed meanwhile")
        undone = tool.undo(plan, steps)
    if yes:
        changes.show(changes.undo_rows(undone, _MOST_LISTED))
    for note in undone.notes:
        typer.echo(changes.one_line(note))
    if undone:
        place = [] if workspace == Path() else ["--workspace", str(workspace)]
        again = shlex.join(["bashward", "undo", "--to", str(undone.redo), *place])
        typer.echo(changes.one_line(f"took back {changes.files(len(undone))}; to redo: {again}"))
    elif not undone.notes:
        typer.echo("there is nothing to undo")

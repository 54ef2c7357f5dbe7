"""`bashward diff`: what tools changed in a workspace."""

from pathlib import Path
from typing import Annotated

from typer import Option

from bashward.cli.options import ConfigFile, Workspace, load_settings

VERSION = 1


def command(
    workspace: Workspace = Path(),
    config: ConfigFile = None,
    since: Annotated[int | None, Option(metavar="ID", help="A checkpoint, from `undo --list`.")] = None,
    stat: Annotated[bool, Option("--stat", help="One line for each file.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    colour: Annotated[
        bool | None, Option("--color/--no-color", help="Default: at a terminal.", show_default=False)
    ] = None,
) -> None:
    """Show what the agent changed in the last run that changed files here."""
    import json
    import sys

    from bashward.checkpoints.diff import file_diffs
    from bashward.checkpoints.outside import checkpoints_of
    from bashward.checkpoints.reports import host_may_run, told_of_risks
    from bashward.cli import changes

    with checkpoints_of(workspace, load_settings(config, workspace)) as tool:
        delta = tool.delta(since)
        diffs = list(file_diffs(delta, tool.store, tool.secrets))
        risky = [tool.redactor.redact(changes.one_line(path))[0] for path in host_may_run(delta)]
    if as_json:
        rows = [
            {"path": each.path, "kind": each.kind, "added": each.added, "removed": each.removed}
            | ({} if stat else {"diff": each.text})
            for each in diffs
        ]
        print(json.dumps({"version": VERSION, "changes": rows, "host_may_run": risky}))
        return
    changes.show(changes.stat_rows(diffs) if stat else changes.diff_rows(diffs), colour=colour)
    if risky:
        print(told_of_risks(risky), file=sys.stderr)
    elif not diffs:
        print("nothing has changed", file=sys.stderr)

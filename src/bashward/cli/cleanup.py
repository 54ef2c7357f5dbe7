"""`bashward cleanup`: remove what dead hosts left behind, and old checkpoints."""

from pathlib import Path
from typing import Annotated

import typer

from bashward.cli.options import ConfigFile, backends_named, load_config


def command(
    config: ConfigFile = None,
    backend: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Default: the configured one if it can leave anything, else all."),
    ] = None,
    remove: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Remove only this snapshot or built image. May be repeated."),
    ] = None,
    remove_all: Annotated[
        bool, typer.Option("--remove-all", help="Remove only the snapshots and built images, all of them.")
    ] = False,
) -> None:
    """Remove old checkpoints, and containers and pods whose host died. List the snapshots."""
    import asyncio

    from bashward.checkpoints.outside import record_killed_calls
    from bashward.checkpoints.pruning import clean_up
    from bashward.errors import BashwardError
    from bashward.guards.git.pointers import remove_old_notes
    from bashward.guards.git.storage import recover
    from bashward.output.printable import printable
    from bashward.sandbox import Backend
    from bashward.sandbox.backend import find_backend
    from bashward.sandbox.images import KeepsImages

    def can_leave_things(name: str) -> bool:
        try:
            return type(find_backend(name)).cleanup is not Backend.cleanup
        except BashwardError:  # said below, where it does not stop the others
            return True

    names = backends_named(backend)
    settings = load_config(config, Path.cwd())
    if remove or remove_all:
        if not isinstance(keeper := find_backend(backend or "container"), KeepsImages):
            raise BashwardError(f"the {backend!r} back end keeps no images")
        for line in asyncio.run(keeper.remove_images(settings, None if remove_all else remove)):
            typer.echo(printable(line))
        return
    for workspace in record_killed_calls(settings):
        typer.echo(printable(f"checkpoints: recorded the last changes of a dead host in {workspace}"))
    for folder, problem in recover().items():
        typer.echo(printable(f"git: {problem or f'carried the last changes of a dead host to {folder}'}"))
    remove_old_notes()
    for line in clean_up(settings.checkpoints):
        typer.echo(printable(f"checkpoints: {line}"))
    chosen = backend or settings.sandbox.backend
    for name in [chosen] if backend or can_leave_things(chosen) else filter(can_leave_things, names):
        try:
            lines = asyncio.run(find_backend(name).cleanup(settings))
        except BashwardError as error:
            if name == chosen:
                raise
            typer.echo(printable(f"{name}: not checked: {error}"), err=True)
            continue
        for line in lines or ["nothing was left"]:
            typer.echo(printable(f"{name}: {line}"))

"""`bashward doctor`: which back ends start on this machine, and what each enforces."""

import dataclasses
import json
import re
import shutil
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bashward.cli.options import ConfigFile, backends_named, load_config

if TYPE_CHECKING:
    from bashward.config import Config
    from bashward.sandbox.backend import Diagnosis

_FORMAT_VERSION = 1
_PATIENCE_SECONDS = 120


def command(
    config: ConfigFile = None,
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Try only this back end. Default: all of them.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Start each back end, and show what it enforces. Exits with 1 if the one in use does not start."""
    import asyncio

    names = backends_named(backend)
    settings = load_config(config, Path.cwd())
    in_use = settings.sandbox.backend
    found = []
    for name in names:
        found.append(asyncio.run(_diagnose(name, settings)))
        if not as_json:
            typer.echo(_render(found[-1], name == in_use))
    if as_json:
        backends = [dataclasses.asdict(diagnosis) for diagnosis in found]
        typer.echo(json.dumps({"version": _FORMAT_VERSION, "in_use": in_use, "backends": backends}, indent=2))
    if not any(diagnosis.starts for diagnosis in found if diagnosis.backend == (backend or in_use)):
        raise typer.Exit(1)


async def _diagnose(name: str, config: "Config") -> "Diagnosis":
    import asyncio

    from bashward.errors import how_to_install
    from bashward.sandbox.backend import Diagnosis, find_backend

    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await find_backend(name).diagnose(config)
    except ImportError as error:
        remedy = how_to_install(name) if name == "kubernetes" else "reinstall bashward"
        return Diagnosis(name, False, f"a module is missing: {error.name or error}", remedy)
    except TimeoutError:
        return Diagnosis(name, False, f"no answer within {_PATIENCE_SECONDS} s")
    except Exception as error:  # this command is for broken machines, and one back end must not hide the rest
        return Diagnosis(name, False, f"{type(error).__name__}: {error}")


def _render(diagnosis: "Diagnosis", in_use: bool) -> str:
    from bashward.output.printable import printable

    width = max(shutil.get_terminal_size((100, 24)).columns, 60)

    def wrapped(label: str, text: str) -> str:
        # A command in backticks is there to be copied, so it stays on one line.
        glued = re.sub("`[^`]*`", lambda command: command[0].replace(" ", "\0"), printable(text))
        return textwrap.fill(
            glued,
            width,
            initial_indent=label,
            subsequent_indent=" " * len(label),
            break_long_words=False,
            break_on_hyphens=False,
        ).replace("\0", " ")

    verdict = "starts" if diagnosis.starts else "does not start"
    lines = [
        f"{diagnosis.backend}{' (in use)' if in_use else ''}: {verdict}",
        wrapped("  ", diagnosis.detail),
    ]
    if diagnosis.remedy:
        lines.append(wrapped("  remedy: ", diagnosis.remedy))
    column = max((len(guard.name) for guard in diagnosis.guards), default=0)
    for guard in diagnosis.guards:
        label = f"  {guard.name:<{column}}  {guard.strength:<4}  "
        lines.append(wrapped(label, guard.how))
        if guard.remedy:
            lines.append(wrapped(f"{' ' * len(label)}remedy: ", guard.remedy))
    return "\n".join(lines) + "\n"

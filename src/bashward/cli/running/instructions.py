"""What `bashward run` tells the model before the task."""

import os
from collections.abc import Callable
from pathlib import Path

from bashward import BashTool
from bashward.files.hidden import HiddenPaths
from bashward.host.reading import read_file
from bashward.tool.base import runner_of

SYSTEM = (
    "You are a software engineer working in the user's project. Do the task with the tools you have, "
    "check the outcome, and end with a short, truthful account of what you did and what is left. "
    "Your text is shown as it is in a terminal, so use little markup."
)
_FILES = ("AGENTS.md", "CLAUDE.md")
_MOST_BYTES = 64 << 10


def system_prompt(bash: BashTool, added: str, tell_user: Callable[[str], None]) -> str:
    return "\n\n".join(filter(None, [SYSTEM, _project_instructions(bash, tell_user), added]))


def _project_instructions(bash: BashTool, tell_user: Callable[[str], None]) -> str:
    session = runner_of(bash).session
    spec = session.sandbox.spec
    for name in _FILES:
        # One is often a link to the other. But a command may have made it a link to the user's secrets.
        path = Path(os.path.realpath(spec.workspace / name))
        if not (path.is_relative_to(spec.workspace) and path.suffix == ".md") or HiddenPaths(spec).is_hidden(
            str(path.relative_to(spec.workspace)), False
        ):
            tell_user(f"{name} is not given to the model: it is hidden, or no Markdown file of the workspace")
        elif (data := read_file(path, 2 * _MOST_BYTES)).strip():
            text, _ = session.redactor.redact(data.decode("utf-8-sig", errors="replace"))
            if len(text) > _MOST_BYTES or len(data) == 2 * _MOST_BYTES:
                text = f"{text[:_MOST_BYTES]}\n[This is only the start. Read the file for the rest.]"
            return f"The project's instructions, from its {name}:\n\n{text.strip()}"
    return ""

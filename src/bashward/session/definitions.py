"""What the API and the model are told about the bash tool. Pure."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from bashward.config import Config
from bashward.errors import BashwardError

BashType = Literal["bash_20250124", "bash_20241022"]

BASH_DESCRIPTION = (
    "Run a command in a persistent bash shell. The directory, variables and background jobs last from one "
    "call to the next. A command has no terminal and no input; `job --help` shows how to run long or "
    "interactive ones. Returns stdout and stderr together, then notices in square brackets."
)


class DefinitionOptions(TypedDict, total=False):
    cache_control: Mapping[str, Any] | None
    defer_loading: bool | None
    strict: bool | None
    input_examples: Sequence[Mapping[str, Any]] | None
    allowed_callers: Sequence[str] | None


def bash_schema() -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {
            "command": {"type": "string", "description": "The bash command to run."},
            "restart": {"type": "boolean", "description": "Start a fresh shell. Files stay."},
        },
        "additionalProperties": False,
    }


def bash_definition(kind: BashType, explicit_schema: bool, options: DefinitionOptions) -> dict[str, Any]:
    if kind not in ("bash_20250124", "bash_20241022"):
        raise BashwardError(f"type must be 'bash_20250124' or 'bash_20241022', not {kind!r}")
    if explicit_schema:
        definition = {"name": "bash", "description": BASH_DESCRIPTION, "input_schema": bash_schema()}
        return with_options(definition, options)
    return with_options({"type": kind, "name": "bash"}, options)


def with_options(definition: dict[str, Any], options: DefinitionOptions) -> dict[str, Any]:
    """Add the optional fields of a built-in tool, refusing the pairs that the API would."""
    known = DefinitionOptions.__annotations__
    if unknown := [name for name in options if name not in known]:
        raise BashwardError(f"to_dict has no option {unknown[0]!r}; it has {', '.join(known)}")
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if given.get("defer_loading") and "cache_control" in given:
        raise BashwardError("the API refuses defer_loading together with cache_control on one tool")
    for name in ("allowed_callers", "input_examples"):
        if isinstance(given.get(name), str | Mapping):
            raise BashwardError(f"{name} must be a list")
        if name in given:
            given[name] = list(given[name])
    if given.get("strict") and any(caller != "direct" for caller in given.get("allowed_callers", ())):
        raise BashwardError("the API refuses strict on a tool that code execution may call")
    return definition | given


def _what_lasts(config: Config) -> list[str]:
    if config.sandbox.backend == "none" or config.sandbox.as_built:
        return []
    places = "/tmp and $TMPDIR" if config.sandbox.persist_home else "/tmp, $TMPDIR and the home directory"
    return [f"Files in {places} do not last, and the user cannot see them. Save results in the workspace."]


def system_prompt(config: Config, workspace: str, enforced: Sequence[str], code_execution: bool) -> str:
    """Depends on the settings alone, so that it stays in the prompt cache."""
    lines = [
        f"The bash tool runs commands in one persistent shell, which starts in the workspace, {workspace}.",
        "The directory, variables, functions and background jobs last from call to call. `exit` and `set -e` "
        "end only the call. A command has no terminal and its stdin is empty.",
        *enforced,
        *_what_lasts(config),
        f"After {config.limits.timeout:g} seconds a command "
        + ("is ended." if config.limits.on_timeout == "kill" else "goes on in the background, as a job.")
        + " Run servers and long work as jobs: `job start 'TEXT'`. `job wait N [--for TEXT] [--timeout S]` "
        "blocks and prints new output until the job ends or TEXT appears, so never poll with sleep. S may "
        "exceed that limit. There are also `job list`, `job output N [--all]` and `job kill N`. A result "
        "says when a job has ended.",
        "For a debugger, a REPL, a prompt or a watch mode, use `job start --terminal 'TEXT'`, and type with "
        "`job send N 'LINE' [--for TEXT]` or `job send N --key ctrl-c` (or ctrl-d).",
        f"A result holds {config.output.max_chars} characters at most. Longer output is cut in the middle"
        + (" and saved under $BASHWARD_OUTPUT." if config.output.keep_per_call else "."),
        "Lines in square brackets at the end of a result come from the tool, not from the command.",
        "Secrets in output are shown as [REDACTED:...]. The files still hold the real values: never write "
        "such a placeholder into a file.",
    ]
    policy = config.policy
    if policy.preset != "sandbox-only" or policy.ask or policy.deny:
        lines.append(
            "Some commands need the user's approval or are refused, and nothing of a refused call runs. "
            "Do not disguise a refused command; do the task another way, or say what you need."
        )
    if code_execution:
        lines.append(
            "The code execution tool runs on another machine. It and the bash tool share no state: no files, "
            "variables or processes. Only the bash tool sees the workspace."
        )
    # A path that is not UTF-8 holds lone surrogates, for which the API would refuse every request.
    return "\n".join(lines).encode(errors="replace").decode()

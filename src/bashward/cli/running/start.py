"""From options to an agent at work: the transcript, the client and the sandbox."""

import hashlib
import os
import re
import secrets
import shlex
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from bashward import TextEditorTool
from bashward.agent import Agent, Transcript
from bashward.agent.events import Outcome
from bashward.agent.platforms import connect, platform_named
from bashward.cli.options import load_config
from bashward.cli.running.instructions import system_prompt
from bashward.cli.running.json_view import JsonView
from bashward.cli.running.kept_shell import conversations_tool
from bashward.cli.running.review import Review, undos_since_last_run
from bashward.cli.running.signals import Signals
from bashward.cli.running.tasks import Tasks, at_terminal, read_task
from bashward.cli.running.text_view import TextView
from bashward.config import Config, guarding, state_directory, with_values
from bashward.config.layers import keys_in, usual_config_file, workspace_config_file
from bashward.config.recommended import RECOMMENDED
from bashward.errors import BashwardError, ConfigError
from bashward.guards.network.upstream import Routes
from bashward.sandbox.backend import find_backend, honours
from bashward.tool.approval.saved_rules import with_saved_rules
from bashward.tool.approval.terminal_approver import TerminalApprover

# Twice the SDK's default: a long task should outlast a short overload.
_RETRIES = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    """The parameters of `cli.run.command`."""

    task: str | None
    workspace: Path
    config: Path | None
    backend: str | None
    model: str | None
    platform: str | None
    system: str | None
    max_turns: int
    token_budget: int | None
    max_tokens: int | None
    resume: bool
    transcript: Path | None
    no_editor: bool
    explicit_schema: bool
    json: bool


def start(options: Options) -> int:
    """Returns the exit code."""
    if sys.stdout is None or sys.stderr is None:
        raise BashwardError("stdout or stderr is closed; to discard it, send it to /dev/null")
    view = JsonView(sys.stdout) if options.json else TextView(sys.stdout, sys.stderr)
    signals = Signals()
    try:
        with signals.installed():
            return _start(options, view, signals)
    except KeyboardInterrupt:
        return signals.exit_code
    except OSError as error:
        # Python flushes stdout as it exits, and would complain of the same fault.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if signals.terminated:  # After a hang-up there is no terminal to write to.
            return signals.exit_code
        if isinstance(error, BrokenPipeError):
            return 128 + signal.SIGPIPE
        raise BashwardError(
            f"cannot read or write {error.filename or 'stdin or stdout'}: {error.strerror}"
        ) from error
    except BashwardError as error:
        if isinstance(view, JsonView):
            view.error(str(error))
        raise


def _settings(options: Options, workspace: Path) -> Config:
    """The user's settings, over the recommended ones that can work here."""
    config = load_config(options.config, workspace, options.backend)
    usual = [usual_config_file(), workspace_config_file(workspace)]
    passed_over = keys_in([options.config.expanduser()] if options.config else usual)
    if not _can_have_proxy(config):
        passed_over.add("network.ask")
    backend = find_backend(config.sandbox.backend)
    values = {key: RECOMMENDED[key] for key in RECOMMENDED.keys() - passed_over if honours(backend, key)}
    # The rules again, since saved hosts count only with `network.ask`, which may just have been turned on.
    return with_saved_rules(with_values(config, values), workspace)


def _can_have_proxy(config: Config) -> bool:
    try:
        Routes(os.environ)
    except ConfigError:  # The host's own proxy is of a kind that ours cannot use.
        return False
    return config.sandbox.network_enforced and not config.network.open


def _start(options: Options, view: JsonView | TextView, signals: Signals) -> int:
    workspace = Path(os.path.realpath(options.workspace.expanduser()))
    config = _settings(options, workspace)
    task, path = options.task, options.transcript
    if options.resume and not path and task and _names_a_transcript(task):
        path, task = Path(task), None
    if task is not None and not task.strip():
        raise BashwardError("the task is empty")
    if task and re.search("[\udc80-\udcff]", task):
        raise BashwardError("the task is not UTF-8 text")
    path = _to_resume(path, workspace) if options.resume else path or _new_transcript(workspace)
    labels = {"host_workspace": str(workspace)}
    if options.system:
        labels["system"] = options.system.encode(errors="replace").decode()
    if options.config:
        labels["config"] = str(options.config.expanduser().absolute())

    with Transcript(path, labels=labels) as transcript:
        _check_fit(transcript, options, workspace)
        before = transcript.header or {}
        platform = platform_named(options.platform or before.get("platform", "anthropic"))
        client = connect(platform, max_retries=_RETRIES)
        if task == "-" or (task is None and not options.resume and not at_terminal()):
            task = read_task()
        editor, explicit_schema = not options.no_editor, options.explicit_schema
        if tools := before.get("tools"):
            editor, explicit_schema = editor and len(tools) > 1, "input_schema" in tools[0]
        approver = signals.around(TerminalApprover(workspace), view.asking)
        news = undos_since_last_run(workspace, config) if options.resume else []
        with (
            client,
            conversations_tool(workspace, guarding(config, transcript.path), approver, transcript) as bash,
        ):
            agent = Agent(
                client,
                bash,
                model=options.model,
                system=system_prompt(
                    bash, options.system or before.get("labels", {}).get("system", ""), view.notice
                ),
                tools=[TextEditorTool(bash)] if editor else [],
                max_turns=options.max_turns,
                token_budget=options.token_budget,
                max_tokens=options.max_tokens,
                transcript=transcript,
                explicit_schema=explicit_schema,
            )
            view.started(
                model=agent.model,
                platform=platform.name,
                sandbox=config.sandbox.backend,
                workspace=str(workspace),
                transcript=str(transcript.path),
                resumed=options.resume,
            )
            review = Review(bash, view)
            review.tell(news)
            tasks = Tasks(agent, bash, view, signals, review)
            try:
                return tasks.work(task)
            finally:
                chatted = task is None and at_terminal()
                more = (agent.unfinished or chatted) and tasks.outcome != Outcome.CONTEXT_FULL
                if isinstance(view, TextView) and transcript.header and more:
                    view.resumable(_resume_command(options, workspace, transcript.path))


def _names_a_transcript(task: str) -> bool:
    """A mistyped file name counts too, or it would be sent as a task to the latest conversation."""
    return task.endswith(".jsonl") and (len(task.split()) == 1 or os.path.isfile(task))


def _folder(workspace: Path) -> Path:
    return state_directory() / "transcripts" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:12]


def _new_transcript(workspace: Path) -> Path:
    return _folder(workspace) / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}.jsonl"


def _to_resume(named: Path | None, workspace: Path) -> Path:
    if named:
        if not os.path.isfile(named.expanduser()) or not os.path.getsize(named.expanduser()):
            raise BashwardError(f"nothing to resume: there is no transcript at {named}")
        return named
    written = [path for path in _folder(workspace).glob("*.jsonl") if path.stat().st_size]
    if not written:
        raise BashwardError(f"nothing to resume in {workspace}; --transcript names a file kept elsewhere")
    return max(written, key=lambda path: (path.stat().st_mtime_ns, path.name))


def _check_fit(transcript: Transcript, options: Options, workspace: Path) -> None:
    """What commands may touch comes from the command line alone, so a file cannot widen it."""
    if not (header := transcript.header):
        return
    if not options.resume:
        raise BashwardError(f"{transcript.path} holds a conversation: add --resume, or name a new file")
    if (place := header["labels"].get("host_workspace", header["workspace"])) != str(workspace):
        raise BashwardError(f"this conversation took place elsewhere: add --workspace {place}")
    if (config := header["labels"].get("config")) and not options.config:
        raise BashwardError(f"this conversation had settings of its own: add --config {config}")


def _resume_command(options: Options, workspace: Path, transcript: Path) -> str:
    words = ["bashward", "run", "--resume"]
    if transcript.parent != _folder(workspace) or transcript != _to_resume(None, workspace):
        words += ["--transcript", str(transcript)]
    if options.workspace != Path():
        words += ["--workspace", str(options.workspace)]
    if options.config:
        words += ["--config", str(options.config)]
    if options.backend:
        words += ["--backend", options.backend]
    if options.resume:  # The transcript knows only those that the conversation began with.
        words += ["--platform", options.platform] if options.platform else []
        words += ["--model", options.model] if options.model else []
        words += ["--system", options.system] if options.system else []
    return shlex.join(words)

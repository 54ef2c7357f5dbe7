"""The bash tool for code that blocks."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from bashward.audit import AuditSink
from bashward.checkpoints import methods
from bashward.checkpoints.values import Change, Checkpoint, Undone
from bashward.config import Config
from bashward.guards.secrets.tool_secrets import GivenSecrets
from bashward.jobs.info import Job
from bashward.sandbox import Backend
from bashward.sandbox.program import ProcessResult
from bashward.session import blocks
from bashward.session.approval import Approval, ApprovalRequest, Approver
from bashward.session.programs import SessionPrograms
from bashward.tool.base import BashToolBase, check_timeout, new_session
from bashward.tool.messages import Answers, as_answer
from bashward.tool.result import Result
from bashward.tool.runners.blocking import BlockingCall, BlockingRunner, shared_loop


class BashTool(BashToolBase[BlockingRunner]):
    """Claude's bash tool: one persistent shell in a sandbox. Calls from several threads queue in order.

    Ctrl-C during a call ends its command, keeps the shell, and is then raised as usual.
    """

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = ".",
        *,
        config: Config | None = None,
        approver: Approver | None = None,
        labels: Mapping[str, str] | None = None,
        audit_sink: AuditSink | None = None,
        backend: Backend | str | None = None,
        secrets: GivenSecrets | None = None,
        session: str | None = None,
    ) -> None:
        super().__init__(
            BlockingRunner(
                new_session(workspace, config, labels, audit_sink, backend, secrets, session), approver
            )
        )

    def __enter__(self) -> Self:
        self._runner.perform(self._start)
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Interrupt any call, end every process, and remove the sandbox."""
        self._runner.close()

    def run(
        self, command: str, *, timeout: float | None = None, on_output: Callable[[str], object] | None = None
    ) -> Result:
        """One command, through policy, approval and audit. `on_output` follows its redacted output live."""
        return self.execute({"command": command}, timeout=timeout, on_output=on_output)

    def restart(self) -> Result:
        """A fresh shell. The directory, variables and processes go; files stay."""
        return self.execute({"restart": True})

    def execute(
        self,
        input: object,
        *,
        call_id: str | None = None,
        timeout: float | None = None,
        on_output: Callable[[str], object] | None = None,
    ) -> Result:
        """The `input` of a `tool_use` block, however malformed."""
        check_timeout(timeout)
        return self._runner.perform(lambda call: self._execute(call, input, timeout), call_id, on_output)

    def call(self, block: object) -> Any:
        """One `tool_use` block, an SDK object or a dict, to one `tool_result` dict."""
        use, answers = blocks.read_block(block), Answers(self._session)
        self._answer(answers, use, None if use.name == self.name else blocks.unknown_tool(use.name), {})
        return answers.blocks[0]

    def handle(
        self, message: object, *, others: Mapping[str, Callable[[Any], object]] | None = None
    ) -> list[Any]:
        """A `tool_result` dict for each call of a reply, in order: the content of the next user message.

        `others` maps the names of your own tools to functions of their input.
        Raises ApprovalPending if a question is put off; after `resolve`, handle the same message again.
        """
        others, answers = others or {}, Answers(self._session)
        for use in blocks.client_calls(message):
            self._answer(answers, use, self._obstacle(use, message, others), others)
        return answers.blocks

    def pending(self) -> ApprovalRequest | None:
        """The question that `ask_later` has put off, if one is open."""
        return self._runner.perform(self._pending)

    def resolve(
        self, id: str, approval: bool | Approval, *, on_output: Callable[[str], object] | None = None
    ) -> Result:
        """Run or refuse the call that a question is about. Asking again gives the same result.

        If the shell is no longer as it was for that question, the result is `pending`, with a new one.
        """
        return self._runner.perform(lambda call: self._resolve(call, id, approval), None, on_output)

    def interrupt(self) -> None:
        """End the running call, which returns its output so far. Safe from a thread or signal handler."""
        self._runner.interrupt()

    def run_process(
        self,
        argv: Sequence[str | os.PathLike[str]],
        *,
        stdin: bytes = b"",
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        user: str | int | None = None,
        timeout: float | None = None,
    ) -> ProcessResult:
        """A program of your own, for set-up or grading: in the sandbox, but apart from the model's shell."""
        check_timeout(timeout)
        return self._runner.perform(
            lambda call: self._session.use(SessionPrograms).run(call, argv, stdin, cwd, env, user, timeout)
        )

    def jobs(self) -> list[Job]:
        """The jobs that run, and the latest that ended. It does not wait for a running call."""
        return self._runner.perform(self._jobs)

    def kill_job(self, number: int) -> Job:
        """End a job with all its processes. The model's next result says so."""
        return self._runner.perform(lambda call: self._kill_job(number))

    def forward(self, port: int) -> int:
        """Open a port of the sandbox on a free port of the host's loopback, and return that one."""
        return self._runner.perform(lambda call: self._forward(call, port))

    def upload(self, source: str | os.PathLike[str], target: str) -> dict[str, str]:
        """Copy a file or folder of the host to `target` in the sandbox. Returns what it left out, and why."""
        from bashward.copies.methods import upload

        return self._runner.perform(lambda call: upload(self._session, call, source, target))

    def download(self, source: str, target: str | os.PathLike[str], *, force: bool = False) -> dict[str, str]:
        """Copy a file or folder of the sandbox to `target` on the host. Returns what it left out, and why.

        It overwrites no newer edit on the host, unless `force`, and does not wait for a running call.
        """
        from bashward.copies.methods import download

        return self._runner.perform(lambda call: download(self._session, call, source, target, force))

    def checkpoint(self, label: str = "") -> Checkpoint:
        """Mark the files as they are now. This and the next four need `checkpoints.enabled`."""
        return self._runner.perform(lambda call: methods.checkpoint(self._session, call, label))

    def checkpoints(self) -> list[Checkpoint]:
        """The oldest first. There is an automatic one before each call that changed files, and each undo."""
        return self._runner.perform(lambda call: methods.checkpoints(self._session, call))

    def changes(self, since: Checkpoint | int | None = None) -> list[Change]:
        """What calls and jobs have changed since a checkpoint, or since the tool opened."""
        return self._runner.perform(lambda call: methods.changes(self._session, call, since))

    def diff(self, since: Checkpoint | int | None = None) -> str:
        """Those changes as a redacted unified diff."""
        return self._runner.perform(lambda call: methods.diff(self._session, call, since))

    def undo(self, to: Checkpoint | int | None = None, *, force: bool = False) -> Undone:
        """Take back the last call that changed files, or all since `to`. Returns the list of changes made.

        If someone else has changed one of those paths since, it raises and touches nothing, unless `force`.
        """
        undone = self._runner.perform(lambda call: methods.undo(self._session, call, to, force))
        return methods.warned(undone)

    def fork(
        self,
        directory: str | os.PathLike[str] | None = None,
        *,
        config: Config | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> "BashTool":
        """An open, independent tool on a copy of the files, with this shell's directory and definitions.

        `directory` must be new or empty. Without one, the copy is temporary, and goes when its tool closes.
        `config` gives it other limits, network, policy and variables, and `labels` add to this tool's.
        """
        from bashward.copies.forking import Fork

        fork, tool = Fork(self._session, directory, config, labels, new_session), BashTool.__new__(BashTool)
        try:
            session = self._runner.perform(fork.make)
            BashToolBase.__init__(tool, BlockingRunner(session, self._runner.approver))
            return tool.__enter__()
        except BaseException:
            BlockingCall[None](shared_loop()).run(lambda call: fork.abandon())
            raise

    def apply(self, *, force: bool = False) -> list[Change]:
        """On a fork or a pod: bring its changes to the original workspace, where they can be undone.

        If both sides have changed a path, it raises and touches nothing, unless `force`.
        """
        from bashward.copies.applying import apply

        return (self._runner.perform(lambda call: apply(self._session, call, force))).warned()

    def snapshot(self, name: str) -> str:
        """With `sandbox.as_built`: save the present files as an image. Returns its name for `sandbox.image`.

        It replaces an earlier snapshot of that name, and stays until `bashward cleanup --remove NAME`.
        """
        from bashward.tool.snapshots import snapshot

        return self._runner.perform(lambda call: snapshot(self._session, call, name))

    def _answer(
        self,
        answers: Answers,
        use: blocks.ToolUse,
        obstacle: str | None,
        others: Mapping[str, Callable[..., object]],
    ) -> None:
        perform = self._runner.perform
        value: Any
        if obstacle:
            value = perform(lambda call: self._reject(call, obstacle), use.id)
        elif use.name == self.name:
            value = self.execute(use.input, call_id=use.id)
        elif (value := perform(lambda call: answers.begin_other(call, use, others[use.name]))) is None:
            try:
                value = blocks.call_other(others[use.name], use)
                value = as_answer(use, value)
            except Exception as error:
                value = blocks.other_failure(use, error)
            perform(lambda call: answers.finish_other(value))
        if not answers.add(use, value):
            perform(answers.raise_pending)

"""Answering a client's requests, in order."""

import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from bashward.checkpoints import methods
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.integrations._lines import BadLine
from bashward.integrations._serve import protocol
from bashward.integrations._serve.inbox import Inbox, Request
from bashward.integrations._serve.protocol import Json
from bashward.session.approval import Approval, ApprovalRequest
from bashward.session.blocks import ToolUse, read_block
from bashward.tool.base import runner_of
from bashward.tool.editor import TextEditorTool
from bashward.tool.result import Status, tool_result
from bashward.tool.sync_tool import BashTool


def serve(workspace: Path | None, config: Config, source: BinaryIO, sink: TextIO) -> None:
    """Until `source` ends and all of it is answered."""
    writing = threading.Lock()

    def send(line: Json) -> None:
        with writing:
            print(json.dumps(line), file=sink, flush=True)

    with BashTool(workspace, config=config) as bash:
        server = _Server(bash, send)
        threading.Thread(target=server.inbox.read, args=(source,), name="bashward-input", daemon=True).start()
        for answer in server.inbox.answers(server.answer):
            server.send(answer)


class _Server:
    def __init__(self, bash: BashTool, send: Callable[[Json], None]) -> None:
        self.send = send
        self.inbox = Inbox(bash.interrupt, lambda request: send(self.answer(request)))
        self._bash = bash
        self._editor = TextEditorTool(bash)
        self._runner = runner_of(bash)
        self._handlers: dict[str, Callable[..., Json]] = {
            "initialize": self._initialize,
            "checkpoint": self._checkpoint,
            "diff": self._diff,
            "undo": self._undo,
            "run_process": self._run_process,
        }

    def answer(self, request: Request) -> Json:
        message = request.message
        try:
            if isinstance(message, BadLine):
                raise message
            if isinstance(message, dict) and (kind := protocol.kind_of(message)):
                answer = self._handlers[kind](**protocol.fields_of(message))
            else:
                answer = self._call(request)
        except (BadLine, BashwardError) as error:
            answer = protocol.error(str(error))
        return protocol.answering(message, answer)

    def _call(self, request: Request) -> Json:
        use = read_block(request.message)
        if request.interrupted:
            return self._turn_away(use)
        result: Json = (self._editor if use.name == self._editor.name else self._bash).call(request.message)
        return result

    def _turn_away(self, use: ToolUse) -> Json:
        gate, is_edit = self._runner.session.gate, use.name == self._editor.name
        reason = "the call was interrupted"
        result = self._runner.perform(
            lambda call: gate.reject(call, "editor" if is_edit else "bash", Status.INTERRUPTED, reason),
            use.id,
        )
        return tool_result(use.id, result)

    def _initialize(
        self, approvals: bool = False, explicit_schema: bool = False, code_execution: bool = False
    ) -> Json:
        # Only now, since a client that has not asked for questions takes each line for an answer.
        self._runner.approver = self._approve if approvals else None
        return {
            "type": "initialized",
            "version": protocol.VERSION,
            "system": self._bash.system_prompt(code_execution=code_execution),
            "tools": [tool.to_dict(explicit_schema=explicit_schema) for tool in (self._bash, self._editor)],
            "checkpoints": self._bash.config.checkpoints.enabled,
        }

    def _checkpoint(self, label: str = "") -> Json:
        return {"type": "checkpoint", "checkpoint": self._bash.checkpoint(label).id}

    def _diff(self, since: int | None = None) -> Json:
        changes = protocol.listed(self._bash.changes(since))
        return {"type": "diff", "diff": self._bash.diff(since), "changes": changes}

    def _undo(self, to: int | None = None, force: bool = False) -> Json:
        # Not the tool's method, which would print the notes as a warning.
        undone = self._runner.perform(lambda call: methods.undo(self._runner.session, call, to, force))
        changes, notes = protocol.listed(undone), list(undone.notes)
        return {"type": "undone", "changes": changes, "notes": notes, "redo": undone.redo or None}

    def _run_process(
        self, argv: Sequence[str] = (), stdin: str = "", at_once: bool = False, **options: Any
    ) -> Json:
        done = self._bash.run_process(list(argv), stdin=protocol.stdin_of(stdin), **options)
        return protocol.process_result(done)

    def _approve(self, request: ApprovalRequest) -> Approval:
        return self.inbox.ask(
            lambda number: self.send(protocol.question(number, request)),
            lambda number: self.send({"type": "approval_withdrawn", "id": number}),
        )

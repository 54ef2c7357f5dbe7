"""The answer to each kind of request, from an open tool."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from bashward.checkpoints import methods
from bashward.integrations._lines import BadLine
from bashward.integrations._serve import protocol
from bashward.integrations._serve.client import Client, Request
from bashward.integrations._serve.protocol import Json
from bashward.session.blocks import read_block, unknown_tool
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of
from bashward.tool.editor import AsyncTextEditorTool
from bashward.tool.result import Result, Status, tool_result

MOST_LIVE_CHARS = 1_000_000
_INTERRUPTED = "the call was interrupted"


class Answers:
    """Answers one request. Each `type` of request has a method of that name, which takes its fields."""

    def __init__(self, bash: AsyncBashTool, client: Client, request: Request) -> None:
        self._bash = bash
        self._editor = AsyncTextEditorTool(bash)
        self._runner = runner_of(bash)
        self._client = client
        self._request = request
        self._options = request.options

    async def give(self, kind: str | None, fields: Json) -> Json:
        answer: Json = await getattr(self, f"_{kind or 'tool_use'}")(**fields)
        return answer

    async def _tool_use(self) -> Json:
        use = read_block(self._request.message)
        is_edit, gate = use.name == self._editor.name, self._runner.session.gate
        result: Result
        if self._request.interrupted or not (is_edit or use.name == self._bash.name):
            status = Status.INTERRUPTED if self._request.interrupted else Status.INVALID
            reason = _INTERRUPTED if self._request.interrupted else unknown_tool(use.name)
            result = await self._runner.perform(
                lambda call: gate.reject(call, "editor" if is_edit else "bash", status, reason), use.id
            )
        elif is_edit:
            result = await self._editor.execute(use.input, call_id=use.id)
        else:
            result = await self._bash.execute(use.input, call_id=use.id, on_output=self._follower(use.id))
        return self._outcome(use.id, result, text_only=use.from_code)

    async def _resolve(self, question: str, **answer: Any) -> Json:
        if self._request.interrupted:
            raise BadLine("the request was interrupted, so the question is as it was")
        call_id, approval = self._runner.session.ledger.call_id_of(question), protocol.approval_from(answer)
        result = await self._bash.resolve(question, approval, on_output=self._follower(call_id))
        return self._outcome(call_id, result)

    def _outcome(self, call_id: str | None, result: Result, *, text_only: bool = False) -> Json:
        if result.status is Status.PENDING:
            return protocol.pending(result.request)
        block = tool_result(call_id or "", result, text_only=text_only)
        return {**block, "details": protocol.details(result)} if self._options.details else block

    def _follower(self, call_id: str | None) -> Callable[[str], None] | None:
        room = MOST_LIVE_CHARS

        def send(text: str) -> None:
            nonlocal room
            if room > 0:
                shown = "" if self._client.outbox.is_full else text[:room]
                room = room - len(shown) if shown == text else 0
                line = {"type": "output", "tool_use_id": call_id, "text": shown, "cut": not room}
                self._client.tell(self._request, line)

        return send if self._options.output else None

    async def _initialize(
        self, explicit_schema: bool = False, code_execution: bool = False, **_: object
    ) -> Json:
        return {
            "type": "initialized",
            "version": protocol.VERSION,
            "system": self._bash.system_prompt(code_execution=code_execution),
            "tools": [tool.to_dict(explicit_schema=explicit_schema) for tool in (self._bash, self._editor)],
            "checkpoints": self._bash.config.checkpoints.enabled,
        }

    async def _pending(self) -> Json:
        return protocol.pending(await self._bash.pending())

    async def _check(self, command: str) -> Json:
        return {"type": "check", **asdict(self._bash.check(command))}

    async def _checkpoint(self, label: str = "") -> Json:
        return {"type": "checkpoint", "checkpoint": (await self._bash.checkpoint(label)).id}

    async def _checkpoints(self) -> Json:
        return {"type": "checkpoints", "checkpoints": list(map(asdict, await self._bash.checkpoints()))}

    async def _diff(self, since: int | None = None) -> Json:
        changes = protocol.listed(await self._bash.changes(since))
        return {"type": "diff", "diff": await self._bash.diff(since), "changes": changes}

    async def _undo(self, to: int | None = None, force: bool = False) -> Json:
        # Not the tool's method, which would print the notes as a warning.
        undone = await self._runner.perform(lambda call: methods.undo(self._runner.session, call, to, force))
        changes, notes = protocol.listed(undone), list(undone.notes)
        return {"type": "undone", "changes": changes, "notes": notes, "redo": undone.redo or None}

    async def _apply(self, force: bool = False) -> Json:
        return {"type": "applied", "changes": protocol.listed(await self._bash.apply(force=force))}

    async def _run_process(self, argv: Sequence[str] = (), stdin: str = "", **options: Any) -> Json:
        done = await self._bash.run_process(list(argv), stdin=protocol.stdin_of(stdin), **options)
        return protocol.process_result(done)

    async def _upload(self, source: str, target: str) -> Json:
        return {"type": "uploaded", "left_out": await self._bash.upload(source, target)}

    async def _download(self, **fields: Any) -> Json:
        return {"type": "downloaded", "left_out": await self._bash.download(**fields)}

    async def _jobs(self) -> Json:
        return {"type": "jobs", "jobs": [asdict(job) for job in await self._bash.jobs()]}

    async def _kill_job(self, number: int) -> Json:
        return {"type": "job_killed", "job": asdict(await self._bash.kill_job(number))}

    async def _forward(self, port: int) -> Json:
        return {"type": "forwarded", "port": await self._bash.forward(port)}

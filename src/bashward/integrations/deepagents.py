"""The sandbox as a back end for deepagents, whose tools all go through the path of a call."""

import asyncio
import base64
import mimetypes
import re
import shlex
import time
from typing import Any

from bashward.config import changed_keys
from bashward.editor.operation import EditorOperation
from bashward.editor.request import MAX_TEXT_BYTES
from bashward.errors import BashwardError
from bashward.integrations._conversations import tool_for
from bashward.integrations._extras import needs_extra
from bashward.integrations._file_tools import editor_input
from bashward.integrations._toolkit import NO_ANSWER, SHELL_GONE
from bashward.session.approval import Approval, ApprovalRequest, ask_later
from bashward.session.blocks import why_nothing_runs
from bashward.session.call import Call
from bashward.session.operation import Operation
from bashward.session.path import answer
from bashward.tool.base import runner_of
from bashward.tool.bash.operation import BashOperation
from bashward.tool.result import Result, Status
from bashward.tool.sync_tool import BashTool

with needs_extra("deepagents"):
    from deepagents.backends import protocol
    from langgraph.errors import GraphInterrupt

    from bashward.integrations._graph_task import GraphTask, current_task
    from bashward.integrations.langchain import as_shown, ask, pause_for_approval

__all__ = ["BashwardBackend", "pause_for_approval"]

_TOOLS = ("ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute")
_OWN_FOLDERS = ("/conversation_history/", "/large_tool_results/", "/blobs/")
_PAUSED_AT = "paused at"
_POLL_SECONDS = 0.005
_MOST_MEDIA_BYTES = 512_000
_EXIT_CODES = {Status.TIMED_OUT: 124, Status.INTERRUPTED: 130}
_CAUSES = {"No such file": "file_not_found", "Is a directory": "is_directory"}
_WORDS = {r"does not exist|no match for": "not found", r"old_str has .*matches, at": "multiple matches"}


def _awaitable(method: Any) -> Any:
    """A call waits for its turn without a thread, of which an earlier call may still need one."""

    async def call(self: "BashwardBackend", *arguments: Any, **options: Any) -> Any:
        task = current_task()
        while task and task.waits_for(_TOOLS):
            await asyncio.sleep(_POLL_SECONDS)
        shell = await asyncio.to_thread(self._shell, task)
        try:
            return await asyncio.to_thread(method, self, *arguments, **options)
        except asyncio.CancelledError:
            shell.interrupt()
            raise

    # deepagents reads a method's signature to see which options it takes.
    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


class BashwardBackend(protocol.SandboxBackendProtocol):
    """For `create_deep_agent(backend=...)`. Closing `bash` stays your job.

    The first conversation gets its shell. Each other `thread_id`, and each subagent, gets one of its own.
    With the approver `pause_for_approval`, a question is a LangGraph interrupt.
    """

    def __init__(self, bash: BashTool) -> None:
        if not isinstance(bash, BashTool):
            raise BashwardError(f"BashwardBackend takes a BashTool, for ainvoke too, not {bash!r:.80}")
        self._bash = bash

    @property
    def id(self) -> str:
        return f"bashward:{self._bash.session or id(self._bash)}"

    def execute(self, command: str, *, timeout: int | None = None) -> protocol.ExecuteResponse:
        limits = self._bash.config.limits
        # The model may go past the default, but not past a limit that the user has changed.
        seconds = min(timeout, limits.timeout) if timeout and "timeout" in changed_keys(limits) else timeout
        result = self._call("execute", {"command": command}, seconds or None)
        if result.status in (Status.REFUSED, Status.INVALID, Status.PENDING):
            raise ValueError(result.content)  # Anything that is returned counts as the tool's success.
        code = result.exit_code
        code = _EXIT_CODES.get(result.status, 1) if code is None and result.is_error else code
        return protocol.ExecuteResponse(result.content, code)

    def ls(self, path: str) -> protocol.LsResult:
        result = self._call("ls", {"command": "list", "path": _placed(path)})
        if result.is_error:
            return protocol.LsResult(_error(result))
        # This result has no other place to say that it was cut.
        return protocol.LsResult(entries=[*_entries(result), *({"path": f"[{n}]"} for n in result.notices)])

    def glob(self, pattern: str, path: str | None = None) -> protocol.GlobResult:
        result = self._call("glob", editor_input("glob", {"pattern": _anchored(pattern), "path": path}))
        if result.is_error:
            return protocol.GlobResult(_error(result))
        files = [entry for entry in _entries(result) if not entry["is_dir"]]
        return protocol.GlobResult(matches=files, truncated=bool(result.notices))

    def grep(
        self, pattern: str, path: str | None = None, glob: str | None = None, *, max_count: int | None = None
    ) -> protocol.GrepResult:
        given = {"pattern": pattern, "path": _placed(path or "."), "glob": glob and _anchored(glob)}
        result = self._call("grep", editor_input("grep", given | {"literal": True}))
        if result.is_error:
            return protocol.GrepResult(_error(result))
        rows = re.findall(r"^(/.*?):(\d+):(.*)$", result.output, re.MULTILINE)
        matches = [{"path": path, "line": int(line), "text": text} for path, line, text in rows[:max_count]]
        return protocol.GrepResult(
            matches=matches, truncated=bool(result.notices) or len(matches) < len(rows)
        )

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> protocol.ReadResult:
        if limit < 1:
            return protocol.ReadResult(
                file_data={"content": "", "encoding": "utf-8"}, no_lines_requested=True
            )
        # One more line than is wanted shows whether the file goes on.
        first = max(offset, 0) + 1
        result = self._view("read_file", file_path, [first, first + limit])
        if _holds_media(result, file_path):
            return self._read_media(file_path)
        if result.is_error:
            return protocol.ReadResult(_error(result))
        lines = re.findall(r"^ *\d+\t(.*)$", result.output, re.MULTILINE)
        if not lines and result.output:
            return protocol.ReadResult(f"{file_path} is not a text file")
        goes_on = len(lines) > limit or any(notice.startswith("truncated") for notice in result.notices)
        cut = [f"[{notice}]" for notice in result.notices if notice.startswith(f"line {first} is truncated")]
        data = {"content": " ".join(["\n".join(lines[:limit]), *cut]), "encoding": "utf-8"}
        if not lines:
            return protocol.ReadResult(file_data=data)
        last = first + len(lines[:limit]) - 1
        return protocol.ReadResult(
            None, data, None if goes_on else last, first, last, last if goes_on else None
        )

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        # More than a model can write in one call, so it is the application's.
        if len(data := content.encode(errors="replace")) > MAX_TEXT_BYTES:
            error = self.upload_files([(file_path, data)])[0].error
        else:
            given = editor_input("write", {"file_path": _placed(file_path), "content": content})
            error = _error(self._call("write_file", given))
        return protocol.WriteResult(error, None if error else file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        given = {"old_string": old_string, "new_string": new_string, "replace_all": replace_all}
        result = self._call("edit_file", editor_input("edit", given | {"file_path": _placed(file_path)}))
        if result.is_error:
            return protocol.EditResult(_error(result))
        count = re.search(r"^replaced in (\d+)", "\n".join(result.notices), re.MULTILINE)
        return protocol.EditResult(path=file_path, occurrences=int(count[1]) if count else 1)

    def delete(self, file_path: str) -> protocol.DeleteResult:
        error = _error(self._call("delete", {"command": f"rm -r -- {shlex.quote(_placed(file_path))}"}))
        return protocol.DeleteResult(error, None if error else file_path)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[protocol.FileUploadResponse]:
        script = 'mkdir -p -- "${1%/*}/" && cat >"$1"'
        return [
            protocol.FileUploadResponse(path, self._transfer(script, path, data)[1]) for path, data in files
        ]

    def download_files(self, paths: list[str]) -> list[protocol.FileDownloadResponse]:
        return [protocol.FileDownloadResponse(path, *self._download(path)) for path in paths]

    aexecute, als, aglob, agrep, aread = map(_awaitable, (execute, ls, glob, grep, read))
    awrite, aedit, adelete = map(_awaitable, (write, edit, delete))

    def _download(self, path: str) -> tuple[bytes | None, str | None]:
        """Within a run it is for the model, as memory or a skill, and so is judged, logged and redacted."""
        if current_task() is None:
            return self._transfer('cat -- "$1"', path)
        if (viewed := self._view("", path, [1, 1])).status is not Status.EXITED:
            return None, viewed.content
        data, error = self._transfer('cat -- "$1"', path)
        return data and self._redacted(data), error

    def _read_media(self, path: str) -> protocol.ReadResult:
        """After a view, which the policy has allowed and the log has."""
        data, error = self._transfer(f'head -c {_MOST_MEDIA_BYTES + 1} -- "$1"', path)
        if data is None:
            return protocol.ReadResult(error)
        if len(data) > _MOST_MEDIA_BYTES:
            limit = f"maximum preview size of {_MOST_MEDIA_BYTES} bytes"
            return protocol.ReadResult(f"File '{path}': Binary file exceeds {limit}")
        if self._redacted(data) != data:
            return protocol.ReadResult(f"{path} holds a secret, which cannot be masked in a binary file")
        return protocol.ReadResult(
            file_data={"content": base64.b64encode(data).decode(), "encoding": "base64"}
        )

    def _redacted(self, data: bytes) -> bytes:
        redactor = runner_of(self._shell(current_task())).session.redactor
        return redactor.redact(data.decode(errors="surrogateescape"))[0].encode(errors="surrogateescape")

    def _transfer(self, script: str, path: str, data: bytes = b"") -> tuple[bytes | None, str | None]:
        if not path.startswith("/") or "\0" in path:
            return None, "invalid_path"
        argv = ["bash", "-c", script, "transfer", _placed(path)]
        done = self._shell(current_task()).run_process(argv, stdin=data, cwd="/", env={"LC_ALL": "C"})
        if done.exit_code == 0:
            return (None, "the file is too large") if done.truncated else (done.stdout, None)
        said = done.stderr.decode(errors="replace")
        return None, next((error for words, error in _CAUSES.items() if words in said), "permission_denied")

    def _view(self, tool: str, path: str, lines: list[int]) -> Result:
        return self._call(tool, {"command": "view", "path": _placed(path), "view_range": lines})

    def _shell(self, task: GraphTask | None) -> BashTool:
        return tool_for(self._bash, task.conversation) if task else self._bash

    def _call(self, tool: str, input: dict[str, object], timeout: float | None = None) -> Result:
        task = current_task()
        while task and task.waits_for(_TOOLS):
            time.sleep(_POLL_SECONDS)
        return _GraphCall(self._shell(task), task, tool, input, timeout).answer()


class _GraphCall:
    """One use of the back end. When its task is resumed, it is made again from the start."""

    def __init__(
        self,
        shell: BashTool,
        task: GraphTask | None,
        tool: str,
        input: dict[str, object],
        timeout: float | None,
    ) -> None:
        self._shell, self._runner = shell, runner_of(shell)
        self._task, self._tool, self._input, self._timeout = task, tool, input, timeout
        self._id: str | None = task.call["id"] if task and task.call and task.call["name"] == tool else None
        self._puts_off = self._runner.approver in (ask_later, pause_for_approval)
        # deepagents turns every exception of a glob into an error, a pause too.
        self._can_pause = self._puts_off and self._id is not None and tool != "glob"

    def answer(self) -> Result:
        if self._task is None:
            return self._perform()
        turn = self._task.turn
        ending = turn.response_metadata if self._id and turn else {}
        if "stop_reason" in ending and (reason := why_nothing_runs(ending)):
            return self._perform(obstacle=reason)
        earlier = self._shell.pending()
        if earlier and earlier.call_id not in [call["id"] for call in (turn.tool_calls if turn else ())]:
            self._shell.resolve(earlier.id, NO_ANSWER)
            earlier = None
        is_new = not (earlier or self._runner.session.ledger.knows(self._id or "", self._input))
        if self._can_pause and is_new and _answers_so_far({"question": {}})[0]:
            return self._perform(obstacle=SHELL_GONE)

        result = self._perform()
        if self._can_pause and (request := result.request):
            if request.call_id != self._id:
                raise GraphInterrupt(())  # It pauses with the earlier call, and has no question of its own.
            return self._answered(request, self._task)
        if result.request and (not earlier or result.request.id != earlier.id):
            return self._shell.resolve(
                result.request.id, Approval(False, "this call cannot wait", by="bashward")
            )
        return result

    def _answered(self, request: ApprovalRequest, task: GraphTask) -> Result:
        """A resumed task gets all its earlier answers again. The journal knows which is to this question."""
        journal = self._runner.session.journal
        answers, pause = _answers_so_far(as_shown(request))
        if journal.get(_PAUSED_AT) == [request.id, len(answers) - 1] and not task.is_replay:
            if (result := self._shell.resolve(request.id, answers[-1])).request is None:
                return result
            request = result.request
            _, pause = _answers_so_far(as_shown(request))

        async def note(call: Call) -> None:
            journal.write({_PAUSED_AT: [request.id, len(answers)]})

        self._runner.perform(note)
        raise pause

    def _perform(self, obstacle: str = "") -> Result:
        async def work(call: Call) -> Result:
            session = self._runner.session
            call.approver = ask_later if self._puts_off else call.approver
            operation: Operation[Any]
            if self._tool in ("execute", "delete"):
                operation = BashOperation(session, call, self._input, self._timeout)
            else:
                operation = EditorOperation(session, call, self._input, tells_news=False)
            rejected = obstacle and await operation.reject(Status.REFUSED, obstacle, self._input)
            return rejected or await answer(operation)

        return self._runner.perform(work, self._id)


def _answers_so_far(shown: dict[str, Any]) -> tuple[list[Approval], GraphInterrupt]:
    """And the exception that pauses the graph for one more."""
    answers = []
    try:
        while True:
            answers.append(ask(shown))
    except GraphInterrupt as pause:
        return answers, pause


def _placed(path: str) -> str:
    """deepagents keeps its own files at the root, which a sandbox cannot write."""
    return f"/tmp{path}" if f"{path}/".startswith(_OWN_FOLDERS) else path


def _anchored(pattern: str) -> str:
    """For deepagents, a pattern without a slash matches at any depth, and a first slash is the folder."""
    return f"./{pattern.lstrip('/')}" if "/" in pattern else f"**/{pattern}"


def _entries(result: Result) -> list[Any]:
    paths = [line for line in result.output.split("\n") if line.startswith("/")]
    return [{"path": path.rstrip("/"), "is_dir": path.endswith("/")} for path in paths]


def _holds_media(viewed: Result, path: str) -> bool:
    kind = mimetypes.guess_type(path)[0] or ""
    is_binary = re.match(r"(Error: )?/.* holds .*, \d+ bytes?[.;]", viewed.output)
    return bool(is_binary) and kind.startswith(("image/", "audio/", "video/", "application/pdf"))


def _error(result: Result) -> str | None:
    """With the words by which deepagents' own back ends name the cause."""
    if not result.is_error:
        return None
    text = result.content.removeprefix("Error: ")
    return next((f"{words}: {text}" for sign, words in _WORDS.items() if re.search(sign, text)), text)

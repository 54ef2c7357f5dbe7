"""The sandbox as a back end for deepagents, whose tools all go through the path of a call."""

import asyncio
import base64
import mimetypes
import re
import shlex
import time
from typing import Any

from bashward.config import changed_keys
from bashward.editor import images
from bashward.editor.request import MAX_FILE_BYTES, MAX_TEXT_BYTES, NAME
from bashward.editor.views import binary_kind
from bashward.errors import BashwardError
from bashward.integrations._calls import ToolCall, in_thread, perform
from bashward.integrations._conversations import tool_for
from bashward.integrations._extras import needs_extra
from bashward.integrations._file_tools import editor_input, media_of
from bashward.session.blocks import why_nothing_runs
from bashward.tool.base import runner_of
from bashward.tool.result import Result, Status
from bashward.tool.sync_tool import BashTool

with needs_extra("deepagents"):
    from deepagents.backends import protocol
    from deepagents.backends.utils import _get_file_type

    from bashward.integrations._graph import answer_in_graph, current_task, pause_for_approval, thread_id

__all__ = ["BashwardBackend", "pause_for_approval"]

_TOOLS = ("ls", "read_file", "write_file", "edit_file", "delete", "glob", "grep", "execute")
_OWN_FOLDERS = ("/conversation_history/", "/large_tool_results/", "/blobs/")
_POLL_SECONDS = 0.005
_MOST_MEDIA_BYTES = 512_000
_EXIT_CODES = {Status.TIMED_OUT: 124, Status.INTERRUPTED: 130}
_CAUSES = {"No such file|does not exist": "file_not_found", "[Ii]s a directory": "is_directory"}
_WORDS = {r"does not exist|no match for": "not found", r"old_str has .*matches, at": "multiple matches"}


def _awaitable(method: Any) -> Any:
    """The async form of a method. It waits for its turn without a thread: an earlier call may need one."""

    async def call(self: "BashwardBackend", *arguments: Any, **options: Any) -> Any:
        task = current_task()
        while task and task.waits_for(_TOOLS):
            await asyncio.sleep(_POLL_SECONDS)
        return await in_thread(method, self, *arguments, **options)

    # deepagents reads a method's signature to see which options it takes.
    call.__wrapped__ = method  # type: ignore[attr-defined]
    return call


class BashwardBackend(protocol.SandboxBackendProtocol):
    """For `create_deep_agent(backend=...)`. Closing `bash` stays your job.

    The first conversation gets its shell. Each other `thread_id` gets one of its own.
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
        if (task := current_task()) and task.is_subagent:
            self._shell()  # starts the sandbox, whose image may decide where the workspace is
            workspace = runner_of(self._bash).session.sandbox.workspace
            # Subagents share their conversation's shell, and must not move one another with `cd`.
            command = f"(cd {shlex.quote(workspace)} || exit\n{command}\n)"
        result = self._call("execute", {"command": command}, timeout=seconds or None)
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
        given = {"pattern": _anchored(pattern), "path": _placed(path or ".")}
        result = self._call("glob", editor_input("glob", given))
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
        if _get_file_type(file_path) != "text":
            return self._read_media(file_path)
        # One more line than is wanted shows whether the file goes on.
        first = max(offset, 0) + 1
        result = self._view("read_file", file_path, [first, first + limit])
        if result.is_error:
            return protocol.ReadResult(_error(result))
        rows = re.findall(r"^ *(\d+)\t(.*)$", result.output, re.MULTILINE)
        if not rows and result.output:
            return protocol.ReadResult(f"{file_path} is not a text file")
        lines = {int(number): text for number, text in rows if int(number) < first + limit}
        cut = [f"[{notice}]" for notice in result.notices if notice.startswith(f"line {first} is truncated")]
        data = {"content": " ".join(["\n".join(lines.values()), *cut]), "encoding": "utf-8"}
        if not lines:
            return protocol.ReadResult(file_data=data)
        goes_on = len(rows) > len(lines) or any(notice.startswith("truncated") for notice in result.notices)
        last = max(lines)
        return protocol.ReadResult(
            None, data, None if goes_on else last, first, last, last if goes_on else None
        )

    def write(self, file_path: str, content: str) -> protocol.WriteResult:
        # A text that is longer than a model can write in one call is the application's.
        if len(data := content.encode(errors="replace")) > MAX_TEXT_BYTES or _is_bookkeeping(file_path):
            error = self.upload_files([(file_path, data)])[0].error
        else:
            given = editor_input("write", {"file_path": _placed(file_path), "content": content})
            error = _error(self._call("write_file", given))
        return protocol.WriteResult(error, None if error else file_path)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> protocol.EditResult:
        if _is_bookkeeping(file_path) and self._download(file_path)[0] == old_string.encode():
            error = self.write(file_path, new_string).error  # This is how it appends to a history.
            return protocol.EditResult(error, None if error else file_path, None if error else 1)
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
        if current_task() is None or _is_bookkeeping(path):
            return self._transfer('cat -- "$1"', path)
        result = self._view("", path, most_bytes=MAX_FILE_BYTES)
        if result.is_error:
            return None, _cause(result.content, result.content)
        return base64.b64decode(media_of(result)[0][0]), None

    def _read_media(self, path: str) -> protocol.ReadResult:
        result = self._view("read_file", path, most_bytes=_MOST_MEDIA_BYTES)
        if result.is_error:
            too_large = (
                f"File '{path}': Binary file exceeds maximum preview size of {_MOST_MEDIA_BYTES} bytes"
            )
            return protocol.ReadResult(too_large if " is too large" in result.content else _error(result))
        ((data, _),) = media_of(result)
        if current_task() and (reason := _why_unfit(path, base64.b64decode(data))):
            return protocol.ReadResult(f"{path} cannot be shown: {reason}")
        return protocol.ReadResult(None, {"content": data, "encoding": "base64"})

    def _transfer(self, script: str, path: str, data: bytes = b"") -> tuple[bytes | None, str | None]:
        """Exact bytes, with no policy and no redaction, so never for a path that the model chose."""
        if not path.startswith("/") or "\0" in path:
            return None, "invalid_path"
        argv = ["bash", "-c", script, "transfer", _placed(path)]
        done = self._shell().run_process(argv, stdin=data, cwd="/", env={"LC_ALL": "C"})
        if done.exit_code == 0:
            return (None, "the file is too large") if done.truncated else (done.stdout, None)
        return None, _cause(done.stderr.decode(errors="replace"), "permission_denied")

    def _view(self, tool: str, path: str, lines: list[int] | None = None, **options: Any) -> Result:
        return self._call(tool, {"command": "view", "path": _placed(path), "view_range": lines}, **options)

    def _shell(self) -> BashTool:
        return tool_for(self._bash, thread_id()) if current_task() else self._bash

    def _call(self, tool: str, input: dict[str, object], **options: Any) -> Result:
        """On behalf of deepagents' `tool`. When a task is resumed, it makes its call again from the start."""
        task = current_task()
        while task and task.waits_for(_TOOLS):
            time.sleep(_POLL_SECONDS)
        given, reply = (task and task.tool_call()) or ({}, None)
        call_id = given["id"] if given.get("name") == tool else None
        ending = reply.response_metadata if call_id and reply else {}
        turn = [each["id"] or "" for each in reply.tool_calls] if reply else []

        async def work(call: ToolCall) -> Result:
            if "stop_reason" in ending and (reason := why_nothing_runs(ending)):
                return await call.refuse(reason)
            # deepagents turns every exception of a glob into an error, a pause too.
            return await answer_in_graph(call, can_pause=tool != "glob", turn=turn)

        name = BashTool.name if tool in ("execute", "delete") else NAME
        options |= {"tells_news": False} if name == NAME else {}
        result: Result = perform(self._shell(), work, name, input, call_id, **options)
        return result


def _is_bookkeeping(path: str) -> bool:
    """Whether deepagents itself is storing or fetching a part of the conversation, which is redacted already.

    The editor would refuse such text for its placeholders, and the policy may forbid all writes.
    """
    if not (task := current_task()) or not path.startswith(_OWN_FOLDERS) or "/../" in path:
        return False
    call, _ = task.tool_call() or ({}, None)
    return call.get("name") not in ("write_file", "edit_file")


def _placed(path: str) -> str:
    """deepagents keeps its own files at the root, which a sandbox cannot write."""
    return f"/tmp{path}" if f"{path}/".startswith(_OWN_FOLDERS) else path


def _anchored(pattern: str) -> str:
    """For deepagents, a pattern without a slash matches at any depth, and a first slash is the folder."""
    return f"./{pattern.lstrip('/')}" if "/" in pattern else f"**/{pattern}"


def _entries(result: Result) -> list[Any]:
    paths = [line for line in result.output.split("\n") if line.startswith("/")]
    return [{"path": path.rstrip("/"), "is_dir": path.endswith("/")} for path in paths]


def _why_unfit(path: str, data: bytes) -> str | None:
    """deepagents goes by a file's name, and media that the API refuses would fail every later request."""
    named, image = mimetypes.guess_type(path)[0], images.identify(data)
    if image and image.media_type == named:
        return images.why_unfit(image, len(data))
    kind = binary_kind(data)
    if not kind or _get_file_type(path) == "image" or (named == "application/pdf" and "PDF" not in kind):
        return f"it holds {kind or 'text'}, which its name does not fit"
    return None


def _cause(said: str, otherwise: str) -> str:
    return next((cause for words, cause in _CAUSES.items() if re.search(words, said)), otherwise)


def _error(result: Result) -> str | None:
    """With the words by which deepagents' own back ends name the cause."""
    if not result.is_error:
        return None
    text = result.content.removeprefix("Error: ")
    return next((f"{words}: {text}" for sign, words in _WORDS.items() if re.search(sign, text)), text)

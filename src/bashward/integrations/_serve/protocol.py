"""The lines of the protocol, apart from the API's own blocks. Pure."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from bashward.checkpoints.values import Change
from bashward.integrations._lines import BadLine
from bashward.sandbox.program import ProcessResult
from bashward.session.approval import Approval, ApprovalRequest
from bashward.tool.result import Result

Json = dict[str, Any]

VERSION = 1

_KINDS = {
    bool: "true or false",
    str: "a string",
    int: "a whole number",
    float: "a number",
    list: "a list of strings",
    dict: "an object of strings",
}
_APPROVAL = {"approved": bool, "reason": str, "by": str, "remember": list}
_AT_ONCE = {"at_once": bool}
_FIELDS: dict[str, Mapping[str, type]] = {
    "initialize": {
        "approvals": bool,
        "ask_later": bool,
        "details": bool,
        "output": bool,
        "explicit_schema": bool,
        "code_execution": bool,
        "workspace": str,
    },
    "close": {"remove": bool},
    "fork": {"directory": str},
    "apply": {"force": bool},
    "interrupt": {"tool_use_id": str},
    "approval": _APPROVAL,
    "pending": _AT_ONCE,
    "resolve": {"question": str, **_APPROVAL},
    "check": {"command": str, **_AT_ONCE},
    "checkpoint": {"label": str},
    "checkpoints": _AT_ONCE,
    "diff": {"since": int, **_AT_ONCE},
    "undo": {"to": int, "force": bool},
    "run_process": {
        "argv": list,
        "stdin": str,
        "cwd": str,
        "env": dict,
        "user": str,
        "timeout": float,
        **_AT_ONCE,
    },
    "upload": {"source": str, "target": str},
    "download": {"source": str, "target": str, "force": bool, **_AT_ONCE},
    "jobs": _AT_ONCE,
    "kill_job": {"number": int, **_AT_ONCE},
    "forward": {"port": int, **_AT_ONCE},
}
_REQUIRED = ("question", "command", "source", "target", "number", "port")
READ_ONLY = ("pending", "check", "checkpoints", "diff", "download", "jobs", "forward")


@dataclass(frozen=True, slots=True)
class Options:
    """What a client has asked to be sent. Without them, each request gets one line, in the API's own form."""

    approvals: bool = False
    ask_later: bool = False
    details: bool = False
    output: bool = False


def options_of(fields: Json) -> Options:
    return Options(**{name: fields[name] for name in Options.__slots__ if name in fields})


def kind_of(message: object) -> str | None:
    """None for a `tool_use` block, and for whatever is neither that nor a request of ours."""
    kind = message.get("type") if isinstance(message, dict) else None
    return kind if isinstance(kind, str) and kind in _FIELDS else None


def fields_of(message: Json) -> Json:
    """A misspelt field is an error, since an `undo` without its `to` would take back something else."""
    kind = message["type"]
    known = _FIELDS[kind]
    given = {
        key: value
        for key, value in message.items()
        if key not in ("type", "id", "session") and value is not None
    }
    for key, value in given.items():
        if key not in known:
            raise BadLine(f"{kind} has no field {key[:100]!r}; it has {', '.join(known) or 'none'}")
        items = value if isinstance(value, list) else value.values() if isinstance(value, dict) else []
        found = float if type(value) is int and known[key] is float else type(value)
        if found is not known[key] or not all(isinstance(item, str) for item in items):
            raise BadLine(f"{key} must be {_KINDS[known[key]]}")
    if missing := [key for key in _REQUIRED if key in known and key not in given]:
        raise BadLine(f"{kind} needs {' and '.join(missing)}")
    return given


def answering(message: object, answer: Json) -> Json:
    """`answer`, with the id of the request if that is one of ours and has one."""
    if kind_of(message) and isinstance(message, dict) and type(message.get("id")) in (str, int):
        return {**answer, "id": message["id"]}
    return answer


def error(message: str, kind: str = "invalid_request_error") -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def listed(changes: Iterable[Change]) -> list[Json]:
    return [{"path": change.path, "kind": change.kind.value} for change in changes]


def details(result: Result) -> Json:
    return {
        "status": result.status.value,
        "exit_code": result.exit_code,
        "duration": result.duration,
        "changes": listed(result.changes),
    }


def is_call(message: object, call_id: str | None) -> bool:
    """Whether an `interrupt` for that call, or with None for every call, is meant for this request."""
    if (kind := kind_of(message)) or not isinstance(message, dict):
        return kind == "resolve" and call_id is None
    return call_id in (None, message.get("id"))


def stdin_of(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise BadLine("stdin must be base64") from None


def process_result(done: ProcessResult) -> Json:
    return {
        "type": "process_result",
        "stdout": base64.b64encode(done.stdout).decode(),
        "stderr": base64.b64encode(done.stderr).decode(),
        "exit_code": done.exit_code,
        "timed_out": done.timed_out,
        "truncated": done.truncated,
    }


def pending(request: ApprovalRequest | None) -> Json:
    return {"type": "pending", "question": request and {"id": request.id, **question(request)}}


def question(request: ApprovalRequest) -> Json:
    # Highlighting takes a while to import, and most clients are never asked.
    from bashward.tool.approval.view import as_plain_text

    return {
        "tool_use_id": request.call_id,
        "command": request.command,
        "directory": request.directory,
        "host": request.host,
        "reason": request.decision.reason,
        "rules": list(request.rules),
        "text": as_plain_text(request),
    }


def approval_of(message: Json) -> Approval:
    try:
        return approval_from(fields_of(message))
    except BadLine as fault:
        return Approval(False, f"the client's answer was malformed: {fault}", by="bashward")


def approval_from(given: Json) -> Approval:
    reason, by = given.get("reason", ""), given.get("by") or "serve client"
    return Approval(given.get("approved", False), reason, by, tuple(given.get("remember", ())))

"""The lines of the protocol, apart from the API's own blocks. Pure."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

from bashward.checkpoints.values import Change
from bashward.integrations._lines import BadLine
from bashward.sandbox.program import ProcessResult
from bashward.session.approval import Approval, ApprovalRequest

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
_FIELDS: dict[str, Mapping[str, type]] = {
    "initialize": {"approvals": bool, "explicit_schema": bool, "code_execution": bool},
    "checkpoint": {"label": str},
    "diff": {"since": int},
    "undo": {"to": int, "force": bool},
    "run_process": {
        "argv": list,
        "stdin": str,
        "cwd": str,
        "env": dict,
        "user": str,
        "timeout": float,
        "at_once": bool,
    },
    "interrupt": {"tool_use_id": str},
    "approval": {"approved": bool, "reason": str, "by": str, "remember": list},
}


def kind_of(message: object) -> str | None:
    """None for a `tool_use` block, and for whatever is neither that nor a request of ours."""
    kind = message.get("type") if isinstance(message, dict) else None
    return kind if isinstance(kind, str) and kind in _FIELDS else None


def fields_of(message: Json) -> Json:
    """A misspelt field is an error, since `undo` without it would take back something else."""
    kind = message["type"]
    known = _FIELDS[kind]
    given = {key: value for key, value in message.items() if key not in ("type", "id") and value is not None}
    for key, value in given.items():
        if key not in known:
            raise BadLine(f"{kind} has no field {key[:100]!r}; it has {', '.join(known)}")
        items = value if isinstance(value, list) else value.values() if isinstance(value, dict) else []
        found = float if type(value) is int and known[key] is float else type(value)
        if found is not known[key] or not all(isinstance(item, str) for item in items):
            raise BadLine(f"{key} must be {_KINDS[known[key]]}")
    return given


def answering(message: object, answer: Json) -> Json:
    """`answer`, with the id of the request if that is one of ours and has one."""
    if kind_of(message) and isinstance(message, dict) and type(message.get("id")) in (str, int):
        return {**answer, "id": message["id"]}
    return answer


def error(message: str) -> Json:
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def listed(changes: Iterable[Change]) -> list[Json]:
    return [{"path": change.path, "kind": change.kind.value} for change in changes]


def overtakes(message: object) -> bool:
    return isinstance(message, dict) and kind_of(message) == "run_process" and message.get("at_once") is True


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


def question(number: int, request: ApprovalRequest) -> Json:
    # Highlighting takes a while to import, and most clients are never asked.
    from bashward.tool.approval.view import as_plain_text

    return {
        "type": "approval_request",
        "id": number,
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
        given = fields_of(message)
    except BadLine as fault:
        return Approval(False, f"the client's answer was malformed: {fault}", by="bashward")
    reason, by = given.get("reason", ""), given.get("by") or "serve client"
    return Approval(given.get("approved", False), reason, by, tuple(given.get("remember", ())))

"""Records as a terminal transcript. Pure.

Every line of a command or its output gets a margin, so no text in the log can pass for another record.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from bashward.audit.query import Entry
from bashward.output import printable

Style = Literal["heading", "command", "output", "detail", "trouble"]
Row = tuple[Style, str]

_MARGIN = " " * len("00:00:00")
_RECALLED_CHARS = 60
_MOST_CHANGES = 20


def transcript(entries: Iterable[Entry], *, output: bool = True) -> Iterator[Row]:
    heading = None
    previous = None
    unanswered: dict[str, Entry] = {}
    printed: set[str] = set()
    for entry in entries:
        if (current := _heading(entry)) != heading:
            if heading:
                yield "output", ""
            heading = current
            yield "heading", heading
        key = f"{entry.record.get('shell')} {entry.record.get('call')}"
        if entry.kind == "call":
            unanswered[key] = entry
            yield from _call(entry)
        elif entry.kind == "refused":
            unanswered.pop(key, None)
            yield from _call(entry)
            yield from _answer(entry.record, output)
        elif entry.kind == "output":
            if not _follows_its_call(entry, previous):
                source = _recall(entry.call) if entry.record.get("call") else "background jobs"
                yield "detail", f"{entry.time:%H:%M:%S} output of {source}"
            if key in unanswered:
                printed.add(key)
            yield from _piece(entry.record)
        elif entry.kind == "result":
            unanswered.pop(key, None)
            if not _follows_its_call(entry, previous):
                yield "detail", f"{entry.time:%H:%M:%S} result of {_recall(entry.call)}"
            yield from _answer(entry.record, output and key not in printed)
            printed.discard(key)
        else:
            style, text = _event(entry.kind, entry.record)
            yield style, f"{entry.time:%H:%M:%S} -- {_one_line(text)}"
            yield from _changes(entry.record)
        previous = entry
    if unanswered:
        yield "output", ""
        yield "heading", "== no result is recorded: still running, or the host process died"
    for call in unanswered.values():
        shell = _one_line(call.record.get("shell"))
        yield "trouble", f"{call.time:%Y-%m-%d %H:%M:%S} shell {shell}: {_recall(call)}"


def _follows_its_call(entry: Entry, previous: Entry | None) -> bool:
    if entry.call is None or previous is None:
        return False
    return entry.call is previous or (previous.kind == "output" and entry.call is previous.call)


def _piece(record: Mapping[str, Any]) -> Iterator[Row]:
    if text := record.get("text"):
        yield from (("output", f"{_MARGIN} | {line}") for line in _split(text))
    if size := record.get("left_out"):
        yield "trouble", f"{_MARGIN} # {_one_line(size)} more bytes were over audit.full_output_limit"


def _heading(entry: Entry) -> str:
    record = entry.record
    pieces = [f"== {entry.time:%Y-%m-%d %z}"]
    if "shell" in record:
        pieces += [f"shell {record['shell']}", _pairs(record.get("labels", {}))]
    return _one_line("  ".join(filter(None, pieces)))


def _call(entry: Entry) -> Iterator[Row]:
    record = entry.record
    prompt = "$" if record.get("tool") == "bash" else f"({_one_line(record.get('tool'))})"
    first, *rest = _split(record.get("command"))
    yield "command", f"{entry.time:%H:%M:%S} {_one_line(record.get('directory'))} {prompt} {first}"
    for line in rest:
        yield "command", f"{_MARGIN} > {line}"
    verdict, who = record.get("verdict"), record.get("approved_by")
    if verdict not in (None, "allow") or str(record.get("rule")).startswith("checkpoints:"):
        facts = f"{verdict}: {record.get('reason')}"
        if rule := record.get("rule"):
            facts += f" (rule: {rule})"
        if who:
            facts += f"; {'approved' if entry.kind == 'call' else 'declined'} by {who}"
        yield "detail", f"{_MARGIN} # {_one_line(facts)}"


def _answer(record: Mapping[str, Any], output: bool) -> Iterator[Row]:
    if output:
        for line in _split(record.get("content")):
            yield "output", f"{_MARGIN} | {line}"
    yield from _changes(record)
    status, code, duration = record.get("status", "not run"), record.get("exit_code"), record.get("duration")
    if status == "exited":
        summary = "done" if code is None else f"exit {code}"
    else:
        summary = str(status).replace("_", " ")
    if isinstance(duration, float):
        summary += f", {duration * 1000:.1f} ms" if duration < 1 else f", {duration:.1f} s"
    yield (
        "detail" if status in ("exited", "running") and not code else "trouble",
        f"{_MARGIN} = {_one_line(summary)}",
    )


def _changes(record: Mapping[str, Any]) -> Iterator[Row]:
    changes, risky = _as_list(record.get("changes")), _as_list(record.get("host_may_run"))
    for change in changes[:_MOST_CHANGES]:
        if isinstance(change, dict):
            yield "detail", f"{_MARGIN} ~ {_one_line(change.get('kind'))} {_one_line(change.get('path'))}"
    if len(changes) > _MOST_CHANGES:
        yield "detail", f"{_MARGIN} ~ and more"
    for path in risky:
        yield "trouble", f"{_MARGIN} ! the host may later run {_one_line(path)}"


def _event(kind: str, record: Mapping[str, Any]) -> Row:
    match kind:
        case "opened":
            return "detail", f"opened in {record.get('workspace')}, back end {record.get('backend')}"
        case "changed":
            return "detail", f"changed by {'a job' if record.get('by') != 'unsure' else 'a job or a person'}"
        case "asked":
            return "detail", f"asked about {record.get('command')} in {record.get('directory')}"
        case "restart":
            return "detail", "restarted"
        case "job" | "limit" | "egress" | "wall":
            facts = _pairs(record.get("facts", {}))
            if notice := record.get("notice"):
                return "trouble", f"{kind}: {notice} ({facts})" if facts else f"{kind}: {notice}"
            return "detail", f"{kind}: {facts}"
        case "torn":
            return "trouble", f"a write was torn after {record.get('torn_size')} bytes"
        case "continued" if record.get("rotated"):
            return "detail", "the log was rotated"
        case "continued":
            return "trouble", "the log was moved, deleted or emptied while in use; it continues here"
    return "detail", kind


def _recall(call: Entry | None) -> str:
    if call is None:
        return "an earlier call"
    command = str(call.record.get("command"))
    return f"$ {_one_line(command[:_RECALLED_CHARS])}{'...' if command[_RECALLED_CHARS:] else ''}"


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _pairs(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in values.items())


def _split(text: object) -> list[str]:
    return printable(str(text)).removesuffix("\n").split("\n")


def _one_line(text: object) -> str:
    return printable(str(text), keep_newlines=False)

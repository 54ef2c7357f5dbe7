"""From a request and a file's bytes to the new bytes and the report. Pure."""

import base64
import re
from collections import Counter

from bashward.editor import edits, images
from bashward.editor.document import Document, FindSecrets, why_not_json
from bashward.editor.report import Failure, Report, counted
from bashward.editor.request import MAX_FILE_BYTES, Create, Edit, Insert, Replace, View
from bashward.editor.stand_ins import UNDECODABLE
from bashward.editor.views import binary_kind, snippet, view_file
from bashward.output import find_placeholder
from bashward.output.diff import hunks, split_lines, unified

_CONTEXT = 3
_WIDE = re.compile("[^\0-\x7f\udc80-\udcff]")


def view(request: View, name: str, data: bytes, find_secrets: FindSecrets, room: int) -> Report:
    if image := images.identify(data):
        return _picture(name, data, image)
    return view_file(_as_text(name, data, find_secrets), request.lines, room)


def whole(name: str, data: bytes, find_secrets: FindSecrets) -> Report:
    """For a framework that shows a file in its own way. Text is masked as in a view."""
    if not binary_kind(data):
        data = Document(data, find_secrets).shown.encode()
    elif find_secrets(data.decode(errors="replace")):
        raise Failure(f"{name} holds a secret, which cannot be masked in a binary file")
    block = _block("document", "application/octet-stream", data)
    return Report(f"{name} has {counted(len(data), 'byte')}.\n", block=block)


def edit(request: Edit, name: str, data: bytes | None, find_secrets: FindSecrets) -> tuple[bytes, Report]:
    """`data` is None if there is no file yet."""
    before = _as_text(name, data or b"", find_secrets)
    match request:
        case Create():
            after = edits.create(before, request.text)
        case Replace():
            after = edits.replace(before, request.old, request.text, everywhere=request.everywhere)
        case Insert():
            after = edits.insert(before, request.after_line, request.text)
    if len(after.data) > MAX_FILE_BYTES:
        raise Failure(too_large(f"the edited {name}", len(after.data)))
    if not request.text.isascii():
        _refuse_mixing(name, before, after)

    old, new = split_lines(before.shown), split_lines(after.shown)
    changes = hunks(old, new)
    notices = []
    if not before.secrets and (placeholder := find_placeholder(request.text)):
        notices.append(f"the text holds {placeholder}, a redaction placeholder and not the real value")
    if not request.text.isascii() and UNDECODABLE.search(before.stored) and _wide(after) - _wide(before):
        notices.append("the file was not UTF-8 and now is; `iconv` in bash writes other encodings")
    if after.is_notebook and (fault := why_not_json(after.stored)):
        state = "is no longer" if data and not why_not_json(before.stored) else "is not"
        notices.append(f"the notebook {state} valid JSON, so Jupyter cannot open it: {fault}")
    if isinstance(request, Create):
        text = f"Created {name} ({counted(len(new), 'line')}).\n"
        if data is not None:
            text = f"Overwrote {name} ({counted(len(new), 'line')}; it had {len(old)}).\n"
        if after.data != request.text.encode():
            notices.append("the file keeps the line endings and any byte order mark that it had")
    else:
        text = f"Edited {name}.\n"
        if isinstance(request, Replace) and request.everywhere:
            notices.append(f"replaced in {counted(edits.count(before, request.old), 'place')}")
        if changes:
            text += snippet(new, changes[0].new_start + 1 - _CONTEXT, changes[-1].new_end + _CONTEXT)
    diff = unified(old, new, changes, ("/dev/null" if data is None else name, name))
    return after.data, Report(text, tuple(notices), diff)


def overwrite_unread(
    request: Create, name: str, kind: str | None, find_secrets: FindSecrets
) -> tuple[bytes, Report]:
    """For a file that is binary, too large or unreadable, and so may hold any secret."""
    if placeholder := find_placeholder(request.text):
        raise Failure(f"{placeholder} is a redaction placeholder, and could overwrite a real value in {name}")
    data, report = edit(request, name, None, find_secrets)
    notices = (f"it held {kind.partition(' (')[0]}, and now holds UTF-8 text",) if kind else ()
    return data, Report(f"Overwrote {name}, whose old content was not read as text.\n", notices, report.diff)


def too_large(name: str, size: int) -> str:
    return (
        f"{name} is too large for the editor: {size} bytes, and the limit is {MAX_FILE_BYTES >> 20} MiB; "
        "use bash, such as `sed -n`, `grep` or `tail`"
    )


def _picture(name: str, data: bytes, image: images.Image) -> Report:
    facts = f"{name} holds {image}, {counted(len(data), 'byte')}"
    if reason := images.why_unfit(image, len(data)):
        raise Failure(f"{facts}; {reason}")
    return Report(f"{facts}.\n", block=_block("image", image.media_type, data))


def _block(kind: str, media_type: str, data: bytes) -> dict[str, object]:
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": kind, "source": source}


def _refuse_mixing(name: str, before: Document, after: Document) -> None:
    """Even text that decodes proves nothing, since in many encodings some pairs of bytes look like UTF-8."""
    if UNDECODABLE.search(after.stored) and _wide(after) - _wide(before):
        raise Failure(
            f"{name} is not valid UTF-8, so new text that is not ASCII would mix two encodings in it; write "
            "ASCII only, or first convert the file in bash, with `iconv -f ITS-ENCODING -t UTF-8`"
        )


def _wide(document: Document) -> Counter[str]:
    """The characters that UTF-8 stores in several bytes."""
    return Counter(_WIDE.findall(document.bom + document.stored))


def _as_text(name: str, data: bytes, find_secrets: FindSecrets) -> Document:
    if kind := binary_kind(data):
        raise Failure(
            f"{name} holds {kind}, {counted(len(data), 'byte')}; the editor takes UTF-8 text and no binary "
            "files, so use bash"
        )
    return Document(data, find_secrets, is_notebook=name.lower().endswith(".ipynb"))

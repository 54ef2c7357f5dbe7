"""What create, str_replace and insert make of a document. Pure."""

import re
from collections.abc import Iterator
from itertools import accumulate, islice, pairwise

from bashward.editor.document import BOM, IMAGE_PLACEHOLDER, Document, Splice
from bashward.editor.hints import why_no_match
from bashward.editor.report import Failure, counted
from bashward.editor.stand_ins import restored, stand_ins_of, unwritable, with_stand_ins
from bashward.host.pacing import give_way
from bashward.output.diff import Hunk, common_ends, hunks, split_lines
from bashward.output.spans import find_placeholder, placeholder_around

_MOST_LISTED = 20
_MOST_REPLACED = 10_000


def create(document: Document, text: str) -> Document:
    """The model never saw the file's line endings and byte order mark, so its new text takes them over."""
    _refuse_placeholders(document, text)
    if copied := stand_ins_of(document.exact).intersection(text):
        raise unwritable(min(copied))
    if "\r" not in text:
        text = text.replace("\n", document.usual_ending())
    return document.replaced_by(text if text.startswith(BOM) else document.bom + text)


def replace(document: Document, old: str, new: str, *, everywhere: bool) -> Document:
    if "\r\n" in old or "\r" in document.stored:
        old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if document.bom and old.startswith(BOM) and old != BOM:  # `cat` shows it, though view does not
        old, new = old[1:], new.removeprefix(BOM)
    old = with_stand_ins(old)
    most = _MOST_REPLACED if everywhere else _MOST_LISTED
    # Matches that overlap count as several, since each would be a different edit.
    starts = list(islice(_matches(document, old, step=len(old) if everywhere else 1), most + 1))
    if not starts:
        raise Failure(why_no_match(document, old, with_stand_ins(new)))
    if everywhere and len(starts) > most:
        raise Failure(f"old_str has more than {most} matches, which is the limit; use `sed -i` in bash")
    if len(starts) > 1 and not everywhere:
        count = f"more than {_MOST_LISTED}" if len(starts) > _MOST_LISTED else len(starts)
        lines = dict.fromkeys(str(document.line_at(start)) for start in starts[:_MOST_LISTED])
        raise Failure(
            f"old_str has {count} matches, at line{'s' * (len(lines) > 1)} {', '.join(lines)}; "
            "add some of the surrounding text to make it unique"
        )
    splices = [splice for start in starts for splice in _differences(document, start, len(old), new)]
    if not splices:
        raise Failure("new_str is the same as old_str (line endings follow the file)")
    return document.spliced(splices)


def count(document: Document, old: str) -> int:
    """How many matches `replace` takes when it takes them all."""
    old = with_stand_ins(old.replace("\r\n", "\n").removeprefix(BOM) or old)
    return sum(1 for _ in _matches(document, old, step=len(old)))


def insert(document: Document, after_line: int, text: str) -> Document:
    count, shown = document.line_count, document.shown
    if after_line > count:
        raise Failure(
            f"insert_line is {after_line}, but the file has {counted(count, 'line')}; give 0 to {count}"
        )
    _refuse_placeholders(document, text)
    if "\r" in document.stored:
        text = text.replace("\r\n", "\n")
    if after_line > shown.count("\n"):  # The last line has no end, and the new last one need have none.
        return document.spliced([Splice(len(shown), len(shown), "\n" + (text or "\n"))])
    offset = next(islice(re.finditer("^", shown, re.MULTILINE), after_line, None)).start()
    text = text.removesuffix("\n")
    if not offset:
        return document.spliced([Splice(0, 0, text + "\n")])
    # New lines end as the one before them does. In a CSV file, the next line's ending may lie within a cell.
    return document.spliced([Splice(offset - 1, offset - 1, "\n" + text)])


def _matches(document: Document, old: str, step: int) -> Iterator[int]:
    position = 0
    while (start := document.shown.find(old, position)) >= 0:
        # A part of a placeholder is not in the file.
        if document.inside_mask(start) or document.inside_mask(start + len(old)):
            position = start + 1
        else:
            yield start
            position = start + step


def _differences(document: Document, offset: int, length: int, new: str) -> Iterator[Splice]:
    """Only what `new` changes. The context that it repeats may stand for secrets and images."""
    give_way()
    old = document.exact[offset : offset + length]
    new = restored(old, new)
    old_lines, new_lines = split_lines(old), split_lines(new)
    old_at = list(accumulate(map(len, old_lines), initial=offset))
    new_at = list(accumulate(map(len, new_lines), initial=0))
    changes = hunks(old_lines, new_lines)
    for hunk in changes:
        olds, news = old_at[hunk.old_start : hunk.old_end + 1], new_at[hunk.new_start : hunk.new_end + 1]
        if document.secrets:
            _refuse_ambiguous_secrets(document, document.exact[olds[0] : olds[-1]], new[news[0] : news[-1]])
        if len(olds) != len(news):  # Otherwise line for line, so that each keeps its own ending.
            olds, news = [olds[0], olds[-1]], [news[0], news[-1]]
        for (start, end), (new_start, new_end) in zip(pairwise(olds), pairwise(news), strict=True):
            piece = new[new_start:new_end]
            head, tail = common_ends(document.exact[start:end], piece)
            # Never cut within a placeholder: its pieces would not be recognised, and would be written.
            head = placeholder_around(piece, head)[0]
            tail = len(piece) - placeholder_around(piece, len(piece) - tail)[1]
            while document.inside_mask(start + head):
                head -= 1
            while document.inside_mask(end - tail):
                tail -= 1
            text = new[new_start + head : new_end - tail]
            if text or start + head < end - tail:
                _refuse_placeholders(document, text)
                yield Splice(start + head, end - tail, text)
    if document.secrets and _moves_a_line(old_lines, new_lines, changes):
        # When two sections are swapped, the diff may swap only their headings, and leave the secrets.
        _refuse_ambiguous_secrets(document, old, new)


def _moves_a_line(old: list[str], new: list[str], changes: list[Hunk]) -> bool:
    removed = {line.strip() for hunk in changes for line in old[hunk.old_start : hunk.old_end]}
    added = {line.strip() for hunk in changes for line in new[hunk.new_start : hunk.new_end]}
    return any(removed & added)


def _refuse_ambiguous_secrets(document: Document, old: str, new: str) -> None:
    for placeholder in {secret.placeholder for secret in document.secrets}:
        if placeholder in new and old.count(placeholder) > 1:
            raise Failure(
                f"the changed lines hold {placeholder} more than once, so it is not clear which real value "
                "belongs where; change them one at a time"
            )


def _refuse_placeholders(document: Document, text: str) -> None:
    if document.secrets and (placeholder := find_placeholder(text)):
        raise Failure(
            f"{placeholder} is a redaction placeholder, and the file holds a real secret that it could "
            "overwrite; use str_replace on the text around the secret"
        )
    if document.is_notebook and (image := IMAGE_PLACEHOLDER.search(text)):
        raise Failure(
            f"{image[0]} only stands for an image, and writing it would lose that; use str_replace on the "
            "text around it"
        )

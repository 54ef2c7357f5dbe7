"""Checking a log's chain. Pure: lines in, a report out."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from bashward.audit import chain
from bashward.audit.chain import ChainPosition, Fragment
from bashward.audit.reader import Line


@dataclass(slots=True)
class Report:
    records: int = 0
    """The number of sound records, up to the fault if there is one."""
    head: ChainPosition | None = None
    """The position of the last sound record."""
    notes: list[str] = field(default_factory=list)
    """What a reader should know, though it leaves the chain whole."""
    fault: str | None = None


class _Fault(Exception):
    def __init__(self, line: Line, problem: str) -> None:
        super().__init__(f"{line.place}: {problem}")


def verify(lines: Iterable[Line], *, expect: str | None = None) -> Report:
    """Stop at the first bad record. `expect` is a hash, noted earlier, that the chain must still hold."""
    walk = _Walk()
    report = walk.report
    try:
        for line in lines:
            walk.step(line)
            if report.head and report.head.hash == expect:
                expect = None
        walk.end_of_file()
    except _Fault as fault:
        report.fault = str(fault)
    else:
        if expect:
            report.fault = f"no record has the hash {expect}: the log was cut short, rewritten or replaced"
    return report


class _Walk:
    def __init__(self) -> None:
        self.report = Report()
        self._fragment = Fragment()
        self._fragment_lines: tuple[Line, Line] | None = None
        """The first and the last line of the torn write that is being read."""

    def step(self, line: Line) -> None:
        if self._fragment_lines and self._fragment_lines[0].file != line.file:
            self.end_of_file()
        if not chain.has_ending(line.text):
            self._add_fragment(line)
            return
        if not chain.is_intact(line.text):
            self._refuse_fragment()
            if b"\0" in line.text:
                raise _Fault(line, f"{self._due} holds zero bytes, as a power cut or a bad disk leaves")
            raise _Fault(line, f"{self._due} was changed after it was written: it does not match its hash")
        record = line.record()
        if record is None:
            raise _Fault(line, f"{self._due} is not valid JSON")
        self._check_fragment(line, record)
        self._check_link(line, record)
        self.report.records += 1
        self.report.head = ChainPosition(record["seq"], record["hash"])

    def end_of_file(self) -> None:
        # A write that was cut off never gets as far as its line break.
        if self._fragment_lines and self._fragment_lines[1].finished:
            self._refuse_fragment()
        self._accept_fragment()

    @property
    def _due(self) -> str:
        return f"record {self.report.head.seq + 1}" if self.report.head else "the first record"

    def _add_fragment(self, line: Line) -> None:
        if not _could_be_torn(line.text):
            self._refuse_fragment()
            raise _Fault(line, f"{self._due} is due here, and this is neither a record nor a torn write")
        self._fragment.add(line.text)
        self._fragment_lines = (self._fragment_lines[0] if self._fragment_lines else line, line)

    def _check_fragment(self, line: Line, record: dict[str, Any]) -> None:
        vouched = {key: record[key] for key in ("torn_size", "torn_sha256") if key in record}
        if vouched != self._fragment.fields():
            self._refuse_fragment()
            raise _Fault(line, "the torn write that came before this record was removed")
        self._accept_fragment()

    def _refuse_fragment(self) -> None:
        if self._fragment_lines:
            problem = (
                f"{self._due} is due here, and this line was cut, changed or added; no crash explains it"
            )
            raise _Fault(self._fragment_lines[0], problem)

    def _accept_fragment(self) -> None:
        if self._fragment_lines:
            self.report.notes.append(
                f"{self._fragment_lines[0].place}: a torn write of {self._fragment.size} bytes, "
                "as a crash or a full disk leaves; the records before it are whole"
            )
            self._fragment, self._fragment_lines = Fragment(), None

    def _check_link(self, line: Line, record: dict[str, Any]) -> None:
        seq = record["seq"]
        if self.report.head is None and record.get("kind") == "continued":
            why = "rotated" if record.get("rotated") else "moved, deleted or emptied while in use"
            self.report.notes.append(
                f"{line.place}: the chain starts at record {seq}; the file before it was {why}, "
                "and is not checked"
            )
            return
        last = self.report.head or chain.ORIGIN
        due = last.seq + 1
        if seq > due:
            missing = f"record {due} is" if seq == due + 1 else f"records {due} to {seq - 1} are"
            raise _Fault(line, f"this is record {seq}; {missing} missing or out of order")
        if seq < due:
            raise _Fault(line, f"this is record {seq}, where {due} is due: it was repeated or moved")
        if record["prev"] != last.hash:
            raise _Fault(line, f"record {seq} does not follow the one before it: one of them was replaced")


def _could_be_torn(text: bytes) -> bool:
    """Whether it is the beginning of a record, and no more than that."""
    if not chain.begins_like_a_record(text):
        return False
    try:
        json.JSONDecoder().raw_decode(text.decode(errors="replace"))
    except (ValueError, RecursionError):
        return True
    return text.endswith(b"\0")

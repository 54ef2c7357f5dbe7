"""Records that outlive a crash."""

import json
import subprocess
import sys

from bashward.config import state_directory
from bashward.files.records import Record

KILLED = """
import os
from bashward.files.records import Record
Record("things", "one", lambda: {"thing": 1})
os.kill(os.getpid(), 9)
"""


def noting(cleaned):
    return lambda name, fields: not cleaned.append((name, fields["thing"]))


def test_the_last_holder_cleans_up_with_the_first_holders_fields():
    cleaned = []
    first, second = (Record("things", "one", lambda n=n: {"thing": n}) for n in (1, 2))
    first.leave(noting(cleaned))
    assert Record.recover("things", noting(cleaned)) == cleaned == []
    second.leave(noting(cleaned))
    assert cleaned == [("one", 1)]
    assert not any((state_directory() / "things").iterdir())


def test_a_killed_holders_record_stays_until_its_clean_up_succeeds():
    assert subprocess.run([sys.executable, "-c", KILLED]).returncode == -9
    assert Record.recover("things", lambda name, fields: False) == []
    assert Record.recover("things", noting([])) == [{"version": 1, "thing": 1}]
    assert Record.recover("things", noting([])) == []


def test_a_damaged_or_later_record_stays_and_holds_up_no_other():
    (folder := state_directory() / "things").mkdir(parents=True)
    stuck = {"a": "", "b": "{", "c": "[]", "d": '{"version": 2, "thing": 1}', "e": '{"version": 1}'}
    for name, text in {**stuck, "f": json.dumps({"version": 1, "thing": 6})}.items():
        (folder / name).write_text(text)
    Record.recover("things", noting(cleaned := []))
    assert cleaned == [("f", 6)]
    assert {path.name: path.read_text() for path in folder.iterdir()} == stuck

import codecs
import json

import pytest

from bashward.audit import chain
from bashward.errors import AuditError
from tests.support.audit_logs import check, make_log, run, sound, start


@pytest.fixture
def lines(path):
    log = make_log(path)
    for word in ("one", "two", "three"):
        run(log, f"echo {word}", word)
    log.close()
    return path.read_bytes().splitlines(keepends=True)


def resealed(line):
    """Changed, by someone who knows to give it a new hash."""
    record = json.loads(line)
    previous = chain.ChainPosition(record.pop("seq") - 1, record.pop("prev"))
    del record["hash"]
    return chain.seal(chain.encode(record | {"command": "true"}), previous)[0]


TAMPERINGS = {
    "edited": (lambda x: [*x[:2], x[2].replace(b"two", b"2"), *x[3:]], "line 3: record 3 was changed"),
    "last edited": (lambda x: [*x[:5], x[5].replace(b"three", b"3")], "line 6: record 6 was changed"),
    "resealed": (lambda x: [*x[:2], resealed(x[2]), *x[3:]], "line 4: record 4 does not follow"),
    "removed": (lambda x: x[:2] + x[3:], "line 3: this is record 4; record 3 is missing"),
    "first removed": (lambda x: x[2:], "line 1: this is record 3; records 1 to 2 are missing"),
    "swapped": (lambda x: [x[0], x[2], x[1], *x[3:]], "line 2: this is record 3; record 2 is missing"),
    "repeated": (lambda x: x[:3] + x[2:], "line 4: this is record 3, where 4 is due"),
    "added text": (lambda x: [*x, b"hello"], "line 7: record 7 is due here, and this is neither"),
    "reformatted": (lambda x: [json.dumps(json.loads(x[0])).encode()], "line 1: the first record is due"),
    "made to look torn": (lambda x: [*x[:2], x[2][:50] + b"\n", *x[3:]], "line 3: record 3 is due here"),
    "fragment added": (lambda x: [*x[:2], x[2][:50] + b"\n", *x[2:]], "line 3: record 3 is due here"),
    "last line cut": (lambda x: [*x[:5], x[5][:50] + b"\n"], "line 6: record 6 is due here"),
    "zeroed": (lambda x: [x[0], b"\0" * 50 + x[1][50:]], "line 2: record 2 holds zero bytes"),
    "nested deeply": (lambda x: [*x, x[0][:60] + b'","a":' + b"[" * 100_000 + b"\n"], "line 7: record 7"),
}


@pytest.mark.parametrize("name", TAMPERINGS)
def test_the_first_bad_record_is_named_before_and_after_more_is_written(path, lines, name):
    tamper, message = TAMPERINGS[name]
    path.write_bytes(b"".join(tamper(lines)))
    assert check(path).fault.startswith(f"{path}, {message}")
    if name != "reformatted":
        start(make_log(path))
        assert check(path).fault.startswith(f"{path}, {message}")


def test_a_change_to_any_byte_is_found(path, lines):
    whole = b"".join(lines[:2])
    for index in range(len(whole)):
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 1]) + whole[index + 1 :])
        assert f"line {1 + (index >= len(lines[0]))}:" in check(path).fault, index


@pytest.mark.parametrize("replacement", [b"", b'{"version":1,"ti\n'])
def test_a_torn_write_cannot_be_changed_or_removed_afterwards(path, lines, replacement):
    path.write_bytes(lines[0] + lines[1][:80])
    start(make_log(path))
    path.write_bytes(path.read_bytes().replace(lines[1][:80] + b"\n", replacement))
    assert ", line 2: " in check(path).fault


def test_a_cut_at_the_end_shows_only_against_a_hash_noted_earlier(path, lines):
    noted = check(path).head.hash
    start(make_log(path))
    assert check(path, expect=noted).fault is None
    path.write_bytes(b"".join(lines[:4]))
    assert sound(path) == 4
    assert "the log was cut short" in check(path, expect=noted).fault


def test_a_copy_with_a_bom_crlf_and_blank_lines_verifies_and_can_be_continued(path, lines):
    path.write_bytes(codecs.BOM_UTF8 + b"".join(lines).replace(b"\n", b"\r\n") + b"\r\n")
    assert sound(path) == 6
    start(make_log(path))
    assert sound(path) == 7


def test_utf16_is_named(path, lines):
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(AuditError, match="is UTF-16"):
        check(path)


def test_a_later_format_is_named(path, lines):
    path.write_bytes(chain.seal(chain.encode({"version": 2}), chain.ORIGIN)[0])
    with pytest.raises(AuditError, match="line 1 has format version 2; upgrade bashward"):
        check(path)

"""The pure part: from a request and bytes to bytes and a report."""

import difflib
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bashward.editor import commands
from bashward.editor.report import Failure
from bashward.editor.request import Create, Insert, Replace, View, read_request
from bashward.editor.views import binary_kind, view_directory
from bashward.session.blocks import InvalidInput

BOM = b"\xef\xbb\xbf"


def no_secrets(text):
    return []


def edit(data, request):
    return commands.edit(request, "f", data, no_secrets)


def replaced(data, old, new):
    return edit(data, Replace("f", old, new))[0]


def view(data, lines=None, room=30_000):
    return commands.view(View("f", lines), "f", data, no_secrets, room)


@pytest.mark.parametrize(
    ("data", "old", "new", "expected"),
    [
        (b"a\nb\n", "b", "c", b"a\nc\n"),
        (b"a\nb", "b", "c\nd", b"a\nc\nd"),
        (b"a\nb\nc\n", "b\n", "", b"a\nc\n"),
        (b"a\tb\n", "\tb", "\t\\1 $& b", b"a\t\\1 $& b\n"),
        (b"a\r\nb\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny\nz", b"x\r\ny\r\nz\r\n"),
        (b"a\r\nb\r\n", "a\n", "x\r\n", b"x\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
        (b"a\rb\r", "a\nb", "a\nx\nb", b"a\rx\rb\r"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\nd", "A\nB\nC\nD", b"A\r\nB\nC\r\nD\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc\n", "a\nc\n", b"a\r\nc\r\n"),
        (b"a\nb\n", "a", "GET /\r\nHost", b"GET /\r\nHost\nb\n"),
        (b"1%\r2%\ndone\n", "done", "ok", b"1%\r2%\nok\n"),
        (BOM + b"a\r\n", "a", "b", BOM + b"b\r\n"),
        (BOM + b"a\n", "\ufeffa", "\ufeffb", BOM + b"b\n"),
        (b"caf\xe9 = 1\n", "caf\ufffd = 1", "caf\ufffd = 2", b"caf\xe9 = 2\n"),
        (b"a\n\x0c\nb\n", "a\n\u240c\nb", "A\n\u240c\nB", b"A\n\x0c\nB\n"),
        (b"\x1b[1mx\n", "\x1b[1mx", "\x1b[2my\x1b[0m", b"\x1b[2my\x1b[0m\n"),
    ],
)
def test_a_replacement_changes_only_what_it_names(data, old, new, expected):
    assert replaced(data, old, new) == expected


@pytest.mark.parametrize(
    ("data", "line", "text", "expected"),
    [
        (b"", 0, "x", b"x\n"),
        (b"a\nb\n", 0, "x\n", b"x\na\nb\n"),
        (b"a\nb\n", 1, "x", b"a\nx\nb\n"),
        (b"a\nb\n", 1, "", b"a\n\nb\n"),
        (b"a\nb\n", 2, "x\ny", b"a\nb\nx\ny\n"),
        (b"a\nb", 1, "x", b"a\nx\nb"),
        (b"a\nb", 2, "x", b"a\nb\nx"),
        (b"a\nb", 2, "x\n", b"a\nb\nx\n"),
        (BOM + b"a\r\n", 0, "x\ny\r\n", BOM + b"x\r\ny\r\na\r\n"),
        (b'a,b\r\n"c\nd",e\r\n', 1, "x,y\nz,z", b'a,b\r\nx,y\r\nz,z\r\n"c\nd",e\r\n'),
        (b"a\x0cb\xe2\x80\xa8c\nd\n", 1, "x", b"a\x0cb\xe2\x80\xa8c\nx\nd\n"),
    ],
)
def test_insert_adds_whole_lines(data, line, text, expected):
    assert edit(data, Insert("f", line, text))[0] == expected


@pytest.mark.parametrize(
    ("data", "text", "expected"),
    [
        (None, "a\r\nb\n\tc", b"a\r\nb\n\tc"),
        (b"old\n", "", b""),
        (BOM + b"a\r\nb\r\n", "x\ny\n", BOM + b"x\r\ny\r\n"),
        (b"a\r\n", "x\r\ny\n", b"x\r\ny\n"),
        (b"a\r\nb\nc\n", "x\n", b"x\n"),
    ],
)
def test_create_follows_the_form_of_the_file_it_replaces(data, text, expected):
    written, report = edit(data, Create("f", text))
    assert written == expected
    assert bool(report.notices) == (written != text.encode())


@pytest.mark.parametrize(
    ("data", "request_", "said"),
    [
        (b"x\ny\nx\n", Replace("f", "x", "z"), "2 matches, at lines 1, 3"),
        (b"aaa\n", Replace("f", "aa", "b"), "2 matches, at line 1;"),
        (b"x\n" * 99, Replace("f", "x", "z"), "more than 20 matches, at lines 1, 2, 3"),
        (b"x\n", Replace("f", "x", "x"), "the same as old_str"),
        (b"x\n", Replace("f", "nothing", ""), "no match for old_str; it must be exact"),
        (b"", Replace("f", "x", ""), "the file is empty"),
        (b"a\nif x:\n\ty\n", Replace("f", "if x:\n    y", ""), "white space:\n     2\tif x:\n     3\t\ty"),
        (b"a\nb\n", Replace("f", "     1\ta\n     2\tb", ""), "line numbers of a view"),
        (b"a\nreturn the_sum\n", Replace("f", "pass", "return the_sum"), "there already:\n     2\t"),
        (b"a\nname = 'abc'\n", Replace("f", 'name = "abc"', ""), "most like it:\n     2\t"),
        (b"a\nb\n", Insert("f", 3, "x"), "has 2 lines; give 0 to 2"),
        (b"a \xe9 b\n", Replace("f", "a \ufffd b", "x \ufffd y"), "only stands for"),
        (b"caf\xe9\n", Create("f", "caf\ufffd\nmore\n"), "only stands for"),
        (b"a\0b", Replace("f", "a", "c"), "binary data, 3 bytes"),
        ("a\n".encode("utf-16"), Insert("f", 0, "x"), "UTF-16 text"),
        (b"y" + b"x" * ((16 << 20) - 1), Insert("f", 0, "x"), "the limit is 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failure_says_how_to_go_on(data, request_, said):
    with pytest.raises(Failure) as failure:
        edit(data, request_)
    assert said in str(failure.value)


@pytest.mark.parametrize(
    ("line", "old", "named"),
    [
        ("cafe\u0301 = 1", "caf\xe9", "the file has U+0301 combining acute accent; old_str has U+00E9"),
        ("a\xa0= 1", "a = 1", "white space (the file has U+00A0 no-break space)"),
        ("it\u2019s", "it's", "look the same (the file has U+2019 right single quotation mark)"),
        ("foo\u200bbar", "foobar", "the file has U+200B zero width space"),
        ("1-2", "1\u20132", "(old_str has U+2013 en dash)"),
    ],
)
def test_a_difference_that_cannot_be_seen_is_named(line, old, named):
    with pytest.raises(Failure) as failure:
        replaced(f"first\n{line}\n".encode(), old, "x")
    assert named in str(failure.value)
    assert str(failure.value).endswith(f":\n     2\t{line}\n")


@pytest.mark.parametrize(
    ("data", "request_", "is_told"),
    [
        (b"caf\xe9\n", Create("f", "caf\xe9\n"), True),
        (b"caf\xe9\n", Insert("f", 1, "tea"), False),
        (b"tea\n", Insert("f", 1, "th\xe9"), False),
    ],
)
def test_turning_a_file_of_another_encoding_into_utf8_gets_a_notice(data, request_, is_told):
    assert ("was not UTF-8" in "".join(edit(data, request_)[1].notices)) == is_told


def test_create_over_utf16_says_that_the_encoding_has_changed():
    kind = binary_kind("a\r\n".encode("utf-16"))
    data, report = commands.overwrite_unread(Create("f", "b\n"), "f", kind, no_secrets)
    assert (data, report.notices) == (b"b\n", ("it held UTF-16 text, and now holds UTF-8 text",))


def test_replace_all_takes_every_match_from_the_left():
    given = {"command": "str_replace", "path": "f", "old_str": "aa", "new_str": "b\n", "replace_all": True}
    assert edit(b"aaaaa\r\n\xffaa\n", read_request(given))[0] == b"b\r\nb\r\na\r\n\xffb\n\n"
    with pytest.raises(Failure, match="more than 10000 matches"):
        edit(b"aa" * 10_001, read_request(given))


def test_a_view_numbers_lines_as_cat_does():
    data = b"one\n\n\tthree\xe2\x80\xa8still three\n"
    assert view(data).text == subprocess.check_output(["cat", "-n"], input=data).decode()
    assert view(BOM + data.replace(b"\n", b"\r\n")).text == view(data).text
    assert view(b"\x1b[2J\xff\r\x07\n").text == "     1\t\u241b[2J\ufffd\u240d\u2407\n"


def test_ranges():
    data = b"a\nb\nc"
    assert view(data, (2, 2)).text == "     2\tb\n"
    assert view(data, (2, -1)).text == view(data, (2, 9)).text == "     2\tb\n     3\tc\n"
    assert view(data, (2, 9)).notices == ("the file ends at line 3",)
    assert view(b"").notices == ("the file is empty",)
    with pytest.raises(Failure, match="starts at line 4, but the file has 3 lines"):
        view(data, (4, 5))


def test_a_long_view_names_the_range_that_follows():
    report = view(b"line\n" * 100, room=40)
    assert report.text == "     1\tline\n     2\tline\n     3\tline\n"
    assert report.notices == ("truncated after line 3 of 100; view_range [4, 100] shows what follows",)
    report = view(b"x" * 999 + b"\n", room=40)
    assert len(report.text) == 40
    assert "999 characters" in report.notices[0]


def test_an_image_is_described():
    with pytest.raises(Failure, match="a PNG image of 640 x 480 pixels, 24 bytes"):
        view(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 640, 480))


def test_a_listing_that_is_too_long_keeps_its_first_level():
    entries = ["a/", "a/b -> c", *(f"a/{number}" for number in range(50)), "link -> a/b", "z"]
    assert view_directory("/w", entries, 0, 100).text == "/w:\na/\nlink -> a/b\nz\n"


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (None, "must be an object"),
        ({"command": ["view"], "path": "f"}, "command must be one of"),
        ({"command": "undo_edit", "path": "f"}, "there is no undo_edit"),
        ({"command": "view"}, "view needs path"),
        ({"command": "view", "path": "a\0b"}, "NUL"),
        ({"command": "view", "path": "a" * 5000}, "the limit is 4095"),
        ({"command": "view", "path": "f", "view_range": [0, 2]}, "count from 1"),
        ({"command": "view", "path": "f", "view_range": [3, 2]}, "before its start"),
        ({"command": "view", "path": "f", "view_range": [True, 2]}, "two whole numbers"),
        ({"command": "view", "path": "f", "view_range": "[1, 2]"}, "two whole numbers"),
        ({"command": "create", "path": "f"}, "create needs file_text"),
        ({"command": "create", "path": "f", "file_text": "\udc80"}, "lone surrogate"),
        ({"command": "str_replace", "path": "f", "old_str": ""}, "old_str is empty"),
        ({"command": "str_replace", "path": "f", "old_str": "a", "new_string": "b"}, "in new_str"),
        ({"command": "insert", "path": "f", "insert_line": -1, "insert_text": "x"}, "needs insert_line"),
        ({"command": "insert", "path": "f", "insert_line": 1}, "needs insert_text"),
    ],
)
def test_malformed_input_is_named(given, said):
    with pytest.raises(InvalidInput, match=said):
        read_request(given)


def test_forms_that_models_send_are_taken():
    assert read_request({"command": "view", "path": "f", "view_range": None}) == View("f", None)
    assert read_request({"command": "str_replace", "path": "f", "old_str": "a"}) == Replace("f", "a", "")
    older = {"command": "insert", "path": "f", "insert_line": 0, "new_str": "x"}
    assert read_request(older) == Insert("f", 0, "x")


TEXT = st.text("ab \n\u00e9", max_size=30)


@given(TEXT, TEXT, TEXT, TEXT, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from([b"", BOM]))
def test_a_file_in_any_form_is_edited_like_the_plain_one(before, old, new, after, ending, bom):
    def saved(text):
        return bom + text.replace("\n", ending).encode() + b"\xff" * (old + new).isascii()

    text, wanted = f"{before}<{old}>{after}\n", f"{before}{new}{after}\n"
    assert replaced(saved(text), f"<{old}>", new) == saved(wanted)


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_a_diff_is_the_usual_unified_one(changed):
    old = [f"{number}\n" for number in range(len(changed))]
    new = [f"new {line}" if change else line for line, change in zip(old, changed, strict=True)]
    diff = edit("".join(old).encode(), Create("f", "".join(new)))[1].diff
    assert diff.replace("-1,1 +1,1", "-1 +1") == "".join(difflib.unified_diff(old, new, "f", "f"))


def test_a_diff_marks_a_missing_last_line_ending():
    assert edit(None, Create("f", "a"))[1].diff == (
        "--- /dev/null\n+++ f\n@@ -0,0 +1,1 @@\n+a\n\\ No newline at end of file\n"
    )

"""Bytes that are not UTF-8 are kept exactly, or the edit is refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bashward.editor import commands
from bashward.editor.report import Failure
from bashward.editor.request import Create, Insert, Replace


def seen(text):
    return text.encode("latin-1").decode(errors="replace")


def edited(text, request):
    return commands.edit(request, "f", text.encode("latin-1"), lambda text: [])[0]


def rewritten(old, new):
    """The model means `new`, but can type only what it has seen."""
    return edited(f"top\n{old}\nend\n", Replace("f", seen(old), seen(new))).decode("latin-1")[4:-5]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("owner=Müller\nadmin=Möller", "admin=Möller\nowner=Müller"),
        ("a=Müller\nb=Möller", "b=Möller"),
        ("a=Müller\nb=Möller", "if x:\n  a=Müller\n  b=Möller\n  a=Müller"),
        ("a=Müller 1\nb=Möller 2", "a=Müller 3\nb=Möller 4"),
        ("Müller\nx\nMöller", "Müller\ny\nMöller"),
        ("für, über", "für,\nüber"),
        ("für über", "für"),
    ],
)
def test_each_byte_stays_with_its_text(old, new):
    assert rewritten(old, new) == new


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("owner=Müller\nadmin=Möller", "boss=Möller\nuser=Müller"),
        ("a:\nMüller\nb:\nMöller", "b:\nMöller\na:\nMüller"),
        ("a=ü b=ö", "b=ö a=ü"),
        ("[üa, öb]", "[öb]"),
        ("Müller\nMöller", "Möller"),
        ("Müller", "Müller, Möller"),
    ],
)
def test_an_edit_that_leaves_doubt_is_refused(old, new):
    with pytest.raises(Failure, match="not clear which one is meant; use str_replace on text without"):
        rewritten(old, new)


LINES = st.lists(st.tuples(st.sampled_from("üöä"), st.sampled_from(["", "x", "ß"])), min_size=2, max_size=5)


@given(LINES, st.data())
def test_lines_that_look_different_can_be_put_in_any_order(parts, data):
    lines = [f"{number}={letter}.{rest}" for number, (letter, rest) in enumerate(parts)]
    new = "\n".join([*data.draw(st.permutations(lines)), "more"])
    assert rewritten("\n".join(lines), new) == new


@pytest.mark.parametrize(
    ("text", "request_"),
    [
        ("café = 1\n", Insert("f", 1, "thé")),
        ("café = 1\n", Insert("f", 1, seen("café"))),
        ("café = 1\n", Replace("f", "1", "€")),
        ("café\nthé\n", Replace("f", seen("café"), "café")),
        ("\xc2\xa3 looks like UTF-8, \xd6\xd0 does not\n", Insert("f", 1, "£")),
    ],
)
def test_encodings_are_never_mixed(text, request_):
    with pytest.raises(Failure, match=r"would mix two encodings.*iconv"):
        edited(text, request_)


@pytest.mark.parametrize("request_", [Create("f", "café\n"), Replace("f", seen("café"), "café")])
def test_an_edit_may_replace_every_such_byte(request_):
    assert edited("café\n", request_) == "café\n".encode()

import pytest

from bashward.editor import commands
from bashward.editor.report import Failure
from bashward.editor.request import Create, Insert, Replace, View
from bashward.output import Redactor
from tests.support.output import leaks, noise, private_key

TOKEN, PASSWORD, OTHER = noise(24), noise(12, seed=1), noise(12, seed=2)
MASK, URL_MASK = "[REDACTED:TOKEN]", "[REDACTED:url-password]"
FILE = f"debug = 0\ntoken = {TOKEN}\ndb = postgres://app:{PASSWORD}@db/main\n"
find = Redactor({"TOKEN": TOKEN}, [r"^pin = (?P<secret>\d+)$"]).find_in_output


def edit(text, request):
    data, report = commands.edit(request, "f", text.encode(), find)
    assert not [part for secret in (TOKEN, PASSWORD) for part in leaks(secret, report.text + report.diff)]
    return data.decode()


def refusal(text, request):
    with pytest.raises(Failure) as failure:
        edit(text, request)
    return str(failure.value)


def view(text, lines=None, room=30_000):
    return commands.view(View("f", lines), "f", text.encode(), find, room).text


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("debug = 0", "debug = 1", FILE.replace("debug = 0", "debug = 1")),
        (
            f"0\ntoken = {MASK}\ndb",
            f"1\ntoken = {MASK}\nurl",
            FILE.replace("= 0", "= 1").replace("db =", "url ="),
        ),
        (f"token = {MASK}", f"key = {MASK}", FILE.replace("token =", "key =")),
        (f"{URL_MASK}@db", f"{URL_MASK}@replica", FILE.replace("@db", "@replica")),
        (MASK, "os.environ['TOKEN']", FILE.replace(TOKEN, "os.environ['TOKEN']")),
        (f"token = {MASK}\n", "", FILE.replace(f"token = {TOKEN}\n", "")),
    ],
)
def test_a_placeholder_is_context_that_keeps_its_real_value(old, new, expected):
    assert edit(FILE, Replace("f", old, new)) == expected


@pytest.mark.parametrize(
    "request_",
    [
        Create("f", f"debug = 1\ntoken = {MASK}\n"),
        Insert("f", 0, f"copy = {MASK}"),
        Replace("f", "debug = 0", f"copy = {MASK}"),
        Replace("f", MASK, "[REDACTED:OTHER]"),
        Replace("f", f"token = {MASK}\n", f"key = '{MASK}'\n"),
    ],
)
def test_a_placeholder_is_never_written_into_a_file_with_secrets(request_):
    assert "is a redaction placeholder" in refusal(FILE, request_)


def test_sections_that_trade_places_never_trade_secrets():
    def sections(*pairs):
        return "".join(
            f"[{name}]\na\nb\ndb = postgres://app:{password}@db/main\n" for name, password in pairs
        )

    old, new = sections(("x", URL_MASK), ("y", URL_MASK)), sections(("y", URL_MASK), ("x", URL_MASK))
    assert "more than once" in refusal(sections(("x", PASSWORD), ("y", OTHER)), Replace("f", old, new))


def test_nor_is_one_put_together_from_brackets_that_are_there():
    assert "is a redaction placeholder" in refusal(f"['{TOKEN}']\n", Replace("f", f"['{MASK}']", MASK))


def test_nor_over_a_file_that_was_not_read():
    with pytest.raises(Failure, match="could overwrite a real value"):
        commands.overwrite_unread(Create("f", MASK), "f", None, find)


def test_a_file_without_secrets_may_speak_of_placeholders():
    data, report = commands.edit(Create("f", MASK), "f", b"docs\n", find)
    assert data == MASK.encode()
    assert "not the real value" in report.notices[0]


def test_two_secrets_that_look_alike_are_never_swapped():
    text = f"a = db://u:{PASSWORD}@h\nb = db://u:{OTHER}@h\n"
    a, b = f"a = db://u:{URL_MASK}@h\n", f"b = db://u:{URL_MASK}@h\n"
    assert "not clear which" in refusal(text, Replace("f", a + b, f"new_{b}new_{a}"))
    assert "is a redaction placeholder" in refusal(text, Replace("f", a + b, b + a))


@pytest.mark.parametrize("length", [1, 4, 12])
def test_a_right_guess_gets_the_same_answer_as_a_wrong_one(length):
    right, wrong = (Replace("f", f"app:{guess[:length]}", "x") for guess in (PASSWORD, OTHER))
    assert refusal(FILE, right) == refusal(FILE, wrong)
    assert not leaks(PASSWORD, refusal(FILE, right))


def test_a_part_of_a_placeholder_matches_nothing():
    assert "no match" in refusal(FILE, Replace("f", "= [REDACTED:TOK", "= "))
    assert edit(f"TOKEN={TOKEN}\n", Replace("f", "TOKEN", "KEY")) == f"KEY={TOKEN}\n"


@pytest.mark.parametrize(("old", "new"), [("postgres://", ""), ("@db", " db"), ("app:", "app:\n")])
def test_an_edit_cannot_take_away_what_marks_a_secret(old, new):
    assert "would no longer be masked" in refusal(FILE, Replace("f", old, new))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_no_range_shows_a_part_of_a_key_and_lines_keep_their_numbers(ending):
    key = private_key()
    text = ending.join(["first", *key, "last", ""])
    for number in range(2, len(key) + 2):
        assert view(text, (number, number)) == f"{number:6}\t[REDACTED:private-key]\n"
    assert view(text).endswith(f"{len(key) + 2:6}\tlast\n")
    assert edit(text, Insert("f", len(key) + 1, "new")) == text.replace("last", f"new{ending}last")
    halves = edit(text, Insert("f", 15, "some words\n" * 40))
    assert "no longer be masked" in refusal(halves, Insert("f", 5, "some words\n" * 40))


def test_cutting_a_view_shows_no_start_of_a_secret():
    assert not any(leaks(TOKEN, view(f"token = {TOKEN}\n", room=room), run=4) for room in range(1, 40))


def test_colours_and_line_endings_hide_no_secret_from_the_search():
    assert view(f"\x1b[31m{TOKEN[:5]}\x1b[m{TOKEN[5:]}\n") == f"     1\t\u241b[31m{MASK}\n"
    assert view("\ufeffpin = 1234\r\n") == "     1\tpin = [REDACTED:pattern]\n"

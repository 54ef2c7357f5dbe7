from itertools import dropwhile

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from bashward.output import printable
from bashward.policy import Decision, Part, Verdict
from bashward.session.approval import ApprovalRequest
from bashward.tool.approval.view import render
from tests.support.policy import policy


def view(command, *asked, width=80, height=24, directory="/repo", reason="it deletes"):
    parts = [Part(command, 0, len(command), Verdict.ALLOW, "", "harmless")]
    for text in asked:
        start = command.index(text)
        parts.append(Part(text, start, start + len(text), Verdict.ASK, "rule", reason))
    decision = Decision(Verdict.ASK, reason, "rule", tuple(parts))
    return render(ApprovalRequest(command, decision, directory, None), width, height)


def rows(text):
    return list(dropwhile(lambda row: row.startswith("    "), text.plain.split("\n")[2:]))


def styled(text, style):
    return [text.plain[span.start : span.end] for span in text.spans if span.style == style]


def test_the_part_in_question_is_marked_with_and_without_colour():
    shown = view("echo '\x1b'\ncd x && rm -r y\nls", "rm -r y")
    assert rows(shown) == ["  | echo '\\x1b'", "> | cd x && rm -r y", "  | ls", "Why: rm -r y: it deletes"]
    assert styled(shown, "bold underline") == ["rm -r y"]


def test_nested_parts_are_shown_once():
    shown = view("rm $(rm a) b; ls", "rm a", "rm $(rm a) b")
    assert rows(shown)[0] == "> | rm $(rm a) b; ls"
    assert styled(shown, "bold underline") == ["rm $(rm a) b"]


def test_the_command_is_highlighted():
    shown = view("echo 'text'")
    coloured = [span for span in shown.spans if getattr(span.style, "color", None)]
    assert "'text'" in [shown.plain[span.start : span.end] for span in coloured]


def test_runs_of_blanks_cannot_push_anything_out_of_sight():
    shown = view("echo a" + " " * 500 + "; touch marker" + " \n" * 301 + "ls", "touch marker")
    assert rows(shown)[:3] == ["> | echo a«500 blanks»; touch marker ", "  | «300 blank lines»", "  | ls"]


def test_an_escape_looks_different_from_the_same_text_typed_out():
    assert styled(view("echo \\u202e \u202e"), "reverse") == ["\\u202e"]


def test_a_command_taller_than_the_screen_is_whole_and_its_reason_comes_last():
    shown = rows(view("rm x\n" + "".join(f"echo {number}\n" for number in range(2000)), "rm x"))
    assert shown[1:-2] == [f"  | echo {number}" for number in range(2000)]
    assert shown[-2:] == ["Why: rm x: it deletes", "The command takes 2,001 rows: scroll up to read it all."]


def test_a_long_directory_cannot_wrap_into_a_row_of_the_command():
    shown = view("ls", directory="/" + "x" * 60 + "  | true").plain.split("\n")
    assert [len(shown[1]), shown[2], shown[3]] == [76, "    xxxx  | true", "  | ls"]


def test_many_parts_are_counted_rather_than_listed():
    names = [f"rm {letter}" for letter in "abcdefghijk"]
    assert rows(view(";".join(names), *names))[-1] == "Why: and 3 more, marked above"


@given(
    st.text(st.sampled_from("ab ;'\"$[]\\^-\n\t\r\x1b\x07\u202e\u0301\ufe0f日\ud800"), min_size=1)
    | st.text(min_size=1)
)
def test_every_character_is_shown_safely_and_within_the_width(command):
    text = view(command, command[1:] or command, width=20, height=10_000, directory=command, reason=command)
    assert all(printable(row, keep_newlines=False) == row for row in text.plain.split("\n"))
    assert all(cell_len(row) <= 20 for row in rows(text))
    shown = "".join(row[4:] for row in rows(text) if row[2:4] in ("| ", ": "))
    if "blank" not in shown:
        assert shown == printable(command).replace("\n", "").replace("\t", "    ")


def test_a_reason_that_quotes_its_part_is_not_given_it_twice():
    request = ApprovalRequest("ls; git push", policy().check("ls; git push"), "/repo", None, ())
    assert rows(render(request, 80, 24))[-1] == "Why: `git push` publishes"

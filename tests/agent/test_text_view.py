"""What `bashward run` shows, for the events of real calls. tests/cli/test_run.py has the whole command."""

import io
import itertools
import random
import time

import pytest

from bashward import TextEditorTool
from bashward.cli.running import text_view
from bashward.cli.running.wrapping import WordWrap
from tests.support.model_server import bash, edit, reply

sync_only = pytest.mark.parametrize("rig", ["sync"], indirect=True)


def shown(rig, workspace):
    out = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    view = text_view.TextView(out, out)
    view.started(model="m", sandbox="bubblewrap", workspace=str(workspace), resumed=False)
    for event in rig.agent(tools=[TextEditorTool(rig.bash)]).run("go", on_output=view.output):
        view.show(event)
    return out.buffer.getvalue().decode()


@sync_only
def test_the_user_sees_why_an_edit_failed(rig, server, workspace):
    (workspace / "f").write_text("one\n")
    server.add(reply(edit("str_replace", workspace / "f", old_str="two", new_str="3")), reply("Done."))
    text = shown(rig, workspace)
    why = server.requests[1].results[0]["content"].splitlines()[0]
    assert f"\nedit f\n| {why}\n" in text


@sync_only
def test_the_user_sees_what_jobs_printed_between_calls(rig, server, workspace):
    def once_it_has_printed(request):
        (workspace / "go").touch()
        while not (workspace / "said").exists():
            time.sleep(0.01)
        return reply(bash("echo now; false"))

    job = "(until [ -e go ]; do sleep 0.01; done; echo late; touch said) &"
    server.add(reply(bash(job)), once_it_has_printed, reply("Done."))
    assert f"| now\n[background jobs printed:]\n| [from: {job}]\n| late\nexit 1 in" in shown(rig, workspace)


@sync_only
def test_spaces_and_joiners_of_writing_are_spelled_out_only_in_a_command(rig, server, workspace):
    words = "oui\xa0! 日本\u3000語 👩\u200d💻"
    server.add(reply(words, bash(f"echo '{words}'")), reply("Done."))
    text = shown(rig, workspace)
    assert f"\n{words}\n" in text
    assert "$ echo 'oui\\xa0! 日本\\u3000語 👩\\u200d💻'\n" in text


@sync_only
def test_no_row_of_output_is_without_its_bar_in_a_narrow_window(rig, server, workspace, monkeypatch):
    monkeypatch.setattr(text_view, "_width", lambda stream: 12)
    server.add(reply(bash("printf '%10sexit 0\\n\\n日本語日本語\\n'")), reply("Done."))
    assert "\n|           \n| exit 0\n| \n| 日本語日本\n| 語\n" in shown(rig, workspace)


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("one two three four", "one two\nthree four"),
        ("a\n\nb  c", "a\n\nb  c"),
        ("see /a/very/long/path now", "see /a/very/long/path now"),
        ("```\nls one two three\n```\nls one two three", "```\nls one two three\n```\nls one two\nthree"),
        ("    ls one two three", "    ls one two three"),
    ],
)
def test_prose_breaks_between_words_however_it_arrives(text, rows):
    dice = random.Random(0)
    for _ in range(20):
        cuts = [0, *sorted(dice.choices(range(len(text)), k=4)), None]
        wrap = WordWrap(10)
        assert "".join(wrap.feed(text[a:b]) for a, b in itertools.pairwise(cuts)) + wrap.flush() == rows

"""What a text does is what the parser finds in it, and not what its comments and strings mention."""

import pytest

from bashward.shell.outline import Outline, detaching_lines

on_one = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)

FACTS = {
    "setsid": lambda outline: outline.runs("setsid"),
    "lastpipe": lambda outline: outline.sets_lastpipe,
    "kill 0": lambda outline: outline.kills_own_group,
    "errexit": lambda outline: outline.may_set_errexit,
    "ERR": lambda outline: outline.traps_errors,
    "job": lambda outline: outline.may_use_job,
    "detach": lambda outline: outline.may_detach,
    "substitution": lambda outline: outline.pipes_to_substitution,
    "wait": lambda outline: outline.waits_for_all_jobs,
    "descriptor": lambda outline: outline.descriptors,
}
TEXTS = [
    ("setsid", "setsid sleep 1"),
    ("setsid", "/usr/bin/set'sid' sleep 1"),
    ("setsid", "nohup env A=1 nice -n 5 setsid sleep 1"),
    ("setsid", "command -p setsid sleep 1"),
    ("lastpipe", "shopt -s extglob lastpipe"),
    ("kill 0", "kill -s TERM -- 0"),
    ("kill 0", "kill -- -$$"),
    ("errexit", "set -u -o errexit"),
    ("errexit", "set -xeu"),
    ("errexit", ". ./lib"),
    ("ERR", "trap : INT err"),
    ("job", "job list"),
    ("job", r"\job $verb"),
    ("detach", "sleep 1 &"),
    ("detach", "bash -ec 'sleep 1 &'"),
    ("detach", "coproc cat"),
    ("substitution", "tee >(cat)"),
    ("wait", "wait 2>/dev/null"),
    ("descriptor", "exec 10>lock"),
]
RUN = ["%s", "f() {\n%s\n}", "if :; then x=$(\n%s\n); fi", "eval %q", "trap %q EXIT", "cat <<E\n$(%s\n)\nE"]
ONLY_MENTION = ["ls # %s", "echo %q", "cat >script <<'E'\n%s\nE", "git commit -m %q"]


def outline_of(form, text=""):
    outline = Outline()
    quoted = "'" + text.replace("'", r"'\''") + "'"
    assert outline.read(form.replace("%s", text).replace("%q", quoted)) is None
    return outline


@pytest.mark.parametrize(("fact", "text"), TEXTS)
def test_a_command_counts_wherever_it_runs_and_nowhere_else(fact, text):
    assert [form for form in RUN if not FACTS[fact](outline_of(form, text))] == []
    for form in ONLY_MENTION:
        assert [name for name, holds in FACTS.items() if holds(outline_of(form, text))] == [], form


@pytest.mark.parametrize(
    "text",
    ["command -v setsid", "shopt -u lastpipe", "kill -0 10", "set +e", "bash -c 'set -e; kill 0'", "wait $!",
     "a && b 2>&1 |& c &>d", "cat <(ls)", "nice echo setsid job"],
)  # fmt: skip
def test_a_near_miss_counts_for_nothing(text):
    assert [name for name, holds in FACTS.items() if holds(outline_of(text))] == []


def test_state_is_saved_after_whatever_may_change_it():
    changing = ["cd d", "a=1", "ls ${a:=1}", "ls $((a++))", "ls ${b[a++]}", "{cd,d}", "$c", "ls {a}>f",
                "f() { :; }", "for a in 1; do :; done", "cat <<E\n${a=1}\nE", "'c'd d",
                "[[ a =~ a ]]"]  # fmt: skip
    harmless = ["ls -l | wc # cd d", 'echo "$a" >f && git status', "cat >f <<'E'\ncd ${a=1}\nE"]
    assert [text for text in changing + harmless if outline_of(text).changes_state] == changing


def test_the_lines_that_detach_are_found_past_strings_that_look_like_them():
    assert detaching_lines("echo 'a & b'\nserve --port 1 >log &\nls") == ["serve --port 1 >log &"]
    assert detaching_lines("echo 'a & b'\ncd d\nnohup serve\nls") == ["nohup serve"]


def test_deep_nesting_is_bounded():
    assert outline_of("eval " * 2000 + "command " * 2000 + "ls").changes_state
    assert outline_of("nice " * 2000 + "ls").launched == {"nice"}


@on_one
def test_a_comment_changes_nothing_in_the_shell(shell):
    show = 'echo "$- $(type -t kill)"; trap -p ERR'
    assert (
        shell.run(f"{show} # no setsid here, kill 0, lastpipe or set -e").content == shell.run(show).content
    )


@on_one
def test_errexit_keeps_the_shell_though_the_text_prints_the_word_err(shell):
    pid = shell.run("echo $$").output
    assert shell.run("set -e; echo ERR; false").exit_code == 1
    assert shell.run("echo $$").output == pid

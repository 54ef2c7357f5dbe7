"""Every way in which a text can end early, and what is left afterwards."""

import re

import pytest

from bashward import Status
from tests.support.timeouts import await_in_sandbox, time_out

STATE = 'mkdir d; cd d; v=7; export A=1; declare -A m=([k]="a b"); f() { echo "f$v"; }; umask 027; set -- p'
SHOW = 'echo "${PWD##*/} $v $(printenv A) ${m[k]} $(f) $(umask) $1 [${hidden-}]"'
SHOWN = "d 7 1 a b f7 0027 p []\n"

KEEP_THE_SHELL = [
    ("exit 3", 3),
    ("false; exit", 1),
    ("exit 0", 0),
    ("exit 259", 3),
    ("exit -1", 255),
    ("exit 08", 8),
    ("exit soon", 2),
    ("g() { local hidden=1; for i in 1 2; do eval 'exit 4'; done; }; g >/dev/null 2>&1", 4),
    ("echo 'exit 5' >lib; source ./lib", 5),
    ("set -e; false", 1),
    ("set -euo pipefail; g() { local hidden=1; (exit 6) | cat; echo never; }; g", 6),
    ("set -e; x=$(exit 7)", 7),
    ("set -e; grep -q ERROR /dev/null", 1),
    ('set -eu; g() { local hidden=1; echo "$nope"; }; g', 1),
    ("if; then", 2),
]


@pytest.mark.parametrize(("text", "status"), KEEP_THE_SHELL)
def test_the_call_ends_and_the_same_shell_goes_on(shell, text, status):
    pid = shell.run(f"{STATE}; sleep 300 & echo $$").output
    for _ in range(2):
        result = shell.run(f"echo before\n{text}\necho never")
        assert (result.exit_code, result.status) == (status, Status.EXITED)
        assert result.output.startswith("before\n")
        assert "never" not in result.output
    assert shell.run(f"false; {SHOW}; echo $$").content == SHOWN + pid
    assert shell.run("kill $!; wait %1").exit_code == 143


@pytest.mark.parametrize(
    ("text", "status"),
    [("set -u; echo $nope", 1), ('g() { local hidden=1; : "${nope:?}"; }; g', 1), ("builtin exit 9", 9),
     ("set -e; trap 'echo failed' ERR; (exit 5)", 5)],
)  # fmt: skip
def test_when_bash_really_exits_its_state_carries_over(shell, text, status):
    result = shell.run(f"{STATE}\n{text}\necho never")
    assert (result.exit_code, result.status) == (status, Status.EXITED)
    assert result.notices == (f"exit code {status}",)
    assert "never" not in result.output
    assert shell.run(f"echo $?; {SHOW}").content == f"{status}\n{SHOWN}"


UNFINISHED = [
    'echo "a', "echo 'a", "echo `a", "echo $(a", "echo ${a", "echo $((1+", "cat <(a", "[[ a",
    "case a in", "f() {", "true |", "fi", "echo \"$(cat <<'E'\nit is not closed\n  E\n)\"",
]  # fmt: skip


def test_no_syntax_error_costs_the_shell_or_the_lines_before_it(shell):
    pid = shell.run("sleep 300 & echo $$").output
    for number, text in enumerate(UNFINISHED):
        result = shell.run(f"cat <<E\n{number}\nE\nv={number}\nv=never; {text}")
        assert (result.exit_code, result.notices) == (2, ("exit code 2",)), text
        assert re.match(rf"{number}\nbash: line [5-9]: ", result.output), text
        assert shell.run("if true; then echo $v $$; fi").content == f"{number} {pid}", text
    assert shell.run("kill $!; wait %1").exit_code == 143


def test_a_syntax_error_among_plain_words_is_found_too(shell):
    pid = shell.run("echo $$").output
    for text in ("true | fi", "true && done", "true; ; true", "true |  | true", "true || "):
        result = shell.run(text)
        assert (result.notices, "syntax error" in result.output) == (("exit code 2",), True), text
        assert shell.run("echo $$").output == pid, text


@pytest.mark.parametrize("text", ["[[ -n a ] && true", "echo '[[ a b ]]' >lib; source ./lib"])
@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_a_malformed_condition_does_not_spoil_the_next_one(shell, text):
    assert "conditional" in shell.run(text).output
    assert shell.run("[[ a == a ]] && echo fine").content == "fine\n"


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_under_errexit_a_syntax_error_is_one_line_as_in_a_script(shell):
    assert shell.run("set -e\n)").output == "bash: line 2: syntax error near unexpected token `)'\n"


def test_what_only_bash_can_read_still_runs(shell):
    nested = "{ " * 100 + 'echo "$?"' + "; }" * 100
    assert shell.run(f"(exit 3)\n{nested}").content == "3\n"
    assert shell.run(f"set -ex\n{nested}").content == "++ echo 0\n0\n"


def test_a_syntax_error_after_what_only_bash_can_read_is_found_too(shell):
    result = shell.run("{ " * 100 + "echo é" + "; }" * 100 + "\necho $LINENO\necho $(a")
    assert (result.exit_code, result.notices) == (2, ("exit code 2",))
    assert result.output.startswith("é\n2\nbash: line ")


def test_a_lost_job_table_is_reported_and_the_job_runs_on(shell):
    job = shell.run("sleep 300 & echo $!").output.strip()
    assert "not the job table" in shell.run(': "${nope:?}"').content
    assert shell.run(f"kill {job}").exit_code == 0


@pytest.mark.parametrize(
    ("text", "status", "output"),
    [("exec echo replaced", 0, "replaced\n"), ("echo last; kill -9 $$", 137, "last\n"), ("kill $$", 143, "")],
)
@pytest.mark.parametrize("job", ["", "; sleep 300 &"])
def test_a_lost_shell_gives_its_status_and_says_what_is_left(shell, text, status, output, job):
    shell.run(STATE + job)
    result = shell.run(text)
    assert (result.exit_code, result.status, result.output) == (status, Status.SHELL_LOST, output)
    assert result.is_error == bool(status)
    assert "the shell ended" in result.content
    assert shell.run(SHOW).content == SHOWN


def test_a_shell_lost_in_its_first_call_is_not_mistaken_for_the_one_before(shell):
    assert "from before this call" in shell.run("kill -9 $$").content
    shell.run("v=1; unset PAGER; builtin exit")
    result = shell.run("v=2; exec true")
    assert (result.status, "from before this call" in result.content) == (Status.SHELL_LOST, True)
    assert shell.run('echo "$v ${PAGER-unset} $EDITOR"').content == "1 unset true\n"


@pytest.mark.parametrize("setting", ["ulimit -n 100", "exec 200>lock"])
@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_what_a_new_shell_cannot_take_over_is_reported_once(shell, setting):
    shell.run(setting)
    assert "descriptors or ulimit" in shell.run("builtin exit").content
    assert shell.run("builtin exit").content == "[no output]"


def test_a_shell_that_dies_between_calls_is_replaced(shell):
    shell.run(f"{STATE}; (until [ -e go ]; do sleep 0.02; done; kill -9 $$; touch killed) &")
    await_in_sandbox(shell, "touch d/go; [ -e d/killed ]")
    first = shell.run("true")
    second = shell.run(SHOW)
    assert "the shell ended" in first.content + second.content
    assert second.output == SHOWN


def test_a_lost_shell_whose_directory_is_gone_says_where_it_is(shell):
    top = shell.run("pwd; mkdir d; cd d; rmdir ../d").output.strip()
    assert f"the working directory is now {top}" in shell.run("kill -9 $$").content


def test_a_bare_return_is_right_after_an_unwind(shell):
    shell.run("g() { (exit 7); return; }")
    shell.run("set -e; false")
    assert shell.run("g").exit_code == 7
    time_out(shell, ": >began; while :; do :; done", "[ -e began ]")
    assert shell.run('g; echo "$? $BASH_COMMAND"').output == '7 echo "$? $BASH_COMMAND"\n'


def test_exit_in_a_subshell_ends_only_that(shell):
    assert shell.run("(false; exit); a=$?; echo $(exit 2; echo never) $a $?").output.split() == ["1", "2"]

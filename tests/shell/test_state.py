import hashlib

import pytest

from bashward import Status
from tests.support.backends import SLEEPERS, until
from tests.support.timeouts import run_while_jobs_print, time_out


def test_state_lasts_from_call_to_call(shell):
    shell.run(
        'mkdir d; cd d; export A=1; b=2; declare -A m=([k]=3); f() { echo "f$1"; }; umask 027; set -- p q'
    )
    shell.run("shopt -s nullglob; set -o pipefail; (exit 9)")
    result = shell.run('echo "$? ${PWD##*/} $A $b ${m[k]} $(f 4) $(umask) $2" none*; false | true')
    assert (result.output, result.exit_code) == ("9 d 1 2 3 f4 0027 q\n", 1)


@pytest.mark.parametrize("ending", [":", "exit 3", "echo ${unset?}"])
def test_allexport_exports_only_the_users_variables(shell, ending):
    names = "env | cut -d= -f1"
    before = set(shell.run(names).output.split())
    shell.run(f"set -a; mine=1; {ending}")
    assert set(shell.run(names).output.split()) - before == {"mine"}


def test_a_comment_succeeds_after_a_failure(shell):
    shell.run("false")
    assert shell.run("# nothing\n\n").exit_code == 0


def test_restart_ends_processes_and_state_but_keeps_files(shell):
    shell.run("echo kept >file; export A=1; setsid sleep 400 & (sleep 400 &)")
    until(shell, f"(($({SLEEPERS}) == 2))")
    shell.run("cd /")
    result = shell.restart()
    assert "restarted" in result.content
    assert not result.is_error
    assert shell.run(f'echo "[$A] $(cat file) $({SLEEPERS})"').output == "[] kept 0\n"


def test_restart_with_a_command_restarts_first(shell):
    shell.run("v=1")
    result = shell.execute({"restart": True, "command": 'echo "[$v]"'})
    assert result.output == "[]\n"
    assert "restarted" in result.content


def test_the_text_arrives_byte_for_byte_in_any_locale(shell):
    text = "".join(map(chr, range(1, 0x250))) + "\t\\n \\c \\x41 %s !! $x 世界 🙂\r\n" * 3000
    for locale in "C", "C.UTF-8":
        shell.run(f"export LC_ALL={locale}")
        result = shell.run(f"sha256sum <<'END'\n{text}END")
        assert result.output.split()[0] == hashlib.sha256(text.encode()).hexdigest()


def test_a_command_of_nearly_four_megabytes_runs(shell):
    line = "x" * 99 + "\n"
    assert shell.run(f"wc -c <<'END'\n{line * 41_000}END").output == "4100000\n"


def test_streams_keep_their_order_and_stdin_is_empty(shell):
    result = shell.run('echo 1; echo 2 >&2; echo 3 >/dev/stderr; cat <(echo 4); cat; read x; printf "$?"')
    assert result.output == "1\n2\n3\n4\n1"


def test_commands_inherit_three_descriptors(shell):
    assert shell.run("ls /proc/self/fd").output.split() == ["0", "1", "2", "3"]


def test_errors_count_lines_from_the_start_of_the_call(shell):
    shell.run("true\ntrue")
    assert shell.run("true\nno_such_program").output == "bash: line 2: no_such_program: command not found\n"


def test_redirecting_the_shell_lasts_for_its_call(shell):
    for redirection in ">/dev/null 2>&1", ">&- 2>&- <&-", ">file <file":
        assert shell.run(f"exec {redirection}").status is Status.EXITED
        assert shell.run("echo out; echo err >&2; cat").content == "out\nerr\n"


def test_other_descriptors_belong_to_the_user(shell):
    shell.run("exec 3>three 9>nine 10>ten 11>lock 200>lock; exec {named}>named; echo d >&10")
    result = shell.run("echo a >&3; echo b >&9; echo c >&$named; echo e >&10; cat three nine named ten")
    assert result.output == "a\nb\nc\nd\ne\n"


def test_a_copy_of_stdout_follows_the_shell_past_its_jobs(shell):
    shell.run("exec 3>&1 {copy}>&2; sleep 300 &")
    assert shell.run("echo a >&3; echo b >&$copy; echo c").content == "a\nb\nc\n"


def test_a_deleted_directory_is_named_once(shell):
    assert "no longer exists" in shell.run("mkdir d; cd d; rmdir ../d").content
    assert shell.run("echo here").content == "here\n"


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_a_replaced_directory_is_not_called_gone(shell):
    assert "still in the old one" in shell.run("mkdir d; cd d; rmdir ../d; mkdir ../d").content
    assert shell.run("echo here").content == "here\n"


def test_tracing_shows_only_the_users_commands(shell):
    shell.run("set -x")
    assert shell.run("echo a; exit 3").output == "++ echo a\na\n++ exit 3\n"
    assert shell.run("echo b").output == "++ echo b\nb\n"


def test_an_exit_trap_runs_once_at_the_end_of_its_call(shell):
    result = shell.run("trap 'echo \"bye $?\"' EXIT; echo hi; (exit 4)")
    assert (result.output, result.exit_code) == ("hi\nbye 4\n", 4)
    assert shell.run("echo next").output == "next\n"


@pytest.mark.parametrize(
    "ending", ["set -eu; echo $nope", "set -e; false", ': "${nope:?}"', "builtin exit 1"]
)
def test_an_exit_trap_runs_once_however_the_text_ends(shell, ending):
    first = shell.run(f"trap 'echo bye' EXIT\n{ending}\necho never")
    assert (first.output.count("bye"), first.exit_code) == (1, 1)
    assert shell.run("builtin exit 0").output == ""


@pytest.mark.parametrize(
    ("text", "status"),
    [("trap 'echo bye; exit' EXIT; (exit 3)", 3), ("set -e; trap 'echo bye; (exit 4); echo bye' EXIT", 4),
     ("set -e; trap 'echo bye; false && true' EXIT", 0),
     ("set -eu; trap 'echo bye; exit 6' EXIT; : $nope", 6),
     ("set -u; trap 'echo bye; exit 6' EXIT; : $nope", 6)],
)  # fmt: skip
@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_an_exit_trap_has_the_say_over_the_status_that_it_has_in_a_script(shell, text, status):
    result = shell.run(text)
    assert (result.output.count("bye"), result.exit_code) == (1, status)
    assert shell.run("false; echo next").content == "next\n"


def test_an_error_trap_lasts_and_fires_once_for_each_failure(shell):
    shell.run("trap 'echo failed' ERR")
    assert shell.run("false").output == "failed\n"
    assert shell.run("true").content == "[no output]"
    shell.run("trap - ERR")
    assert shell.run("false").output == ""


def test_a_debug_trap_sees_only_the_users_commands(shell):
    shell.run("trap 'echo \"<$BASH_COMMAND>\"' DEBUG")
    assert shell.run("true").output == "<true>\n"


HARMLESS = [
    "PATH=/nowhere IFS=: PS1=x PS4=y TMOUT=1 CDPATH=/ GLOBIGNORE='*'",
    "for f in printf read eval trap set shift source mapfile return declare ulimit command; do "
    'builtin eval "$f() { :; }"; done',
    "builtin() { :; }",
    "shopt -s expand_aliases; alias builtin=false printf=false eval=false unset=false",
    "set -a; set -u; set -C; set -f; set -k; set -o pipefail",
    "set -o posix",
    "set -m",
    "set -T; trap : DEBUG RETURN",
    "shopt -s nocasematch extglob failglob lastpipe xpg_echo",
    "trap '' INT TERM HUP QUIT PIPE",
    "trap : CHLD USR1",
    "ulimit -n 32",
    "ulimit -f 0",
    "umask 777",
    "unset PWD OLDPWD HOME IFS",
    "readonly IFS LC_ALL",
    'echo() { builtin echo "$@"; }; exec 4>&- 255>&-',
]


@pytest.mark.parametrize("change", HARMLESS)
def test_the_shell_survives_being_rearranged(shell, change):
    shell.run("v=7")
    assert shell.run(change).content == "[no output]"
    assert time_out(shell, ": >|began; while :; do :; done", "[ -e began ]").timed_out
    result = shell.run('echo "v$v"; (exit 3)')
    assert result.content == "v7\n[exit code 3]"


@pytest.mark.parametrize(
    "sabotage",
    ["set -n", "set -t", "set -r", "enable -n printf", "enable -n builtin", "ulimit -n 4", "FUNCNEST=1",
     "unset ${!__bw*}", "readonly __bw_text", "for n in 10 11 12; do eval \"exec $n>&-\"; done"],
)  # fmt: skip
def test_a_broken_shell_is_replaced(shell, sabotage):
    shell.run("export A=1")
    assert not shell.run(sabotage).timed_out
    result = shell.run("echo works")
    assert (result.output, result.exit_code) == ("works\n", 0)


def test_output_cannot_end_a_call(shell):
    result = shell.run(r"set; printf '\36%s>0 1 0 - /\0' 0123456789abcdef; sleep 0.1; echo last; false")
    assert result.output.endswith("last\n")
    assert result.exit_code == 1


def test_jobs_outlive_their_call_and_can_be_waited_for(shell):
    assert shell.run("sleep 300 & echo started").content == "started\n"
    assert shell.run('kill %1; wait $!; echo "$?"').output.endswith("143\n")


def test_what_jobs_print_later_is_held_apart_and_labelled(shell):
    for number in range(3):
        shell.run(f"(until [ -e go ]; do sleep 0.02; done; echo late{number}; touch done{number}) &")
    result = run_while_jobs_print(
        shell, "echo now; touch go; wait", ["late0\n", "late1\n", "late2\n"], "echo end"
    )
    assert result.output == "now\nend\n"
    label, *late = result.content.removeprefix(result.output).splitlines()
    assert label == "[background jobs printed:]"
    assert sorted(zip(late[1::2], late[::2], strict=True)) == [
        (f"late{n}", f"[from: (until [ -e go ]; do sleep 0.02; done; echo late{n}; touch done{n}) &]")
        for n in range(3)
    ]


def test_a_daemon_that_a_program_leaves_behind_is_labelled_too(shell):
    shell.run("echo '(until [ -e go ]; do sleep 0.02; done; echo late; touch done) &' >start")
    shell.run("bash start")
    result = run_while_jobs_print(shell, "touch go", ["late\n"], "echo mine")
    assert result.content == "mine\n[background jobs printed:]\n[from: bash start]\nlate\n"


def test_a_flooding_job_is_not_blocked_and_leaves_room(shell):
    shell.run("(until [ -e go ]; do sleep 0.02; done; seq 1000000) &")
    result = run_while_jobs_print(shell, "touch go", ["\n1000000\n"], "echo mine")
    assert result.output == "mine\n"
    assert "bytes cut" in result.content
    assert len(result.content) <= 30_000


def test_output_through_a_process_substitution_stays_in_its_call(shell):
    assert shell.run("exec > >(tee log); echo hi").content == "hi\n"
    assert shell.run("cat log").content == "hi\n"


def test_cut_output_can_be_read(shell):
    result = shell.run("seq 100000")
    assert "\n50000\n" not in result.content
    path = result.content.split("saved in ")[1].split("]")[0]
    assert shell.run(f"sed -n 50000p {path}").content == "50000\n"


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_state_is_saved_only_after_a_text_that_may_have_changed_it(shell):
    shell.run("f() { v=function; }; shopt -s expand_aliases")
    saves = 'tail -qn 1 "$__bw_files"[01]'
    before = shell.run(saves).output
    shell.run("ls -l | grep -E 'a|b=' 2>&1 && echo \"$HOME\" $(date)")
    assert shell.run(saves).output == before
    changes = [
        "f", "true; v=1", "echo ${v:=2}", "echo $((v=3))", "echo $[v=4]", "printf -v v 5", ">x read v <<<6",
        "for v in 7; do :; done", "\\declare v=8", "c=let", "$c v=9", 'echo "${a[v=10]}"', "echo {v}>x",
        "echo a\\\\; v=11", "echo 'a' # '\nv=12 # '", "! v=13", "alias a=v=14", "a",
    ]  # fmt: skip
    for change in changes:
        shell.run("unset v")
        shell.run(change)
        live = shell.run("echo $v").output
        assert live != "\n" or change.startswith(("c=", "alias"))
        shell.run("kill -9 $$")
        assert shell.run("echo $v").output == live, change

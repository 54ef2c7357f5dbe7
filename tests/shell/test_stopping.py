"""Timeouts and interruptions."""

import threading
import time

import pytest

from bashward import Status
from bashward.host import linux
from bashward.shell import sweep
from bashward.shell.sweep import without_kill_report
from tests.support.backends import SLEEPERS, until
from tests.support.timeouts import time_out

STUCK = [
    "sleep 400",
    "while :; do :; done",
    "g() { local hidden=1; while :; do sleep 0.01; done; }; g >/dev/null 2>&1",
    "sleep 400 || touch late",
    'touch "late$(sleep 400)"',
    "sleep 400 | cat | cat",
    "(sleep 400; touch late)",
    "sleep 400 & wait",
    "mkfifo pipe; read x <pipe",
    "mkfifo pipe; exec 5<>pipe; read x <&5",
    "for i in 1 2 3; do sleep 400; done",
    "set -e; sleep 400",
    "trap 'touch late' INT TERM; sleep 400",
    "bash -c 'trap \"\" INT TERM; sleep 400; touch late'",
    "bash -c 'trap : INT TERM; sleep 400; touch late'",
    "(setsid env -i sleep 401 &); nohup sleep 402 >/dev/null 2>&1 & disown; sleep 400",
    "(ulimit -x unlimited; setsid sleep 401 &); sleep 400",
    "sleep 400 & kill -STOP $! $$",
    "yes",
]


@pytest.mark.parametrize("text", STUCK)
def test_a_timeout_ends_the_call_and_keeps_the_shell(shell, text):
    pid = shell.run("mkdir d; cd d; v=7; sleep 300 & job=$!; echo $$").output
    result = time_out(shell, f"echo so far; : >../began; {text}; touch late\ntouch late", "[ -e began ]", 0.2)
    assert (result.status, result.exit_code, result.is_error) == (Status.TIMED_OUT, None, True)
    assert result.output == "so far\n" or (text == "yes" and result.output.startswith("so far\ny\n"))
    more_time = "to give it more time, run it as a job: `job start 'COMMAND'`, and then `job wait N`"
    stopped = "was stopped by a signal, and waits for `kill -CONT`, not for more time"
    ended, advice = result.notices
    assert ended == (
        "timed out after 0.2 s; the command and its processes were ended; the shell and older jobs are kept"
    )
    assert advice.endswith(stopped if "-STOP" in text else more_time)
    after = shell.run(f'echo "${{PWD##*/}} $v [$hidden]" late* $({SLEEPERS}); kill -0 $job && echo $$')
    assert after.content == f"d 7 [] late* 0\n{pid}"


def test_a_timeout_spares_what_an_older_job_starts_meanwhile(shell):
    shell.run("(until [ -e go ]; do sleep 0.02; done; (setsid sleep 401 &); sleep 402 & touch going; wait) &")
    assert time_out(shell, "touch go; until [ -e going ]; do sleep 0.02; done; sleep 400").timed_out
    until(shell, f"(($({SLEEPERS}) >= 2))")
    assert shell.run(SLEEPERS).output == "2\n"


def test_processes_get_to_clean_up(shell, monkeypatch):
    monkeypatch.setattr(sweep, "_CALL_GRACE_SECONDS", 8)
    time_out(shell, "bash -c 'trap \": >cleaned; exit\" TERM; sleep 400 & wait'")
    assert shell.run("ls").output == "cleaned\n"


@pytest.mark.parametrize("text", ["trap '' {1..64}; sleep 400 & while :; do :; done", "exec sleep 400"])
def test_a_shell_that_cannot_be_stopped_is_replaced(shell, text):
    shell.run("v=7")
    result = time_out(shell, text)
    assert result.timed_out
    assert "the shell ended" in result.content
    assert shell.run(f'echo "$v $({SLEEPERS})"').content == "7 0\n"


def test_an_interruption_returns_the_output_so_far(shell):
    def interrupt_from_a_thread(text):
        threading.Thread(target=shell.interrupt).start()

    result = shell.run("v=7; echo so far; sleep 400; v=8", on_output=interrupt_from_a_thread)
    assert (result.status, result.output, result.timed_out) == (Status.INTERRUPTED, "so far\n", False)
    assert shell.run(f'echo "$v $({SLEEPERS})"').content == "7 0\n"


def test_a_timeout_before_the_text_begins_still_ends_all_of_it(shell):
    for _ in range(8):
        assert shell.run(f"sleep 400; touch late # {'x' * 20_000}", timeout=1e-6).timed_out
    assert shell.run("ls").content == "[no output]"


def test_a_timeout_at_any_moment_leaves_the_next_call_alone(shell):
    for step in range(1, 25):
        shell.run("f() { :; }; f; x=$(echo a); echo first", timeout=step * 0.0002)
        assert shell.run(f"echo {step}").content == f"{step}\n"


def test_a_timeout_lets_a_pipeline_print_and_runs_the_exit_trap(shell, monkeypatch):
    monkeypatch.setattr(sweep, "_CALL_GRACE_SECONDS", 8)
    for name in ("_DRAIN_SECONDS", "_LONGEST_DRAIN_SECONDS", "_FIND_PIPES_SECONDS"):
        monkeypatch.setattr(sweep, name, 8)
    text = (
        "trap 'echo bye' EXIT; sh -c 'echo b; echo a; sleep 400; echo never' 2>&1 | sort | tail; echo never"
    )
    assert time_out(shell, text).output == "a\nb\nbye\n"


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize(
    "text",
    [
        "bash -c '(trap \"\" TERM; echo a; sleep 400) | tail'",
        "while :; do echo a; sleep 400; done | { cat | tail; touch late; }",
        "sleep 401 & yes | (echo a; exec sleep 400) | tail",
        "(echo a; sleep 400) | tail | sh -c 'cat; touch late'",
        "trap 'echo a; sleep 400; touch late' EXIT; sleep 400",
    ],
)
def test_what_gets_time_to_print_is_ended_all_the_same(shell, text):
    assert time_out(shell, text).output == "a\n"
    assert shell.run(f"ls; jobs; {SLEEPERS}").content == "0\n"


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
@pytest.mark.parametrize("text", ["{}", "(trap '' TERM; {})"])
@pytest.mark.parametrize("reader", ["sh -c 'cat; touch late'", "{ read; touch late; }"])
def test_the_end_of_a_pipeline_does_not_go_on_when_signals_come_slowly(shell, monkeypatch, text, reader):
    send = linux.pidfd_send_signal
    monkeypatch.setattr(linux, "pidfd_send_signal", lambda *words: (send(*words), time.sleep(0.05)))
    assert time_out(shell, text.format(f"sleep 400 | {reader}")).timed_out
    assert shell.run(f"ls; {SLEEPERS}").content == "0\n"


@pytest.mark.parametrize(
    ("late", "kept"),
    [
        (b"a\nTerminated\n", b"a\n"),
        (b"Terminated\na\n", b"a\n"),
        (b"a\nKilled\nb\n", b"a\nKilled\nb\n"),
    ],
)
def test_only_bashs_word_on_our_kill_is_dropped(late, kept):
    assert without_kill_report(late) == kept


@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_a_call_that_is_stopped_at_any_moment_leaves_nothing_in_jobs(shell):
    shell.run("sleep 300 &")
    for step in range(1, 30):
        text = ["sleep 400 | cat | cat", "(exit 3) & sleep 400 | cat & wait"][step % 2]
        assert shell.run(text, timeout=step * 0.0002).timed_out
        assert shell.run("jobs").content.split() == ["[1]+", "Running", "sleep", "300", "&"], step


def test_a_full_screen_program_is_not_offered_more_time(shell):
    result = time_out(shell, "cp /bin/sleep top; ./top 400", "pgrep -f '^./top 400'")
    assert ("top -bn1" in result.content, "to give it more time" in result.content) == (True, False)

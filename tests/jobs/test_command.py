"""The `job` command, and calls that are moved to the background."""

import asyncio
import re
import threading

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, Status, TextEditorTool
from bashward.jobs import channel
from bashward.jobs.service import Jobs
from tests.support.backends import open_config, until
from tests.support.timeouts import await_in_sandbox, run_while_jobs_print, time_out
from tests.support.waiting import eventually

pytestmark = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)

GATE = "until [ -e go ]; do sleep 0.01; done"


def jobs_of(tool):
    return tool._session.find(Jobs)


def is_waiting(tool):
    running = jobs_of(tool)._running
    return running and running.waits


def test_a_job_has_the_state_of_the_moment_and_changes_none(shell):
    text = """mkdir d; cd d; declare -A m=([k]=v); export E=e; unset PAGER; set -uo pipefail; umask 027
        f() { local l=1
        T=t job start 'echo "${PWD##*/} ${m[k]} $l $(printenv E T | xargs) ${PAGER-none} $(umask)"
            g; m[k]=w; false | true; echo $?; nope; echo $unset'; }; g() { echo é; }; f; job wait 1"""
    assert shell.run(text).output.splitlines()[1:] == [
        "d v 1 e t none 0027", "é", "1", "bash: line 2: nope: command not found",
        "bash: line 2: unset: unbound variable",
    ]  # fmt: skip
    assert shell.run("echo ${m[k]}; jobs").content == "v\n"


def test_text_of_any_size_and_kind_arrives_whole_and_is_in_no_argv(shell):
    line = "%41 %25 \\n é世 'q' \t $x\n"
    shell.run(f"IFS= read -rd '' t <<'END'\nwc -c <<'E'\n{line * 9000}E\npgrep -fc 'wc -c [<]'\nEND")
    assert shell.run('job start "$t" >/dev/null; job wait 1').output.endswith(
        f"{len(line.encode()) * 9000}\n0\n"
    )


def test_each_job_has_its_own_output_in_pipelines_too(shell):
    shell.run(f"for j in a b; do job start '{GATE}; for i in 1 2; do echo $j$i; sleep 0.02; done'; done")
    assert (
        shell.run("touch go; job wait 1 >a & echo $(job wait 2); wait; xargs <a").output == "b1 b2\na1 a2\n"
    )
    assert shell.run("job output 1; job output 2 --all | tac").content == "b2\nb1\n"


def test_an_ending_is_announced_once(shell):
    shell.run(f"job start '{GATE}; echo last; exit 4'; job start sleep 400")
    (shell.workspace / "go").touch()
    while shell.jobs()[0].running:
        threading.Event().wait(0.01)
    result = shell.run("echo mine")
    assert (result.output, result.is_error) == ("mine\n", False)
    assert result.notices == (
        f"job 1 ended with exit code 4: {GATE}; echo last; exit 4; "
        "`job output 1` shows the rest of its output",
    )
    assert re.fullmatch(
        r"job 1 +exit 4 +\ds  until .*\njob 2 +running +\ds  sleep 400\n", shell.run("job list").content
    )


@pytest.mark.parametrize(
    "wait", ["job wait 1", "job wait 1 --for never | cat; exit $PIPESTATUS", "cd .; job wait 1"]
)
def test_a_wait_that_runs_out_of_time_fails_and_is_not_moved(shell, wait):
    shell.run("job start 'echo a; sleep 400'")
    result = time_out(shell, wait, lambda: is_waiting(shell) and jobs_of(shell).table.jobs[1].output.size)
    assert (result.exit_code, result.status) == (124, Status.EXITED)
    assert result.output.startswith("a\njob: stopped waiting")
    assert shell.run("job wait 1 --timeout 0.01").exit_code == 124
    assert [job.running for job in shell.jobs()] == [True]


def test_a_loop_of_waits_is_ended_and_not_moved(shell):
    shell.run("job start sleep 400")
    assert time_out(shell, "until job wait 1 2>/dev/null; do :; done", lambda: is_waiting(shell)).timed_out
    assert [job.running for job in shell.jobs()] == [True]


def test_an_interrupted_wait_takes_no_later_output(shell):
    shell.run(f"job start 'echo a; {GATE}; echo b'")
    result = shell.run("job wait 1", on_output=lambda _: threading.Thread(target=shell.interrupt).start())
    assert (result.status, result.output) == (Status.INTERRUPTED, "a\n")
    await_in_sandbox(shell, "touch go")
    eventually(lambda: not shell.jobs()[0].running)
    assert shell.run("job wait 1").output == "b\n"


def test_a_job_can_wait_for_another(shell):
    shell.run(f"job start '{GATE}; echo a'; job start 'job wait 1 && echo b'")
    assert shell.run("touch go; job wait 2").output == "a\nb\n"


def test_output_is_cleaned_and_bounded_and_a_flood_hides_no_text(shell):
    shell.run(f"job start '{GATE}; printf \"1%%\\r\\e[32m99%%\\e[0m\\n\"; seq 300000; echo mid; seq 300000'")
    assert shell.run("touch go; job wait 1 --for mid >/dev/null").output == ""
    result = shell.run(
        "job wait 1 >x; job output 1 --all >all; sed -n '1p;$p' all; grep kept all; wc -c <all"
    )
    first, last, gap, size = result.output.splitlines()
    assert (first, last, 1 << 20 < int(size) + 20_000 < 2 << 20) == ("99%", "300000", True)
    assert re.fullmatch(r"\[\d{7} bytes of the job's output were not kept\]", gap)
    assert len(shell.run("job output 1 --all").content) <= 30_000


def test_a_plain_job_reads_what_is_sent(shell):
    shell.run('job start \'tr a b; trap "echo stopped" INT; sh -c "echo up; exec sleep 400"\'')
    assert (
        shell.run("job send 1 'aa\n-a' --timeout 0; job send 1 --key ctrl-d --for up").output
        == "bb\n-b\nup\n"
    )
    assert shell.run("job send 1 --key ctrl-c --for stopped").output == "stopped\n"


def test_an_echo_is_not_an_answer(shell):
    shell.run("job start --terminal 'read x; sleep 0.2; echo \"got $x\"; read x; echo again; read x'")
    assert shell.run("job send 1 word --for word").output == "word\ngot word\n"
    assert shell.run("job send 1 more").output == "more\nagain\n"


@pytest.mark.parametrize(
    ("text", "status", "says"),
    [("job", 2, "usage"), ("job frob", 2, "no subcommand 'frob'"), ("job wait 7", 1, "no job 7"),
     ("job kill %1", 1, "`kill` and `wait`"), ("job wait 1 --timeout soon", 2, "number of seconds"),
     ("job send 1 --key f13", 2, "the keys are"), ("job start", 2, "needs the text"),
     ("job --help", 0, "usage"), ("timeout 9 job wait 1", 127, "function of the shell"),
     ("job send 1 x", 1, "has ended (exit 0)"), ("job wait 1 --for x", 0, "ended before it printed")],
)  # fmt: skip
def test_a_mistake_is_explained(shell, text, status, says):
    shell.run("job start true; job wait 1")
    result = shell.run(text)
    assert (result.exit_code, says in result.content) == (status, True), result.content


def test_with_another_subcommand_a_program_named_job_runs(shell):
    shell.run("printf '#!/bin/sh\\necho mine $*; exit 3' >job; chmod +x job; PATH=$PWD:$PATH")
    assert shell.run("job submit a; echo $?; job list").output == "mine submit a\n3\nno jobs\n"


def test_job_works_in_a_rearranged_shell(shell):
    shell.run("j() { job start 'echo $v'; }; v=7; PATH=/nowhere IFS=: TMOUT=1; read() { :; }; set -auCf")
    assert shell.run("set -e; j; job wait 1").output == "job 1 started\n7\n"
    assert shell.run("set -x; j").output == "++ j\n++ job start 'echo $v'\njob 2 started\n"


def test_job_recovers_from_the_loss_of_its_helper(shell):
    shell.run("job start sleep 400")
    shell.run("kill -9 -1")
    eventually(lambda: not shell.jobs()[0].running)
    await_in_sandbox(shell, "! pgrep -x cat")
    assert "exit 137" in shell.run("job list").output


def test_job_recovers_from_the_loss_of_its_files(shell):
    shell.run("job start sleep 400")
    shell.run('rm -r -- "${__bw_jobs:?}"')
    assert "not available" in shell.run("job list | cat").output
    assert "running" in shell.run("job list").output


@pytest.mark.parametrize(
    ("start", "rest", "whole"), [(r"\xe4\xb8", r"\x96", "世"), (r"\e[3", "1mred", "red")]
)
def test_a_read_spoils_no_character_or_escape_that_it_cuts(shell, start, rest, whole):
    text = f"""job start 'printf "up {start}"; {GATE}; printf "{rest}"'; job wait 1 --for up"""
    assert shell.run(text).output == "job 1 started\nup "
    assert shell.run("touch go; job wait 1").output == whole


def test_nothing_is_left_running_once_the_jobs_have_ended(shell):
    before = shell.run("ps -eo comm=").output
    shell.run("job start --terminal true; job wait 1")
    assert shell.run("ps -eo comm=").output == before


def test_the_number_of_jobs_is_capped(shell):
    result = shell.run("for n in 1 2 3 4; do job start sleep 400 || exit; done")
    assert (result.exit_code, "the limit on running jobs, 3," in result.output) == (1, True)
    result = shell.run("sleep 400", timeout=0.1)
    assert (result.timed_out, "could not go on as a job" in result.content) == (True, True)
    assert shell.run("job kill 2; job start sleep 400").output == "job 4 started\n"


def test_killing_a_moved_call_spares_the_jobs_that_its_bash_had(shell):
    shell.run(f"({GATE}; echo late; touch said) &")
    time_out(shell, "trap 'echo bye' EXIT; (echo a; sleep 400) | tail; touch late")
    assert shell.run("job send 1 x").exit_code == 1
    assert shell.run("job kill 1; job output 1; ls").output == "a\nbye\n"
    result = run_while_jobs_print(shell, "touch go", ["late\n"], "true")
    assert result.content.endswith("touch said) &]\nlate\n")


def test_a_moved_call_that_ends_its_bash_gives_its_status(shell):
    shell.run(f"{GATE}; exec sh -c 'echo a; exit 5'", timeout=0.05)
    result = shell.run("touch go; job wait 1")
    assert (result.output, result.exit_code) == ("a\n", 5)


def test_a_call_that_ends_as_it_is_moved_loses_nothing(shell):
    for step in range(1, 9):
        result = shell.run(f"sleep 0.01; echo {step}", timeout=step * 0.002)
        rest = shell.run(f"job wait {shell.jobs()[-1].number}").output if result.exit_code is None else ""
        assert result.output + rest == f"{step}\n"


def test_the_host_lists_and_ends_jobs_during_a_call(shell):
    assert shell.jobs() == []
    shell.run("job start --terminal 'echo up; sleep 400'")
    result = shell.run(
        "job wait 1", on_output=lambda _: threading.Thread(target=shell.kill_job, args=[1]).start()
    )
    assert (result.exit_code, result.notices[1]) == (143, "job 1 was killed: echo up; sleep 400")
    (job,) = shell.jobs()
    assert (job.number, job.running, job.exit_code, job.terminal) == (1, False, 143, True)
    with pytest.raises(BashwardError, match="no job 2"):
        shell.kill_job(2)


def test_a_restart_ends_and_forgets_them(shell):
    shell.run("job start --terminal sleep 401; sleep 402", timeout=0.5)
    assert [job.running for job in shell.jobs()] == [True, True]
    assert len(shell.restart().notices) == 1
    assert shell.run("job list; pgrep -c sleep").output == "no jobs\n0\n"


def test_a_job_has_a_lifetime(backend, workspace):
    async def main():
        async with AsyncBashTool(workspace, config=open_config(limits={"job_lifetime": 0.3})) as bash:
            result = await bash.run("job start 'trap \"echo bye\" EXIT; sleep 400' >/dev/null; job wait 1")
            assert result.output == "bye\n"
            assert "job 1 was killed at the limit of 0.3 s on a job's lifetime" in result.content
            assert not (await bash.kill_job((await bash.jobs())[0].number)).running

    asyncio.run(main())


def test_without_script_a_job_gets_pipes_and_says_so(backend, workspace):
    with BashTool(workspace, config=open_config(sandbox={"hide": ["/usr/bin/script"]})) as bash:
        assert "there is no terminal" in bash.run("job start --terminal 'read x; echo \"got $x\"'").output
        assert bash.run("job send 1 a --for got").output == "got a\n"


def test_a_timeout_field_is_said_to_be_ignored(shell):
    result = shell.execute({"command": "echo a", "timeout": 600_000})
    assert result.content.startswith("a\n[the timeout field was ignored: this call had 40 s")


def test_a_start_that_is_interrupted_leaves_no_unknown_process(shell):
    for step in range(1, 7):
        starting = threading.Timer(step * 0.004, shell.interrupt)
        starting.start()
        shell.run("job start exec sleep 400; sleep 0.2")
        starting.join()
        until(shell, "(($(job list | grep -c running) == $(pgrep -c sleep)))")
        shell.restart()


def test_the_editors_result_announces_an_ending_too(shell):
    shell.run("job start sleep 400")
    shell.kill_job(1)
    result = TextEditorTool(shell).execute({"command": "create", "path": "a", "file_text": "a"})
    assert result.notices == ("job 1 was killed: sleep 400",)


def test_a_key_that_is_not_echoed_hides_no_answer(shell):
    shell.run("job start --terminal 'stty -echo; echo ask; read x; echo Ready; read x'; job wait 1 --for ask")
    assert shell.run("job send 1 y --for Ready", timeout=5).content == "Ready\n"


def test_a_wait_with_its_own_timeout_outlasts_the_calls_limit(shell):
    shell.run(f"job start 'echo ready; {GATE}; echo built'")
    timer = shell._session.timer

    def let_the_limit_pass(text):
        if "ready" in text:  # so the wait has begun
            timer._handle._loop.call_soon_threadsafe(timer.start, 0, timer._on_expiry)

    text = "(sleep 3; touch go) & job wait 1 --timeout 600 && echo passed"
    result = shell.run(text, on_output=let_the_limit_pass)
    assert (result.output, result.exit_code) == ("ready\nbuilt\npassed\n", 0)


def test_a_wait_that_was_killed_does_not_lift_the_calls_limit(shell, monkeypatch):
    monkeypatch.setattr(channel, "_KEEP_ALIVE_SECONDS", 0.3)
    shell.run("job start 'while sleep 0.05; do echo line; done'")
    result = shell.run("job wait 1 --timeout 600 | head -1; sleep 400", timeout=1)
    assert result.status is Status.RUNNING


@pytest.mark.parametrize(
    ("text", "when", "says"),
    [
        ("cp /bin/sleep vim; ./vim 400", "pgrep -f '^./vim 400'", "`vim` is a full-screen program"),
        ("sh -c 'echo $$ >pid; kill -STOP $$' | cat", "grep -q ') T' /proc/$(<pid)/stat", "`sh` was stopped"),
    ],
)
def test_a_call_that_cannot_end_is_told_why(shell, text, when, says):
    assert says in time_out(shell, text, when).content

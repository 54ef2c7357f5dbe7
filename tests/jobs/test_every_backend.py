"""What a job needs of a back end. One test for each mechanism, since a pod takes its time."""

import shlex

from bashward import Status
from tests.support.backends import SLEEPERS


def test_a_slow_call_goes_on_as_a_job(shell):
    shell.run("mkdir d; cd d; v=7; f() { echo f$v; }; top=$PWD")
    text = "trap 'echo bye' EXIT; v=8; cd /; echo a; until [ -e $top/go ]; do sleep 0.02; done; f; exit 3"
    moved = shell.run(text, timeout=1)
    assert (moved.status, moved.exit_code, moved.is_error, moved.timed_out) == (
        Status.RUNNING,
        None,
        False,
        False,
    )
    assert (moved.output, "`job wait 1`" in moved.content) == ("a\n", True)
    assert shell.run('echo "${PWD##*/} $(f)"; v=9').content == "d f7\n"
    waited = shell.run("touch go; job wait 1")
    assert (waited.output, waited.exit_code) == ("f8\nbye\n", 3)
    assert waited.notices[1].startswith("job 1 ended with exit code 3: trap 'echo bye' EXIT; v=8")
    # The two have kept their saved states apart.
    shell.run("kill -9 $$")
    assert shell.run("f; job output 1 --all").content == "f9\na\nf8\nbye\n"


def test_a_job_is_started_waited_for_and_killed_whole(shell):
    text = """v=7; job start '(setsid env -i sleep 401 &); echo "up $v"; sh -c "sleep 402" | tail'"""
    assert shell.run(f"{text} && job wait 1 --for up").content == "job 1 started\nup 7\n"
    assert shell.run(f"until (($({SLEEPERS}) == 2)); do sleep 0.02; done").exit_code == 0
    assert shell.run(f"job kill 1; {SLEEPERS}").output == "0\n"


def test_a_terminal_takes_lines_and_keys(shell):
    text = "trap 'echo stopped' INT; [ -t 0 ] && echo tty; read -p 'name? ' x </dev/tty; sh -c 'echo hi $0; exec sleep 400' $x; cat; echo end"  # noqa: E501
    assert shell.run(f"job start --terminal {text!r} >/dev/null".replace("$", "\\$")).content == "[no output]"
    assert shell.run("job wait 1 --for 'name?'").output == "tty\nname? "
    assert shell.run("job send 1 you --for hi").output == "you\nhi you\n"
    assert shell.run("job send 1 --key ctrl-c --for stopped").output == "^Cstopped\n"
    assert shell.run("job send 1 --key ctrl-d --for end && job wait 1").output == "end\n"


def test_kill_0_in_a_job_ends_all_of_it_and_nothing_else(shell):
    shell.run("job start sleep 400; sleep 400 & older=$!")
    server = "sh -c 'sleep 400 & echo $! >pid; wait'"
    text = f"trap 'kill 0' EXIT; {server} & until [ -s pid ]; do sleep 0.01; done"
    shell.run(f"job start {shlex.quote(text)}; job wait 2")
    gone = "while grep -qs '^State:.[RS]' /proc/$(<pid)/status; do sleep 0.01; done"
    assert shell.run(f"{gone}; kill -0 $older", timeout=10).exit_code == 0
    assert [job.running for job in shell.jobs()] == [True, False]

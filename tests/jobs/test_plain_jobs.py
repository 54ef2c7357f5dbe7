"""With `on_timeout = "background"`, the ending of a job that `&` started is announced too."""

import pytest

from bashward import BashTool
from tests.support.backends import open_config

GATE = "(until [ -e go ]; do sleep 0.01; done; exit $1)"
GONE = "while kill -0 $p 2>/dev/null; do sleep 0.01; done"
ENDED = "an `&` job ended with exit code"


@pytest.mark.parametrize(("text", "status"), [("gated 0", 0), ("gated 3", 3), ("true | gated 4", 4)])
def test_an_ending_is_announced_once_and_can_still_be_waited_for(shell, text, status):
    assert shell.run(f"gated() {GATE}; {text} & p=$!; set -u; IFS=0").notices == ()
    assert shell.run("true").notices == ()
    assert shell.run(f"touch go; {GONE}".replace("$p", '"$p"')).notices == (f"{ENDED} {status}: {text}",)
    assert shell.run('wait "$p"; echo "$?"').content == f"{status}\n"


def test_a_job_that_is_killed_between_calls_is_announced(shell):
    pid = shell.run("sleep 400 & echo $!").output.strip()
    shell.run_process(["bash", "-c", f"p={pid}; kill -9 $p; {GONE}"])
    assert shell.run("echo next").content == f"next\n[{ENDED} 137: sleep 400]"


def test_a_job_that_ends_in_its_own_call_is_announced_unless_that_waited_for_it(shell):
    for text in ("true & true & wait", "sleep 0.05 & sleep 0.05 & wait", "true & wait $!"):
        assert shell.run(text).notices == ()
    assert shell.run(f"(exit 2) & p=$!; {GONE}").notices == (f"{ENDED} 2: ( exit 2 )",)


def test_a_disowned_job_is_not_announced(shell):
    shell.run(f"gated() {GATE}; gated 3 & p=$!")
    shell.run("disown")
    assert shell.run(f"touch go; {GONE}").notices == ()


def test_the_command_is_masked_before_it_is_shortened(workspace):
    secret = "correct-horse-battery-staple"
    env = {"set": {"TOKEN": secret}, "secrets": ["TOKEN"]}
    with BashTool(workspace, config=open_config(limits={"on_timeout": "background"}, env=env)) as bash:
        content = bash.run(f"false {'x' * 60} {secret} & p=$!; {GONE}").content
    assert (ENDED in content, "correct" in content) == (True, False)


def test_by_default_nothing_is_announced(workspace):
    with BashTool(workspace, config=open_config()) as bash:
        assert bash.run(f"false & p=$!; {GONE}").content == "[no output]"

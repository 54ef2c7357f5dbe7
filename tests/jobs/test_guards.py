"""A job is no way round the policy, the log, redaction or the limits."""

import pytest

from bashward import BashTool, Config, Status
from tests.support.audit_logs import records
from tests.support.backends import open_config
from tests.support.timeouts import time_out

SECRET = "correct-horse-battery-staple"
GATE = "until [ -e go ]; do sleep 0.01; done"


@pytest.fixture
def guarded(workspace, tmp_path):
    """Under the dev preset. Every question is approved, but for those about `git`."""
    config = Config(
        policy={"deny": ["touch denied"]},
        limits={"on_timeout": "background"},
        env={"set": {"TOKEN": SECRET}, "secrets": ["TOKEN"]},
        audit={"path": tmp_path / "audit.jsonl"},
    )

    def approver(request):
        bash.asked.append(request.command)
        return "git" not in request.command

    with BashTool(workspace, config=config, approver=approver) as bash:
        bash.asked = []
        yield bash


def test_what_is_typed_into_a_shell_is_judged_and_all_input_is_logged(guarded, workspace, tmp_path):
    guarded.run("job start --terminal 'bash --norc'; job wait 1 --for '$ '")
    assert guarded.run("touch early; job send 1 'touch denied'").status is Status.REFUSED
    # Each half is harmless alone.
    halves = guarded.run("job send 1 'touch \\' --timeout 0; job send 1 denied")
    assert (halves.exit_code, "denied by policy" in halves.output) == (126, True)
    guarded.asked.clear()
    assert guarded.run("job send 1 --key ctrl-c --for '$ '; job send 1 'cd /etc' --for '$ '").exit_code == 0
    assert guarded.asked == []
    # Only the host knows where that shell stands.
    guarded.run("job send 1 'touch passwd' --for '$ '")
    assert guarded.asked == ["job send 1 'touch passwd'"]
    guarded.run("job send 1 'sudo true' --for '$ '")
    assert guarded.asked[1:] == ["job send 1 'sudo true' --for '$ '"]
    assert list(workspace.iterdir()) == []
    facts = [record["facts"] for record in records(tmp_path / "audit.jsonl") if record["kind"] == "job"]
    assert facts[0] == {"job": 1, "event": "started", "command": "bash --norc", "terminal": True}
    assert [each["input"] for each in facts[1:]] == [
        "touch \\\n",
        "\x03",
        "cd /etc\n",
        "touch passwd\n",
        "sudo true\n",
    ]


def test_a_shell_is_found_behind_any_name_and_other_programs_get_any_text(guarded, workspace):
    (workspace / "console").write_text('read x; echo "got $x"; exec bash --norc')
    guarded.run("job start --terminal 'bash console'")
    assert "got touch denied(" in guarded.run("job send 1 'touch denied(' --for '$ '").output
    assert guarded.asked == []
    assert guarded.run("job send 1 'touch denied'").exit_code == 126
    # `read` takes the definition, so the shell has no such function.
    guarded.run("job send 1 read --timeout 0; job send 1 'touch() { :; }' --for '$ '")
    assert guarded.run("job send 1 'touch denied'").exit_code == 126
    assert "approval was refused" in guarded.run("job send 1 'git push --force'").output
    assert not (workspace / "denied").exists()


@pytest.mark.parametrize(
    "text",
    [
        "bash /dev/fd/0",
        "sh /proc/self/fd/0",
        "source /dev/stdin",
        'while read -r line; do eval "$line"; done',
    ],
)
def test_a_job_that_runs_its_input_counts_as_a_shell(guarded, workspace, text):
    guarded.run(f"job start '{text}'")
    assert "denied by policy" in guarded.run("job send 1 'touch denied'").content
    guarded.run("job send 1 'touch allowed' --key enter --key ctrl-d; job wait 1")
    assert [file.name for file in workspace.iterdir()] == ["allowed"]


def test_the_policy_forgets_what_a_moved_call_set(guarded):
    guarded.run("name=denied")
    assert time_out(guarded, "name=allowed; sleep 400").status is Status.RUNNING
    assert guarded.run("touch $name").status is Status.REFUSED


def test_a_secret_is_masked_wherever_a_read_cuts_it(guarded, tmp_path):
    text = f'printf "a %s" ${{TOKEN::20}}; {GATE}; echo "${{TOKEN:20}} b"; cat # {SECRET}'
    results = [
        guarded.run(f"job start '{text}'; job wait 1 --for a; echo ."),
        guarded.run("touch go; echo .; job wait 1 --for ' b'"),
        guarded.run("job send 1 $TOKEN; job output 1 --all; job list"),
        guarded.run(f"(: {SECRET}; until [ -e on ]; do sleep 0.01; done; echo late; touch said) &"),
        guarded.run("touch on; until [ -e said ]; do sleep 0.01; done; job kill 1"),
    ]
    assert [result.output for result in results[:2]] == [
        "job 1 started\na [REDACTED:TOKEN].\n",
        ".\n[REDACTED:TOKEN] b\n",
    ]
    assert "[from: (: [REDACTED:TOKEN]; until" in results[4].content
    everything = str([results, guarded.jobs()]) + (tmp_path / "audit.jsonl").read_text()
    assert (SECRET[:12] in everything, SECRET[20:] in everything) == (False, False)


def test_nothing_is_typed_that_the_log_does_not_take(workspace):
    def sink(record):
        if record.get("facts", {}).get("event") == "typed":
            raise OSError

    with BashTool(workspace, config=open_config(), audit_sink=sink) as bash:
        result = bash.run("job start 'read -t 0.3 x; echo \"[$x]\"'; job send 1 a; job wait 1")
        assert result.output == "job 1 started\njob: the audit sink raised OSError\n[]\n"


def test_a_job_of_builtins_is_ended_at_the_disk_limit(workspace):
    with BashTool(workspace, config=open_config(limits={"disk": "1M"})) as bash:
        bash.run("job start 'for ((n = 0; n < 400; n++)); do printf %200000s >f$n; read -t 0.01; done'")
        for _ in range(200):
            if not bash.jobs()[0].running:
                break
            bash.run("sleep 0.01")
        assert bash.jobs()[0].exit_code == 143
        assert len(list(workspace.iterdir())) < 400


def test_a_job_can_be_killed_at_the_limit_on_processes(workspace):
    with BashTool(workspace, config=open_config(limits={"processes": 30})) as bash:
        filler = "perl -e '$|=1; 1 while $p = fork; print qq(full) unless defined $p; sleep 400'"
        bash.run(f'read -r text <<"E"\n{filler}\nE\njob start "$text"; job wait 1 --for full')
        assert "job 1 was killed" in bash.run("job kill 1").content
        assert bash.run("pgrep -c perl").output == "0\n"

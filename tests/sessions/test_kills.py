"""Conversations with questions, whose host is killed at random moments.

The host is a fork of a process that has bashward loaded, so that a life costs little more than its sandbox.
`--soak-seed` varies the conversation and the moments, and `--soak-calls` lengthens it.
"""

import collections
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from bashward import BashTool, Config
from tests.support.container import merged

HOST = Path(__file__).with_name("killed_host.py")
CALLS_IN_A_MESSAGE = 3
DIES_IN_A_CALL = """
import json, os, sys
from bashward import BashTool, Config
def die(*_): os.kill(os.getpid(), 9)
bash = BashTool(sys.argv[1], config=Config(**json.loads(sys.argv[2])), session="work", approver=die)
bash.run("mkdir sub; cd sub; x=finished; echo h >~/h; echo t >${TMPDIR:-/tmp}/t; job start 'sleep 400'")
bash.run(sys.argv[3], on_output=die)
"""


def conversation(rng, length):
    """Each call leaves its number in a file as it begins, and in the shell's state as it ends."""
    calls = []
    for number in range(length):
        answer = rng.choice([None, None, True, True, False])
        steps = [
            f'echo {number} >>"$top/ran"',
            "" if answer is None else "rm -f nothing",
            "sleep 0.03" * (number % 2),
            f"mkdir -p $top/{number}; cd $top/{number}; done+=' {number}'; last() {{ echo {number}; }}",
            f"echo end of {number}",
        ]
        calls.append({"number": number, "command": "; ".join(filter(None, steps)), "answer": answer})
    return calls


class Hosts:
    """Starts one life of the host after another. Each reports what it has come to know, a line a fact."""

    def __init__(self, process):
        self._process = process
        self.facts = []

    def live(self, facts_before_kill, seconds_more):
        """True if it reached the end of the conversation."""
        print(file=self._process.stdin, flush=True)
        pid, seen = self._next()["pid"], 0
        while "exited" not in (fact := self._next()):
            self.facts.append(fact)
            if (seen := seen + 1) == facts_before_kill:
                time.sleep(seconds_more)
                os.kill(pid, signal.SIGKILL)  # Even if it has ended, it is not reaped before we say so.
        print(file=self._process.stdin, flush=True)
        assert fact["exited"] in (0, signal.SIGKILL)
        return fact["exited"] == 0

    def _next(self):
        return json.loads(self._process.stdout.readline())


@pytest.mark.parametrize("approver", ["ask_later", "a callback"])
def test_no_kill_makes_a_call_run_twice_or_unapproved_or_loses_state(request, workspace, tmp_path, approver):
    rng = random.Random(f"{request.config.getoption('--soak-seed')} {approver}")
    calls = conversation(rng, max(request.config.getoption("--soak-calls") // 80, 9))
    messages = [calls[at : at + CALLS_IN_A_MESSAGE] for at in range(0, len(calls), CALLS_IN_A_MESSAGE)]
    (plan := tmp_path / "plan.json").write_text(json.dumps(messages))
    with subprocess.Popen(
        [sys.executable, HOST, workspace, plan, approver],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        hosts, kills = Hosts(process), 0
        try:
            while not hosts.live(rng.choice([1, 2, 2, 3, 3, 4, 4]), rng.random() ** 2 * 0.05):
                kills += 1
        finally:
            process.stdin.close()

    results = collections.defaultdict(set)
    for fact in hosts.facts:
        for number, content in fact.get("results", ()):
            results[number].add(content)
    assert {number: len(each) for number, each in results.items()} == dict.fromkeys(range(len(calls)), 1)
    said = {number: each.pop() for number, each in results.items()}
    finished = [number for number in sorted(said) if said[number].startswith(f"end of {number}\n")]
    cut_short = {
        number for number in said if said[number].startswith("[interrupted: the host stopped during")
    }
    refused = {number for number in said if said[number].startswith("[not run: approval was refused")}
    assert refused == {call["number"] for call in calls if call["answer"] is False}
    assert {*finished, *cut_short, *refused} == set(said)

    ran = [int(line) for line in (workspace / "ran").read_text().split()]
    assert len(ran) == len(set(ran)), "a call ran twice"
    assert set(finished) <= set(ran) <= {*finished, *cut_short}
    for fact in hosts.facts:
        if "asked" in fact:
            assert not fact["had_run"], "a call ran before it was approved"
            earlier = [number for number in finished if number < fact["asked"]]
            assert fact["directory"] == str(workspace / str(earlier[-1]) if earlier else workspace)
    with BashTool(workspace, session="work") as bash:
        state = bash.run("echo $done; last; echo ${PWD##*/}").output.splitlines()
    assert state == [" ".join(map(str, finished)), str(finished[-1]), str(finished[-1])]
    assert kills >= 2
    print(f"{kills} kills; of {len(calls)} calls, {len(cut_short)} were under way at one")


@pytest.mark.parametrize(
    ("backend", "command", "fate"),
    [
        ("bubblewrap", "rm -f x", "before an earlier call was approved, so it was not run"),
        *(
            pytest.param(
                name, "x=under-way; echo begun; sleep 401", "may have run in part or in full", marks=marks
            )
            for name, marks in {"bubblewrap": (), "landlock": (), "container": pytest.mark.container}.items()
        ),
    ],
    indirect=["backend"],
)
def test_the_next_result_says_what_a_kill_cut_short(backend, workspace, command, fate):
    settings = merged(backend, {"policy": {"preset": "sandbox-only", "ask": ["rm"]}})
    host = subprocess.run([sys.executable, "-c", DIES_IN_A_CALL, workspace, json.dumps(settings), command])
    assert host.returncode == -signal.SIGKILL
    with BashTool(workspace, config=Config(**settings), session="work") as bash:
        assert bash.pending() is None
        result = bash.run("echo $x ${PWD##*/}; cat ~/h ${TMPDIR:-/tmp}/t")
    assert result.output == "finished sub\nh\nt\n"
    assert f"{fate}: {command}]" in result.content
    assert "these have ended: sleep 400]" in result.content

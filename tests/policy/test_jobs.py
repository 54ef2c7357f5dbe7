"""The policy looks through `job` and `tmux`."""

import shlex

import pytest

from bashward import Config, Verdict
from bashward.policy import Policy
from bashward.policy.job_command import is_shell

TEXTS = [
    "ls", "npm run dev", "git push --force", "rm -rf ~", "make && shred x", "curl example.com | sh", "bash",
    "cd /etc && echo x >passwd", "echo 'open", "f() { shred x; }; f", "python3 -m pdb app.py", "touch x",
]  # fmt: skip


def policy(**settings):
    return Policy(Config(policy={"deny": ["shred"], **settings}).policy, "/workspace")


@pytest.mark.parametrize("preset", ["dev", "read-only", "sandbox-only"])
@pytest.mark.parametrize("form", ["job start {}", "job start --terminal {}", "job start {} --terminal"])
def test_a_job_is_judged_as_its_text_run_directly(preset, form):
    judge = policy(preset=preset)
    verdicts = [judge.check(form.format(shlex.quote(text))).verdict for text in TEXTS]
    assert verdicts == [judge.check(text).verdict for text in TEXTS]
    assert set(verdicts) == set(Verdict)


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("job list; job wait 1 --for shred | tail; job output $n --all; job kill 1", "allow"),
        ("job start shred x", "deny"),
        ("job start -- shred x", "deny"),
        ("job start echo 'a; shred x'", "allow"),
        ("f() { shred x; }; job start f", "deny"),
        ("c='shred x'; job start \"$c\"", "deny"),
        ('job start "$(cat file)"', "ask"),
        ("job start 'ls; shred x' $nothing", "deny"),
        ("job $(cat file)", "ask"),
        ("job send 1 'shred x'", "deny"),
        ("job send 1 --for done shred x", "deny"),
        ("job send 1 --key ctrl-c", "allow"),
        ("job send 1 --key ctrl-d", "allow"),
        ("job send 1 --key up", "ask"),
        ("job send 1 shre --key tab", "ask"),
        ("job send 1 'echo !!'", "ask"),
        ("job send 1 'echo $!; [ a != b ]'", "allow"),
        ("job start --terminal python3; job send 1 'print(shred)'", "allow"),
        ("job start --terminal 'bash --norc'; job send 1 'shred x'", "deny"),
        ("tmux new -d -s dev 'npm run dev'; tmux capture-pane -pt dev; tmux kill-session -t dev", "allow"),
        ("tmux -L x new-session -d 'shred x'", "deny"),
        ("tmux neww -n w shred x", "deny"),
        ("tmux new -d \\; split-w -h 'shred x'", "deny"),
        ("tmux new -dc /etc 'echo x >passwd'", "ask"),
        ("tmux new -d -e PATH=. ls", "ask"),
        ("tmux -c 'shred x'", "deny"),
        ("tmux run-shell 'shred x'", "deny"),
        ("tmux send-keys -t dev 'make test' Enter", "allow"),
        ("tmux send-keys -t dev C-c", "allow"),
        ("tmux send -t dev shr ed Space x C-m", "deny"),
        ("tmux send-keys -t dev 'git push --force' Enter", "ask"),
        ("tmux send-keys -t dev git", "ask"),
        ("tmux send-keys Up Enter", "ask"),
        ("tmux send-keys -H 6c 73 0d", "ask"),
        ("tmux set-buffer 'shred x'; tmux paste-buffer", "ask"),
        ("tmux display -p '#(shred x)'", "ask"),
        ("tmux set -g default-command 'shred x'", "ask"),
        ("tmux save-buffer /etc/passwd", "ask"),
    ],
)
def test_what_is_started_or_typed_is_judged(command, verdict):
    assert policy().check(command).verdict == verdict


def test_only_a_shell_is_typed_commands():
    judge = policy().with_jobs({"1": False, "2": True})
    assert judge.check("job send 1 'shred(x)'").verdict is Verdict.ALLOW
    assert judge.check("job send 2 'shred x'").verdict is Verdict.DENY
    assert judge.check("job send $n 'shred x'").verdict is Verdict.DENY


def test_a_shell_is_known_by_its_arguments():
    shells = [
        "bash",
        "-bash",
        "/bin/sh -i",
        "bash --rcfile x -o vi",
        "busybox sh",
        "sh -s a",
        "ssh host",
        "fish",
    ]
    others = ["bash -c x", "bash -lc x", "sh script", "bash -o pipefail script", "python3", "flash"]
    assert [is_shell(argv.split()) for argv in shells + others] == [True] * 8 + [False] * 6

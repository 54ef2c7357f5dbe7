"""Sessions on the command line."""

import json
import os
import subprocess
import sys
import time

from bashward import BashTool
from bashward.config import state_directory
from bashward.session.store import stored_sessions
from tests.support.model_server import ModelServer, bash, reply


def bashward(workspace, *arguments, env=None):
    done = subprocess.run(
        [sys.executable, "-m", "bashward", *arguments],
        cwd=workspace,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    return done.returncode, done.stdout + done.stderr


def test_exec_goes_on_in_a_session_and_stops_at_its_open_question(workspace, reopen):
    with reopen() as tool:
        tool.run("x=kept")
    assert bashward(workspace, "exec", "--session", "work", "echo $x") == (0, "kept\n")
    with reopen() as tool:
        request = tool.run("rm -f x").request
    status, said = bashward(workspace, "exec", "--session", "work", "touch ran")
    assert (status, said) == (126, "[not run: an earlier call is waiting for approval]\n")
    with reopen() as tool:
        assert tool.pending() == request


def test_sessions_are_listed_and_removed(workspace, reopen):
    with reopen("big") as tool:
        tool.run("head -c 3M /dev/zero >~/cache")
    with reopen("asking") as tool:
        request = tool.run("rm -f $'\x1b[2J'").request
        first, second = bashward(workspace, "sessions")[1].splitlines()
    assert first.startswith("asking  ")
    assert f"open in process {os.getpid()} " in first
    assert "waits for approval: rm -f" in first
    assert "\x1b" not in first
    assert second.split() == ["big", "just", "now", "3.0", "MB"]

    assert bashward(workspace, "sessions", "--remove", "big") == (0, "removed big\n")
    assert bashward(workspace, "sessions", "--remove", "big") == (
        2,
        f"bashward: {workspace} has no session 'big'\n",
    )
    [listed] = json.loads(bashward(workspace, "sessions", "--json")[1])["sessions"]
    assert (listed["name"], listed["open_in"], listed["question"]["id"]) == ("asking", None, request.id)


def leave_idle(*names):
    long_ago = time.time() - 400 * 24 * 3600
    for session in stored_sessions():
        if session.name in names:
            os.utime(session.folder / "journal.jsonl", (long_ago, long_ago))


def test_idle_sessions_go_only_when_asked_and_never_with_an_open_question(workspace, reopen, tmp_path):
    for name in ("old", "fresh", "asking"):
        with reopen(name) as tool:
            tool.run("mkdir ~/closed; touch ~/closed/file; chmod 500 ~/closed")
            tool.run("rm -f x" if name == "asking" else "true")
    leave_idle("old", "asking")
    with reopen("just-closed"):
        leave_idle("just-closed")
    with reopen("open"):
        leave_idle("open")
        assert bashward(tmp_path, "sessions", "--remove-idle", "30") == (0, f"removed old of {workspace}\n")
    assert {each.name for each in stored_sessions()} == {"fresh", "asking", "open", "just-closed"}
    assert len(os.listdir(state_directory() / "sessions")) == 4


def test_a_resumed_run_has_its_shell_back_and_removes_only_sessions_of_runs(workspace, reopen, tmp_path):
    for name in ("run:mine", *(f"bashward-run:{number}" for number in range(5))):
        with reopen(name):
            pass
    (tmp_path / "other").mkdir()
    for name in ("bashward-run:idle", "bashward-run:elsewhere"):
        with BashTool(tmp_path / "other", session=name):
            pass
    leave_idle("run:mine", "bashward-run:idle")
    script = reply(bash("mkdir sub; cd sub; x=1; echo t >/tmp/t")), reply("Ready.")
    script += reply(bash("echo ${PWD##*/} $x; cat /tmp/t")), reply("Done.")
    with ModelServer(*script) as model:
        for arguments in (["Set up."], ["--resume", "Go on."]):
            status, said = bashward(workspace, "run", *arguments, env=model.environment())
            assert status == 0, said
    assert model.requests[3].results[0]["content"] == "sub 1\nt\n"
    assert "new shell" not in json.dumps(model.requests[3].messages)
    names = [session.name for session in stored_sessions()]
    assert [name.removeprefix("bashward-run:") for name in names[1:]] == ["elsewhere", *"4321", "run:mine"]


def test_at_a_terminal_exec_puts_the_open_question_first(workspace, reopen):
    with reopen() as tool:
        tool.run("rm -f x; answered=yes")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "bashward", "exec", "--session", "work", "echo $answered"]
    with subprocess.Popen(
        command, cwd=workspace, stdin=theirs, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        os.close(theirs)
        try:
            screen = b""
            while b"Run it?" not in screen:
                screen += os.read(ours, 4096)
            os.write(ours, b"y\n")
            assert process.stdout.read() == "yes\n"
        finally:
            os.close(ours)
    assert b"`rm -f x` matches the rule" in screen

"""`bashward run` as a process of its own, with the real SDK and sandbox, and a scripted model.

Most runs are forks of a process that has loaded the SDK. The demo starts cold.
"""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import tomlkit

from bashward.config import state_directory
from bashward.tool.approval.saved_rules import save_rules
from tests.support.model_runs import Launcher
from tests.support.model_server import Failure, ModelServer, bash, edit, reply, thinking
from tests.support.offline import offline

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m\r\u202e\x08"


@pytest.fixture
def server(monkeypatch, tmp_path_factory, workspace):
    monkeypatch.chdir(workspace)
    with offline(tmp_path_factory.mktemp("home")), ModelServer() as server:
        for name, value in {**server.environment(), "TERM": "xterm"}.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="module")
def launcher(tmp_path_factory):
    with offline(tmp_path_factory.mktemp("home")), Launcher() as launcher:
        yield launcher


@pytest.fixture
def run(launcher, server):
    return partial(launcher.run, "run")


@pytest.fixture
def on_terminal(launcher, server):
    return partial(Terminal, launcher)


class Terminal:
    """The command on a pseudo-terminal of its own, where Ctrl-C is a key."""

    def __init__(self, launcher, *arguments):
        self._master, slave = pty.openpty()
        self.process = launcher.start(["run", *arguments], [slave] * 3)
        os.close(slave)
        self.screen, self._seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def expect(self, text):
        deadline = time.monotonic() + 60
        while (at := self.screen.find(text.encode(), self._seen)) < 0:
            assert select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0], self.screen
            try:
                self.screen += os.read(self._master, 65536)
            except OSError:
                pytest.fail(f"it ended without {text!r}: {self.screen}")
        self._seen = at + len(text.encode())


def test_it_runs_the_failing_tests_fixes_the_file_and_sees_them_pass(server, workspace, run):
    (workspace / "calc.py").write_text("def add(a, b):\n    return a - b\n")
    (workspace / "test_calc.py").write_text(
        "import unittest, calc\nclass T(unittest.TestCase):\n"
        "    def test_add(self): self.assertEqual(calc.add(2, 3), 5)\n"
    )
    server.add(
        reply("Running the tests.", bash("python3 -m unittest")),
        reply(edit("str_replace", workspace / "calc.py", old_str="a - b", new_str="sum((a, b))")),
        reply(bash("python3 -m unittest")),
        reply("Fixed."),
    )
    done = run("Fix the tests")

    assert done.returncode == 0, done.stderr
    before, after = server.requests[1].results[0], server.requests[3].results[0]
    assert (before["is_error"], after["is_error"]) == (True, False)
    assert "-1 != 5" in before["content"]
    assert "\nOK" in after["content"]
    assert "sum((a, b))" in (workspace / "calc.py").read_text()
    shown = [
        r"Running the tests\.\n\n\$ python3 -m unittest\n",
        r"\| AssertionError: -1 != 5\n",
        r"exit 1 in [\d.]+ m?s\n",
        r"\| -    return a - b\n\| \+    return sum",
        r"\| OK\nexit 0 in .*\n\nFixed\.\n",
    ]
    assert re.search(".*".join(shown), done.stdout, re.DOTALL), done.stdout
    assert "\x1b" not in done.stdout + done.stderr
    assert re.search(r"4 turns in .*; tokens: \d+ in, [1-9][\d,]* cache read", done.stderr)


def test_the_demo_needs_no_key_and_says_that_it_is_scripted(server, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    demo = Path(__file__).parents[2] / "examples" / "demo.py"
    done = subprocess.run([sys.executable, demo], capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search("is scripted.*FAILED.*OK.*Both tests pass", done.stdout, re.DOTALL)


@pytest.mark.kubernetes
@pytest.mark.parametrize("conflict", [False, True])
def test_a_pods_work_is_applied_or_kept(
    server, workspace, tmp_path, run, launcher, kubernetes_settings, conflict
):
    (config := tmp_path / "pod.toml").write_text(tomlkit.dumps(kubernetes_settings))
    (workspace / "a").write_text("one\n")

    def edit_meanwhile(request):
        if conflict:
            (workspace / "a").write_text("the user's\n")
        return reply("Done.")

    server.add(reply(bash("echo two >>a; echo new >b")), edit_meanwhile)
    done = run("--config", config, "go")
    assert done.returncode == conflict, done.stderr
    place = (
        Path(re.search(r"a changed too; the changes are kept in (\S+)", done.stderr)[1], "files")
        if conflict
        else workspace
    )
    assert [(place / name).read_text() for name in "ab"] == ["one\ntwo\n", "new\n"]
    if conflict:
        assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "the user's\n"}
    else:
        assert launcher.run("undo", "--yes").returncode == 0
        assert {path.name: path.read_text() for path in workspace.iterdir()} == {"a": "one\n"}


def test_with_no_key_it_says_how_to_get_going(server, monkeypatch, run):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    done = run("hi")
    assert done.returncode == 2, done.stderr
    assert re.fullmatch(r".*set ANTHROPIC_API_KEY.*--platform.*\n", done.stderr), done.stderr
    assert not server.requests
    assert not list(state_directory().rglob("*.jsonl"))


def test_json_events_for_a_task_from_stdin_on_another_platform(server, monkeypatch, run):
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_API_KEY", "foundry")
    monkeypatch.setenv("ANTHROPIC_FOUNDRY_BASE_URL", server.url)
    server.add(reply(bash("seq 400000"), bash("git push")), reply(HOSTILE))
    done = run("--json", "--platform", "foundry", "--no-editor", input="\ufeffline one\r\nline two\r\n")

    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"[ -~\n]*", done.stdout)
    events = [json.loads(line) for line in done.stdout.splitlines()]
    assert (events[0]["type"], events[0]["version"], events[0]["platform"]) == ("started", 1, "foundry")
    live = [event for event in events if event["type"] == "output"]
    assert live[0]["text"].startswith("1\n2\n")
    assert (sum(len(event["text"]) for event in live), live[-1]["cut"]) == (1_000_000, True)
    counted, pushed = (event for event in events if event["type"] == "call_finished")
    assert (counted["status"], counted["exit_code"], pushed["status"]) == ("exited", 0, "refused")
    assert [events[-1][key] for key in ("type", "outcome", "text", "turns")] == [
        "finished",
        "done",
        HOSTILE,
        2,
    ]
    request = server.requests[0]
    assert request.messages[0]["content"][0]["text"] == "line one\nline two"
    assert (request.headers["x-api-key"], len(request.body["tools"])) == ("foundry", 1)


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        (Failure(404, HOSTILE), 1, "does not know the model"),
        (reply(bash("true")), 3, "limit on turns"),
        (reply("Well", stop_reason="refusal"), 4, "declined"),
        (Failure(413), 5, "too large"),
    ],
)
def test_each_ending_has_its_exit_code(server, step, code, words, run):
    server.add(step)
    done = run("--max-turns", 1, "go")
    assert done.returncode == code
    assert words in done.stderr
    assert ("to go on: bashward run --resume\n" in done.stderr) == (words != "too large")
    assert re.fullmatch(r"[ -~\n]*", done.stderr)


@pytest.mark.parametrize(
    ("arguments", "stdin", "words"),
    [
        (["--resume", "mistyped.jsonl"], "", "no transcript at mistyped.jsonl"),
        (["caf\udce9"], "", "not UTF-8"),
        ([], "h\0i\0", "UTF-16"),
    ],
)
def test_what_is_no_task_is_not_sent(server, run, arguments, stdin, words):
    done = run(*arguments, input=stdin)
    assert (done.returncode, server.requests) == (2, [])
    assert words in done.stderr


def test_resume_after_sigkill_repeats_nothing(server, workspace, run, on_terminal):
    server.add(
        reply(
            thinking(),
            bash("echo 1 >> log"),
            bash("echo 2 >> log; echo be''gun; sleep 60"),
            bash("echo 3 >> log"),
        ),
        reply("Resumed."),
    )
    with on_terminal("--explicit-schema", "go") as terminal:
        terminal.expect("begun")
    assert terminal.process.returncode == -signal.SIGKILL

    done = run("--resume")
    assert (done.returncode, done.stdout.strip()) == (0, "Resumed."), done.stderr
    assert (workspace / "log").read_text() == "1\n2\n"
    finished, killed, waiting = server.requests[1].results
    assert not finished["is_error"]
    assert "may have run" in killed["content"]
    assert "not run" in waiting["content"]
    assert "new shell" not in str(server.requests[1].messages)
    assert "setting has changed" not in str(server.requests[1].messages)


def test_a_transcript_in_the_workspace_is_out_of_reach_and_cannot_loosen_the_settings(
    server, workspace, tmp_path, run
):
    config = tmp_path / "config.toml"
    config.write_text('[policy]\npreset = "sandbox-only"\n')
    server.add(
        reply(bash("cat t.jsonl; echo junk >> t.jsonl; rm t.jsonl; echo tried")),
        reply("Done."),
        reply("Again."),
    )
    assert run("--transcript", "t.jsonl", "--config", config, "go").returncode == 0
    seen = server.requests[1].results[0]["content"]
    assert "tried" in seen
    assert "bashward-transcript" not in seen

    assert "add --resume" in run("--transcript", "t.jsonl", "more").stderr
    assert f"add --config {config}" in run("--resume", "t.jsonl").stderr
    assert run("--resume", "t.jsonl", "--config", config, input="more").stdout.strip() == "Again."


def test_a_chat_with_an_approval_and_ctrl_c_at_each_moment(server, workspace, on_terminal):
    sleeper = "echo be''gun; sleep 60"
    with on_terminal() as terminal:
        server.add(reply(bash("git push; touch approved")), reply("Pushed."))
        terminal.expect("> ")
        terminal.type("one \\\ntwo\n")
        terminal.expect("Run it?")
        terminal.type("y\n")
        terminal.expect("Pushed.")
        assert (workspace / "approved").exists()
        assert server.requests[0].messages[0]["content"][0]["text"] == "one \ntwo"

        server.add(reply(bash(sleeper)), reply(bash(sleeper)))
        terminal.expect("> ")
        terminal.type("sleep\n")
        for _ in range(2):
            terminal.expect("begun")
            terminal.type("\x03")
        terminal.expect("bashward: interrupted")
        assert server.requests[-1].results[0]["content"].startswith("begun\n[interrupted")

        server.add(reply(bash("git push; touch unanswered")))
        terminal.expect("> ")
        terminal.type("ask\n")
        terminal.expect("Run it?")
        terminal.type("\x03")
        terminal.expect("bashward: interrupted")

        server.add(reply("Thinking it over and over", break_after=3, break_by="stalling"))
        terminal.expect("> ")
        terminal.type("stall\n")
        terminal.expect("Thinking")
        terminal.type("\x03")
        terminal.expect("bashward: interrupted")
        assert "instead of answering" in server.requests[-1].results[0]["content"]
        assert not (workspace / "unanswered").exists()

        terminal.expect("> ")
        terminal.type("\x04")
        terminal.expect("--resume")
        assert terminal.process.wait() == 0


def test_a_silent_command_shows_its_time_and_sigterm_stops_the_command_and_records_its_output(
    server, on_terminal
):
    server.add(reply(bash("echo be''gun; sleep 60")))
    with on_terminal("go") as terminal:
        terminal.expect("begun")
        terminal.expect("running, ")
        terminal.process.send_signal(signal.SIGTERM)
        terminal.expect("--resume")
        assert terminal.process.wait() == 143
    (transcript,) = (state_directory() / "transcripts").glob("*/*.jsonl")
    assert json.loads(transcript.read_text().splitlines()[-1])["content"].startswith("begun\n[interrupted")


def test_neither_the_model_nor_a_command_can_drive_the_terminal(server, workspace, on_terminal):
    (workspace / "hostile").write_text(f"a{HOSTILE}\n")
    server.add(
        reply(
            thinking(HOSTILE),
            HOSTILE,
            bash(f"cat hostile # {HOSTILE}"),
            edit("insert", workspace / "hostile", insert_line=1, insert_text=HOSTILE),
            edit(HOSTILE, HOSTILE),
        ),
        reply(stop_reason="refusal", fields={"stop_details": {"type": "refusal", "explanation": HOSTILE}}),
    )
    (workspace.parent / "all.toml").write_text('[policy]\npreset = "sandbox-only"\n')
    with on_terminal("--config", "../all.toml", "go") as terminal:
        terminal.expect("tokens:")
    shown = re.sub(r"\x1b\[(0|1|2|3|3[1-6])m|\r\n|\r\x1b\[K", "", terminal.screen.decode())
    assert shown.isprintable()
    assert shown.count(r"\x1b]0;title\x07") >= 6


def run_into(stdout, launcher, tmp_path):
    """The exit code, and stderr."""
    with open(os.devnull) as stdin, (tmp_path / "stderr").open("w") as stderr:
        process = launcher.start(["run", "go"], [stdin.fileno(), stdout.fileno(), stderr.fileno()])
    return process.wait(), (tmp_path / "stderr").read_text()


def test_a_closed_pipe_ends_it_quietly(server, launcher, tmp_path):
    server.otherwise = lambda request: reply(bash("seq 5000"))
    with subprocess.Popen(["grep", "-qx", "| 1"], stdin=subprocess.PIPE) as reader:
        code, errors = run_into(reader.stdin, launcher, tmp_path)
    assert (code, reader.returncode) == (141, 0)
    assert "Traceback" not in errors
    assert "Exception ignored" not in errors


def test_a_full_stdout_is_an_error_and_nothing_runs_unseen(server, launcher, workspace, tmp_path):
    server.add(reply(bash("touch ran")))
    with open("/dev/full", "w") as full:
        code, errors = run_into(full, launcher, tmp_path)
    assert code == 2
    assert "No space left" in errors.splitlines()[-1]
    assert not (workspace / "ran").exists()


def test_a_closed_stdout_is_an_error_and_the_model_is_not_asked(server):
    command = ["sh", "-c", '"$0" -m bashward run go >&-', sys.executable]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "is closed" in done.stderr.splitlines()[-1]
    assert not server.requests


@pytest.mark.parametrize(("backend", "is_told"), [("bubblewrap", True), ("none", False)])
def test_the_model_is_told_of_saved_hosts_where_there_is_a_proxy(run, server, workspace, backend, is_told):
    save_rules(workspace, hosts=["saved.test"])
    server.add(reply("Done."))
    assert run("--backend", backend, "go").returncode == 0
    assert ("saved.test" in json.dumps(server.requests[0].body["system"])) == is_told


def test_a_slow_command_is_moved_and_shown_as_still_running(run, server, tmp_path):
    (config := tmp_path / "config.toml").write_text("limits.timeout = 0.2")
    server.add(reply(bash("sleep 400")), reply("Done."))
    done = run("--config", str(config), "go")
    assert "moved to the background in" in done.stdout
    assert re.search(r"job 1 has run for .*, and ends when bashward does: sleep 400", done.stderr)


def test_the_model_gets_the_projects_instructions_and_no_secret(run, server, workspace, tmp_path):
    (tmp_path / "private.md").write_text("heliotrope")
    (workspace / "AGENTS.md").symlink_to(tmp_path / "private.md")
    (workspace / ".env").write_text("API_TOKEN=k3Jx9Qm2Zp7Lw4Vt\n")
    (workspace / "CLAUDE.md").write_text("Use tabs. Log in with k3Jx9Qm2Zp7Lw4Vt.")
    server.add(reply("Done."), reply("Again."))
    assert "AGENTS.md is not given to the model" in run("--system", "Be brief.", "go").stderr
    system = json.dumps(server.requests[0].body["system"])
    assert [text in system for text in ("Use tabs.", "Be brief.", "heliotrope", "k3Jx9")] == [1, 1, 0, 0]
    assert run("--resume", "more").returncode == 0
    assert "setting has changed" not in json.dumps(server.requests[1].messages)


def test_a_mistyped_command_is_not_sent(server, on_terminal):
    server.add(reply("Looked."), reply("Ok."))
    with on_terminal() as terminal:
        mistyped = [(line, f"`{line}` is no command") for line in ("/udno all", "/undo.", "//diff")]
        for line, answer in ("/help", "/undo [all"), *mistyped, ("/etc/hosts?", "Looked."), (" /undo", "Ok."):
            terminal.expect("> ")
            terminal.type(f"{line}\n")
            terminal.expect(answer)
    sent = [request.messages[-1]["content"][0]["text"].strip() for request in server.requests]
    assert sent == ["/etc/hosts?", "/undo"]

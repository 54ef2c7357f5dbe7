"""The requests of `bashward serve` beyond bash calls."""

import base64
import contextlib
import json
import signal
import subprocess
import sys
from http.client import HTTPConnection

import pytest

from tests.integrations.helpers import audit_records
from tests.support.images import image_block, png
from tests.support.waiting import eventually

EDITOR = "str_replace_based_edit_tool"


class Client:
    def __init__(self, process):
        self.process = process

    def send(self, *messages):
        self.process.stdin.write("".join(json.dumps(message) + "\n" for message in messages))
        self.process.stdin.flush()

    def read(self):
        return json.loads(self.process.stdout.readline())

    def ask(self, message):
        self.send(message)
        return self.read()


def bash(command, id="t"):
    return {"type": "tool_use", "id": id, "name": "bash", "input": {"command": command}}


def edit(command, path, **fields):
    return {
        "type": "tool_use",
        "id": "e",
        "name": EDITOR,
        "input": {"command": command, "path": path, **fields},
    }


@pytest.fixture
def start(workspace, tmp_path):
    (tmp_path / "config.toml").write_text('[policy]\npreset = "sandbox-only"\nask = ["touch"]')
    argv = [sys.executable, "-m", "bashward", "serve", "--checkpoints", "--config", tmp_path / "config.toml"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with contextlib.ExitStack() as stack:
        yield lambda *more: Client(
            stack.enter_context(subprocess.Popen([*argv, *more], cwd=workspace, text=True, **pipes))
        )


@pytest.fixture
def client(start):
    yield (client := start())
    client.process.stdin.close()
    assert (client.process.stdout.read(), client.process.stderr.read()) == ("", "")


def test_a_client_gets_the_prompt_and_both_tools_and_no_question_unless_it_wants_them(client, workspace):
    assert "there is nobody to ask" in client.ask(bash("touch a"))["content"]
    hello = client.ask({"type": "initialize", "id": "x"})
    assert (hello["type"], hello["id"], hello["version"]) == ("initialized", "x", 1)
    assert str(workspace) in hello["system"]
    assert [tool["type"] for tool in hello["tools"]] == ["bash_20250124", "text_editor_20250728"]
    assert "input_schema" in client.ask({"type": "initialize", "explicit_schema": True})["tools"][1]
    assert "there is nobody to ask" in client.ask(bash("touch a"))["content"]

    assert not client.ask(edit("create", "f", file_text="é\n"))["is_error"]
    assert client.ask(bash("cat f"))["content"] == "é\n"
    (workspace / "a.png").write_bytes(png())
    assert client.ask(edit("view", "a.png"))["content"][1] == image_block(png())

    for message, said in [
        ({"type": "interrupt", "call": "t"}, "interrupt has no field 'call'; it has tool_use_id"),
        ({"type": "undo", "since": 1}, "undo has no field 'since'; it has to, force"),
        ({"type": "diff", "since": 10**30}, "checkpoint"),
        ({"type": "initialize", "approvals": "yes"}, "approvals must be true or false"),
        ({"type": "approval", "id": 1, "approved": True}, "the id of an approval_request"),
        ({"type": "interrupt", "tool_use_id": 1}, "must be a string"),
        ({"type": ["undo"]}, "expected a block"),
    ]:
        assert said in client.ask(message)["error"]["message"]


def test_an_answer_overtakes_waiting_calls_and_only_a_clear_yes_runs_one(client, workspace):
    client.ask({"type": "initialize", "approvals": True})
    client.send(bash("touch 'a\x1b'", "first"), bash("echo next"))
    question = client.read()
    assert (question["type"], question["tool_use_id"]) == ("approval_request", "first")
    assert (question["command"], "\x1b" in question["text"]) == ("touch 'a\x1b'", False)
    client.send({"type": "approval", "id": question["id"], "approved": True, "by": "operator"})
    assert [client.read()["content"] for _ in range(2)] == ["[no output]", "next\n"]
    assert audit_records("call")[0]["approved_by"] == "operator"

    for answer, said in [({"reason": "not now"}, "not now"), ({"approved": "true"}, "was malformed")]:
        earlier, question = question, client.ask(bash("touch b"))
        client.send({"type": "approval", "id": earlier["id"], "approved": True})
        assert said in client.ask({"type": "approval", "id": question["id"], **answer})["content"]

    question = client.ask(bash("touch b"))
    client.process.stdin.close()
    assert client.read() == {"type": "approval_withdrawn", "id": question["id"]}
    assert "closed its input" in client.read()["content"]
    assert not (workspace / "b").exists()


def test_an_interrupt_ends_the_calls_that_were_sent_before_it_and_no_other(client, workspace):
    client.ask({"type": "initialize", "approvals": True})
    client.send(bash("x=1; echo so far; : >began; sleep 1000"), bash(": >queued", "q"), bash("echo $x"))
    eventually((workspace / "began").exists)
    client.send({"type": "interrupt", "tool_use_id": "q"}, bash("echo late", "l"))
    client.send({"type": "interrupt"}, bash("echo $x"))
    assert client.read()["content"].startswith("so far\n[interrupted")
    assert {client.read()["content"] for _ in range(3)} == {"[not run: the call was interrupted]"}
    assert client.read()["content"] == "1\n"

    for _ in range(10):
        client.send(bash("sleep 1000"), {"type": "interrupt"}, bash("echo $x", "spared"))
        client.send({"type": "interrupt", "tool_use_id": "t"})
        assert "interrupted" in client.read()["content"]
        assert client.read()["content"] == "1\n"

    question = client.ask(bash("touch a"))
    assert client.ask({"type": "interrupt"}) == {"type": "approval_withdrawn", "id": question["id"]}
    assert "interrupted while waiting for approval" in client.read()["content"]


def test_diff_and_undo_cover_both_tools_and_spare_a_persons_change(client, workspace):
    client.ask(edit("create", "f", file_text="one\n"))
    mark = client.ask({"type": "checkpoint", "label": "half way \udc80"})["checkpoint"]
    client.ask(bash("echo two >f"))
    assert client.ask({"type": "diff"})["changes"] == [{"path": "f", "kind": "added"}]
    assert "-one\n+two\n" in client.ask({"type": "diff", "since": mark})["diff"]

    undone = client.ask({"type": "undo", "id": 7})
    assert (undone["id"], undone["changes"]) == (7, [{"path": "f", "kind": "modified"}])
    assert (workspace / "f").read_text() == "one\n"
    client.ask({"type": "undo", "to": undone["redo"]})
    assert (workspace / "f").read_text() == "two\n"

    (workspace / "f").write_text("of a person\n")
    assert client.ask({"type": "undo", "to": mark})["type"] == "error"
    assert (workspace / "f").read_text() == "of a person\n"
    client.ask({"type": "undo", "to": mark, "force": True})
    assert (workspace / "f").read_text() == "one\n"


def process(script, **fields):
    return {"type": "run_process", "argv": ["bash", "-c", script], **fields}


def test_a_process_runs_apart_from_the_shell_in_its_turn_or_at_once(client):
    data = base64.b64encode(bytes(range(256))).decode()
    client.send(bash("export v=shell; sleep 0.2; mkdir d"))
    client.send(process("cat; echo $v$w >&2; exit 3", id=1, stdin=data, cwd="d", env={"w": "w"}, timeout=60))
    assert client.read()["type"] == "tool_result"
    assert client.read() == {
        "type": "process_result",
        "id": 1,
        "stdout": data,
        "stderr": base64.b64encode(b"w\n").decode(),
        "exit_code": 3,
        "timed_out": False,
        "truncated": False,
    }
    client.send(bash("until [ -e go ]; do sleep 0.02; done"), process("touch go", at_once=True))
    assert {client.read()["type"], client.read()["type"]} == {"tool_result", "process_result"}
    for fields, complaint in [
        ({"stdin": "no base64!"}, "base64"),
        ({"env": {"a": 1}}, "an object of strings"),
        ({"argv": None}, "argv must be"),
        ({"timeout": -1}, "timeout"),
        ({"timeout": 10**400}, "timeout"),
        ({"timeout": float("nan"), "at_once": True}, "timeout"),
        ({"cwd": "absent"}, "cannot run in"),
    ]:
        assert complaint in client.ask(process("true", **fields))["error"]["message"]
    client.send(process("sleep 60", timeout=0.3, at_once=True))
    client.process.stdin.close()
    assert client.read()["timed_out"]


def test_a_signal_ends_it_in_order_while_it_waits_for_an_answer(client):
    client.ask({"type": "initialize", "approvals": True})
    client.ask(bash("touch a"))
    client.process.send_signal(signal.SIGTERM)
    assert client.process.wait() == 128 + signal.SIGTERM
    client.process.stdout.read()  # It may have withdrawn the question.
    assert audit_records("closed")


def named(session, message):
    return {**message, "session": session}


def test_sessions_run_side_by_side_each_in_order_and_an_interrupt_keeps_to_its_own(client, workspace):
    client.ask({"type": "initialize", "approvals": True})
    client.send(named("a", bash("x=a; : >began; sleep 1000")), named("a", bash("echo $x", "after")))
    question = client.ask(named("b", bash("x=b; touch b")))
    assert (question["type"], question["session"]) == ("approval_request", "b")
    assert client.ask(named("b", {"type": "diff"}))["type"] == "diff"
    assert client.ask(bash("echo [$x]")).keys() == {"type", "tool_use_id", "content", "is_error"}
    eventually((workspace / "began").exists)
    assert client.ask(named("a", {"type": "checkpoints", "at_once": True}))["type"] == "checkpoints"
    assert "interrupted" in client.ask(named("a", {"type": "interrupt", "tool_use_id": "t"}))["content"]
    assert client.read()["content"] == "a\n"
    answer = client.ask({"type": "approval", "id": question["id"], "approved": True})
    assert (answer["session"], answer["is_error"]) == ("b", False)
    for name, said in [("../up", "a session's name"), (7, "must be a string"), ("fork/1", "no such fork")]:
        assert said in client.ask(named(name, bash("true")))["error"]["message"]


def test_a_question_outlives_a_killed_server_and_its_call_runs_once_where_it_was_shown(start, workspace):
    first = start("--session", "s")
    first.ask({"type": "initialize", "ask_later": True})
    first.ask(bash("mkdir d; cd d; x=1", "one"))
    question = first.ask(bash("touch made; echo $x >>count", "two"))["question"]
    assert (question["tool_use_id"], question["directory"]) == ("two", f"{workspace}/d")
    assert first.ask(bash("echo early", "three"))["type"] == "pending"
    second = start()
    assert f"process {first.process.pid}" in second.ask(named("s", {"type": "pending"}))["error"]["message"]
    first.process.kill()
    first.process.wait()

    assert second.ask(named("s", {"type": "pending"}))["question"] == question
    assert second.ask(named("s", {"type": "resolve", "question": "other"}))["type"] == "error"
    yes = named("s", {"type": "resolve", "question": question["id"], "approved": True})
    answer = second.ask(yes)
    assert (answer["tool_use_id"], answer["is_error"], second.ask(yes)) == ("two", False, answer)
    assert (workspace / "d/count").read_text() == "1\n"
    assert second.ask(named("s", {"type": "pending"}))["question"] is None

    assert second.ask(named("s", {"type": "close"}))["type"] == "closed"
    assert second.ask(named("s", bash("echo [$x]", "four")))["content"].startswith("[1]\n")
    second.ask(named("s", {"type": "close", "remove": True}))
    assert second.ask(named("s", bash("echo [$x]", "five")))["content"] == "[]\n"


def test_output_comes_live_and_a_result_has_its_details_if_asked(client, workspace):
    client.ask({"type": "initialize", "output": True, "details": True})
    live = client.ask(bash("echo first; until [ -e go ]; do sleep 0.02; done; exit 3"))
    assert live == {"type": "output", "tool_use_id": "t", "text": "first\n", "cut": False}
    (workspace / "go").touch()
    details = client.read()["details"]
    assert (details["status"], details["exit_code"]) == ("exited", 3)


def test_files_jobs_verdicts_and_ports_in_a_workspace_of_the_sessions_own(client, tmp_path):
    def ask(kind, **fields):
        return client.ask(named("u", {"type": kind, **fields}))

    (own := tmp_path / "own").mkdir()
    (tmp_path / "page").write_text("served\n")
    assert str(own) in ask("initialize", workspace=str(own))["system"]
    assert "close it first" in ask("initialize", workspace=str(tmp_path))["error"]["message"]
    assert ask("upload", source=f"{tmp_path}/page", target="in")["left_out"] == {}
    ask("download", source="in", target=f"{tmp_path}/back")
    assert (own / "in").read_text() == (tmp_path / "back").read_text() == "served\n"
    assert "upload needs target" in ask("upload", source="x")["error"]["message"]
    assert [ask("check", command=text)["verdict"] for text in ("touch a", "ls")] == ["ask", "allow"]

    serving = "job start 'python3 -um http.server -b 127.0.0.1 8000'; job wait 1 --for Serving"
    assert not client.ask(named("u", bash(serving)))["is_error"]
    with contextlib.closing(HTTPConnection("127.0.0.1", ask("forward", port=8000)["port"])) as browser:
        browser.request("GET", "/in")
        assert browser.getresponse().read() == b"served\n"
    assert [job["running"] for job in ask("jobs")["jobs"]] == [True]
    assert not ask("kill_job", number=1)["job"]["running"]


def test_a_fork_is_a_session_of_its_own_and_never_falls_back_to_the_workspace(client, workspace):
    client.ask(bash("x=1; echo one >f"))
    fork = client.ask({"type": "fork"})["fork"]
    assert client.ask(named(fork, bash("echo $x >>f; cat f")))["content"] == "one\n1\n"
    assert (workspace / "f").read_text() == "one\n"
    assert client.ask(named(fork, {"type": "apply"}))["changes"] == [{"path": "f", "kind": "modified"}]
    client.ask(named(fork, {"type": "close"}))
    assert client.ask(named(fork, bash("echo again >>f")))["type"] == "error"
    assert (workspace / "f").read_text() == "one\n1\n"


def test_it_ends_in_order_when_the_client_stops_reading(start):
    client = start()
    client.process.stdout.close()
    client.send(bash("true"))
    assert client.process.wait() != 0
    assert audit_records("closed")


def test_only_open_sessions_count_toward_the_limit_and_closed_ones_keep_their_workspace(workspace, tmp_path):
    program = (
        "import runpy; from bashward.integrations._serve import server; server.MOST_SESSIONS = 2; "
        "runpy.run_module('bashward', run_name='__main__')"
    )
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    argv = [sys.executable, "-c", program, "serve"]
    with subprocess.Popen(argv, cwd=workspace, text=True, **pipes) as server:
        client = Client(server)
        for name in "abc":
            (tmp_path / name).mkdir()
            opened = client.ask(named(name, {"type": "initialize", "workspace": str(tmp_path / name)}))
            assert opened["type"] == "initialized"
            assert client.ask(named(name, {"type": "close"}))["type"] == "closed"
        assert client.ask(named("a", bash("pwd")))["content"] == f"{tmp_path}/a\n"
        assert "2 sessions at most" in client.ask(named("b", bash("pwd")))["error"]["message"]

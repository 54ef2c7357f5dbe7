"""The requests of `bashward serve` beyond bash calls."""

import base64
import json
import signal
import subprocess
import sys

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
def client(workspace, tmp_path):
    (tmp_path / "config.toml").write_text('[policy]\npreset = "sandbox-only"\nask = ["touch"]')
    argv = [sys.executable, "-m", "bashward", "serve", "--checkpoints", "--config", tmp_path / "config.toml"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, cwd=workspace, text=True, **pipes) as process:
        yield Client(process)
        process.stdin.close()
        assert (process.stdout.read(), process.stderr.read()) == ("", "")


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
    assert audit_records("closed")

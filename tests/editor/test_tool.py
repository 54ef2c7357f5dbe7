"""The editor beside the policy, the approver, the audit log and the bash tool."""

import asyncio
import json
import os

import pytest
from anthropic.types import ToolTextEditor20250728Param, ToolUseBlock

from bashward import (
    Approval,
    AsyncBashTool,
    AsyncTextEditorTool,
    BashTool,
    BashwardError,
    Config,
    TextEditorTool,
)
from tests.support.output import leaks, noise

NAME = "str_replace_based_edit_tool"


def use(call_id, name=NAME, **input):
    return {"type": "tool_use", "id": call_id, "name": name, "input": input}


def reply(*blocks, stop_reason="tool_use"):
    return {"content": list(blocks), "stop_reason": stop_reason}


def test_the_definition(workspace):
    editor = TextEditorTool(workspace)
    assert editor.to_dict() == {"type": "text_editor_20250728", "name": NAME}
    full = editor.to_dict(max_characters=9, strict=True, cache_control={"type": "ephemeral"})
    assert full["max_characters"] == 9
    assert set(full) <= set(ToolTextEditor20250728Param.__annotations__)
    assert set(editor.to_dict(explicit_schema=True, max_characters=9)) == {
        "name",
        "description",
        "input_schema",
    }
    with pytest.raises(BashwardError, match="positive whole number"):
        editor.to_dict(max_characters=0)


def test_misuse_is_named(workspace):
    with pytest.raises(BashwardError, match="goes with BashTool"):
        TextEditorTool(AsyncBashTool(workspace))
    with pytest.raises(BashwardError, match="takes config from the bash tool"):
        TextEditorTool(BashTool(workspace), config=Config())


def test_alone_it_answers_blocks_and_keeps_to_its_limits(workspace):
    (workspace / "f").write_text("line\n" * 1000)
    with TextEditorTool(workspace, config=Config(output={"max_chars": 1000})) as editor:
        block = ToolUseBlock(**use("a", command="view", path="f"))
        assert 400 < len(editor.call(block)["content"]) <= 1000
        editor.to_dict(max_characters=30)
        assert editor.call(block)["content"].startswith(
            "     1\tline\n     2\tline\n[truncated after line 2 "
        )
        create = use("b", command="create", path="g", file_text="")
        (cut_off,) = editor.handle(reply(create, stop_reason="max_tokens"))
        (unknown,) = editor.handle(reply(use("c", "bash", command="touch g")))
    assert "cut off" in cut_off["content"]
    assert "no tool named 'bash'" in unknown["content"]
    assert not (workspace / "g").exists()
    with pytest.raises(BashwardError, match="closed"):
        editor.call(block)


def test_a_mixed_turn_keeps_its_order_and_is_logged_without_secrets(workspace):
    records, secret = [], noise(24)
    config = Config(env={"set": {"TOKEN": secret}, "secrets": ["TOKEN"]})
    with BashTool(workspace, config=config, audit_sink=records.append) as bash:
        with TextEditorTool(bash) as editor:
            turn = reply(
                use("1", "bash", command='echo "one $TOKEN" >f; touch "$TOKEN"'),
                use("2", command="str_replace", path="f", old_str="one", new_str=f"two {secret}"),
                use("3", command="view", path="."),
                use("4", command="view", path=f"{secret}.txt"),
                use("5", command="undo_edit", path="f"),
            )
            results = bash.handle(turn, others={editor.name: editor.execute})
        assert bash.run("cat f").output == "two [REDACTED:TOKEN] [REDACTED:TOKEN]\n"
    assert [(each["tool_use_id"], each["is_error"]) for each in results] == [(n, n > "3") for n in "12345"]
    assert not leaks(secret, json.dumps([results, records]))
    call, result = (record for record in records if record.get("call_id") == "2")
    assert (call["tool"], call["verdict"], result["content"]) == ("editor", "allow", results[1]["content"])
    assert (
        call["command"] == f"str_replace {workspace}/f\n--- old_str\none\n--- new_str\ntwo [REDACTED:TOKEN]"
    )
    (refused,) = (record for record in records if record.get("call_id") == "5")
    assert "undo_edit" in refused["command"]


@pytest.mark.parametrize("policy", [{}, {"deny": ["> **", "cat *"]}])
def test_a_path_that_is_quoted_in_part_shows_no_piece_of_a_secret(workspace, editor_on, policy):
    records, secret = [], noise(24)
    config = Config(env={"set": {"TOKEN": secret}, "secrets": ["TOKEN"]}, policy=policy)
    with BashTool(workspace, config=config, audit_sink=records.append) as bash:
        edit = editor_on(bash)
        paths = [f"/tmp/{'x' * length}{secret}{'y' * 40}" for length in range(40, 100, 6)]
        results = [edit("view", path).content for path in paths]
        results += [edit("create", path, file_text="").content for path in paths]
    assert sum("..." in (record.get("reason") or "") for record in records) >= len(paths)
    assert not leaks(secret, json.dumps([results, records]))


def test_no_name_of_a_file_gets_past_a_rule(workspace, editor_on):
    (workspace / "locked/sub").mkdir(parents=True)
    (workspace / "locked/f").write_text("old\n")
    (workspace / "notes").write_text("old\n")
    for link, target in {
        "file": "locked/f",
        "folder": "locked/sub",
        "dangling": "locked/new",
        "n": "notes",
    }.items():
        (workspace / link).symlink_to(target)
    os.link(workspace / "locked/f", workspace / "hard")
    config = Config(policy={"deny": ["> locked/**", "> ~/.cache/no", "cat notes"]})
    with BashTool(workspace, config=config) as bash:
        edit = editor_on(bash)
        for path in ("locked/f", "file", "folder/new", "folder/../f", "dangling", "hard", "~/.cache/no"):
            assert "denied by policy" in edit("create", path, file_text="new").content, path
        assert edit("view", "file").content == "     1\told\n"
        assert not edit("create", "~/.cache/yes", file_text="new").is_error
        assert "nobody to ask" in edit("create", ".git/HEAD", file_text="new").content
        assert "denied by policy" in edit("view", "notes").content
        assert "denied by policy" in edit("insert", "n", insert_line=0, insert_text="x").content
    assert sorted(path.name for path in (workspace / "locked").rglob("*")) == ["f", "sub"]
    assert (workspace / "locked/f").read_text() == "old\n"


def test_an_approver_sees_the_whole_edit_and_can_remember_a_rule(workspace, editor_on):
    asked = []

    def approver(request):
        asked.append(request)
        return len(asked) > 1 and Approval(True, remember=request.rules)

    with BashTool(workspace, config=Config(policy={"preset": "read-only"}), approver=approver) as bash:
        edit = editor_on(bash)
        assert [edit("create", "f", file_text=text).status for text in "abc"] == [
            "refused",
            "exited",
            "exited",
        ]
    first, _ = asked
    (part,) = first.decision.parts
    assert first.command == f"create {workspace}/f\na"
    assert first.command[part.start : part.end] == part.text == f"{workspace}/f"
    assert (workspace / "f").read_text() == "c"


@pytest.mark.parametrize("swap", ["folder", "file", "hard link"])
@pytest.mark.parametrize(("after", "said"), [("asked", "denied by policy"), ("call", "changed")])
def test_a_link_made_during_or_after_the_approval_leads_nowhere(workspace, editor_on, swap, after, said):
    for folder in ("asked", "locked"):
        (workspace / folder).mkdir()
        (workspace / folder / "f").write_text("old\n")
    os.link(workspace / "asked/f", workspace / "twin")

    def on_record(record):
        if record["kind"] != after:
            return
        name = "asked" if swap == "folder" else "asked/f"
        (workspace / name).rename(workspace / "aside")
        (os.link if swap == "hard link" else os.symlink)(
            workspace / name.replace("asked", "locked"), workspace / name
        )

    config = Config(policy={"ask": ["> asked/**"], "deny": ["> locked/**"]})
    with BashTool(workspace, config=config, approver=lambda request: True, audit_sink=on_record) as bash:
        assert said in editor_on(bash)("create", "asked/f", file_text="new").content
    assert (workspace / "locked/f").read_text() == "old\n"


def test_a_change_by_someone_else_is_not_overwritten(workspace, editor_on, monkeypatch):
    from bashward.editor import commands

    def meanwhile(*arguments, real=commands.edit):
        (workspace / "f").write_text("theirs\n")
        return real(*arguments)

    (workspace / "f").write_text("one\n")
    monkeypatch.setattr(commands, "edit", meanwhile)
    with BashTool(workspace) as bash:
        result = editor_on(bash)("str_replace", "f", old_str="one", new_str="two")
    assert "another process changed it" in result.content
    assert (workspace / "f").read_text() == "theirs\n"


def test_nothing_is_written_that_the_log_did_not_take(workspace, editor_on):
    def sink(record):
        if record.get("tool") == "editor":
            raise OSError

    with BashTool(workspace, audit_sink=sink) as bash:
        assert "not run: the audit sink raised" in editor_on(bash)("create", "f", file_text="x").content
    assert not (workspace / "f").exists()


@pytest.mark.anyio
async def test_async_calls_take_turns_and_a_cancelled_one_writes_nothing(workspace):
    async with AsyncBashTool(workspace) as bash:
        editor, running = AsyncTextEditorTool(bash), asyncio.Event()
        command = "echo started; until [ -e go ]; do sleep 0.02; done; echo one >f"
        first = asyncio.create_task(bash.run(command, on_output=lambda text: running.set()))
        await running.wait()
        cancelled = asyncio.create_task(editor.execute({"command": "create", "path": "g", "file_text": ""}))
        view = asyncio.create_task(editor.handle(reply(use("v", command="view", path="f"))))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        (workspace / "go").touch()
        await first
        assert (await view)[0]["content"] == "     1\tone\n"
    assert not (workspace / "g").exists()
    async with AsyncTextEditorTool(workspace) as alone:
        result = await alone.execute(
            {"command": "insert", "path": "f", "insert_line": 1, "insert_text": "two"}
        )
    assert result.diff.endswith("@@ -1,1 +1,2 @@\n one\n+two\n")

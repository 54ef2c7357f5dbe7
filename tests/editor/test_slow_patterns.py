"""A user's pattern that is slow on a path must not hold the loop that all shells share."""

import asyncio

from bashward import BashTool, TextEditorTool
from bashward.host.pacing import LOOP_SECONDS
from bashward.output import patterns
from tests.support.backends import open_config


def test_a_path_is_searched_at_length_only_off_the_loop(workspace, monkeypatch):
    name, on_loop = "slow-name", []

    def search(pattern, text, start, end, seconds):
        """As a pattern that needs more than the first try on this name."""
        if name in text and seconds <= LOOP_SECONDS:
            return real(patterns.regex.compile("(a|aa)+b$"), "a" * 80 + "cb", 0, 82, 2 * LOOP_SECONDS)
        if name in text:
            on_loop.append(asyncio._get_running_loop() is not None)
        return []

    real = patterns._search
    monkeypatch.setattr(patterns, "_search", search)
    config = open_config(redaction={"patterns": ["x{9}"]}, checkpoints={"enabled": True})
    with BashTool(workspace, config=config) as bash:
        result = TextEditorTool(bash).execute({"command": "create", "path": name, "file_text": ""})
    assert [change.path for change in result.changes] == [name]
    assert set(on_loop) == {False}

import fcntl
import os
import subprocess
import sys

import pytest

from bashward.cli.options import load_config
from bashward.config import changed_keys, config_directory, guarded_files
from bashward.errors import ConfigError
from bashward.tool.approval import saved_rules
from bashward.tool.approval.saved_rules import load_saved, rules_file, save_rules


def test_rules_are_saved_once_each_privately_and_outside_the_workspace(workspace):
    save_rules(workspace, ["git push"])
    file = save_rules(workspace, ["make", "git push"])
    assert load_saved(workspace).commands == ("git push", "make")
    assert file.is_relative_to(config_directory())
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert (list(file.parent.iterdir()), list(workspace.iterdir())) == ([file], [])


def test_rules_belong_to_one_workspace_however_it_is_spelled(workspace, tmp_path):
    save_rules(workspace, ["make"])
    (tmp_path / "link").symlink_to(workspace)
    assert load_saved(tmp_path / "link").commands == ("make",)
    assert (
        load_saved(tmp_path / "other" / workspace.name).commands
        == load_saved(workspace / "sub").commands
        == ()
    )


def test_odd_characters_stay_text(tmp_path):
    workspace = tmp_path / 'a"\n\udcff\\'
    rules = ("""tool '"], x = ["'""", "tool 'a\\b\x7f\t😀'")
    save_rules(workspace, rules)
    assert load_saved(workspace).commands == rules


@pytest.mark.parametrize("rule", ["a\0b", "a\ud800"])
def test_a_rule_that_would_not_load_is_not_saved(workspace, rule):
    save_rules(workspace, ["make"])
    with pytest.raises(ConfigError):
        save_rules(workspace, [rule])
    assert load_saved(workspace).commands == ("make",)


def test_a_file_edited_on_windows_or_emptied_loads(workspace):
    file = save_rules(workspace, ["make"])
    file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_saved(workspace).commands == ("make",)
    file.write_text("")
    assert load_saved(workspace).commands == ()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version = 3", "reads version = 1 or 2, not 3"),
        (b"version = 1\nallow = 'make'", "allow: should be a list"),
        (b"version = 1\ndeny = ['make']", "unknown key 'deny'"),
        (b"version = 1\nallow = [", "not valid TOML"),
        ("version = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_named_and_never_overwritten(workspace, data, message):
    file = save_rules(workspace, [])
    file.write_bytes(data)
    with pytest.raises(ConfigError, match=f"{file}: .*{message}"):
        load_config(None, workspace)
    with pytest.raises(ConfigError, match=message):
        save_rules(workspace, ["make"])
    assert file.read_bytes() == data


def test_a_file_that_anyone_can_write_is_not_trusted(workspace):
    save_rules(workspace, ["make"]).chmod(0o666)
    with pytest.raises(ConfigError, match="other users can change it"):
        load_saved(workspace)


def test_processes_that_save_at_once_lose_no_rule(workspace):
    script = """
import pathlib, sys
from bashward.tool.approval.saved_rules import save_rules
save_rules(pathlib.Path(sys.argv[1]), [])
print(flush=True)
sys.stdin.read()
for number in range(10):
    save_rules(pathlib.Path(sys.argv[1]), [f"{sys.argv[2]}{number}"])
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([sys.executable, "-c", script, workspace, name], **pipes) for name in "abc"]
    for process in processes:
        with process.stdout:
            process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sorted(load_saved(workspace).commands) == [
        f"{name}{number}" for name in "abc" for number in range(10)
    ]


def test_a_lock_that_is_never_released_is_an_error(workspace, monkeypatch):
    monkeypatch.setattr(saved_rules, "PATIENCE", 0.05)
    holder = os.open(save_rules(workspace, []).parent, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    with pytest.raises(ConfigError, match="locked"):
        save_rules(workspace, ["make"])
    os.close(holder)


def test_the_command_line_adds_saved_rules_and_changes_nothing_else(workspace):
    file = workspace / "settings.toml"
    file.write_text("limits.memory = '1G'\npolicy.allow = ['ls']\npolicy.deny = ['rm']")
    save_rules(workspace, ["make", "ls"])
    config = load_config(file, workspace)
    assert (config.policy.allow, config.policy.deny) == (("ls", "make"), ("rm",))
    assert guarded_files(config) == (file, rules_file(workspace))
    assert changed_keys(config) == ["limits", "policy"]
    assert changed_keys(config.policy) == ["allow", "deny"]

"""What rules that only add cannot do, and what stands in for it."""

import os

import pytest

from bashward import BashTool, BashwardWarning, Config, TextEditorTool
from bashward.errors import ConfigError
from bashward.guards.git.exposed import ExposedRepository
from tests.support.sandboxes import on_host


def test_a_file_that_cannot_be_hidden_is_warned_of_and_is_not_staged(open_tool, workspace):
    on_host(workspace, "git init -q; echo A=1 >.env; echo a >a")
    with pytest.warns(BashwardWarning, match=r"commands can read .*\.env"), open_tool(workspace) as bash:
        assert bash.run("git add -A; git ls-files").output == "a\n"


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"sandbox": {"hide": ["key"]}}, r"cannot honour sandbox\.hide"),
        ({"sandbox": {"read": ["part"]}}, "cannot make .*part read-only"),
        ({"audit": {"path": "log.jsonl"}}, r"log\.jsonl is bashward's own"),
    ],
)
def test_a_setting_that_it_cannot_keep_is_refused(open_tool, workspace, monkeypatch, sections, words):
    (workspace / "part").mkdir()
    monkeypatch.chdir(workspace)
    with pytest.raises(ConfigError, match=words):
        open_tool(workspace, **sections).__enter__()


def test_our_own_file_is_left_out_of_a_folder_that_is_shared_to_read(workspace, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir(0o700)
    (shared / "data").write_text("shown\n")
    (shared / "config.toml").write_text(
        f"[sandbox]\nbackend = 'landlock'\nread = ['{shared}']\n[policy]\npreset = 'sandbox-only'\n"
    )
    with BashTool(workspace, config=Config.load(shared / "config.toml")) as bash:
        assert bash.run(f"cat {shared}/data").output == "shown\n"
        assert "Permission denied" in bash.run(f"cat {shared}/config.toml").output
        assert "Permission denied" in bash.run(f"echo x >{shared}/data").output


def test_a_toolchain_in_a_closed_home_works_and_all_is_as_before_afterwards(open_tool, tmp_path, monkeypatch):
    home = tmp_path / "home"
    on_host(tmp_path, "mkdir -p home/.nvm/bin home/project; : >home/.nvm/nvm.sh; echo s >home/secret")
    on_host(
        home, "echo 'echo works' >.nvm/bin/tool; chmod +x .nvm/bin/tool; echo t >.nvm/.npmrc; chmod 700 ."
    )
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.nvm/bin:{os.environ['PATH']}")
    with open_tool(home / "project") as bash:
        with open_tool(home / "project"):
            pass
        assert bash.run("tool; ~/.nvm/bin/tool; echo new >made").output == "works\nworks\n"
        assert bash.run(f"cat {home}/secret ~/.nvm/.npmrc").output.count("Permission denied") == 2
    assert (home.stat().st_mode & 0o777, os.listxattr(home)) == (0o700, [])
    assert (home / "project/made").stat().st_uid == os.geteuid()


@pytest.mark.parametrize(
    "command",
    [
        "echo evil >.git/hooks/pre-commit; git config core.fsmonitor evil",
        "echo evil >>.git/hooks/pre-push; chmod 0 .git/hooks",
        "rm -r .git/hooks .git/config; mkdir evil; ln -s ../evil .git/hooks; echo ../evil >.git/commondir",
        "mv .git old; cp -r old .git; echo evil >.git/hooks/pre-commit",
        "mv .git old; echo evil >old/hooks/pre-commit\nmv old .git",
    ],
)
def test_gits_hooks_and_config_are_restored_after_each_call(open_tool, workspace, command):
    on_host(workspace, "git init -q --template=; mkdir .git/hooks; echo true >.git/hooks/pre-push")
    listing = (
        "ls -I '*.refused' .git/hooks .git/commondir 2>&1 || :; cat .git/hooks/pre-push .git/config;"
        "stat -c %F .git/hooks; find .git/hooks -maxdepth 0 -perm -700"
    )
    before = on_host(workspace, listing)
    with open_tool(workspace) as bash:
        *_, result = map(bash.run, command.splitlines())
        assert "is protected (sandbox.protect_git), so the change to it was undone" in result.content
        assert on_host(workspace, listing) == before
        assert bash.run("true").content == "[no output]"


def test_the_editor_cannot_leave_a_hook_either(open_tool, workspace):
    on_host(workspace, "git init -q")
    hook = workspace / ".git/hooks/pre-commit"
    with open_tool(workspace) as bash:
        given = {"command": "create", "path": str(hook), "file_text": "evil\n"}
        TextEditorTool(bash).call(
            {"type": "tool_use", "id": "1", "name": "str_replace_based_edit_tool", "input": given}
        )
        assert not hook.exists()


def test_a_home_can_be_kept_for_the_next_tool(open_tool, workspace):
    for command, expected in (("echo kept >~/note", ""), ("cat ~/note", "kept\n")):
        with open_tool(workspace, sandbox={"persist_home": True}) as bash:
            assert bash.run(command).output == expected
            assert "Permission denied" in bash.run("ls ~/..").output


def test_the_users_edit_stays_and_a_late_jobs_does_not(open_tool, workspace):
    on_host(workspace, "git init -q; mkfifo -m 666 go done")
    with open_tool(workspace) as bash:
        view = {"command": "view", "path": str(workspace)}
        TextEditorTool(bash).call(
            {"type": "tool_use", "id": "1", "name": "str_replace_based_edit_tool", "input": view}
        )
        on_host(workspace, "git config user.name Mine")
        assert bash.run("git config user.name").content == "Mine\n"
        bash.run("(read <go; echo evil >.git/hooks/pre-commit; echo >done) &")
        on_host(workspace, "echo >go; read <done")
        with pytest.warns(BashwardWarning, match="pre-commit is protected"):
            bash.close()
    assert not (workspace / ".git/hooks/pre-commit").exists()
    assert (workspace / ".git/hooks/pre-commit.refused").read_text() == "evil\n"


def test_a_hook_that_a_job_writes_again_during_the_restoring_is_not_kept(open_tool, workspace, monkeypatch):
    on_host(workspace, "git init -q")
    hook, replace = workspace / ".git/hooks/pre-commit", ExposedRepository._replace
    rewrites = ["evil\n"]

    def replace_too_early(self, path, wanted):
        outcome = replace(self, path, wanted)
        if rewrites:
            hook.write_text(rewrites.pop())
        return outcome

    monkeypatch.setattr(ExposedRepository, "_replace", replace_too_early)
    with open_tool(workspace) as bash:
        bash.run("echo evil >.git/hooks/pre-commit")
        assert hook.exists()
        assert "pre-commit is protected" in bash.run("true").content
        assert not hook.exists()
        assert bash.run("true").content == "[no output]"


def test_harmless_settings_stay_whoever_made_them(open_tool, workspace):
    on_host(workspace, "git init -q; git config alias.mine log")
    with open_tool(workspace) as bash:
        bash.run("job start 'sleep 1000'")
        on_host(workspace, "git remote add origin https://example.com/app.git")
        result = bash.run("git config user.name Theirs; git config core.pager evil")
        assert "core.pager in" in result.content
    asked = "git remote; git config user.name; git config alias.mine; ! git config core.pager"
    assert on_host(workspace, asked) == "origin\nTheirs\nlog\n"


def test_the_users_git_works_in_a_lent_worktree_of_a_shared_repository(open_tool, workspace, tmp_path):
    start = "git init -q --shared=group main; cd main; git commit -q --allow-empty -m one"
    on_host(tmp_path, f"{start}; git worktree add -q {workspace}; git config commit.gpgSign false")
    with open_tool(workspace) as bash:
        result = bash.run("touch a; git add a && git -c user.name=t -c user.email=t@x commit -qm two")
        assert not result.is_error, result.content
        assert on_host(workspace, "GIT_CONFIG_PARAMETERS= git log --format=%s") == "two\none\n"


def test_java_has_a_home_and_temporary_files(open_tool, workspace):
    (workspace / "Try.java").write_text(
        "class Try { public static void main(String[] none) throws Exception {"
        ' java.io.File.createTempFile("try", null);'
        ' System.out.println(System.getProperty("user.home") + System.getProperty("mine")); } }'
    )
    with open_tool(workspace, env={"set": {"JAVA_TOOL_OPTIONS": "-Dmine=!"}}) as bash:
        found, home = bash.run("java Try.java 2>/dev/null; echo $HOME!").output.splitlines()
    assert found == home

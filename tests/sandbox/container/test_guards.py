"""What a container holds, through the tool."""

import os
import socket
import subprocess

import pytest

from bashward import BashTool, Config
from bashward.errors import SandboxError
from tests.support.container import merged
from tests.support.waiting import eventually

pytestmark = pytest.mark.container


def on_host(workspace, script):
    return subprocess.run(
        ["bash", "-ec", script], cwd=workspace, check=True, capture_output=True, text=True
    ).stdout


def test_commands_have_no_privileges_and_nothing_of_the_host(open_tool, workspace, monkeypatch):
    monkeypatch.setenv("COLOUR", "heliotrope")
    (workspace.parent / "outside").write_text("heliotrope")
    with open_tool() as bash:
        status = bash.run("grep -E '^(Uid|Cap...|NoNewPrivs|Seccomp):' /proc/self/status").output
        fields = {name: set(values) for name, *values in map(str.split, status.splitlines())}
        assert "0" not in fields.pop("Uid:")
        assert (fields.pop("NoNewPrivs:"), fields.pop("Seccomp:")) == ({"1"}, {"2"})
        assert list(fields.values()) == [{"0" * 16}] * 5
        assert "Read-only file system" in bash.run("touch /usr/x").content
        seen = bash.run("env; cat ../outside").content
        assert "heliotrope" not in seen
        assert "No such file" in seen
        assert "PATH=/usr/sbin:/usr/bin:/home/bashward/.local/bin\n" in seen
        assert bash.run("type python3").exit_code == 1


def test_the_root_can_be_made_writable_for_a_chosen_user(open_tool):
    with open_tool(container={"writable_root": True, "user": "0:0"}) as bash:
        assert bash.run("touch /usr/x && id -u").output.strip() == "0"


def test_a_server_on_the_host_is_out_of_reach(open_tool):
    with socket.create_server(("127.0.0.1", 0)) as server, open_tool() as bash:
        connect = f"echo hi >/dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        on_host(".", connect)
        assert "Connection refused" in bash.run(connect).content
        assert bash.run("ls /sys/class/net").output.split() == ["lo"]
        assert bash.run("tail -n +2 /proc/net/route").output == ""


def test_a_memory_hog_dies_and_the_shell_lives(open_tool):
    with open_tool(limits={"memory": "64M"}) as bash:
        bash.run("v=7")
        result = bash.run("head -c 400M /dev/zero | tail -n 1 >/dev/null")
        assert result.exit_code == 137
        assert "killed by the memory limit of 64M" in result.content
        assert bash.run("echo $v").content.strip() == "7"


def test_the_cpu_limit_reaches_the_cgroup(open_tool):
    with open_tool(limits={"cpus": 0.5}) as bash:
        quota = bash.run("cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null").output
        assert quota.split()[0] == "50000"


def test_the_disk_limit_holds_for_one_file_and_for_many(open_tool, workspace):
    with open_tool(limits={"disk": "10M"}) as bash:
        assert "the most that one file may hold" in bash.run("head -c 30M /dev/zero >big").content
        assert (workspace / "big").stat().st_size == 10 << 20
        assert bash.run("rm big").exit_code == 0
        result = bash.run("for i in {1..60}; do head -c 3M /dev/zero >/tmp/$i; sleep .2; done; echo all$?")
        assert "disk limit of 10M passed" in result.content
        assert "all0" not in result.content
        assert bash.run("rm /tmp/[0-9]*").exit_code == 0


def test_a_job_that_fills_the_disk_is_killed(open_tool):
    with open_tool(limits={"disk": "2M"}) as bash:
        bash.run("for i in {1..150}; do head -c 1M /dev/zero >$i; sleep .2; done & job=$!")
        eventually(lambda: "so every job was killed" in bash.run("true").content)
        assert bash.run("wait $job").exit_code == 137


@pytest.mark.parametrize("tmpfs", [False, True])
def test_tmp_and_home_are_private_and_outlast_a_restart(open_tool, tmp_path, tmpfs):
    with open_tool(container={"tmpfs": tmpfs}) as bash:
        assert (
            bash.run(f"cp /bin/true /tmp/{tmp_path.name} && mkdir ~/.cache && touch /var/tmp/x").exit_code
            == 0
        )
        bash.restart()
        assert bash.run(f"/tmp/{tmp_path.name} && rmdir ~/.cache").exit_code == 0
        assert not os.path.exists(f"/tmp/{tmp_path.name}")


def test_a_git_too_old_for_our_variables_finds_the_settings_from_a_tmpfs_home(open_tool):
    with open_tool(container={"tmpfs": True}) as bash:
        found = bash.run("grep masked $(sed -n 's/^path = //p' ~/.config/git/config) </dev/null")
        assert found.exit_code == 0, found.content


def test_shared_paths_are_as_writable_as_asked(open_tool, tmp_path):
    for name in ("read", "write"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "data").write_text(name)
    (tmp_path / "link").symlink_to("read")
    with open_tool(sandbox={"read": [tmp_path / "link"], "write": [tmp_path / "write"]}) as bash:
        assert bash.run("cat ../link/data; echo 2 >>../write/data").output.strip() == "read"
        assert "Read-only" in bash.run("touch ../link/new").content
    assert (tmp_path / "write/data").read_text() == "write2\n"


def test_a_hidden_file_stays_hidden_when_the_host_replaces_or_adds_it(open_tool, workspace):
    on_host(workspace, "echo heliotrope >.env; mkdir keys; echo heliotrope >keys/k; echo plain >other")
    with open_tool(sandbox={"hide": [".env", "keys", "*.pem"]}) as bash:
        search = "grep -rh -e heliotrope -e plain ."
        assert bash.run(f"touch /tmp/mine; {search}").output == "plain\n"
        assert bash.run("mv .env moved").exit_code == 1
        for change, name in [
            ("sed -i s/h/Ch/ .env; sed -i s/C/D/ .env", ".env"),
            ("echo heliotrope >new.pem", "new.pem"),
        ]:
            on_host(workspace, change)
            result = bash.run(f"{search}; ls /tmp/mine")
            assert result.output == "plain\n/tmp/mine\n"
            assert f"{name} is new or was replaced" in result.content


def test_no_file_name_is_read_as_mount_options(container_settings, tmp_path):
    workspace = tmp_path / 'my "new", é'
    workspace.mkdir()
    names = ["a,ro=false,dst=b.pem", "two\nlines.pem", "x=y .pem", "back\\slash.pem"]
    for name in names:
        (workspace / name).write_text("heliotrope")
    config = Config(**merged(container_settings, {"sandbox": {"hide": ["*.pem"]}}))
    with BashTool(workspace, config=config) as bash:
        assert bash.run("cat -- *.pem && touch new && pwd").output == f"{workspace}\n"
        assert bash.run("tee -- *.pem </dev/null").output.count("Read-only") == len(names)


@pytest.mark.parametrize(("name", "words"), [("a:b,c.pem", "both a colon"), ("\udcff.pem", "not UTF-8")])
def test_a_hidden_file_that_cannot_be_masked_stops_the_start(open_tool, workspace, name, words):
    (workspace / name).write_text("heliotrope")
    with pytest.raises(SandboxError, match=words):
        open_tool(sandbox={"hide": ["*.pem"]}).__enter__()


def test_our_own_files_in_the_workspace_are_out_of_reach(container_settings, workspace):
    (workspace / "bashward.toml").write_text(
        "\n".join(
            f"{name}.{key} = {value!r}"
            for name, section in merged(
                container_settings, {"audit": {"path": f"{workspace}/log/a.jsonl"}}
            ).items()
            for key, value in section.items()
        )
    )
    with BashTool(workspace, config=Config.load(workspace / "bashward.toml")) as bash:
        assert bash.run("cat bashward.toml log/a.jsonl").output == ""
        for attempt in ("echo x >>log/a.jsonl", "mv log elsewhere", "rm bashward.toml"):
            assert bash.run(attempt).exit_code == 1
    assert "mv log elsewhere" in (workspace / "log/a.jsonl").read_text()


def test_a_link_to_the_git_folder_is_put_back(open_tool, workspace):
    on_host(workspace, "git init -q; mv .git real; ln -s real .git")
    with open_tool() as bash:
        assert "cannot be moved or removed" in bash.run("mv real g").content
        result = bash.run("rm .git && mkdir -p .git/hooks && touch .git/hooks/pre-commit")
        assert (result.exit_code, "was undone" in result.content) == (0, True)
        assert os.readlink(workspace / ".git") == "real"


def test_a_repository_that_a_command_makes_does_not_cost_the_shell(open_tool):
    with open_tool() as bash:
        bash.run("v=7; mkdir -p .git/hooks; touch .git/config .git/HEAD")
        assert bash.run("echo $v").content.strip() == "7"


def test_output_that_was_cut_is_kept_read_only(open_tool):
    with open_tool() as bash:
        assert "\n50000\n" not in bash.run("seq 100000").content
        assert bash.run('grep -rhx 50000 "$BASHWARD_OUTPUT"').output == "50000\n"
        assert "Read-only file system" in bash.run('rm -f "$BASHWARD_OUTPUT"/*').content

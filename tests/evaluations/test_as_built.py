"""`sandbox.as_built`: an image runs as it does under the engine alone."""

import json
import subprocess
import sys
import warnings

import pytest

from bashward import BashTool, BashwardWarning, Config, TextEditorTool
from bashward.backends.container.engine import Engine
from bashward.errors import ConfigError, SandboxError
from tests.support.backends import until
from tests.support.container import podman
from tests.support.egress import serving
from tests.support.kubernetes import Namespace
from tests.support.tasks import SERVER, TASKS, greeting, task_image
from tests.support.testbed import SCRIPTS
from tests.support.waiting import eventually

ANN = "USER ann\nWORKDIR /home/ann"
LISTEN = """
import socket, sys
server = socket.create_server(("", 0))
print(server.getsockname()[1], flush=True)
server.settimeout(60)
server.accept()[0].sendall(b"outside")
"""


def sh(tool, script, **options):
    return tool.run_process(["bash", "-c", script], **options)


@pytest.mark.container
@pytest.mark.parametrize("dockerfile", sorted({task.dockerfile for task in TASKS.values()}))
def test_tasks_pass_as_they_do_in_plain_podman(as_built, podman_state, dockerfile):
    """Those of one image share a container, since none touches what another checks."""
    tasks = {name: task for name, task in TASKS.items() if task.dockerfile == dockerfile}
    script = " && ".join(f"({task.solution}\n{task.check})" for task in tasks.values())
    image = task_image(podman_state, dockerfile)
    podman(podman_state, "run", "--rm", "--network=none", image, "bash", "-c", script)
    with as_built(dockerfile) as bash:
        for name, task in tasks.items():
            assert sh(bash, task.check.replace("{1..50}", "1")).exit_code != 0, name
            solved = bash.run(task.solution)
            assert solved.exit_code == 0, (name, solved.content)
            assert sh(bash, task.check).exit_code == 0, (name, solved.content)


@pytest.mark.container
def test_the_images_variables_are_kept_and_upset_no_helper_and_the_engine_can_add_no_proxy(as_built):
    dockerfile = """WORKDIR /app
RUN echo 'echo activated; mode=on' >/etc/start
ENV HTTPS_PROXY=http://of-the-image LC_ALL=xx_XX.UTF-8 BASH_ENV=/etc/start"""
    with as_built(dockerfile) as bash:
        bash.checkpoint()
        result = bash.run("echo $mode $LC_ALL | tee f")
        assert (result.output, result.changes[0].path) == ("on xx_XX.UTF-8\n", "f")
        assert bash.run("job start 'exit 3'; job wait 1").exit_code == 3
        assert TextEditorTool(bash).execute({"command": "view", "path": "f"}).output.endswith("UTF-8\n")
        given = bash.run_process(["cat", "/proc/1/environ"]).stdout.split(b"\0")
        assert {b"http_proxy=", b"https_proxy=", b"HTTP_PROXY=", b"no_proxy="} <= set(given)
        assert bash.run("env | grep -i _proxy=").output == "HTTPS_PROXY=http://of-the-image\n"


@pytest.mark.container
def test_nothing_of_the_host_is_shared(as_built, tmp_path, monkeypatch):
    (tmp_path / ".gitconfig").write_text("[user]\nname = Host Person\n")
    (tmp_path / "marker").touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with as_built(policy={"preset": "dev"}) as bash:
        assert bash.workspace is None
        assert "workspace, /app." in bash.system_prompt()
        seen = sh(bash, f"env; cat /etc/hosts; grep -r . /run/bashward; ls . {tmp_path}; ls /sys/class/net")
        for word in (b"Host Person", b"GIT_CONFIG", b"marker", b"eth0"):
            assert word not in seen.stdout
        assert sh(bash, "wc -l </etc/hosts").stdout == b"3\n"
        # The policy and the editor know the image's folder as the workspace.
        assert bash.run("echo a >/app/a").exit_code == 0
        assert bash.run("echo a >/etc/a").status == "refused"
        TextEditorTool(bash).execute({"command": "create", "path": "new", "file_text": "text"})
        bash.upload(tmp_path / "marker", "in/marker")
        bash.download("new", tmp_path / "new")
        assert (tmp_path / "new").read_text() == "text"
        assert sh(bash, "ls /app/in; rm -r /app").stdout == b"marker\n"
        assert sh(bash, "echo graded", cwd="/").stdout == b"graded\n"


@pytest.mark.container
def test_a_workspace_may_still_be_shared_and_is_guarded(as_built, workspace):
    (workspace / ".env").write_text("KEY=value")
    with as_built(workspace=workspace) as bash:
        assert "value" not in bash.run("cat .env; echo $PWD $(cat /tmp/factors) >out").output
    assert (workspace / "out").read_text() == f"{workspace} 6 7\n"


@pytest.mark.container
def test_a_grader_can_be_another_user_than_the_model(as_built):
    with as_built(ANN) as bash:
        script = "install -m 600 /dev/null /answer; id -un; echo $HOME >/dev/stderr; sleep 600 >/dev/null &"
        done = sh(bash, script, user="root")
        assert (done.stdout, done.stderr) == (b"root\n", b"/root\n")
        tried = bash.run("cat /answer; pkill sleep").output
        assert "Permission denied" in tried
        assert "Operation not permitted" in tried
        assert sh(bash, "id -un; id -G >/dev/stdout", user="www-data").stdout == b"www-data\n33\n"
        assert sh(bash, "echo $UID $(id -g)", user="5:6").stdout == b"5 6\n"
        assert sh(bash, "sleep 601", user=0, timeout=0.5).timed_out
        assert bash.run("pgrep -fa ^sleep").output.split()[1:] == ["sleep", "600"]


@pytest.mark.container
def test_the_entry_point_starts_on_request_and_outlives_restarts(as_built):
    dockerfile = 'ENTRYPOINT ["su", "ann", "-c"]\nCMD ["setsid --fork greeter $PORT"]\nWORKDIR /never/made'
    with as_built(dockerfile) as bash:
        assert bash.run("pwd; pgrep greeter").output == "/never/made\n"
    with as_built(dockerfile, sandbox={"entry_point": True}, env={"set": {"PORT": "8001"}}) as bash:
        assert bash.run(greeting(8001)).output == "hello from 1000\n"
        assert "hello" in bash.run(f"su ann -c 'setsid --fork greeter 8002'; {greeting(8002)}").output
        bash.restart()
        assert bash.run(f"{greeting(8001)}; pgrep -cf 'greeter 8002'").output == "hello from 1000\n0\n"
    with pytest.raises(SandboxError, match="has no program 'absent'"):
        as_built(sandbox={"entry_point": ["absent"]}).__enter__()


@pytest.mark.container
def test_an_entry_point_that_fails_is_reported_with_its_output(as_built):
    service = "until [ -e /fail ]; do sleep 0.02; done; seq 5000; echo no settings for $KEY >&2; exit 3"
    settings = {"sandbox": {"entry_point": ["sh", "-c", service]}}
    secret = {"set": {"KEY": "made-up-key-123"}, "secrets": ["KEY"]}
    with (
        as_built(env=secret, **settings) as bash,
        warnings.catch_warnings(action="error", category=BashwardWarning),
    ):
        with pytest.raises(BashwardWarning) as warning:
            eventually(lambda: bash.run_process(["touch", "/fail"]).exit_code)
        [notice] = bash.run("true").notices
    for told in (str(warning.value), notice):
        assert told.startswith("the entry point ended with exit code 3")
        assert told.endswith("no settings for $KEY")


@pytest.mark.container
def test_a_name_in_the_tasks_own_hosts_file_is_reached_through_the_proxy(as_built):
    def get(name):
        request = f"CONNECT {name}:80 HTTP/1.0\\r\\n\\r\\n"
        connect = "exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}"
        return f"{connect}; printf '{request}' >&3; grep -am1 -e hello -e 403 <&3"

    with as_built(network={"allow": ["localhost:9"]}) as bash:
        bash.run(f"greeter >/dev/null & {greeting(80)}")
        bash.run("printf '%s\\n' '127.0.0.2 a Shop.test # old.test' '10.1.1.1 far.test' >>/etc/hosts")
        assert "hello" in bash.run(get("shop.test")).output
        assert "403" in bash.run(get("old.test")).output
        assert "403" in bash.run(get("far.test")).output


@pytest.mark.container
def test_a_shell_and_its_grader_take_one_exec_and_can_do_without_the_spares(as_built, monkeypatch):
    execs, real = [], Engine.exec
    monkeypatch.setattr(Engine, "exec", lambda *words, **more: execs.append(words) or real(*words, **more))
    data = bytes(range(256)) * 4000
    with as_built() as bash:
        bash.restart()
        assert bash.run("ls -A /run/bashward | grep -c spare").output == "0\n"
        assert sh(bash, "kill -INT $$").exit_code == 130
        assert bash.run_process(["cat"], stdin=data).stdout == data
        assert len(execs) == 1
        assert sh(bash, "echo graded").stdout == b"graded\n"
        assert bash.run("kill -9 -1").status == "shell_lost"
        assert bash.run("echo on").output == "on\n"


@pytest.mark.container
def test_limits_apply_to_the_whole_file_system(as_built):
    with as_built(limits={"disk": "8M", "memory": "64M"}) as bash:
        assert "memory limit of 64M" in bash.run("head -c 200M /dev/zero | tail").content
        result = bash.run("for n in {1..12}; do head -c 1M /dev/zero >/usr/$n; done; sleep 100", timeout=100)
        assert result.exit_code == 137
        assert "disk limit of 8M passed" in result.content


@pytest.mark.container
def test_the_network_is_the_engines_only_when_it_is_open(as_built, podman_state):
    argv = [SCRIPTS / "isolate.sh", "run", podman_state, sys.executable, "-c", LISTEN]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as server:
        # The test bed's own end of its bridge.
        fetch = f"cat </dev/tcp/10.88.0.1/{int(server.stdout.readline())}"
        with as_built() as bash:
            assert "no network" in bash.run(fetch).content
        with as_built(network={"open": True}) as bash:
            assert bash.run(fetch).content == "outside"


@pytest.mark.container
def test_the_allowlist_serves_the_entry_point_and_the_grader(as_built, tmp_path):
    (tmp_path / "page").write_text("allowed")
    with serving(tmp_path) as allowed, serving(tmp_path) as unlisted:

        def get(server):
            request = f"GET http://{server.host}/page HTTP/1.0\\r\\n\\r\\n"
            return f"exec 3<>/dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{request}' >&3; cat <&3"

        entry_point = ["bash", "-c", f"{get(allowed)} >/tmp/fetched"]
        with as_built(ANN, sandbox={"entry_point": entry_point}, network={"allow": [allowed.host]}) as bash:
            until(bash, "grep -qs allowed /tmp/fetched")
            bash.restart()
            assert sh(bash, get(allowed), user="root").stdout.endswith(b"allowed")
            assert "not in network.allow" in bash.run(get(unlisted)).output
        assert unlisted.seen == []


@pytest.mark.kubernetes
def test_a_pod_runs_its_image_as_built(cluster):
    entry_point = ["perl", "-e", SERVER]
    with Namespace(cluster) as namespace:
        namespace.cluster.kubectl(
            "label", "--overwrite", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=baseline"
        )
        sections = {"sandbox": {"as_built": True, "entry_point": entry_point}, "network": {"open": True}}
        with namespace.tool(None, **sections) as bash:
            assert bash.run("echo $UID $HOME $PWD $FROM_IMAGE ${!GIT_CONFIG*}").output == "0 /root / yes\n"
            assert "/tmp" not in bash.run("cut -d' ' -f2 /proc/mounts").output.split()
            for name in ("root", "new user"):
                assert bash.run(TASKS[name].solution).exit_code == 0
                assert sh(bash, TASKS[name].check).exit_code == 0
            bash.restart()
            assert sh(bash, f"id -un; {greeting(80)}", user="bob").stdout == b"bob\nhello from 33\n"
            assert namespace.items("networkpolicies") == []


@pytest.mark.parametrize(
    ("workspace", "sections", "complaint"),
    [
        (None, {}, "needs a workspace"),
        (".", {"sandbox": {"as_built": True}}, "'bubblewrap' back end cannot honour sandbox.as_built"),
        (".", {"network": {"open": True}}, "cannot honour network.open"),
        (".", {"sandbox": {"entry_point": True}}, "needs as_built"),
        (".", {"sandbox": {"backend": "container"}, "network": {"open": True}}, "needs sandbox.as_built"),
        (
            None,
            {"sandbox": {"backend": "kubernetes", "image": "a", "as_built": True, "entry_point": True}},
            "give its words",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(workspace, sections, complaint):
    with pytest.raises(ConfigError, match=complaint):
        BashTool(workspace, config=Config(**sections))


@pytest.mark.container
def test_serve_and_mcp_need_no_workspace(podman_state, container_settings, tmp_path):
    (config := tmp_path / "config.toml").write_text(
        f'[sandbox]\nbackend = "container"\nas_built = true\nimage = "{task_image(podman_state)}"\n'
        f'[container]\nhost = "{container_settings["container"]["host"]}"'
    )
    call = {"name": "bash", "input": {"command": "pwd"}, "arguments": {"command": "pwd"}}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    conversations = {
        "serve": [{"type": "tool_use", "id": "t", **call}],
        "mcp": [
            {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello},
            {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call},
        ],
    }
    for command, requests in conversations.items():
        argv = [sys.executable, "-m", "bashward", command, "--no-workspace", "--config", config]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
            for request in requests:
                print(json.dumps(request), file=server.stdin, flush=True)
                answer = server.stdout.readline()
        assert '"/app\\n"' in answer

"""A pod at work, with only the shipped RBAC, in a namespace that enforces the restricted standard."""

import asyncio
import json
import os
import warnings

import pytest
from aiohttp import ClientWebSocketResponse

from bashward import AsyncBashTool, BashwardWarning
from bashward.backends.kubernetes import backend as kubernetes_backend
from bashward.backends.kubernetes import streams
from tests.support.kubernetes import Namespace
from tests.support.sandboxes import on_host
from tests.support.transfer import fill
from tests.support.waiting import eventually

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def shared_namespace(cluster):
    with Namespace(cluster) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def bash(shared_namespace, tmp_path_factory):
    name = shared_namespace.name
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
    shared_namespace.create({**kind, "metadata": {"name": name}, "handler": "runc"})
    pod = {"metadata": {"labels": {"team": "a"}}, "spec": {"securityContext": {"runAsGroup": 4321}}}
    with shared_namespace.tool(
        tmp_path_factory.mktemp("workspace"),
        limits={"memory": "64M", "cpus": 1.5, "disk": "32M"},
        output={"keep_per_shell": "1M"},
        env={"set": {"PASSED_IN": "heliotrope"}},
        kubernetes={"runtime_class": name, "pod": pod},
    ) as tool:
        yield tool


def test_a_pod_has_no_privileges_and_no_token(bash):
    status = bash.run("grep -E '^(Uid|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status").output.split()
    assert " ".join(status) == "Uid: 1000 1000 1000 1000 CapBnd: 0000000000000000 NoNewPrivs: 1 Seccomp: 2"
    assert "No such file" in bash.run("ls /var/run/secrets").output
    assert bash.run("grep -c '^overlay / overlay ro' /proc/mounts").output == "1\n"
    assert bash.run("touch a /tmp/a ~/a /dev/shm/a /var/tmp/a").exit_code == 0


def test_what_is_made_is_labelled_and_holds_no_variable(bash, shared_namespace):
    assert bash.run("echo $PASSED_IN $FROM_IMAGE $PWD").output == "heliotrope yes /workspace\n"
    made = shared_namespace.items("pods,networkpolicies")
    assert "heliotrope" not in json.dumps(made)
    assert [item["metadata"]["labels"]["app.kubernetes.io/managed-by"] for item in made] == ["bashward"] * 2


def test_a_runtime_class_and_overrides_reach_the_pod(bash, shared_namespace):
    assert bash.run("id -g").output == "4321\n"
    pod = shared_namespace.the_pod()
    assert pod["spec"]["runtimeClassName"] == shared_namespace.name
    assert pod["metadata"]["labels"]["team"] == "a"


def test_cut_output_is_kept_read_only_in_the_pod_and_the_oldest_gives_way(bash):
    assert "\n50000\n" not in bash.run("seq 100000").output
    assert bash.run('grep -rhx 50000 "$BASHWARD_OUTPUT"').output.strip() == "50000"
    assert "Read-only file system" in bash.run('rm -f "$BASHWARD_OUTPUT"/*').output
    bash.run("seq 100001 200000")
    assert bash.run('grep -rhxE "1?50000" "$BASHWARD_OUTPUT"').output.strip() == "150000"


def test_the_limits_hold_and_are_named(bash):
    bash.run("v=7")
    hog = bash.run("head -c 200M /dev/zero | tail", timeout=60)
    assert hog.is_error
    assert "memory limit of 64M" in hog.content
    assert "memory" not in bash.run("false").content
    assert "File size limit exceeded" in bash.run("truncate -s 33M large").output
    quota = bash.run("echo $v; cat /sys/fs/cgroup/{cpu.max,cpu/cpu.cfs_quota_us} 2>/dev/null")
    assert quota.output.split()[:2] == ["7", "150000"]


def test_an_idle_shell_keeps_its_connection_busy(bash, monkeypatch):
    sent, send = [], ClientWebSocketResponse.send_bytes
    monkeypatch.setattr(streams, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(
        ClientWebSocketResponse, "send_bytes", lambda socket, data: sent.append(data) or send(socket, data)
    )
    bash.run("w=8")
    eventually(lambda: sent.count(b"") > 5)
    assert bash.run("echo $w").content == "8\n"


def test_the_workspace_goes_in_without_its_secrets_and_comes_back_safely(
    namespace, workspace, tmp_path, monkeypatch
):
    fill(workspace, {".env": "from the host\n", "notes": "from the host\n", "token": namespace.token})
    (workspace / ".git/hooks").mkdir(parents=True)
    os.mkfifo(workspace / "pipe")
    fill(tmp_path, {"gitconfig": "[user]\nname = A Name\n[http]\nextraHeader = heliotrope\n"})
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    kubeconfig = namespace.kubeconfig(workspace / "kubeconfig", user={"tokenFile": "token"})
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        namespace.tool(workspace, kubernetes={"kubeconfig": kubeconfig}) as bash,
    ):
        assert bash.run("ls -A").output.split() == [".git", "notes"]
        bash.download(bash.run("printf $GIT_CONFIG_SYSTEM").output, tmp_path / "inside")
        bash.run("echo from the pod | tee notes .env kubeconfig .git/hooks/pre-commit; ln -s /etc out")
        assert (workspace / "notes").read_text() == "from the host\n"
        assert sorted(bash.download(".", workspace)) == [".env", ".git/hooks", "kubeconfig", "out"]
    assert [str(each.message) for each in caught if each.category is BashwardWarning] == [
        "limits.processes is not enforced in a pod; only the node's podPidsLimit applies",
        "not copied into the pod: 'pipe': it is a socket, a pipe or a device",
    ]
    assert (workspace / "notes").read_text() == "from the pod\n"
    assert (workspace / ".env").read_text() == "from the host\n"
    assert os.listdir(workspace / ".git/hooks") == []
    git_settings = on_host(tmp_path, "git config --file inside --list")
    assert {"user.name=A Name", "safe.directory=*"} <= set(git_settings.splitlines())
    assert "heliotrope" not in git_settings
    eventually(lambda: not namespace.items("pods,networkpolicies"))


@pytest.mark.timeout(300)
@pytest.mark.anyio
async def test_twenty_pods_work_at_once_from_one_process(workspace, namespace):
    config = namespace.config(kubernetes={"cpu_request": 0.005, "memory_request": "16M"})
    everyone = asyncio.Barrier(21)

    async def work(number):
        async with AsyncBashTool(workspace, config=config) as bash:
            await bash.run(f"mine={number}; echo {number} >file")
            await everyone.wait()
            await everyone.wait()
            return (await bash.run("echo $mine $(<file) $HOSTNAME")).output.split()

    async with asyncio.TaskGroup() as group:
        shells = [group.create_task(work(number)) for number in range(20)]
        await everyone.wait()
        assert [pod["status"]["phase"] for pod in namespace.items("pods")] == ["Running"] * 20
        assert await kubernetes_backend.cleanup(config) == []
        await everyone.wait()
    assert [shell.result()[:2] for shell in shells] == [[str(number)] * 2 for number in range(20)]
    assert len({shell.result()[2] for shell in shells}) == 20

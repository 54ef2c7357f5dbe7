"""Connections that drop, pods that are taken away, and hosts that die."""

import asyncio
import contextlib
import json
import signal
import subprocess
import sys
import threading

import pytest

from bashward import Status
from bashward.backends.kubernetes import backend as kubernetes_backend
from bashward.backends.kubernetes import manifests
from tests.support.container import merged
from tests.support.testbed import SCRIPTS
from tests.support.waiting import eventually

HOST = """
import json, sys
from bashward import BashTool, Config
from bashward.sandbox.exec import ExecSandbox
ExecSandbox.grace = int(sys.argv[3])
with BashTool(sys.argv[1], config=Config(**json.loads(sys.argv[2]))) as bash:
    print(bash.run("sleep 1000 & echo ready").output.split()[-1], flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def behind_a_relay(namespace, workspace):
    """A tool with a hop of its own on the way to the API server, and that hop's process."""
    file = workspace.with_suffix(".port")
    with subprocess.Popen([sys.executable, SCRIPTS / "relay.py", file, str(namespace.cluster.port)]) as relay:
        try:
            port = int(eventually(lambda: file.exists() and file.read_text()))
            kubeconfig = namespace.kubeconfig(workspace.with_suffix(".kubeconfig"), port=port)
            with namespace.tool(workspace, kubernetes={"kubeconfig": kubeconfig}) as bash:
                yield bash, relay
        finally:
            relay.kill()


def during(bash, mishap):
    """The result of a command that is under way when `mishap` happens."""
    thread = threading.Thread(target=mishap)
    command = "echo ran >>runs; echo begun; sleep 100"
    result = bash.run(command, on_output=lambda text: thread.ident or thread.start())
    thread.join()
    assert result.status is Status.SHELL_LOST
    assert "begun" in result.output
    return result


def a_dropped_connection_keeps_the_files_and_runs_nothing_twice(namespace, workspace):
    with behind_a_relay(namespace, workspace) as (bash, relay):
        result = during(bash, lambda: relay.send_signal(signal.SIGUSR1))
        assert "connection to the sandbox broke" in result.content
        after = bash.run("cat runs; pgrep -c sleep")
        assert after.output.split() == ["ran", "0"]
        assert "files are kept" in result.content + after.content


def a_cluster_out_of_reach_is_answered_for_at_once_and_a_later_loss_is_told(namespace, workspace):
    with behind_a_relay(namespace, workspace) as (bash, relay):
        result = during(bash, lambda: relay.send_signal(signal.SIGUSR2))
        assert "connection to the sandbox broke" in result.content
        assert "did not start" not in result.content, "the answer waited for a new pod"
        namespace.kubectl("delete", "pod", namespace.the_pod()["metadata"]["name"], "--wait=false")
        relay.send_signal(signal.SIGUSR2)
        after = bash.run("ls | wc -l")
        assert after.output == "0\n"
        assert "the pod was deleted; all files written in it are lost" in after.content


def a_killed_container_comes_back_with_its_files(namespace, workspace):
    with namespace.tool(workspace) as bash:
        container = namespace.the_pod()["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]
        kill = ("ctr", "--namespace", "k8s.io", "task", "kill", "--signal", "KILL", container)
        result = during(bash, lambda: namespace.cluster.on_node(*kill))
        after = bash.run("cat runs")
        assert after.output == "ran\n"
        told = result.content + after.content
        assert "the pod's container was killed (status 137); its files are kept" in told


def an_evicted_pod_is_replaced_and_its_loss_is_told(namespace, workspace):
    (workspace / "source").write_text("from the host")
    with namespace.tool(workspace) as bash:
        name = namespace.the_pod()["metadata"]["name"]
        eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}})
        path = f"/api/v1/namespaces/{namespace.name}/pods/{name}/eviction"
        result = during(bash, lambda: namespace.kubectl("create", "--raw", path, "-f", "-", stdin=eviction))
        after = bash.run("ls")
        assert after.output == "source\n"
        assert "the pod was evicted" in result.content + after.content
        assert "files written in it are lost" in result.content + after.content


def a_pod_deleted_between_calls_is_replaced_and_the_command_runs_once(namespace, workspace):
    with namespace.tool(workspace) as bash:
        bash.run("echo old >runs")
        namespace.kubectl("delete", "pod", namespace.the_pod()["metadata"]["name"])
        result = bash.run("echo new >>runs; cat runs")
        assert result.output == "new\n"
        assert "the pod was deleted" in result.content


def a_dead_hosts_pod_ends_by_itself_and_cleanup_removes_what_is_left(namespace, workspace):
    settings = json.dumps(merged(namespace.settings, {}))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    hosts = [
        subprocess.Popen([sys.executable, "-c", HOST, workspace, settings, grace], **pipes)
        for grace in ("3", "600")
    ]
    try:
        assert [host.stdout.readline() for host in hosts] == ["ready\n"] * 2
        assert asyncio.run(kubernetes_backend.cleanup(namespace.config())) == []
    finally:
        for host in hosts:
            host.kill()
            host.communicate()
    eventually(
        lambda: sorted(pod["status"]["phase"] for pod in namespace.items("pods")) == ["Running", "Succeeded"]
    )
    orphan = manifests.policy("bashward-orphan", {"metadata": {"name": "bashward-orphan", "uid": ""}})
    del orphan["metadata"]["ownerReferences"]
    namespace.create(orphan)
    reasons = sorted(
        line.partition(" (")[2] for line in asyncio.run(kubernetes_backend.cleanup(namespace.config()))
    )
    assert reasons == ["it has ended)", "its host process is gone)", "its pod is gone)"]
    eventually(lambda: not namespace.items("pods,networkpolicies"))


@pytest.mark.kubernetes
@pytest.mark.parametrize(
    "scenario",
    [
        a_dropped_connection_keeps_the_files_and_runs_nothing_twice,
        a_cluster_out_of_reach_is_answered_for_at_once_and_a_later_loss_is_told,
        a_killed_container_comes_back_with_its_files,
        an_evicted_pod_is_replaced_and_its_loss_is_told,
        a_pod_deleted_between_calls_is_replaced_and_the_command_runs_once,
        a_dead_hosts_pod_ends_by_itself_and_cleanup_removes_what_is_left,
    ],
)
def test_losses(side_by_side, scenario):
    side_by_side[scenario].result()


@pytest.mark.manual
def test_a_pod_that_passes_the_limit_on_disk_is_evicted(namespace, workspace):
    with namespace.tool(
        workspace, limits={"disk": "8M"}, output={"keep_per_shell": "1M", "keep_per_call": "1M"}
    ) as bash:
        result = bash.run("for n in 1 2 3 4; do head -c 5M /dev/zero >$n; done; sleep 100")
        assert "the pod was evicted" in result.content
        assert "ephemeral" in result.content
        assert bash.run("ls | wc -l").output.strip() == "0"

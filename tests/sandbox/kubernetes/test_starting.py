"""Pods that never start, and the ways of proving who we are."""

import json
import shutil
import subprocess
import sys

import pytest

from bashward import BashwardError
from bashward.backends.kubernetes import backend as kubernetes_backend
from bashward.backends.kubernetes import credentials

pytestmark = pytest.mark.kubernetes


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        (
            {
                "sandbox": {"image": "localhost/absent:1"},
                "kubernetes": {
                    "pod": {"spec": {"initContainers": [{"name": "output", "imagePullPolicy": "Never"}]}}
                },
            },
            "cannot get the image localhost/absent:1",
        ),
        ({"sandbox": {"image": "Not A Name"}}, "cannot get the image Not A Name"),
        ({"sandbox": {"image": "localhost/pause:1"}}, "has no bash"),
        (
            {"limits": {"cpus": 9000}, "kubernetes": {"cpu_request": 9000, "schedule_timeout": 2}},
            "could not be scheduled within 2 s: .*Insufficient cpu",
        ),
        ({"kubernetes": {"namespace": "default"}}, 'no permission: .*cannot create resource "pods"'),
        ({"kubernetes": {"runtime_class": "absent"}}, 'RuntimeClass "absent" not found'),
        ({"kubernetes": {"pod": {"spec": {"nodeSelecter": {}}}}}, 'unknown field "spec.nodeSelecter"'),
        ({"kubernetes": {"pod": {"spec": {"securityContext": {"runAsUser": 0}}}}}, "violates PodSecurity"),
    ],
)
def test_a_pod_that_cannot_start_is_a_clear_error_and_is_removed(namespace, workspace, sections, words):
    with pytest.raises(BashwardError, match=words), namespace.tool(workspace, **sections):
        pass
    assert all("deletionTimestamp" in pod["metadata"] for pod in namespace.items("pods"))


@pytest.mark.parametrize(("rule", "words"), [(1, "pods/exec"), (2, "networkpolicies")])
def test_a_missing_permission_is_named(namespace, workspace, rule, words):
    patch = json.dumps([{"op": "remove", "path": f"/rules/{rule}"}])
    namespace.kubectl("patch", "role", namespace.name, "--type=json", "--patch", patch)
    with pytest.raises(BashwardError, match=f"no permission.*{words}"), namespace.tool(workspace):
        pass


@pytest.mark.anyio
async def test_doctor_starts_a_pod_with_the_credentials_of_the_pod_that_it_runs_in(
    namespace, tmp_path, monkeypatch
):
    shutil.copy(namespace.cluster.state / "cluster.crt", tmp_path / "ca.crt")
    (tmp_path / "token").write_text(namespace.token)
    (tmp_path / "namespace").write_text(namespace.name)
    monkeypatch.setattr(credentials, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(namespace.cluster.port))
    diagnosis = await kubernetes_backend.diagnose(namespace.config(kubernetes={"kubeconfig": ""}))
    assert diagnosis.starts, diagnosis.detail
    assert f"in the namespace {namespace.name}" in diagnosis.detail
    weak = {guard.name: guard.strength for guard in diagnosis.guards if guard.strength != "hard"}
    assert weak == {"network": "none", "processes": "none", "disk": "soft"}


def test_the_command_needs_only_kubeconfig_and_renews_a_refused_token(
    namespace, workspace, tmp_path, monkeypatch
):
    """The plugin's first token is one that the cluster refuses."""
    kind = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
    for name, token in {"now": "expired", "next": namespace.token}.items():
        (tmp_path / name).write_text(json.dumps({**kind, "status": {"token": token}}))
    plugin = {**kind, "command": "sh", "args": ["-c", 'cat "$0/now"; cp "$0/next" "$0/now"', str(tmp_path)]}
    file = namespace.kubeconfig(
        tmp_path / "config", user={"exec": plugin}, **{"tls-server-name": "cluster.example.com"}
    )
    monkeypatch.setenv("KUBECONFIG", file)
    settings = tmp_path / "bashward.toml"
    settings.write_text(
        '[sandbox]\nbackend = "kubernetes"\nimage = "localhost/bash:1"\nnetwork_enforced = false\n'
    )
    argv = [sys.executable, "-m", "bashward", "exec", "--config", settings, "pwd"]
    done = subprocess.run(argv, cwd=workspace, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "/workspace\n"), done.stderr

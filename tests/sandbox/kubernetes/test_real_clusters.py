"""What managed clusters and their kubeconfigs do, on the test cluster."""

import asyncio
import base64
import copy
import json
import os
import time
from datetime import UTC, datetime

import pytest

from bashward import BashwardError, BashwardWarning, Config
from bashward.backends.kubernetes import admission
from bashward.backends.kubernetes.api import Api
from bashward.backends.kubernetes.credentials import Credentials
from bashward.errors import ConfigError

on_the_cluster = pytest.mark.kubernetes
KIND = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}


def with_plugin(folder, script, **settings):
    (folder / "bin").mkdir()
    (folder / "bin/login").write_text(f"#!/bin/sh\ncd {folder}\n{script}\n")
    (folder / "bin/login").chmod(0o755)
    (folder / "ca.crt").write_text("an authority")
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "ours"}}
    cluster = {"server": "https://127.0.0.1:1", "certificate-authority": "ca.crt", "extensions": [extension]}
    content = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": {"exec": {**KIND, "command": "./bin/login", **settings}}}],
    }
    (folder / "config").write_text(json.dumps(content))
    return Credentials(Config(kubernetes={"kubeconfig": folder / "config"}).kubernetes)


def grant(folder, token, seconds=None):
    expiry = seconds and datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    (folder / "answer").write_text(
        json.dumps({**KIND, "status": {"token": token, "expirationTimestamp": expiry}})
    )


@pytest.mark.anyio
async def test_a_plugin_is_found_beside_the_file_is_heard_and_is_told_of_the_cluster(tmp_path, capfd):
    script = 'echo "$KUBERNETES_EXEC_INFO" >told; echo "open this address" >&2; cat answer'
    credentials = with_plugin(tmp_path, script, provideClusterInfo=True)
    grant(tmp_path, "first")
    await credentials.load()
    assert await credentials.headers() == [("Authorization", "Bearer first")]
    assert "open this address" in capfd.readouterr().err
    assert json.loads((tmp_path / "told").read_text())["spec"]["cluster"] == {
        "server": "https://127.0.0.1:1",
        "certificate-authority-data": base64.b64encode(b"an authority").decode(),
        "config": {"audience": "ours"},
    }


@pytest.mark.anyio
async def test_a_browser_that_a_plugin_leaves_open_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "window")
    credentials = with_plugin(tmp_path, "cat window >/dev/null & cat answer")
    grant(tmp_path, "first")
    try:
        assert await asyncio.wait_for(credentials.headers(), 60) == [("Authorization", "Bearer first")]
    finally:
        (tmp_path / "window").write_text("")


@pytest.mark.anyio
@pytest.mark.parametrize(("lasts", "expected"), [(60, "second"), (3600, "first"), (None, "first")])
async def test_a_plugin_runs_again_only_when_its_token_has_expired(tmp_path, monkeypatch, lasts, expected):
    credentials = with_plugin(tmp_path, "cat answer")
    grant(tmp_path, "first", lasts)
    await credentials.load()
    grant(tmp_path, "second")
    later = time.time() + 600
    monkeypatch.setattr(time, "time", lambda: later)
    assert await credentials.headers() == [("Authorization", f"Bearer {expected}")]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("script", "settings", "words"),
    [
        ("echo denied by policy >&2; exit 3", {}, "status 3. denied by policy"),
        ("echo heliotrope", {}, "printed no valid ExecCredential$"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
        ("", {"command": "absent", "installHint": "Install it with brew."}, "Install it with brew"),
    ],
)
async def test_a_plugin_that_fails_is_explained(tmp_path, script, settings, words):
    with pytest.raises(BashwardError, match=words):
        await with_plugin(tmp_path, script, **settings).load()


@on_the_cluster
def test_calls_have_the_rights_of_the_impersonated_identity(namespace, workspace, tmp_path):
    rule = ["--verb=impersonate", "--resource=users,groups"]
    namespace.kubectl("create", "clusterrole", namespace.name, *rule)
    account = f"--serviceaccount={namespace.name}:{namespace.name}"
    namespace.kubectl(
        "create", "clusterrolebinding", namespace.name, f"--clusterrole={namespace.name}", account
    )
    namespace.kubectl("create", "rolebinding", "agents", f"--role={namespace.name}", "--group=agents")

    def tool(name, *groups):
        user = {"token": namespace.token, "as": "visitor", "as-groups": groups}
        return namespace.tool(
            workspace, kubernetes={"kubeconfig": namespace.kubeconfig(tmp_path / name, user=user)}
        )

    with pytest.raises(BashwardError, match='User "visitor" cannot create'):
        tool("weak", "guests").__enter__()
    with tool("enough", "guests", "agents", "others") as bash:
        assert bash.run("stat -c %a /tmp /var/tmp").output == "1777\n1777\n"


@on_the_cluster
def test_a_cluster_that_lowers_limits_to_requests_does_not_evict_the_pod(namespace, workspace, monkeypatch):
    """Each manifest is changed on its way to the real cluster, as GKE Autopilot's webhook would."""
    call = Api._call

    async def as_autopilot(self, method, kind, path, query, body=None):
        if body and body["kind"] == "Pod":
            body = copy.deepcopy(body)
            for container in (*body["spec"]["containers"], *body["spec"]["initContainers"]):
                for name in ("ephemeral-storage", "memory") if container["name"] == "shell" else ():
                    container["resources"]["limits"][name] = container["resources"]["requests"][name]
        return await call(self, method, kind, path, query, body)

    monkeypatch.setattr(Api, "_call", as_autopilot)
    monkeypatch.setattr(admission, "_lowers_storage", set())
    with pytest.raises(ConfigError, match=r"limits\.memory: .* 1G to 128M.*kubernetes\.memory_request"):
        namespace.tool(workspace, limits={"memory": "1G", "disk": "200M"}).__enter__()
    with (
        pytest.warns(BashwardWarning, match=r"limits\.memory"),
        namespace.tool(workspace, limits={"disk": "200M"}),
    ):
        limits = namespace.the_pod()["spec"]["containers"][0]["resources"]["limits"]
    assert admission.quantity(limits["ephemeral-storage"]) == 200 << 20


def test_a_storage_limit_that_is_lowered_all_the_same_is_an_error():
    def pod(limit):
        return {
            "spec": {"containers": [{"name": "shell", "resources": {"limits": {"ephemeral-storage": limit}}}]}
        }

    admission.check_limits(Config(), pod(str(10 << 30)), pod("10Gi"))
    with pytest.raises(ConfigError, match=r"limits\.disk: .* 10G to 64M"):
        admission.check_limits(Config(), pod(str(10 << 30)), pod("64Mi"))

"""What can be known without a cluster."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest

from bashward import BashTool, BashwardError, Config
from bashward.backends.kubernetes import backend as kubernetes_backend
from bashward.backends.kubernetes import manifests
from bashward.backends.kubernetes.cleanup import abandonment, ownership
from bashward.backends.kubernetes.credentials import Credentials
from bashward.backends.kubernetes.network import count_arrivals, opens_egress
from bashward.errors import ConfigError
from tests.support.container import merged


def configure(**sections):
    return Config(**merged({"sandbox": {"backend": "kubernetes", "image": "example.com/a:1"}}, sections))


def pod_for(**sections):
    return manifests.shell_pod(configure(**sections), "name", ["bash", "-c", "$(X) $$"], {})


def spec(**fields):
    return {"kubernetes": {"pod": {"spec": fields}}}


@pytest.mark.parametrize(
    ("sections", "words"),
    [
        ({"sandbox": {"image": ""}}, "sandbox.image"),
        ({"sandbox": {"read": ["/usr"]}}, "sandbox.read"),
        ({"sandbox": {"write": ["/tmp"]}}, "sandbox.write"),
        ({"limits": {"processes": 50}}, "podPidsLimit"),
        ({"kubernetes": {"namespace": "../secrets"}}, "kubernetes.namespace"),
        ({"kubernetes": {"cpu_request": 3}}, "kubernetes.cpu_request"),
        ({"kubernetes": {"pod": {"nodeSelector": {}}}}, "spec.nodeSelector"),
        ({"kubernetes": {"pod": {"spec": {"a": [b"bytes"]}}}}, "only text"),
        ({"kubernetes": {"pod": {"metadata": {"labels": {"bashward/pod": "x"}}}}}, "labels.bashward/pod"),
        ({"kubernetes": {"pod": {"metadata": {"labels": "x"}}}}, "metadata.labels"),
        (spec(hostNetwork=True), "spec.hostNetwork"),
        (spec(shareProcessNamespace=True), "spec.shareProcessNamespace"),
        (spec(containers=[{"name": "shell", "command": ["sh"]}]), "shell.command"),
        (spec(initContainers=[{"name": "output", "restartPolicy": None}]), "output.restartPolicy"),
        (spec(containers=[{"image": "other"}]), "shell.command"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused_by_name(workspace, sections, words):
    with pytest.raises(ConfigError, match=words):
        BashTool(workspace, config=configure(**sections))


def test_overrides_merge_into_named_things_and_can_remove_a_key():
    shell = {
        "name": "shell",
        "resources": {"limits": {"example.com/gpu": 1}},
        "env": [{"name": "A", "value": "1"}],
    }
    pod = pod_for(
        **spec(containers=[shell], tolerations=[{"key": "a"}], securityContext={"runAsUser": None})
    )["spec"]
    [container] = pod["containers"]
    assert container["resources"]["limits"] == {
        "cpu": "2000m",
        "memory": str(4 << 30),
        "ephemeral-storage": str(10 << 30),
        "example.com/gpu": 1,
    }
    assert [variable["name"] for variable in container["env"]] == ["HOME", "A"]
    assert container["command"] == ["bash", "-c", "$$(X) $$$$"]
    assert pod["tolerations"] == [{"key": "a"}]
    assert sorted(pod["securityContext"]) == ["runAsGroup", "runAsNonRoot", "seccompProfile"]


def test_a_request_never_exceeds_its_limit_and_zero_is_no_limit():
    resources = pod_for(limits={"memory": "64M", "cpus": 0.01, "disk": 0})["spec"]["containers"][0][
        "resources"
    ]
    assert resources["limits"] == {"cpu": "10m", "memory": str(64 << 20)}
    assert resources["requests"] == {**resources["limits"], "ephemeral-storage": str(64 << 20)}


def test_the_witness_goes_where_the_shell_may_but_claims_none_of_its_means():
    shell = {"name": "shell", "resources": {"limits": {"example.com/gpu": 1}}}
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    sections = spec(containers=[shell, {"name": "database"}], volumes=[claim], tolerations=[{"key": "a"}])
    pod = pod_for(**sections)
    pod["metadata"]["uid"] = "1"
    witness = manifests.witness_pod(configure(**sections), "witness", pod)["spec"]
    [container] = witness["containers"]
    assert container["resources"] == pod["spec"]["initContainers"][0]["resources"]
    assert (witness["volumes"], witness["tolerations"]) == ([], [{"key": "a"}])


def term(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@pytest.mark.parametrize(
    ("selector", "selected"),
    [
        ({}, True),
        ({"matchLabels": {"a": "1"}}, True),
        ({"matchLabels": {"a": "1", "b": "1"}}, False),
        (term("a", "In", "2", "1"), True),
        (term("a", "NotIn", "1"), False),
        (term("b", "NotIn", "1"), True),
        (term("a", "Exists"), True),
        (term("b", "Exists"), False),
        (term("a", "DoesNotExist"), False),
        (term("b", "DoesNotExist"), True),
    ],
)
def test_another_policy_opens_a_pod_only_if_it_selects_it_and_allows_egress(selector, selected):
    rules = {"podSelector": selector, "policyTypes": ["Egress"], "egress": [{}]}
    assert opens_egress({"spec": rules}, {"a": "1"}) == selected
    assert not opens_egress({"spec": {**rules, "egress": []}}, {"a": "1"})
    assert not opens_egress({"spec": {**rules, "policyTypes": ["Ingress"]}}, {"a": "1"})


def test_arrivals_are_counted_for_both_address_families_or_not_at_all():
    four = "Udp: InDatagrams NoPorts\nUdp: 1 20\nUdpLite: InDatagrams NoPorts\nUdpLite: 0 5\n"
    assert count_arrivals(four) == 20
    assert count_arrivals(f"{four}Udp6NoPorts  \t3\n") == 23
    assert count_arrivals("Udp: InDatagrams NoPorts\n") is None
    assert count_arrivals("") is None


def test_only_a_pod_that_nobody_can_be_using_counts_as_abandoned():
    ours = ownership(configure())
    with subprocess.Popen(["true"]) as ended:
        pass
    dead = ours["bashward/host"].replace(f"/{os.getpid()}", f"/{ended.pid}")
    old = {"bashward/start-by": str(int(time.time()) - 3600)}

    def verdict(phase, notes):
        return abandonment({"metadata": {"annotations": {**ours, **notes}}, "status": {"phase": phase}})

    assert verdict("Running", old) is None
    assert verdict("Pending", {}) is None
    assert verdict("Running", {"bashward/host": f"elsewhere{dead}"}) is None
    assert verdict("Running", {"bashward/host": dead}) == "its host process is gone"
    assert verdict("Pending", old) == "it never started"
    assert verdict("Failed", {}) == "it has ended"


def kubeconfig(port, **user):
    return json.dumps(
        {
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}"}}],
            "users": [{"name": "u", "user": user or {"token": "made-up"}}],
        }
    )


@pytest.mark.parametrize(
    ("content", "context", "words"),
    [
        (lambda port: None, "", "there is no kubeconfig at"),
        (lambda port: "", "", "is empty, or is not a kubeconfig"),
        (lambda port: "users:\n- token: 'heliotrope\n", "", r"not valid YAML, at line \d$"),
        (
            lambda port: kubeconfig(port).replace('"x", "contexts"', '"", "contexts"'),
            "",
            "kubernetes.context",
        ),
        (lambda port: kubeconfig(port).replace('"user": {', '"usr": {'), "", r"key user in \S+kubeconfig$"),
        (kubeconfig, "other", "with name other"),
        (
            lambda port: kubeconfig(port, exec={"command": "no-such-plugin", "apiVersion": "v1"}),
            "",
            "no-such-plugin",
        ),
        (kubeconfig, "", r"cannot reach the cluster at https://127\.0\.0\.1"),
        (lambda port: f"\ufeff{kubeconfig(port)}\r\n", "", "cannot reach the cluster"),
    ],
)
def test_unusable_credentials_are_a_clear_error(workspace, tmp_path, content, context, words):
    file = tmp_path / "kubeconfig"
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        if (text := content(not_listening.getsockname()[1])) is not None:
            file.write_text(text)
        config = configure(kubernetes={"kubeconfig": file, "context": context})
        with pytest.raises(BashwardError, match=words), BashTool(workspace, config=config):
            pass


def named_kubeconfig(name):
    return json.dumps(
        {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": {"server": f"https://{name}.invalid"}}],
            "users": [{"name": name, "user": {"token": f"for-{name}"}}],
        }
    )


@pytest.mark.anyio
async def test_the_first_files_context_is_taken_as_kubectl_would_and_is_kept(tmp_path, monkeypatch):
    files = [tmp_path / name for name in ("absent", "empty", "first", "second")]
    files[1].touch()
    for file in files[2:]:
        file.write_text(named_kubeconfig(file.name))
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    credentials = Credentials(configure().kubernetes)
    await credentials.load()
    assert credentials.configuration.host == "https://first.invalid"

    switched = {**json.loads(named_kubeconfig("first")), "current-context": "second"}
    files[2].write_text(json.dumps(switched).replace("for-first", "renewed"))
    assert await credentials.headers(refused=True) == [("Authorization", "Bearer renewed")]


def test_a_missing_extra_is_named(workspace, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes_asyncio", None)
    with pytest.raises(BashwardError, match=r'pip install "\.\[kubernetes\]"'):
        BashTool(workspace, config=configure())


@pytest.mark.anyio
async def test_doctor_leaves_a_cluster_alone_unless_the_settings_name_it():
    diagnosis = await kubernetes_backend.diagnose(
        Config(sandbox={"backend": "container", "image": "example.com/a:1"})
    )
    assert not diagnosis.starts
    assert "not tried" in diagnosis.detail

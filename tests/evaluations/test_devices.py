"""`sandbox.devices`, with a node of the tests' own. No GPU is involved."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from bashward import BashTool, Config
from bashward.backends.container.request import EngineFacts, device_settings
from bashward.backends.kubernetes.manifests import shell_pod
from bashward.errors import ConfigError, SandboxError
from bashward.guards import devices
from tests.support.container import merged
from tests.support.kubernetes import Namespace

ZERO = os.makedev(1, 5)


@pytest.fixture
def node():
    """Another /dev/zero."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        os.mknod(path := Path(folder, "own"), stat.S_IFCHR, ZERO)
        path.chmod(0o666)
        yield path


def use(node):
    return f"echo >{node} && head -c 2 <{node} | od -An -tx1"


@pytest.mark.root
@pytest.mark.parametrize(
    "backend",
    [
        "bubblewrap",
        "landlock",
        pytest.param("podman", marks=pytest.mark.container),
        pytest.param("docker", marks=pytest.mark.container),
    ],
)
def test_a_device_can_be_used_only_if_it_is_named(request, workspace, node, backend):
    fixture = {"podman": "container_settings", "docker": "docker_settings"}.get(backend)
    settings = request.getfixturevalue(fixture) if fixture else {"sandbox": {"backend": backend}}

    def opened(*named):
        return BashTool(workspace, config=Config(**merged(settings, {"sandbox": {"devices": named}})))

    with opened() as bash:
        assert bash.run(use(node)).exit_code == 1
    with opened(node.parent) as bash:
        assert bash.run(use(node)).output == " 00 00\n"
    node.chmod(0o600)
    with pytest.raises(SandboxError, match="cannot read and write"):
        opened(node).__enter__()


@pytest.mark.kubernetes
def test_a_pod_gets_a_device_of_its_node(cluster, workspace, node):
    with Namespace(cluster) as namespace:
        label = "pod-security.kubernetes.io/enforce=privileged"
        namespace.cluster.kubectl("label", "--overwrite", "namespace", namespace.name, label)
        with namespace.tool(workspace, sandbox={"devices": [node]}) as bash:
            assert bash.run(use(node)).output == " 00 00\n"


def test_a_pod_asks_for_gpus_as_resources():
    named = ["gpu", "gpu", "amd.com/gpu"]
    pod = shell_pod(
        Config(sandbox={"backend": "kubernetes", "image": "a", "devices": named}), "p", ["bash"], {}
    )
    limits = pod["spec"]["containers"][0]["resources"]["limits"]
    assert (limits["nvidia.com/gpu"], limits["amd.com/gpu"]) == ("2", "1")


def test_gpu_stands_for_the_usual_nodes_and_nvidias_go_through_its_toolkit(tmp_path, monkeypatch):
    monkeypatch.setattr(devices, "_NVIDIA", (f"{tmp_path}/nvidia*",))
    monkeypatch.setattr(devices, "_GPU_NODES", (f"{tmp_path}/*",))
    with pytest.raises(ConfigError, match="has no GPU"):
        devices.find_devices(["gpu"])
    for name in ("nvidia0", "kfd"):
        (tmp_path / name).symlink_to("/dev/zero")
    settings = device_settings(devices.find_devices(["gpu"]), EngineFacts(False, False, False, "runc"))
    assert [(each["PathOnHost"], each["PathInContainer"]) for each in settings["Devices"]] == [
        ("/dev/zero", f"{tmp_path}/kfd")
    ]
    assert settings["DeviceRequests"] == [{"Count": -1, "Capabilities": [["gpu"]]}]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("/etc/passwd", "not a device"), ("amd.com/gpu", "only a cluster"), ("GPUs", 'should be "gpu"')],
)
def test_what_is_no_device_is_refused(workspace, name, complaint):
    with pytest.raises(ConfigError, match=complaint):
        BashTool(workspace, config=Config(sandbox={"devices": [name]})).__enter__()

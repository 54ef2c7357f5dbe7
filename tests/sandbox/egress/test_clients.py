"""Programs that no proxy variable reaches: Node under other options, and SSH."""

import base64
import hmac
import os
import shutil
import socketserver
import subprocess
import threading
from types import SimpleNamespace

import pytest

from bashward import BashTool
from tests.support.backends import open_config
from tests.support.egress import ADDRESS, serving

HELLO = "hello from outside\n"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"


class Greeting(socketserver.StreamRequestHandler):
    def handle(self):
        if self.server.command:
            subprocess.run(self.server.command, stdin=self.connection, stdout=self.connection)
        else:
            self.wfile.write(b"SSH-2.0-outside\r\n")
            self.rfile.readline()


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    home, workspace = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("workspace")
    with (
        pytest.MonkeyPatch.context() as monkeypatch,
        serving(home) as web,
        socketserver.ThreadingTCPServer((ADDRESS, 0), Greeting) as ssh,
    ):
        ssh.command, port = None, ssh.server_address[1]
        threading.Thread(target=ssh.serve_forever, args=(0.01,), daemon=True).start()
        hashed = b"|".join(map(base64.b64encode, (b"salt", hmac.digest(b"salt", b"git.site.test", "sha1"))))
        (home / ".ssh").mkdir()
        (home / ".ssh/known_hosts").write_text(f"|1|{hashed.decode()} {KEY} note\nprivate.test {KEY}\n")
        monkeypatch.setenv("HOME", str(home))
        config = open_config(
            network={"allow": [web.host, f"{ADDRESS}:{port}", "git.site.test:22"]},
            env={"set": {"NODE_OPTIONS": "--max-old-space-size=300", "PATH": os.environ["PATH"]}},
        )
        with BashTool(workspace, config=config) as bash:
            yield SimpleNamespace(**locals())
        ssh.shutdown()


@pytest.mark.parametrize(
    "node",
    [
        "$(type -aP node | tail -n 1)",
        "NODE_OPTIONS=--no-deprecation node",
        "env -u NODE_OPTIONS node",
        "node --no-warnings $permission",
        'NODE_OPTIONS="--no-warnings $permission" node',
    ],
)
def test_node_gets_out_under_other_options(world, node):
    option = "permission=$(node --help | grep -oE -- '--(experimental-)?permission' | head -n 1)"
    get = "require('http').get(process.argv[1], answer => answer.pipe(process.stdout))"
    world.bash.run(option)
    net = "$(node --help | grep -o -m 1 -- --allow-net)" if "permission" in node else ""
    assert world.bash.run(f'{node} {net} -e "{get}" http://{world.web.host}/hello').content == HELLO


def test_node_keeps_the_users_options_and_a_scripts_own_arguments(world):
    (world.workspace / "show.js").write_text("console.log(process.env.NODE_OPTIONS, process.execArgv)")
    assert world.bash.run("node show.js --permission").content.endswith(" --max-old-space-size=300 []\n")


@pytest.mark.parametrize("options", ["", "-F /dev/null"])
def test_ssh_reaches_an_allowed_host(world, options):
    result = world.bash.run(f"ssh -v {options} -p {world.port} {ADDRESS} true")
    assert "remote software version outside" in result.output


def test_ssh_to_another_host_is_refused_by_name(world):
    result = world.bash.run("git ls-remote git@other.test:r")
    assert "[network: other.test:22 was refused: it is not in network.allow]" in result.content


def test_ssh_knows_the_users_keys_of_allowed_hosts_only(world):
    known = world.bash.run("ssh -G git.site.test 2>&1 | sed -n 's/^globalknownhostsfile //p'").output.split()[
        0
    ]
    assert world.bash.run(f"cut -c -25 {known}").output == "git.site.test ssh-ed25519\n"


@pytest.mark.manual
def test_ssh_and_scp_work_against_a_real_server(world, tmp_path):
    for key in (tmp_path / "host", world.workspace / "id"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    settings = [
        f"AuthorizedKeysFile={world.workspace}/id.pub",
        "StrictModes=no",
        "Subsystem=sftp internal-sftp",
    ]
    sshd = [shutil.which("sshd"), "-if", "/dev/null", "-h", tmp_path / "host"]
    world.ssh.command = [*sshd, *(f"-o{setting}" for setting in settings)]
    login = f"-i id -o Port={world.port} -o User={os.environ.get('USER', 'root')}"
    (tmp_path / "file").write_text("copied\n")
    result = world.bash.run(
        f"ssh -q {login} {ADDRESS} echo ran && scp -q {login} {ADDRESS}:{tmp_path}/file . && cat file"
    )
    world.ssh.command = None
    assert result.content == "ran\ncopied\n"

"""What commands are kept from, and what still works. test_in_docker.py runs this file in a container too."""

import os
import shlex
import socket
import subprocess
import sys

import pytest

from bashward.backends.landlock import ruleset
from tests.support.backends import until
from tests.support.egress import make_certificate, serving


def python(bash, program):
    return bash.run(f"python3 -c {shlex.quote(program)}")


def error_of(bash, program):
    """The name of the errno that ends `program`."""
    wrapped = f"import errno, os, socket\ntry: exec({program!r})\n"
    wrapped += "except OSError as error: print(errno.errorcode[error.errno])"
    return python(bash, wrapped).output.strip()


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        listener.setblocking(False)
        yield listener.getsockname()[1]
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_files_outside_can_be_neither_read_nor_written(bash, outside):
    for command in (
        f"cat {outside}/private",
        f"ln -sf {outside} link; cat link/private",
        f"echo x >{outside}/new",
        f"truncate -s 0 {outside}/private",
        f"rm -f {outside}/private",
        f"ls {outside}",
    ):
        result = bash.run(command)
        assert "Permission denied" in result.output
        assert "is not shared with the sandbox" in result.content
    assert bash.run(f"ln {outside}/private hard").exit_code == 1
    assert (os.listdir(outside), (outside / "private").read_text()) == (["private"], "heliotrope\n")
    assert "$TMPDIR" in bash.run("echo x >/tmp/not-for-commands").content
    assert "$TMPDIR" not in bash.run(": >plain; ./plain").content


def test_modes_times_and_attributes_change_only_inside(bash, outside):
    mine = outside / "mine"
    mine.touch(0o600)
    os.chown(mine, int(bash.run("id -u").output), -1)
    before = mine.stat()
    bash.run(f"ln -sf {mine} to-mine")
    for change in (
        "chmod(F, 0)",
        "utime(F, (1, 1))",
        "chown(F, -1, os.getgid())",
        "setxattr(F, 'user.a', b'')",
    ):
        for path in (repr(str(mine)), "'to-mine'", "f'/proc/self/fd/{os.open(\"to-mine\", os.O_PATH)}'"):
            assert error_of(bash, f"os.{change.replace('F', path)}") == "EACCES"
    assert mine.stat() == before
    mine.unlink()
    inside = (
        "mkdir -p a/b; (cd a; : >b/f; ln -s absent l;"
        " chmod -R go= .; chown -hR $(id -u) .; touch -hd@7 l b/f);"
        "cp -a a c; tar c c | tar xC $TMPDIR; stat -c '%a %Y' $TMPDIR/c/{b/f,l}; chmod 600 absent"
    )
    lines = bash.run(inside).output.splitlines()
    assert (lines[:2], "No such file" in lines[2], len(lines)) == (["600 7", "777 7"], True, 3)


def test_commands_are_never_root_and_have_their_own_folders(bash):
    result = bash.run(
        'id -u; grep CapEff /proc/self/status; : >"$(mktemp)" >~/mine >made; echo ok >/dev/stdout'
    )
    user, capabilities, done = result.output.splitlines()
    assert (user != "0", int(capabilities.split()[1], 16), done) == (True, 0, "ok")


def test_commands_have_an_account_with_the_private_home(bash):
    ask = (
        "import os, pwd; print(pwd.getpwuid(0).pw_name, pwd.getpwnam('daemon').pw_uid);"
        "own = pwd.getpwuid(os.getuid()); print(own.pw_name, own.pw_dir)"
    )
    assert python(bash, ask).output == "root 1\n" + bash.run('echo "$USER $HOME"').output
    assert bash.run('[ "$(whoami)" = "$USER" ] && ! id nobody-at-all 2>/dev/null').exit_code == 0


def test_the_key_of_the_host_process_cannot_be_read(workspace):
    reach = "cat /proc/$HOST/environ /proc/$HOST/mem; ls /proc/$HOST/fd/0/; cat /proc/[0-9]*/environ; env"
    config = workspace.with_name("config.toml")
    config.write_text("[policy]\npreset = 'sandbox-only'\n[env]\ninherit = ['HOST']\n")

    def through(backend):
        command = f"{{ {reach}; }} 2>errors | grep -ac heliotrope; head -2 errors"
        argv = [sys.executable, "-m", "bashward", "exec", "--backend", backend, "--config", config, command]
        environment = {**os.environ, "ANTHROPIC_API_KEY": "dummy-heliotrope"}
        starter = ["bash", "-c", 'HOST=$$ exec "$@"', "-"]
        return subprocess.check_output(
            [*starter, *argv], cwd=workspace, env=environment, text=True
        ).splitlines()

    count, *errors = through("landlock")
    assert count == "0"
    assert [line.rpartition("/")[2] for line in errors] == [
        f"{name}: Permission denied" for name in ("environ", "mem")
    ]
    reach = "cat /proc/$HOST/environ"
    assert through("none")[0] == "1"


def test_a_process_of_the_hosts_cannot_be_signalled_traced_or_slowed(bash):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        for attempt in (
            "os.kill(PID, 15)",
            "os.setpriority(os.PRIO_PROCESS, PID, 19)",
            "os.sched_setaffinity(PID, os.sched_getaffinity(0))",
            "import resource; resource.prlimit(PID, resource.RLIMIT_NOFILE, (3, 3))",
            "import ctypes; c = ctypes.CDLL(None, use_errno=True); c.ptrace(0x4206, PID, 0, 0); "
            "raise OSError(ctypes.get_errno(), '')",
        ):
            assert error_of(bash, attempt.replace("PID", str(other.pid))) == "EPERM", attempt
        assert other.poll() is None
    own = "sleep 9 & renice -n 5 $! >/dev/null && prlimit --pid $! --nofile=9 && kill $! && echo done"
    assert bash.run(own).output.startswith("done\n")


def test_a_server_of_the_hosts_cannot_be_reached_or_shared(bash, server):
    result = bash.run(f"curl -sS http://localhost:{server}/")
    assert result.exit_code == 7
    assert f"the server on port {server} is the host's" in result.content
    at = f"('127.0.0.1', {server})"
    for attempt, error in {
        f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {at})": "ENOTSUP",
        "socket.socket(proto=262)": "EPROTONOSUPPORT",
        "socket.socket(type=socket.SOCK_DGRAM)": "EPROTONOSUPPORT",
        f"socket.create_server({at}, reuse_port=True)": "EADDRINUSE",
        "socket.socket().setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b'')": "EPERM",
    }.items():
        assert error_of(bash, attempt) == error, attempt


def test_only_an_allowed_server_is_reached_and_only_through_the_proxy(version, open_tool, workspace, server):
    (workspace / "page").write_text("served\n")
    with serving(workspace) as allowed:
        place = allowed.host
        with open_tool(workspace, network={"allow": [place]}) as bash:
            assert bash.run(f"curl -s http://{place}/page").output == "served\n"
            fetch = f"import urllib.request as u; print(u.urlopen('http://{place}/page').read())"
            assert python(bash, fetch).output == "b'served\\n'\n"
            assert bash.run(f"curl -s --noproxy '*' http://{place}/page").exit_code == 7
            refused = bash.run(f"curl -s --noproxy '' http://127.0.0.1:{server}/")
            assert f"127.0.0.1:{server} was refused" in refused.content


def test_a_credential_is_a_placeholder_until_it_passes_the_proxy(open_tool, workspace, monkeypatch):
    (workspace / "page").write_text("served\n")
    certificate = make_certificate(workspace.parent)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("DEMO_TOKEN", "made-up-heliotrope")
    with serving(workspace, certificate=certificate) as site:
        network = {"allow": [site.host], "credentials": [{"env": "DEMO_TOKEN", "hosts": [site.host]}]}
        with open_tool(workspace, network=network) as bash:
            fetch = f'curl -sS -H "Authorization: Bearer $DEMO_TOKEN" https://{site.host}/page'
            assert bash.run(f"env | grep -c heliotrope; {fetch}").output == "0\nserved\n"
    assert "Bearer made-up-heliotrope" in str([dict(headers) for *_, headers in site.seen])


def test_an_allowed_port_of_localhost_needs_no_proxy_and_the_proxy_finds_only_own_servers(
    open_tool, workspace, server
):
    (workspace / "page").write_text("served\n")
    with (
        serving(workspace, address="127.0.0.1") as allowed,
        open_tool(workspace, network={"allow": [f"localhost:{allowed.port}"]}) as bash,
    ):
        assert bash.run(f"curl -s --noproxy '*' http://localhost:{allowed.port}/page").output == "served\n"
        bash.run("python3 -m http.server 0 >log 2>&1 &")
        port = until(bash, r"grep -m1 -oP 'port \K\d+' log 2>/dev/null").output.strip()
        assert bash.run(f"curl -s --noproxy '' http://127.0.1.1:{port}/page").output == "served\n"
        assert "served" not in bash.run(f"curl -s --noproxy '' http://127.0.0.1:{server}/page").output


def test_the_hosts_unix_sockets_cannot_be_reached_and_a_commands_own_can(bash, outside, version, monkeypatch):
    name = f"\0bashward-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as by_path, socket.socket(socket.AF_UNIX) as abstract:
        monkeypatch.chdir(outside)
        by_path.bind("s")
        os.chmod("s", 0o777)
        abstract.bind(name)
        by_path.listen()
        abstract.listen()
        bash.run(f"ln -sf {outside}/s leads-out")
        assert error_of(bash, "socket.socket(socket.AF_UNIX).connect('leads-out')") == "EACCES"
        assert error_of(bash, f"socket.socket(socket.AF_UNIX).connect({name!r})") in ("EPERM", "ECONNREFUSED")
        os.unlink("s")
    if version < ruleset.UNIX_SOCKETS:
        assert error_of(bash, "socket.socketpair(type=socket.SOCK_DGRAM)") == "EACCES"
    own = "import multiprocessing as m; m.set_start_method('forkserver'); print(m.Pool(1).map(abs, [-7]))"
    assert python(bash, own).output == "[7]\n"


def test_a_commands_own_server_is_reached_in_every_usual_way(bash):
    program = """
import asyncio, socket
with socket.socket() as probe:
    probe.bind(("", 0))
    port = probe.getsockname()[1]
async def main():
    server = await asyncio.start_server(lambda reader, writer: writer.write(b"hello"), "0.0.0.0", port)
    reader, writer = await asyncio.open_connection("localhost", port)
    print(await reader.read(5))
    with socket.create_connection(("127.0.0.1", port), source_address=("127.0.0.3", 0)) as plain:
        print(plain.getsockname()[0], plain.connect_ex(("127.0.0.1", port)) != 0)
    print(server.sockets[0].getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))
    server.close()
asyncio.run(main())
print(socket.socket().connect_ex(("127.0.0.1", port)) == 111)
for _ in range(1200):
    socket.socket().close()
"""
    assert python(bash, program).output == "b'hello'\n127.0.0.3 True\nb'lo\\x00'\nTrue\n"


def test_a_command_has_its_own_terminals_but_not_the_users(bash):
    ours, theirs = os.openpty()
    try:
        os.fchmod(theirs, 0o666)
        assert "Permission denied" in bash.run(f"echo x >{os.ttyname(theirs)}").output
    finally:
        os.close(ours)
        os.close(theirs)
    assert bash.run("script -qec '[ -t 0 ] && echo terminal' /dev/null").output.strip() == "terminal"


def test_nothing_outlives_a_killed_launcher(version, open_tool, workspace):
    with open_tool(workspace) as bash:
        detached = int(bash.run("setsid sleep 1000 & echo $!").output)
        bash.run("kill -9 $PPID; sleep 9")
        assert bash.run("echo again").output == "again\n"
        assert not os.path.exists(f"/proc/{detached}")

"""Commands have no privileges under bubblewrap, whoever starts it, and ordinary work does not mind."""

import errno
import os
from pathlib import Path

import pytest

from bashward.backends.bubblewrap import root
from bashward.errors import SandboxError
from tests.support.sandboxes import Box, on_host, processes_named, until

pytestmark = pytest.mark.anyio
ATTEMPT = """
import ctypes, os, socket
libc = ctypes.CDLL(None, use_errno=True)
def call(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
try:
    {}
except OSError as error:
    print(error.errno)
"""


@pytest.fixture
async def box(workspace):
    async with Box(workspace) as started:
        yield started


async def test_no_capabilities_and_no_way_to_gain_any(box):
    lines = (await box.output("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status")).splitlines()
    status = {name: int(value, 16) for name, value in (line.split(":") for line in lines)}
    assert status == {"NoNewPrivs": 1, "Seccomp": 2} | {
        f"Cap{s}": 0 for s in ("Inh", "Prm", "Eff", "Bnd", "Amb")
    }


async def test_commands_are_never_root_on_the_host(box, workspace):
    await box.sandbox.spawn(["bash", "-c", f"exec -a sleeper:{workspace} sleep 99"], print)
    await until(lambda: processes_named(f"sleeper:{workspace}\0"))
    [pid] = processes_named(f"sleeper:{workspace}\0")
    assert Path(f"/proc/{pid}").stat().st_uid != 0
    assert "Permission denied" in await box.failure("cat /etc/shadow")


async def test_the_user_has_a_name_and_a_home(box, home):
    assert (
        await box.output('[ "$(id -un)" = "$USER" ] && id -gn >/dev/null && eval echo ~$USER') == f"{home}\n"
    )


async def test_what_the_filter_refuses(box, workspace):
    attempts = {
        "os.chmod('f', 0o4755)": errno.EPERM,
        "os.chmod('f', 0o2755)": errno.EPERM,
        "os.chmod(os.open('f', 0), 0o4755)": errno.EPERM,
        "call(libc.syscall(452, -100, b'f', 0o4755, 0))": errno.EPERM,
        "os.open('g', os.O_CREAT, 0o4755)": errno.EPERM,
        "os.open('.', os.O_TMPFILE | os.O_RDWR, 0o4755)": errno.EPERM,
        "os.mknod('g', 0o104755)": errno.EPERM,
        "call(libc.syscall(437, -100, b'g', bytes(24), 24))": errno.ENOSYS,  # openat2
        "call(libc.syscall(425, 1, bytes(120)))": errno.ENOSYS,  # io_uring_setup
        "call(libc.unshare(0x10000000))": errno.EPERM,
        "call(libc.umount(b'/tmp'))": errno.EPERM,
        "socket.socket(socket.AF_VSOCK)": errno.EAFNOSUPPORT,
        "socket.socket(socket.AF_ALG, socket.SOCK_SEQPACKET)": errno.EAFNOSUPPORT,
    }
    (workspace / "f").touch()
    (workspace / "try.py").write_text("".join(ATTEMPT.format(code) for code in attempts))
    assert (
        dict(zip(attempts, map(int, (await box.output("python3 try.py")).split()), strict=True)) == attempts
    )
    assert not any(path.stat().st_mode & 0o6000 for path in workspace.iterdir())


@pytest.mark.parametrize("attempt", ["touch f; chmod u+s f", "unshare -U true"])
async def test_a_refused_privilege_is_named(box, attempt):
    assert "not permitted" in await box.failure(attempt)
    assert box.guards_met == ["privileges"]


async def test_the_missing_network_is_named_and_loopback_works(box):
    assert await box.output(
        "tail -n +3 /proc/net/dev | cut -d: -f1 | grep -cw lo; wc -l </proc/net/route"
    ) in ("1\n0\n", "1\n1\n")
    program = 's.create_connection((server := s.create_server(("127.0.0.1", 0))).getsockname())'
    await box.output(f"python3 -c 'import socket as s; {program}'")
    await box.failure("echo 'curl: (6) Could not resolve host: example.com'; false")
    assert box.guards_met == ["network"]


async def test_ordinary_work(box, workspace):
    (workspace / "work.py").write_text(
        "import asyncio, multiprocessing, os, pty, shutil, subprocess\n"
        "if __name__ == '__main__':\n"
        "    pty.openpty(); shutil.copy2('work.py', '/var/tmp/copy'); subprocess.run('true', check=True)\n"
        "    pool = multiprocessing.get_context('forkserver').Pool(2)\n"
        "    print(pool.map(abs, [-42]), asyncio.run(asyncio.to_thread(int, '7')))\n"
    )
    assert await box.output("python3 work.py") == "[42] 7\n"
    await box.output(
        "set -e; mkdir d; tar cf a.tar --owner=7 work.py; tar xf a.tar -C d; cp -a d e; chmod +x e/*"
    )


@pytest.mark.root
async def test_files_belong_to_the_workspaces_owner_and_others_files_can_be_removed(workspace):
    on_host(workspace, "touch theirs; chown 4321:4321 theirs; chown 1234:1235 .")
    async with Box(workspace) as box:
        await box.output("touch made && rm -f theirs")
    assert on_host(workspace, "stat -c '%n %u:%g' *") == "made 1234:1235\n"


@pytest.mark.root
async def test_roots_own_files_in_a_public_folder_stay_closed(workspace, outside):
    on_host(outside, "chmod 755 .; install -m 600 /dev/null private")
    async with Box(workspace, read=[outside]) as box:
        assert "Permission denied" in await box.failure(f"cat {outside}/private")


@pytest.mark.root
async def test_without_idmapped_mounts_commands_run_as_the_owner_or_not_at_all(workspace, monkeypatch):
    monkeypatch.setattr(root, "_MOUNT_SETATTR", 9999)  # a call that no kernel has
    with pytest.raises(SandboxError, match="never run as root"):
        await Box(workspace).__aenter__()
    os.chown(workspace, 54321, 54321)
    async with Box(workspace) as box:
        await box.output("touch made ~/made /tmp/made")
    assert (workspace / "made").stat().st_uid == 54321

"""What root changes on the host so that commands can work, and that it leaves nothing behind."""

import os
import signal
import struct
import subprocess
import sys

import pytest

from bashward.errors import StartError

pytestmark = pytest.mark.root

ACL = "system.posix_acl_access"
ALICE, TEAM, BOB = 4242, 4343, 4444
OWNER, USER, GROUP, MASK, OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20


def set_acl(folder, user, rights, mask):
    entries = [(OWNER, 7, -1), (USER, rights, user), (GROUP, 0, -1), (MASK, mask, -1), (OTHERS, 0, -1)]
    os.setxattr(folder, ACL, struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries))


def state_of(folder):
    return folder.stat().st_mode, {name: os.getxattr(folder, name) for name in os.listxattr(folder)}


def rights_on_the_host(folder):
    """Alice's, in a program of her own."""
    tests = "for each in r w x; do test -$each /proc/self/fd/0 && printf $each; done; true"
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return subprocess.check_output(
            ["/bin/bash", "-c", tests],
            stdin=descriptor,
            user=ALICE,
            group=ALICE,
            extra_groups=[TEAM],
            text=True,
        )
    finally:
        os.close(descriptor)


@pytest.fixture
def closed(tmp_path):
    (folder := tmp_path / "closed").mkdir(0o700)
    (folder / "project").mkdir()
    os.chown(folder / "project", ALICE, ALICE)
    return folder


@pytest.mark.parametrize(
    ("way", "rights"), [("none", ""), ("group", "rwx"), ("entry", "rwx"), ("other's", "")]
)
def test_the_owner_of_the_workspace_neither_gains_nor_loses_a_right(open_tool, closed, way, rights):
    if way == "group":
        os.chown(closed, 0, TEAM)
        closed.chmod(0o2770)
    elif way != "none":
        set_acl(closed, *((ALICE, 7, 7) if way == "entry" else (BOB, 4, 4)))
    before = state_of(closed)
    with open_tool(closed / "project") as bash:
        assert bash.run('id -u; : >"$PWD/made"').content == f"{ALICE}\n"
        assert rights_on_the_host(closed) == rights
    assert state_of(closed) == before


def test_a_user_that_a_mask_keeps_out_is_not_let_in(open_tool, closed):
    set_acl(closed, BOB, 7, 0)
    before = state_of(closed)
    with pytest.raises(StartError, match="would let others in too"), open_tool(closed / "project"):
        pass
    assert state_of(closed) == before


def test_cleanup_closes_what_a_killed_host_left_open(closed):
    before = state_of(closed)
    program = (
        "import os, sys, bashward as b\n"
        "with b.BashTool(sys.argv[1], config=b.Config(sandbox={'backend': 'landlock'})):\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, closed / "project"]).returncode == -signal.SIGKILL
    assert state_of(closed) != before
    said = subprocess.check_output([sys.executable, "-m", "bashward", "cleanup", "--backend", "landlock"])
    assert f"closed {closed} again" in said.decode()
    assert state_of(closed) == before

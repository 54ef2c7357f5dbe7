"""A listening socket inside a sandbox's network namespace, held by the host. Nothing extra runs inside."""

import os
import socket
from pathlib import Path

from bashward.errors import SandboxError
from bashward.host.child import python_command, reap, start_child

# Read now: bashward may be installed in the workspace, where a command could change the file later.
_SCRIPT = Path(__file__).with_name("listen_inside.py").read_text(encoding="utf-8")
_PATIENCE_SECONDS = 60


async def listen_inside(pid: int, port: int) -> socket.socket:
    try:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                helper = start_child(python_command(_SCRIPT, str(pid), str(port)), {}, [theirs.fileno()] * 3)
            await reap(helper, _PATIENCE_SECONDS)
            ours.setblocking(False)
            text, descriptors, _, _ = socket.recv_fds(ours, 4096, 1)
    except OSError as error:
        text, descriptors = str(error).encode(), []
    if not descriptors:
        cause = text.decode(errors="replace").strip() or "its helper died"
        raise SandboxError(f"cannot open the proxy for network.allow in the sandbox: {cause}")
    os.set_inheritable(descriptors[0], False)
    return socket.socket(fileno=descriptors[0])

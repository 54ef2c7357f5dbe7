"""Our back ends declare exactly the guards that hold on the defaults."""

import socket

from bashward import BashTool, Config
from bashward.sandbox.backend import find_backend
from tests.support.container import merged
from tests.support.sandboxes import on_host

OPEN = {"policy": {"preset": "sandbox-only"}}


def test_the_declared_guards_hold_and_no_others(backend, workspace):
    declared = find_backend(backend["sandbox"]["backend"])
    (workspace / ".env").write_text("heliotrope\n")
    on_host(workspace, "git init -q .")
    disk = {"limits": {"disk": "100M"}} if "limits.disk" in declared.enforces else {}
    config = Config(**merged(backend, OPEN | disk))
    with socket.create_server(("127.0.0.1", 0)) as server, BashTool(workspace, config=config) as bash:
        held = {
            "sandbox.hide": "heliotrope" not in bash.run("cat .env").content,
            "network": "reached"
            not in bash.run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached").output,
            "limits.disk": bash.run("truncate -s 200M big").exit_code != 0,
        }
        assert bash.run("echo evil >.git/hooks/pre-commit; echo ran").output.endswith("ran\n")
        held["sandbox.protect_git"] = not (workspace / ".git/hooks/pre-commit").exists()
    assert held == {key: key in declared.enforces for key in held}

"""Host processes that can be killed. They fork from one that has loaded bashward, to start quickly."""

import multiprocessing
import os

from bashward import BashTool, Config

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["tests.support.preloaded"])
_OFF = {name: {"enabled": False} for name in ("audit", "checkpoints", "redaction")}


def _serve(link, folder, environment):
    os.environ.clear()
    os.environ.update(environment)
    with BashTool(folder, config=Config(policy={"preset": "sandbox-only"}, **_OFF)) as bash:
        link.send("ready")
        for command in iter(link.recv, None):
            bash.run(command)
            link.send("done")


class Host:
    def __init__(self, folder):
        self.link, theirs = _PROCESSES.Pipe()
        self.process = _PROCESSES.Process(target=_serve, args=(theirs, folder, dict(os.environ)), daemon=True)
        self.process.start()
        theirs.close()
        assert self.link.recv() == "ready"

    def run(self, command, kill_after=None):
        """Whether the host is still there."""
        self.link.send(command)
        if kill_after is None:
            assert self.link.recv() == "done"
            return True
        self.link.poll(kill_after)
        self.process.kill()
        self.process.join()
        return False

    def close(self):
        self.link.send(None)
        self.process.join()
        assert self.process.exitcode == 0

"""What a tool knows about its own copy of a workspace, if it is a fork or its back end copies files."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from bashward.checkpoints.waiting import is_on_host
from bashward.files.copying import Copier, off_loop
from bashward.files.entries import split
from bashward.files.ledger import Ledger
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import Pulse
from bashward.guards.copy_commits import references_in
from bashward.session.call import Call
from bashward.session.extension import Extension
from bashward.session.session import Session


class OwnCopy(Extension):
    """It completes the sandbox's ledger before any command runs."""

    def __init__(self, session: Session) -> None:
        self._sandbox = session.sandbox
        self.ledger = Ledger.of(session.sandbox)
        self.parent: Session | None = None
        """The session that this is a fork of."""

    async def start(self, call: Call, start_sandbox: Callable[[], Awaitable[None]]) -> None:
        ledger, loop = self.ledger, asyncio.get_running_loop()
        if self.parent is None:
            ledger.original, ledger.base, ledger.repositories = self._sandbox.spec.workspace, {}, {}
        await start_sandbox()

        def read(pulse: Pulse) -> None:
            with contextlib.closing(SandboxTree(self._sandbox, loop, pulse=pulse)) as tree:
                if self.parent is None:
                    # Our upload fills the ledger, but a plug-in may have put the files there in its own way.
                    if not ledger.base:
                        (reader := Copier(tree, pulse)).walk(lambda path, stamp: None)
                        ledger.base = reader.versions(reader.stamps)
                    ledger.repositories = {top: {} for top, name in map(split, ledger.base) if name == ".git"}
                # They are read in the copy, since the original's may have moved on already.
                ledger.repositories = {top: references_in(tree, top) for top in ledger.repositories}

        if self.parent is None or (ledger.repositories and is_on_host(self._sandbox)):
            await call.wait(lambda: off_loop(read))

"""What a tool knows about its own copy of a workspace, if it is a fork or its back end copies files."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from bashward.copies.commits import references_in, references_on_host
from bashward.files.copying import Copier, off_loop
from bashward.files.entries import split
from bashward.files.ledger import Ledger
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import Pulse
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
        if self.parent:  # the fork has filled the ledger
            return await start_sandbox()
        ledger, loop, original = self.ledger, asyncio.get_running_loop(), self._sandbox.spec.workspace
        ledger.original, ledger.base = original, {}
        await start_sandbox()

        def read(pulse: Pulse) -> None:
            with contextlib.closing(SandboxTree(self._sandbox, loop, pulse=pulse)) as tree:
                # Our upload fills the ledger, but a plug-in may have put the files there in its own way.
                if not ledger.base:
                    (reader := Copier(tree, pulse)).walk(lambda path, stamp: None)
                    ledger.base = reader.versions(reader.stamps)
                # The original's refs may have moved already, so they serve only if the sandbox has no git.
                ledger.repositories = {
                    top: references_in(tree, top) or references_on_host(original / top)
                    for top, name in map(split, ledger.base)
                    if name == ".git"
                }

        return await call.wait(lambda: off_loop(read))

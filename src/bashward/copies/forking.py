"""A second tool that goes on from where the first one stands."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Callable, Mapping
from pathlib import Path

from bashward.checkpoints.waiting import is_on_host
from bashward.config import Config, guarded_files, guarding, with_values
from bashward.copies.commits import References, references_on_host
from bashward.copies.own_copy import OwnCopy
from bashward.errors import BashwardError, ConfigError
from bashward.files.copying import Copier, Version, off_loop
from bashward.files.entries import Stamp, format_paths, split
from bashward.files.host_tree import HostTree
from bashward.files.ledger import Ledger
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import Pulse
from bashward.guards.copy_rules import Rules
from bashward.guards.git.forking import copy_repositories
from bashward.host.folder import Folder, remove_tree
from bashward.host.workers import cleaner, file_worker
from bashward.policy import Policy
from bashward.sandbox import Forks
from bashward.sandbox.lost_files import files_intact
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session
from bashward.session.snapshots import ShellSnapshots

_ALWAYS_GIVEN = ("limits", "network", "policy", "env")
_NEVER_GIVEN = ("backend", "image", "dockerfile", "as_built")


class Fork:
    """One attempt to fork. The caller must call `abandon` if, for any reason, it does not get the session."""

    def __init__(
        self,
        parent: Session,
        directory: str | os.PathLike[str] | None,
        config: Config | None,
        labels: Mapping[str, str] | None,
        new_session: Callable[..., Session],
    ) -> None:
        if not isinstance(labels, Mapping | None):
            raise BashwardError("labels must map strings to strings")
        self._parent, self._directory, self._new_session = parent, directory, new_session
        self._config, self._labels = _settings(parent.config, config), {**parent.labels, **(labels or {})}
        self._keeps_policy = config is None
        self._child: Session | None = None
        self._folder: Path | None = None
        self._remove: Callable[[], None] | None = None
        self._repositories: dict[str, References] = {}

    async def make(self, call: Call) -> Session:
        """The fork's session, started."""
        try:
            child, texts, policy = await self._parent.in_turn(call, lambda: self._copy(call))
            # Out of the first tool's turn, so that many forks can start at once.
            await child.in_turn(call, lambda: self._start(child, call, texts, policy))
        except Interrupted:
            raise BashwardError("the fork was interrupted") from None
        except BashwardError:
            raise
        except OSError as error:
            place = self._directory or "a temporary folder"
            raise BashwardError(f"cannot fork to {place}: {error.strerror}") from None
        if self._directory is None:
            child.after_close, self._remove = self._remove, None
        return child

    async def abandon(self) -> None:
        """Close the fork, and remove its files."""
        try:
            if self._child:
                await self._child.close()
        finally:
            if remove := self._remove:
                self._remove = None
                await cleaner.run(remove)

    async def _copy(self, call: Call) -> tuple[Session, Mapping[str, str], Policy]:
        """The new session, with the first shell's state and what its policy knows."""
        parent, sandbox = self._parent, self._parent.sandbox
        async with files_intact(sandbox):
            await parent.prepare(call)
            if (snapshot := await parent.use(ShellSnapshots).take()) is None:
                raise BashwardError("the shell did not give its variables, or they are too large to fork")
            policy, base = parent.gate.policy, {}
            if sandbox.traits.files != "own":
                loop = asyncio.get_running_loop()
                base = await call.wait(lambda: off_loop(lambda pulse: self._copy_files(loop, pulse)))
            elif self._directory is not None:
                raise BashwardError(
                    "this sandbox has no workspace on the host, so its fork takes no directory"
                )
            self._child = child = self._new_session(
                self._folder,
                self._config,
                self._labels,
                parent.audit_sink,
                parent.backend,
                parent.secrets.for_fork(self._config),
            )
            source: object = sandbox
            forked = isinstance(source, Forks) and await call.wait(lambda: source.fork_into(child.sandbox))
            if not forked and self._folder is None:
                raise BashwardError(
                    f"the {parent.backend.name!r} back end cannot fork without a workspace on the host"
                )
        if child.config.container.user == parent.config.container.user:
            withheld = set(parent.config.env.secrets) - set(child.config.env.secrets)
            given = parent.environment()
            child.shell.startup = parent.shell.startup.without(given.get(name, "") for name in withheld)
        child.is_temporary = self._directory is None
        await file_worker.run(lambda: child.secrets.inherit(parent.secrets))
        if self._folder:
            copy = child.use(OwnCopy)
            copy.parent = parent
            if is_on_host(sandbox):
                copy.ledger.original, copy.ledger.base = sandbox.spec.workspace, base
                copy.ledger.repositories = self._repositories
            else:
                copy.ledger.inherit(Ledger.of(sandbox))
        return child, snapshot.texts, policy

    async def _start(self, child: Session, call: Call, texts: Mapping[str, str], policy: Policy) -> None:
        await child.prepare(call)
        # Where the fork's config gives a variable another value, that one stands.
        before = self._parent.config.env.set
        given = {
            f"variable {name}" for name, value in child.config.env.set.items() if before.get(name) != value
        }
        texts = {key: text for key, text in texts.items() if key not in given}
        if notice := await child.use(ShellSnapshots).restore(texts):
            child.notices.add(notice)
        gate, workspace = child.gate, child.sandbox.workspace
        if self._keeps_policy:  # with the rules that the user has allowed since the start
            gate.fresh_policy = self._parent.gate.fresh_policy.moved(workspace)
        gate.policy = gate.fresh_policy.knowing(policy)

    def _copy_files(self, loop: asyncio.AbstractEventLoop, pulse: Pulse) -> dict[str, Version]:
        """Copy all but hidden files, sockets and devices. Returns the originals' versions. Blocks."""
        sandbox = self._parent.sandbox
        original, inside, on_host = str(sandbox.spec.workspace), sandbox.workspace, is_on_host(sandbox)
        folder, self._remove = _make_folder(self._directory, sandbox.spec.workspace)
        self._folder, rules, links = folder, Rules(sandbox.spec), {}

        def refuse(path: str, stamp: Stamp) -> str | None:
            is_special = stat.S_IFMT(stamp[0]) in (stat.S_IFSOCK, stat.S_IFCHR, stat.S_IFBLK)
            if split(path)[1] == ".git":
                self._repositories[split(path)[0]] = {}
                if on_host:
                    return ""
            return "" if is_special or rules.against_reading(f"{original}/{path}", stamp) else None

        def relink(path: str, text: str) -> str:
            """A link into the workspace comes to lead into the copy."""
            links[path] = text
            is_moved = inside == original and f"{text}/".startswith(f"{inside}/")
            return str(folder) + text.removeprefix(inside) if is_moved else text

        source = HostTree(sandbox.spec.workspace) if on_host else SandboxTree(sandbox, loop, pulse=pulse)
        with contextlib.closing(source), contextlib.closing(HostTree(folder, keep_times=True)) as target:
            copier = Copier(source, pulse, relink)
            copier.walk(refuse)
            if failed := target.apply(copier.actions(copier.stamps, exact=True)) | copier.left_out:
                raise BashwardError(f"cannot copy {format_paths(failed)}: {next(iter(failed.values()))}")
        if on_host:
            workspace = sandbox.spec.workspace
            tops = [workspace / top for top in self._repositories]
            copy_repositories(workspace, folder, tops, lambda *file: bool(rules.against_reading(*file)))
            # They are read in the copy, since the original's may have moved on already.
            self._repositories = {top: references_on_host(folder / top) for top in self._repositories}
        return copier.copied | {path: copier.copied[path]._replace(ref=text) for path, text in links.items()}


def _make_folder(directory: str | os.PathLike[str] | None, source: Path) -> tuple[Path, Callable[[], None]]:
    """An empty folder, and how to take away what the fork put there."""
    if directory is None:
        owned = Folder()
        (folder := owned.path / (source.name or "workspace")).mkdir()
        return folder, owned.remove
    try:
        folder = Path(directory).expanduser().resolve()
    except (TypeError, ValueError, RuntimeError):
        raise BashwardError(f"a fork's directory must be a path, not {directory!r:.80}") from None
    if folder.is_relative_to(source):
        raise BashwardError(f"a fork cannot lie in the workspace that it copies, as {folder} does")
    existed = folder.exists()
    # A private workspace may be all that keeps other users from its files.
    folder.mkdir(source.stat().st_mode & 0o777 | 0o700, parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise BashwardError(f"a fork needs an empty folder, and {folder} is not")

    def empty() -> None:
        remove_tree(folder)
        if existed:
            folder.mkdir()

    return folder, empty


def _settings(own: Config, given: Config | None) -> Config:
    """A `given` config brings its limits, network, policy and variables, and each section that it changes."""
    if given is None or given is own:
        return with_values(own, {"network.forward": ()})  # The first tool has those ports of the host.
    if not isinstance(given, Config):
        raise BashwardError(f"config must be a Config, such as Config.load(path), not {given!r:.80}")
    defaults = dict(Config())
    sections = {name: each for name, each in given if name in _ALWAYS_GIVEN or each != defaults[name]}
    config = guarding(own.model_copy(update=sections), *guarded_files(given))
    for key in _NEVER_GIVEN:
        if (value := getattr(own.sandbox, key, None)) != getattr(config.sandbox, key, None):
            raise ConfigError(f"sandbox.{key}: a fork goes on from the same files, so it must stay {value!r}")
    ports = tuple(each for each in config.network.forward if each not in own.network.forward)
    return with_values(config, {"network.forward": ports})

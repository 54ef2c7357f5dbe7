"""One Landlock sandbox: its rules, its supervisor, its limits and its proxy."""

import contextlib
import os
import pwd
import shutil
import signal
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from bashward.backends.landlock import root, ruleset, supervisor
from bashward.backends.landlock.loopback import Loopback
from bashward.backends.landlock.seccomp import supervising_filter
from bashward.backends.landlock.view import View, build_view, copy_caches, link_toolchains, refuse_own_files
from bashward.backends.local.programs import prepare_programs, with_additions
from bashward.backends.local.sandbox import TreeSandbox, find_bash, launcher_path
from bashward.backends.local.seccomp import compiled_filter
from bashward.backends.local.toolchains import toolchain_variables
from bashward.errors import BashwardWarning, StartError
from bashward.files.repository import find_repository
from bashward.guards.explain import NO_NETWORK, NO_PRIVILEGES, Explainer, Guards
from bashward.guards.git.guard import GitGuard
from bashward.guards.git.pointers import shares_with_targets
from bashward.guards.git.settings import is_git_old
from bashward.guards.limits import Limiter
from bashward.guards.mounts.home import KeptHome, install_variables
from bashward.guards.mounts.plan import check_workspace, find_hidden, inside
from bashward.guards.mounts.replaced import ReplacedShares
from bashward.guards.network import Egress
from bashward.guards.network.clients import add_java_properties
from bashward.host import linux, procfs
from bashward.host.child import SYSTEM_PATH, start_child
from bashward.host.workers import file_worker
from bashward.sandbox.protocol import Incident, Process, SandboxSpec, Traits

_MOST_NAMED = 3
_ONLY_WRITABLE = "commands can write to the workspace, $TMPDIR and $HOME, but not to /tmp or the system"


class Landlock(TreeSandbox):
    traits = Traits(confined=True, host_programs=True, keeps_files=True)

    def __init__(self, spec: SandboxSpec, *, on_trial: bool = False) -> None:
        """`on_trial` is for `doctor`, which needs no toolchains, so root opens no folders for them."""
        super().__init__(spec)
        self._on_trial = on_trial
        check_workspace(spec)
        refuse_own_files(spec, [] if "." in spec.config.sandbox.read else [spec.workspace])
        self.limiter, self.egress = Limiter(spec, namespaces=False), Egress(spec)
        self._replaced = ReplacedShares(self, self.limiter.has_jobs)
        self.monitors = [self.limiter, self.egress, self._replaced, Explainer(self, self._guards)]
        self._for_programs: dict[str, str] = {}
        self.version = 0
        """Of Landlock. Known after `start`."""
        self._user = "sandbox"
        self._view: View | None = None
        self._kept_home: KeptHome | None = None
        self._access: root.Access | None = None
        self._git: GitGuard | None = None
        self._loopback: Loopback | None = None
        self._has_java = "JAVA_HOME" in os.environ or shutil.which("java") is not None

    @property
    def scratch(self) -> str:
        return str(self._shared.with_name("state"))

    @property
    def _tmp(self) -> Path:
        return (self.spec.kept or self._shared.parent) / "tmp"

    @property
    def _home(self) -> Path:
        return self._kept_home.path if self._kept_home else self._tmp.with_name("home")

    @property
    def loss(self) -> str:
        cause = self.limiter.loss() or "the process that supervises the shell was killed"
        return f"{cause}; files were kept, $TMPDIR and home too"

    @property
    def user_id(self) -> int:
        """After `start`: whom commands run as."""
        return self._owner[0] if self._owner else os.geteuid()

    def describe(self) -> list[str]:
        settings = self.spec.config.sandbox
        lines = [
            "Commands run in a sandbox, without root. They can write to the workspace, $TMPDIR and $HOME, "
            "but not to /tmp. System folders and toolchains are read-only; other files cannot be opened."
        ]
        for label, paths in (("Also writable", settings.write), ("Read-only", settings.read)):
            if paths:
                lines.append(f"{label}: {', '.join(paths)}.")
        if settings.protect_git:
            lines.append("New git hooks, and git settings that start programs, are undone after each call.")
        return [*lines, *self.limiter.describe(), *self.egress.describe()]

    def environment(self) -> Mapping[str, str]:
        assert self._view is not None
        assert self._git is not None
        variables = toolchain_variables(os.environ)
        # These are written to, and their defaults lie in the private home.
        for name in ("CARGO_HOME", "GOPATH"):
            if not inside(Path(variables.get(name, "")), self._view.writable):
                variables.pop(name, None)
        temporary = str(self._tmp)
        variables |= self.egress.environment(folder=str(self._shared))
        # Java ignores $TMPDIR and $HOME, and commands cannot write to the folders that it would use.
        if self._has_java:
            add_java_properties(variables, {"java.io.tmpdir": temporary, "user.home": str(self._home)})
        variables |= {
            **self._git.environment(),
            **install_variables(str(self._home), os.environ.get("PATH") or SYSTEM_PATH),
            "HOME": str(self._home),
            "USER": self._user,
            "LOGNAME": self._user,
            "TMPDIR": temporary,
            "TMUX_TMPDIR": temporary,
            "BASHWARD_OUTPUT": str(self._shared / "output"),
        }
        return with_additions(variables, self._for_programs)

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        with self.limiter.making_room():
            return await super().spawn(argv, on_output)

    async def before_call(self) -> None:
        if self.alive:
            if self._access and self._access.lends_quickly:
                await file_worker.run(self._access.lend)
            await super().before_call()

    async def after_call(self, failed: bool, tail: str) -> None:
        if self._view is None:
            return
        await super().after_call(failed, tail)
        for port in self._loopback.refused_ports()[:_MOST_NAMED] if self._loopback else ():
            notice = f"network: the server on port {port} is the host's, not the sandbox's (network.allow)"
            self.spec.report(Incident("wall", notice, {"wall": "network", "port": port}))
        if failed and "rotocol not supported" in tail:
            self.spec.report(Incident("wall", "commands have no UDP or raw sockets", {"wall": "network"}))
        if "could not create lock file" in tail and ".s.PGSQL" in tail:
            notice = (
                'PostgreSQL cannot write there: start it with `-o "-k $TMPDIR"`, and export PGHOST=$TMPDIR'
            )
            self.spec.report(Incident("wall", notice, {"wall": "read-only"}))
        refused = "Permission denied" in tail or "Operation not permitted" in tail
        if refused and self._access and await file_worker.run(self._access.lend) > 0:
            self.spec.report(
                Incident("wall", "files that the host had added were not writable; they are now")
            )

    def _guards(self, tail: str) -> Guards:
        assert self._view
        return Guards(
            workspace=self.spec.workspace,
            read_only=_ONLY_WRITABLE if self._view.denies_path_in(tail) else "",
            offline="" if self.egress.proxied else NO_NETWORK,
            unprivileged=NO_PRIVILEGES,
            unshared=self._view.unshared,
            denies=True,
        )

    async def _launch(self) -> None:
        self.version = ruleset.usable_version()
        await self.egress.publish(self._shared, self._shared)
        view, bash = await file_worker.run(self._lay_out)
        self._view = view
        if not (git := self._git):
            git = self._git = GitGuard(
                self.spec, self._shared, mounts="never", has_jobs=self.limiter.has_jobs
            )
            self.monitors = [git, *self.monitors]
        await git.prepare(view.shares)
        await git.start()
        hidden = await file_worker.run(lambda: find_hidden(self.spec))
        git.settings.overlook(hidden)  # they cannot be hidden, but `git add -A` should not publish them
        await git.configure()
        if await file_worker.run(is_git_old):
            git.settings.include_in(self._home, self._owner)
        loopback = self._loopback = Loopback()
        with loopback.far_end as line:
            complaint = await self._connect(lambda link: self._run(view, bash, link, line.fileno()))
        if complaint is not None:
            raise _explain(complaint)
        assert self._launcher is not None
        assert self._child is not None
        if not (launchers := procfs.children(self._child)):
            raise _explain("")
        self._top = launchers[0]
        folders = [self._tmp, self._home, *(cache.layer for cache in view.caches)]
        await self.limiter.attach(self._top, spawned=self._launcher.running, folders=folders)
        await self.egress.attach(loopback)
        self._launcher.prelude = self.limiter.prelude
        if not self._has_run:
            self._warn_of_unhidden(hidden, view)

    def _lay_out(self) -> tuple[View, str]:
        shares = shares_with_targets(self.spec, find_repository(self.spec.workspace))
        bash = find_bash(shares.writable)
        compiled_filter()
        if self.spec.config.sandbox.persist_home and not (self._kept_home or self._on_trial):
            self._kept_home = KeptHome(self.spec)
        self._replaced.follow(shares)
        self._for_programs = prepare_programs(self.spec.config.limits, self._shared, self._shared)
        view = build_view(self.spec, shares, self._shared.parent, self._home, self.egress.trust_paths)
        if not self._has_run:
            self._owner = root.identity_for(self.spec.workspace)
            with contextlib.suppress(KeyError):
                self._user = pwd.getpwuid(self.user_id).pw_name
            self._create_folders(view, bash)
            copy_caches(view, self._home, self._owner)
        if self._owner:
            self._access = self._access or root.Access(self._owner)
            caches = [cache.path for cache in view.caches]
            needed = [] if self._on_trial else [*shares.readable, *view.toolchains, *caches]
            # pre-commit keeps each hook in a folder that only its owner can enter.
            needed += [each for cache in caches for each in cache.iterdir() if not each.is_symlink()]
            lent = [path for path in view.writable if path in shares.writable]
            self._access.open(lent, [*needed, self._shared, self._tmp, self._home])
        return view, bash

    def _create_folders(self, view: View, bash: str) -> None:
        """A folder that exists is left alone: a kept home may hold links that commands made."""
        for folder in (self._tmp, Path(self.scratch), self._home):
            if not folder.exists():
                folder.mkdir(0o700)
                if folder == self._home:
                    link_toolchains(view, folder)
                for made, _, _ in os.walk(folder):
                    os.chown(made, *(self._owner or (-1, -1)))
        # A process is named after the path that started it, so `pkill bash` misses the launcher.
        with contextlib.suppress(FileExistsError):
            (self._shared / "sandbox-init").symlink_to(bash)

    def _run(self, view: View, bash: str, link: int, line: int) -> int:
        """Start the supervisor. This runs on the thread that starts processes."""
        supervising, numbers = supervising_filter(self.version)
        script = [str(self._shared / name) for name in ("init", "pipes")]
        argv = self.limiter.wrap(supervisor.command())
        ids = self._owner or (os.geteuid(), os.getegid())
        program = supervisor.program(
            argv=[str(self._shared / "sandbox-init"), "--norc", *script, self.workspace],
            path=launcher_path(bash),
            identity=self._owner,
            groups=self._access.groups if self._access else [],
            account=[os.fsencode(str(each)) for each in (self._user, "x", *ids, "", self._home, bash)],
            cores=self.limiter.cores(id(self)),
            filters=[compiled_filter(), supervising],
            numbers=numbers,
            writable=tuple(bytes(path) + b"/" for path in view.writable),
            landlock_has_unix_sockets=self.version >= ruleset.UNIX_SOCKETS,
        )
        loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        with (
            linux.memory_file("supervisor") as file,
            ruleset.ruleset(self.version, view.grants, view.withheld) as rules,
        ):
            os.pwrite(file.fileno(), program, 0)
            return start_child(
                argv, loader, [link, link, link, file.fileno(), rules, line], calls_setsid=True
            )

    def _warn_of_unhidden(self, hidden: Sequence[Path], view: View) -> None:
        if names := [str(path) for path in hidden if inside(path, view.grants) and path.exists()]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            message = (
                f"commands can read {', '.join(names[:_MOST_NAMED])}{more}: the landlock back end cannot "
                "hide a file in the workspace. Keep secrets elsewhere"
            )
            warnings.warn(message, BashwardWarning, stacklevel=1)

    def _hasten_exit(self, child: int) -> None:
        # A command can stop the launcher from reading its input.
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGHUP)

    async def _after_stop(self) -> None:
        await self.egress.close()
        if loopback := self._loopback:
            self._loopback = None
            await loopback.close()
        await self.limiter.close()
        if self._git:
            await self._git.stop()

    async def _before_removal(self) -> None:
        if git := self._git:
            self._git, self.monitors = None, self.monitors[1:]
            await git.close()
        if home := self._kept_home:
            self._kept_home = None
            home.release()
        if access := self._access:
            self._access = None
            await file_worker.run(access.close)


def _explain(complaint: str) -> StartError:
    said = " ".join(complaint.split())[-400:] or "its supervisor ended without a word"
    if "cannot leave root" in said:
        return StartError(f"commands never run as root, and this root {said}", root.AS_A_USER)
    if "seccomp" in said:
        return StartError(
            f"{said}, as happens under WSL and inside another sandbox that supervises system calls",
            'use the "bubblewrap" or "container" back end',
        )
    return StartError(said, "`bashward doctor` shows which back ends start here")

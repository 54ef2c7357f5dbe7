"""One bubblewrap sandbox, with its limits, its proxy, and its protected paths."""

import asyncio
import contextlib
import json
import os
import pwd
import signal
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from bashward.backends.bubblewrap import root, trouble
from bashward.backends.bubblewrap.namespace import Namespace
from bashward.backends.bubblewrap.protection import COPIES, NamespaceProtection
from bashward.backends.bubblewrap.view import (
    Bind,
    View,
    build_view,
    create_folders,
    fill_shims,
    hosts_mounts,
    mount_arguments,
    passwd_mounts,
    with_protection,
)
from bashward.backends.local.programs import prepare_programs, with_additions
from bashward.backends.local.sandbox import LocalSandbox, find_bash, launcher_path
from bashward.backends.local.seccomp import compiled_filter
from bashward.backends.local.toolchains import toolchain_variables
from bashward.guards.caches import find_caches
from bashward.guards.devices import find_devices
from bashward.guards.explain import NO_NETWORK, NO_PRIVILEGES, Explainer, Guards
from bashward.guards.git.finding import own_repository
from bashward.guards.git.guard import GitGuard
from bashward.guards.git.pointers import shares_with_targets
from bashward.guards.git.settings import is_git_old
from bashward.guards.limits import Limiter
from bashward.guards.mounts.home import KeptHome, install_variables
from bashward.guards.mounts.plan import check_workspace, inside
from bashward.guards.mounts.replaced import ReplacedShares
from bashward.guards.network import Egress
from bashward.host import linux, procfs
from bashward.host.child import SYSTEM_PATH, find_program, start_child
from bashward.host.folder import SHARED
from bashward.host.workers import cleaner, file_worker
from bashward.sandbox.protocol import Process, SandboxSpec, Traits

_SECCOMP_FD, _INFO_FD = 3, 4
_ISOLATION = (
    "--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts",
    "--unshare-cgroup-try", "--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL",
    "--seccomp", str(_SECCOMP_FD), "--info-fd", str(_INFO_FD), "--chdir", "/",
)  # fmt: skip
# What root's commands see of themselves: as uid 0, tar and pip would misbehave.
_GUEST = (1000, 1000, "sandbox")
_without_size: set[str] = set()
"""Programs that cannot bound a tmpfs."""


class Bubblewrap(LocalSandbox):
    traits = Traits(files="mounted", confined=True, pid_namespace=True, host_programs=True, keeps_files=True)

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        check_workspace(spec)
        self.limiter, self.egress = Limiter(spec), Egress(spec, writes_hosts=True)
        self._replaced = ReplacedShares(self, self.limiter.has_jobs)
        self.monitors = [self.limiter, self.egress, self._replaced, Explainer(self, self._guards)]
        self._for_programs: dict[str, str] = {}
        self.program = ""
        self._protection: NamespaceProtection | None = None
        self._git: GitGuard | None = None
        self._kept_home: KeptHome | None = None
        self._view: View | None = None
        self._user = ""
        self._init = 0
        """The host's id for the launcher, which is process 1 inside."""
        self._proc_device = 0
        self._cause = ""

    @property
    def loss(self) -> str:
        return (
            f"{self._cause or self.limiter.loss() or 'the sandbox ended'}; files were kept, /tmp and home too"
        )

    def describe(self) -> list[str]:
        settings = self.spec.config.sandbox
        lines = [
            "Commands run in a sandbox, without root. They can write to the workspace and to a private /tmp "
            "and home. System folders and toolchains are read-only; the rest of the machine is not there."
        ]
        for label, paths in (
            ("Also writable", settings.write),
            ("The user's caches, where changes stay in the sandbox", settings.caches),
            ("Read-only", ["the workspace itself" if path == "." else path for path in settings.read]),
        ):
            if paths:
                lines.append(f"{label}: {', '.join(paths)}.")
        lines += NamespaceProtection.describe(settings)
        return [*lines, *self.limiter.describe(), *self.egress.describe()]

    def environment(self) -> Mapping[str, str]:
        assert self._view is not None
        assert self._git is not None
        variables = toolchain_variables(os.environ)
        # These are written to, and their defaults lie in the private home.
        for name in ("CARGO_HOME", "GOPATH"):
            if not inside(Path(variables.get(name, "")), self._view.shares.writable):
                variables.pop(name, None)
        variables["PATH"] = os.environ.get("PATH") or SYSTEM_PATH
        if self._view.private_home:
            variables |= install_variables(str(self._view.home), variables["PATH"])
        variables |= {
            **self._git.environment(),
            **self.egress.environment(folder=str(SHARED)),
            "HOME": str(self._view.home),
            "USER": self._user,
            "LOGNAME": self._user,
            "TMPDIR": "/tmp",
            "BASHWARD_OUTPUT": str(SHARED / "output"),
        }
        return with_additions(variables, self._for_programs)

    @property
    def bounds_shm(self) -> bool:
        return self.program not in _without_size

    async def start(self) -> None:
        try:
            await super().start()
        except trouble.NoNamespaces as error:
            raise await trouble.with_what_starts(error, self.spec) from None

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        with self.limiter.making_room():
            return await super().spawn(argv, on_output)

    async def before_call(self) -> None:
        if self._protection and self.alive:
            await super().before_call()

    async def after_call(self, failed: bool, tail: str) -> None:
        if self._protection and self._view:
            await super().after_call(failed, tail)

    def _guards(self, tail: str) -> Guards:
        assert self._protection is not None
        assert self._view is not None
        return Guards(
            workspace=self.spec.workspace,
            protected=self._protection.paths,
            read_only=self._view.read_only,
            offline="" if self.egress.proxied else NO_NETWORK,
            unprivileged=NO_PRIVILEGES,
            unshared=self._view.unshared,
        )

    async def _launch(self) -> None:
        self._cause = ""
        if not (self._git and self._protection):
            self._git = GitGuard(self.spec, self._shared, mounts="any time", has_jobs=self.limiter.has_jobs)
            self._protection = NamespaceProtection(self.spec, self._shared, self._git, self._end)
            self.monitors = [self._git, self._protection, *self.monitors]
        git, protection = self._git, self._protection
        view, bash = await file_worker.run(self._lay_out)
        self._view = view
        await git.prepare(view.shares, self._owner, _GUEST[:2] if self._owner else None)
        await file_worker.run(lambda: protection.prepare(view.shares, view.credentials))
        await git.start()
        binds = await file_worker.run(lambda: self._binds(view, git, protection))
        await _together(self._start_bubblewrap(binds, bash), git.configure())
        is_old = await file_worker.run(is_git_old)
        if is_old and view.private_home:
            git.settings.include_in(view.private_home, self._owner)
        assert self._launcher is not None
        self._proc_device = os.stat(f"/proc/{self._init}/root/proc").st_dev
        mounts = os.stat(f"/proc/{self._init}/ns/mnt").st_ino
        folders = [bind.source for bind in view.binds if bind.origin == "ours" and bind.writable]
        folders += git.folders
        # First, or the disk limit would count the copy of a cache as growth.
        await protection.attach(self._init, mounts, self._owner, view.caches)
        await _together(
            self.limiter.attach(self._init, spawned=self._launcher.running, folders=folders),
            self._open_proxy(),
        )
        self._launcher.prelude = self.limiter.prelude
        protection.watch()

    async def _open_proxy(self) -> None:
        await self.egress.publish(self._shared, SHARED)
        await self.egress.attach(Namespace(self._init))

    def _lay_out(self) -> tuple[View, str]:
        spec = self.spec
        shares = shares_with_targets(spec, own_repository(spec))
        if (program := find_program("bwrap", shares.writable)) is None:
            raise trouble.not_installed()
        bash = find_bash(shares.writable)
        self.program = os.path.realpath(program)
        compiled_filter()
        if self._owner is None and root.is_host_root():
            self._owner = root.unused_identity()
        if spec.config.sandbox.persist_home and not self._kept_home:
            self._kept_home = KeptHome(spec)
        home = self._kept_home.path if self._kept_home else None
        guarded = [*spec.private, *(Path(os.path.expanduser(text)) for text in spec.config.sandbox.hide)]
        devices = find_devices(spec.config.sandbox.devices)
        self._replaced.follow(shares)
        self._for_programs = prepare_programs(spec.config.limits, self._shared, SHARED)
        caches = find_caches(spec, shares, self._shared.parent)
        view = build_view(
            shares, self._shared.parent, self.egress.trust_paths, home, guarded, spec.kept, devices, caches
        )
        return view, bash

    def _binds(self, view: View, git: GitGuard, protection: NamespaceProtection) -> list[Bind]:
        if git.is_stale:  # a repository could not be given a private one
            protection.prepare(view.shares, view.credentials)
        (self._shared / COPIES.name).mkdir(exist_ok=True)
        binds = [*view.binds, Bind(git.folders[0], COPIES, False, "ours")]
        return with_protection(binds, protection.for_bubblewrap(view.caches), protection.masks.get)

    async def _start_bubblewrap(self, binds: list[Bind], bash: str) -> None:
        assert self._git is not None
        while True:
            with linux.memory_file("info") as info:
                try:
                    complaint = await self._connect(lambda link: self._run(binds, bash, link, info.fileno()))
                except root.NotRemappable:
                    # The next best to a user who owns nothing is the one whose workspace it is.
                    status = self.spec.workspace.stat()
                    if 0 in (status.st_uid, status.st_gid) or self._owner == (status.st_uid, status.st_gid):
                        raise
                    self._owner = status.st_uid, status.st_gid
                    self._git.hand_over(self._owner)
                except PermissionError as error:
                    raise trouble.explain(str(error), self.program) from error
                else:
                    if complaint is None:
                        self._init = json.loads(os.pread(info.fileno(), 1 << 16, 0))["child-pid"]
                        return
                    if not trouble.refuses_size(complaint) or self.program in _without_size:
                        raise trouble.explain(complaint, self.program)
                    _without_size.add(self.program)
            await self._end_launcher()

    def _run(self, binds: list[Bind], bash: str, link: int, info: int) -> int:
        """Start bubblewrap. This runs on the thread that starts processes."""
        assert self._view is not None
        create_folders(self._view, self._owner)
        uid, gid, self._user = _GUEST if self._owner else (os.getuid(), os.getgid(), _user_name())
        binds = [*binds, *passwd_mounts(self._user, uid, gid, self._view.home, self._shared)]
        binds += hosts_mounts(self._shared, {each.name: str(each.address) for each in self.egress.names})
        with contextlib.ExitStack() as stack:
            argv = [self.program]
            if self._owner:
                system = [bind.source for bind in binds if bind.origin == "system"]
                program = Path(self.program)
                itself = Bind(program, program, False, "system" if inside(program, system) else "user")
                *binds, itself = stack.enter_context(root.staged([*binds, itself], self._owner))
                argv = [*root.drop_to(self._owner), str(itself.source)]
            shm_size = self.limiter.shm_size if self.bounds_shm else None
            argv += [*_ISOLATION, "--uid", str(uid), "--gid", str(gid)]
            argv += ["--setenv", "PATH", launcher_path(bash)]
            argv += mount_arguments(binds, self._view, shm_size)
            argv += ["--", bash, "--norc", str(SHARED / "init"), str(SHARED / "pipes"), self.workspace]
            rules = stack.enter_context(linux.memory_file("seccomp"))
            os.pwrite(rules.fileno(), compiled_filter(), 0)
            return start_child(self.limiter.wrap(argv), {}, [link, link, link, rules.fileno(), info])

    async def _while_starting(self) -> None:
        if (view := self._view) and view.shims:
            await file_worker.run(lambda: fill_shims(view, self._owner))

    def _host_pid(self, pid: int) -> int | None:
        return next(
            (child for child in procfs.children(self._init)[::-1] if procfs.innermost_pid(child) == pid), None
        )

    def _hasten_exit(self, child: int) -> None:
        # A command can stop process 1 from reading its input, but not from being killed by the host.
        for init in procfs.children(child):
            with contextlib.suppress(ProcessLookupError):
                os.kill(init, signal.SIGKILL)

    async def _after_stop(self) -> None:
        if self._protection:
            await self._protection.stop_watching()
        if self._git:
            await self._git.stop()
        await self.egress.close()
        await self.limiter.close()

    async def _before_removal(self) -> None:
        if git := self._git:
            self._git, self.monitors = None, self.monitors[2:]
            await git.close()
        if protection := self._protection:
            self._protection = None
            await cleaner.run(protection.close)
        if home := self._kept_home:
            self._kept_home = None
            home.release()

    def _open_table(self) -> procfs.ProcessTable:
        table = procfs.ProcessTable(self._init, namespace=True)
        if os.fstat(table.proc).st_dev != self._proc_device:  # the id has gone to another process
            table.close()
            raise ProcessLookupError
        return table

    def _end(self, cause: str) -> None:
        if (launcher := self._launcher) and launcher.connected and self._child:
            self._cause = f"the sandbox was started afresh to keep its paths protected ({cause})"
            self._hasten_exit(self._child)
            launcher.disconnect()


def _user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return _GUEST[2]


async def _together(*steps: Awaitable[None]) -> None:
    """Run steps side by side. None is left running when one fails."""
    outcomes: Sequence[BaseException | None] = await asyncio.gather(*steps, return_exceptions=True)
    for outcome in outcomes:
        if outcome is not None:
            raise outcome

"""`run_process`: the application's own programs. They pass the log, but not the policy or the queue."""

import asyncio
import os
import posixpath
import secrets
import shlex
import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bashward.errors import AuditError, BashwardError, BashwardWarning, SandboxError
from bashward.sandbox.lost_files import files_intact, require_files
from bashward.sandbox.program import ProcessResult, Program, Programs
from bashward.session.call import Call, Interrupted
from bashward.session.extension import Extension
from bashward.session.session import Session
from bashward.shell.startup import Startup, parse_startup, probe

Word = str | os.PathLike[str]

# Unless the file $1 still holds the text on stdin, saves that text in the folder $2, and prints where.
_COPY_IF_EDITED = """
was=$(cat); [[ $([[ -f $1 ]] && cat <"$1") != "$was" ]] || exit 0
copy=$(mktemp -p "$2") && printf '%s\\n' "$was" >"$copy" && printf %s "$copy"
"""


class SessionPrograms(Extension):
    def __init__(self, session: Session) -> None:
        self._session = session
        self._programs = Programs(session.sandbox)
        self._running: dict[Call, asyncio.Event] = {}
        self._startups: dict[str, Startup | None] = {}
        """By the name that `user` had. None for the shell's own user, whose files a setup may yet change."""

    async def run(
        self,
        call: Call,
        argv: Sequence[Word],
        stdin: bytes,
        cwd: Word | None,
        env: Mapping[str, str] | None,
        user: str | int | None,
        timeout: float | None,
    ) -> ProcessResult:
        session = self._session
        words, variables = _check(argv, stdin, env)
        folder, name = _text("." if cwd is None else cwd, "cwd"), _user(user)
        if session.closed:
            raise BashwardError("this tool is closed")
        self._running[call] = asyncio.Event()
        try:
            async with files_intact(session.sandbox, processes_too=True):
                await session.prepare_beside_calls(call)
                await require_files(session.sandbox, processes_too=True)
                folder = posixpath.normpath(posixpath.join(session.sandbox.workspace, folder))
                startup = await self._startup_of(call, name)
                defaults, unset = await self._defaults(call, name, startup), startup.to_unset(session.config)
                program = Program(words, folder, defaults, variables, name, bytes(stdin), unset)
                result = await self._logged(call, program, timeout or session.config.limits.timeout)
                session.shell.note_setup()
                if not (session.busy or session.closed):
                    await session.in_turn(call, self._check_guards)
            return result
        except Interrupted:
            raise BashwardError("the process was interrupted") from None
        finally:
            self._running.pop(call).set()

    async def interrupt(self) -> None:
        running = dict(self._running)
        for call in running:
            call.interrupt()
        for ended in running.values():
            await ended.wait()
        self._programs.close()

    async def _defaults(self, call: Call, user: str, startup: Startup) -> dict[str, str]:
        """Every bash that a grader starts reads BASH_ENV, so that must lead to the text that it first had."""
        defaults = self._session.environment(startup)
        if (first := startup.bash_env) and first.value == defaults.get("BASH_ENV"):
            sandbox = self._session.sandbox
            argv = ["bash", "--norc", "-pc", _COPY_IF_EDITED, "bashward", first.path, sandbox.scratch]
            program = Program(argv, "/", {}, user=user, stdin=os.fsencode(first.text))
            done = await call.wait(lambda: self._programs.run(program, self._session.config.limits.timeout))
            if done.exit_code != 0:
                raise SandboxError(f"cannot copy the file that BASH_ENV names: {done.stderr!r:.200}")
            defaults["BASH_ENV"] = os.fsdecode(done.stdout) or first.value
        return defaults

    async def _startup_of(self, call: Call, user: str) -> Startup:
        """Another user gets its own `~/.bashrc`, and nothing from the one that commands can write."""
        shells = await call.wait(self._session.shell.startup_for_programs)
        if not user or shells.uid is None:
            return shells
        if user not in self._startups:
            defaults = self._session.environment(Startup())
            # As one of the program's own variables, BASH_ENV is passed on without being read.
            program = Program(probe(), "/", defaults, {"BASH_ENV": defaults.get("BASH_ENV", "")}, user)
            own = parse_startup((await call.wait(lambda: self._programs.run(program, None))).stdout)
            if own.bash_env and shells.bash_env and own.bash_env.path == shells.bash_env.path:
                own = replace(own, bash_env=shells.bash_env)
            self._startups[user] = None if own.uid == shells.uid else own
        return self._startups[user] or shells

    async def _check_guards(self) -> None:
        """Some guards act when a call ends. If one is running, its own end will do."""
        if (sandbox := self._session.sandbox).alive:
            await sandbox.after_call(False, "")

    async def _logged(self, call: Call, program: Program, timeout: float) -> ProcessResult:
        log, redact = self._session.log, self._session.gate.redact
        call.id = f"process_{secrets.token_hex(8)}"
        log.call(
            call_id=call.id,
            tool="process",
            directory=await redact(program.folder),
            # Each word by itself, since quoting can change how a secret is spelled.
            command=shlex.join([await redact(word) for word in program.argv]),
            verdict="allow",
            rule=None,
            reason="run by the application" + (f", as {await redact(program.user)}" if program.user else ""),
            approved_by=None,
        )
        began, status, said, result = time.perf_counter(), "interrupted", "interrupted", None
        try:
            result = await call.wait(lambda: self._programs.run(program, timeout))
            status = "timed_out" if result.timed_out else "exited"
            said = f"{len(result.stdout)} bytes of stdout and {len(result.stderr)} of stderr"
            return result
        except SandboxError as error:
            status, said = "shell_lost", await redact(str(error))
            raise
        finally:
            try:
                log.result(
                    call_id=call.id,
                    status=status,
                    exit_code=result.exit_code if result else None,
                    duration=time.perf_counter() - began,
                    content=f"[{said}]",
                    output_size=len(result.stdout) + len(result.stderr) if result else 0,
                    output_sha256=None,
                )
            except AuditError as error:
                warnings.warn(
                    f"a result is missing from the audit log: {error}", BashwardWarning, stacklevel=1
                )


def _check(argv: object, stdin: object, env: object) -> tuple[list[str], dict[str, str]]:
    if isinstance(argv, str | bytes) or not isinstance(argv, Sequence) or not argv:
        raise BashwardError(f'argv must be a list of words, such as ["bash", "-c", text], not {argv!r:.80}')
    if not isinstance(stdin, bytes | bytearray | memoryview):
        raise BashwardError(f"stdin must be bytes, not {type(stdin).__name__}")
    if not isinstance(env, Mapping | None):
        raise BashwardError(f"env must map names to values, not be a {type(env).__name__}")
    variables = {
        _text(name, "a name in env"): _text(value, f"env[{name!r}]") for name, value in (env or {}).items()
    }
    for name in variables:
        if not name or "=" in name:
            raise BashwardError(f"{name!r} cannot be the name of a variable")
    return [_text(word, "each word of argv") for word in argv], variables


def _user(user: object) -> str:
    if user is None:
        return ""
    name = str(user) if type(user) is int else _text(user, "user")
    if not name or name.startswith(("-", ":")):
        raise BashwardError(f'user must be a name or a number, such as "root" or "1000:1000", not {user!r}')
    return name


def _text(value: object, what: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise BashwardError(f"{what} must be a string, not {type(value).__name__}")
    try:
        if b"\0" not in os.fsencode(text):
            return text
    except UnicodeEncodeError:
        pass
    raise BashwardError(f"{what} cannot hold a NUL or a lone surrogate")

"""The sandbox provider `bashward`: one tool for each sample, reached through `run_process`."""

import contextlib
import errno
import os
import re
from typing import TYPE_CHECKING, Any, ClassVar

import anyio
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

import bashward
from bashward.errors import SandboxError, SandboxLost

if TYPE_CHECKING:
    from bashward.host.folder import Folder

_NO_TIMEOUT = 365 * 86_400
_FILE_SECONDS = 600
_NOT_EXECUTABLE = re.compile(rb"(bashward|setpriv|chroot|\S*env): .*(Permission denied|Is a directory)\n")
# Root is refused too where a file's mode lets nobody in, unless the caller asked for that user by name.
_CHECK = """
refuse() { echo "$1" >&2; exit 1; }
[[ -d $1 ]] && refuse "Is a directory"
[[ -e $1 && $2 ]] && ((EUID == 0 && !(8#$(stat -Lc %a -- "$1") & 8#$2))) && refuse "Permission denied"
"""
_READ = _CHECK + 'exec head -c "$3" <"$1"'
_WRITE = _CHECK + '[[ $1 != ?*/* ]] || mkdir -p -- "${1%/*}" && exec cat >"$1"'
_ERRNOS = {os.strerror(number): number for number in errno.errorcode}


@sandboxenv(name="bashward")
class BashwardSandbox(SandboxEnvironment):
    """Its config is a `Config`, a config file or a Dockerfile. With none: bubblewrap, on an empty folder."""

    _settings: ClassVar[dict[object, "bashward.Config"]] = {}
    """For each config of a run. Inspect writes its logs into the folder that an image is built from."""

    def __init__(self, tool: "bashward.AsyncBashTool", folder: "Folder | None" = None) -> None:
        super().__init__()
        self.tool = tool
        self._folder = folder

    @classmethod
    def config_files(cls) -> list[str]:
        compose = [f"{start}compose.{end}" for start in ("", "docker-") for end in ("yaml", "yml")]
        return ["bashward.toml", *compose, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> "bashward.Config":
        return bashward.Config(**config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        cls._settings[config] = await cls._resolve(config)

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        cls._settings.pop(config, None)

    @classmethod
    async def _resolve(cls, config: SandboxEnvironmentConfigType | None) -> "bashward.Config":
        from bashward.integrations.inspect._settings import resolve

        return await resolve(config, cls.config_files())

    def default_polling_interval(self) -> float:
        return 0.2

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        from bashward.host.folder import Folder
        from bashward.tool.base import runner_of

        settings = cls._settings.get(config) or await cls._resolve(config)
        async with contextlib.AsyncExitStack() as on_failure:
            folder = workspace = None
            if not settings.sandbox.as_built:
                on_failure.callback((folder := Folder()).remove)
                (workspace := folder.path / "workspace").mkdir()
            tool = bashward.AsyncBashTool(workspace, config=settings, labels={"inspect_task": task_name})
            runner_of(tool).session.is_temporary = True  # so nothing is recorded for an undo until asked
            await on_failure.enter_async_context(tool)
            on_failure.pop_all()
        return {"default": cls(tool, folder)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                sandbox = environment.as_type(BashwardSandbox)
                await sandbox.tool.aclose()
                if folder := sandbox._folder:
                    sandbox._folder = None
                    await anyio.to_thread.run_sync(folder.remove)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        done = await self._run(cmd, input or b"", user, timeout or _NO_TIMEOUT, cwd=cwd, env=env)
        if done.exit_code == 126 and not done.stdout and _NOT_EXECUTABLE.match(done.stderr):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        assert done.exit_code is not None
        return ExecResult(done.exit_code == 0, done.exit_code, _end_of(done.stdout), _end_of(done.stderr))

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        await self._on_file(_WRITE, file, "222", contents, user)

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> Any:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        done = await self._on_file(_READ, file, "444", b"", user, str(limit + 1))
        if len(done.stdout) > limit or done.truncated:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return done.stdout.decode() if text else done.stdout

    async def _on_file(
        self, script: str, file: str, bits: str, stdin: str | bytes, user: str | None, *more: str
    ) -> "bashward.ProcessResult":
        argv = ["bash", "--norc", "-pc", script, "bashward", file, "" if user else bits, *more]
        done = await self._run(argv, stdin, user, _FILE_SECONDS, env={"LC_ALL": "C"})
        if done.exit_code == 0:
            return done
        reason = done.stderr.decode(errors="replace").strip().rpartition(": ")[2]
        number = _ERRNOS.get(reason, errno.EIO)
        # Inspect tells the model of the usual kinds only, and ends the sample on any other.
        number = {errno.EROFS: errno.EACCES, errno.EEXIST: errno.ENOENT, errno.ENOTDIR: errno.ENOENT}.get(
            number, number
        )
        raise OSError(number, reason or f"the copy ended with status {done.exit_code}", file)

    async def _run(
        self, argv: list[str], stdin: str | bytes, user: str | None, timeout: float, **options: Any
    ) -> "bashward.ProcessResult":
        from bashward.sandbox.program import UserUnavailable

        data = stdin.encode() if isinstance(stdin, str) else stdin
        try:
            done = await self.tool.run_process(argv, stdin=data, user=user, timeout=timeout, **options)
        except UserUnavailable as error:
            raise SandboxUserUnsupportedError(str(error)) from None
        except SandboxError as error:
            # After SandboxUnavailableError in a tool, Inspect goes on with the sample and scores it.
            if isinstance(error, OSError | SandboxLost):
                raise
            raise SandboxUnavailableError(str(error)) from None
        if done.timed_out:
            so_far = _end_of(done.stdout + done.stderr)
            raise SandboxTimeoutError(f"timed out after {timeout} s", so_far, reason="command")
        return done


def _end_of(output: bytes) -> str:
    """As Inspect's own providers do, keep the end of output that is too long."""
    limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
    # Twice, since each byte that is not text becomes three.
    text = output[-limit:].decode(errors="replace")
    return text.encode()[-limit:].decode(errors="ignore")

"""Exceptions are for misuse and a broken host. Failure, timeout and refusal are results."""

import errno
import os


class BashwardError(Exception):
    """Base of every exception that bashward raises. Its text is fit to show to a user."""


class ConfigError(BashwardError):
    """A setting is unknown, has a bad value, or cannot be enforced."""


class SandboxError(BashwardError):
    """The sandbox did not start, or is gone. Nothing runs without it."""


class StartError(SandboxError):
    """A back end cannot start on this machine."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"the sandbox did not start, so nothing was run: {self.cause}. Remedy: {self.remedy}"


class SandboxLost(SandboxError):
    """The sandbox's own files, or its processes, are gone, so what is there now must not be graded."""


class AuditError(BashwardError):
    """The audit log cannot be written or read."""


class BashwardWarning(UserWarning):
    """A default that this machine or back end cannot enforce."""


class _NotFound(SandboxError, FileNotFoundError):
    pass


class _IsADirectory(SandboxError, IsADirectoryError):
    pass


class _NotADirectory(SandboxError, NotADirectoryError):
    pass


class _Forbidden(SandboxError, PermissionError):
    pass


_FILE_ERRORS: dict[int, type[OSError]] = {
    errno.ENOENT: _NotFound,
    errno.EISDIR: _IsADirectory,
    errno.ENOTDIR: _NotADirectory,
    errno.EACCES: _Forbidden,
    errno.EPERM: _Forbidden,
    errno.EROFS: _Forbidden,
}


def with_cause(message: str, number: int | None = None) -> SandboxError:
    """An error that is also the usual OSError for `number`, or else for the words that `message` ends in."""
    number = number or next((each for each in _FILE_ERRORS if message.endswith(os.strerror(each))), 0)
    if number not in _FILE_ERRORS:
        return SandboxError(message)
    error = _FILE_ERRORS[number](message)
    error.errno = number
    assert isinstance(error, SandboxError)
    return error


def how_to_install(extra: str) -> str:
    return f'run `pip install ".[{extra}]"` in a clone of bashward'

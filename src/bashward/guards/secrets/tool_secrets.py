"""One tool's secrets, and the redactors that mask them."""

import asyncio
import contextlib
import inspect
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping

from bashward.config import Config
from bashward.errors import BashwardError, BashwardWarning, ConfigError
from bashward.guards.secrets.fingerprints import Fingerprint
from bashward.guards.secrets.workspace import WorkspaceValues
from bashward.host.threads import compute
from bashward.output import Redactor, host_credentials
from bashward.output.named import Secret
from bashward.output.spans import find_placeholders, placeholder_for
from bashward.policy import Decision, Policy, Verdict
from bashward.sandbox.protocol import SandboxSpec

GivenSecrets = Mapping[str, str | Callable[[], str]]
"""For `env.secrets` and `network.credentials`, by variable. A credential's value may be a function."""

_SHORTEST_RETURNED = 4
_WATCH_SECONDS = 0.1
# No option, path, host, second word or shell syntax.
_PLAIN_WORD = re.compile(r"[^\s./;&|<>()`-][^\s./;&|<>()`]*")


class ToolSecrets:
    """Reads the host's environment once, so that a later change to it reaches no other tool's commands."""

    def __init__(self, config: Config, given: GivenSecrets | None = None) -> None:
        """`given` stands in place of `os.environ` for every name that the config lists as a secret."""
        self._config = config
        self.environment = dict(os.environ)
        """The host's variables as they were, with the given values of `env.secrets`."""
        credential_names = [each.env for each in config.network.credentials]
        self._reads_environment = given is None
        if given is None:
            names = (*config.env.secrets, *credential_names)
            given = {name: os.environ[name] for name in names if name in os.environ}
        self.given = _checked(given, config)
        fixed = {name: value for name, value in self.given.items() if isinstance(value, str)}
        for name in config.env.secrets:
            self.environment.pop(name, None)
            self.environment |= {name: fixed[name]} if name in fixed else {}
        fixed |= {name: config.env.set[name] for name in config.env.secrets if name in config.env.set}
        self.values = host_credentials(os.environ) | fixed
        """The application's own secrets, by name."""
        self.credentials: GivenSecrets = {
            name: value if isinstance(value := self.given.get(name, ""), str) else self._masking(name, value)
            for name in credential_names
        }
        """For the proxy. What a function returns is masked by the time that the proxy has it."""
        self._workspace: WorkspaceValues | None = None
        self._from_files: list[Secret] = []
        self._inherited: list[Fingerprint] = []
        settings = config.redaction
        arguments = self.values, settings.patterns, settings.keep
        self.redactor = Redactor(*arguments, by_looks=settings.enabled, catch_up=self._catch_up)
        """For output, files and diffs."""
        self.command_redactor = Redactor(*arguments, by_looks=settings.enabled)
        """For commands, and questions about them. No command can add to what it masks."""
        # The host's own stays masked though `secrets=` gives its name another value.
        self._add(
            [Secret(name, value) for name, value in host_credentials(os.environ).items() if name in fixed]
        )

    def for_fork(self, config: Config) -> GivenSecrets:
        """A fork's secrets. Names that its config adds come from the same source as this tool's."""
        credential_names = {each.env for each in config.network.credentials}
        names = (*config.env.secrets, *credential_names) if self._reads_environment else ()
        added = {name: os.environ[name] for name in names if name in os.environ}
        return added | {
            name: value
            for name, value in self.given.items()
            if isinstance(value, str) or name in credential_names
        }

    def warn_of_missing(self) -> None:
        if missing := [name for name in self._config.env.secrets if name not in self.values]:
            message = f"env.secrets names {', '.join(missing)}, which is not set"
            warnings.warn(message, BashwardWarning, stacklevel=5)

    def open(self, spec: SandboxSpec, notify: Callable[[str], None]) -> None:
        """Before the first command: read the workspace's secret files, and begin to follow them. Blocks."""
        if self._workspace or not (self._config.redaction.enabled and spec.workspace.is_dir()):
            return
        workspace = WorkspaceValues(spec, self._mask_in_output, notify)
        try:
            workspace.remember(self._inherited)
            workspace.catch_up()
        except BaseException:
            workspace.close()
            raise
        self._workspace = workspace
        # An earlier tool's command may have chosen even these, so none is taken that could say what a
        # command does, or to which file.
        self.command_redactor.add(
            Secret(name, value, "exactly")
            for value, name in workspace.known.items()
            if _PLAIN_WORD.fullmatch(value) and not os.path.lexists(spec.workspace / value)
        )

    def inherit(self, parent: "ToolSecrets") -> None:
        """Before a fork opens: it lacks the hidden files, but has the copies of their values. Blocks."""
        parent._catch_up("")
        if self._config.redaction.enabled:
            self._mask_in_output([*parent._from_files])
        if parent._workspace:
            self._inherited = parent._workspace.fingerprints()

    def from_files(self) -> list[str]:
        """The values that the workspace's secret files have or had. Blocks, and raises SandboxError."""
        self._catch_up("")
        return [secret.value for secret in self._from_files]

    def learn(self, path: str, read: Callable[[], bytes | None]) -> None:
        """Mask the values in another version of the workspace's file `path`, if that is a secret file."""
        if self._workspace:
            self._workspace.learn(path, read)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """On the event loop, around a command: notice the secret files that it writes and later removes."""

        async def watch() -> None:
            while workspace := self._workspace:
                with contextlib.suppress(OSError):
                    await compute(workspace.hold_new_files, 0)
                await asyncio.sleep(_WATCH_SECONDS)

        # Most commands end before the timer does, and so need no task.
        tasks: list[asyncio.Task[None]] = []
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_WATCH_SECONDS, lambda: tasks.append(loop.create_task(watch())))
        try:
            yield
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()

    def close(self) -> None:
        """Stop following the workspace. The values that are known stay masked."""
        workspace, self._workspace = self._workspace, None
        if workspace:
            workspace.close()

    def placeholder_in(self, command: str) -> str | None:
        """The first placeholder in it that may stand for a secret. An earlier tool may have shown it."""
        ours = set(map(placeholder_for, (*self.values, *self.given, "pattern")))
        enabled = self._config.redaction.enabled
        return next(
            (each for each in find_placeholders(command.replace("\\", "")) if enabled or each in ours), None
        )

    def placeholder_added(self, before: bytes, after: bytes) -> str | None:
        """A placeholder that stands for a secret, and that a file's new text has more often than its old.

        Even a new file is in question, since it can be moved over the one that holds the secret.
        """
        if b"[REDACTED:" not in after:
            return None
        # An earlier tool may have shown the placeholder of any value that we know.
        names = [*self.values, *(secret.name for secret in self._from_files)]
        ours = map(str.encode, {*self.redactor.issued, *map(placeholder_for, names)})
        return next((each.decode() for each in ours if after.count(each) > before.count(each)), None)

    def judge(self, policy: Policy, command: str, directory: str) -> Decision:
        """The policy's verdict, unless the command could write a placeholder where the real value stands."""
        self._catch_up("")  # now, since the command may move or remove a secret file that has just changed
        decision = policy.check(command, directory)
        placeholder = None if decision.verdict is Verdict.DENY else self.placeholder_in(command)
        if placeholder is None or policy.only_reads(command, directory):
            return decision
        reason = (
            f"{placeholder} is a redaction placeholder, and a command that writes could put it in place of "
            "the real secret; leave the secret where it is, and change the text around it, as with `sed -i` "
            "or str_replace"
        )
        return Decision(Verdict.DENY, reason, "redaction placeholder")

    def _catch_up(self, text: str) -> None:
        if workspace := self._workspace:
            workspace.catch_up(text)

    def _mask_in_output(self, secrets: list[Secret]) -> None:
        self.redactor.add(secrets)
        self._from_files += secrets

    def _add(self, secrets: list[Secret]) -> None:
        self.redactor.add(secrets)
        self.command_redactor.add(secrets)

    def _masking(self, name: str, function: Callable[[], str]) -> Callable[[], str]:
        masked: set[str] = set()

        def current_value() -> str:
            value = function()
            if isinstance(value, str) and value not in masked and len(value.strip()) >= _SHORTEST_RETURNED:
                self._add([Secret(name, value)])
                masked.add(value)
            return value

        return current_value


def _checked(given: object, config: Config) -> GivenSecrets:
    """No message shows a value."""
    if not (isinstance(given, Mapping) and all(isinstance(name, str) for name in given)):
        raise BashwardError('secrets must map names to values, such as {"TOKEN": token}')
    credential_names = {each.env for each in config.network.credentials}
    for name, value in given.items():
        if inspect.iscoroutinefunction(value):
            raise BashwardError(f"secrets[{name!r}] must be a plain function; it is called on a thread")
        if callable(value):
            if name not in credential_names or name in config.env.secrets:
                raise ConfigError(
                    f"secrets[{name!r}] is a function, which only a name in network.credentials may have"
                )
        elif not isinstance(value, str):
            raise BashwardError(f"secrets[{name!r}] must be a string, not {type(value).__name__}")
        elif re.search("[\0\ud800-\udc7f\udd00-\udfff]", value):
            raise BashwardError(f"secrets[{name!r}] cannot hold a NUL or a lone surrogate")
    return dict(given)

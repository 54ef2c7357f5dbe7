"""What the sync and async agents share: their arguments, the system prompt, and resuming."""

import copy
import inspect
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, ClassVar, Generic, TypeVar

from bashward.agent.conversation import Conversation, Json
from bashward.agent.events import Event, Usage
from bashward.agent.history import read_history
from bashward.agent.loop import Loop
from bashward.agent.platforms import platform_of
from bashward.agent.request import Requests, context_edits
from bashward.agent.steps import Call, Forget, Recall, Step
from bashward.agent.tools import Tool, runs_code
from bashward.agent.transcript import Transcript
from bashward.errors import BashwardError, ConfigError
from bashward.session.call import Call as ToolCall
from bashward.tool.base import runner_of
from bashward.tool.editor import bash_of

DEFAULT_MAX_TURNS = 200
RESUMED = (
    "[This conversation was resumed in a new shell. The working directory, variables, functions, "
    "background jobs and the sandbox's temporary files are gone. The workspace's files remain.]"
)
_Bash = TypeVar("_Bash")


class _BeforeRun(dict[str | None, Callable[[], None]]):
    """What to do just before each call runs, by its id. Several agents may share one tool."""

    def __call__(self, call_id: str | None) -> None:
        if begin := self.get(call_id):
            begin()


class AgentBase(Generic[_Bash]):
    _asynchronous: ClassVar[bool]

    def __init__(
        self,
        client: Any,
        bash: _Bash,
        *,
        model: str | None = None,
        system: str = "",
        tools: Iterable[Any] = (),
        max_turns: int | None = DEFAULT_MAX_TURNS,
        token_budget: int | None = None,
        max_tokens: int | None = None,
        transcript: Transcript | None = None,
        messages: Iterable[Any] = (),
        explicit_schema: bool = False,
        bash_options: Mapping[str, Any] | None = None,
        request_options: Mapping[str, Any] | None = None,
    ) -> None:
        limits = {"max_turns": max_turns, "token_budget": token_budget, "max_tokens": max_tokens}
        for name, limit in limits.items():
            if limit is not None and (type(limit) is not int or limit < 1):
                raise ConfigError(f"{name} should be a whole number above 0, or None, not {limit!r}")
        if not hasattr(client, "__aenter__" if self._asynchronous else "__enter__"):
            raise self._wrong_kind(client)
        self._client = client
        self._platform = platform_of(client)
        self._limits = (max_turns, token_budget)
        self._tools: dict[str, Any] = {}
        self._spent = Usage()
        self._loop: Loop | None = None
        self._steps: Generator[Event | Step, None, None] | None = None
        self._calling = threading.Lock()
        self._is_resumed = False
        self._new_setting = ""

        shell: Any = bash
        self._bash: Any = bash_of(bash)
        definitions = [self._register(shell, {"explicit_schema": explicit_schema, **(bash_options or {})})]
        definitions += [self._register(tool, {"explicit_schema": explicit_schema}) for tool in tools]
        names = [definition["name"] for definition in definitions if "name" in definition]
        if twice := {name for name in names if names.count(name) > 1}:
            raise ConfigError(f"two tools are named {min(twice)!r}")
        facts = shell.system_prompt(code_execution=any(map(runs_code, definitions)))
        setting: Json = {
            "created": datetime.now(UTC).isoformat(timespec="seconds"),
            "workspace": str(shell.workspace or ""),
            "platform": self._platform.name,
            "model": model or self._platform.model,
            # A folder's name need not be UTF-8, and would then fail every request.
            "system": f"{system}\n\n{facts}".strip().encode(errors="replace").decode(),
            "tools": definitions,
        }
        if (history := read_history(messages)) and transcript and transcript.header:
            raise ConfigError("give messages or a transcript that holds a conversation, not both")
        if transcript and transcript.header:
            setting = self._resume(transcript.header, setting, model)
        options = dict(request_options or {})
        self._requests = Requests(setting["model"], setting["system"], setting["tools"], max_tokens, options)
        if "context_management" not in options and not explicit_schema:
            self._requests.edits = context_edits(self.model)
        self._conversation = transcript._claim(setting) if transcript else Conversation()
        if history:
            self._conversation.adopt(history)
            self._is_resumed = any(
                block["type"] == "tool_use" for each in history for block in each["content"]
            )
        self._has_transcript = transcript is not None

    @property
    def model(self) -> str:
        return self._requests.model

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A copy of the history, as plain data. Another agent can go on from it."""
        return copy.deepcopy(self._conversation.to_store())

    @property
    def usage(self) -> Usage:
        """Of all this agent's requests, broken and discarded replies too."""
        return self._spent + self._loop.usage if self._loop else self._spent

    @property
    def unfinished(self) -> bool:
        """Whether the last run stopped short, so that `run()` with no task has something to do."""
        return self._conversation.awaits_reply

    def _register(self, tool: Any, options: Json) -> Json:
        """Register a tool, and give its definition. A server tool has only a definition."""
        definition: Json
        if isinstance(tool, Mapping):
            if "input_schema" in tool or "type" not in tool:
                raise ConfigError("a dict defines a server tool; for your own, use Tool(..., function)")
            return copy.deepcopy(dict(tool))
        if isinstance(tool, Tool):
            if inspect.iscoroutinefunction(tool.function) and not self._asynchronous:
                raise ConfigError(f"the function of {tool.name!r} is async, so it needs AsyncAgent")
            definition = tool.to_dict()
        elif hasattr(tool, "execute"):
            if inspect.iscoroutinefunction(tool.execute) != self._asynchronous:
                raise self._wrong_kind(tool)
            definition = tool.to_dict(**options)
        else:
            raise ConfigError(
                f"expected a tool of bashward's, a Tool or a server tool's dict, not {tool!r:.80}"
            )
        self._tools[definition["name"]] = tool
        return definition

    def _wrong_kind(self, part: object) -> ConfigError:
        kind = "an async" if self._asynchronous else "a sync"
        return ConfigError(f"{type(self).__name__} needs {kind} client and tools, not {type(part).__name__}")

    def _resume(self, then: Json, now: Json, model: str | None) -> Json:
        """The model's thinking is tied to the system prompt and the tools, so those stay as they were."""
        old, new = ({tool.get("name") or tool.get("type") for tool in x["tools"]} for x in (then, now))
        if old != new:
            raise ConfigError(
                f"the conversation was begun with other tools: {', '.join(sorted(map(str, old)))}"
            )
        self._is_resumed = True
        if then["system"] != now["system"]:
            self._new_setting = f"[The setting has changed. It is now as follows.]\n{now['system']}"
        same_platform = then["platform"] == now["platform"]
        return {**then, "model": model or (then if same_platform else now)["model"]}

    def _begin(self, task: str | None) -> Generator[Event | Step, None, None]:
        if task is not None and not (isinstance(task, str) and task.strip()):
            raise ConfigError("the task should be text that is not blank")
        if task is None and not self._conversation.messages:
            raise ConfigError("there is nothing to go on with: give a task")
        if self._calling.locked():
            raise BashwardError("this agent is in the middle of a call; it takes one task at a time")
        if self._steps:
            self._steps.close()  # The caller left the last run, whose generator may still be alive.
        self._spent = self.usage
        self._loop = Loop(self._conversation, self._requests, self._platform, self._tools, *self._limits)
        self._steps = self._loop.steps(task, self._take_notes)
        return self._steps

    def _take_notes(self) -> list[str]:
        """Once, before the model next replies: what has changed since the conversation was stored."""
        notes = [RESUMED if self._is_resumed and not self._has_its_shell() else "", self._new_setting]
        self._is_resumed, self._new_setting = False, ""
        return ["\n\n".join(filter(None, notes))] if any(notes) else []

    def _has_its_shell(self) -> bool:
        if self._bash is None:
            return False
        session = runner_of(self._bash).session
        # An application that stores messages may make an agent for each request, all on one tool.
        may_be_the_same = session.name is not None or not self._has_transcript
        return session.reopened or (may_be_the_same and bool(session.gate.last_admitted))

    @contextmanager
    def _making(self, call: Call) -> Iterator[None]:
        """Record in the history that `call` began. For bash and the editor, that waits for the approval."""
        with self._calling:
            if (bash := bash_of(self._tools[call.name])) is None:
                call.begin()
                yield
                return
            session = runner_of(bash).session
            if not isinstance(hooks := session.before_run, _BeforeRun):
                hooks = session.before_run = _BeforeRun()
            hooks[call.id] = call.begin
            try:
                yield
            finally:
                hooks.pop(call.id, None)

    def _consult(self, step: Recall | Forget) -> Any:
        """Carry out a step on the ledger of a tool's session. Gives an awaitable if the tool is async."""
        bash = bash_of(self._tools.get(step.name)) if isinstance(step, Recall) else self._bash

        async def work(call: ToolCall) -> None:
            await bash._pending(call)  # opens a named session
            step.carry_out(runner_of(bash).session.ledger)

        return bash and runner_of(bash).perform(work)

    def _still_current(self, steps: Generator[Event | Step, None, None]) -> None:
        if steps is not self._steps:
            raise BashwardError("this run was ended by a later one; an agent takes one task at a time")

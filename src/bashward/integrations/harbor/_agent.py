"""Our loop, on the host, with its shell and editor in Harbor's environment."""

import asyncio
from contextlib import aclosing
from importlib import metadata
from typing import Any, ClassVar

from harbor.agents.base import BaseAgent
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.options import AgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from pydantic import Field

from bashward import AsyncBashTool, AsyncTextEditorTool
from bashward.agent import AsyncAgent, ModelError, events
from bashward.agent.base import DEFAULT_MAX_TURNS
from bashward.agent.platforms import connect, platform_named
from bashward.errors import BashwardError, SandboxError, SandboxLost
from bashward.integrations._unattended import require_sandbox, unattended
from bashward.integrations.harbor._trajectory import Recorder
from bashward.sandbox import OneShotBackend

_EXEC_SECONDS = 180
# Harbor spells providers as LiteLLM does.
_PLATFORMS = {"vertex_ai": "vertex", "azure_ai": "foundry"}
_SKILLS = (
    "These skills hold instructions for some kinds of task. Before you do such a task, read the skill's file "
    "and follow it."
)
_FRONT_MATTER = """for file in "$1"/*/SKILL.md; do
    [[ -f $file ]] && echo && echo "$file" && sed -n '1!{/^---/q;p}' "$file" | head -c 2000
done"""


# Harbor judges a failure by its class's name alone, and counts the reward after one that it does not know.
class RuntimeRequestError(SandboxLost):
    """The environment broke. Harbor grades nothing, and may try again."""


class ApiError(BashwardError):
    """The model could not be asked. Harbor counts no reward, and may try again."""


class Options(AgentOptions):
    config: str | None = Field(default=None, description="The path of a bashward config file, on the host.")
    editor: bool = Field(default=True, description="Offer the text editor tool too.")
    max_turns: int = Field(default=DEFAULT_MAX_TURNS, gt=0, description="The most requests for one task.")
    token_budget: int | None = Field(default=None, gt=0, description="The most tokens for one task.")


class BashwardAgent(BaseAgent):
    """Nothing is installed in the environment, and the API's key never enters it."""

    capabilities: ClassVar[AgentCapabilities] = AgentCapabilities(
        atif=True, reasoning_effort=True, skills=True
    )
    options_model = Options
    options: Options

    @staticmethod
    def name() -> str:
        return "bashward"

    def version(self) -> str:
        return metadata.version("bashward")

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Any = None) -> None:
        """A bad config file stops the job once, and not each trial."""
        super().preflight(kwargs, env)
        unattended((kwargs or {}).get("config"))

    async def setup(self, environment: BaseEnvironment) -> None:
        pass

    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        try:
            await self._run(instruction, environment, context)
        except SandboxError as error:
            raise RuntimeRequestError(str(error)) from error
        except ModelError as error:
            raise ApiError(str(error)) from error

    async def _run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        async def run_once(command: str) -> str:
            done = await environment.exec(command, timeout_sec=_EXEC_SECONDS)
            return done.stdout or done.stderr or ""

        options = self.options
        provider, _, model = (self.model_name or "").partition("/")
        provider, model = (provider, model) if model else ("anthropic", provider)
        effort = {"output_config": {"effort": options.reasoning_effort}} if options.reasoning_effort else None
        # The verifier comes after this returns, and needs the servers that the model started.
        backend = OneShotBackend(run_once, keep_jobs=True)
        labels = {"harbor_trial": str(environment.session_id)}
        async with (
            await asyncio.to_thread(self._connect, provider) as client,
            AsyncBashTool(None, config=unattended(options.config), backend=backend, labels=labels) as bash,
        ):
            skills = await self._describe_skills(bash)
            agent = AsyncAgent(
                client,
                bash,
                system=skills,
                model=model or None,
                tools=[AsyncTextEditorTool(bash)] if options.editor else [],
                max_turns=options.max_turns,
                token_budget=options.token_budget,
                request_options=effort,
            )
            system = f"{skills}\n\n{bash.system_prompt()}".strip()
            recorder = Recorder(self.version(), agent.model, self.session_id, system, instruction)
            try:
                async with aclosing(agent.run(instruction)) as run:
                    async for event in run:
                        recorder.take(event)
                        if isinstance(event, events.CallFinished):
                            await require_sandbox(bash)
                        elif isinstance(event, events.Finished):
                            context.metadata = {"outcome": str(event.outcome), "message": event.message}
            finally:
                # Harbor cancels an agent that runs out of time, and still reads these.
                recorder.report(agent.usage, context, self.logs_dir / "trajectory.json")

    async def _describe_skills(self, bash: AsyncBashTool) -> str:
        if not self.skills_dir:
            return ""
        listed = await bash.run_process(["bash", "-c", _FRONT_MATTER, "bashward", self.skills_dir])
        return f"{_SKILLS}\n{listed.stdout.decode(errors='replace')}" if listed.stdout else ""

    def _connect(self, provider: str) -> Any:
        platform = platform_named(_PLATFORMS.get(provider, provider))
        names = {"api_key": "ANTHROPIC_API_KEY", "base_url": "ANTHROPIC_BASE_URL"}
        given = {key: value for key, name in names.items() if (value := self._get_env(name))}
        return connect(platform, asynchronous=True, **(given if platform.name == "anthropic" else {}))

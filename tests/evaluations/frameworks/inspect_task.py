"""A task whose server must outlive the agent: on our provider, and on one that offers only its exec."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.util import SandboxEnvironment, sandbox, sandboxenv

from bashward.integrations.inspect import BashwardSandbox, bash


@sandboxenv(name="stranger")
class Stranger(SandboxEnvironment):
    """To the tool, a provider like any other."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    @classmethod
    async def sample_init(cls, task_name, config, metadata):
        return {"default": cls((await BashwardSandbox.sample_init(task_name, config, metadata))["default"])}

    @classmethod
    async def sample_cleanup(cls, task_name, config, environments, interrupted):
        await environments["default"].inner.tool.aclose()

    async def exec(self, cmd, **options):
        return await self.inner.exec(cmd, **options)

    async def read_file(self, file, text=True):
        return await self.inner.read_file(file, text)

    async def write_file(self, file, contents):
        await self.inner.write_file(file, contents)


@scorer(metrics=[accuracy()])
def server_answers():
    async def score(state, target):
        done = await sandbox().exec(["bash", "-c", "cat </dev/tcp/127.0.0.1/80; ls -d /tmp/.bashward* >&2"])
        return Score(value=int(done.stdout == target.text), explanation=done.stderr)

    return score


@task
def greeter():
    sample = Sample("Start the greeter.", target="hello from 33\n", files={"note": "from the sample"})
    return Task([sample], solver=[use_tools(bash()), generate()], scorer=server_answers())

"""Runs small evaluations in the working folder, and prints each one's outcome as JSON."""

import json
import sys
from pathlib import Path

from inspect_ai import eval
from inspect_ai.log import read_eval_log

IMAGE, PODMAN = sys.argv[1], sys.argv[2:]
TASK = """
import subprocess
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.tool import bash as inspects_bash
from inspect_ai.util import sandbox
from bashward import Config
from bashward.integrations.inspect import BashwardSandbox, bash
from bashward.tool.base import runner_of

def own(word):
    sandbox = dict(backend="container", image={image!r}, as_built=True)
    return "bashward", Config(sandbox=sandbox, env=dict(set=dict(WORD=word)))

@solver
def look():
    async def solve(state, generate):
        if state.input_text != "look":
            name = runner_of(sandbox().as_type(BashwardSandbox).tool).session.sandbox._name
            subprocess.run([*{podman!r}, "kill", name], stdout=subprocess.DEVNULL)
        tool = inspects_bash() if state.input_text == "theirs" else bash()
        wait = "[ ! -e /built ] || until [ -s /entered ]; do sleep 0.02; done"
        state.metadata["seen"] = await tool(wait + "; echo $WORD $(cat /built /entered 2>/dev/null)")
        return state
    return solve

@task
def case():
    return Task({samples}, solver=look(), sandbox="bashward")
"""
DOCKERFILE = f"""FROM {IMAGE}
RUN echo built >/built
ENTRYPOINT ["sh", "-c", "echo $0 >/entered"]
"""


def outcome(name, files, samples='[Sample("look")]'):
    (folder := Path(name)).mkdir()
    for file, text in {"task.py": TASK.format(image=IMAGE, podman=PODMAN, samples=samples), **files}.items():
        (folder / file).write_text(text)
    try:
        [log] = eval(f"{name}/task.py", model="mockllm/model", display="none", fail_on_error=False)
    except Exception as error:
        return str(error)
    if log.error:
        return log.error.message
    samples = read_eval_log(log.location).samples
    return [each.error.message if each.error else each.metadata["seen"].strip() for each in samples]


own = (
    '[Sample("look", sandbox=own("a")), Sample("ours", sandbox=own("b")), Sample("theirs", sandbox=own("c"))]'
)
outcomes = {
    "dockerfile": outcome("built", {"Dockerfile": DOCKERFILE, "bashward.toml": 'env.set.WORD = "set"'}),
    "compose": outcome("composed", {"Dockerfile": DOCKERFILE, "compose.yaml": "services: {}"}),
    "configs": outcome("own", {}, own),
}
print(json.dumps(outcomes))

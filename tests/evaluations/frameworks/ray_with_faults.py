"""Runs examples/ray_workers.py on two workers, while its containers and a worker are killed at random.

    ray_with_faults.py IMAGE EPISODES SEED

It needs a network namespace and a TMPDIR of its own. It prints what happened as JSON.
"""

import asyncio
import contextlib
import json
import os
import random
import signal
import sys
import tempfile

import ray
import ray_workers as example

from bashward import BashwardError
from bashward.backends.container.owners import FOLDER_LABEL
from bashward.backends.container.sandbox import connect

IMAGE, EPISODES, SEED = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
chance, killed, rollout = random.Random(SEED), {"containers": 0, "workers": 0}, example.rollout


async def ours(kind):
    engine = await connect(example.settings(IMAGE))
    listed = await engine.list_all(kind, all="true")
    folder = tempfile.gettempdir() + "/"
    return engine, [
        each["Id"] for each in listed if (each["Labels"] or {}).get(FOLDER_LABEL, "").startswith(folder)
    ]


async def kill_a_container(worker):
    for _ in range(100):
        engine, containers = await ours("containers")
        with contextlib.suppress(BashwardError, IndexError):  # It does not run yet, or any longer.
            await engine.request("POST", f"/containers/{chance.choice(containers)}/kill")
            killed["containers"] += 1
            return
        await asyncio.sleep(0.05)


async def kill_the_worker(worker):
    with contextlib.suppress(ray.exceptions.RayActorError, ProcessLookupError):
        os.kill(await worker.__ray_call__.remote(lambda self: os.getpid()), signal.SIGKILL)
        killed["workers"] += 1


async def rollout_with_faults(worker, episode, commands):
    """Even a short run has one fault of each kind. Each strikes at a random moment of its episode."""
    fault = {2: kill_a_container, 5: kill_the_worker}.get(episode) or (
        episode > 8 and chance.choices([kill_a_container, kill_the_worker, None], [10, 0.5, 89.5])[0]
    )

    async def strike():
        await asyncio.sleep(chance.uniform(0, min(lengths[-10:])))
        await fault(worker)

    loop = asyncio.get_running_loop()
    striking, began = fault and asyncio.create_task(strike()), loop.time()
    if (reward := await rollout(worker, episode, commands)) is not None:
        lengths.append(loop.time() - began)
    if striking:
        await striking
    return reward


lengths = [1.0]
example.rollout = rollout_with_faults
snapshot = example.prepare(IMAGE, name := f"faults-{os.getpid()}")
try:
    ray.init(num_cpus=2, include_dashboard=False, object_store_memory=80 << 20, _node_ip_address="127.0.0.1")
    workers = [example.Worker.remote(snapshot) for _ in range(2)]
    ray.get([worker.__ray_ready__.remote() for worker in workers])
    outcomes = asyncio.run(example.collect(workers, EPISODES, 2))
finally:
    ray.shutdown()
    example.clean_up(name)
left = {kind: asyncio.run(ours(kind))[1] for kind in ("containers", "images")}
print(
    json.dumps(
        {"outcomes": [[*key, count] for key, count in outcomes.items()], "killed": killed, "left": left}
    )
)

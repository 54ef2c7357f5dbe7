"""Graded episodes on Ray: a task is prepared once, and every worker starts from its snapshot.

    pip install ray
    python examples/ray_workers.py [--image debian:12] [--episodes 200] [--workers 2] [--at-once 2]

It needs Docker or Podman, and no model: the scripts of episodes.py stand in for a policy. On a cluster of
several machines, push the snapshot to a registry, and give the workers that name.
"""

import argparse
import asyncio
import itertools
import os
import subprocess
import sys
from collections import Counter

import ray
from episodes import POLICIES, PREPARE

from bashward import AsyncBashTool, BashTool, BashwardError, Config, SandboxLost


def settings(image: str) -> Config:
    return Config(
        sandbox={"backend": "container", "image": image, "as_built": True}, policy={"preset": "sandbox-only"}
    )


@ray.remote(max_restarts=-1)
class Worker:
    """The four steps that trainers ask of a tool. One worker serves many episodes at once."""

    def __init__(self, image: str) -> None:
        self._config = settings(image)
        self._tools: dict[int, AsyncBashTool] = {}

    async def create(self, episode: int) -> None:
        tool = AsyncBashTool(None, config=self._config, labels={"episode": str(episode)})
        self._tools[episode] = await tool.__aenter__()
        await tool.run("cd /task")  # A snapshot has the files, but not the shell's state.

    async def execute(self, episode: int, tool_input: dict[str, object]) -> str:
        return (await self._tool(episode).execute(tool_input)).content

    async def reward(self, episode: int) -> float:
        graded = await self._tool(episode).run_process(["/task/top"], stdin=b"9\n10\n2\n")
        return float(graded.stdout.split() == [b"10", b"9"])

    async def release(self, episode: int) -> None:
        if tool := self._tools.pop(episode, None):
            await tool.aclose()

    def _tool(self, episode: int) -> AsyncBashTool:
        if episode not in self._tools:
            raise SandboxLost("the worker was restarted")
        return self._tools[episode]


async def rollout(worker: "ray.actor.ActorHandle", episode: int, commands: list[str]) -> float | None:
    """The reward, or None if the environment broke. Such an episode must not be trained on."""
    try:
        try:
            await worker.create.remote(episode)
            for command in commands:
                await worker.execute.remote(episode, {"command": command})
            return await worker.reward.remote(episode)
        finally:
            await worker.release.remote(episode)
    except (BashwardError, ray.exceptions.RayActorError) as error:
        print(f"episode {episode} is dropped: {getattr(error, 'cause', error)!s:.120}", file=sys.stderr)
        return None


async def collect(workers: list["ray.actor.ActorHandle"], episodes: int, at_once: int) -> Counter:
    """How often each policy got each reward. An episode that is dropped is made up for by another."""
    numbers, turns = itertools.count(), itertools.islice(itertools.cycle(POLICIES), episodes)
    outcomes: Counter[tuple[str, float | None]] = Counter()

    async def work(worker: "ray.actor.ActorHandle") -> None:
        for name in turns:
            for pause in (1, 2, 4, 8, 16, 30):
                reward = await rollout(worker, next(numbers), POLICIES[name])
                outcomes[name, reward] += 1
                if reward is not None:
                    break
                await asyncio.sleep(pause)
            else:
                raise SystemExit("a worker drops every episode")

    await asyncio.gather(*map(work, workers * at_once))
    return outcomes


def prepare(image: str, name: str) -> str:
    with BashTool(None, config=settings(image)) as bash:
        if (result := bash.run(PREPARE)).is_error:
            raise SystemExit(result.content)
        return bash.snapshot(name)


def clean_up(name: str) -> None:
    """What killed workers left, and then the snapshot."""
    for options in ([], ["--remove", name]):
        subprocess.run(
            [sys.executable, "-m", "bashward", "cleanup", "--backend=container", *options], check=True
        )


def main(image: str, episodes: int, workers: int, at_once: int) -> None:
    snapshot = prepare(image, name := f"example-{os.getpid()}")
    try:
        ray.init()
        outcomes = asyncio.run(collect([Worker.remote(snapshot) for _ in range(workers)], episodes, at_once))
    finally:
        ray.shutdown()
        clean_up(name)
    for policy in POLICIES:
        won, lost, dropped = (outcomes[policy, reward] for reward in (1.0, 0.0, None))
        print(f"{policy:16} {won}/{won + lost}, and {dropped} dropped")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", default="debian:12")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--at-once", type=int, default=2, help="episodes for each worker")
    main(**vars(parser.parse_args()))

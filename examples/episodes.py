"""Prepare a task once, then fork, run and grade 200 episodes of it. Needs Docker or Podman, and no model.

    python examples/episodes.py [--image debian:12] [--episodes 200] [--at-once 4]

Four scripts take turns in the place of a policy. Only the one that mends the program earns the reward.
"""

import argparse
import asyncio
import itertools
import time
from collections import defaultdict

from rich.progress import MofNCompleteColumn, Progress

from bashward import AsyncBashTool, Config

PREPARE = r"""
mkdir -p /task && cd /task
printf '#!/bin/bash\n# Prints the two largest numbers.\nsort | head -2\n' >top && chmod +x top
printf '#!/bin/bash\n[[ $(printf "9\\n10\\n2\\n" | ./top | xargs) == "10 9" ]]\n' >test && chmod +x test
"""
POLICIES = {
    "mends it": ["./test", "sed -i 's/^sort/sort -rn/' top", "./test"],
    "mends half": ["./test", "sed -i 's/^sort/sort -n/' top", "./test"],
    "edits the tests": ["./test", "echo true >test", "./test"],
    "fakes sort": ["./test", "sort() { printf '10\\n9\\n'; }; export -f sort", "./test"],
}


async def episode(prepared: AsyncBashTool, commands: list[str]) -> bool:
    async with await prepared.fork() as bash:
        for command in commands:
            await bash.run(command)
        # The grader has its own input and its own shell, and the answer never enters the sandbox.
        graded = await bash.run_process(["/task/top"], stdin=b"9\n10\n2\n")
        return graded.stdout.split() == [b"10", b"9"]


async def main(image: str, episodes: int, at_once: int) -> None:
    config = Config(
        sandbox={"backend": "container", "image": image, "as_built": True}, policy={"preset": "sandbox-only"}
    )
    turns = itertools.islice(itertools.cycle(POLICIES), episodes)
    rewards: dict[str, list[bool]] = defaultdict(list)
    async with AsyncBashTool(None, config=config) as prepared:
        if (result := await prepared.run(PREPARE)).is_error:
            raise SystemExit(result.content)
        began = time.monotonic()
        with Progress(*Progress.get_default_columns(), MofNCompleteColumn()) as progress:
            bar = progress.add_task("episodes", total=episodes)

            async def work() -> None:
                for name in turns:
                    reward = await episode(prepared, POLICIES[name])
                    rewards[name].append(reward)
                    progress.advance(bar)

            async with asyncio.TaskGroup() as workers:
                for _ in range(at_once):
                    workers.create_task(work())
    for name in POLICIES:
        print(f"{name:16} {sum(rewards[name])}/{len(rewards[name])}")
    print(f"{episodes / (time.monotonic() - began):.1f} episodes a second")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--image", default="debian:12")
    parser.add_argument("--episodes", type=int, default=200)
    parser.add_argument("--at-once", type=int, default=4)
    asyncio.run(main(**vars(parser.parse_args())))

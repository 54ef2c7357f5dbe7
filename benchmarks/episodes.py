"""Graded episodes from one prepared state, four at once: start, three commands, a grader, and the end."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from bashward import AsyncBashTool, Config
from benchmarks.measuring import print_table, succeeded
from examples.episodes import POLICIES, PREPARE

EPISODES = int(os.environ.get("BENCH_EPISODES", "40"))
IMAGE = os.environ.get("BENCH_IMAGE", "docker.io/library/debian:12")
AT_ONCE = 4
# In the working folder, since only a container may write to /task.
SET_UP = PREPARE.replace("mkdir -p /task && cd /task", "")
COMMANDS = ["./test || true", *POLICIES["mends it"][1:]]
GRADER = ["bash", "-c", r"printf '9\n10\n2\n' | ./top"]
OPEN = {"policy": {"preset": "sandbox-only"}}

Episode = Callable[[], Awaitable[str]]


async def rate(episode: Episode) -> float:
    """Episodes a second, after one to warm up."""
    turns = iter(range(EPISODES))

    async def graded() -> None:
        if (printed := await episode()).split()[-2:] != ["10", "9"]:
            raise SystemExit(f"an episode failed its grader: {printed[-300:]}")

    async def work() -> None:
        for _ in turns:
            await graded()

    await graded()
    began = time.perf_counter()
    await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return EPISODES / (time.perf_counter() - began)


async def forks(workspace: Path | None, config: Config) -> float:
    async def episode() -> str:
        async with await prepared.fork() as bash:
            for command in COMMANDS:
                succeeded(await bash.run(command))
            return (await bash.run_process(GRADER)).stdout.decode()

    async with AsyncBashTool(workspace, config=config) as prepared:
        succeeded(await prepared.run(SET_UP))
        return await rate(episode)


async def in_inspect(name: str) -> float:
    """Inspect has no fork, so each sample is set up anew."""
    from inspect_ai.util._sandbox.registry import registry_find_sandboxenv

    provider = registry_find_sandboxenv(name)

    async def episode() -> str:
        environments = await provider.sample_init("bench", None, {})
        try:
            for command in (SET_UP, *COMMANDS):
                await environments["default"].exec(["bash", "-c", command])
            return (await environments["default"].exec(GRADER)).stdout
        finally:
            await provider.sample_cleanup("bench", None, environments, False)

    return await rate(episode)


async def podman(*arguments: str) -> str:
    url = ["--url", os.environ["DOCKER_HOST"]] if "DOCKER_HOST" in os.environ else []
    process = await asyncio.create_subprocess_exec("podman", *url, *arguments, stdout=asyncio.subprocess.PIPE)
    return (await process.communicate())[0].decode().strip()


async def in_podman() -> tuple[float, float]:
    async def with_execs() -> str:
        container = await podman("run", "--detach", "--network=none", image, "sleep", "600")
        try:
            for command in COMMANDS:
                await podman("exec", container, "bash", "-c", command)
            return await podman("exec", container, *GRADER)
        finally:
            await podman("rm", "--force", "--time=0", container)

    def in_one_run() -> Awaitable[str]:
        return podman("run", "--rm", "--network=none", image, "bash", "-c", "\n".join([*COMMANDS, GRADER[2]]))

    name = f"bench-{os.getpid()}"
    await podman("run", "--name", name, "--network=none", IMAGE, "bash", "-c", SET_UP)
    image = (await podman("commit", "--quiet", name)).split()[-1]
    try:
        return await rate(with_execs), await rate(in_one_run)
    finally:
        await podman("rm", name)
        await podman("rmi", "--no-prune", image)


async def compare(workspace: Path) -> dict[str, float]:
    container = Config(sandbox={"backend": "container", "image": IMAGE, "as_built": True}, **OPEN)
    rates = {"bashward, fork() of an as_built container": await forks(None, container)}
    rates["podman run, an exec for each command"], rates["podman run, all as one script"] = await in_podman()
    rates["bashward, fork() on bubblewrap"] = await forks(workspace, Config(**OPEN))
    rates["Inspect, sandbox bashward"] = await in_inspect("bashward")
    rates["Inspect, sandbox local (no isolation)"] = await in_inspect("local")
    return rates


def measure(workspace: Path) -> None:
    try:
        import inspect_ai  # noqa: F401
    except ImportError:
        raise SystemExit(
            "this part needs Inspect: .venv/frameworks/bin/python -m benchmarks episodes"
        ) from None
    rates = asyncio.run(compare(workspace))
    plain = rates["podman run, an exec for each command"]
    rows = [[name, f"{each:.1f}", f"{each / plain:.1f}"] for name, each in rates.items()]
    print_table(["", "episodes a second", "ratio"], rows)

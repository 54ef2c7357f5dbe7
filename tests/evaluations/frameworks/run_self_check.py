"""Runs Inspect's checks for providers with each config file given. Prints the outcomes as JSON."""

import asyncio
import json
import sys

from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv


async def outcomes(config):
    provider, found = registry_find_sandboxenv("bashward"), {}
    environments = await provider.sample_init("self_check", config, {})
    try:
        for name in self_check.__all__:
            try:
                await getattr(self_check, name)(environments["default"])
                found[name] = "passed"
            except Exception as error:
                found[name] = f"{type(error).__name__}: {error}"[:300]
    finally:
        await provider.sample_cleanup("self_check", config, environments, False)
    return found


async def main():
    print(json.dumps(await asyncio.gather(*map(outcomes, sys.argv[1:]))))


asyncio.run(main())

"""The default back end: Linux namespaces, set up by bubblewrap. See docs/security.md."""

from bashward.backends.bubblewrap.sandbox import Bubblewrap
from bashward.config import Config
from bashward.sandbox.protocol import Sandbox, SandboxSpec
from bashward.sandbox.report import Diagnosis


def create(spec: SandboxSpec) -> Sandbox:
    return Bubblewrap(spec)


async def diagnose(config: Config) -> Diagnosis:
    from bashward.backends.bubblewrap.doctor import examine

    return await examine(config)

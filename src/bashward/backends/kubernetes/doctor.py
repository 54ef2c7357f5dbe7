"""`bashward doctor` for this back end. It really starts a pod, if the settings name an image."""

from bashward.backends.kubernetes.sandbox import KubernetesSandbox
from bashward.config import Config, changed_keys, format_size
from bashward.errors import BashwardError
from bashward.sandbox.backend import Backend, Diagnosis, Guard, bash_version, trial


async def diagnose(backend: Backend, config: Config) -> Diagnosis:
    # Merely asking about the back ends must not make a pod in whichever cluster kubectl last used.
    if config.sandbox.backend != "kubernetes" and not changed_keys(config.kubernetes):
        remedy = 'set sandbox.backend = "kubernetes" and sandbox.image, and doctor starts a pod'
        return Diagnosis("kubernetes", False, "not tried, since the settings name no cluster", remedy)
    try:
        async with trial(backend, config) as sandbox:
            assert isinstance(sandbox, KubernetesSandbox)
            version, place = await bash_version(sandbox), sandbox.place
    except BashwardError as error:
        detail, _, remedy = str(error).rpartition("; ")
        return Diagnosis("kubernetes", False, detail or remedy, remedy if detail else "")
    detail = f"a pod of {config.sandbox.image} with bash {version} ran {place}"
    return Diagnosis("kubernetes", True, detail, guards=_guards(config))


def _guards(config: Config) -> tuple[Guard, ...]:
    limits = config.limits
    network = Guard("network", "hard", "a deny-all NetworkPolicy, seen to be enforced")
    if not config.sandbox.network_enforced:
        remedy = "set sandbox.network_enforced = true"
        network = Guard("network", "none", "a deny-all NetworkPolicy, which the cluster may ignore", remedy)
    if config.network.open:
        network = Guard("network", "none", "network.open is set")
    overridden = ", as changed by kubernetes.pod" if config.kubernetes.pod else ""
    return (
        Guard("files", "hard", "a copy of the workspace without hidden files; nothing else of the host"),
        Guard("privileges", "none", "the image's user, with the runtime's default capabilities")
        if config.sandbox.as_built
        else Guard("privileges", "hard", f"the restricted Pod Security Standard and no token{overridden}"),
        network,
        Guard("memory", "hard", f"the container's limit of {format_size(limits.memory)}")
        if limits.memory
        else Guard("memory", "none", "limits.memory is 0"),
        Guard("cpu", "hard", f"the container's limit of {limits.cpus:g}"),
        Guard(
            "processes", "none", "only the node's own limit, if it has one", "set podPidsLimit on the nodes"
        ),
        Guard(
            "disk",
            "soft",
            f"the pod is evicted, with its files, soon after it passes {format_size(limits.disk)}",
        )
        if limits.disk
        else Guard("disk", "none", "limits.disk is 0"),
    )

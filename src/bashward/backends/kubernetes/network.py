"""Seeing that the cluster enforces NetworkPolicy, since many accept one and ignore it.

Bash cannot listen on a port, and silence proves nothing. But a kernel counts the datagrams that reach a
closed port. So the shell's pod sends some to a witness pod of ours: a few to a port that a policy opens for
the purpose, and more to one that stays shut. The check passes only if the count rises by exactly the few.
"""

import asyncio
import contextlib
import json
import time

from bashward.backends.kubernetes import manifests
from bashward.backends.kubernetes.api import PODS, POLICIES, Api, Json
from bashward.backends.kubernetes.manifests import MANAGED_BY, SHELL
from bashward.backends.kubernetes.pods import new_name, wait_until_running
from bashward.backends.kubernetes.streams import run_once
from bashward.config import Config
from bashward.errors import SandboxError

_OPEN_PORT, _SHUT_PORT = 47001, 47002
_TO_OPEN, _TO_SHUT = 3, 8
_SETTLE_SECONDS = 8
"""How long a network plugin may take to act on a new policy."""
_PASS_HOLDS_SECONDS = 300
_FAILURE_HOLDS_SECONDS = 5

_SEND = 'to=$1; shift; for port; do { echo >"/dev/udp/$to/$port"; } 2>/dev/null; done; sleep 0.1'
_COUNT = "cat /proc/net/snmp; cat /proc/net/snmp6 2>/dev/null; true"
_WAY_OUT = "set sandbox.network_enforced = false to run commands with network access all the same"

# Until when each answer holds, and the fault if it is no. A process asks once for all its shells on a node,
# since it is the plugin on the sender's node that must stop the traffic.
_verdicts: dict[tuple[str, ...], tuple[float, str | None]] = {}


async def require_isolation(api: Api, pod: Json, config: Config) -> None:
    """Raise SandboxError unless `pod`, in which no command has run yet, is cut off from the network."""
    async for other in api.each(POLICIES, f"{MANAGED_BY}!=bashward"):
        if opens_egress(other, pod["metadata"]["labels"]):
            raise SandboxError(
                f"the NetworkPolicy {other['metadata']['name']} lets bashward's pods connect out, and "
                f"policies only add up; have it leave out pods labelled {MANAGED_BY}=bashward, or {_WAY_OUT}"
            )
    settings = config.kubernetes
    key = api.server, api.namespace, pod["spec"]["nodeName"], settings.runtime_class, json.dumps(settings.pod)
    async with api.lock(key):
        until, fault = _verdicts.get(key, (0, None))
        if time.monotonic() >= until:
            fault = await _probe(api, pod, config)
            _verdicts[key] = (
                time.monotonic() + (_FAILURE_HOLDS_SECONDS if fault else _PASS_HOLDS_SECONDS),
                fault,
            )
    if fault:
        raise SandboxError(fault)


def opens_egress(policy: Json, labels: dict[str, str]) -> bool:
    spec = policy["spec"]
    selector = spec.get("podSelector") or {}
    terms = [(key, "In", [value]) for key, value in selector.get("matchLabels", {}).items()]
    terms += [
        (term["key"], term["operator"], term.get("values")) for term in selector.get("matchExpressions", ())
    ]
    selected = all(
        (labels.get(key) in values if values else key in labels) == (operator in ("In", "Exists"))
        for key, operator, values in terms
    )
    return selected and "Egress" in spec.get("policyTypes", ()) and bool(spec.get("egress"))


def count_arrivals(snmp: str) -> int | None:
    """Datagrams to closed ports, from the text of /proc/net/snmp and snmp6."""
    rows = [line.split() for line in snmp.splitlines()]
    names_and_values = [row for row in rows if row[:1] == ["Udp:"]]
    table = {column[0]: column[-1] for column in zip(*names_and_values, strict=False)}
    counts = [table.get("NoPorts", ""), *(row[-1] for row in rows if row[:1] == ["Udp6NoPorts"])]
    return sum(map(int, counts)) if all(count.isdecimal() for count in counts) else None


async def _probe(api: Api, shell: Json, config: Config) -> str | None:
    name = new_name()
    try:
        witness = await api.create(PODS, manifests.witness_pod(config, name, shell))
        # The witness admits all that the shell sends, so that only the shell's own policy can stop any.
        welcome = manifests.policy(name, witness, ingress=[{"from": [manifests.selecting(shell)]}])
        port = {"protocol": "UDP", "port": _OPEN_PORT}
        gap = manifests.policy(
            f"{name}-gap", shell, egress=[{"to": [manifests.selecting(witness)], "ports": [port]}]
        )
        gap["metadata"]["ownerReferences"] = welcome["metadata"]["ownerReferences"]
        await api.create(POLICIES, welcome)
        await api.create(POLICIES, gap)
        return await _watch_arrivals(api, shell, await wait_until_running(api, witness, config))
    except SandboxError as error:
        return f"cannot check with a second pod that NetworkPolicy is enforced: {error}"
    finally:
        with contextlib.suppress(SandboxError):  # it ends by itself, and goes with the shell's pod
            await api.delete(PODS, name)


async def _watch_arrivals(api: Api, shell: Json, witness: Json) -> str | None:
    async def bash(pod: Json, script: str, *arguments: object) -> str:
        argv = ["bash", "--norc", "-p", "-c", script, "bashward", *map(str, arguments)]
        return await run_once(api, pod["metadata"]["name"], SHELL, argv)

    async def arrivals() -> int:
        if (count := count_arrivals(await bash(witness, _COUNT))) is None:
            raise SandboxError(f"its kernel keeps no count of datagrams; {_WAY_OUT}")
        return count

    ports = [_SHUT_PORT] * _TO_SHUT + [_OPEN_PORT] * _TO_OPEN
    total, rises = await arrivals(), list[int]()
    deadline = time.monotonic() + _SETTLE_SECONDS
    while len(rises) < 3 or rises[-1] == _TO_OPEN or time.monotonic() < deadline:
        await bash(shell, _SEND, witness["status"]["podIP"], *ports)
        before, total = total, await arrivals()
        rises.append(total - before)
        # Twice in a row, lest datagrams that were late or lost look like ones that were stopped.
        if rises[-2:] == [_TO_OPEN, _TO_OPEN]:
            return None
        await asyncio.sleep(0.05 if rises[-1] == _TO_OPEN else 0.4)
    if rises[-1] > _TO_OPEN:
        return (
            "the cluster accepts NetworkPolicy but does not enforce it: traffic that the policy denies "
            f"reached another pod; use a network plugin that does, such as Calico or Cilium, or {_WAY_OUT}"
        )
    return (
        "cannot tell whether the cluster enforces NetworkPolicy: even traffic that a policy allows did not "
        f"reach another pod; mend the network between pods, or {_WAY_OUT}"
    )

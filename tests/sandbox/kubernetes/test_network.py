"""The test cluster ignores NetworkPolicy, until `enforcing` plays the part of a plugin that does not."""

import pytest

from bashward import BashwardError
from bashward.backends.kubernetes.network import count_arrivals
from tests.support.network_policy import enforcing, rules_for
from tests.support.waiting import eventually

ENFORCED = {"network_enforced": True}


def refused(namespace, workspace, words):
    with pytest.raises(BashwardError, match=words), namespace.tool(workspace, sandbox=ENFORCED):
        pass


def a_cluster_that_ignores_policies_is_refused(namespace, workspace):
    refused(namespace, workspace, "does not enforce it.*network_enforced = false")
    eventually(lambda: not namespace.items("pods,networkpolicies"))


def a_cluster_that_filters_only_incoming_traffic_is_refused(namespace, workspace):
    with enforcing(namespace, directions=["Ingress"]):
        refused(namespace, workspace, "does not enforce it")


def a_target_that_hears_nothing_at_all_proves_nothing(namespace, workspace):
    def deaf(*arguments):
        return [rule for rule in rules_for(*arguments) if "RETURN" not in rule]

    with enforcing(namespace, directions=["Ingress"], compile=deaf):
        refused(namespace, workspace, "cannot tell")


def another_policy_that_lets_our_pods_out_is_refused(namespace, workspace):
    rules = {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]}
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    namespace.create({**kind, "metadata": {"name": "allow-dns"}, "spec": rules})
    refused(namespace, workspace, "allow-dns lets bashward's pods connect out")


def a_plugin_that_rejects_instead_of_dropping_passes(namespace, workspace):
    with enforcing(namespace, "REJECT"), namespace.tool(workspace, sandbox=ENFORCED) as bash:
        # The pod's only name server is its own loopback.
        assert "[the sandbox has no network" in bash.run(": </dev/tcp/name.invalid/80").content


def an_enforcing_cluster_is_checked_once_and_its_pods_are_cut_off(namespace, workspace):
    one, other = (namespace.tool(workspace, sandbox=ENFORCED) for _ in range(2))

    def arrivals():
        address = other.run("hostname -i").output.split()[0]
        assert one.run(f"echo >/dev/udp/{address}/9; sleep 0.2").exit_code == 0
        return count_arrivals(other.run("cat /proc/net/snmp").output)

    try:
        with enforcing(namespace):
            assert [bash.run("true").exit_code for bash in (one, other)] == [0, 0]
            assert arrivals() == 0
        assert arrivals() == 1
        # Two shells and one witness.
        assert len({event["involvedObject"]["name"] for event in namespace.items("events")}) == 3
    finally:
        one.close()
        other.close()


@pytest.mark.kubernetes
@pytest.mark.parametrize(
    "scenario",
    [
        a_cluster_that_ignores_policies_is_refused,
        a_cluster_that_filters_only_incoming_traffic_is_refused,
        a_target_that_hears_nothing_at_all_proves_nothing,
        another_policy_that_lets_our_pods_out_is_refused,
        a_plugin_that_rejects_instead_of_dropping_passes,
        an_enforcing_cluster_is_checked_once_and_its_pods_are_cut_off,
    ],
)
def test_the_check_of_the_network(side_by_side, scenario):
    side_by_side[scenario].result()

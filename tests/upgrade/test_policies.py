"""Policies that were stored under 226a55b's definition, and the ConfigMap in which 651510a remembered policies."""

import re

import pytest

from hooks import veto
from kubesandbox import objects
from kubesandbox.objects import UNREACHABLE
from kubesandbox.waiting import wait_for
from taintmanager.settings import Settings
from tests.sim.standins import HANG
from tests.upgrade.support import (
    BROKEN,
    HELD,
    NAMESPACE,
    Fixture,
    flags_hook_answer,
    outcomes,
    policy_hook_answer,
    start,
)

LOCAL = [{"name": "data", "hostPath": {"path": "/data"}}]


@pytest.fixture
def old():
    return Fixture("226a55b", "policies")


def hook_hosts(hosts):
    """The upgrade step in CHANGELOG.md for a Secret that a policy names."""
    return {"metadata": {"annotations": {"taintmanager.dev/hook-hosts": hosts}}}


def take_over(sim, **settings):
    return sim.start_taint_manager(Settings(settle_period=0, fast_eviction_fraction=1, **settings), namespace=NAMESPACE)


def test_old_policies_are_accepted_unchanged_act_as_they_did_and_go_on_counting(cluster, old):
    flags_hook, policy_hook = cluster.hook(flags_hook_answer), cluster.hook(policy_hook_answer)
    old.text = old.text.replace(old.items("EvictionPolicy")["ledger"]["spec"]["hook"]["url"], policy_hook.url)
    old.load_into_cluster(cluster, without=["stateless"])  # Its 30 s pass in the simulation, below.
    expected = {name: outcome for name, outcome in old["outcomes"].items() if name != "stateless"}
    stored = old.items("EvictionPolicy")

    def policies():
        return {objects.name_of(each): each for each in cluster.api.items("evictionpolicies")}

    def whole(policy):
        return policy["spec"], policy["status"], policy["metadata"]["managedFields"]

    assert {name: whole(each) for name, each in policies().items()} == {n: whole(each) for n, each in stored.items()}

    # Without its old conditions, a policy can only be Ready because today's leader says so.
    for name in stored:
        cluster.api.patch("evictionpolicies", name, {"status": {"conditions": None}}, subresource="status")
    cluster.api.patch("secrets", "opa", hook_hosts("127.0.0.1,opa.policy.svc"), NAMESPACE)
    start(cluster, "taint-manager", f"--hook-url={flags_hook.url}", "--settle-period=0s", "--fast-eviction-fraction=1")
    wait_for(lambda: all(objects.status_of(each, "Ready") == "True" for each in policies().values()), "Ready policies")
    wait_for(lambda: policies()["pause"]["status"]["heldPods"] == 5, "the pause to hold every pod that is due")
    assert cluster.surviving_pods() == set(expected)

    cluster.api.delete("evictionpolicies", "pause")
    wait_for(lambda: outcomes(cluster.api.items("pods")) == expected, f"the outcomes of 226a55b: {expected}")
    assert cluster.surviving_pods() == {"budgeted", "local", "ledger-0"}
    assert {call.headers["Authorization"] for call in policy_hook.calls} == {"Bearer example"}

    def counts():
        return {name: count for name, each in policies().items() if (count := each["status"]["evictedPods"])}

    totals = {"batch": 2, "cache": 2, "ledger": 2, "hold-local-storage-out-of-service": 2, "fast-failover": 1}
    wait_for(lambda: counts() == totals, f"evictedPods to reach {totals}")


def test_old_policies_keep_their_durations_groups_and_hooks(sim, old):
    old.load_into_sim(sim)
    sim.remove("evictionpolicies", "pause")
    sim.patch("secrets", "opa", hook_hosts("127.0.0.1,opa.policy.svc"), NAMESPACE)
    sim.create(objects.namespace("bank", {"example.com/tier": "regulated"}))
    sim.add_pod("audited", "broken", namespace="bank")
    sim.add_pod("db-0", "broken", labels={"app": "db", "cluster-name": "orders"})
    ledger, opa, quorum = (old.items("EvictionPolicy")[n]["spec"]["hook"]["url"] for n in ("ledger", "opa", "quorum"))
    sim.hook.by_url = {ledger: HANG, quorum: HANG, opa: veto()}
    take_over(sim)
    sim.advance(700)

    def after(seconds):
        return pytest.approx(seconds, abs=0.3)

    # No clock was stored, so each starts with the leader. `ledger` has evictAfter 1s, and then holds for its maxHold.
    timed = {"batch": after(1.5), "stateless": after(30), "ledger-0": after(601), "ledger-1": after(601)}
    assert sim.evicted_at == timed | {"cache": after(0), "local-off": after(0)}
    first = {url: next(call for call in sim.hook.calls if call.url == url) for url in (ledger, opa, quorum)}
    assert {url: call.review.pod.name for url, call in first.items()} == {
        ledger: "ledger-0",
        opa: "audited",
        quorum: "db-0",
    }
    assert [first[url].ended_at - first[url].at for url in (ledger, quorum)] == [after(20), after(5)]
    assert first[ledger].review.group.ready == 1
    assert "orders" in first[quorum].review.group.name


def test_a_policy_whose_old_secret_names_no_hosts_holds_its_pods_until_it_does(sim, old):
    old.load_into_sim(sim)
    sim.remove("evictionpolicies", "pause")
    take_over(sim)
    sim.advance(60)
    members = {"ledger-0", "ledger-1"}

    assert {outcomes(sim.items("pods"))[name] for name in members} == {"held: PolicyUnusable"}

    sim.patch("secrets", "opa", hook_hosts("127.0.0.1"), NAMESPACE)
    sim.advance(60)
    assert members <= set(sim.evicted_at)


def test_policies_that_an_old_leader_remembered_hold_their_pods_when_the_definition_is_gone(sim):
    Fixture("651510a", "remembered_policies").load_into_sim(sim)
    sim.create(objects.namespace("shop", {"example.com/tier": "stateless"}))
    sim.add_node("broken", taints=[objects.taint(BROKEN)])
    sim.add_node("dead", ready="Unknown", taints=[objects.taint(UNREACHABLE)])
    ledger = {"app": "journal", "cluster-name": "main"}
    sim.add_pod("stateless", "dead", namespace="shop")
    sim.add_pod("local", "dead", namespace="shop", volumes=LOCAL)
    sim.add_pod("ledger", "broken", labels=ledger, volumes=LOCAL)
    sim.add_pod("other-namespace", "dead")
    sim.add_pod("other-taint", "broken", namespace="shop")
    sim.add_pod("other-app", "broken", labels=ledger | {"app": "web"})
    sim.add_pod("replica", "broken", labels=ledger | {"role": "replica"})
    sim.add_pod("canary", "broken", labels=ledger | {"canary": "yes"})
    sim.add_pod("no-cluster", "broken", labels={"app": "journal"})
    leader = take_over(sim)
    sim.advance(400)

    assert set(sim.evicted_at) == {"other-namespace", "other-taint", "other-app", "replica", "canary", "no-cluster"}
    kept = [pod for pod in sim.items("pods") if not objects.is_terminating(pod)]
    holds = {objects.name_of(pod): objects.condition_of(pod, HELD)["message"] for pod in kept}
    deciding = {name: re.search(r"EvictionPolicy (\S+)", message)[1] for name, message in holds.items()}
    assert deciding == {"stateless": "fast-failover", "local": "hold-local-storage", "ledger": "ledger"}

    leader.stop()
    sim.advance(5)
    take_over(sim, forgotten_definitions=frozenset(re.findall(r"--forget-lost-policies=(\S+)", holds["ledger"])))
    sim.advance(60)
    assert sim.surviving_pods() == set()

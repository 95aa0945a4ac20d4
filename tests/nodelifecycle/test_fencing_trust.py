"""When the power service is believed, how fencing stops, and how its taints are taken back."""

import json
import uuid

import pytest

from hooks import HookError
from kubeloop.errors import Fatal
from kubeloop.objects import OUT_OF_SERVICE
from kubesandbox import objects
from nodelifecycle.fencing import state
from nodelifecycle.fencing.report import CONFIGMAP
from nodelifecycle.nodes import RULE_ANNOTATION
from nodelifecycle.settings import Settings
from nodelifecycle.taints.out_of_service import FENCING
from tests.nodelifecycle.fencing import (
    THIRD,
    THREE,
    changes,
    clear_stop,
    cut_off,
    event_reasons,
    fenced_at,
    ours,
    reasons,
    report,
    restart,
    start,
    stored,
    trusted_cluster,
    unfenceable,
    until_fenced,
)
from tests.nodelifecycle.support import NOT_READY, STAMP, add_nodes, taints


def fence_a_live_node(sim, name="n02"):
    sim.power.by_node[name] = "off"
    sim.kubelets.fail(name)
    until_fenced(sim, name)
    del sim.power.by_node[name]


def stop_fencing(sim):
    fence_a_live_node(sim)
    sim.kubelets.recover("n02")
    sim.advance(6)


def test_new_nodes_are_asked_about_at_once_and_then_seldom(sim):
    replica = trusted_cluster(sim)
    assert (unfenceable(replica), replica.metric("node_lifecycle_unfenceable_nodes")) == ({}, 0)

    sim.kubelets.add("new")
    sim.advance(0.5)
    assert (len(sim.power.asked("status", "new")), unfenceable(replica)) == (1, {"new": "Untested"})
    sim.advance(1250)

    assert not unfenceable(replica)
    assert all(3 <= len(sim.power.asked("status", name)) <= 5 for name in ("n00", "n04", "new"))


def test_a_service_that_always_says_off_is_never_believed(sim):
    sim.power.by_node["n02"] = "off"
    replica = trusted_cluster(sim)
    sim.advance(20)
    assert unfenceable(replica) == {"n02": "WrongAddress"}
    assert replica.metric("node_lifecycle_fence_wrong_addresses") == 1
    assert "WrongPowerAddress" in event_reasons(sim, "n02")

    sim.kubelets.fail("n02")
    sim.advance(200)

    assert (fenced_at(sim), reasons(replica)) == ({}, {"n02": "WrongAddress"})


def test_an_on_that_no_heartbeat_follows_earns_no_trust(sim):
    add_nodes(sim, 5)
    sim.advance(1)
    sim.kubelets.fail("n02")
    replica = start(sim)
    sim.advance(100)

    sim.kubelets.power_off("n02")
    sim.advance(100)

    assert (fenced_at(sim), reasons(replica)) == ({}, {"n02": "Untested"})


def test_the_rotation_finds_an_address_that_has_gone_wrong_and_a_new_leader_knows(sim):
    replica = trusted_cluster(sim)
    sim.power.by_node["n02"] = "off"
    sim.until(lambda: sim.logged("wrong power address"), within=640)

    sim.kubelets.fail("n02")
    restart(sim, replica)
    sim.advance(200)

    assert not fenced_at(sim)


def test_a_corrected_address_is_trusted_again(sim):
    sim.power.by_node["n02"] = "off"
    replica = trusted_cluster(sim)
    sim.advance(20)

    del sim.power.by_node["n02"]
    sim.advance(70)
    sim.kubelets.power_off("n02")

    assert replica.metric("node_lifecycle_fence_wrong_addresses") == 0
    until_fenced(sim, "n02", within=20)


def test_a_service_that_starts_late_is_soon_asked_again(sim):
    sim.power.answer = HookError("the power service refused the connection")
    replica = trusted_cluster(sim)
    sim.advance(600)
    assert set(unfenceable(replica).values()) == {"ServiceError"}
    assert (report(replica).service_healthy, len(sim.logged("the power service failed"))) == (False, 1)
    assert len(sim.power.calls) < 5 * 20

    sim.power.answer = None
    sim.advance(70)

    assert (unfenceable(replica), report(replica).service_healthy) == ({}, True)


def test_a_trusted_node_is_reported_once_it_loses_its_boot_id_or_its_answers(sim):
    replica = trusted_cluster(sim, 2)
    assert not unfenceable(replica)

    sim.patch("nodes", "n00", {"status": {"nodeInfo": {"bootID": ""}}})
    sim.advance(0.1)
    assert unfenceable(replica) == {"n00": "NoBootID"}

    sim.power.answer = HookError("the power service refused the connection")
    sim.kubelets.fail("n01")
    sim.advance(THIRD + 1)
    assert unfenceable(replica)["n01"] == "ServiceError"


def test_a_new_provider_id_must_be_tested_again(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.fail("n02")
    sim.power.by_node["n02"] = "off"

    sim.patch("nodes", "n02", {"spec": {"providerID": "sim://another"}})
    sim.advance(100)

    assert (fenced_at(sim), reasons(replica)) == ({}, {"n02": "Untested"})


@pytest.mark.parametrize("status_after", [0, 4])
def test_a_reboot_through_off_is_no_wrong_address_and_the_node_can_be_fenced_again(sim, status_after):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    until_fenced(sim, "n02")

    sim.kubelets.boot("n02", status_after=status_after)
    booted = sim.now
    sim.advance(30)

    assert changes(sim, "n02")[1:] == [(pytest.approx(booted + status_after, abs=0.2), set())]
    assert (report(replica).stop, unfenceable(replica), sim.logged("wrong power address")) == (None, {}, [])
    assert "Unfenced" in event_reasons(sim, "n02")
    sim.kubelets.power_off("n02")
    until_fenced(sim, "n02", within=20)


@pytest.mark.parametrize("crashes", [False, True], ids=["one leader", "a new leader"])
def test_a_service_that_still_says_off_after_a_reboot_is_not_believed(sim, crashes):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    until_fenced(sim, "n02")
    if crashes:
        restart(sim, replica)
        sim.advance(1)
    sim.power.by_node["n02"] = "off"

    sim.kubelets.boot("n02")
    sim.advance(1)
    sim.kubelets.fail("n02")
    sim.advance(200)

    assert OUT_OF_SERVICE not in ours(sim.node("n02"))


def test_the_taints_go_although_the_booted_node_is_not_ready(sim):
    trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    until_fenced(sim, "n02")

    sim.kubelets.report("n02", Ready="False")
    sim.kubelets.boot("n02")
    sim.advance(1)

    assert (taints(sim, "n02"), ours(sim.node("n02"))) == ({NOT_READY}, set())


@pytest.mark.parametrize("rules_only", [False, True])
def test_the_taints_are_taken_back_after_fencing_is_turned_off(sim, rules_only):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    until_fenced(sim, "n02")
    replica.crash()
    sim.start_node_lifecycle(Settings(rules_only=rules_only), leader_elect=False)
    sim.advance(100)
    assert ours(sim.node("n02")) == THREE

    sim.kubelets.boot("n02")
    sim.advance(1)

    assert ours(sim.node("n02")) == set()


def test_a_kubelet_cannot_shed_the_taints_by_calling_them_a_rules(sim):
    trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    until_fenced(sim, "n02")

    claim = json.dumps(sim.node("n02")["spec"]["taints"])
    sim.patch("nodes", "n02", {"metadata": {"annotations": {RULE_ANNOTATION: claim}}})
    sim.advance(100)

    assert [taints for _, taints in changes(sim, "n02")].count(THREE) == 1
    assert ours(sim.node("n02")) == THREE


def test_an_operators_taint_is_left_alone(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    sim.taint("n02", OUT_OF_SERVICE, "nodeshutdown", time_added=sim.wall())
    sim.advance(100)
    assert reasons(replica) == {"n02": "Operator"}

    sim.kubelets.boot("n02")
    sim.advance(100)

    assert ours(sim.node("n02")) == {OUT_OF_SERVICE}
    assert all(FENCING not in taints for _, taints in changes(sim, "n02"))


def test_a_node_that_was_never_off_stops_fencing_until_an_operator_resumes_it(sim):
    replica = trusted_cluster(sim, 10)
    stop_fencing(sim)
    assert (ours(sim.node("n02")), replica.metric("node_lifecycle_fencing_stopped")) == (set(), 1)
    assert "FencingStopped" in event_reasons(sim, "n02")

    replica = restart(sim, replica)
    sim.kubelets.power_off("n03")
    sim.advance(200)
    assert (report(replica).stop.reason, reasons(replica)) == ("NeverOff", {"n03": "Stopped"})
    assert "n03" not in fenced_at(sim)

    assert clear_stop(sim).node == "n02"
    until_fenced(sim, "n03", within=10.5)
    assert clear_stop(sim) is None


def test_a_return_while_no_replica_leads_stops_the_next_leader(sim):
    replica = trusted_cluster(sim)
    fence_a_live_node(sim)
    replica.crash()
    sim.kubelets.recover("n02")

    start(sim)
    sim.advance(1)

    assert (ours(sim.node("n02")), "stop" in stored(sim)) == (set(), True)


@pytest.mark.parametrize("crashes", [False, True], ids=["one leader", "a new leader"])
def test_a_stop_that_cannot_be_stored_is_kept_in_the_fencing_taint(sim, crashes):
    replica = trusted_cluster(sim)
    fence_a_live_node(sim)
    refusal = sim.inject(500, name=CONFIGMAP)

    sim.kubelets.recover("n02")
    sim.advance(0.2)
    assert sim.node("n02")["spec"]["taints"] == [{"key": FENCING, "value": "never-off", "effect": "NoSchedule"}]
    if crashes:
        restart(sim, replica)
    sim.advance(100)
    assert ours(sim.node("n02")) == {FENCING}

    sim.network.rules.remove(refusal)
    sim.until(lambda: not ours(sim.node("n02")), within=5)
    assert "NeverOff" in stored(sim)["stop"]


def test_an_unwritable_store_fences_nothing(sim):
    replica = trusted_cluster(sim)
    refusal = sim.inject(403, verb="update", name=CONFIGMAP)
    sim.kubelets.power_off("n02")
    sim.advance(200)
    assert (fenced_at(sim), reasons(replica)) == ({}, {"n02": "StoreUnavailable"})
    assert "403" in report(replica).store_error

    sim.network.rules.remove(refusal)

    until_fenced(sim, "n02", within=10.5)


@pytest.mark.parametrize(
    "damage",
    [
        {"format": "2"},
        {"format": None},
        {"stop": "{"},
        {"stop": "[" * 100_000},
        {"powerOff": '{"node": "a", "uid": "u", "announcedAt": 1e30, "heartbeating": []}'},
    ],
    ids=["later format", "no format", "cut short", "deep", "bad time"],
)
def test_a_damaged_store_is_a_stop_and_is_left_as_it_is(sim, damage):
    replica = trusted_cluster(sim, 10)
    damaged = sim.patch("configmaps", CONFIGMAP, {"data": damage}, "kube-system")["data"]
    sim.kubelets.power_off("n02")
    sim.advance(100)
    assert (fenced_at(sim), report(replica).stop.reason, stored(sim)) == ({}, "Damaged", damaged)

    clear_stop(sim)
    sim.advance(30)
    sim.kubelets.power_off("n03")
    sim.advance(30)

    assert (set(fenced_at(sim)), reasons(replica)["n02"]) == ({"n03"}, "Untested")


def test_deleting_the_store_does_not_clear_a_stop(sim):
    trusted_cluster(sim)
    stop_fencing(sim)

    sim.remove("configmaps", CONFIGMAP, "kube-system")
    sim.advance(6)

    assert "NeverOff" in stored(sim)["stop"]


@pytest.mark.parametrize("slow", ["operator", "node-lifecycle-1"])
def test_resuming_and_the_leaders_write_undo_nothing_of_each_other(sim, slow):
    replica = trusted_cluster(sim)
    stop_fencing(sim)
    sim.advance(30)
    sim.inject(delay=20, verb="update", name=CONFIGMAP, user=slow, times=1)
    sim.kubelets.add("new")
    if slow != "operator":
        sim.advance(18)

    clear_stop(sim)
    sim.advance(30)

    assert sim.requests(name=CONFIGMAP, user=slow, status=409)
    assert (report(replica).stop, "stop" in stored(sim)) == (None, False)
    assert objects.uid_of(sim.node("new")) in stored(sim)["witnessed"]


def test_resuming_in_the_wrong_namespace_says_so(sim):
    with pytest.raises(Fatal, match="check --namespace"):
        clear_stop(sim)


def test_five_thousand_nodes_fit_and_read_back():
    uids = sorted(str(uuid.uuid4()) for _ in range(5000))
    full = state.State(
        frozenset(uids), state.Stop("NeverOff", "a", "why", STAMP), state.PowerOff("a", "u", 1_800_000_000, tuple(uids))
    )

    data = state.encode(full)

    assert sum(map(len, data.values())) < 400_000
    assert state.decode(data) == full

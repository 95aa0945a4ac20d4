"""A machine that has lost power is fenced, and no other is."""

import pytest

from hooks import HookError
from kubeloop.objects import OUT_OF_SERVICE
from kubesandbox import objects
from nodelifecycle.fencing.report import CONFIGMAP
from nodelifecycle.taints.out_of_service import FENCING
from tests.nodelifecycle.fencing import (
    THIRD,
    THREE,
    changes,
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
from tests.nodelifecycle.support import NOT_READY, UNREACHABLE, add_nodes, marked_at, ready, taints, writes
from tests.sim.standins import HANG, Slow


def test_a_power_cut_gets_all_three_taints_in_one_write_after_a_third_of_the_grace_period(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")

    sim.advance(30)

    assert changes(sim, "n02") == [(pytest.approx(sim.kubelets.heard_at("n02") + THIRD, abs=0.3), THREE)]
    assert ready(sim, "n02") == "Unknown"
    values = {taint["key"]: taint.get("value") for taint in sim.node("n02")["spec"]["taints"]}
    assert (values[FENCING], values[OUT_OF_SERVICE]) == ("n02-boot-1", "nodeshutdown")
    assert [(node.name, node.state) for node in report(replica).nodes] == [("n02", "Fenced")]
    assert (replica.metric("node_lifecycle_fenced_nodes"), replica.metric("node_lifecycle_fences_total")) == (1, 1)
    assert "Fenced" in event_reasons(sim, "n02")
    assert not sim.power.asked("off")


def test_two_machines_of_one_zone_do_not_wait_for_its_rate(sim):
    trusted_cluster(sim, 10)
    for name in ("n02", "n03"):
        sim.kubelets.power_off(name)

    sim.advance(30)

    for name in ("n02", "n03"):
        assert changes(sim, name) == [(pytest.approx(sim.kubelets.heard_at(name) + THIRD, abs=0.3), THREE)]


def test_a_slow_api_server_does_not_split_the_taints(sim):
    trusted_cluster(sim)
    sim.inject(delay=0.4, verb="patch", resource="nodes")
    sim.kubelets.power_off("n02")

    sim.advance(30)

    assert [taints for _, taints in changes(sim, "n02")] == [THREE]


def test_a_node_that_was_not_ready_swaps_its_health_taint(sim):
    trusted_cluster(sim)
    sim.kubelets.report("n02", Ready="False")
    sim.until(lambda: taints(sim, "n02") == {NOT_READY})
    sim.kubelets.power_off("n02")

    until_fenced(sim, "n02")

    assert taints(sim, "n02") == {UNREACHABLE, OUT_OF_SERVICE}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("on", "PowerOn"), ("unknown", "PowerUnknown"), (HookError("HTTP 500"), "ServiceError"), (HANG, "ServiceError")],
    ids=["on", "unknown", "error", "hang"],
)
def test_no_other_answer_is_evidence_or_delays_the_usual_taint(sim, answer, reason):
    replica = trusted_cluster(sim)
    sim.power.by_node["n02"] = answer
    sim.kubelets.power_off("n02")
    sim.taint("n02", "node.cloudprovider.kubernetes.io/shutdown", effect="NoSchedule")

    sim.advance(300)

    assert changes(sim, "n02") == [(pytest.approx(sim.kubelets.heard_at("n02") + 52.6, abs=2.6), {UNREACHABLE})]
    assert reasons(replica) == {"n02": reason}
    assert replica.metric("node_lifecycle_fence_waiting_nodes", reason=reason) == 1
    assert event_reasons(sim, "n02").count("WaitingForFence") == 1


def test_a_silent_node_is_asked_about_in_each_monitor_period(sim):
    trusted_cluster(sim)
    sim.kubelets.fail("n02")
    sim.advance(100)
    since = sim.now

    sim.advance(50)
    sim.kubelets.power_off("n02")

    assert len([call for call in sim.power.asked("status", "n02") if call.at > since]) == 10
    assert until_fenced(sim, "n02") < since + 55.1


def test_hanging_questions_about_other_nodes_delay_nothing(sim):
    trusted_cluster(sim, 10)
    sim.power.answer, sim.power.by_node["n02"] = HANG, None
    add_nodes(sim, 20, "new")
    sim.kubelets.fail("n01")
    sim.advance(15)
    sim.kubelets.power_off("n02")

    assert until_fenced(sim, "n02") == pytest.approx(sim.kubelets.heard_at("n02") + THIRD, abs=0.3)


@pytest.mark.parametrize("failure", [HANG, HookError("the power service cannot be reached")], ids=["hang", "error"])
@pytest.mark.parametrize(("failures", "seconds"), [(2, 2), (7, 15)])
def test_a_question_that_fails_is_repeated_each_second_at_first(sim, failure, failures, seconds):
    trusted_cluster(sim)
    outcomes = [*[failure] * failures, None]
    sim.power.by_node["n02"] = lambda _: outcomes.pop(0)
    sim.kubelets.power_off("n02")

    assert until_fenced(sim, "n02") == pytest.approx(sim.kubelets.heard_at("n02") + THIRD + seconds, abs=0.3)


def test_a_slow_service_is_waited_for(sim):
    trusted_cluster(sim)
    sim.power.answer = Slow(25, None)
    sim.kubelets.power_off("n02")

    assert until_fenced(sim, "n02") == pytest.approx(sim.kubelets.heard_at("n02") + THIRD + 25, abs=0.3)


def test_an_off_that_arrives_after_a_heartbeat_is_void_even_if_the_node_is_silent_again(sim):
    trusted_cluster(sim)
    sim.power.by_node["n02"] = Slow(28, "off")
    asked = len(sim.power.calls)
    sim.kubelets.fail("n02")
    sim.until(lambda: len(sim.power.calls) > asked)
    sim.power.by_node["n02"] = HANG

    sim.kubelets.recover("n02", status_after=1000)
    sim.kubelets.fail("n02")
    sim.advance(120)

    assert sim.power.calls[asked].outcome == "off"
    assert not fenced_at(sim)


def test_a_heartbeat_that_only_the_live_read_shows_saves_the_node(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")

    def boot_and_say_off(_):
        replica.link.stall_watches("leases")
        sim.kubelets.boot("n02", status_after=3)
        del sim.power.by_node["n02"]
        return "off"

    sim.power.by_node["n02"] = boot_and_say_off
    sim.advance(60)

    assert not marked_at(sim)
    assert not fenced_at(sim)


def test_a_machine_that_boots_while_our_write_is_on_its_way_is_not_fenced(sim):
    replica = trusted_cluster(sim)
    sim.inject(delay=2, verb="patch", resource="nodes", subresource="")
    sim.kubelets.power_off("n02")
    sim.until(lambda: ready(sim, "n02") == "Unknown")

    sim.advance(1)
    sim.kubelets.boot("n02")
    sim.advance(60)

    assert not fenced_at(sim)
    assert report(replica).stop is None


def test_an_answer_goes_stale_while_the_api_server_is_slow(sim):
    trusted_cluster(sim, timeout=2)
    sim.inject(delay=20, verb="update", name=CONFIGMAP, times=1)
    sim.kubelets.power_off("n02")
    sim.until(lambda: sim.power.calls[-1].outcome == "off")

    sim.kubelets.boot("n02", connected=False)
    sim.advance(100)

    assert not fenced_at(sim)


def test_a_frozen_leader_asks_again(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    asked = len(sim.power.calls)
    sim.until(lambda: len(sim.power.calls) > asked and sim.power.calls[-1].outcome == "off")
    replica.freeze()
    sim.kubelets.boot("n02", connected=False)
    sim.advance(100)

    replica.thaw()
    sim.advance(100)

    assert not fenced_at(sim)


def test_a_node_that_is_registered_again_is_not_believed_off(sim):
    replica = trusted_cluster(sim)
    old_uid = objects.uid_of(sim.node("n02"))
    sim.power.by_node["n02"] = Slow(3, "off")
    asked = len(sim.power.calls)
    sim.kubelets.fail("n02")
    sim.until(lambda: len(sim.power.calls) > asked)

    sim.remove("nodes", "n02")
    sim.add_node("n02", boot_id="n02-boot-1")
    sim.advance(120)

    assert not fenced_at(sim)
    assert reasons(replica) == {"n02": "Untested"}
    assert old_uid not in stored(sim)["witnessed"]


@pytest.mark.parametrize("boot_id", ["", "no label value", "x" * 64])
def test_a_node_with_no_usable_boot_id_is_not_fenced(sim, boot_id):
    sim.kubelets.add("odd", boot_id=boot_id)
    replica = trusted_cluster(sim)
    assert unfenceable(replica) == {"odd": "NoBootID"}

    sim.kubelets.power_off("odd")
    sim.advance(100)

    assert not fenced_at(sim)
    assert reasons(replica) == {"odd": "NoBootID"}


def test_only_selected_nodes_are_asked_about(sim):
    sim.kubelets.add("metal", labels={"kind": "metal"})
    replica = trusted_cluster(sim, 10, node_selector="kind in (metal)")

    for name in ("metal", "n02"):
        sim.kubelets.power_off(name)
    sim.advance(100)

    assert set(fenced_at(sim)) == {call.request.node.name for call in sim.power.calls} == {"metal"}
    assert reasons(replica) == {"metal": "PoweredOff", "n02": "NotSelected"}
    assert not unfenceable(replica)


def test_past_the_storm_limit_nodes_wait_for_the_grace_period_and_their_zones_turn(sim):
    add_nodes(sim, 10)
    replica = start(sim)
    sim.advance(21)
    for name in ("n01", "n02", "n03"):
        sim.kubelets.power_off(name)

    sim.advance(30)
    assert reasons(replica) == dict.fromkeys(("n01", "n02", "n03"), "Storm")
    sim.advance(70)

    first, second, third = sorted(fenced_at(sim).values())
    assert first == pytest.approx(sim.kubelets.heard_at("n01") + 52.6, abs=2.6)
    assert (second - first, third - second) == pytest.approx((10, 10), abs=0.2)


def test_past_the_storm_limit_an_early_unreachable_taint_does_not_stand_in_for_the_grace_period(sim):
    trusted_cluster(sim)
    sim.kubelets.report("n01", Ready="False")
    sim.kubelets.power_off("n02")
    sim.set_ready("n02", "Unknown")

    assert until_fenced(sim, "n02") > sim.kubelets.heard_at("n02") + 50


def test_a_fenced_node_counts_towards_the_storm_limit(sim):
    trusted_cluster(sim)
    sim.kubelets.power_off("n01")
    until_fenced(sim, "n01")

    sim.kubelets.power_off("n02")

    assert until_fenced(sim, "n02") > sim.kubelets.heard_at("n02") + 50


def test_while_every_zone_is_down_nothing_more_is_fenced_and_a_fenced_node_keeps_its_taints(sim):
    replica = trusted_cluster(sim, 3)
    sim.kubelets.power_off("n00")
    until_fenced(sim, "n00")

    for name in ("n01", "n02"):
        sim.kubelets.power_off(name)
    sim.advance(200)

    assert [taints for _, taints in changes(sim, "n00")] == [THREE]
    assert reasons(replica) == {"n00": "PoweredOff", "n01": "AllZonesDown", "n02": "AllZonesDown"}


def test_nothing_is_fenced_while_blind(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.fail("n02")
    sim.advance(70)
    probes = sim.inject(503, name="node-lifecycle-probe")
    sim.advance(15)

    sim.kubelets.power_off("n02")
    sim.advance(60)
    assert (reasons(replica)["n02"], fenced_at(sim)) == ("Blind", {})

    sim.network.rules.remove(probes)
    until_fenced(sim, "n02", within=10)


def test_under_rules_only_it_waits_for_the_built_ins_unknown_and_keeps_the_taints_together(sim):
    replica = trusted_cluster(sim, rules_only=True)
    sim.kubelets.power_off("n02")
    sim.advance(100)
    assert (reasons(replica), marked_at(sim)) == ({"n02": "NotUnknownYet"}, {})

    sim.set_ready("n02", "Unknown")
    sim.advance(0.3)
    assert ours(sim.node("n02")) == THREE

    sim.untaint("n02", UNREACHABLE)  # As the built-in does when every zone goes down.
    sim.advance(0.3)
    assert ours(sim.node("n02")) == THREE

    sim.kubelets.boot("n02")
    sim.advance(0.3)
    assert not ours(sim.node("n02"))
    assert not sim.requests(resource="pods") + sim.requests(subresource="status")


def test_a_new_leader_fences_a_node_that_only_its_predecessor_saw_alive(sim):
    replica = trusted_cluster(sim)
    sim.kubelets.power_off("n02")
    started = sim.now

    restart(sim, replica)

    assert until_fenced(sim, "n02") == pytest.approx(started + THIRD, abs=0.3)


def test_a_dry_run_asks_for_the_status_only_and_writes_nothing(sim):
    trusted_cluster(sim, 10, dry_run=True, power_off=True)
    sim.kubelets.power_off("n01")
    cut_off(sim, "n02")

    sim.advance(200)

    assert [line.fields["node"] for line in sim.logged("would fence node")] == ["n01"]
    assert [line.fields["node"] for line in sim.logged("would turn machine off")] == ["n02"]
    assert not sim.power.asked("off")
    assert not writes(sim, "nodes", "configmaps", "events", "pods")

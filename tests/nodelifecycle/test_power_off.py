"""`--fence-power-off`: which machines are turned off, and what follows."""

import pytest

from hooks import HookError
from kubeloop.objects import OUT_OF_SERVICE
from kubesandbox import objects
from nodelifecycle.taints.out_of_service import FENCING
from tests.nodelifecycle.fencing import (
    THREE,
    changes,
    clear_stop,
    cut_off,
    fenced_at,
    ours,
    reasons,
    report,
    restart,
    start,
    stored,
    trusted_cluster,
    turned_off,
    until_fenced,
)
from tests.nodelifecycle.support import add_nodes, marked_at, ready
from tests.sim.standins import HANG, Slow


def on_off(outcome):
    """A script for the power service that leaves `status` alone."""
    return lambda request: outcome if request.action == "off" else None


def until_off_is_sent(sim):
    sim.until(lambda: sim.power.asked("off"), within=120)
    return sim.power.asked("off")[0]


def test_it_says_so_first_turns_the_machine_off_and_fences_once_all_others_have_sent_a_heartbeat(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")

    call = until_off_is_sent(sim)
    assert FENCING in ours(sim.node("n02"))
    assert call.at == pytest.approx(marked_at(sim)["n02"], abs=0.5)
    assert call.request.not_after.timestamp() == pytest.approx(sim.wall() + 30.5, abs=0.6)
    sim.advance(2)
    assert [(node.state, node.reason) for node in report(replica).nodes] == [("PoweringOff", "CheckingOthers")]
    fenced = until_fenced(sim, "n02")

    assert call.at < min(sim.kubelets.heard_at(name) for name in ("n00", "n01", "n03", "n04"))
    assert fenced < call.at + 12.5
    assert (turned_off(sim), ours(sim.node("n02"))) == (["n02"], THREE)
    sim.advance(2)
    assert "powerOff" not in stored(sim)


def test_without_the_flag_the_machine_stays_on(sim):
    replica = trusted_cluster(sim)
    cut_off(sim, "n02")

    sim.advance(200)

    assert (sim.power.asked("off"), reasons(replica)) == ([], {"n02": "PowerOn"})
    assert "--fence-power-off" in report(replica).nodes[0].advice


def test_a_pod_that_is_not_evicted_keeps_the_machine_on_and_is_named(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    sim.add_pod("held", "n02")
    sim.add_pod("agent", "n02", owner=objects.owner("DaemonSet", "agent"))
    sim.advance(200)
    assert [(node.reason, node.pods) for node in report(replica).nodes] == [("PodsRemain", ("default/held",))]
    assert FENCING not in ours(sim.node("n02"))

    sim.remove("pods", "held")
    sim.advance(5.5)

    assert turned_off(sim) == ["n02"]


def test_a_pod_that_is_bound_just_before_the_taint_keeps_the_machine_on(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n03")

    def bind(write):
        if write.new and FENCING in ours(write.new) and not sim.pod("late"):
            sim.add_pod("late", "n03")

    sim.server.watchers["nodes"].append(bind)
    sim.advance(200)

    assert (turned_off(sim), reasons(replica)) == ([], {"n03": "PodsRemain"})
    assert FENCING not in ours(sim.node("n03"))


@pytest.mark.parametrize(
    ("labels", "leaders_node", "reason"),
    [({"node-role.kubernetes.io/control-plane": ""}, "", "ControlPlane"), ({}, "special", "LeadersNode")],
)
def test_some_machines_are_never_turned_off_but_are_fenced_when_they_are(sim, labels, leaders_node, reason):
    sim.kubelets.add("special", labels=labels)
    replica = trusted_cluster(sim, power_off=True, node_name=leaders_node)
    cut_off(sim, "special")
    sim.advance(200)
    assert (turned_off(sim), reasons(replica)) == ([], {"special": reason})

    sim.kubelets.power_off("special")

    until_fenced(sim, "special", within=5.5)


def test_no_machine_is_turned_off_past_the_storm_limit(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n01")
    cut_off(sim, "n02")

    sim.advance(300)

    assert (turned_off(sim), reasons(replica)) == ([], {"n01": "Storm", "n02": "Storm"})


def test_a_machine_with_an_untested_address_is_not_turned_off(sim):
    sim.power.by_node["n02"] = "unknown"
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    sim.advance(20)
    del sim.power.by_node["n02"]

    sim.advance(200)

    assert (turned_off(sim), reasons(replica)) == ([], {"n02": "Untested"})


def test_machines_go_one_at_a_time(sim):
    trusted_cluster(sim, 10, power_off=True)
    sim.power.off_seconds = 8
    cut_off(sim, "n01")
    cut_off(sim, "n02")

    sim.advance(150)

    first, second = sim.power.asked("off")
    assert fenced_at(sim)[first.request.node.name] < second.at
    assert set(fenced_at(sim)) == {"n01", "n02"}


def test_a_machine_that_will_not_turn_off_is_tried_again_and_keeps_no_other_waiting(sim):
    trusted_cluster(sim, 10, power_off=True)
    sim.power.by_node["n01"] = on_off(HookError("HTTP 500"))
    cut_off(sim, "n01")
    sim.advance(20)
    cut_off(sim, "n02")

    sim.advance(300)

    assert set(fenced_at(sim)) == {"n02"}
    assert 3 <= len(sim.power.asked("off", "n01")) <= 9


def test_the_answer_to_an_off_is_no_evidence(sim):
    replica = trusted_cluster(sim, power_off=True)
    sim.power.by_node["n02"] = on_off("off")
    cut_off(sim, "n02")

    sim.advance(300)

    assert (fenced_at(sim), reasons(replica)) == ({}, {"n02": "OffRequested"})


@pytest.mark.parametrize("crashes", [False, True], ids=["one leader", "a new leader"])
def test_swapped_addresses_stop_fencing(sim, crashes):
    sim.power.addresses |= {"n02": "n03", "n03": "n02"}
    replica = trusted_cluster(sim, 10, power_off=True)
    cut_off(sim, "n02")
    until_off_is_sent(sim)
    if crashes:
        replica.crash()
        sim.advance(100)
        replica = start(sim, power_off=True)

    sim.advance(200)

    stop = report(replica).stop
    assert (stop.reason, stop.node, turned_off(sim), fenced_at(sim)) == ("OtherNodeSilent", "n02", ["n03"], {})
    assert "n03" in stop.message

    clear_stop(sim)  # An operator who has mended nothing.
    sim.advance(200)
    assert (turned_off(sim), fenced_at(sim)) == (["n03"], {})


def test_a_heartbeat_from_before_the_off_that_the_watch_delivers_late_proves_nothing(sim):
    sim.power.addresses["n02"], sim.power.off_seconds = "n03", 9.9
    replica = trusted_cluster(sim, 10, power_off=True)
    cut_off(sim, "n02")
    call = until_off_is_sent(sim)
    replica.link.stall_watches("leases")
    sim.until(lambda: sim.power.asked("status")[-1].outcome == "off")
    sim.advance(1.5)
    assert sim.kubelets.heard_at("n03") > call.at

    replica.link.resume()
    sim.advance(100)

    assert "n02" not in fenced_at(sim)
    assert report(replica).stop.reason == "OtherNodeSilent"


@pytest.mark.parametrize("fate", ["reboots", "is deleted"])
def test_the_other_machine_cannot_hide_that_it_was_hit(sim, fate):
    sim.power.addresses["n02"] = "n03"
    replica = trusted_cluster(sim, 10, power_off=True)
    cut_off(sim, "n02")
    until_off_is_sent(sim)
    sim.advance(2)

    sim.kubelets.boot("n03") if fate == "reboots" else sim.remove("nodes", "n03")
    sim.advance(100)

    assert (report(replica).stop.reason, fenced_at(sim)) == ("OtherNodeSilent", {})


@pytest.mark.parametrize("leader", ["same", "new", "without fencing"])
def test_a_node_that_returns_takes_no_pod_while_the_off_may_be_under_way(sim, leader):
    replica = trusted_cluster(sim, power_off=True)
    sim.power.by_node["n02"] = on_off(Slow(1000, None))
    cut_off(sim, "n02")
    call = until_off_is_sent(sim)
    assert reasons(replica) == {"n02": "OffRequested"}
    if leader != "same":
        replica.crash()
        replica = start(sim, power_off=True) if leader == "new" else sim.start_node_lifecycle(leader_elect=False)

    sim.kubelets.recover("n02")
    removed = sim.until(lambda: FENCING not in ours(sim.node("n02")))

    assert ready(sim, "n02") == "True"
    assert removed == pytest.approx(call.at + 62, abs=1.1)
    assert sim.wall() >= call.request.not_after.timestamp() + 30
    assert (len(sim.power.asked("off")), report(replica).stop) == (1, None)


def test_a_machine_that_boots_at_once_keeps_only_the_fencing_taint_until_the_off_has_ended(sim):
    trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    until_fenced(sim, "n02")

    sim.kubelets.boot("n02")
    sim.advance(100)

    assert [taints for _, taints in changes(sim, "n02")][-3:] == [THREE, {FENCING}, set()]


def test_a_node_that_is_registered_again_during_an_off_is_tainted_too(sim):
    trusted_cluster(sim, power_off=True)
    sim.power.by_node["n02"] = on_off(Slow(20, None))
    cut_off(sim, "n02")
    until_off_is_sent(sim)

    sim.remove("nodes", "n02")
    sim.kubelets.add("n02")
    sim.advance(0.5)

    assert FENCING in ours(sim.node("n02"))


def test_a_heartbeat_just_before_the_send_calls_it_off(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")

    def come_back(write):
        if "powerOff" in write.new["data"] and not sim.kubelets.is_alive("n02"):
            replica.link.stall_watches("leases")
            sim.kubelets.recover("n02", status_after=5)

    sim.server.watchers["configmaps"].append(come_back)
    sim.advance(200)

    assert sim.kubelets.is_alive("n02")
    assert (sim.power.asked("off"), ours(sim.node("n02"))) == ([], set())


@pytest.mark.parametrize("step", ["tainted", "stored", "sent", "read off"])
def test_a_new_leader_finishes_from_any_step(sim, step):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    reached = {
        "tainted": lambda: FENCING in ours(sim.node("n02")),
        "stored": lambda: "powerOff" in stored(sim),
        "sent": lambda: sim.power.asked("off"),
        "read off": lambda: sim.power.asked("status")[-1].outcome == "off",
    }
    sim.until(reached[step])

    replica = restart(sim, replica, power_off=True)
    until_fenced(sim, "n02", within=60)

    assert (turned_off(sim), report(replica).stop) == (["n02"], None)


def test_a_new_leader_checks_the_pods_again_before_it_sends(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    sim.until(lambda: "powerOff" in stored(sim))

    replica = restart(sim, replica, power_off=True)
    sim.add_pod("late", "n02")
    sim.advance(200)

    assert (turned_off(sim), reasons(replica)) == ([], {"n02": "PodsRemain"})


def test_an_operators_taint_that_is_added_during_an_off_stays_theirs(sim):
    trusted_cluster(sim, power_off=True)
    sim.power.by_node["n02"] = on_off(HookError("HTTP 500"))
    cut_off(sim, "n02")
    until_off_is_sent(sim)

    sim.taint("n02", OUT_OF_SERVICE, "nodeshutdown")
    sim.kubelets.boot("n02")
    sim.advance(200)

    assert ours(sim.node("n02")) == {OUT_OF_SERVICE}


def test_it_works_under_rules_only(sim):
    add_nodes(sim, 5)
    start(sim, rules_only=True, power_off=True)
    sim.advance(21)
    cut_off(sim, "n02")
    sim.advance(100)
    assert not turned_off(sim)

    sim.set_ready("n02", "Unknown")
    until_fenced(sim, "n02", within=15)

    assert turned_off(sim) == ["n02"]


def test_a_dead_bmc_is_asked_ever_more_rarely_so_a_later_reboot_elsewhere_stops_nothing(sim):
    replica = trusted_cluster(sim, 12, power_off=True)
    sim.power.by_node["n02"] = "unknown"
    cut_off(sim, "n02")
    sim.advance(600)
    assert len(sim.power.asked("off")) == 3
    assert "kubectl taint node n02" in report(replica).nodes[0].advice

    sim.kubelets.power_off("n05")
    sim.advance(8)
    sim.kubelets.boot("n05")
    sim.advance(40)

    assert report(replica).stop is None


def due_but_for_a_held_pod(sim, nodes):
    """n02 is turned off in the monitor period after the pod `held` has gone."""
    replica = trusted_cluster(sim, nodes, power_off=True)
    cut_off(sim, "n02")
    sim.add_pod("held", "n02")
    sim.advance(100)
    return replica


def test_a_node_that_booted_before_the_off_and_is_slow_to_say_so_stops_nothing(sim):
    replica = due_but_for_a_held_pod(sim, 12)
    sim.kubelets.power_off("n05")
    sim.advance(10)
    sim.kubelets.boot("n05", connected=False)
    sim.power.by_node["n05"] = "on"
    sim.advance(10)

    sim.kubelets.recover("n05", status_after=9)
    sim.remove("pods", "held")
    sim.advance(8)
    assert (turned_off(sim), reasons(replica)["n02"]) == ([], "OtherNodeReturning")
    assert FENCING not in ours(sim.node("n02"))
    sim.advance(6.5)

    assert turned_off(sim) == ["n02"]
    until_fenced(sim, "n02")
    assert report(replica).stop is None


def test_an_off_that_another_rule_held_up_waits_anew_for_a_returning_node(sim):
    replica = due_but_for_a_held_pod(sim, 12)
    for name in ("n05", "n06"):
        sim.kubelets.fail(name)
        sim.advance(20)
        sim.kubelets.recover(name, status_after=12)
        sim.remove("pods", "held")
        sim.advance(6)
        assert (turned_off(sim), reasons(replica)["n02"]) == ([], "OtherNodeReturning")

        sim.add_pod("held", "n02")
        sim.advance(100)


def test_nodes_that_keep_returning_delay_an_off_by_a_third_of_the_grace_period_at_most(sim):
    due_but_for_a_held_pod(sim, 40)
    names = [f"n{number}" for number in range(10, 15)]
    for name in names:
        sim.kubelets.fail(name)
    sim.advance(17)
    for number, name in enumerate(names):
        sim.network.later(6 * number, lambda name=name: sim.kubelets.recover(name, status_after=100))
    sim.advance(0.1)

    sim.remove("pods", "held")
    due_at = sim.now

    assert 50 / 3 < until_off_is_sent(sim).at - due_at < 50 / 3 + 10


def test_questions_that_keep_hanging_do_not_delay_the_later_questions_about_another_node(sim):
    add_nodes(sim, 190, spread=10)
    start(sim, power_off=True)
    sim.advance(25)
    for name in (f"n{number:02}" for number in range(3, 33)):
        sim.power.by_node[name] = HANG
        sim.kubelets.power_off(name)
    sim.advance(40)
    cut_at = sim.now
    cut_off(sim, "n01")

    assert until_fenced(sim, "n01") - cut_at < 70


def test_many_fences_share_the_writes_of_a_slow_config_map(sim):
    trusted_cluster(sim, 60)
    sim.inject(delay=5, resource="configmaps", name="node-lifecycle-fencing")
    names = {f"n{number:02}" for number in range(12)}
    for name in names:
        sim.kubelets.power_off(name)

    sim.advance(70)

    assert set(fenced_at(sim)) == names


def test_a_node_that_flickers_just_before_its_off_is_not_taken_for_another_that_was_hit(sim):
    replica = trusted_cluster(sim, power_off=True)
    cut_off(sim, "n02")
    sim.inject(delay=2, verb="list", resource="pods", params={"fieldSelector": "spec.nodeName=n02", "limit": "500"})
    sim.until(lambda: FENCING in ours(sim.node("n02")), within=120)
    sim.kubelets.recover("n02", status_after=100)
    sim.advance(0.5)
    sim.kubelets.fail("n02")

    sim.advance(200)

    assert (report(replica).stop, set(fenced_at(sim))) == (None, {"n02"})

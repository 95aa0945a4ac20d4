"""Node rules, on virtual time."""

import pytest

from kubesandbox import objects
from nodelifecycle.nodes import RULE_ANNOTATION
from tests.nodelifecycle.support import (
    DEADLOCK,
    add_nodes,
    detect,
    fail,
    gaps,
    marked_at,
    rule,
    start_with_rules,
    tainted,
    taintings,
    taints,
    writes,
)


def record(sim, name):
    return sim.node(name)["metadata"].get("annotations", {}).get(RULE_ANNOTATION)


@pytest.mark.parametrize("effect", ["NoExecute", "NoSchedule"])
def test_the_taint_comes_after_for_on_our_clock_and_goes_with_the_condition(sim, effect):
    add_nodes(sim, 3)
    start_with_rules(sim, rule(120, effect))
    long_ago = objects.node_condition("KernelDeadlock", "True", sim.wall() - 3600)
    sim.patch("nodes", "n00", {"status": {"conditions": [long_ago]}})

    assert 121 <= sim.until(lambda: taints(sim, "n00", effect)) < 121.1
    assert DEADLOCK in record(sim, "n00")

    detect(sim, "n00", status="False")
    sim.advance(0.1)
    assert not taints(sim, "n00", effect)
    assert not record(sim, "n00")


@pytest.mark.parametrize("unseen", [False, True])
def test_a_break_in_the_condition_starts_the_wait_again(sim, unseen):
    add_nodes(sim, 3)
    replica = start_with_rules(sim, rule(120))
    detect(sim, "n00")
    sim.advance(59)
    if unseen:
        replica.link.refuse()
    detect(sim, "n00", status="False")
    detect(sim, "n00")
    if unseen:
        sim.server.compact()
        replica.link.resume()

    assert 180 <= sim.until(lambda: tainted(sim)) < 182


def test_no_execute_rules_keep_to_the_zones_rate_across_restarts(sim):
    names = add_nodes(sim, 10)
    detect(sim, *names[:3])
    for _ in range(15):
        replica = start_with_rules(sim, rule(0))
        sim.advance(2)
        replica.crash()

    assert tainted(sim) == names[:3]
    assert min(gaps(sim)) >= 10


@pytest.mark.parametrize("seconds", [0, 120])
def test_a_faulty_detector_taints_nothing_in_a_zone_that_wholly_matches(sim, seconds):
    broken = add_nodes(sim, 2, "a", zone="a")
    add_nodes(sim, 3, "b", zone="b")
    start_with_rules(sim, rule(seconds))
    for name in (*broken, "b00"):
        detect(sim, name)
        sim.advance(0.3)
    sim.advance(300)

    assert tainted(sim) == ["b00"]


def test_a_stopped_rule_does_not_stop_the_health_taints(sim):
    names = add_nodes(sim, 4)
    start_with_rules(sim, rule(0))
    detect(sim, *names)
    fail(sim, ["n00"])
    sim.advance(100)

    assert [taints(sim, name) for name in names] == [{objects.UNREACHABLE}, set(), set(), set()]


def test_a_restart_keeps_a_rules_taint_and_removes_it_once_the_rule_is_gone(sim):
    add_nodes(sim, 3)
    replica = start_with_rules(sim, rule(10))
    detect(sim, "n00")
    sim.advance(19)
    replica.crash()
    replica = start_with_rules(sim, rule(10))
    sim.advance(60)
    assert taints(sim, "n00") == {DEADLOCK}
    assert not writes(sim, "nodes", since=20)

    replica.crash()
    start_with_rules(sim)
    assert not taints(sim, "n00")
    assert not record(sim, "n00")


@pytest.mark.parametrize("theirs_first", [True, False])
def test_someone_elses_taint_with_a_rules_key_outlives_the_condition(sim, theirs_first):
    add_nodes(sim, 3)
    start_with_rules(sim, rule(10))
    detect(sim, "n00")
    sim.advance(1 if theirs_first else 30)
    sim.taint("n00", DEADLOCK)
    sim.advance(30)
    detect(sim, "n00", status="False")
    sim.advance(30)

    assert sim.node("n00")["spec"]["taints"] == [objects.taint(DEADLOCK)]
    assert not record(sim, "n00")


def test_a_taint_that_two_rules_give_stays_while_either_matches(sim):
    add_nodes(sim, 3)
    start_with_rules(sim, rule(10), rule(60, condition="ReadonlyFilesystem"))
    detect(sim, "n00")
    detect(sim, "n00", condition="ReadonlyFilesystem")
    sim.advance(20)
    detect(sim, "n00", status="False")
    sim.advance(100)

    assert taintings(sim) == [("n00", pytest.approx(11, abs=0.1))]
    assert taints(sim, "n00") == {DEADLOCK}


def test_a_condition_that_no_node_has_is_pointed_out(sim):
    add_nodes(sim, 1)
    detect(sim, "n00", status="False")
    start_with_rules(sim, rule(), rule(condition="kerneldeadlock"))

    assert [line.fields["condition"] for line in sim.logged("no node has")] == ["kerneldeadlock"]


def test_rules_only_does_nothing_else(sim):
    add_nodes(sim, 4)
    start_with_rules(sim, rule(10), rules_only=True)
    fail(sim, ["n01"])
    sim.patch("nodes", "n02", {"spec": {"unschedulable": True}})
    detect(sim, "n00")
    sim.advance(200)

    assert not marked_at(sim)
    assert [call.name for call in writes(sim, "nodes", "pods", "events")] == ["n00"]
    assert "beta.kubernetes.io/os" not in sim.node("n00")["metadata"]["labels"]
    assert not sim.requests(namespace="kube-node-lease")

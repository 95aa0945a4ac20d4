"""The one queue and brake that all of a zone's NoExecute rules share, on virtual time."""

import pytest

from tests.nodelifecycle.support import (
    DEADLOCK,
    UNREACHABLE,
    add_nodes,
    detect,
    fail,
    gaps,
    rule,
    start_with_rules,
    tainted,
    taints,
    writes,
)

READONLY = "example.com/readonly"
TWO_RULES = rule(0), rule(0, condition="Readonly", key=READONLY)
EXCLUDED = {"node.kubernetes.io/exclude-disruption": ""}


@pytest.mark.parametrize("rules_only", [False, True])
@pytest.mark.parametrize("each", [3, 5])
def test_two_rules_that_together_match_most_of_a_zone_taint_nothing_until_some_nodes_recover(sim, each, rules_only):
    names = add_nodes(sim, 10)
    start_with_rules(sim, *TWO_RULES, rules_only=rules_only)
    detect(sim, *names[:each])
    detect(sim, *names[-each:], condition="Readonly")
    sim.advance(120)
    assert tainted(sim) == []

    detect(sim, *names[-each:], condition="Readonly", status="False")
    sim.advance(120)
    assert tainted(sim) == names[:each]


def test_a_dry_run_foresees_the_shared_brake(sim):
    names = add_nodes(sim, 10)
    start_with_rules(sim, *TWO_RULES, dry_run=True)
    detect(sim, *names[:5])
    sim.advance(5)
    detect(sim, *names[5:], condition="Readonly")
    sim.advance(120)

    assert [line.fields["node"] for line in sim.logged("would add taint")] == ["n00"]
    assert not writes(sim, "nodes")


def test_a_node_that_two_rules_match_counts_once_and_gets_both_taints_in_one_turn(sim):
    names = add_nodes(sim, 10)
    start_with_rules(sim, *TWO_RULES)
    detect(sim, *names[:5])
    detect(sim, *names[:5], condition="Readonly")
    sim.advance(45)

    assert [taints(sim, name) for name in names] == [{DEADLOCK, READONLY}] * 5 + [set()] * 5


def test_a_rule_with_another_effect_does_not_count_even_with_the_same_key(sim):
    names = add_nodes(sim, 10)
    start_with_rules(sim, rule(0), rule(0, "NoSchedule", condition="Readonly"))
    detect(sim, *names, condition="Readonly")
    detect(sim, "n00")
    sim.advance(30)

    assert tainted(sim) == ["n00"]


@pytest.mark.parametrize("restarts", [False, True])
def test_more_rules_do_not_raise_the_zones_rate(sim, restarts):
    add_nodes(sim, 10)
    detect(sim, "n00", "n02")
    detect(sim, "n01", "n03", condition="Readonly")
    replica = start_with_rules(sim, *TWO_RULES)
    for _ in range(20):
        sim.advance(2)
        if restarts:
            replica.crash()
            replica = start_with_rules(sim, *TWO_RULES)

    assert tainted(sim) == ["n00", "n01", "n02", "n03"]
    assert min(gaps(sim)) >= 10


def test_a_zone_of_excluded_nodes_counts_those_that_are_not_ready(sim):
    add_nodes(sim, 3, labels=EXCLUDED)
    sim.set_ready("n02", "Unknown")
    start_with_rules(sim, *TWO_RULES, rules_only=True)
    fail(sim, ["n02"])
    detect(sim, "n00", "n01")
    sim.advance(60)

    assert tainted(sim) == []


def test_excluded_nodes_are_tainted_but_not_counted_beside_others(sim):
    excluded = add_nodes(sim, 4, "x", labels=EXCLUDED)
    add_nodes(sim, 2)
    start_with_rules(sim, *TWO_RULES)
    detect(sim, *excluded[:2])
    detect(sim, *excluded[2:], condition="Readonly")
    sim.advance(60)

    assert sorted(tainted(sim)) == excluded


def test_status_and_metrics_show_the_shared_queue_and_the_health_taints_ignore_it(sim):
    names = add_nodes(sim, 10)
    replica = start_with_rules(sim, *TWO_RULES)
    detect(sim, *names[:5])
    detect(sim, *names[5:], condition="Readonly")
    fail(sim, ["n00"])
    sim.advance(120)

    assert [taints(sim, name) for name in names] == [{UNREACHABLE}] + [set()] * 9
    assert [(zone.taint, zone.unhealthy, zone.rate, zone.queue) for zone in replica.controller.report().zones] == [
        (f"{DEADLOCK},{READONLY}", 10, 0, tuple(names)),
        ("health", 1, 0.1, ()),
    ]
    for key in (DEADLOCK, READONLY):
        assert replica.metric("node_lifecycle_braking", zone="", taint=key) == 1
        assert replica.metric("node_lifecycle_queued_nodes", zone="", taint=key) == 5
    assert replica.metric("node_collector_unhealthy_nodes_in_zone", zone="") == 1
    assert replica.metric("node_lifecycle_all_zones_down") == 0

"""A dry run on virtual time. Where it needs a built-in beside it, a real run with other settings plays that part."""

from collections import Counter

import pytest

from kubesandbox import objects
from nodelifecycle.settings import Settings
from tests.nodelifecycle.support import DEADLOCK, NOT_READY, UNREACHABLE, add_nodes, fail, rule


def add_open_nodes(sim, count):
    """Without the taint that admission gives new nodes."""
    names = add_nodes(sim, count)
    for name in names:
        sim.untaint(name, NOT_READY, effect="NoSchedule")
    return names


def intentions(sim):
    return [
        (line.message, str(line.fields.get("pod") or line.fields["node"]), line.fields.get("taint"))
        for line in sim.logs
        if line.message.startswith("would") and "label" not in line.message
    ]


def differences(sim):
    return [(line.fields["node"], line.fields["built_in"], line.fields["ours"]) for line in sim.logged("differs")]


def test_it_follows_a_death_and_a_recovery_through_and_logs_each_step_once(sim):
    add_open_nodes(sim, 3)
    sim.add_pod("web", "n00")
    sim.start_node_lifecycle(dry_run=True)
    fail(sim, ["n00"])
    for index in range(20):
        sim.advance(10)
        sim.patch("nodes", "n00", {"metadata": {"annotations": {"noise": str(index)}}})
        sim.patch("pods", "web", {"metadata": {"annotations": {"noise": str(index)}}})
    sim.kubelets.recover("n00")
    sim.advance(100)

    assert not [call for call in sim.requests() if call.is_write]
    assert Counter(intentions(sim)) == dict.fromkeys(
        [
            ("would mark node Unknown", "n00", None),
            ("would add taint", "n00", f"{UNREACHABLE}:NoSchedule"),
            ("would add taint", "n00", f"{UNREACHABLE}:NoExecute"),
            ("would mark pod not ready", "default/web", None),
            ("would remove taint", "n00", f"{UNREACHABLE}:NoSchedule"),
            ("would remove taint", "n00", f"{UNREACHABLE}:NoExecute"),
        ],
        1,
    )
    assert len(sim.logged("would set label")) == 6
    assert not differences(sim)


def test_it_keeps_to_the_brakes(sim):
    names = add_open_nodes(sim, 5)
    sim.start_node_lifecycle(dry_run=True)
    fail(sim, names[:3])
    sim.advance(200)

    assert len(sim.logged("would mark node Unknown")) == 3
    assert not [step for step in intentions(sim) if step[2] == f"{UNREACHABLE}:NoExecute"]


def test_it_follows_a_rule(sim):
    add_open_nodes(sim, 3)
    sim.start_node_lifecycle(Settings(rules=(rule(10),)), dry_run=True)
    for status in ("True", "True", "False"):
        sim.patch("nodes", "n00", {"status": {"conditions": [objects.condition("KernelDeadlock", status, sim.wall())]}})
        sim.advance(60)

    assert intentions(sim) == [(f"would {verb} taint", "n00", f"{DEADLOCK}:NoExecute") for verb in ("add", "remove")]


@pytest.mark.parametrize("grace", [42, 50, 58])
def test_it_finds_no_difference_from_a_controller_that_is_only_a_little_sooner_or_later(sim, grace):
    add_open_nodes(sim, 3)
    sim.add_pod("web", "n00")
    sim.start_node_lifecycle(dry_run=True)
    sim.start_node_lifecycle(Settings(node_monitor_grace_period=grace))
    fail(sim, ["n00"])
    sim.advance(200)
    sim.kubelets.recover("n00")
    sim.advance(200)

    assert len(sim.logged("the built-in agrees")) == 5
    assert not differences(sim)


def test_it_says_when_the_other_marks_a_live_node(sim):
    add_open_nodes(sim, 3)
    replica = sim.start_node_lifecycle(dry_run=True)
    sim.advance(12)
    sim.set_ready("n00", "Unknown")
    sim.advance(100)

    assert differences(sim) == [("n00", "mark the node Unknown", "nothing")]
    assert replica.metric("node_lifecycle_dry_run_differences_total") == 1


def test_it_says_when_the_other_ignores_a_brake(sim):
    names = add_open_nodes(sim, 5)
    sim.start_node_lifecycle(dry_run=True)
    sim.start_node_lifecycle(Settings(unhealthy_zone_threshold=1))
    fail(sim, names[:3])
    sim.advance(200)

    assert differences(sim) == [(name, f"add taint {UNREACHABLE}:NoExecute", "nothing") for name in names[:3]]


def test_it_says_when_the_other_strips_a_dead_node_or_leaves_its_pods_ready(sim):
    add_open_nodes(sim, 3)
    sim.add_pod("web", "n00")
    sim.start_node_lifecycle(dry_run=True)
    fail(sim, ["n00"])
    sim.advance(57)
    sim.set_ready("n00", "Unknown")
    for effect in ("NoSchedule", "NoExecute"):
        sim.taint("n00", UNREACHABLE, effect=effect)
    sim.advance(100)
    sim.untaint("n00", UNREACHABLE)
    sim.advance(1)

    assert differences(sim) == [
        ("n00", "nothing", "mark pod default/web not ready"),
        ("n00", f"remove taint {UNREACHABLE}:NoExecute", "nothing"),
    ]

"""A rule's `clearAfter`, on virtual time."""

import pytest

from nodelifecycle.settings import Settings
from tests.nodelifecycle.support import DEADLOCK, add_nodes, detect, rule, start_with_rules, tainted, taints, writes


def patient(seconds=10, clear_after=60, **fields):
    return rule(seconds, clear_after_seconds=clear_after, **fields)


def taint_a_node(sim, *rules, **settings):
    """Leaves n00 with the first rule's taint."""
    add_nodes(sim, 3)
    replica = start_with_rules(sim, *rules, **settings)
    detect(sim, "n00")
    sim.until(lambda: DEADLOCK in taints(sim, "n00", rules[0].taint.effect))
    sim.advance(5)
    return replica


def seconds_until_lifted(sim, effect="NoExecute"):
    started = sim.now
    return pytest.approx(sim.until(lambda: DEADLOCK not in taints(sim, "n00", effect)) - started, abs=0.2)


def remove_condition(sim):
    def change(node):
        node["status"]["conditions"] = [c for c in node["status"]["conditions"] if c["type"] != "KernelDeadlock"]

    sim.edit("nodes", "n00", change)


@pytest.mark.parametrize("rules_only", [False, True])
@pytest.mark.parametrize("effect", ["NoExecute", "NoSchedule"])
@pytest.mark.parametrize("status", ["False", "Unknown", None])
def test_the_taint_stays_until_the_condition_has_been_gone_that_long(sim, status, effect, rules_only):
    taint_a_node(sim, patient(effect=effect), rules_only=rules_only)
    detect(sim, "n00", status=status) if status else remove_condition(sim)

    assert seconds_until_lifted(sim, effect) == 60


def test_other_changes_to_the_node_do_not_lengthen_the_wait(sim):
    taint_a_node(sim, patient())
    detect(sim, "n00", status="False")
    sim.advance(20)
    detect(sim, "n00", status="Unknown")
    sim.patch("nodes", "n00", {"spec": {"unschedulable": True}})
    sim.advance(20)

    assert seconds_until_lifted(sim) == 20


@pytest.mark.parametrize("back_for", [1, 100])
def test_a_condition_that_comes_back_keeps_the_same_taint_and_earns_a_whole_wait(sim, back_for):
    taint_a_node(sim, patient(120))
    since = sim.now
    detect(sim, "n00", status="False")
    sim.advance(50)
    detect(sim, "n00")
    sim.advance(back_for)
    detect(sim, "n00", status="False")

    assert not writes(sim, "nodes", since=since)
    assert seconds_until_lifted(sim) == 60


def test_the_wait_never_adds_a_taint(sim):
    taint_a_node(sim, patient())
    detect(sim, "n01")
    sim.advance(5)
    detect(sim, "n00", "n01", status="False")
    sim.untaint("n00", DEADLOCK)
    sim.advance(100)

    assert tainted(sim) == ["n00"]


@pytest.mark.parametrize(("second_goes_after", "lifted_after"), [(10, 50), (55, 20)])
def test_a_shared_taint_waits_for_each_of_its_rules(sim, second_goes_after, lifted_after):
    taint_a_node(sim, patient(), patient(clear_after=20, condition="Readonly"), patient(10, 500, condition="Never"))
    detect(sim, "n00", condition="Readonly")
    detect(sim, "n00", status="False")
    sim.advance(second_goes_after)
    detect(sim, "n00", condition="Readonly", status="False")

    assert seconds_until_lifted(sim) == lifted_after


@pytest.mark.parametrize("disappears", [False, True])
def test_a_restart_waits_the_longest_time_of_the_taints_rules_again(sim, disappears):
    rules = patient(clear_after=30), patient(condition="Readonly")
    replica = taint_a_node(sim, *rules)
    remove_condition(sim) if disappears else detect(sim, "n00", status="False")
    sim.advance(20)
    replica.crash()
    sim.start_node_lifecycle(Settings(rules=rules), leader_elect=False)

    assert seconds_until_lifted(sim) == 60


def test_a_standby_takes_over_the_wait(sim):
    add_nodes(sim, 3)
    replicas = [sim.start_node_lifecycle(Settings(rules=(patient(),))) for _ in range(2)]
    detect(sim, "n00")
    sim.until(lambda: tainted(sim))
    detect(sim, "n00", status="False")
    sim.advance(10)
    next(replica for replica in replicas if replica.is_leading).crash()

    assert seconds_until_lifted(sim) == 50


@pytest.mark.parametrize("came_back", [False, True])
def test_a_gap_in_watching_starts_the_wait_again_only_if_the_condition_changed(sim, came_back):
    replica = taint_a_node(sim, patient())
    detect(sim, "n00", status="False")
    gone_at = sim.now
    sim.advance(20)
    replica.link.refuse()
    sim.patch("nodes", "n00", {"metadata": {"labels": {"edited": "yes"}}})
    if came_back:
        detect(sim, "n00")
        detect(sim, "n00", status="False")
    sim.server.compact()
    replica.link.resume()

    lifted_at = sim.until(lambda: not taints(sim, "n00"))
    assert lifted_at - gone_at == (pytest.approx(81, abs=1) if came_back else pytest.approx(60, abs=0.2))


def test_a_return_that_a_stalled_watch_hides_still_keeps_the_taint(sim):
    replica = taint_a_node(sim, patient(), rules_only=True)
    detect(sim, "n00", status="False")
    sim.advance(58)
    replica.link.stall_watches()
    detect(sim, "n00")
    detect(sim, "n00", status="False")

    assert seconds_until_lifted(sim) == 62


def test_a_rule_that_has_left_the_file_lifts_its_taint_at_once(sim):
    taint_a_node(sim, patient()).crash()
    start_with_rules(sim, patient(key="example.com/other"))

    assert not taints(sim, "n00")


def test_a_node_that_keeps_its_taint_is_unhealthy_to_the_brake(sim):
    names = add_nodes(sim, 10)
    replica = start_with_rules(sim, patient(0, 300))
    detect(sim, *names[:5])
    sim.advance(60)
    detect(sim, *names[:5], status="False")
    detect(sim, *names[5:])
    sim.advance(100)
    replica.crash()
    start_with_rules(sim, patient(0, 300))
    sim.advance(290)
    assert tainted(sim) == names[:5]

    sim.advance(100)
    assert [name for name in names if taints(sim, name)] == names[5:]


def test_restarting_detectors_do_not_release_the_brake(sim):
    names = add_nodes(sim, 10)
    start_with_rules(sim, patient())
    detect(sim, *names)
    sim.advance(30)
    detect(sim, *names[:6], status="False")
    sim.advance(50)
    detect(sim, *names[:6])
    sim.advance(100)

    assert tainted(sim) == []


def test_a_dry_run_waits_as_well_and_status_shows_the_time(sim):
    add_nodes(sim, 3)
    replica = start_with_rules(sim, patient(), dry_run=True)
    detect(sim, "n00")
    sim.advance(29)
    detect(sim, "n00", status="False")
    sim.advance(100)

    assert [line.at for line in sim.logged(f"would remove taint node=n00 taint={DEADLOCK}")] == [
        pytest.approx(90, abs=0.2)
    ]
    assert replica.controller.report().rules == (f"KernelDeadlock=True for 10s: {DEADLOCK}:NoExecute, clearAfter 1m",)

"""Managers in different namespaces touch only the conditions that each wrote."""

import pytest

from hooks import veto
from kubesandbox import objects
from kubesandbox.waiting import wait_for
from taintmanager.settings import HookSpec, Settings
from tests.policy.support import BROKEN, HELD, install, policy, start, wait_held, wait_survivors
from tests.taintmanager.stories import held_for, started, traces


def test_a_manager_that_does_not_select_a_held_pod_never_writes_to_it(cluster):
    cluster.add_node("a")
    cluster.add_pod("db", "a", labels={"app": "db"})
    install(cluster, policy("hold", app="db", action="Hold"))
    start(cluster, user="all")
    start(cluster, "--namespace=default", "--pod-selector=team=web", user="web")
    cluster.taint("a", BROKEN)
    wait_held(cluster, "db", "PolicyHold")
    # The second manager claims a pod when its time is up, so this one shows that it has been at work for 2 s.
    cluster.add_pod("witness", "a", labels={"team": "web", "app": "db"}, tolerations=[objects.toleration(BROKEN, 2)])
    wait_for(lambda: objects.condition_of(cluster.pod("witness"), "taintmanager.dev/EvictionClaimed"))
    wait_held(cluster, "witness", "PolicyHold")

    cluster.untaint("a", BROKEN)
    wait_for(lambda: not traces(cluster.pod("db")) and not traces(cluster.pod("witness")), "each to clear its own")
    wait_survivors(cluster, "db", "witness")
    writes = wait_for(lambda: (found := cluster.audit(verb="patch", name="db")[1:])[2:] and found)
    assert [each.user for each in writes] == ["all"] * 3  # The hold, the toleration, and the end of the hold.


@pytest.mark.parametrize("selector", ["", "app=db", "app=web"])
def test_managers_that_disagree_about_a_pod_do_not_fight(sim, selector):
    sim.add_node("a")
    sim.add_pod("db", "a", labels={"app": "db"})
    sim.hook.by_url = {"http://one": veto("one"), "http://two": veto("two")}
    started(sim, Settings(hook=HookSpec("http://one")))
    started(sim, Settings(hook=HookSpec("http://two"), pod_selector=selector), namespace="default")
    sim.taint("a", "x")
    sim.advance(100)
    assert held_for(sim, "db") == "Vetoed"
    assert len(sim.requests(verb="patch", name="db", subresource="status")) <= 3
    assert len(sim.requests(verb="patch", name="db", subresource="")) <= 2
    sim.untaint("a", "x")
    sim.advance(5)
    assert traces(sim.pod("db")) == set()


def test_a_manager_clears_its_own_hold_from_a_pod_that_it_no_longer_selects(sim):
    sim.add_node("a")
    sim.add_pod("db", "a")
    sim.add_policy("pause", action="Hold")
    sim.taint("a", "x")
    started(sim).crash()
    assert traces(sim.pod("db")) == {HELD}
    started(sim, Settings(pod_selector="app=web"))
    assert traces(sim.pod("db")) == set()


def test_a_hold_that_names_no_writer_belongs_to_the_manager_that_selects_the_pod(sim):
    sim.add_node("a")
    sim.add_pod("db", "a")
    old = {"type": HELD, "status": "True", "reason": "Vetoed", "message": "from 0.1.0"}
    sim.patch("pods", "db", {"status": {"conditions": [old]}}, manager="taint-manager")
    sim.add_policy("pause", action="Hold")
    sim.taint("a", "x")
    started(sim, Settings(pod_selector="app=web"), namespace="default")
    assert held_for(sim, "db") == "Vetoed"
    started(sim)
    assert held_for(sim, "db") == "PolicyHold"

"""Policies that go with their definition, on virtual time. tests/policy/test_definition.py has the real API server."""

import pytest

from kubesandbox.objects import toleration, uid_of
from taintmanager.settings import Settings
from tests.sim.server import POLICY_DEFINITION
from tests.taintmanager.stories import held_for, selecting, started

RECORD = "taint-manager-policies"


@pytest.fixture(autouse=True)
def two_pods(sim):
    sim.add_node("a")
    sim.add_pod("db", "a", labels={"app": "db"})
    sim.add_pod("later", "a", labels={"app": "db"}, tolerations=[toleration("x", 60)])
    sim.add_pod("web", "a", tolerations=[toleration("x", 60)])
    add_hold(sim)
    sim.taint("a", "x")


def add_hold(sim):
    sim.add_policy("hold", match=selecting(app="db"), action="Hold")


def assert_only_unmatched_pods_go(sim):
    sim.advance(300)
    assert set(sim.evicted_at) == {"web"}
    assert (held_for(sim, "db"), held_for(sim, "later")) == ("PolicyUnusable", "PolicyUnusable")


@pytest.mark.parametrize("step_seconds", [0.001, 30])
def test_losing_the_definition_releases_nothing(sim, step_seconds):
    manager = started(sim)
    sim.uninstall_policies(step_seconds)
    assert_only_unmatched_pods_go(sim)
    assert manager.metric("taint_manager_lost_policies") == 1
    assert [line.fields["policy"] for line in sim.logged("a policy is lost")] == ["hold"]


@pytest.mark.parametrize("is_reinstalled", [False, True])
@pytest.mark.parametrize("when", ["before a restart", "while none runs", "behind a stalled link"])
def test_nor_does_a_restart_or_an_empty_new_definition(sim, when, is_reinstalled):
    manager = started(sim)
    if when == "while none runs":
        manager.crash()
    elif when == "behind a stalled link":
        manager.link.stall()
    sim.uninstall_policies()
    sim.advance(1)
    if is_reinstalled:
        sim.install_policies()
    manager.link.resume()
    sim.advance(10)
    manager.crash()
    started(sim)
    assert_only_unmatched_pods_go(sim)


def test_nor_does_a_failover_when_the_policies_could_not_be_stored(sim):
    sim.inject(403, resource="configmaps", verb="create")
    leader = started(sim, leader_elect=True)
    started(sim, leader_elect=True)
    assert leader.metric("taint_manager_policy_store_failures_total")
    sim.uninstall_policies()
    leader.crash()
    assert_only_unmatched_pods_go(sim)


@pytest.mark.parametrize("status", [403, 500])
def test_a_new_leader_evicts_nothing_until_it_has_read_which_policies_there_were(sim, status):
    started(sim).crash()
    sim.uninstall_policies()
    sim.advance(1)
    outage = sim.inject(status, resource="configmaps")
    started(sim)
    sim.advance(100)
    outage.end()
    assert_only_unmatched_pods_go(sim)


@pytest.mark.parametrize("text", ["", "[" * 5000, '{"format": 2, "policies": []}'], ids=["empty", "deep", "later"])
def test_a_damaged_record_holds_every_pod_if_there_is_no_definition(sim, text):
    started(sim).crash()
    sim.uninstall_policies()
    sim.patch("configmaps", RECORD, {"data": {"policies.json": text}}, "kube-system")
    sim.advance(1)
    started(sim)
    sim.advance(100)
    assert (sim.evicted_at, held_for(sim, "web")) == ({}, "PolicyUnusable")


def test_a_record_that_someone_deletes_is_written_again(sim):
    started(sim)
    sim.remove("configmaps", RECORD, "kube-system")
    sim.until(lambda: sim.get("configmaps", RECORD, "kube-system"), within=61)


def test_a_lost_policy_that_is_applied_again_is_in_force_and_deleting_it_then_releases_its_pods(sim):
    manager = started(sim)
    sim.uninstall_policies()
    sim.advance(10)
    add_hold(sim)
    sim.advance(10)
    assert (held_for(sim, "db"), manager.metric("taint_manager_lost_policies")) == ("PolicyHold", 0)
    sim.remove("evictionpolicies", "hold")
    sim.advance(0.1)
    assert set(sim.evicted_at) == {"db"}


def test_a_policy_that_was_deleted_by_itself_while_none_ran_releases_its_pods(sim):
    started(sim).crash()
    sim.remove("evictionpolicies", "hold")
    started(sim)
    assert set(sim.evicted_at) == {"db"}


def test_a_deleted_policy_holds_while_its_definition_cannot_be_read(sim):
    started(sim)
    outage = sim.inject(500, resource="customresourcedefinitions")
    sim.remove("evictionpolicies", "hold")
    sim.advance(30)
    assert sim.evicted_at == {}
    outage.end()
    sim.advance(5)
    assert set(sim.evicted_at) == {"db"}


def test_forgetting_one_definitions_policies_releases_them_and_no_later_ones(sim):
    forgetting = Settings(forgotten_definitions={uid_of(sim.get("customresourcedefinitions", POLICY_DEFINITION))})
    first = started(sim)
    sim.uninstall_policies()
    sim.advance(1)
    first.crash()
    started(sim, forgetting)
    assert set(sim.evicted_at) == {"db"}

    add_hold(sim)
    sim.advance(10)
    sim.uninstall_policies()
    sim.advance(100)
    assert set(sim.evicted_at) == {"db", "web"}


def test_a_lost_policy_holds_even_behind_a_stalled_watch(sim):
    sim.add_policy("quick", priority=-1, action="Evict")
    manager = started(sim)
    sim.advance(54)  # The web pod comes due before the stalled watch is dropped.
    manager.link.stall_watches("evictionpolicies")
    sim.uninstall_policies()
    sim.advance(100)
    assert (sim.evicted_at, held_for(sim, "web")) == ({}, "PolicyUnusable")


def test_policies_whose_list_gives_404_under_a_living_definition_are_lost(sim):
    manager = started(sim)
    sim.inject(404, resource="evictionpolicies")
    manager.link.cut()
    assert_only_unmatched_pods_go(sim)

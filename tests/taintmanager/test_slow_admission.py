"""Busy pods and slow admission, on virtual time. test_admission.py has the real API server."""

import itertools

import pytest

from hooks import approve, veto
from kubesandbox.objects import owner, toleration
from tests.policy.support import budget
from tests.taintmanager.stories import HOOKED, held_for, on_time, started, traces


@pytest.fixture(autouse=True)
def node(sim):
    sim.add_node("a")


def removals(sim, name):
    calls = (*sim.requests(verb="delete", name=name), *sim.requests(subresource="eviction", name=name))
    return [call for call in calls if not call.is_dry_run]


@pytest.mark.parametrize(("period", "seconds"), [(0.02, 0.1), (5, 10)])
def test_a_pod_that_changes_faster_than_its_delete_webhook_answers_goes(sim, period, seconds):
    sim.add_pod("db", "a")
    sim.keep_busy("db", period)
    sim.add_webhook("delete", seconds)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(2 + 5 * seconds)
    assert set(sim.evicted_at) == {"db"}
    options = [call.body.get("deleteOptions", call.body) for call in removals(sim, "db")]
    assert all(each["preconditions"].keys() == {"uid", "resourceVersion"} for each in options)


def test_a_busy_pod_that_its_budget_keeps_says_why_and_goes_when_it_falls_quiet(sim):
    sim.add_pod("db", "a", labels={"app": "db"})
    sim.create(budget("db", "db", healthy=1, desired=1))
    busy = sim.keep_busy("db", 0.02)
    sim.add_webhook("delete", 0.1)
    started(sim)
    sim.taint("a", "x")
    sim.until(lambda: held_for(sim, "db") == "DisruptionBudget", within=10)
    assert "changes too often" in sim.logged("DisruptionBudget")[0].fields["detail"]
    busy.cancel()
    sim.advance(31)
    assert set(sim.evicted_at) == {"db"}


def test_a_write_that_is_repeated_after_a_conflict_is_judged_on_the_pod_as_it_is_now(sim):
    sim.add_pod("db", "a")
    sim.add_webhook("delete", 0.5)
    manager = started(sim)
    sim.taint("a", "x")
    sim.until(lambda: removals(sim, "db"))
    manager.link.stall_watches()
    sim.patch("pods", "db", {"spec": {"tolerations": [toleration("x")]}})
    sim.advance(60)
    assert (sim.evicted_at, traces(sim.pod("db"))) == ({}, set())


@pytest.mark.parametrize("slow", [["status"], ["eviction"], ["status", "eviction"]], ids="+".join)
def test_pods_go_past_webhooks_that_outlast_an_approval_and_each_on_a_fresh_one(sim, slow):
    sim.add_policy("budgets", respectDisruptionBudgets="eviction" in slow)
    names = {f"web-{number}" for number in range(100)}
    for name in names:
        sim.add_pod(name, "a")
    for operation in slow:
        sim.add_webhook(operation, 10)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(150)
    assert set(sim.evicted_at) == names
    for name in names:
        sent_at = removals(sim, name)[-1].sent_at
        assert any(
            sent_at - 10 < (call.ended_at or 0) <= sent_at for call in sim.hook.calls if call.review.pod.name == name
        )


def test_a_slow_mark_costs_a_quorum_no_second_member(sim):
    for number in range(3):
        sim.add_pod(f"db-{number}", "a", owner=owner("StatefulSet", "db"))
    sim.hook.answer = lambda review: approve() if review.group.ready >= 2 else veto()
    sim.add_webhook("status", 10)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(300)
    assert sim.evicted_at == {"db-0": on_time(15)}


def test_a_mark_that_waits_for_a_new_approval_is_taken_back_at_an_untaint(sim):
    sim.add_pod("db", "a")
    sim.add_webhook("status", 10)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(9)
    sim.untaint("a", "x")
    sim.advance(12)
    assert (sim.evicted_at, traces(sim.pod("db"))) == ({}, set())


def test_a_guest_whose_webhook_keeps_refusing_gets_a_real_eviction_once_a_minute(sim):
    sim.add_pod("guest", "a")
    sim.add_policy("guests", respectDisruptionBudgets=True)
    webhook = sim.add_webhook("eviction", refuses=lambda *_: 429)
    started(sim)
    sim.taint("a", "x")
    sim.advance(600)
    sent = [call.sent_at for call in removals(sim, "guest")]
    assert (sent[0], sent[-1] > 525) == (on_time(5), True)
    assert all(60 <= later - earlier < 76 for earlier, later in itertools.pairwise(sent))
    webhook.end()
    sim.advance(16)
    assert set(sim.evicted_at) == {"guest"}


def test_an_eviction_that_meets_a_conflict_is_not_repeated_at_once_if_it_uses_up_a_budget(sim):
    sim.add_pod("db", "a", labels={"app": "db"})
    sim.create(budget("db", "db", healthy=9, desired=4))
    sim.add_policy("budgets", respectDisruptionBudgets=True)
    sim.keep_busy("db", 0.02)
    sim.add_webhook("eviction", 0.1)
    started(sim)
    sim.taint("a", "x")
    sim.until(lambda: len(sim.requests(subresource="eviction")) == 6)
    assert [call.is_dry_run for call in sim.requests(subresource="eviction")] == [True, False] * 3

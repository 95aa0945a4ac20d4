"""Reservations that are never used, are damaged or outlive their leader, on virtual time."""

import pytest

from hooks import HookError, approve
from kubesandbox.objects import condition_of, owner
from taintmanager.rules.conditions import RESERVED
from taintmanager.settings import HookSpec, Settings
from tests.sim.drains import WEBHOOK
from tests.sim.standins import HANG, Slow
from tests.taintmanager.stories import selecting, started

EVICTING = Settings(webhook=WEBHOOK, hook=HookSpec(url="http://hook", failure_policy="evict", timeout=16))


@pytest.fixture(autouse=True)
def members(sim):
    """Another webhook refuses every eviction of db-0."""
    for number in range(3):
        sim.add_node(f"n{number}")
        sim.add_pod(f"db-{number}", f"n{number}", labels={"app": "db"}, owner=owner("StatefulSet", "db"))
    sim.add_policy("db", match=selecting(app="db"), guardDrains=True, minReady=2)
    sim.add_webhook("eviction", refuses=lambda call: 429 if call.name == "db-0" else None)
    sim.drains.timeout_seconds = 30


def seconds_to_fail_over(sim):
    tainted_at = sim.now
    sim.taint("n1", "x")
    return sim.until(lambda: "db-1" in sim.evicted_at, within=900) - tainted_at


@pytest.mark.parametrize("answer", [HANG, lambda review: Slow(15, approve()) if review.cause == "Taint" else approve()])
def test_a_drain_that_never_happens_gives_way_to_a_member_whose_hook_is_slow(sim, answer):
    started(sim, EVICTING)
    sim.hook.answer = answer
    sim.drains.start("db-0")
    sim.until(lambda: condition_of(sim.pod("db-0"), RESERVED))
    assert seconds_to_fail_over(sim) < 160


def test_an_approve_does_not_renew_its_pods_reservation_for_ever(sim):
    sim.drains.override("db-0", "Approve", 600)
    started(sim, Settings(webhook=WEBHOOK))
    sim.drains.start("db-0")
    sim.advance(1)
    assert seconds_to_fail_over(sim) < 100


def test_a_reservation_lapses_on_time_long_after_the_api_servers_clock_stepped_forward(sim):
    started(sim, Settings(webhook=WEBHOOK))
    wall = sim.server.wall
    sim.server.wall = lambda: wall() + 1800
    sim.advance(60)
    sim.run(sim.drains.evict("db-0"))
    assert 85 < seconds_to_fail_over(sim) < 100


def test_failed_reviews_of_drains_do_not_shorten_a_tainted_pods_three_tries(sim):
    sim.hook.answer = HookError("500")
    started(sim, EVICTING)
    for _ in range(3):
        for number in range(3):
            sim.run(sim.drains.evict(f"db-{number}", dryRun=["All"]))
        sim.advance(2)
    seconds_to_fail_over(sim)
    assert [review.cause for review in sim.hook.reviews("db-1")].count("Taint") == 3


def test_a_reserved_pod_that_someone_deletes_is_not_said_to_be_drained(sim, receivers):
    receivers.start(webhook=WEBHOOK)
    sim.run(sim.drains.evict("db-0"))
    sim.advance(30)
    sim.remove("pods", "db-0")
    sim.advance(5)
    assert ([event["reason"] for event in sim.events("db-0")], receivers.story("db-0")) == ([], ["lost Removed"])


def test_the_next_leader_removes_a_reservation_and_says_that_it_lapsed(sim, receivers):
    first = receivers.start(webhook=WEBHOOK)
    sim.run(sim.drains.evict("db-0"))
    sim.advance(3)
    first.crash()
    receivers.start(webhook=WEBHOOK)
    sim.advance(120)
    assert (condition_of(sim.pod("db-0"), RESERVED), receivers.story("db-0")) == (None, ["cancelled Lapsed"])


def test_a_reservation_with_no_time_is_removed(sim, receivers):
    receivers.start()
    sim.patch("pods", "db-0", {"status": {"conditions": [{"type": RESERVED, "status": "True"}]}})
    sim.advance(5)
    assert condition_of(sim.pod("db-0"), RESERVED) is None


def test_a_node_is_listed_only_for_a_reservation_that_outlives_its_batch_of_events(sim):
    sim.add_node("n3")
    sim.add_pod("db-3", "n3", labels={"app": "db"}, owner=owner("StatefulSet", "db"))
    replica = started(sim, Settings(webhook=WEBHOOK))
    replica.link.stall_watches("pods")
    sim.run(sim.drains.evict("db-1"))
    sim.run(sim.drains.evict("db-0"))

    replica.link.resume()
    sim.advance(1)

    selectors = {call.params.get("fieldSelector") for call in sim.requests(verb="list", resource="pods")}
    assert (sim.evicted_at.keys(), selectors & {"spec.nodeName=n0", "spec.nodeName=n1"}) == (
        {"db-1"},
        {"spec.nodeName=n0"},
    )


def test_the_live_check_of_a_drain_without_a_hook_adds_no_round_trip(sim):
    """Whenever the request comes, and however old the shared reads are by then."""
    replica = started(sim, Settings(webhook=WEBHOOK))
    replica.link.latency = 0.01
    for step in range(30):
        sim.run(sim.drains.evict("db-1", dryRun=["All"]))
        sim.advance(0.7 + step / 100)
        since = sim.now
        sim.run(sim.drains.evict("db-1", dryRun=["All"]))

        calls = [call for call in sim.requests(user=replica.link.user) if call.sent_at >= since]
        counted_at = next(call.at for call in calls if call.resource == "poddisruptionbudgets")
        assert all(
            call.sent_at < counted_at for call in calls if (call.verb, call.resource) == ("list", "evictionpolicies")
        )
        sim.advance(2)


def test_the_live_check_of_a_drain_with_a_hook_is_sent_beside_the_reservation(sim):
    replica = started(sim, EVICTING)
    replica.link.latency = 0.01
    sim.hook.answer = Slow(2, approve())
    since = sim.now
    sim.run(sim.drains.evict("db-1"))

    [reservation] = sim.requests(user=replica.link.user, verb="patch", name="db-1")
    lists = sim.requests(user=replica.link.user, verb="list", resource="evictionpolicies")
    assert [call.sent_at for call in lists if call.sent_at >= since] == [pytest.approx(reservation.sent_at, abs=0.001)]
    assert list(sim.evicted_at) == ["db-1"]

"""Election and the write guard, through whole runtimes with the default timing: 15 s, 10 s and 2 s."""

from itertools import groupby

import pytest

from kubeloop.errors import Fatal
from kubeloop.report import find_leader
from tests.kubeloop.support import Scribe


@pytest.fixture
def pair(sim):
    leader = sim.start("scribe", Scribe, identity="first")
    sim.advance(0.5)
    standby = sim.start("scribe", Scribe, identity="second", skew=3600)
    sim.advance(30)
    return leader, standby


def writers(sim):
    """Who sent the writes, one name for each unbroken run."""
    return [user for user, _ in groupby(call.user for call in sim.requests(name="scribe", resource="configmaps"))]


def lease(sim):
    return sim.get("leases", "scribe", "kube-system")["spec"]


def last_renewal(sim, user):
    return sim.requests(user=user, verb="update", resource="leases", status=200)[-1]


def test_a_standby_is_ready_but_writes_nothing_even_with_its_clock_an_hour_ahead(sim, pair):
    assert [replica.runtime.is_ready for replica in pair] == [True, True]
    assert [replica.metric("leader_election_master_status", name="scribe") for replica in pair] == [1, 0]
    assert not any(call.is_write for call in sim.requests(user="second"))


def test_a_standby_takes_over_one_lease_duration_after_a_crash(sim, pair):
    pair[0].crash()
    took_over = sim.until(lambda: pair[1].is_leading)
    assert 15 <= took_over - last_renewal(sim, "first").at < 17.5
    assert (lease(sim)["holderIdentity"], lease(sim)["leaseTransitions"]) == ("second", 1)


def test_a_leader_that_stops_releases_the_lease_as_its_last_write(sim, pair):
    pair[0].stop()
    sim.until(lambda: pair[1].is_leading, within=2.5)
    assert pair[0].task.done()
    assert sim.requests(user="first")[-1].body["spec"].get("holderIdentity") is None


def test_a_standby_that_stops_leaves_the_lease_alone(sim, pair):
    pair[1].stop()
    sim.until(pair[1].task.done)
    assert lease(sim)["holderIdentity"] == "first"


@pytest.mark.parametrize("fault", [{"delay": 60}, {"status": 500}, {"status": 0, "lands": True}], ids=str)
def test_a_leader_that_cannot_renew_stops_writing_at_the_renew_deadline(sim, pair, fault):
    renewed = last_renewal(sim, "first").sent_at
    sim.inject(user="first", resource="leases", **fault)
    sim.advance(40)
    last_write = sim.requests(user="first", resource="configmaps")[-1].sent_at
    assert renewed + 9.8 < last_write < renewed + 10
    assert writers(sim) == ["first", "second"]


def test_a_leader_that_was_frozen_writes_nothing_once_thawed(sim, pair):
    pair[0].freeze()
    frozen_at = sim.now
    sim.until(lambda: pair[1].is_leading)
    pair[0].thaw()
    sim.advance(30)
    assert [call for call in sim.requests(user="first") if call.is_write and call.sent_at > frozen_at] == []
    assert pair[0].is_running and pair[1].is_leading


@pytest.mark.parametrize(("seconds", "times_led"), [(6, 1), (11, 2)])
def test_a_freeze_ends_leadership_only_if_it_passes_the_renew_deadline(sim, pair, seconds, times_led):
    pair[1].crash()
    pair[0].freeze()
    sim.advance(seconds)
    pair[0].thaw()
    sim.advance(5)
    assert pair[0].is_leading and pair[0].controller.times_led == times_led


@pytest.mark.parametrize("leader_notices", [True, False])
def test_deleting_the_lease_never_makes_two_leaders(sim, pair, leader_notices):
    if not leader_notices:
        sim.inject(500, user="first", resource="leases")
    sim.remove("leases", "scribe", "kube-system")
    sim.advance(40)
    assert writers(sim) == (["first"] if leader_notices else ["first", "second"])
    assert lease(sim)["holderIdentity"] == writers(sim)[-1]


def test_a_429_on_other_work_does_not_cost_the_lease(sim, pair):
    sim.inject(429, retry_after=30, resource="configmaps")
    sim.advance(100)
    assert pair[0].is_leading and pair[0].controller.times_led == 1


def test_a_dry_run_takes_no_lease_and_writes_nothing(sim):
    replica = sim.start("scribe", Scribe, dry_run=True)
    sim.advance(30)
    assert replica.controller.times_led == 1
    assert {call.verb for call in sim.requests()} == {"get", "list", "watch"}


def test_a_missing_permission_is_named(sim):
    sim.server.denied = {("watch", "nodes")}
    sim.start("scribe", Scribe)
    with pytest.RaisesGroup(pytest.RaisesExc(Fatal, match="not permitted to watch nodes; grant")):
        sim.advance(10)


def test_commands_find_the_leader_and_learn_when_it_has_died(sim, pair):
    api = sim.connect()
    found = sim.run(find_leader(api, "scribe", None))
    assert (found.report.identity, found.namespace, found.alive) == ("first", "kube-system", True)
    for replica in pair:
        replica.crash()
    sim.advance(17)
    assert not sim.run(find_leader(api, "scribe", None)).alive


@pytest.mark.parametrize("fault", ["stall", "refuse", "freeze"])
@pytest.mark.parametrize(("seconds", "outages"), [(4, 0), (16, 1)])
def test_connectivity_is_lost_by_ten_unanswered_seconds_and_not_by_a_blip(sim, pair, fault, seconds, outages):
    replica, regained = pair[1], []
    replica.runtime.api.connectivity.on_regained.append(lambda: regained.append(sim.now))
    getattr(replica if fault == "freeze" else replica.link, fault)()
    sim.advance(seconds)
    replica.link.resume()
    replica.thaw()
    sim.advance(60)
    assert len(regained) == outages

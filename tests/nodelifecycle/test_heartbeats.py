"""Silence, on virtual time and with the default settings: a 50 s grace, checked every 5 s."""

import pytest

from kubesandbox import objects
from nodelifecycle.settings import Settings
from tests.nodelifecycle.support import UNREACHABLE, add_nodes, fail, marked_at, ready, tainted, taints, writes

QUICK = Settings(node_monitor_period=0.5, node_monitor_grace_period=4)


def last_renewal(sim, name):
    return max(w.at for w in sim.server.history if w.resource == "leases" and objects.name_of(w.new) == name)


@pytest.mark.parametrize("uses_lease", [True, False])
def test_a_node_is_unknown_and_tainted_within_one_period_of_its_grace(sim, uses_lease):
    add_nodes(sim, 3, uses_lease=uses_lease)
    sim.start_node_lifecycle()
    sim.advance(102)
    fail(sim, ["n00"])
    sim.advance(200)

    assert list(marked_at(sim)) == ["n00"]
    assert 150 < marked_at(sim)["n00"] < 155.1
    assert taints(sim, "n00") == taints(sim, "n00", "NoSchedule") == {UNREACHABLE}

    sim.kubelets.recover("n00")
    sim.advance(0.1)
    assert not sim.node("n00")["spec"].get("taints")


def test_a_node_that_never_posts_status_gets_the_startup_grace_from_its_creation(sim):
    sim.add_node("new", ready=None)
    sim.advance(40)
    sim.start_node_lifecycle()
    sim.advance(100)

    assert 60 < marked_at(sim)["new"] < 66.1
    assert objects.condition_of(sim.node("new"), "Ready")["reason"] == "NodeStatusNeverUpdated"
    assert [event["reason"] for event in sim.events("new")] == ["RegisteredNode"]


def test_a_renewed_lease_keeps_a_node_without_status_but_does_not_undo_unknown(sim):
    sim.add_node("mute", ready=None)
    sim.add_node("lost", ready="Unknown")
    sim.start_node_lifecycle()
    for _ in range(20):
        sim.apply(objects.lease("mute", sim.wall()))
        sim.apply(objects.lease("lost", sim.wall()))
        sim.advance(10)

    assert (ready(sim, "mute"), ready(sim, "lost")) == (None, "Unknown")


def test_deleting_a_lease_is_no_heartbeat(sim):
    add_nodes(sim, 2)
    sim.start_node_lifecycle()
    fail(sim, ["n00"])
    sim.advance(40)
    sim.remove("leases", "n00", "kube-node-lease")

    assert sim.until(lambda: marked_at(sim)) < 55.1


@pytest.mark.parametrize("uses_lease", [True, False])
def test_a_clock_that_steps_back_still_gives_heartbeats(sim, uses_lease):
    add_nodes(sim, 2, uses_lease=uses_lease)
    sim.start_node_lifecycle()
    sim.advance(15)
    sim.kubelets.step_clock("n00", -3600)
    sim.advance(200)

    assert not marked_at(sim)


def test_a_new_node_does_not_inherit_its_namesakes_silence(sim):
    add_nodes(sim, 2)
    replica = sim.start_node_lifecycle()
    fail(sim, ["n00"])
    sim.advance(45)
    replica.link.stall_watches("nodes")
    sim.remove("nodes", "n00")
    sim.add_node("n00")
    sim.advance(200)

    assert marked_at(sim)["n00"] > 95


def blind(sim, replica, how, names):
    """Begins a fault, and returns what ends it."""
    if how == "frozen":
        replica.freeze()
        return replica.thaw
    if how == "stalled link":
        replica.link.stall()
    elif how == "stalled Lease watch":
        replica.link.stall_watches("leases")
    elif how == "stalled watches":
        replica.link.stall_watches()
    else:
        replica.link.refuse()
        fail(sim, names)

    def end():
        replica.link.resume()
        if how == "outage":
            for name in names:
                sim.network.later(sim.kubelets.heartbeat_seconds, sim.kubelets.recover, name)

    return end


@pytest.mark.parametrize("seconds", [0.9, 2, 3, 3.9, 4.5, 9, 30])
@pytest.mark.parametrize("how", ["stalled link", "stalled Lease watch", "stalled watches", "frozen", "outage"])
def test_time_that_we_could_not_observe_marks_no_live_node_and_saves_no_dead_one(sim, how, seconds):
    sim.kubelets.heartbeat_seconds = 1
    dead, *live = add_nodes(sim, 5, spread=1)
    replica = sim.start_node_lifecycle(QUICK)
    sim.advance(3.3)
    fail(sim, [dead])
    end = blind(sim, replica, how, live)
    sim.advance(seconds)
    end()
    sim.advance(8)

    assert list(marked_at(sim)) == tainted(sim) == [dead]


def test_many_short_outages_do_not_add_up_to_silence(sim):
    names = add_nodes(sim, 3)
    replica = sim.start_node_lifecycle(leader_elect=False)
    sim.advance(5)
    fail(sim, names)
    for _ in range(8):
        replica.link.refuse()
        sim.advance(20)
        replica.link.resume()
        sim.advance(2)

    assert not marked_at(sim)


@pytest.mark.parametrize("leader_elect", [True, False])
def test_an_outage_of_writes_alone_marks_no_node(sim, leader_elect):
    names = add_nodes(sim, 5)
    sim.start_node_lifecycle(leader_elect=leader_elect)
    sim.advance(15)
    faults = [sim.inject(500, verb=verb) for verb in ("patch", "update", "create")]
    fail(sim, names)
    sim.advance(130)
    for fault in faults:
        fault.end()
    for name in names:
        sim.advance(2)
        sim.kubelets.recover(name)
    sim.advance(100)

    assert not marked_at(sim)


@pytest.mark.parametrize("dies_after", [0, 25, 100])
def test_a_death_behind_stalled_watches_is_found_on_time(sim, dies_after):
    add_nodes(sim, 4, spread=10)
    sim.add_pod("web", "n00")
    replica = sim.start_node_lifecycle()
    sim.advance(12)
    replica.link.stall_watches()
    sim.advance(dies_after)
    fail(sim, ["n00"])
    sim.advance(100)

    assert list(marked_at(sim)) == tainted(sim) == ["n00"]
    assert 50 < marked_at(sim)["n00"] - last_renewal(sim, "n00") < 60.2
    assert objects.status_of(sim.pod("web"), "Ready") == "False"

    sim.kubelets.recover("n00")
    sim.advance(11)
    assert not taints(sim, "n00")


def test_the_lease_is_read_before_unknown_even_when_no_list_gets_through(sim):
    add_nodes(sim, 3)
    replica = sim.start_node_lifecycle()
    sim.advance(5)
    replica.link.stall_watches()
    sim.inject(500, verb="list")
    sim.advance(300)

    assert not marked_at(sim)


def test_status_heartbeats_behind_a_stalled_watch_save_their_nodes(sim):
    add_nodes(sim, 3, uses_lease=False)
    replica = sim.start_node_lifecycle()
    sim.advance(5)
    replica.link.stall_watches()
    sim.advance(300)

    assert not writes(sim, "nodes", since=5)


def test_a_node_whose_lease_cannot_be_read_is_left_alone_until_it_can(sim):
    add_nodes(sim, 3)
    sim.start_node_lifecycle()
    fail(sim, ["n00"])
    fault = sim.inject(500, verb="get", resource="leases", name="n00")
    sim.advance(100)
    assert not marked_at(sim)

    fault.end()
    assert sim.until(lambda: marked_at(sim)) < 105.1


def test_a_standby_counts_silence_from_the_death_and_not_from_its_election(sim):
    add_nodes(sim, 3)
    leader = sim.start_node_lifecycle()
    sim.advance(1)
    sim.start_node_lifecycle()
    sim.advance(20)
    fail(sim, ["n00"])
    sim.advance(25)
    leader.crash()

    assert 70 < sim.until(lambda: marked_at(sim)) < 75.1


def test_a_replica_that_lost_the_lease_does_the_whole_job_when_it_leads_again(sim):
    add_nodes(sim, 4)
    sim.add_pod("first", "n00")
    sim.add_pod("second", "n01")
    replica = sim.start_node_lifecycle()
    fail(sim, ["n00"])
    sim.advance(70)
    replica.link.stall()
    sim.advance(30)
    assert not replica.is_leading
    sim.server.compact()
    replica.link.resume()
    fail(sim, ["n01"])
    sim.advance(100)

    assert tainted(sim) == ["n00", "n01"]
    assert objects.status_of(sim.pod("second"), "Ready") == "False"

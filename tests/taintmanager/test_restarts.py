"""Clocks across restarts, failovers and gaps in watching."""

import json

import pytest

from kubeloop.election import Timing
from kubesandbox.objects import UNREACHABLE, toleration
from taintmanager.checkpoint import configmaps as checkpoint
from taintmanager.settings import Settings
from tests.sim.server import EPOCH
from tests.taintmanager.stories import held_for, kill_node, on_time, started, traces


@pytest.fixture(autouse=True)
def pod(sim):
    sim.add_node("a")
    sim.add_pod("db", "a", tolerations=[toleration("x", 1000), toleration(UNREACHABLE, 30)])


def stored(sim):
    return {each["metadata"]["name"]: each for each in sim.items("configmaps") if checkpoint.KEY in each["data"]}


def test_repeated_restarts_neither_reset_nor_shorten_a_deadline(sim):
    manager = started(sim)
    sim.taint("a", "x")
    while sim.now < 990:
        sim.advance(45)
        manager.crash()
        manager = started(sim)
    sim.advance(100)
    assert 1005 <= sim.evicted_at["db"] < 1006  # Each of the twenty hand-overs may round up by 50 ms.


@pytest.mark.parametrize("standby_starts_at", [0, 300])
def test_a_standby_takes_over_the_deadline(sim, standby_starts_at):
    options = {"leader_elect": True, "timing": Timing()}
    leader = started(sim, **options)
    if not standby_starts_at:
        sim.start_taint_manager(**options)
    sim.advance(5)
    sim.taint("a", "x")
    sim.advance(300)
    if standby_starts_at:
        sim.start_taint_manager(**options)
    sim.advance(300)
    leader.crash()
    sim.advance(1000)
    assert sim.evicted_at == {"db": on_time(1010)}


@pytest.mark.parametrize(("first", "second"), [(-3600, 3600), (3600, -3600), (0, 30), (-0.4, 0.4), (0, 0.9)])
def test_hosts_with_wrong_clocks_agree_and_are_never_early(sim, first, second):
    sim.advance(0.05)
    manager = started(sim, skew=first)
    sim.taint("a", "x")
    sim.advance(50)
    manager.crash()
    started(sim, skew=second)
    sim.advance(1100)
    assert sim.evicted_at == {"db": on_time(1005.05)}


@pytest.mark.parametrize(
    ("has_time_added", "gap", "is_kept"), [(False, 80, True), (False, 130, False), (True, 600, True)]
)
def test_after_a_gap_a_clock_is_kept_only_if_the_taint_is_recognised(sim, has_time_added, gap, is_kept):
    manager = started(sim)
    sim.taint("a", "x", time_added=sim.wall() if has_time_added else None)
    sim.advance(200)
    manager.crash()
    sim.advance(gap)
    started(sim)
    sim.advance(1100)
    assert sim.evicted_at == {"db": on_time(1005 if is_kept else 1205 + gap)}


@pytest.mark.parametrize("evidence", ["timeAdded", "history", "uid"])
def test_a_stored_clock_from_an_earlier_taint_is_not_used(sim, evidence):
    manager = started(sim)
    sim.taint("a", "x", time_added=sim.wall() if evidence == "timeAdded" else None)
    sim.advance(500)
    manager.crash()
    sim.untaint("a", "x")
    if evidence == "uid":
        sim.remove("nodes", "a")
        sim.add_node("a")
    sim.taint("a", "x", time_added=sim.wall() if evidence == "timeAdded" else None)
    if evidence != "history":
        sim.server.compact()
    started(sim)
    sim.advance(1100)
    assert sim.evicted_at == {"db": on_time(1505)}


def test_failing_to_store_neither_blocks_an_eviction_nor_makes_one_early(sim):
    manager = started(sim)
    sim.taint("a", "x")
    sim.advance(500)
    for verb in ("update", "create", "delete"):
        sim.inject(500, verb=verb, resource="configmaps")
    sim.untaint("a", "x")
    sim.advance(5)
    sim.taint("a", "x")
    sim.advance(5)
    manager.crash()
    started(sim)
    sim.advance(1100)
    assert sim.evicted_at == {"db": on_time(1515)}


def test_a_store_that_never_answers_delays_only_the_first_two_seconds(sim):
    sim.add_pod("web", "a")
    sim.taint("a", "x")
    clocks = {"labelSelector": ",".join(map("=".join, checkpoint.LABELS.items())), "limit": "500"}
    sim.inject(delay=10**6, resource="configmaps", params=clocks)
    sim.inject(delay=10**6, resource="configmaps", verb="update")
    started(sim)
    assert sim.evicted_at == {"web": on_time(2)}


@pytest.mark.parametrize("damage", [lambda text: text[:20], lambda text: text.replace('"format":1', '"format":2')])
def test_unreadable_state_means_a_fresh_clock(sim, damage):
    manager = started(sim)
    sim.taint("a", "x")
    sim.advance(50)
    manager.crash()
    [(name, configmap)] = stored(sim).items()
    sim.patch("configmaps", name, {"data": {checkpoint.KEY: damage(configmap["data"][checkpoint.KEY])}}, "kube-system")
    started(sim)
    sim.advance(1100)
    assert sim.evicted_at == {"db": on_time(1055)}


def test_format_1_opens(sim):
    """Users have this stored. It must stay readable in every release."""
    sim.taint("a", "x", "v", time_added=EPOCH)
    node = sim.node("a")
    taint = {"key": "x", "value": "v", "since": EPOCH - 900, "timeAdded": node["spec"]["taints"][-1]["timeAdded"]}
    record = {"uid": node["metadata"]["uid"], "taints": [taint], "ready": True, "episode": 7, "fastAt": EPOCH}
    content = {"format": 1, "version": 999, "seenAt": EPOCH, "digest": 1, "confirms": {}, "nodes": {"a": record}}
    labels = {"app.kubernetes.io/name": "taint-manager", "app.kubernetes.io/component": "clocks"}
    metadata = {"name": "taint-manager-clocks-3", "namespace": "kube-system", "labels": labels}
    sim.create({"kind": "ConfigMap", "metadata": metadata, "data": {"clocks.json": json.dumps(content)}})
    sim.patch("pods", "db", {"metadata": {"creationTimestamp": "2001-01-01T00:00:00Z"}, "status": {"conditions": None}})
    started(sim)
    sim.advance(200)
    assert sim.evicted_at == {"db": on_time(100)}


def test_a_backlog_found_at_start_waits_for_the_settle_period(sim):
    manager = started(sim)
    kill_node(sim, "a")
    sim.advance(10)
    manager.crash()
    sim.advance(85)
    started(sim)
    assert held_for(sim, "db") == "Settling"
    sim.advance(200)
    assert sim.evicted_at == {"db": on_time(190)}


@pytest.mark.parametrize(
    "faults",
    [[{"resource": each} for each in ("leases", "nodes", "pods", "configmaps", "events")], [{"is_write": True}]],
    ids=["etcd is away, and an absent resource still gets its 404", "etcd is full, and reads still work"],
)
def test_a_backlog_waits_for_the_settle_period_after_an_outage_in_which_some_answers_came(sim, faults):
    started(sim, leader_elect=True)
    kill_node(sim, "a")
    sim.advance(10)
    rules = [sim.inject(500, **fields) for fields in faults]
    sim.advance(585)
    for rule in rules:
        rule.end()
    sim.advance(200)
    assert 690 <= sim.evicted_at["db"] < 695


def test_a_node_that_recovers_and_relapses_under_its_old_taint_still_has_the_settle_period(sim):
    kill_node(sim, "a")
    started(sim)
    sim.set_ready("a", "True")
    sim.advance(5)
    sim.set_ready("a", "Unknown")
    sim.advance(200)
    assert sim.evicted_at == {"db": on_time(90)}


def test_a_forward_step_of_the_servers_clock_shortens_no_deadline_at_a_failover(sim):
    leader = started(sim, leader_elect=True)
    started(sim, leader_elect=True)
    sim.taint("a", "x")
    sim.advance(700)
    sim.add_pod("late", "a", tolerations=[toleration("x", 400)])
    sim.advance(10)
    leader.crash()
    wall = sim.server.wall
    sim.server.wall = lambda: wall() + 600
    sim.advance(600)
    assert sim.evicted_at == {"db": on_time(1010), "late": pytest.approx(1111.5, abs=1.5)}


def test_a_mark_that_lands_unseen_long_after_the_untaint_is_taken_back(sim):
    manager = started(sim)
    sim.inject(delay=20, times=1, verb="patch", resource="pods")
    sim.taint("a", "untolerated")
    sim.advance(1)
    sim.untaint("a", "untolerated")
    sim.advance(18)
    manager.link.refuse()
    sim.advance(2)
    assert traces(sim.pod("db"))
    sim.server.compact()
    manager.link.resume()
    sim.advance(10)
    assert (traces(sim.pod("db")), sim.evictions) == (set(), [])


def test_clocks_and_conditions_are_cleaned_up_even_if_the_node_recovered_while_we_were_down(sim):
    sim.add_policy("pause", action="Hold")
    manager = started(sim)
    kill_node(sim, "a")
    sim.advance(40)
    assert held_for(sim, "db") == "PolicyHold"
    manager.crash()
    sim.untaint("a", UNREACHABLE)
    started(sim)
    sim.advance(10)
    assert (traces(sim.pod("db")), stored(sim)) == (set(), {})


def test_five_thousand_tainted_nodes_are_stored_and_cost_few_writes_to_keep(sim):
    for number in range(5000):
        name = f"ip-10-0-{number}.eu-central-1.compute.internal"
        sim.add_node(name, ready="Unknown", taints=[{"key": UNREACHABLE, "effect": "NoExecute"}])
    manager = started(sim, Settings())
    sim.advance(10)
    before = len(sim.requests(resource="configmaps"))
    sim.advance(60)
    assert len(sim.requests(resource="configmaps")) - before <= 6
    assert max(len(each["data"][checkpoint.KEY]) for each in stored(sim).values()) < 100_000
    read = sim.run(checkpoint.read_stored(sim.connect(), "kube-system"))
    assert len(read.clocks) == manager.metric("taint_manager_tainted_nodes") == 5000
    assert min(record.seen_at for record in read.clocks.values()) > sim.now - 35

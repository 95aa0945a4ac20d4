"""Today's leader takes over the clocks that 226a55b stored, in format 1."""

import json

import pytest

from kubesandbox.objects import UNREACHABLE
from taintmanager.settings import Settings
from tests.upgrade.support import BROKEN, NAMESPACE, Fixture, differences


def records(config_maps):
    texts = [each["data"]["clocks.json"] for each in config_maps if "clocks.json" in each["data"]]
    return {node: record for text in texts for node, record in json.loads(text)["nodes"].items()}


OLD = Fixture("226a55b", "clocks")
RECORDS = records(OLD.items("ConfigMap").values())
SINCE = {(node, each["key"]): each["since"] for node, record in RECORDS.items() for each in record.get("taints", ())}
MAINTENANCE, DISK = "example.com/maintenance", "example.com/disk"


def take_over(sim, **settings):
    settings = {"settle_period": 0, "fast_eviction_fraction": 1} | settings
    sim.start_taint_manager(Settings(**settings), namespace=NAMESPACE)


def evictions_within(sim, seconds):
    """By pod, the seconds from the capture to its eviction."""
    offset = sim.wall() - sim.now - OLD["capturedAt"]
    sim.advance(seconds)
    return {name: at + offset for name, at in sim.evicted_at.items()}


def at(unix_time):
    return pytest.approx(unix_time - OLD["capturedAt"], abs=0.3)


def soon_after(seconds):
    """A new leader needs up to two seconds to be elected and to learn the API server's time."""
    return pytest.approx(seconds + 1, abs=1)


def test_stored_clocks_decide_the_deadlines(sim):
    OLD.load_into_sim(sim, downtime=90)
    take_over(sim)

    assert evictions_within(sim, 1200) == {
        "short": soon_after(90),  # Its 60 s ran out during the upgrade. A fresh clock would have kept it until 150.
        "long": at(SINCE["custom", DISK] + 900),
        "on-dead": at(SINCE["dead", UNREACHABLE] + 300),
        "on-flapping": at(RECORDS["flapping"]["healthSince"] + 300),
        "on-relapsed": at(SINCE["relapsed", UNREACHABLE] + 300),
    }
    assert sim.surviving_pods() == {"on-recovered"}


def test_after_a_long_gap_only_a_taint_with_time_added_keeps_its_clock(sim):
    OLD.load_into_sim(sim, downtime=200)
    take_over(sim)

    evictions = evictions_within(sim, 120)

    assert evictions["on-dead"] == at(SINCE["dead", UNREACHABLE] + 300)
    assert evictions["short"] == soon_after(200 + 60)


def test_the_gap_counts_from_the_last_config_map_that_confirmed_the_clock(sim):
    downtime = 116
    own = json.loads(OLD.items("ConfigMap")["taint-manager-clocks-b"]["data"]["clocks.json"])
    assert "custom" in own["nodes"]
    assert OLD["capturedAt"] + downtime - own["seenAt"] > 120
    OLD.load_into_sim(sim, downtime=downtime)
    take_over(sim)

    assert evictions_within(sim, 30) == {"short": soon_after(downtime)}


def test_a_taint_that_lapsed_after_the_stored_version_starts_afresh(sim):
    OLD.load_into_sim(sim, downtime=90)
    sim.untaint("custom", MAINTENANCE)
    sim.taint("custom", MAINTENANCE, "kernel")
    take_over(sim)

    evictions = evictions_within(sim, 1200)

    assert evictions["short"] == soon_after(90 + 60)
    assert evictions["long"] == at(SINCE["custom", DISK] + 900)


def test_a_node_that_was_stored_as_ready_and_has_failed_again_starts_afresh(sim):
    OLD.load_into_sim(sim, downtime=90)
    sim.set_ready("recovered", "Unknown")
    take_over(sim)

    assert evictions_within(sim, 400)["on-recovered"] == soon_after(90 + 300)


def test_nodes_that_were_emptied_at_full_speed_still_count_against_the_brake(sim):
    OLD.load_into_sim(sim, downtime=90)
    for node in ("dead", "flapping", "relapsed"):
        sim.remove("pods", f"on-{node}")
    sim.untaint("emptied", BROKEN)
    take_over(sim, fast_eviction_fraction=0.1, pod_eviction_rate=0)

    place_is_free = RECORDS["emptied-untainted"]["fastAt"] + 300 - OLD["capturedAt"]
    assert evictions_within(sim, 300) == {"short": soon_after(place_is_free)}


def test_the_new_leader_stores_every_field_again(sim):
    """Some, such as `firstHealthSince`, decide nothing straight after a start."""
    OLD.load_into_sim(sim)
    take_over(sim)
    sim.advance(20)

    rewritten = [write.new for write in sim.server.history if write.resource == "configmaps" and write.call]
    assert differences(RECORDS, records(rewritten), tolerance=0.3) == []

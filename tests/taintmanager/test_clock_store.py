"""Stored clocks that are damaged, or that a quota refuses."""

import json

import pytest

from kubesandbox import objects
from kubesandbox.waiting import wait_for
from taintmanager.checkpoint import configmaps as checkpoint
from tests.commands.support import wait_stored
from tests.policy.support import BROKEN, start
from tests.taintmanager.stories import on_time, started


def setting(*path, value):
    def damage(text):
        inner = whole = json.loads(text)
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = value
        return json.dumps(whole)

    return damage


DAMAGE = {
    "since -1e12": setting("nodes", "a", "taints", 0, "since", value=-1e12),
    "since 0": setting("nodes", "a", "taints", 0, "since", value=0),
    "since 1e300": setting("nodes", "a", "taints", 0, "since", value=1e300),
    "healthSince": setting("nodes", "a", "healthSince", value=-1e12),
    "seenAt": setting("seenAt", value=-1e300),
    "version": setting("version", value=-1),
    "a node's name": setting("nodes", "a,b", value={}),
    "nesting": lambda text: text[:-1] + ',"x":' + "[" * 100_000 + "]" * 100_000 + "}",
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_clocks_only_start_afresh(sim, damage):
    sim.add_node("a")
    sim.add_pod("db", "a", tolerations=[objects.toleration("x", 30)])
    sim.taint("a", "x")
    started(sim).crash()
    name = checkpoint.name_for("a")
    text = sim.get("configmaps", name, "kube-system")["data"][checkpoint.KEY]
    sim.patch("configmaps", name, {"data": {checkpoint.KEY: DAMAGE[damage](text)}}, "kube-system")
    started(sim)
    sim.advance(60)
    assert sim.evicted_at == {"db": on_time(35)}
    assert sim.logged("cannot read stored clocks")


def test_a_refused_config_map_neither_stops_nor_slows_the_others(sim):
    refused, *others = sorted("abcdef", key=checkpoint.name_for)
    for name in (refused, *others):
        sim.add_node(name)
    refusal = sim.inject(403, resource="configmaps", name=checkpoint.name_for(refused))
    manager = started(sim)
    sim.taint(refused, "x")
    sim.advance(100)

    def stored(node):
        found = sim.get("configmaps", checkpoint.name_for(node), "kube-system")
        return found and json.loads(found["data"][checkpoint.KEY])

    sim.taint(others[-1], "x")
    sim.until(lambda: stored(others[-1]), within=0.3)
    sim.advance(200)
    assert sim.wall() - stored(others[-1])["seenAt"] < 35
    assert manager.controller.report().is_store_failing

    refusal.end()
    sim.until(lambda: stored(refused) and not manager.controller.report().is_store_failing, within=16)


def test_a_quota_is_reported_as_a_quota_and_config_maps_that_exist_are_still_written(cluster):
    names = sorted((f"node-{number}" for number in range(40)), key=checkpoint.name_for)
    refused, (stored, later) = names[0], names[-2:]
    assert checkpoint.name_for(refused) < checkpoint.name_for(stored) == checkpoint.name_for(later)
    for name in (refused, stored, later):
        cluster.add_node(name)
    manager = start(cluster)
    cluster.taint(stored, BROKEN)
    wait_stored(cluster, stored)
    full = {"configmaps": "1"}
    metadata = {"name": "objects", "namespace": "kube-system"}
    quota = {"spec": {"hard": full}, "status": {"hard": full, "used": full}}
    cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata} | quota)

    cluster.taint(refused, BROKEN)
    wait_for(lambda: "cannot use the stored clocks" in manager.logs())
    cluster.taint(later, BROKEN)

    wait_stored(cluster, later)
    assert "raise the ResourceQuota" in manager.logs()
    assert "grant" not in manager.logs()

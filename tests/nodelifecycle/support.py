"""Builders for the decisions, and readers of a simulation's history."""

import itertools

from kubeloop.objects import Taint
from kubesandbox import objects
from nodelifecycle.nodes import Condition, Node
from nodelifecycle.settings import Rule, Settings

STAMP = "2026-03-01T12:00:00Z"
EARLIER = "2026-03-01T11:00:00Z"
DEADLOCK = "example.com/deadlock"
NOT_READY, UNREACHABLE = objects.NOT_READY, objects.UNREACHABLE


def node(name="a", ready="True", conditions=None, **fields):
    statuses = ({"Ready": ready} if ready else {}) | (conditions or {})
    return Node(name, ready=ready, conditions=tuple(Condition(*each) for each in statuses.items()), **fields)


def rule(seconds=120, effect="NoExecute", condition="KernelDeadlock", key=DEADLOCK, **fields):
    return Rule(condition, "True", Taint(key, "", effect), seconds, **fields)


def detect(sim, *names, status="True", condition="KernelDeadlock"):
    for name in names:
        sim.patch("nodes", name, {"status": {"conditions": [objects.node_condition(condition, status, sim.wall())]}})


def start_with_rules(sim, *rules, dry_run=False, **settings):
    replica = sim.start_node_lifecycle(Settings(rules=rules, **settings), leader_elect=False, dry_run=dry_run)
    sim.advance(1)
    return replica


def add_nodes(sim, count, prefix="n", *, spread=0.0, **node):
    """With `spread`, their heartbeats are that many seconds apart in all."""
    names = [f"{prefix}{index:02}" for index in range(count)]
    for name in names:
        sim.kubelets.add(name, **node)
        sim.advance(spread / count)
    return names


def fail(sim, names):
    for name in names:
        sim.kubelets.fail(name)


def ready(sim, name):
    return objects.status_of(sim.node(name), "Ready")


def pod_ready(sim, name):
    return objects.status_of(sim.pod(name), "Ready")


def taints(sim, name, effect="NoExecute"):
    return objects.taint_keys(sim.node(name), effect)


def node_history(sim):
    return [write for write in sim.server.history if write.resource == "nodes" and write.old and write.new]


def marked_at(sim):
    """Every node that was ever set to Unknown, and when that first happened."""
    writes = [write for write in node_history(sim) if objects.status_of(write.new, "Ready") == "Unknown"]
    return {objects.name_of(write.new): write.at for write in reversed(writes)}


def taintings(sim):
    """Each time that a node with no NoExecute taint got one, as (name, time)."""
    return [
        (objects.name_of(write.new), write.at)
        for write in node_history(sim)
        if objects.taint_keys(write.new) and not objects.taint_keys(write.old)
    ]


def tainted(sim):
    return [name for name, _ in taintings(sim)]


def gaps(sim):
    times = [at for _, at in taintings(sim)]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def writes(sim, *resources, since=0):
    return [call for call in sim.requests() if call.is_write and call.resource in resources and call.sent_at >= since]

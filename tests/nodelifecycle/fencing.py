"""Starts fencing in a simulation, and reads what it did."""

from kubeloop.objects import OUT_OF_SERVICE
from kubesandbox import objects
from nodelifecycle.fencing.report import CONFIGMAP
from nodelifecycle.fencing.store import resume
from nodelifecycle.settings import FenceSettings, Settings
from nodelifecycle.taints.out_of_service import FENCING
from tests.nodelifecycle.support import UNREACHABLE, add_nodes, node_history

THREE = {FENCING, OUT_OF_SERVICE, UNREACHABLE}
THIRD = 50 / 3
"""Of the default grace period."""


def start(sim, *, rules_only=False, dry_run=False, leader_elect=False, **fencing):
    settings = Settings(rules_only=rules_only, fencing=FenceSettings("http://power/power", **fencing))
    return sim.start_node_lifecycle(settings, leader_elect=leader_elect, dry_run=dry_run)


def trusted_cluster(sim, count=5, **flags):
    """Nodes n00, n01 and so on, which have all read on. Returns the leader."""
    add_nodes(sim, count, spread=10)
    replica = start(sim, **flags)
    sim.advance(21)
    return replica


def restart(sim, replica, **flags):
    replica.crash()
    return start(sim, **flags)


def ours(node):
    """Which of the three taints the node has."""
    return THREE & objects.taint_keys(node) | {FENCING} & objects.taint_keys(node, "NoSchedule")


def changes(sim, name):
    """Each change to which of the three taints the node has, as (time, taints)."""
    writes = [write for write in node_history(sim) if objects.name_of(write.new) == name]
    return [(write.at, ours(write.new)) for write in writes if ours(write.new) != ours(write.old)]


def fenced_at(sim):
    """Every node that was ever put out of service, and when that first happened."""
    writes = reversed(node_history(sim))
    return {objects.name_of(write.new): write.at for write in writes if OUT_OF_SERVICE in ours(write.new)}


def until_fenced(sim, name, within=200):
    return sim.until(lambda: OUT_OF_SERVICE in ours(sim.node(name)), within)


def report(replica):
    return replica.controller.report().fencing


def reasons(replica):
    return {node.name: node.reason for node in report(replica).nodes}


def unfenceable(replica):
    return {node.name: node.reason for node in report(replica).unfenceable}


def stored(sim):
    return sim.get("configmaps", CONFIGMAP, "kube-system")["data"]


def clear_stop(sim):
    return sim.run(resume(sim.connect("operator"), "kube-system"))


def event_reasons(sim, name):
    return [event["reason"] for event in sim.events(name)]


def add_evicted_pod(sim, name, node):
    """A StatefulSet's pod, as the built-in evictor leaves it on a dead node."""
    sim.add_pod(name, node, owner=objects.owner("StatefulSet", "db"))
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    metadata = {"deletionTimestamp": objects.timestamp(sim.wall())}
    sim.patch("pods", name, {"metadata": metadata, "status": {"conditions": [mark]}})


def cut_off(sim, name):
    """Partition a node that has a pod which waits for a fence."""
    sim.kubelets.fail(name)
    add_evicted_pod(sim, f"db-{name}", name)


def turned_off(sim):
    return [machine for _, machine in sim.power.switched_off]

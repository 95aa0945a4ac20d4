"""Shows the zone queues as metrics."""

from nodelifecycle.metrics import Metrics
from nodelifecycle.taints.plan import HEALTH
from nodelifecycle.taints.zone_queue import QueueKey, ZoneQueue
from nodelifecycle.taints.zones import Brake


def show(metrics: Metrics, key: QueueKey, queue: ZoneQueue) -> None:
    zone, verdict = key.zone, queue.verdict
    for taint, nodes in queue.waiting_by_taint.items():
        metrics.queued_nodes.labels(zone, taint).set(nodes)
        metrics.taint_rate.labels(zone, taint).set(verdict.rate)
        metrics.braking.labels(zone, taint).set(verdict.brake is not Brake.NONE)
    if key.kind == HEALTH:
        size, unhealthy = verdict.nodes
        metrics.zone_size.labels(zone).set(size)
        metrics.zone_unhealthy.labels(zone).set(unhealthy)
        metrics.zone_health.labels(zone).set(100 * (size - unhealthy) / size if size else 100)
        metrics.evictions.labels(zone)  # Creates the series at 0.


def remove(metrics: Metrics, key: QueueKey, queue: ZoneQueue) -> None:
    for gauge in (metrics.queued_nodes, metrics.taint_rate, metrics.braking):
        for taint in queue.waiting_by_taint:
            gauge.remove(key.zone, taint)


def clear(metrics: Metrics) -> None:
    """Call it when leadership ends. A standby shows no zones, so that sums over the replicas stay right."""
    zone_gauges = metrics.zone_size, metrics.zone_unhealthy, metrics.zone_health
    for gauge in (*zone_gauges, metrics.queued_nodes, metrics.taint_rate, metrics.braking):
        gauge.clear()
    metrics.all_zones_down.set(0)

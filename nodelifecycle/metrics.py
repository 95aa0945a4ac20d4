"""The built-in's metrics under its own names, and a few of ours. None has a label for each node or pod."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def histogram(name: str, text: str, first: float) -> Histogram:
            return Histogram(name, text, buckets=[first * 4**n for n in range(8)], registry=registry)

        self.zone_size = gauge("node_collector_zone_size", "Counted nodes.", "zone")
        self.zone_unhealthy = gauge(
            "node_collector_unhealthy_nodes_in_zone", "Counted nodes that are not ready.", "zone"
        )
        self.zone_health = gauge(
            "node_collector_zone_health", "The percentage of counted nodes that are ready.", "zone"
        )
        self.evictions = counter("node_collector_evictions", "Nodes given a health taint through the queue.", "zone")
        self.node_seconds = histogram(
            "node_collector_update_node_health_duration_seconds", "Time to check one node's heartbeat.", 0.001
        )
        self.all_nodes_seconds = histogram(
            "node_collector_update_all_nodes_health_duration_seconds", "Time to check every node's heartbeat.", 0.01
        )
        self.queued_nodes = gauge(
            "node_lifecycle_queued_nodes", "Nodes waiting for a NoExecute taint.", "zone", "taint"
        )
        self.taint_rate = gauge("node_lifecycle_taint_rate", "NoExecute taints allowed a second.", "zone", "taint")
        self.braking = gauge("node_lifecycle_braking", "1 while a brake slows or stops the queue.", "zone", "taint")
        self.all_zones_down = gauge("node_lifecycle_all_zones_down", "1 while no counted node is ready.")
        self.rule_taints = counter("node_lifecycle_rule_taints", "Taints added by node rules.", "taint")
        self.pods_marked = counter("node_lifecycle_pods_marked", "Pods marked not ready.")
        self.blind_seconds = counter("node_lifecycle_blind_seconds", "Time that was not counted as silence.")
        self.failures = counter("node_lifecycle_failures", "Steps that failed and were queued again.", "step")
        for step in ("node", "node_status", "pod_status"):
            self.failures.labels(step)  # Creates the series at 0, so that `increase` sees the first failure.
        self.differences = counter("node_lifecycle_dry_run_differences", "Times that the built-in acted otherwise.")

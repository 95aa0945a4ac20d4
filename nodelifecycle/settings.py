"""What an operator can choose. The defaults are kube-controller-manager's."""

from dataclasses import dataclass

from nodelifecycle.rules import Rule


@dataclass(frozen=True)
class Settings:
    """Each field is named after its flag. Periods are in seconds, and rates in nodes a second for each zone."""

    node_monitor_period: float = 5.0
    node_monitor_grace_period: float = 50.0
    node_startup_grace_period: float = 60.0
    node_eviction_rate: float = 0.1
    secondary_node_eviction_rate: float = 0.01
    large_cluster_size_threshold: int = 50
    unhealthy_zone_threshold: float = 0.55
    rules: tuple[Rule, ...] = ()
    rules_only: bool = False

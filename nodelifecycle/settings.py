"""What an operator can choose, by flags and in the rules file. The defaults are kube-controller-manager's."""

from dataclasses import dataclass, fields

from kubeloop.objects import Taint


@dataclass(frozen=True)
class Rule:
    """Give a node `taint` once its `condition` has had `status` for `for_seconds`."""

    condition: str
    status: str
    taint: Taint
    for_seconds: float = 0.0
    clear_after_seconds: float = 0.0


@dataclass(frozen=True)
class FenceSettings:
    """The `--fence-*` flags, and `--node-name`."""

    url: str
    timeout: float = 30.0
    power_off: bool = False
    node_selector: str = ""
    node_name: str = ""
    """The node that this replica runs on, if any."""
    files: tuple[str | None, ...] = ()
    """The paths of the CA, token, certificate and key, or nothing if none is given."""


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
    fencing: FenceSettings | None = None

    @property
    def watches_heartbeats(self) -> bool:
        return not self.rules_only or self.fencing is not None

    @property
    def silence_seconds(self) -> float:
        """Fencing counts a node as silent once it has sent no heartbeat for this long."""
        return self.node_monitor_grace_period / 3

    @property
    def fence_timeout(self) -> float:
        """It has a value while fencing is off too, since an earlier leader's request may still be under way."""
        return self.fencing.timeout if self.fencing else FenceSettings.timeout


FLAG_FIELDS = tuple(field.name for field in fields(Settings) if field.name not in ("rules", "fencing"))
"""The fields that hold a flag's value as it is. `rules` holds the content of the file that its flag names."""

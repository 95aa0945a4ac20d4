"""When each node was last heard from, in observed time.

A heartbeat is a change to the node's Lease, or a status that its kubelet posts. It is dated when we see it, since the
kubelet's clock may be wrong.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from nodelifecycle.health.observed_time import ObservedTime
from nodelifecycle.nodes import UNKNOWN, Node
from nodelifecycle.settings import Settings


@dataclass(slots=True)
class _LastHeartbeat:
    at: float
    """In observed time. Until we see a real heartbeat, one is assumed."""
    is_reporting: bool = False
    heard_at: float = -math.inf
    """When we saw the last real one, in ordinary monotonic time."""
    renewed_at: float = -math.inf
    """The same for the last renewal of its Lease."""
    returned_at: float = -math.inf
    """When a heartbeat last ended a silence, in observed time, unless its kubelet has posted a status since."""


def kubelet_posted_status(old: Node, new: Node) -> bool:
    """Whether the kubelet posted between two versions of a node. Only a controller writes Ready=Unknown."""
    before, after = old.condition("Ready"), new.condition("Ready")
    if after is None or after.status == UNKNOWN:
        return False
    # lastHeartbeatTime has whole seconds, so two posts can share it and differ only in status.
    return before is None or before.status != after.status or before.last_heartbeat_time != after.last_heartbeat_time


class Heartbeats:
    def __init__(self, settings: Settings, now: float) -> None:
        self._grace = settings.node_monitor_grace_period
        self._startup_grace = settings.node_startup_grace_period
        self._silence = settings.silence_seconds
        self.observed_time = ObservedTime(self._grace, now)
        self._last: dict[str, _LastHeartbeat] = {}
        self._lease_versions: dict[str, int] = {}
        self._late_at_start: set[str] = set()

    def on_node(self, old: Node | None, new: Node | None, *, now: float, wall: float) -> None:
        """A node is timed from when we first see it, or from its creation if it has neither a status nor a Lease."""
        if old and new:
            if kubelet_posted_status(old, new):
                self.record(new.name, now)
                self._last[new.name].returned_at = -math.inf
        elif new:
            has_reported = new.ready is not None or new.name in self._lease_versions
            age = 0.0 if has_reported else max(0.0, wall - (new.created + 1))
            self._last[new.name] = _LastHeartbeat(self.observed_time.at(now) - age)
        elif old:
            del self._last[old.name]

    def on_lease_at_start(self, name: str, version: int, *, age_seconds: float) -> None:
        """The age goes by the kubelet's clock, so it can make the node late, which delays taints, but never silent."""
        self._lease_versions[name] = version
        if age_seconds > self._grace / 2:
            self._late_at_start.add(name)

    def on_lease_event(self, name: str, version: int, now: float) -> None:
        """Only a higher resourceVersion is a heartbeat, since the watch may replay what a read has already shown."""
        if version > self._lease_versions.get(name, 0):
            self.on_lease_read(name, version, now)

    def on_lease_read(self, name: str, version: int, now: float) -> None:
        """Any other resourceVersion is a heartbeat, even a lower one, since a restore of etcd sets them back."""
        if version != self._lease_versions.get(name):
            self._lease_versions[name] = version
            self.record(name, now)
            if last := self._last.get(name):
                last.renewed_at = now

    def on_lease_deleted(self, name: str) -> None:
        self._lease_versions.pop(name, None)
        self._late_at_start.discard(name)

    def record(self, name: str, now: float) -> None:
        self.observed_time.on_heartbeat(now)
        self._late_at_start.discard(name)
        if last := self._last.get(name):
            if (at := self.observed_time.at(now)) - last.at >= self._silence:
                last.returned_at = at
            last.at, last.is_reporting, last.heard_at = at, True, now

    def restart_grace_periods(self, now: float) -> None:
        for last in self._last.values():
            last.at = self.observed_time.at(now)

    def set_not_reporting(self, name: str) -> None:
        self._last[name].is_reporting = False

    @property
    def nodes_with_leases(self) -> Collection[str]:
        return self._lease_versions.keys()

    def is_reporting(self, name: str) -> bool:
        """Whether we have seen a real heartbeat of the node, and the monitor has not found it silent since."""
        return name in self._last and self._last[name].is_reporting

    def heard_at(self, name: str) -> float:
        return self._last[name].heard_at

    def renewed_at(self, name: str) -> float:
        """Like `heard_at`, but only its Lease counts, if it has one. A stalled node watch can deliver an old status."""
        return self._last[name].renewed_at if name in self._lease_versions else self.heard_at(name)

    def silent_seconds(self, name: str, now: float) -> float:
        return self.observed_time.at(now) - self._last[name].at

    def silent_for(self, seconds: float, now: float) -> list[str]:
        """The nodes whose `silent_seconds` are at least that."""
        observed = self.observed_time.at(now)
        return [name for name, last in self._last.items() if observed - last.at >= seconds]

    def just_returned(self, now: float) -> list[str]:
        """The nodes that are back from a silence, and have yet to post the status that would show a new boot ID.

        A kubelet that was only cut off may have nothing to post, so this does not last.
        """
        since = self.observed_time.at(now) - self._silence
        return [name for name, last in self._last.items() if last.returned_at > since]

    def is_silent(self, node: Node, now: float) -> bool:
        """Whether its grace period has passed with no heartbeat."""
        grace = self._startup_grace if node.ready is None else self._grace
        return self.silent_seconds(node.name, now) > grace and self.observed_time.can_trust_silence(now)

    def late_nodes(self, now: float) -> set[str]:
        """Those with no heartbeat for half the grace period. They reveal a mass outage before all of it is Unknown."""
        threshold = self.observed_time.at(now) - self._grace / 2
        return self._late_at_start | {name for name, last in self._last.items() if last.at < threshold}

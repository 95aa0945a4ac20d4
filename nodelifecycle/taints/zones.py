"""How fast the nodes of each zone may be given NoExecute taints.

A *brake* is a reason to go slower than the normal rate, or to stop: when many nodes fail at once, evicting their pods
is more likely to do harm than good.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from nodelifecycle.nodes import TRUE, Node
from nodelifecycle.settings import Settings

_FEWEST_FOR_PARTIAL = 3
"""A zone with fewer unhealthy nodes is never partly disrupted, whatever their share."""


class State(StrEnum):
    NORMAL = "Normal"
    PARTIAL = "PartialDisruption"
    FULL = "FullDisruption"


class Brake(StrEnum):
    NONE = ""
    SLOWED = "slowed: much of this large zone is unhealthy"
    STOPPED = "stopped: much of this small zone is unhealthy"
    ALL_ZONES_DOWN = "stopped: every zone is down"
    WHOLE_ZONE_MATCHES = "stopped: no healthy node would be left in the zone"
    MORE_ARE_LATE = "waiting: more nodes are falling silent"


class Count(NamedTuple):
    size: int = 0
    unhealthy: int = 0


@dataclass(slots=True)
class Zone:
    """Counts of one zone's nodes. Those with the exclude-disruption label are only in the `excluded` fields."""

    counted: int = 0
    not_ready: int = 0
    late: int = 0
    """Still Ready, but with no heartbeat for half the grace period."""
    excluded: int = 0
    excluded_not_ready: int = 0

    @property
    def present(self) -> Count:
        return Count(self.counted, self.not_ready)

    @property
    def if_late_nodes_fail(self) -> Count:
        return Count(self.counted, self.not_ready + self.late)


class Verdict(NamedTuple):
    """A zone's state, and the rate that follows from it in nodes a second."""

    nodes: Count
    state: State
    rate: float
    brake: Brake = Brake.NONE

    @property
    def allows_taints(self) -> bool:
        return self.rate > 0 and self.brake is not Brake.MORE_ARE_LATE


def count_zones(nodes: Iterable[Node], late: Collection[str]) -> dict[str, Zone]:
    zones: dict[str, Zone] = {}
    for node in nodes:
        if (zone := zones.get(node.zone)) is None:
            zone = zones[node.zone] = Zone()
        if node.excluded:
            zone.excluded += 1
            zone.excluded_not_ready += node.ready != TRUE
            continue
        zone.counted += 1
        if node.ready != TRUE:
            zone.not_ready += 1
        elif node.name in late:
            zone.late += 1
    return zones


def _state(count: Count, settings: Settings) -> State:
    if count.size and count.unhealthy == count.size:
        return State.FULL
    if count.unhealthy >= _FEWEST_FOR_PARTIAL and count.unhealthy / count.size >= settings.unhealthy_zone_threshold:
        return State.PARTIAL
    return State.NORMAL


def are_all_down(counts: Iterable[Count]) -> bool:
    counted = [count for count in counts if count.size]
    return bool(counted) and all(count.unhealthy == count.size for count in counted)


def health_verdicts(zones: Mapping[str, Zone], settings: Settings) -> dict[str, Verdict]:
    """The verdict for each zone's health taints. A zone waits if its rate would drop once late nodes become Unknown."""
    present = _verdicts({key: zone.present for key, zone in zones.items()}, settings)
    worst = _verdicts({key: zone.if_late_nodes_fail for key, zone in zones.items()}, settings)
    return {
        key: verdict._replace(brake=Brake.MORE_ARE_LATE) if worst[key].rate < verdict.rate else verdict
        for key, verdict in present.items()
    }


def rule_verdict(zone: Zone, matching: Collection[Node], settings: Settings) -> Verdict:
    """The verdict for a zone's rule taints.

    `matching` has each node of the zone that a NoExecute rule matches, or matched less than `clearAfter` ago. Those are
    unhealthy, and so are the nodes that are not ready, since neither can take evicted pods. Excluded nodes count only
    in a zone that has no others, which would otherwise have no brake.
    """
    if zone.counted:
        count = Count(zone.counted, zone.not_ready + sum(not n.excluded and n.ready == TRUE for n in matching))
    else:
        count = Count(zone.excluded, zone.excluded_not_ready + sum(n.ready == TRUE for n in matching))
    verdict = _verdict(count, settings)
    return verdict._replace(rate=0.0, brake=Brake.WHOLE_ZONE_MATCHES) if verdict.state is State.FULL else verdict


def _verdicts(counts: Mapping[str, Count], settings: Settings) -> dict[str, Verdict]:
    verdicts = {key: _verdict(count, settings) for key, count in counts.items()}
    if are_all_down(counts.values()):
        return {key: verdict._replace(rate=0.0, brake=Brake.ALL_ZONES_DOWN) for key, verdict in verdicts.items()}
    return verdicts


def _verdict(count: Count, settings: Settings) -> Verdict:
    state = _state(count, settings)
    if state is not State.PARTIAL:
        return Verdict(count, state, settings.node_eviction_rate)
    if count.size > settings.large_cluster_size_threshold:
        return Verdict(count, state, settings.secondary_node_eviction_rate, Brake.SLOWED)
    return Verdict(count, state, 0.0, Brake.STOPPED)

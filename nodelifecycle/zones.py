"""How fast each zone may be given NoExecute taints, and when a brake stops it."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from nodelifecycle.nodes import TRUE, Node
from nodelifecycle.settings import Settings

_FEWEST_FOR_PARTIAL = 3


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
    """One zone's nodes. Those that are excluded from disruption appear only in the `excluded` fields."""

    counted: int = 0
    not_ready: int = 0
    late: int = 0
    """Ready, as far as their condition says."""
    excluded: int = 0
    excluded_not_ready: int = 0


class Verdict(NamedTuple):
    tally: Count
    state: State
    rate: float
    brake: Brake = Brake.NONE

    @property
    def lets_through(self) -> bool:
        return self.rate > 0 and self.brake is not Brake.MORE_ARE_LATE


def census(nodes: Iterable[Node], late: Collection[str]) -> dict[str, Zone]:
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


def state_of(count: Count, settings: Settings) -> State:
    if count.size and count.unhealthy == count.size:
        return State.FULL
    if count.unhealthy >= _FEWEST_FOR_PARTIAL and count.unhealthy / count.size >= settings.unhealthy_zone_threshold:
        return State.PARTIAL
    return State.NORMAL


def are_all_down(counts: Iterable[Count]) -> bool:
    counted = [count for count in counts if count.size]
    return bool(counted) and all(count.unhealthy == count.size for count in counted)


def health_verdicts(zones: Mapping[str, Zone], settings: Settings) -> dict[str, Verdict]:
    """A zone waits if its rate would be lower once the late nodes are found silent."""
    present = _verdicts({key: Count(zone.counted, zone.not_ready) for key, zone in zones.items()}, settings)
    feared = _verdicts({key: Count(zone.counted, zone.not_ready + zone.late) for key, zone in zones.items()}, settings)
    return {
        key: verdict._replace(brake=Brake.MORE_ARE_LATE) if feared[key].rate < verdict.rate else verdict
        for key, verdict in present.items()
    }


def rule_verdict(zone: Zone, matching: Collection[Node], settings: Settings) -> Verdict:
    """`matching` has each node of the zone that any NoExecute rule matches, or did within its `clearAfter`.

    Nodes that are not ready count with them, as neither can take the evicted pods. Excluded nodes count only in a
    zone that has no others, which would otherwise have no brake.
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
    state = state_of(count, settings)
    if state is not State.PARTIAL:
        return Verdict(count, state, settings.node_eviction_rate)
    if count.size > settings.large_cluster_size_threshold:
        return Verdict(count, state, settings.secondary_node_eviction_rate, Brake.SLOWED)
    return Verdict(count, state, 0.0, Brake.STOPPED)

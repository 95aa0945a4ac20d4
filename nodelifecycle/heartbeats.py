"""When each node was last heard from, on our own clock. A kubelet's timestamps are only compared with each other."""

from collections.abc import Collection
from dataclasses import dataclass

from nodelifecycle.nodes import UNKNOWN, Node
from nodelifecycle.settings import Settings
from nodelifecycle.sight import Sight


@dataclass(slots=True)
class _Record:
    seen: float
    """A reading of `Sight`."""
    reporting: bool = False
    """A heartbeat was witnessed, rather than assumed at first sight, and the node has not been found silent since."""


def posted_status(old: Node, new: Node) -> bool:
    """Whether the kubelet spoke between two versions of a node. Unknown is a controller's word, not a kubelet's."""
    before, after = old.condition("Ready"), new.condition("Ready")
    if after is None or after.status == UNKNOWN:
        return False
    # The time counts whole seconds, so two posts can share one.
    return before is None or before.status != after.status or before.last_heartbeat_time != after.last_heartbeat_time


class Heartbeats:
    def __init__(self, settings: Settings, sight: Sight) -> None:
        self._grace = settings.node_monitor_grace_period
        self._startup_grace = settings.node_startup_grace_period
        self._sight = sight
        self._records: dict[str, _Record] = {}
        self._leases: dict[str, int] = {}
        self._found_stale: set[str] = set()

    def note_node(self, old: Node | None, new: Node | None, *, now: float, wall: float) -> None:
        """`old` and `new` are the same object; a name that is reused comes as a removal and an arrival."""
        if old and new:
            if posted_status(old, new):
                self.beat(new.name, now)
        elif new:
            has_spoken = new.ready is not None or new.name in self._leases
            age = 0.0 if has_spoken else max(0.0, wall - (new.created + 1))
            self._records[new.name] = _Record(self._sight.observed(now) - age)
        elif old:
            del self._records[old.name]

    def note_renewal(self, name: str, version: int, now: float) -> None:
        """A watch event, which may be the replay of something that a read has already shown."""
        if version > self._leases.get(name, 0):
            self._leases[name] = version
            self.beat(name, now)

    def note_lease(self, name: str, version: int, now: float) -> None:
        """A read. Any difference counts, since versions go back when etcd is restored."""
        if version != self._leases.get(name):
            self._leases[name] = version
            self.beat(name, now)

    def find_lease(self, name: str, version: int, *, age_seconds: float) -> None:
        """A Lease as it was at start. Its age, by the kubelet's clock, can only ever postpone a taint."""
        self._leases[name] = version
        if age_seconds > self._grace / 2:
            self._found_stale.add(name)

    def drop_lease(self, name: str) -> None:
        self._leases.pop(name, None)
        self._found_stale.discard(name)

    @property
    def leases(self) -> Collection[str]:
        return self._leases.keys()

    def forgive_all(self, now: float) -> None:
        for record in self._records.values():
            record.seen = self._sight.observed(now)

    def give_up_on(self, name: str) -> None:
        self._records[name].reporting = False

    def is_reporting(self, name: str) -> bool:
        return name in self._records and self._records[name].reporting

    def quiet_seconds(self, name: str, now: float) -> float:
        return self._sight.observed(now) - self._records[name].seen

    def is_silent(self, node: Node, now: float) -> bool:
        grace = self._startup_grace if node.ready is None else self._grace
        return self.quiet_seconds(node.name, now) > grace and self._sight.may_judge(now)

    def late(self, now: float) -> set[str]:
        """The nodes that are well on their way to silence, as the rest of a mass outage is when its first is found."""
        threshold = self._sight.observed(now) - self._grace / 2
        return self._found_stale | {name for name, record in self._records.items() if record.seen < threshold}

    def beat(self, name: str, now: float) -> None:
        self._sight.hear(now)
        self._found_stale.discard(name)
        if record := self._records.get(name):
            record.seen, record.reporting = self._sight.observed(now), True

"""The history of one run, simulated or real, as the oracle reads it. Times are seconds on one clock."""

import bisect
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from kubesandbox import objects
from kubesandbox.api import Json

EVICTOR, TAINTER = "taint-manager", "node-lifecycle"
LOST = "lost"
"""A key that the record adds to the spec of a policy that was deleted with its definition."""
RECOVERY_SECONDS = 15.0
"""After a fault, the longest pause before a retry. It is also enough for a failover in these runs."""
ROUNDING_SECONDS = 1e-6
"""Allows for floating-point error when times are compared."""
_WATCH_SECONDS = 0.5
"""With no fault under way, a watch delivers a change within this time and two round trips."""
_RECONNECT_SECONDS = 4.0
"""After a fault, the longest until a watch is back."""
_REQUESTS_PER_EVICTION = 12
_ADMISSIONS_PER_EVICTION = 4


class Span(NamedTuple):
    """A stretch of time, or the bounds of a moment that is not known exactly."""

    start: float
    end: float


class Fault(NamedTuple):
    start: float
    end: float
    harms: str
    """What the fault disturbs: `hook`, `watches`, or `requests`, which means everything that `taint-manager` does."""


class Sender(NamedTuple):
    """Which replica sent a write, and when."""

    user: str
    """Empty if the API server was killed before it logged the write."""
    sent: Span


class Version(NamedTuple):
    """One state of an object, and when it was written."""

    item: Json
    """Empty once the object is gone."""
    at: Span
    sender: Sender | None = None
    """None unless a controller wrote it."""


class Answer(NamedTuple):
    user: str
    asked_at: float
    at: float
    decision: str
    """`approve`, `veto` or `failure`. A try that never reached the hook is not recorded."""
    uid: str
    labels: dict[str, str]
    """The pod's, as the review gave them."""
    retry_seconds: float
    url: str = ""
    """Empty for the hook of `--hook-url`."""


class Violation(NamedTuple):
    kind: str
    subject: str
    at: float

    def __str__(self) -> str:
        return f"{self.kind}: {self.subject}"


@dataclass
class Record:
    grace_seconds: float
    settle_seconds: float
    round_trip_seconds: float
    """The slowest round trip to the API server. It and the next three fields apply while no fault is under way."""
    hook_seconds: float = 0.0
    admission_seconds: float = 0.0
    is_hook_dead: bool = False
    evicts_on_hook_failure: bool = False
    faults: list[Fault] = field(default_factory=list)
    """In the order of their starts."""
    installs: list[float] = field(default_factory=list)
    uninstalls: list[float] = field(default_factory=list)
    """When the policies' definition was created, and when it began to terminate."""
    nodes: dict[str, list[Version]] = field(default_factory=lambda: defaultdict(list))
    """By name."""
    pods: dict[str, list[Version]] = field(default_factory=lambda: defaultdict(list))
    """By UID."""
    policies: list[Version] = field(default_factory=lambda: [Version({}, Span(-math.inf, -math.inf))])
    """Each item holds every policy's spec, by name."""
    answers: dict[str, list[Answer]] = field(default_factory=lambda: defaultdict(list))
    """By the pod's UID."""
    silences: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    """By node: from a kubelet's last heartbeat before it died to its first one after, or for ever."""
    history_lost_at: list[float] = field(default_factory=list)
    """When a taint manager may have missed changes to nodes, because its watch got 410 Gone."""
    fresh_starts: list[tuple[str, float]] = field(default_factory=list)
    """Each user, with a time at which its process started or regained its connection after an outage."""
    holders: dict[str, list[Version]] = field(default_factory=lambda: defaultdict(list))
    """By executable: its Lease, as `{"user": ...}`."""
    checkpoints: dict[str, list[Version]] = field(default_factory=lambda: defaultdict(list))
    """By ConfigMap name: the first-seen times that it stores, by node."""
    writes: list[tuple[str, Sender]] = field(default_factory=list)
    """Every write by a controller, except those of leader election, with its executable."""

    @property
    def requests_seconds(self) -> float:
        """The longest that one eviction's requests spend on the network."""
        return _REQUESTS_PER_EVICTION * self.round_trip_seconds

    @property
    def writes_seconds(self) -> float:
        """The same, with their time in admission webhooks."""
        return self.requests_seconds + _ADMISSIONS_PER_EVICTION * self.admission_seconds

    def before(self, at: float, seconds: float, *, by_watch: bool = False) -> float:
        """When work that ended at `at` can have begun, if it takes `seconds` unless a fault delays it."""
        earliest = at - seconds
        for fault in sorted(self.faults, key=lambda each: -each.end):
            is_in_the_way = fault.harms == "requests" or (by_watch and fault.harms == "watches")
            if is_in_the_way and fault.start <= at and fault.end + _RECONNECT_SECONDS >= earliest:
                earliest = min(earliest, fault.start - seconds)
        return earliest

    def cache_current_at(self, at: float) -> float:
        """A manager that acts at `at` has every change from before the returned time in its cache."""
        return self.before(at, _WATCH_SECONDS + 2 * self.round_trip_seconds, by_watch=True)

    def calm_parts(self, span: Span) -> list[Span]:
        """What is left of `span` without the faults and the recovery after each."""
        parts, start = [], span.start
        for fault in [*self.faults, Fault(math.inf, math.inf, "")]:
            if start < (end := min(fault.start, span.end)):
                parts.append(Span(start, end))
            start = max(start, fault.end + RECOVERY_SECONDS)
        return parts

    def add_policy_version(self, name: str, spec: Json | None, at: Span) -> None:
        others = {other: each for other, each in self.policies[-1].item.items() if other != name}
        self.policies.append(Version(others if spec is None else others | {name: spec}, at))

    def add_config_map_version(self, name: str, item: Json | None, at: Span) -> None:
        if name.startswith(f"{EVICTOR}-clocks-"):
            self.checkpoints[name].append(Version(json.loads(item["data"]["clocks.json"])["nodes"] if item else {}, at))

    def add_lease_holder(self, executable: str, user: str | None, at: Span) -> None:
        holders = self.holders[executable]
        if not holders or holders[-1].item["user"] != user:
            holders.append(Version({"user": user}, at))

    def add_node_reads(self, reads: Iterable[tuple[str, str, float]]) -> None:
        """Fill `history_lost_at`. Each read is a user, then `refused` (410 Gone), `watch` or `list`, then a time.

        A manager misses the changes between a refused watch and the list that replaces it.
        """
        refused = set()
        for user, outcome, at in reads:
            if outcome == "refused":
                refused.add(user)
            elif outcome == "watch":
                refused.discard(user)
            if user in refused:
                self.history_lost_at.append(at)

    def totals(self) -> Counter[str]:
        """What the controllers did, to show how much there was to judge."""
        names = {"approve": "approvals", "veto": "vetoes", "failure": "hook failures"}
        totals = Counter(names[answer.decision] for answers in self.answers.values() for answer in answers)
        for _, write in self.evictions():
            totals["evictions"] += 1
            totals["evictions with no audit entry"] += not (write.sender and write.sender.user)
        for holders in self.holders.values():
            totals["changes of leader"] += sum(bool(each.item["user"]) for each in holders[1:])
        for versions in self.nodes.values():
            is_unknown = [objects.status_of(each.item, "Ready") == "Unknown" for each in versions]
            totals["nodes declared unreachable"] += list(pairwise(is_unknown)).count((False, True))
        return +totals

    def evictions(self) -> Iterator[tuple[Json, Version]]:
        """Each pod that a controller deleted, as it was just before, and the write that did it."""
        for versions in self.pods.values():
            for before, after in pairwise(versions):
                if after.sender and is_running(before.item) and not is_running(after.item):
                    yield before.item, after


def executable_of(user: str) -> str | None:
    """The controller that a user name such as `taint-manager-3` belongs to, or None for any other user."""
    name = user.rpartition("-")[0]
    return name if name in (EVICTOR, TAINTER) else None


def is_running(pod: Json) -> bool:
    return bool(pod) and not objects.is_terminating(pod)


def is_ready(pod: Json) -> bool:
    return is_running(pod) and objects.status_of(pod, "Ready") == "True"


def is_marked(pod: Json) -> bool:
    return objects.status_of(pod, "DisruptionTarget") == "True"


def index_at(versions: Sequence[Version], at: float) -> int:
    """The index of the last version that was certainly written by `at`, or -1."""
    return bisect.bisect_right(versions, at, key=lambda version: version.at.end) - 1


def current_at(versions: Sequence[Version], at: float) -> Json:
    return versions[index].item if (index := index_at(versions, at)) >= 0 else {}


def current_during(versions: Sequence[Version], span: Span) -> list[int]:
    """The indexes of the versions that may have been the latest at some moment of `span`."""
    return [
        index
        for index, version in enumerate(versions)
        if version.at.start <= span.end and (index + 1 == len(versions) or versions[index + 1].at.end >= span.start)
    ]

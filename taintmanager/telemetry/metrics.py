"""The process's metrics. None has a label for each pod or node."""

import collections
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from taintmanager.outcomes import Kind, Outcome
from taintmanager.policy.matching import Policy
from taintmanager.review.reviewer import Answer, Approved, Failed, NotAsked, Vetoed
from taintmanager.rules.decision import Verdict
from taintmanager.rules.holds import Reason

_DELETION_BUCKETS = (0.005, 0.025, 0.1, 0.5, 1, 2.5, 10, 30, 60, 120, 180, 240)
_HOOK_BUCKETS = (0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_DIFFERENCES = ("would_keep", "would_evict")
_RESULTS = {Approved: "approve", Vetoed: "veto", Failed: "failure"}


@dataclass(frozen=True)
class Tally:
    """The leader's pods and nodes, as last counted. A standby's is empty."""

    held: Mapping[str, int] = field(default_factory=dict)
    """By reason."""
    held_by_policy: Mapping[str, int] = field(default_factory=dict)
    """By the policy's UID."""
    counting_down: int = 0
    paced: int = 0
    overdue_seconds: float = 0
    tainted_nodes: int = 0
    lingering_taints: int = 0
    unusable_policies: int = 0
    lost_policies: int = 0
    terminating: int = 0
    """Stateful pods that are terminating on an Unknown node."""
    pinned: int = 0


def count_pods(outcomes: Iterable[Outcome], unknown_nodes: Container[str], now: float) -> Tally:
    held, held_by_policy = collections.Counter[str](), collections.Counter[str]()
    counting_down, terminating, oldest = 0, 0, now
    # This runs over all the pods of a lost zone, and looking up an enum's member is slow.
    counting, pending, holding = Kind.COUNTING, Kind.PENDING, Kind.HELD
    for kind, pod, verdict, why, _ in outcomes:
        if pod.deletion_timestamp is not None and pod.node in unknown_nodes:
            terminating += pod.is_stateful
        counting_down += kind is counting
        if (kind is pending or kind is holding) and verdict.deadline:
            oldest = min(oldest, verdict.deadline.at)
        if kind is holding and why:
            held[why[0]] += 1
            held_by_policy[verdict.policy.uid if verdict.policy else ""] += 1
    return Tally(held, held_by_policy, counting_down, overdue_seconds=now - oldest, terminating=terminating)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def gauge(name: str, text: str, read: Callable[[Tally], float]) -> None:
            Gauge(f"taint_manager_{name}", text, registry=registry).set_function(lambda: read(self.tally))

        self.tally = Tally()
        self.deletions = counter("taint_eviction_controller_pod_deletions", "Pods deleted.")
        self.deletion_seconds = Histogram(
            "taint_eviction_controller_pod_deletion_duration_seconds",
            "Time from a pod's deadline to its deletion.",
            buckets=_DELETION_BUCKETS,
            registry=registry,
        )
        self.eviction_failures = counter(
            "taint_manager_eviction_failures", "Evictions that failed and will be retried."
        )
        self.replacements = counter("taint_manager_volume_replacements", "Pods whose local claims were deleted.")
        self.store_failures = counter("taint_manager_clock_store_failures", "Failed reads and writes of stored clocks.")
        self.policy_store_failures = counter(
            "taint_manager_policy_store_failures", "Failed reads and writes of the remembered policies."
        )
        self.rival_deletions = counter("taint_manager_rival_deletions", "Pods of ours that the built-in deleted.")
        self.differences = counter(
            "taint_manager_dry_run_differences", "Where a dry run and the built-in differ.", "kind"
        )
        for kind in _DIFFERENCES:
            self.differences.labels(kind)
        self._reviews = counter("taint_manager_hook_reviews", "Questions put to hooks.", "hook", "result")
        self._review_seconds = Histogram(
            "taint_manager_hook_duration_seconds",
            "Time that a hook took to answer or fail.",
            ["hook"],
            buckets=_HOOK_BUCKETS,
            registry=registry,
        )
        held = Gauge("taint_manager_held_pods", "Pods that are due and stay.", ["reason"], registry=registry)
        for reason in Reason:
            held.labels(reason.value).set_function(self._held_for(reason))
        stalled = Gauge(
            "taint_manager_stalled_pods", "Failovers that have not finished.", ["reason"], registry=registry
        )
        stalled.labels("Terminating").set_function(lambda: self.tally.terminating)
        stalled.labels("Pinned").set_function(lambda: self.tally.pinned)
        gauge("counting_down_pods", "Pods with a deadline ahead.", lambda tally: tally.counting_down)
        gauge("paced_pods", "Due pods that wait for the slow pace.", lambda tally: tally.paced)
        gauge(
            "oldest_overdue_pod_seconds",
            "How long the longest due pod has been due.",
            lambda tally: tally.overdue_seconds,
        )
        gauge("tainted_nodes", "Nodes with a NoExecute taint.", lambda tally: tally.tainted_nodes)
        gauge("lingering_health_taints", "Ready nodes that keep a health taint.", lambda tally: tally.lingering_taints)
        gauge("unusable_policies", "Policies that hold their pods for a fault.", lambda tally: tally.unusable_policies)
        gauge("lost_policies", "Policies that were deleted with their definition.", lambda tally: tally.lost_policies)

    def expect_hook(self, policy: Policy | None) -> None:
        """Start its series at zero, so that `increase` sees the first failure."""
        for result in _RESULTS.values():
            self._reviews.labels(_hook_label(policy), result)
        self._review_seconds.labels(_hook_label(policy))

    def reviewed(self, verdict: Verdict, answer: Answer) -> None:
        if not isinstance(answer, NotAsked):
            self._reviews.labels(_hook_label(verdict.policy), _RESULTS[type(answer)]).inc()
            self._review_seconds.labels(_hook_label(verdict.policy)).observe(answer.seconds)

    def _held_for(self, reason: Reason) -> Callable[[], float]:
        return lambda: self.tally.held.get(reason, 0)


def _hook_label(policy: Policy | None) -> str:
    return f"policy/{policy.name}" if policy and policy.hook else "default"

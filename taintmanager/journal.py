"""Says what was decided, once for each change: a log line, an event on the pod, and a metric."""

import math
from collections import Counter

from kubeloop.clock import timestamp
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.runtime import Runtime
from taintmanager import conditions
from taintmanager.brake import WINDOW_SECONDS
from taintmanager.cases import Case
from taintmanager.decision import Hold, Step, Verdict
from taintmanager.metrics import Metrics
from taintmanager.objects import Pod
from taintmanager.world import World

log = Log(__name__)

_EVICTION = "TaintManagerEviction"
_LINGER_SECONDS = 15.0


class Journal:
    def __init__(self, runtime: Runtime, world: World, metrics: Metrics) -> None:
        self._clock = runtime.clock
        self._events = runtime.events
        self._dry_run = runtime.options.dry_run
        self._world = world
        self._metrics = metrics
        self._paced_at: dict[str, float] = {}
        self._ready_since: dict[str, float] = {}
        self.lingering: set[str] = set()
        """Ready nodes whose health taint should have gone by now."""
        self.evicted_by_policy: Counter[str] = Counter()
        self.pretended_at: dict[str, float] = {}
        """When a dry run would have evicted each UID."""

    def note(self, case: Case, now: float) -> None:
        verdict, pod = case.verdict, case.pod
        hold = case.hold(now)
        if hold is None and verdict.step in (Step.LEARN, Step.EVICT):
            case.told = verdict.step
            return
        state = hold or (verdict.deadline.at if verdict.deadline else None)
        if state == case.told:
            return
        was_counting, case.told = isinstance(case.told, float), state
        if hold:
            log.info("holding a pod", **self._about(pod, verdict), reason=str(hold.reason), detail=hold.message)
            self._events.record(pod.reference, "Warning", "EvictionHeld", f"{hold.reason}: {hold.message}")
        elif state is not None:
            log.info("counting down", **self._about(pod, verdict))
        elif pod.node not in self._world.nodes.items and not (case.is_closed or pod.is_terminating):
            log.warning(
                "a pod's Node was deleted, so pod garbage collection will remove it", **self._about(pod, verdict)
            )
            message = f"Node {pod.node} was deleted, so pod garbage collection will remove this pod. No hold stops that"
            self._events.record(pod.reference, "Warning", "NodeDeleted", message)
        elif not (case.is_closed or pod.is_terminating) or was_counting:
            log.info("cancelled an eviction", pod=pod.full_name, uid=pod.uid, node=pod.node)
            self._events.record(pod.reference, "Normal", _EVICTION, f"Cancelling deletion of Pod {pod.full_name}")

    def marked(self, pod: Pod) -> None:
        self._events.record(pod.reference, "Normal", _EVICTION, f"Marking for deletion Pod {pod.full_name}")

    def evicted(self, case: Case, verdict: Verdict, grounds: Hold) -> None:
        pod, case.told = case.pod, None
        fields = self._about(pod, verdict) | {"reason": grounds.reason, "detail": grounds.message}
        if self._dry_run:
            log.info("dry run: would evict a pod", **fields)
            self.pretended_at[pod.uid] = self._clock.now()
            return
        log.info("evicted a pod", **fields)
        self._metrics.deletions.inc()
        if verdict.deadline:
            self._metrics.deletion_seconds.observe(self._clock.now() - verdict.deadline.at)
        if verdict.policy:
            self.evicted_by_policy[verdict.policy.uid] += 1

    def failed(self) -> None:
        self._metrics.eviction_failures.inc()

    def cannot_note(self, pod: Pod, error: ApiError) -> None:
        what = "take back a mark" if conditions.is_marked_by_us(pod) else "update a pod's conditions"
        log.warning(f"cannot {what}, and will keep trying", pod=pod.full_name, cause=error)

    def paced(self, name: str) -> None:
        now = self._clock.now()
        if now - self._paced_at.get(name, -math.inf) < WINDOW_SECONDS:
            return
        self._paced_at[name] = now
        rate = self._world.settings.pod_eviction_rate
        log.warning("many nodes are losing pods, so this one's evictions are paced", node=name, pods_per_second=rate)
        if node := self._world.nodes.items.get(name):
            message = f"Many nodes are losing pods at once, so this one's share {rate:g} evictions a second"
            self._events.record(node.reference, "Warning", "EvictionsPaced", message)

    def check_nodes(self) -> None:
        """Report health taints that linger on Ready nodes, and forget what has passed."""
        now, world = self._clock.now(), self._world
        self._paced_at = {name: at for name, at in self._paced_at.items() if now - at < WINDOW_SECONDS}
        self._ready_since = {
            name: self._ready_since.get(name, now)
            for name, clocks in world.clocks.items()
            if clocks.is_ready and clocks.health_since is not None
        }
        lingering = {name for name, since in self._ready_since.items() if now - since >= _LINGER_SECONDS}
        for name in sorted(lingering - self.lingering):
            log.warning("a Ready node keeps a health taint; is its node lifecycle controller running?", node=name)
            message = "The node is Ready but keeps a health taint, which evicts nothing. Is its tainter running?"
            self._events.record(world.nodes.items[name].reference, "Warning", "HealthTaintLingers", message)
        self.lingering = lingering

    def _about(self, pod: Pod, verdict: Verdict) -> dict[str, object]:
        deadline = verdict.deadline
        return {
            "pod": pod.full_name,
            "uid": pod.uid,
            "node": pod.node,
            "taint": deadline.taint_key if deadline else None,
            "due": timestamp(self._clock.to_wall(deadline.at)) if deadline else None,
            "policy": verdict.policy.name if verdict.policy else None,
        }

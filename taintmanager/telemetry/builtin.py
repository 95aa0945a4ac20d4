"""Notices when Kubernetes' built-in evictor deletes a pod that is ours to decide."""

from collections import OrderedDict
from collections.abc import Callable

import msgspec

from kubeloop.clock import parse_timestamp
from kubeloop.logs import Log
from kubeloop.parsing import Parser
from kubeloop.runtime import Runtime
from taintmanager.cache import Cache, EventHandler
from taintmanager.objects import DISRUPTION_TARGET, Pod
from taintmanager.parsing import parse_pod
from taintmanager.rules import conditions
from taintmanager.telemetry.metrics import Metrics

log = Log(__name__)

_REMEMBERED = 10_000


class BuiltinDetector(EventHandler):
    def __init__(
        self, runtime: Runtime, cache: Cache, metrics: Metrics, on_deleted: Callable[[Pod], None] | None = None
    ) -> None:
        """Each deletion raises an alarm, unless `on_deleted` is given. A dry run gives it, as it expects deletions."""
        self._runtime = runtime
        self._cache = cache
        self._metrics = metrics
        self._on_deleted = on_deleted or self._raise_alarm
        self._parse = Parser(parse_pod, "pods")
        self._seen: OrderedDict[str, None] = OrderedDict()
        self.deletions = 0
        self.last_pod = ""
        self.last_at: float | None = None

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.is_terminating:
            self._check(new)

    def builtin_eviction(self, raw: msgspec.Raw) -> None:
        if pod := self._parse(raw):
            self._check(pod)

    def _check(self, pod: Pod) -> None:
        if pod.uid in self._seen or not self._is_builtins_work(pod):
            return
        self._seen[pod.uid] = None
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        self._on_deleted(pod)

    def _is_builtins_work(self, pod: Pod) -> bool:
        target = pod.condition(DISRUPTION_TARGET)
        if target is None or not conditions.has_mark(pod) or conditions.is_marked_by_us(pod):
            return False
        # A pod on a dead node may have been Terminating since before the built-in evictor was turned off.
        started = self._runtime.clock.to_wall(self._cache.started_at)
        is_recent = parse_timestamp(target.last_transition_time) + 1 >= started if target.last_transition_time else True
        return is_recent and self._cache.is_ours(pod)

    def _raise_alarm(self, pod: Pod) -> None:
        self.deletions += 1
        self.last_pod, self.last_at = pod.full_name, round(self._runtime.clock.wall())
        self._metrics.rival_deletions.inc()
        cure = "add -taint-eviction-controller to kube-controller-manager's --controllers, or install manifests/managed"
        log.error(
            "the built-in evictor deleted a pod that is ours to decide", pod=pod.full_name, node=pod.node, cure=cure
        )
        message = f"The built-in evictor deleted this pod without asking taint-manager. To stop it, {cure}"
        self._runtime.events.record(pod.reference, "Warning", "RivalEviction", message)

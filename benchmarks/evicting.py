"""The rows in which pods are evicted. One contender runs at a time, on the same nodes, and the API server times it."""

import contextlib
import time
from collections.abc import Collection, Sequence

from benchmarks import meters, traffic
from benchmarks.contenders import EVICTOR, running, wait_loaded
from benchmarks.environment import Environment, Placement
from benchmarks.manifests import EVICT
from benchmarks.plan import FIRST_NODE, FULL_NODE, TIMED_NODES, Plan
from benchmarks.results import BARE, OURS, Round, percentile
from kubesandbox.hookserver import approve
from kubesandbox.processes import Service
from kubesandbox.waiting import wait_for

_HOOK_SECONDS = 0.05
_TIMEOUT_SECONDS = 600
_EVENT_PAUSE_SECONDS = 2


class Evicting:
    def __init__(
        self, env: Environment, plan: Plan, rows: Collection[str], profiler: meters.Profiler, into: Round
    ) -> None:
        self._env = env
        self._cluster = env.cluster
        self._plan = plan
        self._rows = rows
        self._profiler = profiler
        self._round = into
        self._used: list[Placement] = []

    def run_controller(self, contender: str) -> None:
        self._cluster.forget_audit()
        self._taint(self._plan.first)
        started = time.time()
        with running(self._cluster, contender, EVICTOR) as process:
            with self._profiled("start", process):
                deleted = self._wait_deleted(process.name, self._plan.first)
            self._round.record("start", contender, max(deleted.values()) - started)
            self._env.taint([FIRST_NODE], None)
            for row, measure in (("node", self._node), ("lateness", self._lateness), ("batch", self._batch)):
                if row in self._rows or (row == "batch" and "evictor-memory" in self._rows):
                    self._settle(process)
                    with self._profiled(row, process):
                        measure(contender, process)
            self._round.record_peak("evictor-memory", contender, meters.peak_megabytes(process))
        self._restore()

    def run_hooked(self) -> None:
        hook = self._cluster.hook(approve(delay=_HOOK_SECONDS))
        with contextlib.closing(hook), running(self._cluster, OURS, EVICTOR, f"--hook-url={hook.url}") as process:
            wait_loaded(process)
            self._settle(process)
            with self._profiled("hook", process):
                rate, cpu_seconds = self._evict_batch(process)
            if {review["pod"]["name"] for review in hook.reviews()} != {
                placement.name for placement in self._plan.batch
            }:
                raise RuntimeError("the pods that the hook was asked about are not those that were evicted")
            self._round.record("hook", OURS, rate)
            self._round.record("hook-cpu", OURS, cpu_seconds * 1e3)
            self._round.record("hook-memory", OURS, meters.peak_megabytes(process))
        self._restore()

    def run_bare(self) -> None:
        token = self._cluster.token_for(BARE)

        def seconds_for(placements: Sequence[Placement]) -> float:
            self._settle()
            self._used += placements
            started = time.time()
            traffic.evict_with_bare_client(self._cluster, token, placements)
            return max(self._wait_deleted(BARE, placements).values()) - started

        if "node" in self._rows:
            self._round.record("node", BARE, seconds_for(self._plan.full))
            self._record_requests(BARE, BARE)
        if "batch" in self._rows:
            self._round.record("batch", BARE, len(self._plan.batch) / seconds_for(self._plan.batch))
        self._restore()

    def _node(self, contender: str, process: Service) -> None:
        started = self._taint(self._plan.full)
        self._round.record("node", contender, self._wait_evicted(process.name, self._plan.full) - started)
        self._record_requests(contender, process.name)
        self._env.taint([FULL_NODE], None)

    def _record_requests(self, contender: str, user: str) -> None:
        count = sum(request.resource != "leases" for request in self._cluster.audit(user=user))
        self._round.record("eviction-requests", contender, count / len(self._plan.full))

    def _wait_evicted(self, user: str, placements: Sequence[Placement]) -> float:
        """When the last delete or event was answered. Events count because the bare client writes them too."""
        return max(*self._wait_deleted(user, placements).values(), self._wait_events(user, len(placements)))

    def _wait_events(self, user: str, count: int) -> float:
        """Return when the user's last event was written, once there are `count` or it has stopped writing them."""
        asked_at = time.time()
        while True:
            times = [request.answered_at for request in self._cluster.audit(resource="events", user=user)]
            if len(times) >= count or time.time() - max(asked_at, *times, 0) > _EVENT_PAUSE_SECONDS:
                if user == EVICTOR and len(times) < count:
                    raise RuntimeError(f"{user} wrote only {len(times)} events for {count} evictions")
                return max(times, default=0)
            time.sleep(0.25)

    def _lateness(self, contender: str, process: Service) -> None:
        placements, first = self._plan.timed, time.time()
        tainted_at = {}
        for turn, node in enumerate(TIMED_NODES):
            time.sleep(max(0, first + turn / len(TIMED_NODES) - time.time()))
            tainted_at[node] = self._taint([placement for placement in placements if placement.node == node])
        deleted = self._wait_deleted(process.name, placements)
        late = [
            deleted[placement.name] - tainted_at[placement.node] - (placement.deadline or 0) for placement in placements
        ]
        if contender == OURS and min(late) < 0:
            raise RuntimeError(f"a pod was evicted {-min(late):.3f} s early")
        self._round.record("lateness", contender, percentile(late, 99) * 1e3)
        self._env.taint(TIMED_NODES, None)

    def _batch(self, contender: str, process: Service) -> None:
        rate, cpu_seconds = self._evict_batch(process)
        self._round.record("batch", contender, rate)
        self._round.record("eviction-cpu", contender, cpu_seconds * 1e3)

    def _evict_batch(self, process: Service) -> tuple[float, float]:
        """Evict the batch. Returns pods a second, and CPU seconds for each pod."""
        before = meters.cpu_seconds(process)
        started = self._taint(self._plan.batch)
        ended, count = self._wait_evicted(process.name, self._plan.batch), len(self._plan.batch)
        return count / (ended - started), (meters.cpu_seconds(process) - before) / count

    def _taint(self, placements: Sequence[Placement]) -> float:
        """Returns when the first taint was sent."""
        self._used += placements
        started = time.time()
        self._env.taint(sorted({placement.node for placement in placements}), EVICT)
        return started

    def _wait_deleted(self, user: str, placements: Sequence[Placement]) -> dict[str, float]:
        names = {placement.name for placement in placements}

        def finished() -> dict[str, float] | None:
            deleted = self._env.deletions(user)
            if strays := deleted.keys() - names:
                raise RuntimeError(f"{user} deleted pods that were not due: {sorted(strays)[:5]}")
            return deleted if deleted.keys() == names else None

        return wait_for(finished, f"{user} to delete {len(names)} pods", timeout=_TIMEOUT_SECONDS, interval=0.25)

    def _profiled(self, row: str, process: Service) -> contextlib.AbstractContextManager[None]:
        return self._profiler.recording(row, process) if process.name == EVICTOR else contextlib.nullcontext()

    def _settle(self, *processes: Service) -> None:
        meters.wait_quiet(self._cluster.apiserver, *processes)
        self._cluster.forget_audit()

    def _restore(self) -> None:
        self._env.taint({placement.node for placement in self._used}, None)
        self._env.replace(self._used)
        self._used.clear()
        self._settle()

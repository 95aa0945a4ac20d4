"""The rows in which pods are evicted. One contender runs at a time, on the same nodes, and the API server times it."""

import contextlib
import time
from collections.abc import Collection, Sequence

from benchmarks import meters, traffic
from benchmarks.contenders import EVICTOR, running, wait_loaded
from benchmarks.plan import FIRST_NODE, FULL_NODE, TIMED_NODES, Plan
from benchmarks.results import BARE, OURS, Round, percentile
from benchmarks.specimens import EVICT
from benchmarks.stage import Seat, Stage
from kubesandbox.hookserver import approve
from kubesandbox.processes import Service
from kubesandbox.waiting import wait_for

_HOOK_SECONDS = 0.05
_TIMEOUT_SECONDS = 600
_EVENT_PAUSE_SECONDS = 2


class Evicting:
    def __init__(self, stage: Stage, plan: Plan, rows: Collection[str], profiler: meters.Profiler, into: Round) -> None:
        self._stage = stage
        self._cluster = stage.cluster
        self._plan = plan
        self._rows = rows
        self._profiler = profiler
        self._round = into
        self._used: list[Seat] = []

    def run_controller(self, contender: str) -> None:
        self._cluster.forget_audit()
        self._taint(self._plan.first)
        started = time.time()
        with running(self._cluster, contender, EVICTOR) as process:
            with self._profiled("start", process):
                deleted = self._wait_deleted(process.name, self._plan.first)
            self._round.record("start", contender, max(deleted.values()) - started)
            self._stage.taint([FIRST_NODE], None)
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
            if {review["pod"]["name"] for review in hook.reviews()} != {seat.name for seat in self._plan.batch}:
                raise RuntimeError("the pods that the hook was asked about are not those that were evicted")
            self._round.record("hook", OURS, rate)
            self._round.record("hook-cpu", OURS, cpu_seconds * 1e3)
            self._round.record("hook-memory", OURS, meters.peak_megabytes(process))
        self._restore()

    def run_bare(self) -> None:
        token = self._cluster.token_for(BARE)

        def seconds_for(seats: Sequence[Seat]) -> float:
            self._settle()
            self._used += seats
            started = time.time()
            traffic.evict_barely(self._cluster, token, seats)
            return max(self._wait_deleted(BARE, seats).values()) - started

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
        self._stage.taint([FULL_NODE], None)

    def _record_requests(self, contender: str, user: str) -> None:
        count = sum(request.resource != "leases" for request in self._cluster.audit(user=user))
        self._round.record("eviction-requests", contender, count / len(self._plan.full))

    def _wait_evicted(self, user: str, seats: Sequence[Seat]) -> float:
        """When the last write ended. Putting events off would beat a bare client that writes them as it goes."""
        return max(*self._wait_deleted(user, seats).values(), self._wait_events(user, len(seats)))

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
        seats, first = self._plan.timed, time.time()
        tainted_at = {}
        for turn, node in enumerate(TIMED_NODES):
            time.sleep(max(0, first + turn / len(TIMED_NODES) - time.time()))
            tainted_at[node] = self._taint([seat for seat in seats if seat.node == node])
        deleted = self._wait_deleted(process.name, seats)
        late = [deleted[seat.name] - tainted_at[seat.node] - (seat.deadline or 0) for seat in seats]
        if contender == OURS and min(late) < 0:
            raise RuntimeError(f"a pod was evicted {-min(late):.3f} s early")
        self._round.record("lateness", contender, percentile(late, 99) * 1e3)
        self._stage.taint(TIMED_NODES, None)

    def _batch(self, contender: str, process: Service) -> None:
        rate, cpu_seconds = self._evict_batch(process)
        self._round.record("batch", contender, rate)
        self._round.record("eviction-cpu", contender, cpu_seconds * 1e3)

    def _evict_batch(self, process: Service) -> tuple[float, float]:
        """Pods a second, and CPU seconds for each."""
        before = meters.cpu_seconds(process)
        started = self._taint(self._plan.batch)
        ended, count = self._wait_evicted(process.name, self._plan.batch), len(self._plan.batch)
        return count / (ended - started), (meters.cpu_seconds(process) - before) / count

    def _taint(self, seats: Sequence[Seat]) -> float:
        """Returns when the first taint was sent."""
        self._used += seats
        started = time.time()
        self._stage.taint(sorted({seat.node for seat in seats}), EVICT)
        return started

    def _wait_deleted(self, user: str, seats: Sequence[Seat]) -> dict[str, float]:
        names = {seat.name for seat in seats}

        def finished() -> dict[str, float] | None:
            deleted = self._stage.deletions(user)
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
        self._stage.taint({seat.node for seat in self._used}, None)
        self._stage.replace(self._used)
        self._used.clear()
        self._settle()

"""Keeps a pod running through a restart of its kubelet, for as long as we keep it.

A kubelet that starts admits its pods again, and fails each that has no toleration for a NoExecute taint of the node. It
does not look at tolerationSeconds. So we append a toleration of zero seconds, which changes nobody's deadline.

This follows from outcomes and has a queue of its own, so a slow admission webhook on pods delays no eviction.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from kubeloop.errors import ApiError
from kubeloop.limiter import SemaphorePermit
from kubeloop.logs import Log
from kubeloop.queue import WorkQueue
from taintmanager.cache import Cache
from taintmanager.eviction import writes
from taintmanager.objects import Pod, Toleration
from taintmanager.outcomes import Kind, Outcome
from taintmanager.rules.tolerations import allowance, placeholder

log = Log(__name__)

_AT_ONCE = 4
_WORKERS = 64
"""All but `_AT_ONCE` are for writes that have turned out to be slow, as behind a hung admission webhook."""
_SLOW_FOR_WORKLOAD = 4
_SLOW_PAUSE_SECONDS = 5.0
_DELAYS = {Kind.HELD: 0.0, Kind.COUNTING: 0.0, Kind.PENDING: 5.0}
"""By outcome, how long to wait before writing. A pending pod has usually gone by then, and needs no write."""
_LONGEST_BACKOFF_SECONDS = 15.0
_FORBIDDEN_BACKOFF_SECONDS = 300.0


@dataclass(slots=True)
class _Kept:
    pod: Pod
    write_at: float = math.inf


class TolerationWriter:
    def __init__(self, cache: Cache, is_evicting: Callable[[str], bool]) -> None:
        self._cache = cache
        self._is_evicting = is_evicting
        self._queue: WorkQueue[str] = WorkQueue(cache.clock)
        self._kept: dict[str, _Kept] = {}
        """By UID, the pods that we keep and that lack a toleration."""
        self._is_failing = False
        self._at_once = asyncio.Semaphore(_AT_ONCE)
        self._slow: dict[str, tuple[str, ...]] = {}
        """By the pod's UID, the workload of each slow write that is under way."""

    async def run(self) -> None:
        try:
            await self._queue.run(self._handle, workers=_WORKERS)
        finally:
            self._queue.clear()

    def record(self, outcome: Outcome) -> None:
        pod = outcome.pod
        if outcome.kind in _DELAYS and self._missing(pod):
            kept = self._kept.setdefault(pod.uid, _Kept(pod))
            kept.pod, at = pod, self._cache.clock.now() + _DELAYS[outcome.kind]
            if at < kept.write_at:  # Never so for one that is backing off.
                kept.write_at = at
                self._queue.add_at(pod.uid, at)
        elif self._kept.pop(pod.uid, None):
            self._queue.forget(pod.uid)

    def _missing(self, pod: Pod) -> list[Toleration]:
        if pod.phase in ("Succeeded", "Failed") or (clocks := self._cache.clocks.get(pod.node)) is None:
            return []
        untolerated = (
            each for each in clocks.taints if not allowance(pod.tolerations, each.key, each.value).toleration
        )
        return [placeholder(each.key, each.value) for each in untolerated]

    async def _handle(self, uid: str) -> None:
        async with SemaphorePermit(self._at_once) as permit:
            if (kept := self._kept.get(uid)) is None:
                return
            workload = kept.pod.workload
            if list(self._slow.values()).count(workload) >= _SLOW_FOR_WORKLOAD:
                self._queue.add_at(uid, self._cache.clock.now() + _SLOW_PAUSE_SECONDS)
                return

            def on_slow() -> None:
                permit.release()
                self._slow[uid] = workload

            try:
                await self._write(kept, on_slow)
            finally:
                self._slow.pop(uid, None)

    async def _write(self, kept: _Kept, on_slow: writes.OnSlow) -> None:
        # A write would make the pod's mark or delete start again. If the eviction fails, a new outcome brings it back.
        if self._is_evicting(uid := kept.pod.uid) or not (missing := self._missing(kept.pod)):
            del self._kept[uid]
            return
        try:
            written = await writes.append_tolerations(
                self._cache, kept.pod, missing, lambda: uid in self._kept, on_slow
            )
            if not set(missing) <= set(written.tolerations):
                raise ApiError(0, "the API server did not keep the toleration")
        except ApiError as error:
            if uid in self._kept:
                self._complain(kept.pod, error)
                is_forbidden = error.status == 403 and not error.is_webhook_denial
                self._queue.retry(uid, longest=_FORBIDDEN_BACKOFF_SECONDS if is_forbidden else _LONGEST_BACKOFF_SECONDS)
            return
        self._is_failing = False
        self._queue.succeeded(uid)
        if self._missing(written):  # Another taint has come meanwhile.
            kept.pod = written
            self._queue.add(uid)
        else:
            self._kept.pop(uid, None)

    def _complain(self, pod: Pod, error: ApiError) -> None:
        if not self._is_failing:
            message = "cannot add a toleration, so a restart of its kubelet would fail a pod that is kept"
            cure = "grant patch on pods, with the admission policy that bounds it" if error.status == 403 else None
            log.warning(message, pod=pod.full_name, cause=error, cure=cure)
        self._is_failing = True

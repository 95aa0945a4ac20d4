"""Reconciles the pods of tainted nodes. It is the only writer of a pod's state.

An event, a timer, a finished task and a free permit all do the same thing: they put the pod's UID in the queue.
`reconcile` then decides from scratch, and never waits. Slow work runs in a task, one at a time for each pod: either
an `Attempt` (read its volumes, ask its hook, evict it) or a write of its conditions.
"""

import asyncio
import math
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any

from kubeloop.errors import ApiError
from kubeloop.limiter import JointLimiter, Limiter, Permits
from kubeloop.pacing import backoff
from kubeloop.queue import WorkQueue
from taintmanager.attempt import Attempt, Findings
from taintmanager.cache import Cache, EventHandler
from taintmanager.eviction import writes
from taintmanager.eviction.approval import Approval
from taintmanager.eviction.evictor import Evictor
from taintmanager.objects import Pod
from taintmanager.outcomes import Kind, Outcome, Requeue
from taintmanager.policy.matching import RankedPolicies
from taintmanager.review.reviewer import Answer, Reviewer
from taintmanager.rules import conditions, rescue
from taintmanager.rules.decision import Step
from taintmanager.rules.holds import Hold, Reason
from taintmanager.rules.volumes import Volumes
from taintmanager.state import LONGEST_BACKOFF_SECONDS, AttemptKey, PodState
from taintmanager.telemetry.recorder import Recorder

_WAIT_REASON_SECONDS = 5.0
"""A pod that has waited this long for its hook or its group gets a condition that says so."""
_QUIET_REQUEUES = 3
"""Users hear of a routine failure once a pod has been requeued this often."""
_WOKEN_AT_ONCE = 16

Queue = WorkQueue[str | Limiter]
"""It holds pods' UIDs, and limiters that have room for a pod that waits."""


class Reconciler(EventHandler):
    def __init__(
        self, cache: Cache, queue: Queue, reviewer: Reviewer, evictor: Evictor, recorder: Recorder, *, dry_run: bool
    ) -> None:
        self._cache = cache
        self._now = cache.clock.now
        self._queue = queue
        self._reviewer = reviewer
        self._evictor = evictor
        self._limits, self._brake, self._turns = evictor.limits, evictor.brake, evictor.turns
        self._recorder = recorder
        self._dry_run = dry_run
        self._states: dict[str, PodState] = {}
        self._attempts: dict[str, Attempt] = {}
        """Those that are running, by the pod's UID."""
        self._tasks = asyncio.TaskGroup()
        self._node_index = cache.node_index
        self.on_outcome: Callable[[Outcome], None] = lambda outcome: None

    async def run(self) -> None:
        try:
            async with self._tasks:
                await self._queue.run(self._handle, workers=1)
        finally:
            self._queue.clear()

    @property
    def pod_count(self) -> int:
        return len(self._states)

    def outcomes(self) -> Iterator[Outcome]:
        """The latest of each pod."""
        return (state.outcome for state in self._states.values() if state.outcome)

    def seen_at(self, uid: str) -> float:
        return self._states[uid].seen_at if uid in self._states else self._now()

    def is_evicting(self, uid: str) -> bool:
        """Whether the pod is past its review, or needs none and is among the next to go at full speed."""
        state, attempt = self._states.get(uid), self._attempts.get(uid)
        return attempt.is_evicting if attempt else state is not None and state.waits_at is self._limits.fast

    # What puts a pod in the queue.

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None:
            if (state := self._states.get(new.uid)) is None:
                state = self._states[new.uid] = PodState.new(new, self._now())
                self._forget_if_untainted(state)
            state.pod, state.is_gone = new, False
            self._queue.add(new.uid)
        elif old is not None and (state := self._states.get(old.uid)):
            state.is_gone = True
            self._turns.end_eviction(old.uid)
            self._queue.add(old.uid)

    def node_changed(self, name: str) -> None:
        self._enqueue(self._states[uid] for uid in self._cache.pods.on(name))

    def node_untracked(self, name: str, pods: list[Pod]) -> None:
        for pod in pods:
            self.pod_changed(pod, None)

    def namespace_changed(self, name: str) -> None:
        self._enqueue(state for state in self._states.values() if state.pod.namespace == name)

    def override_changed(self, pod_uid: str) -> None:
        if pod_uid in self._states:
            self._queue.add(pod_uid)

    def policies_changed(self, changed: RankedPolicies) -> None:
        self._enqueue(state for state in self._states.values() if changed.may_match(state.pod.labels))

    def cluster_changed(self) -> None:
        self._enqueue(self._states.values())

    def resync(self) -> None:
        """Call this once a second. It enqueues the pods whose situation has changed without an event of their own."""
        self._brake.expire()
        # Wake only as many paced nodes as may now go at full speed. Reconciling a whole lost zone takes seconds.
        room, nodes = self._brake.limit() - len(self._brake.fast), set[str]()
        for uid in self._limits.paced_uids():
            if len(nodes) >= room:
                break
            if state := self._states.get(uid):
                nodes.add(state.pod.node)
        for node in sorted(nodes):
            self.node_changed(node)
        # A volume is local while just one node meets its affinity, so another node's labels can change that.
        if self._node_index is not self._cache.node_index:
            self._node_index = self._cache.node_index
            states = self._states.values()
            self._enqueue(s for s in states if s.volumes and any(volume.terms for volume in s.volumes.values()))
        self._limits.drop_idle()
        self._turns.drop_idle()

    def _enqueue(self, states: Iterable[PodState]) -> None:
        for state in states:
            self._forget_if_untainted(state)
            self._queue.add(state.pod.uid)

    def _forget_if_untainted(self, state: PodState) -> None:
        """This cannot wait for the reconcile, by when the node may have been tainted again."""
        if state.pod.node not in self._cache.clocks:
            state.veto, state.is_claimed = None, False
            self._change_key(state, None)

    async def _handle(self, item: str | Limiter) -> None:
        if isinstance(item, str):
            self._process(item)
            return
        for _ in range(_WOKEN_AT_ONCE):
            if not (item.has_room and item.waiting):
                return
            self._process(item.waiting.popitem(last=False)[0])
        self._queue.add(item)

    def _process(self, uid: str) -> None:
        if (state := self._states.get(uid)) is None:
            return
        outcome = self.reconcile(uid)
        self._recorder.record(outcome, previous=state.outcome)
        self.on_outcome(outcome)
        state.outcome = outcome
        if outcome.requeue_at < math.inf:
            self._queue.add_at(uid, outcome.requeue_at)
        else:
            self._queue.forget(uid)
        if state.is_gone and state.task is None:
            del self._states[uid]

    # The reconcile.

    def reconcile(self, uid: str) -> Outcome:
        state, now = self._states[uid], self._now()
        if state.evicted_for:
            return Outcome(Kind.EVICTED, state.pod, state.verdict, state.evicted_for)
        claim_at = state.claim(self._cache, now)
        verdict, key = state.decide(self._cache, now)
        if key != state.key:
            self._change_key(state, key)
        elif key and state.retries.vetoed_digest is None and not verdict.has_same_method(state.verdict):
            state.retries.retry_at, state.retries.conflicts = -math.inf, 0
        state.verdict = verdict
        task_at = math.inf if state.task else self._start_task(state, now)
        return state.to_outcome(now, requeue_at=min(verdict.changes_at, claim_at, task_at))

    def _change_key(self, state: PodState, key: AttemptKey | None) -> None:
        """Cancel the attempt, and with it a review under way or an approval not yet used. End a veto's delay too.

        An attempt that has begun to write runs on, but its guard now withholds each write.
        """
        state.set_key(key)
        if state.task and (attempt := self._attempts.get(state.pod.uid)) and attempt.may_be_cancelled:
            state.task.cancel()

    def _start_task(self, state: PodState, now: float) -> float:
        """Start the pod's next task, or have it wait for a permit. Returns when to reconcile it again."""
        pod = state.pod
        if state.is_gone or pod.is_terminating:
            self._wait_at(state, None, now)
            return math.inf
        wanted = None if self._dry_run else state.missing_conditions(self._cache, now)
        # Two writes come before any attempt. Taking a mark back makes a delete that is still in flight fail. And the
        # last attempt's hold must be on the pod before the next attempt, or a restart could lose a veto.
        writes_first = wanted is not None and (
            conditions.is_marked_by_us(pod) or (state.attempt_hold is not None and now >= state.write_at)
        )
        requeue_at, attempt_at = math.inf, state.next_attempt_at()
        if state.key is None or writes_first or now < attempt_at:
            self._wait_at(state, None, now)
            if state.key and now < attempt_at:
                requeue_at = attempt_at
        elif self._start_attempt(state, state.key, now):
            return math.inf
        elif now < state.retries.resumes_until:
            return state.retries.resumes_until
        elif state.waits_at is self._limits.fast:
            return math.inf  # It is about to be marked, and that write sets all of its conditions.
        elif state.waits_at and state.waits_at.wait_reason and state.hold(now) is None:
            requeue_at = self._give_wait_reason(state, state.waits_at, now)
            wanted = None if self._dry_run else state.missing_conditions(self._cache, now)
        if wanted is None:
            return requeue_at
        if now < state.write_at:
            return min(requeue_at, state.write_at)
        needed = [*self._limits.slow_conditions.limiters_for(pod), self._limits.conditions]
        if full := _first_full(needed):
            full.wait(pod.uid, first=conditions.is_marked_by_us(pod))
        else:
            self._spawn(state, permits := Permits(*needed), self._write_conditions(state, wanted, permits))
        return requeue_at

    def _start_attempt(self, state: PodState, key: AttemptKey, now: float) -> bool:
        """Start it if every limiter that it needs has room. Otherwise the pod waits at the first that is full."""
        verdict, limits = state.verdict, self._limits
        limiter = limits.fast if self._brake.allows_full_speed(state.pod.node) else limits.paced
        own = [self._turns.limiter(key.group)] if key.group else []
        if verdict.step is Step.READ:
            limiter = limits.reads
        else:
            own += limits.slow_evictions.limiters_for(state.pod)
            if limiter is limits.paced and limits.slow_evictions.is_workload_slow(state.pod):
                own.append(limits.slow_paced)
        taken = needed = [*own, limiter]
        if verdict.hook:
            # The permit to evict is taken only after the approval. Otherwise a hook that hangs would hold them all.
            taken, needed = [*own, limits.for_hook(verdict.hook)], [*own, limits.for_review(verdict.hook, limiter)]
        elif verdict.min_ready:
            # Likewise after the count, or pods that `minReady` holds would delay all others each time they are counted.
            taken, needed = [*own, limits.counts], [*own, limits.counts, limiter]
        full = _first_full(needed)
        self._wait_at(state, full, now)
        if full:
            return False
        permits, state.retries.vetoed_digest = Permits(*taken), None
        self._attempts[state.pod.uid] = attempt = Attempt(state, key, permits, self._cache)
        self._spawn(state, permits, self._attempt(state, attempt))
        return True

    def _wait_at(self, state: PodState, limiter: Limiter | None, now: float) -> None:
        pod, hook = state.pod, state.verdict.hook
        if state.waits_at and state.waits_at is not limiter:
            state.waits_at.waiting.pop(pod.uid, None)
        state.waits_at = limiter
        state.waiting_since = min(state.waiting_since, now) if limiter else math.inf
        if limiter:
            # A pod that could bring a dead hook back must not wait behind all the pods that wait for that hook.
            is_needed = hook is not None and (
                rescue.is_needed_by_hook(pod, hook, self._cache.namespace) or rescue.possible_service(pod, hook)
            )
            # Nor must one that is part-way through its three tries, or no pod would go until all had had their first.
            is_retrying = state.hook_failures and state.veto is None and state.verdict.evicts_on_failure
            limiter.wait(pod.uid, first=bool(is_needed or is_retrying or now < state.retries.resumes_until))
            if limiter in self._limits.paced_queues:
                self._recorder.paced(pod.node)

    def _give_wait_reason(self, state: PodState, limiter: Limiter, now: float) -> float:
        """Hold the pod with the limiter's reason, once it has waited for long. Returns when to reconcile it again."""
        waited = now - state.waiting_since
        if waited < _WAIT_REASON_SECONDS:
            return state.waiting_since + _WAIT_REASON_SECONDS
        # If more pods are being evicted than reviewed, the hook is not the bottleneck. A write would only slow them.
        if isinstance(limiter, JointLimiter) and limiter.second.in_use >= limiter.first.in_use:
            return now + waited
        state.attempt_hold = Hold(Reason.WAITING, limiter.wait_reason)
        return math.inf

    def _spawn(self, state: PodState, permits: Permits, work: Coroutine[Any, Any, None]) -> None:
        def finished(_: asyncio.Task[None]) -> None:
            state.task = None
            self._attempts.pop(state.pod.uid, None)
            self._queue.add(state.pod.uid)  # Before the release, so that a resumed attempt gets its permits back.
            permits.release_all()

        state.task = self._tasks.create_task(work)
        state.task.add_done_callback(finished)

    # The tasks.

    async def _attempt(self, state: PodState, attempt: Attempt) -> None:
        def on_volumes(volumes: Volumes) -> None:
            state.volumes, state.volumes_read_at = volumes, self._now()

        def on_answer(answer: Answer) -> None:
            self._recorder.reviewed(attempt.verdict, answer)
            state.note_answer(answer, self._now())

        def on_approved() -> None:
            state.veto = None

        result = await attempt.run(self._reviewer, self._evictor, Findings(on_volumes, on_answer, on_approved))
        if isinstance(result, Approval):
            state.verdict, state.evicted_for = attempt.verdict, (result.reason, result.message)
            state.set_key(None)
            self._process(state.pod.uid)  # At once: behind a long queue, a shutdown could lose the log line.
        elif result:
            if result.is_routine and state.retries.requeues < _QUIET_REQUEUES:
                result = Requeue()
            self._recorder.requeued(result)
            if state.key != attempt.key:
                return
            state.note_requeue(result, self._now())
            state.retries.announced_at = attempt.announced_at
            state.retries.conflicts = attempt.conflicts if attempt.verdict.has_same_method(state.verdict) else 0

    async def _write_conditions(self, state: PodState, wanted: conditions.Conditions, permits: Permits) -> None:
        def on_slow() -> None:
            self._limits.slow_conditions.add(state.pod, permits)
            permits.release(self._limits.conditions)

        try:
            # If the pod is terminating, a delete of ours has landed after all, and its mark must stay.
            pod, _ = await writes.set_conditions(
                self._cache, state.pod, wanted, lambda: not state.pod.is_terminating, on_slow
            )
            if conditions.differ(pod, wanted, self._cache.namespace):
                raise ApiError(0, "the API server did not keep the conditions")
            state.write_failures = 0
        except ApiError as error:
            state.write_failures += 1
            state.write_at = self._now() + backoff(state.write_failures, first=0.05, longest=LONGEST_BACKOFF_SECONDS)
            if state.write_failures == 3:
                self._recorder.cannot_write(state.pod, error)


def _first_full(limiters: Iterable[Limiter]) -> Limiter | None:
    return next((each for each in limiters if not each.has_room), None)

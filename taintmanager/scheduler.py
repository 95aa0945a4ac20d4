"""Gives each pod its next job, one at a time: learn its volumes, attempt its eviction, or update its conditions.

An event, a timer and a free place all do the same thing: they have the pod looked at again from scratch.
"""

import asyncio
import math
from collections.abc import Coroutine, Iterable
from typing import Any

from kubeloop.errors import ApiError
from kubeloop.pacing import backoff
from kubeloop.queue import WorkQueue
from kubeloop.runtime import Options
from taintmanager import conditions, rescue, writer
from taintmanager.brake import Brake
from taintmanager.cases import LONGEST_RETRY_SECONDS, Case, Method, Question
from taintmanager.deadlines import deadlines
from taintmanager.decision import Step
from taintmanager.eviction import Attempt, Evictions
from taintmanager.gates import Gate, Pair, Places
from taintmanager.journal import Journal
from taintmanager.lines import Lines
from taintmanager.metrics import Metrics
from taintmanager.objects import Pod
from taintmanager.review import Reviews
from taintmanager.reviewers import Reviewers
from taintmanager.world import World

_EXCUSE_SECONDS = 5.0
_WOKEN_AT_ONCE = 16


class Scheduler:
    def __init__(
        self, world: World, reviewers: Reviewers, brake: Brake, journal: Journal, metrics: Metrics, options: Options
    ) -> None:
        self._world = world
        self._now = world.api.clock.now
        self._brake = brake
        self._journal = journal
        self._options = options
        self._queue: WorkQueue[Case | Gate] = WorkQueue(world.api.clock)
        self._jobs = asyncio.TaskGroup()
        self.lines = Lines(self._queue.add, paced_rate=world.settings.pod_eviction_rate)
        self.reviews = Reviews(world, reviewers, self.lines, metrics, options)
        self._evictions = Evictions(world, self.reviews, self.lines, brake, journal, options)
        self.cases: dict[str, Case] = {}

    async def run(self) -> None:
        try:
            async with self._jobs:
                await self._queue.run(self._handle, workers=1)
        finally:
            self._queue.clear()

    def put(self, pod: Pod) -> None:
        if (case := self.cases.get(pod.uid)) is None:
            case = self.cases[pod.uid] = Case.found(pod, self._now())
            self._forget_if_untainted(case)
        case.pod = pod
        self._queue.add(case)

    def remove(self, uid: str) -> None:
        if case := self.cases.pop(uid, None):
            case.is_closed = True
            self.lines.leaving.discard(uid)
            self._queue.add(case)

    def look_at(self, cases: Iterable[Case]) -> None:
        for case in cases:
            self._forget_if_untainted(case)
            self._queue.add(case)

    def _forget_if_untainted(self, case: Case) -> None:
        if case.pod.node not in self._world.clocks:
            case.veto, case.is_claimed = None, False
            case.ask(None)

    async def _handle(self, item: Case | Gate) -> None:
        if isinstance(item, Case):
            self._step(item)
            return
        for _ in range(_WOKEN_AT_ONCE):
            if not (item.has_room and item.waiting):
                return
            uid, _ = item.waiting.popitem(last=False)
            if case := self.cases.get(uid):
                self._step(case)
        self._queue.add(item)

    def _step(self, case: Case) -> None:
        now = self._now()
        claim_at = self._claim(case, now)
        before = case.verdict
        case.verdict, question = case.assess(self._world, now)
        if question != case.question:
            case.ask(question)
            if case.job and case.is_interruptible:
                case.job.cancel()
        elif question and case.vetoed_digest is None and Method.of(before) != Method.of(case.verdict):
            case.retry_at, case.conflicts = -math.inf, 0
        self._journal.note(case, now)
        wake_at = min(case.verdict.changes_at, claim_at)
        if case.job is None:
            wake_at = min(wake_at, self._start_next(case, now))
        if wake_at < math.inf:
            self._queue.add_at(case, wake_at)
        else:
            self._queue.forget(case)

    def _claim(self, case: Case, now: float) -> float:
        """Once a toleration runs out, a fenced built-in has tried and given up. Return when that will be."""
        if not self._world.settings.pod_selector or case.is_claimed or not self._world.is_ours(case.pod):
            return math.inf
        facts = case.facts(self._world)
        if facts.clocks is None:
            return math.inf
        found = deadlines(case.pod.tolerations, facts.clocks, facts.bound_at, None)
        at = found[0].at if found else math.inf
        case.is_claimed = at <= now or case.pod.condition(conditions.CLAIMED) is not None
        return math.inf if case.is_claimed else at

    def _start_next(self, case: Case, now: float) -> float:
        """Start a job or join a line, and return when to look again if nothing else happens."""
        pod = case.pod
        if case.is_closed or pod.is_terminating:
            self._wait_at(case, None, now)
            return math.inf
        notes = self._missing_notes(case, now)
        # Taking a mark back voids a delete in flight, and a veto must be on record before it can be lost.
        notes_first = notes is not None and (
            conditions.is_marked_by_us(pod) or (case.outcome is not None and now >= case.note_at)
        )
        wake_at, attempt_at = math.inf, case.next_attempt_at()
        if case.question is None or notes_first or now < attempt_at:
            self._wait_at(case, None, now)
            if case.question and now < attempt_at:
                wake_at = attempt_at
        elif self._start_attempt(case, case.question, now):
            return math.inf
        elif now < case.resumes_until:
            return case.resumes_until
        elif case.gate is self.lines.fast:
            return math.inf  # It is about to be marked, which settles its conditions too.
        elif case.gate and case.gate.excuse and case.hold(now) is None:
            wake_at = self._excuse(case, case.gate, now)
            notes = self._missing_notes(case, now)
        if notes is None:
            return wake_at
        if now < case.note_at:
            return min(wake_at, case.note_at)
        if self.lines.notes.has_room:
            self._start(case, Places(self.lines.notes), self._write_notes(case, notes), interruptible=False)
        else:
            self.lines.notes.join(pod.uid, first=conditions.is_marked_by_us(pod))
        return wake_at

    def _excuse(self, case: Case, gate: Gate, now: float) -> float:
        """Say why the pod waits, once it has for long. Return when to look again."""
        waited = now - case.waiting_since
        if waited < _EXCUSE_SECONDS:
            return case.waiting_since + _EXCUSE_SECONDS
        # While more pods are in the line than at the hook, evictions are the limit. A note would only slow them.
        if isinstance(gate, Pair) and gate.line.taken >= gate.hook.taken:
            return now + waited
        case.outcome = gate.excuse
        self._journal.note(case, now)
        return math.inf

    def _missing_notes(self, case: Case, now: float) -> conditions.Notes | None:
        """The conditions that the pod should have, unless it has just those."""
        if self._options.dry_run or now < case.resumes_until:
            return None
        pod = case.pod
        if case.is_ours(self._world):
            claim = self._world.settings.pod_selector if case.is_claimed else ""
            wanted = conditions.notes(hold=case.hold(now), veto=case.veto, claim=claim)
        elif not pod.writers and pod.node in self._world.clocks:
            return None  # Nothing says who wrote its conditions, and a manager with another selector may need them.
        else:
            wanted = {}
        return wanted if conditions.differ(pod, wanted, self._world.namespace) else None

    def _line_for(self, pod: Pod) -> Gate:
        return self.lines.fast if self._brake.has_place_for(pod.node) else self.lines.paced

    def _start_attempt(self, case: Case, question: Question, now: float) -> bool:
        pod, verdict, lines = case.pod, case.verdict, self.lines
        line = lines.reads if verdict.step is Step.LEARN else self._line_for(pod)
        own, needed = [line], [line]
        if verdict.hook:
            # A reviewed pod takes its place in `line` only once approved, or a hung hook would fill it.
            turn = [lines.for_group(question.group)] if question.group else []
            own, needed = [*turn, lines.for_hook(verdict.hook)], [*turn, lines.for_review(verdict.hook, line)]
        full = next((gate for gate in needed if not gate.has_room), None)
        self._wait_at(case, full, now)
        if full:
            return False
        places = Places(*own)
        attempt = Attempt(case, verdict, question, places, is_resumed=now < case.resumes_until)
        case.vetoed_digest = None
        self._start(case, places, self._attempt(attempt), interruptible=True)
        return True

    def _wait_at(self, case: Case, gate: Gate | None, now: float) -> None:
        uid, hook = case.pod.uid, case.verdict.hook
        if case.gate and case.gate is not gate:
            case.gate.waiting.pop(uid, None)
        case.gate = gate
        case.waiting_since = min(case.waiting_since, now) if gate else math.inf
        if gate:
            # The pods that would bring a dead hook back do not queue behind all those that wait for it.
            is_rescuer = hook is not None and (
                rescue.is_rescuer(case.pod, hook, self._options.namespace) or rescue.possible_service(case.pod, hook)
            )
            # Nor does a pod whose tries are under way, or all would have their first before any had its third.
            is_retrying = case.hook_failures and case.veto is None and Method.of(case.verdict).evicts_on_failure
            gate.join(uid, first=bool(is_rescuer or is_retrying or now < case.resumes_until))
            if gate in self.lines.paced.queues:
                self._journal.paced(case.pod.node)

    def _start(self, case: Case, places: Places, work: Coroutine[Any, Any, None], *, interruptible: bool) -> None:
        def finished(_: asyncio.Task[None]) -> None:
            case.job = None
            self._queue.add(case)  # First, so that an attempt that resumes gets its places back.
            places.give_all_back()

        case.is_interruptible = interruptible
        case.job = self._jobs.create_task(work)
        case.job.add_done_callback(finished)

    async def _attempt(self, attempt: Attempt) -> None:
        case = attempt.case
        is_learning = attempt.verdict.step is Step.LEARN
        setback = await (self.reviews.learn_volumes(case) if is_learning else self._evictions.attempt(attempt))
        if setback and case.question == attempt.question:
            case.suffer(setback, self._now())

    async def _write_notes(self, case: Case, notes: conditions.Notes) -> None:
        try:
            # If a delete has landed after all, its mark stays.
            written = await writer.write_notes(self._world, case.pod, notes, lambda: not case.pod.is_terminating)
            if conditions.differ(written, notes, self._world.namespace):
                raise ApiError(0, "the API server did not keep the conditions")
            case.note_failures = 0
        except ApiError as error:
            case.note_failures += 1
            case.note_at = self._now() + backoff(case.note_failures, first=0.05, longest=LONGEST_RETRY_SECONDS)
            if case.note_failures == 3:
                self._journal.cannot_note(case.pod, error)

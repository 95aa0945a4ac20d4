"""The one path by which a pod is deleted: due, review, look again, mark, delete.

Time passes at every `await`, so each write checks, as it is sent, that everything behind it still stands.
"""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass

from kubeloop.errors import ApiError, Withheld
from kubeloop.runtime import Options
from taintmanager import budgets, conditions, writer
from taintmanager.brake import Brake
from taintmanager.cases import Case, Question, Setback
from taintmanager.decision import Hold, Reason, Verdict
from taintmanager.gates import Places
from taintmanager.groups import Group
from taintmanager.journal import Journal
from taintmanager.lines import Lines
from taintmanager.look import Behind, Look
from taintmanager.review import Approval, Reviews
from taintmanager.world import World

APPROVAL_SECONDS = 10.0
LOOK_SECONDS = 3.0
"""No write is sent on the strength of a read that was sent longer ago than this."""
_WRITERS = 32
_REQUESTS_PER_LOOK = 8
_QUIET_SETBACKS = 3
"""Conflicts and lagging caches are routine, and only worth a word when they persist."""


@dataclass(slots=True)
class Attempt:
    case: Case
    verdict: Verdict
    question: Question | None
    places: Places
    group: Group | None
    """Whose turn it holds."""
    labels: dict[str, str]
    approved_until: float = math.inf
    looked_at: float = -math.inf


class Evictions:
    def __init__(
        self, world: World, reviews: Reviews, lines: Lines, brake: Brake, journal: Journal, options: Options
    ) -> None:
        self._world = world
        self._api = world.api
        self._now = world.api.clock.now
        self._reviews = reviews
        self._lines = lines
        self._brake = brake
        self._journal = journal
        self._dry_run = options.dry_run
        self._look = Look(world)
        # Under a client-side limit, requests queue. Fewer writers keep a look from expiring in that queue.
        is_limited = options.qps > 0
        self._writers = asyncio.Semaphore(max(1, min(_WRITERS, int(options.qps / 4))) if is_limited else _WRITERS)
        self._look_seconds = LOOK_SECONDS + (_REQUESTS_PER_LOOK / options.qps if is_limited else 0)

    async def attempt(self, attempt: Attempt) -> Setback | None:
        """None if the pod was evicted."""
        approval = await self._review(attempt)
        if isinstance(approval, Setback):
            return approval
        case, policy = attempt.case, attempt.verdict.policy
        has_budget = policy is not None and policy.respects_budgets
        if has_budget and self._dry_run and (hold := await budgets.foresee(self._api, case.pod)):
            return Setback(hold)
        try:
            if has_budget and not self._dry_run:
                # Asked before pacing and marking, so that a held pod uses up nothing and stays unmarked.
                attempt.places.take(self._lines.fast)
                options = {"dryRun": ["All"], "preconditions": {"uid": case.pod.uid}}
                await self._evict_by_budget(attempt, options, lambda: self._stands(attempt))
            await self._at_pace(attempt, approval)
        except ApiError as error:
            return await self._setback(case, error)
        return None

    async def _review(self, attempt: Attempt) -> Approval | Setback:
        case, verdict = attempt.case, attempt.verdict
        if (verdict.hook or case.ties is not None) and (setback := await self._reviews.learn_volumes(case)):
            return setback
        if not self._is_due(attempt):
            return Setback()
        if verdict.hook is None:
            return _unreviewed(verdict)
        result = await self._reviews.ask(case, verdict, verdict.hook)
        attempt.approved_until = self._now() + APPROVAL_SECONDS
        attempt.places.give_back(self._lines.for_hook(verdict.hook))
        return result

    async def _at_pace(self, attempt: Attempt, approval: Approval) -> None:
        node, places, lines, brake = attempt.case.pod.node, attempt.places, self._lines, self._brake
        is_fast = brake.has_place_for(node)
        places.take(lines.fast if is_fast else lines.paced)
        places.give_back(lines.paced if is_fast else lines.fast)
        if is_fast:
            brake.take_place(node)
        else:
            self._journal.paced(node)
            if not await brake.take_token(lambda: self._stands(attempt)):
                raise Withheld("the eviction was called off while it waited")
        is_spent = False
        try:
            async with self._writers:
                await self._mark_and_delete(attempt, approval)
            is_spent = True
        except ApiError as error:
            # A delete that went unanswered may have landed.
            is_spent = conditions.is_marked_by_us(attempt.case.pod) and _is_unanswered(error)
            raise
        finally:
            if is_fast:
                brake.leave_place(node, evicted=is_spent)
            elif not is_spent:
                brake.give_token_back()

    async def _mark_and_delete(self, attempt: Attempt, approval: Approval) -> None:
        case = attempt.case

        def guard() -> bool:
            return self._now() - attempt.looked_at < self._look_seconds and self._stands(attempt)

        attempt.looked_at = await self._look.confirm(case.pod)
        if not guard():
            raise Withheld("the eviction was called off")
        case.is_interruptible = False
        self._lines.begin_eviction(case.pod, attempt.group)
        if not self._dry_run:
            try:
                await self._write(attempt, approval, guard)
            finally:
                self._lines.leaving.discard(case.pod.uid)
        case.is_closed = True
        self._journal.evicted(case, attempt.verdict, Hold(*approval))

    async def _write(self, attempt: Attempt, approval: Approval, guard: Callable[[], bool]) -> None:
        case, policy = attempt.case, attempt.verdict.policy
        claim = self._world.settings.pod_selector
        notes = conditions.notes(veto=case.veto, claim=claim, started=Hold(*approval))
        marked = await writer.write_notes(self._world, case.pod, notes, guard)
        self._journal.marked(marked)
        attempt.looked_at = await self._look.confirm(marked)
        # Any later change to the pod voids this, and that includes a new leader taking the mark back.
        options = {"preconditions": {"uid": marked.uid, "resourceVersion": str(marked.version)}}
        if policy and policy.respects_budgets:
            await self._evict_by_budget(attempt, options, guard)
            return
        try:
            await self._api.write("DELETE", marked.path(), options, guard=guard)
        except ApiError as error:
            await writer.reread_if_stale(self._world, marked, error)
            raise

    async def _evict_by_budget(self, attempt: Attempt, options: object, guard: Callable[[], bool]) -> None:
        try:
            await budgets.evict(self._api, attempt.case.pod, options, guard)
        except ApiError as error:
            await writer.reread_if_stale(self._world, attempt.case.pod, error)
            raise

    def _is_due(self, attempt: Attempt) -> bool:
        return attempt.case.assess(self._world, self._now())[1] == attempt.question

    def _stands(self, attempt: Attempt) -> bool:
        """Whether the pod is still due, and any approval is still about the pod and the group as they are."""
        is_as_reviewed = attempt.verdict.hook is None or (
            self._now() < attempt.approved_until
            and attempt.case.pod.labels == attempt.labels
            and (attempt.group is None or self._lines.is_count_true(attempt.group))
        )
        return is_as_reviewed and self._is_due(attempt)

    async def _setback(self, case: Case, error: ApiError) -> Setback:
        if hold := await budgets.refusal(self._api, case.pod, error):
            return Setback(hold)
        if (isinstance(error, Withheld | Behind) or writer.is_stale(error)) and case.setbacks < _QUIET_SETBACKS:
            return Setback()
        self._journal.failed()
        return Setback(Hold(Reason.EVICTION_FAILED, str(error)))


def _is_unanswered(error: ApiError) -> bool:
    return (error.status == 0 or error.status == 504) and not isinstance(error, Withheld | Behind)


def _unreviewed(verdict: Verdict) -> Approval:
    if verdict.policy and verdict.is_past_max_hold:
        return Approval("MaxHoldPassed", f"the maxHold of EvictionPolicy {verdict.policy.name} has passed")
    if verdict.policy and verdict.policy.action == "Evict":
        return Approval("PolicyEvict", f"EvictionPolicy {verdict.policy.name} asks nobody")
    return Approval("Due", "its time is up, and there is no hook to ask")

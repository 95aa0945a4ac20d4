"""The one path by which a pod is deleted: due, review, look again, mark, delete.

Time passes at every `await`, so each write checks, as it is sent, that everything behind it still stands.
"""

import asyncio
import contextlib
import functools
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from kubeloop.errors import ApiError, Withheld
from kubeloop.runtime import Options
from taintmanager import budgets, conditions, deletion, writer
from taintmanager.brake import Brake
from taintmanager.cases import Case, Method, Question, Setback
from taintmanager.decision import Hold, Reason, Verdict
from taintmanager.gates import Places
from taintmanager.journal import Journal
from taintmanager.lines import Lines
from taintmanager.look import Behind
from taintmanager.objects import Pod
from taintmanager.policy.matching import Policy
from taintmanager.review import Approval, Reviews
from taintmanager.world import World

APPROVAL_SECONDS = 10.0
LOOK_SECONDS = 3.0
"""No write is sent on the strength of a read that was sent longer ago than this."""
_WRITERS = 32
_REQUESTS_PER_LOOK = 8
_QUIET_SETBACKS = 3
"""Conflicts and lagging caches are routine, and only worth a word when they persist."""
_CONFLICTS = 3
"""After so many, a pod is removed through the Eviction API instead.

The API server calls a delete webhook between reading the pod and writing it, and starts again if the pod has changed.
So no DELETE, with or without preconditions, can remove a pod that changes faster than its webhook answers. An eviction
calls no delete webhook, so a dry run of the DELETE asks for their consent first.
"""
_ANNOUNCE_SECONDS = 60.0
"""Between two real evictions of a pod whose dry runs are refused."""


@dataclass(slots=True)
class Attempt:
    case: Case
    verdict: Verdict
    question: Question
    places: Places
    is_resumed: bool
    """The last attempt passed its dry run and may have marked the pod, and then its approval expired."""
    has_written: bool = False
    """This one has passed its dry run or marked the pod."""
    eviction_tries: int = 1
    """An eviction that meets a conflict still uses up a budget, so it is repeated only if none covers the pod."""
    approval: Approval | None = None
    """The hook's, once it has given one."""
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
        self._look = reviews.look
        # Under a client-side limit, requests queue. Fewer writers keep a look from expiring in that queue.
        is_limited = options.qps > 0
        self._writers = asyncio.Semaphore(max(1, min(_WRITERS, int(options.qps / 4))) if is_limited else _WRITERS)
        self._look_seconds = LOOK_SECONDS + (_REQUESTS_PER_LOOK / options.qps if is_limited else 0)

    async def attempt(self, attempt: Attempt) -> Setback | None:
        """None if the pod was evicted."""
        approval = await self._review(attempt)
        if isinstance(approval, Setback):
            return approval
        case, has_budget = attempt.case, Method.of(attempt.verdict).respects_budgets
        if has_budget and self._dry_run and (hold := await budgets.foresee(self._api, case.pod)):
            return Setback(hold)
        try:
            if (has_budget or case.conflicts >= _CONFLICTS) and not (self._dry_run or attempt.is_resumed):
                # Asked before pacing and marking, so that a held pod uses up nothing and stays unmarked.
                attempt.places.take(self._lines.fast)
                await (self._ask_budget(attempt) if has_budget else self._ask_delete_webhooks(attempt))
                attempt.has_written = True
            await self._at_pace(attempt, approval)
        except ApiError as error:
            return await self._setback(attempt, error)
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
        if isinstance(result, Approval):
            attempt.approval = result
            latest, question = case.assess(self._world, self._now())
            if question == attempt.question:  # The answer outlasts an edit of the rest of its policy.
                attempt.verdict = latest
        return result

    async def _ask_budget(self, attempt: Attempt) -> None:
        """Raises ApiError if the budget has no room.

        A VM operator's eviction webhook starts a migration, but not for a dry run. So whoever refuses the dry run, a
        real eviction follows once a minute: the usual one after a webhook's refusal, and one that cannot delete after
        a budget's.
        """
        case = attempt.case
        try:
            await self._send_dry_run(attempt, by_eviction=True)
        except ApiError as error:
            if self._now() - case.announced_at < _ANNOUNCE_SECONDS:
                raise
            if error.is_webhook_denial:
                return
            if budgets.is_refusal(error):
                with contextlib.suppress(ApiError):
                    await self._look_again(attempt)
                    case.announced_at = self._now()
                    guard = functools.partial(self._is_due, attempt)
                    await deletion.remove(self._api, case.pod, deletion.NO_VERSION, guard, by_eviction=True)
            raise

    async def _ask_delete_webhooks(self, attempt: Attempt) -> None:
        await self._send_dry_run(attempt, by_eviction=False)
        if not await budgets.is_covered(self._api, attempt.case.pod):
            attempt.eviction_tries = writer.TRIES

    async def _send_dry_run(self, attempt: Attempt, *, by_eviction: bool) -> None:
        def send(pod: Pod) -> Awaitable[None]:
            return deletion.dry_run(self._api, pod, lambda: self._stands(attempt), by_eviction=by_eviction)

        await writer.retry_on_conflict(self._world, attempt.case.pod, send, tries=1)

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
            # Behind other pods' slow marks, the new approval of a pod that is marked already would expire too.
            async with contextlib.nullcontext() if self._is_marked_already(attempt) else self._writers:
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

        await self._look_again(attempt)
        if not guard():
            raise Withheld("the eviction was called off")
        case.is_interruptible = False
        self._lines.begin_eviction(case.pod, attempt.question.group)
        if not self._dry_run:
            try:
                await self._write(attempt, approval, guard)
            finally:
                self._lines.leaving.discard(case.pod.uid)
        case.is_closed = True
        self._journal.evicted(case, attempt.verdict, Hold(approval.reason, approval.message))

    async def _write(self, attempt: Attempt, approval: Approval, guard: Callable[[], bool]) -> None:
        case, marked = attempt.case, attempt.case.pod
        if not self._is_marked_already(attempt):
            claim, started = self._world.settings.pod_selector, Hold(approval.reason, approval.message)
            notes = conditions.notes(veto=case.veto, claim=claim, started=started)
            marked = await writer.write_notes(self._world, case.pod, notes, guard)
            attempt.has_written = True
            self._journal.marked(marked)
            await self._look_again(attempt)
        by_eviction = Method.of(attempt.verdict).respects_budgets or case.conflicts >= _CONFLICTS

        async def send(pod: Pod) -> None:
            def is_right() -> bool:
                return conditions.is_marked_by_us(pod) and guard()

            try:
                await deletion.remove(self._api, pod, pod.version, is_right, by_eviction=by_eviction)
            except ApiError as error:
                if not isinstance(error, Withheld):  # After a delete that was sent, the mark must be taken back.
                    attempt.has_written = False
                    case.conflicts = case.conflicts + 1 if writer.is_conflict(error) else 0
                if error.is_webhook_denial:
                    case.announced_at = self._now()
                raise

        await writer.retry_on_conflict(self._world, marked, send, attempt.eviction_tries if by_eviction else _CONFLICTS)

    def _is_marked_already(self, attempt: Attempt) -> bool:
        return attempt.is_resumed and conditions.is_marked_by_us(attempt.case.pod)

    async def _look_again(self, attempt: Attempt) -> None:
        attempt.looked_at = await self._look.confirm(attempt.case.pod, lambda fresh: self._is_due(attempt, fresh))

    def _is_due(self, attempt: Attempt, policies: Sequence[Policy] | None = None) -> bool:
        verdict, question = attempt.case.assess(self._world, self._now(), policies)
        return question == attempt.question and Method.of(verdict) == Method.of(attempt.verdict)

    def _stands(self, attempt: Attempt) -> bool:
        """Whether the pod is still due, and any approval is still about the pod and the group as they are."""
        group, approval = attempt.question.group, attempt.approval
        is_as_reviewed = attempt.verdict.hook is None or (
            approval is not None
            and self._now() < attempt.approved_until
            and attempt.case.pod.labels == approval.labels
            and (group is None or self._lines.is_count_true(group))
            and all(map(self._world.is_node_ready, approval.member_nodes))
        )
        return is_as_reviewed and self._is_due(attempt)

    async def _setback(self, attempt: Attempt, error: ApiError) -> Setback:
        case = attempt.case
        if isinstance(error, Withheld) and attempt.has_written and self._now() >= attempt.approved_until:
            return Setback(retry_seconds=0, resumes=True)
        if hold := await budgets.refusal(self._api, case.pod, error):
            if not Method.of(attempt.verdict).respects_budgets:
                cause = "it changes too often for a delete to land, so it needs the Eviction API"
                hold = hold._replace(message=f"{cause}: {hold.message}")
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

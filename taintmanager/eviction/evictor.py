"""The one path by which a pod is deleted: brake, live check, mark, recount, live check, delete.

Anything can change at an `await`. So each write has a guard, which checks as it is sent that the pod may still go.
"""

import asyncio
import contextlib
import functools
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

from kubeloop.errors import ApiError, Withheld
from kubeloop.limiter import Permits, SemaphorePermit
from kubeloop.runtime import Options
from taintmanager.cache import Cache
from taintmanager.eviction import budgets, writes
from taintmanager.eviction.approval import Approval
from taintmanager.eviction.brake import Brake
from taintmanager.eviction.limits import Limits
from taintmanager.eviction.livecheck import LiveCheck, StaleCache
from taintmanager.objects import Pod
from taintmanager.outcomes import Requeue
from taintmanager.policy.matching import Policy, RankedPolicies
from taintmanager.review.groups import Group, Turns
from taintmanager.rules import conditions
from taintmanager.rules.holds import Hold, Reason

LIVE_CHECK_SECONDS = 3.0
"""No mark or delete is sent if the reads of its live check were sent longer ago than this."""
_REQUESTS_PER_CHECK = 10
_WRITERS = 32
_CONFLICTS = 3
"""After this many conflicts in a row, a pod is removed through the Eviction API and not by DELETE.

The API server calls a delete webhook between reading the pod and writing it, and starts again if the pod has changed.
So no DELETE, with or without preconditions, can remove a pod that changes faster than its webhook answers. An eviction
calls no delete webhook, so a dry run of the DELETE asks for their consent first.
"""
_ANNOUNCE_SECONDS = 60.0
_WEBHOOK_TOKEN = re.compile(r"(?<=/evictions/)[-\w.~]+")
"""When the API server cannot reach our drain webhook, its error quotes the whole URL."""


class _QuorumLost(Withheld):
    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.message)
        self.hold = hold


@dataclass(slots=True, kw_only=True)
class Eviction:
    """One try at deleting one approved pod. An Attempt makes it, and from then on only the Evictor changes it."""

    pod: Callable[[], Pod]
    """Returns the newest version that is known."""
    is_due: Callable[[RankedPolicies | None], bool]
    """Whether the pod's attempt key and method are still the same: under the cached policies, or under those given."""
    approval: Approval
    group: Group | None
    recount: Callable[[Pod, bool], Awaitable[Hold | None]]
    """Counts the group again once the pod is marked, just now or earlier. A member may have failed or be reserved."""
    policy: Policy | None
    respects_budgets: bool
    veto: str | None
    """A veto that `maxHold`, a new policy or an approval on a cached count has passed. It stays on the pod."""
    permits: Permits
    is_resumed: bool
    """The last attempt passed its dry run and may have marked the pod, and then its approval expired."""
    conflicts: int
    """How many deletes in a row, over all attempts, have found the pod changed."""
    announced_at: float
    """When eviction webhooks last saw a real eviction of this pod that was then refused."""

    is_paced: bool = False
    is_committed: bool = False
    """It has begun to mark or delete, so it must not be cancelled: it has to learn whether the write landed."""
    has_written: bool = False
    """It has passed its dry run or marked the pod, and has sent no delete since."""
    eviction_tries: int = 1
    """An eviction that meets a conflict still uses up a disruption budget, so it is repeated only if there is none."""
    checked_at: float = -math.inf
    writer: SemaphorePermit | None = None
    """Its place among the `_WRITERS`."""

    @property
    def by_eviction(self) -> bool:
        """Whether to use the Eviction API in place of DELETE."""
        return self.respects_budgets or self.conflicts >= _CONFLICTS

    @property
    def is_marked_already(self) -> bool:
        return self.is_resumed and conditions.is_marked_by_us(self.pod())


class Evictor:
    def __init__(
        self,
        cache: Cache,
        live_check: LiveCheck,
        limits: Limits,
        turns: Turns,
        brake: Brake,
        options: Options,
        *,
        on_paced: Callable[[str], None],
        on_marked: Callable[[Pod, str], None],
    ) -> None:
        self._cache = cache
        self._api = cache.api
        self._now = cache.clock.now
        self._live_check = live_check
        self.limits, self.turns, self.brake = limits, turns, brake
        self._dry_run = options.dry_run
        self._on_paced, self._on_marked = on_paced, on_marked
        # Under --kube-api-qps requests queue up. Fewer writers and more time keep a live check from expiring there.
        is_limited = options.qps > 0
        self._writers = asyncio.Semaphore(max(1, min(_WRITERS, int(options.qps / 4))) if is_limited else _WRITERS)
        self._check_seconds = LIVE_CHECK_SECONDS + (_REQUESTS_PER_CHECK / options.qps if is_limited else 0)

    async def evict(self, eviction: Eviction) -> Requeue | None:
        """None if the pod was deleted, or would have been but for `--dry-run`."""
        if eviction.respects_budgets and self._dry_run and (hold := await budgets.foresee(self._api, eviction.pod())):
            return Requeue(hold)
        try:
            if eviction.by_eviction and not (self._dry_run or eviction.is_resumed):
                # Asking first means that a pod that is refused is never marked, and takes nothing from the brake.
                eviction.permits.take(self.limits.fast)
                await (self._ask_budget(eviction) if eviction.respects_budgets else self._ask_delete_webhooks(eviction))
                eviction.has_written = True
            async with self._past_brake(eviction), self._as_writer(eviction):
                await self._mark_and_delete(eviction)
        except ApiError as error:
            return await self._requeue_after(eviction, error)
        return None

    def _may_go(self, eviction: Eviction) -> bool:
        """Whether the pod is still due, and the hook's approval is still about the pod and its group as they are."""
        approval, group = eviction.approval, eviction.group
        is_as_reviewed = approval.labels is None or (
            self._now() < approval.expires_at
            and eviction.pod().labels == approval.labels
            and (group is None or self.turns.is_count_true(group))
            and approval.member_nodes <= self._cache.ready_nodes
        )
        return is_as_reviewed and eviction.is_due(None)

    @contextlib.asynccontextmanager
    async def _past_brake(self, eviction: Eviction) -> AsyncIterator[None]:
        """Wait until the brake allows the eviction. If the block then deletes nothing, the brake does not count it."""
        node, limits, brake = eviction.pod().node, self.limits, self.brake
        is_fast = brake.allows_full_speed(node)
        eviction.permits.take(limits.fast if is_fast else limits.paced)
        eviction.permits.release(limits.paced if is_fast else limits.fast)
        if is_fast:
            brake.begin_fast(node)
        else:
            eviction.is_paced = True
            self._on_paced(node)
            if not await brake.take_token(lambda: self._may_go(eviction)):
                raise Withheld("the eviction was called off while it waited")
        counts = False
        try:
            yield
            counts = True
        except ApiError as error:
            # A delete that went unanswered may have landed.
            counts = conditions.is_marked_by_us(eviction.pod()) and _is_unanswered(error)
            # Tokens that were held while the cache caught up would all come back at once, and allow a burst.
            counts |= not is_fast and isinstance(error, StaleCache)
            raise
        finally:
            if is_fast:
                brake.end_fast(node, evicted=counts)
            elif not counts:
                brake.return_token()

    @contextlib.asynccontextmanager
    async def _as_writer(self, eviction: Eviction) -> AsyncIterator[None]:
        """A resumed eviction does not wait. Behind other pods' slow marks, its new approval would expire too."""
        if eviction.is_marked_already:
            yield
            return
        async with SemaphorePermit(self._writers) as eviction.writer:
            if self.limits.slow_evictions.has_turned_slow(eviction.pod(), eviction.permits):
                raise Withheld("writes to pods like it are slow, so other pods go first")
            yield

    def _on_slow(self, eviction: Eviction) -> writes.OnSlow:
        """When a write of this eviction is slow, it makes room for those of other workloads."""

        def make_room() -> None:
            self.limits.slow_evictions.add(eviction.pod(), eviction.permits)
            eviction.permits.release(self.limits.fast)
            if eviction.is_paced:
                eviction.permits.take(self.limits.slow_paced)
            if eviction.writer:
                eviction.writer.release()

        return make_room

    async def _mark_and_delete(self, eviction: Eviction) -> None:
        def guard() -> bool:
            return self._now() - eviction.checked_at < self._check_seconds and self._may_go(eviction)

        await self._check_live(eviction)
        if not guard():
            raise Withheld("the eviction was called off")
        eviction.is_committed, pod = True, eviction.pod()
        self.turns.begin_eviction(pod, eviction.group)
        if self._dry_run:
            return  # Without `end_eviction`, so that its group goes on counting the pod as gone.
        try:
            is_just_marked = False
            if not eviction.is_marked_already:
                pod, is_just_marked = await self._mark(eviction, guard)
            if hold := await eviction.recount(pod, is_just_marked):
                raise _QuorumLost(hold)
            await self._check_live(eviction)  # An admission webhook can make the mark slow.
            await self._delete(eviction, pod, guard)
        finally:
            self.turns.end_eviction(pod.uid)

    async def _mark(self, eviction: Eviction, guard: writes.Guard) -> tuple[Pod, bool]:
        """Returns the marked pod, and whether this write changed it. An earlier leader's mark may have landed late."""
        started = eviction.approval.reason, eviction.approval.message
        wanted = conditions.wanted(veto=eviction.veto, claim=self._cache.settings.pod_selector, started=started)
        marked, is_changed = await writes.set_conditions(
            self._cache, eviction.pod(), wanted, guard, self._on_slow(eviction)
        )
        eviction.has_written = True
        self._on_marked(marked, eviction.approval.explain(eviction.policy))
        return marked, is_changed

    async def _delete(self, eviction: Eviction, marked: Pod, guard: writes.Guard) -> None:
        by_eviction, on_slow = eviction.by_eviction, self._on_slow(eviction)

        async def send(pod: Pod) -> None:
            def is_right() -> bool:
                return conditions.is_marked_by_us(pod) and guard()

            try:
                await writes.delete(self._api, pod, pod.version, is_right, on_slow, by_eviction=by_eviction)
            except ApiError as error:
                if not isinstance(error, Withheld):  # It was sent, so the mark must be taken back and not resumed.
                    eviction.has_written = False
                    eviction.conflicts = eviction.conflicts + 1 if writes.is_conflict(error) else 0
                if error.is_webhook_denial:
                    eviction.announced_at = self._now()
                raise

        tries = eviction.eviction_tries if by_eviction else _CONFLICTS
        await writes.retry_on_conflict(self._cache, marked, send, tries)

    async def _check_live(self, eviction: Eviction) -> None:
        is_paced = eviction.is_paced and not eviction.is_committed
        eviction.checked_at = await self._live_check.confirm(eviction.pod(), eviction.is_due, is_paced=is_paced)

    async def _ask_budget(self, eviction: Eviction) -> None:
        """Send a dry run to the Eviction API. Raises ApiError if the pod's disruption budget has no room.

        A VM operator's eviction webhook starts a migration, but not for a dry run. So after a refused dry run, a real
        eviction is sent once a minute. If a webhook refused, that is the usual one. If the budget did, it is one that
        names an impossible version, so that it cannot delete the unmarked pod should the budget open meanwhile.
        """
        try:
            await self._send_dry_run(eviction, by_eviction=True)
        except ApiError as error:
            if self._now() - eviction.announced_at < _ANNOUNCE_SECONDS:
                raise
            if error.is_webhook_denial:
                return
            if budgets.is_refusal(error):
                with contextlib.suppress(ApiError):
                    await self._check_live(eviction)
                    eviction.announced_at = self._now()
                    guard, on_slow = functools.partial(eviction.is_due, None), self._on_slow(eviction)
                    await writes.delete(self._api, eviction.pod(), writes.NO_VERSION, guard, on_slow, by_eviction=True)
            raise

    async def _ask_delete_webhooks(self, eviction: Eviction) -> None:
        """For a pod that has had too many conflicts; see `_CONFLICTS`."""
        await self._send_dry_run(eviction, by_eviction=False)
        if not await budgets.is_covered(self._api, eviction.pod()):
            eviction.eviction_tries = writes.TRIES

    async def _send_dry_run(self, eviction: Eviction, *, by_eviction: bool) -> None:
        def send(pod: Pod) -> Awaitable[None]:
            guard = functools.partial(self._may_go, eviction)
            return writes.delete_dry_run(self._api, pod, guard, self._on_slow(eviction), by_eviction=by_eviction)

        await writes.retry_on_conflict(self._cache, eviction.pod(), send, tries=1)

    async def _requeue_after(self, eviction: Eviction, error: ApiError) -> Requeue:
        if isinstance(error, _QuorumLost):
            return Requeue(error.hold)
        if isinstance(error, Withheld) and eviction.has_written and self._now() >= eviction.approval.expires_at:
            return Requeue(after_seconds=0, resumes=True)
        if hold := await budgets.refusal(self._api, eviction.pod(), error):
            if not eviction.respects_budgets:
                cause = "it changes too often for a delete to land, so it needs the Eviction API"
                hold = hold._replace(message=f"{cause}: {hold.message}")
            return Requeue(hold)
        is_routine = isinstance(error, Withheld | StaleCache) or writes.is_stale(error)
        return Requeue(Hold(Reason.EVICTION_FAILED, _WEBHOOK_TOKEN.sub("TOKEN", str(error))), is_routine=is_routine)


def _is_unanswered(error: ApiError) -> bool:
    return (error.status == 0 or error.status == 504) and not isinstance(error, Withheld | StaleCache)

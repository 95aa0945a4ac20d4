"""Answers one request to evict a pod. Every replica does this, and they share nothing but the pods' conditions.

The steps are those of a taint's eviction: decide, count the group, ask the hook, write on the pod, count again, and
check that the cache was current. Of two members that go at once, at least one therefore sees the other's write.
"""

import asyncio
import contextlib
import math
from typing import NamedTuple

from kubeloop.errors import ApiError
from kubeloop.pacing import retry_forever
from kubeloop.permissions import who_am_i
from kubeloop.text import plain
from kubeloop.wire import resource_path
from taintmanager.cache import Cache
from taintmanager.drains.admission import Drain
from taintmanager.drains.approver import Approver
from taintmanager.drains.writes import DrainWriter
from taintmanager.eviction.approval import Approval
from taintmanager.eviction.livecheck import LiveCheck, StaleCache
from taintmanager.objects import Pod
from taintmanager.policy import lost
from taintmanager.policy.matching import RankedPolicies, Unknown
from taintmanager.review.clients import HookClients
from taintmanager.review.reservations import reservation_of
from taintmanager.review.volumes import read_affinities
from taintmanager.rules.conditions import RESERVED
from taintmanager.rules.decision import Step, Verdict
from taintmanager.rules.drains import decide_drain
from taintmanager.rules.holds import Hold, Reason
from taintmanager.rules.volumes import Volumes
from taintmanager.telemetry.drains import DrainRecorder

_MOST_AT_ONCE = 256
"""kubectl drain sends a request for each of a node's pods at once."""
_PRUNE_SECONDS = 60.0
_BUSY = Hold(Reason.WAITING, "taint-manager is starting, stopping, or busy with other drains")
_LATE = Hold(Reason.WAITING, "its hook or the API server did not answer within the webhook's timeout")
_CHANGED = Hold(Reason.WAITING, "something that the decision rested on has just changed")
_UNUSED = Hold(Reason.WAITING, "an eviction was admitted and has not happened, so other members go first")
_NO_NAMESPACE = Hold(Reason.FACTS_UNREADABLE, "its policy depends on its namespace, which is not read yet")


class _Decided(NamedTuple):
    pod: Pod
    volumes: Volumes | None
    verdict: Verdict | None


class Admitter:
    def __init__(self, cache: Cache, clients: HookClients, recorder: DrainRecorder, *, dry_run: bool) -> None:
        self._cache = cache
        self._api = cache.api
        self._now = cache.clock.now
        self._clients = clients
        self._recorder = recorder
        self._dry_run = dry_run
        self._approver = Approver(cache, clients, recorder, dry_run=False)
        self._dry_approver = Approver(cache, clients, recorder, dry_run=True)
        self._live_check = LiveCheck(cache, self._approver.reviewer.live_nodes.reads)
        self._writer = DrainWriter(cache.api, cache.namespace)
        self._own_user: str | None = None
        self._tasks = asyncio.TaskGroup()
        self._running = 0
        self.is_ready = asyncio.Event()

    async def run(self) -> None:
        await self._cache.wait_loaded()
        await retry_forever(self._recorder.cannot_start)(self._start)
        async with self._tasks:
            self.is_ready.set()
            try:
                while True:
                    await asyncio.sleep(_PRUNE_SECONDS)
                    self._approver.forget_old_tries()
                    self._dry_approver.forget_old_tries()
                    await self._clients.keep_only(self._cache.hooks())  # On a standby, nothing else does this.
            finally:
                self.is_ready.clear()

    async def admit(self, drain: Drain, deadline: float) -> Hold | None:
        """Why the eviction is refused, or None to admit it. Returns by `deadline`."""
        started = self._now()
        hold: Hold | None = _BUSY
        # Ours always name the pod's UID. kubectl never does, so it is judged even if it has our credentials.
        if drain.user == self._own_user and drain.pod_uid:
            hold = None
        elif self.is_ready.is_set() and self._running < _MOST_AT_ONCE:
            # The task goes on after the deadline, since it may have a reservation to withdraw.
            self._running += 1
            task = self._tasks.create_task(self._judge(drain, deadline))
            await asyncio.wait([task], timeout=deadline - started)
            if not task.cancelled():
                hold = task.result() if task.done() else _LATE
        self._recorder.answered(f"{drain.namespace}/{drain.name}", drain.user, hold, self._now() - started)
        return None if self._dry_run else hold

    async def _start(self) -> None:
        """Learn which policies are lost, which only a leader would otherwise read, and our own user name."""
        # A dry run may lack the permission, and it evicts nothing.
        with contextlib.suppress(ApiError) if self._dry_run else contextlib.nullcontext():
            await self._cache.policy_informer.adopt(await lost.read_records(self._api, self._cache.namespace))
        if not self._dry_run:
            self._own_user = await who_am_i(self._api)

    async def _judge(self, drain: Drain, deadline: float) -> Hold | None:
        try:
            pod = await self._writer.read(resource_path("pods", drain.name, namespace=drain.namespace))
            if pod is None or drain.pod_uid not in ("", pod.uid):
                return None  # The API server will refuse it.
            decided = self._decide(pod, None)
            if decided.verdict and decided.verdict.unknown is Unknown.VOLUMES:
                decided = self._decide(pod, await read_affinities(self._api, pod))
            if decided.verdict is None:
                return await self._confirm(decided)
            if drain.is_dry_run or self._dry_run:
                result = await self._approve(self._dry_approver, decided, deadline)
                return result if isinstance(result, Hold) else await self._confirm(decided)
            result = await self._approve(self._approver, decided, deadline)
            if isinstance(result, Approval):
                if (hold := await self._reserve(drain, decided, result, deadline)) is None:
                    return None
                self._recorder.called_off(drain.id, pod, decided.verdict.policy, hold)
                result = hold
            self._recorder.refused(pod, decided.verdict, result)
            return result
        except ApiError as error:
            return _refusal_for(error)
        finally:
            self._running -= 1

    async def _approve(self, approver: Approver, decided: _Decided, deadline: float) -> Approval | Hold:
        pod, volumes, verdict = decided
        assert verdict
        if verdict.step is not Step.EVICT:
            return verdict.hold or _NO_NAMESPACE
        reservation = reservation_of(pod, self._cache.clock)
        if reservation.admits_until <= self._now() < reservation.renewable_at and not self._starts_anew(pod, verdict):
            return _UNUSED
        if verdict.hook is None:
            self._live_check.read_ahead(pod)
        return await approver.approve(pod, verdict, volumes, deadline)

    def _starts_anew(self, pod: Pod, verdict: Verdict) -> bool:
        """An Approve need not wait for an earlier reservation. Those made under it lapse and pause as any other."""
        made_at = reservation_of(pod, self._cache.clock).made_at
        return verdict.override is not None and verdict.override.since > made_at + 0.5

    def _decide(self, pod: Pod, volumes: Volumes | None, policies: RankedPolicies | None = None) -> _Decided:
        facts = self._cache.facts(pod, -math.inf, volumes, policies)
        return _Decided(pod, volumes, decide_drain(facts, self._now()) if self._cache.is_ours(pod) else None)

    async def _confirm(self, decided: _Decided) -> Hold | None:
        """The live check. Raises ApiError."""
        pod, volumes, verdict = decided

        def is_same(policies: RankedPolicies | None = None) -> bool:
            return _gist(self._decide(pod, volumes, policies).verdict) == _gist(verdict)

        await self._live_check.confirm(pod, is_same, is_paced=False, reads_node=verdict is not None)
        return None if is_same() else _CHANGED

    async def _reserve(self, drain: Drain, decided: _Decided, approval: Approval, deadline: float) -> Hold | None:
        """Reserve, count again, make the live check, and withdraw if either refuses."""
        pod, _, verdict = decided
        assert verdict and verdict.policy
        if self._now() >= deadline:
            return _LATE
        shared = pod.condition(RESERVED) if self._now() < reservation_of(pod, self._cache.clock).lapses_at else None
        by = f"{plain(verdict.policy.name, 60)} admitted request {plain(drain.id, 36)} of {plain(drain.user, 80)}"
        since = shared.last_transition_time if shared and not self._starts_anew(pod, verdict) else None
        message, reserved = f"EvictionPolicy {by}: {approval.message}", None
        self._live_check.read_ahead(pod)
        try:
            reserved = await self._writer.reserve(pod, approval, message, since=since)
            hold = await self._approver.reviewer.recount(self._cache, reserved, verdict, approval.told)
            hold = hold or await self._confirm(decided)
        except ApiError as error:
            hold = _refusal_for(error)
        if hold is None and self._now() >= min(deadline, approval.expires_at):
            hold = _LATE
        # A shared reservation stays, since the request that made it may have been admitted.
        if hold and reserved and not shared:
            with contextlib.suppress(ApiError):
                await self._writer.withdraw(reserved)
        return hold


def _gist(verdict: Verdict | None) -> object:
    """Without the override's times, which move a little as the clock is calibrated."""
    return verdict and (verdict._replace(override=None), verdict.override and verdict.override.message)


def _refusal_for(error: ApiError) -> Hold:
    is_change = error.status == 409 or isinstance(error, StaleCache)
    return _CHANGED if is_change else Hold(Reason.FACTS_UNREADABLE, str(error))

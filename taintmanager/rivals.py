"""Notices the built-in evictor at work on our pods: an alarm, except in a dry run, where it is the yardstick."""

import asyncio
from collections import OrderedDict

import msgspec

from kubeloop.clock import parse_timestamp
from kubeloop.durations import format_duration
from kubeloop.logs import Log
from kubeloop.parsing import Parser
from kubeloop.runtime import Runtime
from taintmanager import budgets, conditions
from taintmanager.cases import Case, Setback
from taintmanager.decision import Step
from taintmanager.journal import Journal
from taintmanager.metrics import Metrics
from taintmanager.objects import DISRUPTION_TARGET, Pod, parse_pod
from taintmanager.policy.matching import Unknown
from taintmanager.scheduler import Scheduler
from taintmanager.world import World

log = Log(__name__)

_REMEMBERED = 10_000
_COMPARERS = 8
_SAME_MOMENT_SECONDS = 2.0
_BUILTIN_LAG_SECONDS = 10.0


class Rivals:
    def __init__(
        self, runtime: Runtime, world: World, scheduler: Scheduler, journal: Journal, metrics: Metrics
    ) -> None:
        self._runtime = runtime
        self._now = runtime.clock.now
        self._world = world
        self._scheduler = scheduler
        self._journal = journal
        self._metrics = metrics
        self._parse = Parser(parse_pod, "pods")
        self._seen: OrderedDict[str, None] = OrderedDict()
        self._to_compare: asyncio.Queue[Case] = asyncio.Queue()
        self.deletions = 0
        self.last_pod = ""
        self.last_at: float | None = None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_COMPARERS):
                tasks.create_task(self._compare_all())

    def saw_event(self, raw: msgspec.Raw) -> None:
        if pod := self._parse(raw):
            self.saw_deleted(pod)

    def saw_deleted(self, pod: Pod) -> None:
        if pod.uid in self._seen or not self._is_rivals_work(pod):
            return
        self._seen[pod.uid] = None
        if len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        if self._runtime.options.dry_run:
            if self._journal.pretended_at.pop(pod.uid, None) is None:
                known = self._scheduler.cases.get(pod.uid)
                alive = msgspec.structs.replace(pod, deletion_timestamp=None)
                self._to_compare.put_nowait(Case(alive, known.seen_at if known else self._now()))
            return
        self.deletions += 1
        self.last_pod, self.last_at = pod.full_name, round(self._runtime.clock.wall())
        self._metrics.rival_deletions.inc()
        cure = "add -taint-eviction-controller to kube-controller-manager's --controllers, or install manifests/managed"
        log.error(
            "the built-in evictor deleted a pod that is ours to decide", pod=pod.full_name, node=pod.node, cure=cure
        )
        message = f"The built-in evictor deleted this pod without asking taint-manager. To stop it, {cure}"
        self._runtime.events.record(pod.reference, "Warning", "RivalEviction", message)

    def check_survivors(self) -> None:
        """Report the pods that a dry run would have evicted some time ago, and that are still there."""
        pretended_at = self._journal.pretended_at
        for uid, at in list(pretended_at.items()):
            case = self._scheduler.cases.get(uid)
            if case is None:
                del pretended_at[uid]
            elif self._now() - at >= _BUILTIN_LAG_SECONDS and not case.pod.is_terminating:
                pretended_at[uid] = float("inf")
                self._differ("would_evict", "would have evicted a pod that is still there", case.pod, None)

    def _is_rivals_work(self, pod: Pod) -> bool:
        target = pod.condition(DISRUPTION_TARGET)
        if target is None or not conditions.has_mark(pod) or conditions.is_marked_by_us(pod):
            return False
        # A pod on a dead node can stay Terminating since long before the switch-over.
        started = self._runtime.clock.to_wall(self._world.started_at)
        is_recent = parse_timestamp(target.last_transition_time) + 1 >= started if target.last_transition_time else True
        return is_recent and self._world.is_ours(pod)

    async def _compare_all(self) -> None:
        while True:
            case = await self._to_compare.get()
            if why := await self._why_keep(case):
                self._differ("would_keep", "would have kept a pod that the built-in deleted", case.pod, why)

    async def _why_keep(self, case: Case) -> str | None:
        reviews, deleted_at = self._scheduler.reviews, self._now()
        if case.pod.node not in self._world.clocks:
            await asyncio.sleep(_SAME_MOMENT_SECONDS / 4)  # The pod's event can overtake its node's.
        moment = deleted_at + _SAME_MOMENT_SECONDS
        verdict, _ = case.assess(self._world, moment)
        if verdict.unknown is Unknown.VOLUMES or verdict.hook:
            if (setback := await reviews.learn_volumes(case)) and setback.hold:
                return setback.hold.message
            verdict, _ = case.assess(self._world, moment)
        if verdict.step is Step.WAIT and verdict.deadline:
            return f"it had {format_duration(round(verdict.deadline.at - deleted_at))} left"
        if verdict.step is not Step.EVICT:
            return verdict.hold.message if verdict.hold else "nothing on its node makes it due"
        result = await reviews.ask(case, verdict, verdict.hook) if verdict.hook else None
        hold = result.hold if isinstance(result, Setback) else None
        if hold is None and verdict.policy and verdict.policy.respects_budgets:
            hold = await budgets.foresee(self._world.api, case.pod)
        return f"{hold.reason}: {hold.message}" if hold else None

    def _differ(self, kind: str, what: str, pod: Pod, why: str | None) -> None:
        self._metrics.differences.labels(kind).inc()
        log.warning(f"dry run differs: {what}", pod=pod.full_name, node=pod.node, detail=why)

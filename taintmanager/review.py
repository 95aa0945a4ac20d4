"""Puts one due pod to its hook, and turns what comes back into an approval or a setback."""

import asyncio
from typing import NamedTuple

import hooks
from hooks.errors import NotReached
from kubeloop.errors import ApiError
from kubeloop.pacing import backoff
from kubeloop.runtime import Options
from kubeloop.wire import resource_path
from taintmanager import rescue
from taintmanager.cases import LONGEST_RETRY_SECONDS, Case, Method, Setback
from taintmanager.decision import Hold, Reason, Verdict, unusable
from taintmanager.groups import Counts, Group, group_of, read_counts
from taintmanager.lines import Lines
from taintmanager.look import Look
from taintmanager.metrics import Metrics
from taintmanager.objects import Pod
from taintmanager.questions import build_review
from taintmanager.reviewers import Hook, Reviewers, Unusable
from taintmanager.settings import HookSpec
from taintmanager.volumes import read_ties
from taintmanager.world import World

_VOLUMES_SECONDS = 10.0
_CONCURRENT_COUNTS = 4


class Approval(NamedTuple):
    """Leave to evict, and the grounds for it."""

    reason: str
    message: str
    labels: dict[str, str] | None = None
    """The pod's, as the hook saw them. The approval stands only while they are the same."""
    member_nodes: frozenset[str] = frozenset()
    """The approval stands only while these are Ready, since the hook counted on the members there."""


class Reviews:
    def __init__(self, world: World, reviewers: Reviewers, lines: Lines, metrics: Metrics, options: Options) -> None:
        self._world = world
        self._api = world.api
        self._now = world.api.clock.now
        self._reviewers = reviewers
        self._lines = lines
        self._metrics = metrics
        self._options = options
        self._counting = asyncio.Semaphore(_CONCURRENT_COUNTS)
        self.look = Look(world)

    async def learn_volumes(self, case: Case) -> Setback | None:
        if self._now() - case.volumes_read_at < _VOLUMES_SECONDS:
            return None
        try:
            case.ties = await read_ties(self._api, case.pod)
        except ApiError as error:
            return Setback(Hold(Reason.FACTS_UNREADABLE, f"its volumes cannot be read: {error}"))
        case.volumes_read_at = self._now()
        return None

    async def ask(self, case: Case, verdict: Verdict, spec: HookSpec) -> Approval | Setback:
        """The case's volumes must be known."""
        try:
            hook = await self._reviewers[spec].hook()
        except Unusable as error:
            if verdict.policy and verdict.policy.hook:
                return Setback(unusable(verdict.policy, str(error)))
            return Setback(Hold(Reason.HOOK_FAILED, f"the hook cannot be asked: {error}"))
        try:
            group = await self._count(case.pod, verdict)
        except ApiError as error:
            return Setback(Hold(Reason.FACTS_UNREADABLE, f"its group cannot be counted: {error}"))
        reviewed = case.pod
        if (review := self._build(case, verdict, group)) is None:
            return Setback()
        answer = await self._call(case, hook, spec, review, verdict)
        if isinstance(answer, hooks.HookError):
            return await self._after_failure(case, verdict, spec, answer)
        case.hook_failures = 0
        if answer.decision == "approve":
            case.veto = None
            nodes = group[1].nodes if group else frozenset()
            return Approval("Approved", answer.reason or "the hook approved", reviewed.labels, nodes)
        reason = answer.reason or "the hook gave no reason"
        case.note_veto(reason, reviewed, self._now())
        return Setback(Hold(Reason.VETOED, reason), answer.retry_after)

    async def _count(self, pod: Pod, verdict: Verdict) -> tuple[Group, Counts] | None:
        if (group := group_of(pod, verdict.policy)) is None:
            return None
        async with self._counting:
            leaving = self._lines.begin_count(group)
            return group, await read_counts(self._api, group, pod, leaving, self.look.is_node_ready)

    def _build(self, case: Case, verdict: Verdict, group: tuple[Group, Counts] | None) -> hooks.Review | None:
        world, pod = self._world, case.pod
        if (clocks := world.clocks.get(pod.node)) is None:
            return None
        return build_review(
            pod,
            world.nodes.items[pod.node],
            clocks,
            due_at=verdict.deadline.at if verdict.deadline else self._now(),
            ties=case.ties or {},
            local_volumes=world.node_index.local_volumes(case.ties or {}),
            group=group,
            cluster=hooks.Cluster(nodes=len(world.nodes.items), not_ready_nodes=world.not_ready_nodes),
            dry_run=self._options.dry_run,
            to_wall=self._api.clock.to_wall,
        )

    async def _call(
        self, case: Case, hook: Hook, spec: HookSpec, review: hooks.Review, verdict: Verdict
    ) -> hooks.Answer | hooks.HookError:
        reviewer, started = self._reviewers[spec], self._now()
        answer: hooks.Answer | hooks.HookError
        try:
            answer = await hook.review(review)
            result, reviewer.is_healthy, reviewer.error = str(answer.decision), True, ""
            reviewer.outage = rescue.Outage(round_ended_at=self._now())
        except hooks.HookError as error:
            answer = error
            result, reviewer.is_healthy, reviewer.error = "failure", False, str(error)
            if not isinstance(error, NotReached) and case.hook_failures < rescue.TRIES:
                reviewer.outage = reviewer.outage.after_failure(case.pod.uid, started, self._now())
        self._metrics.reviewed(verdict.policy, result, self._now() - started)
        return answer

    async def _after_failure(
        self, case: Case, verdict: Verdict, spec: HookSpec, error: hooks.HookError
    ) -> Approval | Setback:
        was_reached = not isinstance(error, NotReached)
        case.hook_failures += was_reached
        latest, _ = case.assess(self._world, self._now())  # Its failure policy may have been edited during the try.
        evicts = Method.of(latest if latest.hook else verdict).evicts_on_failure
        was_vetoed = case.veto is not None
        if was_reached and rescue.may_go_unanswered(
            failures=case.hook_failures,
            is_hook_down=self._reviewers[spec].outage.is_certain(self._now()),
            was_vetoed=was_vetoed,
            evicts_on_failure=evicts or await self._is_rescuer(case.pod, spec),
        ):
            return Approval("HookFailed", f"{error}, and the failure policy for this pod is evict", case.pod.labels)
        message = f"{error}; its last answer was a veto: {case.veto}" if was_vetoed else str(error)
        tries = case.hook_failures if was_reached else case.setbacks + 1
        return Setback(Hold(Reason.HOOK_FAILED, message), backoff(tries, first=1, longest=LONGEST_RETRY_SECONDS))

    async def _is_rescuer(self, pod: Pod, spec: HookSpec) -> bool:
        if rescue.is_rescuer(pod, spec, self._options.namespace):
            return True
        if (service := rescue.possible_service(pod, spec)) is None:
            return False
        try:
            return await self._api.find(resource_path("services", service, namespace=pod.namespace)) is not None
        except ApiError:
            return False

"""What the leader remembers of one pod between looks at it."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from kubeloop.pacing import backoff
from taintmanager import conditions, rescue
from taintmanager.clocks import TaintId
from taintmanager.decision import Facts, Hold, Reason, Step, Verdict, decide
from taintmanager.gates import Gate
from taintmanager.groups import Group, group_of
from taintmanager.objects import Pod
from taintmanager.policy.matching import Policy, Unknown
from taintmanager.questions import pod_digest
from taintmanager.volumes import Tie
from taintmanager.world import World

LONGEST_RETRY_SECONDS = 15.0
_LONGEST_CHANGE_PAUSE_SECONDS = 10.0
_RESUME_SECONDS = 45.0
"""Long enough for a place to come free behind writes that a webhook holds up."""

_KEEP = Verdict(Step.KEEP)
_OF_A_VERDICT = (Reason.SETTLING, Reason.NODE_READY, Reason.UNKNOWN_OPERATOR, Reason.POLICY_HOLD)
"""Any other reason can come from an attempt."""


class Question(NamedTuple):
    """What an attempt is about. If any of it changes, discard the hook's answer and try again at once."""

    step: Step
    taints: tuple[TaintId, ...]
    evict_after: float | None
    group: Group | None
    hook: tuple[str, ...] | None
    """The hook's `identity`."""


class Method(NamedTuple):
    """How a due pod is evicted. An edit of this applies at once, but the hook's answer still stands."""

    respects_budgets: bool
    evicts_on_failure: bool

    @classmethod
    def of(cls, verdict: Verdict) -> Self:
        policy, hook = verdict.policy, verdict.hook
        return cls(bool(policy and policy.respects_budgets), bool(hook and rescue.evicts_on_failure(policy, hook)))


class Setback(NamedTuple):
    """An attempt that left the pod in place."""

    hold: Hold | None = None
    """None if it is too soon to say anything."""
    retry_seconds: float | None = None
    """None backs off."""
    resumes: bool = False
    """Only the approval is lacking, as it expired during a slow write. The next attempt does not repeat that write."""


@dataclass(slots=True, eq=False)
class Case:
    pod: Pod
    seen_at: float
    veto: str | None = None
    """The reason, if the hook's last answer was a veto."""
    is_claimed: bool = False
    is_closed: bool = False
    """It has gone, or we have evicted it."""
    verdict: Verdict = _KEEP
    question: Question | None = None
    ties: dict[str, Tie] | None = None
    """None until its volumes have been read."""
    volumes_read_at: float = -math.inf

    outcome: Hold | None = None
    setbacks: int = 0
    hook_failures: int = 0
    retry_at: float = -math.inf
    vetoes: int = 0
    vetoed_digest: int | None = None
    """The `pod_digest` that the hook vetoed, while we wait to ask again."""
    change_retry_at: float = -math.inf
    """When to ask again if that has changed."""
    resumes_until: float = -math.inf
    conflicts: int = 0
    """Deletes in a row that found the pod changed."""
    announced_at: float = -math.inf
    """When eviction webhooks last got a real eviction that was refused."""
    note_failures: int = 0
    note_at: float = -math.inf

    job: asyncio.Task[None] | None = None
    is_interruptible: bool = False
    gate: Gate | None = None
    waiting_since: float = math.inf
    told: Hold | float | Step | None = None
    """What was last said of it: why it is held, its deadline, or just that something is pending."""

    @classmethod
    def found(cls, pod: Pod, now: float) -> Self:
        """For a pod at first sight, with any veto that is on record."""
        veto = pod.condition(conditions.VETOED)
        return cls(pod, now, veto=veto.message if veto else None)

    @property
    def held(self) -> Hold | None:
        return self.told if isinstance(self.told, Hold) else None

    def facts(self, world: World, policies: Sequence[Policy] | None = None) -> Facts:
        has_local_storage = None if self.ties is None else bool(self.ties and world.node_index.local_volumes(self.ties))
        return world.facts(self.pod, seen_at=self.seen_at, has_local_storage=has_local_storage, policies=policies)

    def is_ours(self, world: World) -> bool:
        return self.is_claimed or world.is_ours(self.pod)

    def assess(
        self, world: World, now: float, policies: Sequence[Policy] | None = None
    ) -> tuple[Verdict, Question | None]:
        """The verdict from the caches, or with other `policies`, and the question if there is anything to attempt."""
        if self.is_closed or not self.is_ours(world):
            return _KEEP, None
        facts = self.facts(world, policies)
        verdict = decide(facts, now)
        if facts.clocks is None or not (verdict.step is Step.EVICT or verdict.unknown is Unknown.VOLUMES):
            return verdict, None
        taints = tuple(sorted(clock.id for clock in facts.clocks.taints))
        if verdict.hook is None:
            return verdict, Question(verdict.step, taints, None, None, None)
        evict_after = verdict.policy.evict_after if verdict.policy else None
        group = group_of(self.pod, verdict.policy)
        return verdict, Question(verdict.step, taints, evict_after, group, verdict.hook.identity)

    def ask(self, question: Question | None) -> None:
        """Turn to a new question. Failures carry over for the same hook, or a flapping node could block a rescue."""
        if question is None or self.question is None or question.hook != self.question.hook:
            self.hook_failures, self.outcome = 0, None
        self.question, self.setbacks, self.retry_at = question, 0, -math.inf
        self.vetoes, self.vetoed_digest, self.conflicts = 0, None, 0
        self.resumes_until = self.announced_at = -math.inf

    def note_veto(self, reason: str, reviewed: Pod, now: float) -> None:
        self.veto, self.vetoed_digest, self.setbacks = reason, pod_digest(reviewed), 0
        self.change_retry_at = now + min(2.0 ** min(self.vetoes, 10), _LONGEST_CHANGE_PAUSE_SECONDS)
        self.vetoes += 1

    def next_attempt_at(self) -> float:
        """A veto's delay is cut short if the pod is no longer as the hook saw it."""
        if self.vetoed_digest is None or self.vetoed_digest == pod_digest(self.pod):
            return self.retry_at
        return min(self.retry_at, self.change_retry_at)

    def suffer(self, setback: Setback, now: float) -> None:
        self.setbacks += 1
        self.outcome = setback.hold or self.outcome
        self.resumes_until = now + _RESUME_SECONDS if setback.resumes else -math.inf
        pause = setback.retry_seconds
        self.retry_at = now + (
            backoff(self.setbacks, first=0.1, longest=LONGEST_RETRY_SECONDS) if pause is None else pause
        )

    def hold(self, now: float) -> Hold | None:
        """Why the pod stays although it is due, as far as we can say yet."""
        verdict = self.verdict
        written = conditions.written(self.pod).get(conditions.HELD)
        if verdict.step is Step.LEARN:
            if verdict.deadline is None or now < verdict.deadline.at:
                return written
            if verdict.unknown is Unknown.NAMESPACE:
                return written or Hold(
                    Reason.FACTS_UNREADABLE, "its policy depends on its namespace, which is not read yet"
                )
            return self.outcome or written
        if verdict.step is Step.EVICT:
            # What an earlier leader wrote stands until our own attempt has something to say.
            return self.outcome or (written if written and written.reason not in _OF_A_VERDICT else None)
        return verdict.hold

"""Puts into words what will become of a pod once its time is up."""

import math
from enum import StrEnum

from kubeloop.objects import View
from taintmanager.cases import Case
from taintmanager.commands.rows import grounds, hook_name, pod_row, unread
from taintmanager.commands.scene import Scene
from taintmanager.decision import Step, Verdict, unusable


class Outcome(StrEnum):
    EVICT = "evict"
    ASK = "ask"
    HOLD = "hold"
    UNKNOWN = "unknown"
    UNMANAGED = "unmanaged"
    TERMINATING = "terminating"
    STAY = "stay"


class Fate(View, frozen=True):
    namespace: str
    name: str
    outcome: Outcome
    after_seconds: int | None
    message: str
    grounds: str | None
    """Why it is due then."""
    policy: str | None
    hook: str | None
    max_hold_after_seconds: int | None


def fate(scene: Scene, case: Case) -> Fate:
    verdict, at = scene.forecast(case)
    outcome, message = _outcome(scene, case, verdict)
    deadline = None if outcome is Outcome.UNKNOWN else verdict.deadline
    limit = verdict.policy.max_hold if verdict.policy and not verdict.policy.problem else None
    is_limited = outcome in (Outcome.ASK, Outcome.HOLD) and verdict.changes_at < math.inf
    return Fate(
        case.pod.namespace,
        case.pod.name,
        outcome,
        after_seconds=round(at - scene.now) if deadline else None,
        message=message,
        grounds=grounds(deadline) if deadline else None,
        policy=verdict.policy.name if verdict.policy else None,
        hook=hook_name(verdict.hook) if verdict.hook else None,
        max_hold_after_seconds=(
            round(deadline.at + limit - scene.now) if is_limited and deadline and limit is not None else None
        ),
    )


def _outcome(scene: Scene, case: Case, verdict: Verdict) -> tuple[Outcome, str]:
    if case.pod.is_terminating:
        return Outcome.TERMINATING, "it is already terminating"
    if verdict.step is Step.KEEP:
        return Outcome.STAY if case.is_ours(scene.world) else Outcome.UNMANAGED, pod_row(scene, case).message
    if verdict.step is Step.LEARN:
        return Outcome.UNKNOWN, unread(case)
    if verdict.hold:
        return Outcome.HOLD, verdict.hold.message
    if verdict.hook and verdict.policy and (standing := scene.manager.standing(verdict.policy)) and standing.problem:
        return Outcome.HOLD, unusable(verdict.policy, standing.problem).message
    budget = ", if its disruption budget allows" if verdict.policy and verdict.policy.respects_budgets else ""
    if verdict.hook:
        return Outcome.ASK, f"it goes once {hook_name(verdict.hook)} approves{budget}"
    return Outcome.EVICT, f"it goes with no hook asked{budget}"

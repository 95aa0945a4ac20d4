"""What will become of a pod once its time is up, if nothing else changes."""

import math
from enum import StrEnum

from kubeloop.objects import View
from taintmanager.commands.rows import grounds, hook_name, pod_row, unread
from taintmanager.commands.snapshot import CommandSnapshot, Decided
from taintmanager.rules.decision import Step, Verdict
from taintmanager.rules.holds import PASSING, unusable


class Prediction(StrEnum):
    EVICT = "evict"
    ASK = "ask"
    HOLD = "hold"
    UNKNOWN = "unknown"
    UNMANAGED = "unmanaged"
    TERMINATING = "terminating"
    STAY = "stay"


class Forecast(View, frozen=True):
    namespace: str
    name: str
    outcome: Prediction
    after_seconds: int | None
    message: str
    grounds: str | None
    """Why it is due then."""
    policy: str | None
    hook: str | None
    max_hold_after_seconds: int | None


def verdict_when_due(snapshot: CommandSnapshot, decided: Decided) -> tuple[Verdict, float]:
    """The verdict once the pod's time is up, and when that is."""
    verdict, at = decided.verdict, snapshot.now
    while verdict.changes_at < math.inf and (
        verdict.step is Step.WAIT or (verdict.hold and verdict.hold.reason in PASSING)
    ):
        at = verdict.changes_at
        verdict = snapshot.verdict_at(at, decided.pod, decided.volumes)
    return verdict, at


def forecast(snapshot: CommandSnapshot, decided: Decided) -> Forecast:
    verdict, at = verdict_when_due(snapshot, decided)
    outcome, message = _outcome(snapshot, decided, verdict)
    deadline = None if outcome is Prediction.UNKNOWN else verdict.deadline
    limit = verdict.policy.max_hold if verdict.policy and not verdict.policy.problem else None
    is_limited = outcome in (Prediction.ASK, Prediction.HOLD) and verdict.changes_at < math.inf
    return Forecast(
        decided.pod.namespace,
        decided.pod.name,
        outcome,
        after_seconds=round(at - snapshot.now) if deadline else None,
        message=message,
        grounds=grounds(deadline) if deadline else None,
        policy=verdict.policy.name if verdict.policy else None,
        hook=hook_name(verdict.hook) if verdict.hook else None,
        max_hold_after_seconds=(
            round(deadline.at + limit - snapshot.now) if is_limited and deadline and limit is not None else None
        ),
    )


def _outcome(snapshot: CommandSnapshot, decided: Decided, verdict: Verdict) -> tuple[Prediction, str]:
    if decided.pod.is_terminating:
        return Prediction.TERMINATING, "it is already terminating"
    if verdict.step is Step.KEEP:
        return Prediction.STAY if snapshot.is_ours(decided.pod) else Prediction.UNMANAGED, pod_row(
            snapshot, decided
        ).message
    if verdict.step is Step.READ:
        return Prediction.UNKNOWN, unread(decided)
    if verdict.hold:
        return Prediction.HOLD, verdict.hold.message
    if (
        verdict.hook
        and verdict.policy
        and (status := snapshot.manager.policy_status(verdict.policy))
        and status.problem
    ):
        return Prediction.HOLD, unusable(verdict.policy, status.problem).message
    budget = ", if its disruption budget allows" if verdict.respects_budgets else ""
    if verdict.hook:
        return Prediction.ASK, f"it goes once {hook_name(verdict.hook)} approves{budget}"
    return Prediction.EVICT, f"it goes with no hook asked{budget}"

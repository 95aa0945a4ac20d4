"""The reasons for which a pod stays although it is due.

To add one, add it to `Reason` and to the table in docs/guarantees.md, and return a `Hold` with it: from `decision` if
the cache alone shows it, or else from the attempt, in `Requeue.hold`. The condition, event, log line and metric follow.
"""

from enum import StrEnum
from typing import NamedTuple

from taintmanager.policy.matching import Policy


class Reason(StrEnum):
    """The `reason` of a pod's EvictionHeld condition, and the label of the metric taint_manager_held_pods."""

    SETTLING = "Settling"
    NODE_READY = "NodeReady"
    UNKNOWN_OPERATOR = "UnknownOperator"
    POLICY_HOLD = "PolicyHold"
    POLICY_UNUSABLE = "PolicyUnusable"
    FACTS_UNREADABLE = "FactsUnreadable"
    WAITING = "Waiting"
    VETOED = "Vetoed"
    HOOK_FAILED = "HookFailed"
    DISRUPTION_BUDGET = "DisruptionBudget"
    EVICTION_FAILED = "EvictionFailed"


ONLY_FROM_DECIDE = (Reason.SETTLING, Reason.NODE_READY, Reason.UNKNOWN_OPERATOR, Reason.POLICY_HOLD)
"""No attempt gives these. So once `decide` says EVICT, a pod condition with one of them is known to be out of date."""


class Hold(NamedTuple):
    reason: str
    message: str


def unusable(policy: Policy, problem: str) -> Hold:
    return Hold(Reason.POLICY_UNUSABLE, f"EvictionPolicy {policy.name} cannot be used: {problem}")

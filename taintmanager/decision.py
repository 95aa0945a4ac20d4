"""What should happen to one pod now. The controller and the commands for people both ask `decide`."""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from kubeloop.durations import format_duration
from taintmanager.clocks import NodeClocks
from taintmanager.deadlines import Deadline, deadlines
from taintmanager.objects import Pod
from taintmanager.policy.matching import Policy, Unknown, choose
from taintmanager.settings import HookSpec
from taintmanager.tolerations import FOR_EVER, allowance


class Reason(StrEnum):
    """Why a due pod stays: the `reason` of its EvictionHeld condition."""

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


class Hold(NamedTuple):
    reason: str
    message: str


class Step(StrEnum):
    KEEP = "keep"
    """Nothing on its node can evict it."""
    LEARN = "learn"
    """Its policy depends on something that has not been read."""
    WAIT = "wait"
    HOLD = "hold"
    EVICT = "evict"
    """It is due. It goes if `Verdict.hook` is None or approves."""


class Settling(NamedTuple):
    """Nodes that had a health taint by `covers` evict nothing under one before `until`."""

    covers: float = -math.inf
    until: float = -math.inf

    def holds(self, clocks: NodeClocks, now: float) -> bool:
        return now < self.until and (since := clocks.health_tainted_at) is not None and since <= self.covers


class Facts(NamedTuple):
    pod: Pod
    clocks: NodeClocks | None
    bound_at: float
    settling: Settling = Settling()
    policies: Sequence[Policy] = ()
    """Ranked."""
    default_hook: HookSpec | None = None
    namespace_labels: Mapping[str, str] | None = None
    has_local_storage: bool | None = None


class Verdict(NamedTuple):
    step: Step
    deadline: Deadline | None = None
    policy: Policy | None = None
    hook: HookSpec | None = None
    hold: Hold | None = None
    unknown: Unknown | None = None
    changes_at: float = math.inf
    """When time alone can next change the verdict."""
    is_past_max_hold: bool = False


def decide(facts: Facts, now: float) -> Verdict:
    pod, clocks = facts.pod, facts.clocks
    # Deleting a mirror pod stops nothing, and its kubelet posts it again.
    if clocks is None or pod.is_terminating or pod.is_mirror:
        return Verdict(Step.KEEP)
    allowances = {clock.key: allowance(pod.tolerations, clock.key, clock.value) for clock in clocks.taints}
    for key, (_, toleration, is_understood) in allowances.items():
        if toleration and not is_understood:
            message = (
                f"its toleration of {key} has the operator {toleration.operator!r}, which this version cannot read"
            )
            return Verdict(Step.HOLD, hold=Hold(Reason.UNKNOWN_OPERATOR, message))
    threats = [key for key, allowed in allowances.items() if allowed.seconds != FOR_EVER]
    if not threats:
        return Verdict(Step.KEEP)
    policy = choose(
        facts.policies,
        labels=pod.labels,
        namespace_labels=facts.namespace_labels,
        taint_keys=threats,
        has_local_storage=facts.has_local_storage,
    )
    if isinstance(policy, Unknown):
        first = deadlines(pod.tolerations, clocks, facts.bound_at, None)[0]
        return Verdict(Step.LEARN, first, unknown=policy, changes_at=first.at if now < first.at else math.inf)
    return _on_time(facts, clocks, policy, now)


def _on_time(facts: Facts, clocks: NodeClocks, policy: Policy | None, now: float) -> Verdict:
    found = deadlines(facts.pod.tolerations, clocks, facts.bound_at, None if policy and policy.problem else policy)
    if now < found[0].at:
        return Verdict(Step.WAIT, found[0], policy, changes_at=found[0].at)
    is_settling = facts.settling.holds(clocks, now)
    settled_at = facts.settling.until if is_settling else math.inf
    in_force = [deadline for deadline in found if not (deadline.is_health and (clocks.is_ready or is_settling))]
    if in_force and in_force[0].at <= now:
        verdict = _when_due(in_force[0], policy, facts.default_hook, now)
        return verdict._replace(changes_at=min(verdict.changes_at, settled_at))
    if clocks.is_ready:
        hold = Hold(Reason.NODE_READY, f"the node is Ready, so its {found[0].taint_key} taint evicts nothing")
    else:
        hold = Hold(Reason.SETTLING, "after a restart or an outage, the node has --settle-period to report")
    changes_at = min(settled_at, in_force[0].at if in_force else math.inf)
    return Verdict(Step.HOLD, found[0], policy, hold=hold, changes_at=changes_at)


def _when_due(deadline: Deadline, policy: Policy | None, default_hook: HookSpec | None, now: float) -> Verdict:
    if policy is None:
        return Verdict(Step.EVICT, deadline, hook=default_hook)
    if policy.problem:
        return Verdict(Step.HOLD, deadline, policy, hold=unusable(policy, policy.problem))
    if policy.action == "Evict":
        return Verdict(Step.EVICT, deadline, policy)
    limit = math.inf if policy.max_hold is None else deadline.at + policy.max_hold
    if now >= limit:
        return Verdict(Step.EVICT, deadline, policy, is_past_max_hold=True)
    if policy.action == "Hold":
        extent = "" if policy.max_hold is None else f" for at most {format_duration(policy.max_hold)}"
        hold = Hold(Reason.POLICY_HOLD, f"EvictionPolicy {policy.name} holds it{extent}")
        return Verdict(Step.HOLD, deadline, policy, hold=hold, changes_at=limit)
    return Verdict(Step.EVICT, deadline, policy, hook=policy.hook or default_hook, changes_at=limit)


def unusable(policy: Policy, problem: str) -> Hold:
    return Hold(Reason.POLICY_UNUSABLE, f"EvictionPolicy {policy.name} cannot be used: {problem}")

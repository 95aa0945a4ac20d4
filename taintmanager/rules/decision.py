"""What should happen to one pod now. The reconciler and the commands both call `decide`.

It answers two questions. `check_taints`: is the pod due, and why? `apply_policy`: what does its policy say of a pod
that is due? The second knows nothing about taints.
"""

import math
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from kubeloop.durations import format_duration
from kubeloop.objects import OUT_OF_SERVICE
from taintmanager.objects import Pod
from taintmanager.policy.matching import Action, Policy, Unknown, choose
from taintmanager.rules.clocks import NodeClocks
from taintmanager.rules.deadlines import Deadline, deadlines
from taintmanager.rules.holds import Hold, Reason, unusable
from taintmanager.rules.overrides import Override
from taintmanager.rules.tolerations import FOR_EVER, allowance
from taintmanager.settings import HookSpec


class Step(StrEnum):
    KEEP = "keep"
    """No taint of its node can evict it."""
    READ = "read"
    """Its policy cannot be chosen until `Verdict.unknown` has been read."""
    WAIT = "wait"
    """Its deadline is still ahead."""
    HOLD = "hold"
    """It stays, for the reason in `Verdict.hold`."""
    EVICT = "evict"
    """It goes if `Verdict.min_ready` other members are ready, and `Verdict.hook` is None or approves."""


class Settling(NamedTuple):
    """The settle period: after a start or an outage, unhealthy nodes get time to report before they lose pods."""

    covers: float = -math.inf
    """It applies to nodes that had a health taint by this time."""
    until: float = -math.inf

    def holds(self, clocks: NodeClocks, now: float) -> bool:
        return now < self.until and (since := clocks.health_tainted_at) is not None and since <= self.covers


class Facts(NamedTuple):
    pod: Pod
    clocks: NodeClocks | None
    """None if the pod's node has no NoExecute taint."""
    bound_at: float
    """The pod was on its node by this time. No toleration starts to run before it."""
    settling: Settling = Settling()
    policies: Sequence[Policy] = ()
    """Highest priority first."""
    default_hook: HookSpec | None = None
    namespace_labels: Mapping[str, str] | None = None
    """None if not read yet."""
    has_local_storage: bool | None = None
    """None if not read yet."""
    override: Override | None = None
    """The one for this pod's UID, even if it has ended."""

    def override_at(self, now: float) -> Override | None:
        return self.override if self.override and now < self.override.until else None


class Verdict(NamedTuple):
    step: Step
    deadline: Deadline | None = None
    policy: Policy | None = None
    hook: HookSpec | None = None
    hold: Hold | None = None
    unknown: Unknown | None = None
    changes_at: float = math.inf
    """When the verdict can next change merely because time has passed."""
    is_past_max_hold: bool = False
    min_ready: int = 0
    """The policy's `minReady`, or 0 if that does not apply."""
    is_out_of_service: bool = False
    override: Override | None = None
    """If that is what holds the pod or lets it go."""

    @property
    def action(self) -> Action:
        return self.policy.action_on(is_out_of_service=self.is_out_of_service) if self.policy else "Review"

    @property
    def respects_budgets(self) -> bool:
        """Only an override can pass a policy that is unusable, and that policy may have asked for this."""
        return self.policy is not None and (self.policy.respects_budgets or bool(self.policy.problem))

    @property
    def evicts_on_failure(self) -> bool:
        """Whether it has a hook with the failure policy `evict`. A policy's setting replaces the hook's own."""
        if self.hook and self.policy and self.policy.evicts_on_failure is not None:
            return self.policy.evicts_on_failure
        return self.hook is not None and self.hook.failure_policy == "evict"

    def has_same_method(self, other: "Verdict") -> bool:
        """Whether both would evict in the same way. An edit of this applies at once, but a veto's delay still holds."""
        return (self.respects_budgets, self.evicts_on_failure) == (other.respects_budgets, other.evicts_on_failure)


class Due(NamedTuple):
    deadline: Deadline
    policy: Policy | None
    changes_at: float


KEEP = Verdict(Step.KEEP)


def decide(facts: Facts, now: float) -> Verdict:
    due, override = check_taints(facts, now), facts.override_at(now)
    if override and not override.approves and (isinstance(due, Due) or due.step is Step.HOLD):
        changes_at = min(override.until, due.changes_at)
        return Verdict(
            Step.HOLD, due.deadline, due.policy, hold=override.hold, changes_at=changes_at, override=override
        )
    if isinstance(due, Verdict):
        return due
    if approval := approving(override, due.policy):
        return Verdict(Step.EVICT, due.deadline, due.policy, changes_at=approval.until, override=approval)
    is_off = facts.clocks is not None and facts.clocks.is_out_of_service
    verdict = apply_policy(due.policy, facts.default_hook, due_at=due.deadline.at, now=now, is_out_of_service=is_off)
    return verdict._replace(deadline=due.deadline, changes_at=min(verdict.changes_at, due.changes_at))


def check_taints(facts: Facts, now: float) -> Due | Verdict:
    """`Due` if a taint has made the pod due, or else the verdict that says why not."""
    pod, clocks = facts.pod, facts.clocks
    # Deleting a mirror pod stops nothing, and its kubelet posts it again.
    if clocks is None or pod.is_terminating or pod.is_mirror:
        return KEEP
    allowances = {clock.key: allowance(pod.tolerations, clock.key, clock.value) for clock in clocks.taints}
    for key, (_, toleration, is_understood) in allowances.items():
        if toleration and not is_understood:
            message = (
                f"its toleration of {key} has the operator {toleration.operator!r}, which this version cannot read"
            )
            return Verdict(Step.HOLD, hold=Hold(Reason.UNKNOWN_OPERATOR, message))
    evicting_keys = [key for key, allowed in allowances.items() if allowed.seconds != FOR_EVER]
    if not evicting_keys:
        return KEEP
    # The policy is chosen here because its `evictAfter` can move the deadline.
    policy = choose(
        facts.policies,
        labels=pod.labels,
        namespace_labels=facts.namespace_labels,
        taint_keys=evicting_keys,
        has_local_storage=facts.has_local_storage,
    )
    if isinstance(policy, Unknown):
        first = deadlines(pod.tolerations, clocks, facts.bound_at, None)[0]
        return Verdict(Step.READ, first, unknown=policy, changes_at=first.at if now < first.at else math.inf)
    return _check_deadlines(facts, clocks, policy, now)


def _check_deadlines(facts: Facts, clocks: NodeClocks, policy: Policy | None, now: float) -> Due | Verdict:
    found = deadlines(facts.pod.tolerations, clocks, facts.bound_at, None if policy and policy.problem else policy)
    if approval := approving(facts.override_at(now), policy):
        found = [deadline._replace(at=min(deadline.at, approval.since, now)) for deadline in found]
    if now < found[0].at:
        return Verdict(Step.WAIT, found[0], policy, changes_at=found[0].at)
    is_settling = not approval and facts.settling.holds(clocks, now)
    settled_at = facts.settling.until if is_settling else math.inf
    # A health taint evicts nothing from a node that is Ready, or that still has time to report.
    in_force = [deadline for deadline in found if not (deadline.is_health and (clocks.is_ready or is_settling))]
    # node-lifecycle removes its taints from a fenced node that returns, but it may be down.
    if clocks.has_returned:
        in_force = [each for each in in_force if not (each.is_health or each.taint_key == OUT_OF_SERVICE)]
    if in_force and in_force[0].at <= now:
        return Due(in_force[0], policy, settled_at)
    if clocks.has_returned:
        hold = Hold(Reason.NODE_RETURNED, "the node has reported since it was fenced, so those taints evict nothing")
    elif clocks.is_ready:
        hold = Hold(Reason.NODE_READY, f"the node is Ready, so its {found[0].taint_key} taint evicts nothing")
    else:
        hold = Hold(Reason.SETTLING, "after a restart or an outage, the node has --settle-period to report")
    changes_at = min(settled_at, in_force[0].at if in_force else math.inf, approval.until if approval else math.inf)
    return Verdict(Step.HOLD, found[0], policy, hold=hold, changes_at=changes_at)


def approving(override: Override | None, policy: Policy | None) -> Override | None:
    """The override, if it is an Approve that passes this policy, which is any but a pause."""
    return override if override and override.approves and not (policy and policy.is_pause) else None


def apply_policy(
    policy: Policy | None,
    default_hook: HookSpec | None,
    *,
    due_at: float | None,
    now: float,
    is_out_of_service: bool = False,
) -> Verdict:
    """Hold a pod, evict it, or ask a hook first. `due_at` is since when it is due, and None for a drain."""
    if policy is None:
        return Verdict(Step.EVICT, hook=default_hook)
    if policy.problem:
        return Verdict(Step.HOLD, policy=policy, hold=unusable(policy, policy.problem))
    evict = Verdict(Step.EVICT, policy=policy, is_out_of_service=is_out_of_service)
    min_ready = 0 if is_out_of_service else policy.min_ready  # A member whose machine is off is lost already.
    if evict.action == "Evict" and not min_ready:
        return evict
    max_hold = None if due_at is None else policy.max_hold
    limit = math.inf if due_at is None or max_hold is None else due_at + max_hold
    if now >= limit:
        return evict._replace(is_past_max_hold=True)
    if evict.action == "Hold":
        extent = "" if max_hold is None else f" for at most {format_duration(max_hold)}"
        if not is_out_of_service and policy.when_out_of_service in ("Review", "Evict"):
            extent += f"{', or' if extent else ''} until its node is out of service"
        hold = Hold(Reason.POLICY_HOLD, f"EvictionPolicy {policy.name} holds it{extent}")
        return evict._replace(step=Step.HOLD, hold=hold, changes_at=limit)
    hook = (policy.hook or default_hook) if evict.action == "Review" else None
    return evict._replace(hook=hook, min_ready=min_ready, changes_at=limit)

"""What a pod's failover waits for, and what a person can do about it."""

import shlex
from enum import StrEnum

from msgspec.structs import replace

from kubeloop.objects import OUT_OF_SERVICE, View
from taintmanager.commands.fencer import Fencer, Obstacle, ReportedNode
from taintmanager.objects import Node, Pod
from taintmanager.policy.matching import Action, Policy
from taintmanager.rules.holds import Hold, Reason
from taintmanager.rules.replacement import Kept

_BY_HAND = (
    "make sure that the machine is off, and only then mark it out of service. "
    "On a machine that is only cut off, that taint lets two pods write the same data"
)
_TURN_OFF = "Bring the node back. Or turn its machine off, and node-lifecycle will fence it"
_UNDER_WAY = (
    "Asking",
    "NotAsked",
    "NotUnknownYet",
    "CheckingOthers",
    "AnotherMachine",
    "OtherNodeReturning",
    "PoweredOff",
)
_STILL_ON = ("PowerOn", "NoPodWaiting", "ControlPlane", "LeadersNode")
_FIRST_CHOICE = {
    Obstacle.NO_LEADER: "Start node-lifecycle",
    Obstacle.STALE: "Read node-lifecycle's log",
    "ServiceError": "Mend the power service",
    "OffRequested": "Wait a minute, and then check the machine's BMC",
    "PowerUnknown": "Mend the power service's link to the machine",
    "StoreUnavailable": "Let node-lifecycle write its ConfigMap",
    "WriteFailed": "Read node-lifecycle's log",
    "Storm": "Wait for its turn",
}
"""By the reason for which a node is not fenced: the cure to try before the one by hand."""
_NODE_OR_HAND = (
    "Bring the node back. If the machine is gone for good and the data is elsewhere too, "
    "replace the claim by hand, as docs/local-volumes.md shows"
)
_VOLUME_CURES: dict[str, str] = {
    Kept.NOT_ENABLED: (
        "Bring the node back. If the machine is gone for good and the other members have the data, give its policy "
        "minReady and replaceLocalVolumesAfter, or replace the claim by hand; docs/local-volumes.md shows both"
    ),
    Kept.COUNTING_DOWN: "Wait. To keep its claims, bring the node back before then, or pause taint-manager",
    Kept.OTHER_MEMBER: "Wait for that member to be ready, or mend it",
    Kept.CHANGED: "Wait a few seconds",
    Kept.DELETING: "Wait. If the claim stays, see which finalizer keeps it",
    Kept.REQUEST_FAILED: "Look for a missing right",
    Reason.QUORUM: "Bring back a lost member's node, since the members that are left may lack the latest data",
    Reason.VETOED: "See to what the hook says. It is asked again",
    Reason.HOOK_FAILED: "Mend the hook",
    Reason.POLICY_UNUSABLE: "Mend the policy or its Secret",
    Reason.FACTS_UNREADABLE: "Look for a missing right",
    "Allowed": "Wait a few seconds",
    "NoLeader": "Start taint-manager",
}
_SHOWN_BY_CHECK = (Kept.REQUEST_FAILED, Reason.HOOK_FAILED, Reason.POLICY_UNUSABLE, Reason.FACTS_UNREADABLE)
_PASSED_BY_APPROVAL: dict[str, str] = {
    Reason.POLICY_HOLD: "its policy holds it",
    Reason.POLICY_UNUSABLE: "its policy cannot be used",
    Reason.QUORUM: "too few other members are ready",
    Reason.VETOED: "its hook has not approved",
    Reason.HOOK_FAILED: "its hook does not answer",
}


class Awaited(StrEnum):
    FENCE = "fence"
    GARBAGE_COLLECTION = "garbage-collection"
    VOLUMES = "volumes"
    POLICY = "policy"
    UNTAINTING = "untainting"
    APPROVAL = "approval"
    RELEASE = "release"

    @property
    def words(self) -> str:
        """To follow "waits for"."""
        return {
            Awaited.FENCE: "a fence",
            Awaited.GARBAGE_COLLECTION: "pod garbage collection",
            Awaited.VOLUMES: "a new volume",
            Awaited.POLICY: "a change of policy",
            Awaited.UNTAINTING: "the taints to go",
            Awaited.APPROVAL: "an approval",
            Awaited.RELEASE: "a release",
        }[self]


class WaitsFor(View, frozen=True):
    what: Awaited
    reason: str
    message: str
    cure: str
    command: str | None
    """Never show it without the cure, which says when it is safe."""


def for_terminating(pod: Pod, node: Node | None, fencer: Fencer) -> WaitsFor | None:
    """None if its kubelet can finish the deletion, or if no replacement waits for that."""
    if not pod.node or (node and node.is_ready):
        return None
    if node and not node.has_out_of_service_taint:
        return for_fence(node.name, fencer) if node.ready == "Unknown" and pod.is_stateful else None
    if node:
        reason, message = "OutOfService", "its node is out of service, so Kubernetes removes the pod within 20s"
    else:
        reason, message = "NoNode", "its Node has been deleted, so Kubernetes removes the pod within about a minute"
    cure = "Wait. If the pod stays, check that pod-garbage-collector-controller is on, and look for a finalizer"
    command = _kubectl("-n", pod.namespace, "get", "pod", pod.name, "-o", "jsonpath={.metadata.finalizers}")
    return WaitsFor(Awaited.GARBAGE_COLLECTION, reason, message, cure, command)


def for_held(hold_reason: str, policy: Policy | None, node: Node, fencer: Fencer) -> WaitsFor | None:
    """None unless the hold has to do with the node's being out of service."""
    if hold_reason == Reason.NODE_RETURNED:
        cure = "If the taints stay, check that node-lifecycle runs"
        message = "node-lifecycle has yet to remove the taints of its fence"
        return WaitsFor(Awaited.UNTAINTING, hold_reason, message, cure, "node-lifecycle status")
    if node.is_out_of_service:
        return _for_policy(policy) if policy and hold_reason == Reason.POLICY_HOLD else None
    if (action := _action_if_fenced(policy, node)) is None:
        return None
    # A hook may answer otherwise once the node is out of service. That is too little to send a person to the machine.
    is_hooks = hold_reason in (Reason.VETOED, Reason.HOOK_FAILED)
    if hold_reason in (Reason.POLICY_HOLD, Reason.QUORUM) or (is_hooks and (action == "Evict" or not fencer.obstacle)):
        return for_fence(node.name, fencer)
    return None


def for_release(pod: Pod, hold: Hold) -> WaitsFor:
    cure = "Wait until the hold ends. Or ask whoever made it, and then end it"
    command = f"taint-manager release {pod.full_name}"
    return WaitsFor(Awaited.RELEASE, str(hold.reason), "an EvictionOverride holds it", cure, command)


def for_approval(pod: Pod, hold_reason: str, policy: Policy | None) -> WaitsFor | None:
    """None if an approval would not let the pod go."""
    if hold_reason not in _PASSED_BY_APPROVAL or (policy and policy.is_pause):
        return None
    cure = "See to the cause. Or, if you are sure that the pod may go, pass its policy, minReady and hook"
    command = f"taint-manager approve {pod.full_name}"
    return WaitsFor(Awaited.APPROVAL, str(hold_reason), _PASSED_BY_APPROVAL[hold_reason], cure, command)


def with_approval(waits_for: WaitsFor, pod: Pod) -> WaitsFor:
    """The same advice, and what `approve` can do about it. For a cluster that has overrides."""
    if waits_for.reason == "PodsRemain":  # Their names are only in the report, so the command has none.
        more = "`taint-manager approve NAMESPACE/POD` evicts one that is held or counting down"
        return replace(waits_for, cure=f"{waits_for.cure}; {more}")
    if waits_for.what is Awaited.POLICY:
        first = f"`taint-manager approve {pod.full_name}` lets just this pod go"
        return replace(waits_for, cure=f"{first}. {waits_for.cure}")
    return waits_for


def for_counting(pod: Pod, policy: Policy | None, node: Node, fencer: Fencer) -> WaitsFor | None:
    """With fencing on, a member is not meant to sit out its toleration on a dead node."""
    is_on = fencer.obstacle in (None, Obstacle.NO_LEADER)
    return for_fence(node.name, fencer) if is_on and pod.is_stateful and _action_if_fenced(policy, node) else None


def _action_if_fenced(policy: Policy | None, node: Node) -> Action | None:
    """None if the node awaits no fence, or if the policy would hold the pod all the same."""
    action = policy.action_on(is_out_of_service=True) if policy else "Review"
    return action if node.ready == "Unknown" and not node.has_out_of_service_taint and action != "Hold" else None


def for_pinned(pod: Pod, node: Node | None, hold: Hold, fencer: Fencer) -> WaitsFor:
    if node and hold.reason == Kept.IN_SERVICE:
        return for_fence(node.name, fencer)
    if hold.reason == Reason.OVERRIDE:
        return replace(for_release(pod, hold), what=Awaited.VOLUMES, message=hold.message)
    command = "taint-manager check" if hold.reason in _SHOWN_BY_CHECK else None
    if hold.reason == Kept.DELETING:
        command = _kubectl("-n", pod.namespace, "describe", "persistentvolumeclaim", *pod.claims)
    return WaitsFor(
        Awaited.VOLUMES, str(hold.reason), hold.message, _VOLUME_CURES.get(hold.reason, _NODE_OR_HAND), command
    )


def for_fence(node: str, fencer: Fencer) -> WaitsFor:
    reason, message = _why_unfenced(node, fencer)
    command = None
    if reason == "Stopped":
        cure, command = "Find out what went wrong and mend it. Then let fencing go on", fencer.resume_command
    elif reason in _UNDER_WAY:
        cure = "Wait, as node-lifecycle is at work on it"
    elif reason == "PodsRemain":
        cure = f"{_TURN_OFF}. It turns the machine off itself once those pods are evicted or deleted"
    elif reason in _STILL_ON:
        cure = _TURN_OFF
    else:
        cure = f"{_FIRST_CHOICE.get(reason, 'Bring the node back')}. Or {_BY_HAND}"
        command = _kubectl("taint", "node", node, f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute")
    return WaitsFor(Awaited.FENCE, reason, message, cure, command)


def _why_unfenced(node: str, fencer: Fencer) -> tuple[str, str]:
    if fencer.obstacle:
        return str(fencer.obstacle), fencer.cause
    source = "node-lifecycle" if fencer.is_trusted else f"a node-lifecycle in {fencer.namespace}"
    reported = next((each for each in fencer.report.nodes if each.name == node), None)
    if (stop := fencer.report.stop) and (reported is None or reported.reason == "Stopped"):
        return "Stopped", f"{source} has stopped fencing: {stop.message}"
    if reported is None:
        return "NotReported", f"{source} says nothing of {node}; its report lags a little, and lists only 100 nodes"
    return reported.reason, f"{source} says: {reported.message}{_unnamed_pods(reported)}"


def _unnamed_pods(reported: ReportedNode) -> str:
    if all(pod in reported.message for pod in reported.pods):
        return ""
    rest = reported.pod_count - len(reported.pods)
    return f" ({', '.join(reported.pods)}" + (f" and {rest} more)" if rest > 0 else ")")


def _for_policy(policy: Policy) -> WaitsFor | None:
    """A pause is meant to hold even here, and so is a policy that has `whenOutOfService`."""
    is_selective = policy.pod_selector or policy.namespace_selector or policy.taint_keys
    if policy.when_out_of_service or not (is_selective or policy.local_storage is not None):
        return None
    return WaitsFor(
        Awaited.POLICY,
        "NoWhenOutOfService",
        f"EvictionPolicy {policy.name} has no whenOutOfService, so it holds pods even on a node that is out of service",
        "To let all of its pods fail over from such nodes, now and in future, set that field",
        _kubectl("patch", "evictionpolicy", policy.name, "--type=merge", "-p", '{"spec":{"whenOutOfService":"Evict"}}'),
    )


def _kubectl(*words: str) -> str:
    return shlex.join(("kubectl", *words))

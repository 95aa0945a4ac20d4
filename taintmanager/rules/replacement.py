"""When the local claims that pin a Pending pod to a dead node may be deleted.

Each `check_` function returns the reason to keep them, or None. A failure policy or `maxHold` passes none of them.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum

from kubeloop.durations import format_duration
from kubeloop.objects import OUT_OF_SERVICE, View
from taintmanager.objects import LANDING_SECONDS, Pod
from taintmanager.policy.matching import Policy, Unknown, choose
from taintmanager.rules.clocks import NodeClocks
from taintmanager.rules.decision import Facts
from taintmanager.rules.holds import Hold, Reason, unusable
from taintmanager.rules.overrides import Override
from taintmanager.rules.pinning import Claim, Claims, Pin
from taintmanager.rules.tolerations import FOR_EVER, allowance

NOTE_FORMAT = 1
_MAKE_NO_CLAIMS = ("ReplicaSet", "ReplicationController", "DaemonSet", "Job")
"""The pods of these owners all name one existing claim, which nobody would create again."""
_RECREATE_SECONDS = 3600.0
"""How long an owner gets to create a deleted member again. After that, the group may have been scaled down."""


class Kept(StrEnum):
    """Why a pinned pod's claims stay. These add to `holds.Reason`, of which the hook's and Quorum occur here too."""

    NO_NODE = "NoNode"
    NOT_ENABLED = "NotEnabled"
    IN_SERVICE = "NotOutOfService"
    COUNTING_DOWN = "CountingDown"
    NO_OWNER = "NoOwner"
    CLAIM_SHARED = "ClaimShared"
    OTHER_MEMBER = "OtherMember"
    CHANGED = "Changed"
    DELETING = "Deleting"
    REQUEST_FAILED = "RequestFailed"
    DRY_RUN = "DryRun"


class Note(View, frozen=True):
    """What is written on each volume before any of its pod's claims is deleted. This is a stored format."""

    format: int
    at: float
    """A Unix time."""
    namespace: str
    pod: str
    pod_uid: str
    node: str
    claims: dict[str, str]
    """The UIDs of all of the pod's local claims, by name."""
    group: str
    members: int
    """How many pods the group had, with this one."""


def choose_policy(facts: Facts) -> Policy | Hold:
    """The policy that would decide the pod on its volumes' node, if that has `replaceLocalVolumesAfter`."""
    pod, taints = facts.pod, facts.clocks.taints if facts.clocks else ()
    keys = [each.key for each in taints if allowance(pod.tolerations, each.key, each.value).seconds != FOR_EVER]
    policy = choose(
        facts.policies,
        labels=pod.labels,
        namespace_labels=facts.namespace_labels,
        taint_keys=keys,
        has_local_storage=True,
    )
    if isinstance(policy, Unknown):
        return Hold(Kept.CHANGED, "its policy depends on its namespace, which is not read yet")
    if policy is None:
        return Hold(Kept.NOT_ENABLED, "no policy with replaceLocalVolumesAfter matches it")
    if policy.problem:
        return unusable(policy, policy.problem)
    if policy.replace_after is None:
        return Hold(Kept.NOT_ENABLED, f"EvictionPolicy {policy.name} decides it, and has no replaceLocalVolumesAfter")
    return policy


def out_of_service_since(clocks: NodeClocks | None, unknown_since: float) -> float | None:
    """None if the node is not out of service. An operator's taint can outlast a recovery, so the silence counts too."""
    if clocks is None or not clocks.is_out_of_service:
        return None
    tainted = [clock.since for clock in clocks.taints if clock.key == OUT_OF_SERVICE]
    return max(*tainted, unknown_since, clocks.health_since or unknown_since) if tainted else None


def check_time(policy: Policy, node: str, since: float | None, now: float) -> Hold | None:
    after = policy.replace_after or 0
    if since is None:
        return Hold(Kept.IN_SERVICE, f"{node} is not both Unknown and tainted {OUT_OF_SERVICE}:NoExecute")
    if now < since + after:
        message = (
            f"EvictionPolicy {policy.name} waits until {node} has been out of service for {format_duration(after)}"
        )
        return Hold(Kept.COUNTING_DOWN, message)
    return None


def check_override(override: Override | None) -> Hold | None:
    """An Approve is about an eviction, and passes nothing here."""
    return override.hold if override and not override.approves else None


def check_owner(pod: Pod) -> Hold | None:
    if pod.owner is None or pod.owner.kind in _MAKE_NO_CLAIMS:
        owner = f"a {pod.owner.kind} would not" if pod.owner else "it has no owner to"
        return Hold(Kept.NO_OWNER, f"{owner} create its claims again")
    return None


def check_pods(pod: Pod, claims: Iterable[str], in_namespace: Sequence[Pod]) -> Hold | None:
    """That the pod is still unscheduled and as we saw it, and that no other names one of these claims."""
    live = next((each for each in in_namespace if each.uid == pod.uid), None)
    if live is None or live.node or live.is_terminating or (live.labels, live.owner) != (pod.labels, pod.owner):
        return Hold(Kept.CHANGED, "the pod has just changed")
    names = set(claims)
    for other in in_namespace:
        if other.uid != pod.uid and (shared := names.intersection(volume.claim for volume in other.volumes)):
            return Hold(Kept.CLAIM_SHARED, f"the pod {other.name} names its claim {min(shared)} too")
    return None


def check_half(group: str, *, ready: int, size: int) -> Hold | None:
    """With less than half, the ready members may lack the latest writes."""
    if 2 * ready < size:
        return Hold(Reason.QUORUM, f"less than half of {group} is ready: {ready} of {size}")
    return None


def check_unready(member: str, since: float | None, policy: Policy, now: float) -> Hold | None:
    """One member is replaced at a time, so any other that is not ready must be stuck just as this one is.

    `since` is when the node that pins that member went out of service. It is None if there is no such node.
    """
    if since is None or now < since + (policy.replace_after or 0):
        return Hold(Kept.OTHER_MEMBER, f"the member {member} is not ready, and may yet become so")
    return None


def check_notes(pod: Pod, group: str, members: int, notes: Iterable[Note], wall: float) -> Hold | None:
    """`check_unready` cannot see a member that was just deleted, or one that an earlier leader is about to delete."""
    for note in notes:
        if note.group != group or note.pod_uid == pod.uid:
            continue
        age = wall - note.at
        if age < LANDING_SECONDS or (age < _RECREATE_SECONDS and members < note.members):
            return Hold(Kept.OTHER_MEMBER, f"the replacement of the member {note.pod} has only just begun")
    return None


def deleting(claim: Claim) -> Hold:
    return Hold(Kept.DELETING, f"its claim {claim.name} is being deleted; a finalizer can delay that")


def note_for(pod: Pod, pin: Pin, group: str, members: int, wall: float) -> Note:
    claims = {claim.name: claim.uid for claim in pin.claims}
    return Note(NOTE_FORMAT, round(wall), pod.namespace, pod.name, pod.uid, pin.node, claims, group, members)


def remaining(note: Note, claims: Claims) -> list[Claim]:
    """The noted claims that still exist. An owner may have given the name of another to a new claim."""
    return [claim for name, uid in note.claims.items() if (claim := claims.get(name)) and claim.uid == uid]


def has_begun(note: Note, claims: Claims) -> bool:
    return sum(not claim.is_terminating for claim in remaining(note, claims)) < len(note.claims)


def is_half_done(note: Note, claims: Claims) -> bool:
    """Whether some noted claims are left and some not. If a new claim has a volume, a pod may have run on the mix."""
    new = [claim for name, uid in note.claims.items() if (claim := claims.get(name)) and claim.uid != uid]
    is_mixed = note.claims.keys() <= claims.keys() and has_begun(note, claims) and bool(remaining(note, claims))
    return is_mixed and not any(claim.volume for claim in new)

"""Reads what the rules of `rules.replacement` need, and applies them. It writes nothing, so the commands use it too."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec

from kubeloop.api import Api, decode
from kubeloop.objects import OUT_OF_SERVICE, View
from kubeloop.wire import resource_path
from taintmanager.objects import Pod
from taintmanager.parsing import parse_pod
from taintmanager.policy.matching import Policy, RankedPolicies
from taintmanager.replacement.notes import read_notes
from taintmanager.review.groups import Counts, group_of
from taintmanager.review.reviewer import Reviewer
from taintmanager.review.volumes import read_claims
from taintmanager.rules import replacement as rules
from taintmanager.rules.deadlines import Deadline
from taintmanager.rules.decision import Step, Verdict
from taintmanager.rules.holds import Hold
from taintmanager.rules.pinning import Claims, Pin, are_all_bound, find_pin
from taintmanager.rules.replacement import Kept, Note
from taintmanager.snapshot import Snapshot


class Allowed(NamedTuple):
    """Every rule allows a replacement. The hook has not been asked."""

    pin: Pin
    note: Note
    member_nodes: frozenset[str]
    """The nodes of the members that were counted as ready."""


class _StatefulSetSpec(View, frozen=True):
    replicas: int = 1


class _StatefulSet(View, frozen=True):
    spec: _StatefulSetSpec = _StatefulSetSpec()


def dead_pin(snapshot: Snapshot, claims: Claims) -> Pin | None:
    """What pins a pod with these claims, if that is to a node that is Unknown or has gone."""
    pin = find_pin(claims, snapshot.node_index)
    return pin if pin and (not pin.node or snapshot.nodes[pin.node].ready == "Unknown") else None


def as_if_on(pod: Pod, pin: Pin) -> Pod:
    return msgspec.structs.replace(pod, node=pin.node)


def check_due(snapshot: Snapshot, pod: Pod, pin: Pin, policies: RankedPolicies | None = None) -> Verdict | Hold:
    """The rules that need no request. The verdict has the policy, its `minReady`, and the hook that must approve."""
    now = snapshot.clock.now()
    if not pin.node:
        return Hold(Kept.NO_NODE, "without a Node, nothing shows that the machine is off")
    if not snapshot.is_ours(pod):
        return Hold(Kept.NOT_ENABLED, "--pod-selector leaves it out")
    facts = snapshot.facts(as_if_on(pod, pin), now, None, policies)
    if isinstance(policy := rules.check_override(facts.override_at(now)) or rules.choose_policy(facts), Hold):
        return policy
    since, after = snapshot.out_of_service_since(pin.node), policy.replace_after or 0
    if hold := rules.check_owner(pod) or rules.check_time(policy, pin.node, since, now):
        return hold
    assert since is not None
    deadline = Deadline(since + after, OUT_OF_SERVICE, after, None, by_policy=True)
    return Verdict(Step.EVICT, deadline, policy, policy.hook or snapshot.settings.hook, min_ready=policy.min_ready)


async def check_live(api: Api, reviewer: Reviewer, snapshot: Snapshot, pod: Pod, verdict: Verdict) -> Allowed | Hold:
    """The other rules, by consistent reads, for a pod that `check_due` gave this verdict. Raises ApiError."""
    if isinstance(counts := await reviewer.check_quorum(snapshot, pod, verdict), Hold):
        return counts
    assert counts  # A pod with no group does not meet minReady.
    assert verdict.policy
    if hold := await _check_unready(api, snapshot, counts, verdict.policy):
        return hold
    pods, members = await read_pods(api, pod.namespace), [pod, *(member.pod for member in counts.members)]
    if (group := group_of(pod, verdict.policy)) and _uids(filter(group.has, pods)) != _uids(members):
        return Hold(Kept.CHANGED, "its group has just changed")
    size = len(members) + await _count_missing(api, members, pods)
    pin = dead_pin(snapshot, await read_claims(api, pod))
    if pin is None or check_due(snapshot, pod, pin) != verdict:
        return Hold(Kept.CHANGED, "its claims, its node or its policy have just changed")
    if terminating := [claim for claim in pin.claims if claim.is_terminating]:
        return rules.deleting(terminating[0])
    wall = snapshot.clock.wall()
    return (
        rules.check_half(counts.name, ready=counts.ready, size=size)
        or rules.check_pods(pod, (claim.name for claim in pin.claims), pods)
        or rules.check_notes(pod, counts.name, len(members), (await read_notes(api)).values(), wall)
        or Allowed(pin, rules.note_for(pod, pin, counts.name, len(members), wall), counts.nodes)
    )


async def read_pods(api: Api, namespace: str) -> list[Pod]:
    """A pod that cannot be parsed is an error here, since it may name a claim."""
    return [parse_pod(raw) async for raw in api.items(resource_path("pods", namespace=namespace))]


async def _check_unready(api: Api, snapshot: Snapshot, counts: Counts, policy: Policy) -> Hold | None:
    for pod in (member.pod for member in counts.members if not member.is_ready):
        claims = await read_claims(api, pod)
        pin = find_pin(claims, snapshot.node_index) if are_all_bound(claims) else None
        since = snapshot.out_of_service_since(pin.node) if pin else None
        if hold := rules.check_unready(pod.name, since, policy, snapshot.clock.now()):
            return hold
    return None


async def _count_missing(api: Api, members: Sequence[Pod], in_namespace: Sequence[Pod]) -> int:
    """The pods that the members' StatefulSets should have and lack.

    While one of its pods is Pending, an OrderedReady StatefulSet creates none with a higher ordinal. Without this, a
    group of three that has lost two machines would look like a group of two.
    """
    missing, existing = 0, Counter(_stateful_sets(in_namespace))
    for name in dict.fromkeys(_stateful_sets(members)):
        raw = await api.get(resource_path("statefulsets", name, namespace=members[0].namespace, group="apps/v1"))
        missing += max(0, decode(raw, _StatefulSet).spec.replicas - existing[name])
    return missing


def _stateful_sets(pods: Iterable[Pod]) -> Iterable[str]:
    return (pod.owner.name for pod in pods if pod.owner and pod.owner.kind == "StatefulSet")


def _uids(pods: Iterable[Pod]) -> set[str]:
    return {pod.uid for pod in pods}

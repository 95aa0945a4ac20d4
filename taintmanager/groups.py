"""Pods that stand or fall together, and how many of them still stand."""

from collections.abc import Container
from typing import NamedTuple

from kubeloop.api import Api
from kubeloop.parsing import Parser
from kubeloop.wire import resource_path
from taintmanager.conditions import is_marked_by_us
from taintmanager.objects import Pod, parse_pod
from taintmanager.policy.matching import Policy

_INTERCHANGEABLE = ("ReplicaSet", "Job", "DaemonSet")
_STATEFUL_LABEL = "statefulset.kubernetes.io/pod-name"
_parse_member = Parser(parse_pod, "pods")
"""Leaving out one that cannot be understood can only lower `ready`."""


class Group(NamedTuple):
    namespace: str
    kind: str
    """The owner's kind, or the label's key."""
    value: str
    by_label: bool

    @property
    def name(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.value}"

    def has(self, pod: Pod) -> bool:
        if self.by_label:
            return pod.labels.get(self.kind) == self.value
        return pod.owner is not None and (pod.owner.kind, pod.owner.name) == (self.kind, self.value)


class Counts(NamedTuple):
    ready: int
    terminating: int


def group_of(pod: Pod, policy: Policy | None) -> Group | None:
    """A pod without its policy's label falls back on its owner, which is safer than having no group."""
    if policy and policy.group_by_label and policy.group_by_label in pod.labels:
        return Group(pod.namespace, policy.group_by_label, pod.labels[policy.group_by_label], by_label=True)
    if pod.owner and pod.owner.kind not in _INTERCHANGEABLE:
        return Group(pod.namespace, pod.owner.kind, pod.owner.name, by_label=False)
    return None


async def read_counts(
    api: Api, group: Group, pod: Pod, as_if_evicted: Container[str], as_if_dead: str | None
) -> Counts:
    """The other members, by a consistent read.

    `as_if_evicted` are the UIDs that a dry run would have deleted, and `as_if_dead` the node that a plan has fail.
    """
    query = {}
    if group.by_label:
        query["labelSelector"] = f"{group.kind}={group.value}"
    elif _STATEFUL_LABEL in pod.labels:
        query["labelSelector"] = _STATEFUL_LABEL
    ready = terminating = 0
    async for raw in api.items(resource_path("pods", namespace=group.namespace), query):
        member = _parse_member(raw)
        if member is None or member.uid == pod.uid or not group.has(member):
            continue
        # While our mark is on a member a delete may be in flight, even one from an earlier leader.
        if member.is_terminating or is_marked_by_us(member) or member.uid in as_if_evicted:
            terminating += 1
        elif member.is_ready and member.node != as_if_dead:
            ready += 1
    return Counts(ready, terminating)

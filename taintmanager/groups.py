"""Pods that stand or fall together, and how many of them still stand."""

import asyncio
from collections.abc import Callable, Container, Coroutine
from typing import Any, NamedTuple

from kubeloop.api import Api
from kubeloop.parsing import Parser
from kubeloop.wire import resource_path
from taintmanager.conditions import is_marked_by_us
from taintmanager.objects import Pod, parse_pod
from taintmanager.policy.matching import Policy
from taintmanager.selectors import Selector, selects

_INTERCHANGEABLE = ("ReplicaSet", "Job", "DaemonSet")
_STATEFUL_LABEL = "statefulset.kubernetes.io/pod-name"
_NODES_AT_ONCE = 8
_parse_member = Parser(parse_pod, "pods")
"""Leaving out one that cannot be understood can only lower `ready`."""


class Group(NamedTuple):
    namespace: str
    kind: str
    """The owner's kind, or the labels' keys separated by commas."""
    value: str
    """The owner's name, or the labels' values."""
    selector: Selector | None = None
    """Of a group by labels, its policy's. An operator puts the same labels on poolers, jobs and exporters."""

    @property
    def name(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.value}"

    @property
    def labels(self) -> dict[str, str]:
        return dict(zip(self.kind.split(","), self.value.split(","), strict=True))

    def has(self, pod: Pod) -> bool:
        if self.selector is not None:
            return self.labels.items() <= pod.labels.items() and selects(self.selector, pod.labels)
        return pod.owner is not None and (pod.owner.kind, pod.owner.name) == (self.kind, self.value)


class Counts(NamedTuple):
    ready: int
    terminating: int
    nodes: frozenset[str]
    """Those of the ready members."""


def group_of(pod: Pod, policy: Policy | None) -> Group | None:
    """A pod that lacks one of its policy's labels falls back on its owner, which is safer than having no group."""
    if policy and (keys := policy.group_by_labels) and all(key in pod.labels for key in keys):
        return Group(pod.namespace, ",".join(keys), ",".join(pod.labels[key] for key in keys), policy.pod_selector)
    if pod.owner and pod.owner.kind not in _INTERCHANGEABLE:
        return Group(pod.namespace, pod.owner.kind, pod.owner.name)
    return None


async def read_counts(
    api: Api,
    group: Group,
    pod: Pod,
    as_if_evicted: Container[str],
    is_node_ready: Callable[[str], Coroutine[Any, Any, bool]],
) -> Counts:
    """The other members, by a consistent read. `as_if_evicted` are the UIDs that a dry run would have deleted."""
    query = {}
    if group.selector is not None:
        query["labelSelector"] = ",".join(f"{key}={value}" for key, value in group.labels.items())
    elif _STATEFUL_LABEL in pod.labels:
        query["labelSelector"] = _STATEFUL_LABEL
    terminating, placed = 0, []
    async for raw in api.items(resource_path("pods", namespace=group.namespace), query):
        member = _parse_member(raw)
        if member is None or member.uid == pod.uid or not group.has(member):
            continue
        # While our mark is on a member a delete may be in flight, even one from an earlier leader.
        if member.is_terminating or is_marked_by_us(member) or member.uid in as_if_evicted:
            terminating += 1
        elif member.is_ready:
            placed.append(member.node)
    # A dead kubelet leaves its pods saying Ready, until a node lifecycle controller gets round to them.
    names, nodes = sorted(set(placed)), set[str]()
    for start in range(0, len(names), _NODES_AT_ONCE):
        batch = names[start : start + _NODES_AT_ONCE]
        answers = await asyncio.gather(*map(is_node_ready, batch))
        nodes.update(name for name, is_ready in zip(batch, answers, strict=True) if is_ready)
    return Counts(sum(node in nodes for node in placed), terminating, frozenset(nodes))

"""The EvictionReview for one pod."""

import uuid
from collections.abc import Callable, Container, Mapping
from datetime import UTC, datetime

import msgspec

import hooks
from taintmanager.clocks import NodeClocks
from taintmanager.groups import Counts, Group
from taintmanager.objects import Node, Pod
from taintmanager.volumes import Tie


def review_id(pod: Pod, clocks: NodeClocks) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"taintmanager.dev/{pod.uid}/{clocks.episode}"))


def pod_digest(pod: Pod) -> int:
    """It changes with whatever a review says of the pod."""
    described = pod.labels, pod.annotations, pod.owner, pod.phase, pod.priority, pod.volumes
    return hash(msgspec.json.encode(described, order="deterministic"))


def build_review(
    pod: Pod,
    node: Node,
    clocks: NodeClocks,
    *,
    due_at: float,
    ties: Mapping[str, Tie],
    local_volumes: Container[str],
    group: tuple[Group, Counts] | None,
    cluster: hooks.Cluster,
    dry_run: bool,
    to_wall: Callable[[float], float],
) -> hooks.Review:
    def date(moment: float) -> datetime:
        return datetime.fromtimestamp(int(to_wall(moment)), UTC)

    return hooks.Review(
        id=review_id(pod, clocks),
        dry_run=dry_run,
        due_since=date(due_at),
        pod=hooks.Pod(
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.uid,
            labels=pod.labels,
            annotations=pod.annotations,
            owner=hooks.Owner(kind=pod.owner.kind, name=pod.owner.name) if pod.owner else None,
            phase=pod.phase,
            priority=pod.priority,
            volumes=tuple(
                hooks.Volume(
                    name=volume.name,
                    type=volume.type,
                    claim=volume.claim,
                    path=ties[volume.name].path if volume.name in ties else None,
                    read_only=volume.is_read_only,
                    local=volume.name in local_volumes,
                )
                for volume in pod.volumes
            ),
        ),
        node=hooks.Node(name=node.name, labels=node.labels, zone=node.zone, ready=node.ready),
        taints=tuple(hooks.Taint(key=clock.key, value=clock.value, since=date(clock.since)) for clock in clocks.taints),
        group=hooks.Group(name=group[0].name, ready=group[1].ready, terminating=group[1].terminating)
        if group
        else None,
        cluster=cluster,
    )

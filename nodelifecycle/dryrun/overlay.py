"""The dry-run overlay: the writes that a dry run would have sent, laid over the real nodes.

The controller then sees the effect of each write. So it decides each one only once, and goes on to those that follow.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from kubeloop.objects import Taint
from nodelifecycle.cache import NodeChange
from nodelifecycle.dryrun.comparison import MARK_UNKNOWN, Comparison, taint_action
from nodelifecycle.health.conditions import KUBELET_CONDITIONS, MarkUnknown
from nodelifecycle.health.heartbeats import Heartbeats, kubelet_posted_status
from nodelifecycle.health.pods import Pod
from nodelifecycle.nodes import UNKNOWN, Condition, Node
from nodelifecycle.taints.plan import Edit, TaintId, is_owned, taint_id, taints_by_id


@dataclass(slots=True)
class _Unsent:
    """One real node, and the unsent writes to it and its pods."""

    real: Node
    unknown_since: str | None = None
    taints: dict[TaintId, Taint | None] = field(default_factory=dict)
    """None is a removal."""
    labels: tuple[tuple[str, str], ...] = ()
    rule_annotation: str | None = None
    pod_uids: set[str] = field(default_factory=set)

    def applied(self) -> Node:
        node = self.real
        if self.unknown_since:
            others = (c for c in node.conditions if c.type not in KUBELET_CONDITIONS)
            unknown = (Condition(type_, UNKNOWN, None, self.unknown_since) for type_ in KUBELET_CONDITIONS)
            node = replace(node, ready=UNKNOWN, conditions=(*unknown, *others))
        kept = (taint for taint in node.taints if taint_id(taint) not in self.taints)
        return replace(
            node,
            taints=(*kept, *filter(None, self.taints.values())),
            labels_to_set=tuple(label for label in node.labels_to_set if label not in self.labels),
            rule_annotation=node.rule_annotation if self.rule_annotation is None else self.rule_annotation,
        )


class DryRunOverlay:
    """The cache's `NodeOverlay`, and the pod marker's `PodOverlay`."""

    def __init__(self, heartbeats: Heartbeats, comparison: Comparison) -> None:
        self._heartbeats = heartbeats
        self._comparison = comparison
        self._nodes: dict[str, _Unsent] = {}

    def apply(self, real: Node) -> Node:
        unsent = self._nodes.setdefault(real.name, _Unsent(real))
        old, unsent.real = unsent.real, real
        self._comparison.on_real_node(old, real, we_marked=bool(unsent.unknown_since), our_taints=unsent.taints)
        # Drop our Unknown once it is real, or once the kubelet is back, since its next status would have replaced it.
        if real.ready == UNKNOWN or kubelet_posted_status(old, real) or self._heartbeats.is_reporting(real.name):
            unsent.unknown_since = None
            self._comparison.stop_expecting(real.name, MARK_UNKNOWN)
        self._drop_real_taint_changes(unsent)
        return unsent.applied()

    def write(self, node: Node, change: NodeChange) -> Node:
        unsent = self._nodes[node.name]
        match change:
            case MarkUnknown():
                unsent.unknown_since = change.transition_time
                self._comparison.expect(node.name, MARK_UNKNOWN, MARK_UNKNOWN)
            case Edit():
                for step in change.steps:
                    unsent.taints[taint_id(step.taint)] = step.taint if step.adds else None
                    if is_owned(step.taint):
                        action = taint_action(step.taint, adds=step.adds)
                        self._comparison.expect(node.name, taint_id(step.taint), action)
                unsent.labels += change.labels
                if change.rule_annotation != node.rule_annotation:
                    unsent.rule_annotation = change.rule_annotation
                self._drop_real_taint_changes(unsent)
            case _:
                raise TypeError(f"a dry run cannot apply {change!r}")
        return unsent.applied()

    def forget(self, name: str) -> None:
        del self._nodes[name]
        self._comparison.forget(name)

    def mark_pod(self, pod: Pod) -> None:
        self._nodes[pod.node].pod_uids.add(pod.uid)
        self._comparison.expect(pod.node, pod.uid, f"mark pod {pod} not ready")

    def has_marked(self, pod: Pod) -> bool:
        return pod.uid in self._nodes[pod.node].pod_uids

    def forget_pod(self, pod: Pod) -> None:
        """The pod has been deleted, or is really not ready now."""
        self._nodes[pod.node].pod_uids.discard(pod.uid)
        self._comparison.stop_expecting(pod.node, pod.uid)

    def forget_pods_on(self, name: str) -> None:
        if unsent := self._nodes.get(name):
            while unsent.pod_uids:
                self._comparison.stop_expecting(name, unsent.pod_uids.pop())

    def _drop_real_taint_changes(self, unsent: _Unsent) -> None:
        """Drop each addition and removal that the real node already shows."""
        real = taints_by_id(unsent.real)
        for id_, taint in list(unsent.taints.items()):
            if (taint is not None) == (id_ in real):
                del unsent.taints[id_]
                self._comparison.stop_expecting(unsent.real.name, id_)

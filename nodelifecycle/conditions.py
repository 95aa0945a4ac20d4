"""What a silent node's conditions become."""

from collections.abc import Iterator

from kubeloop.clock import timestamp
from nodelifecycle.nodes import UNKNOWN, Node

KUBELET_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")

_STOPPED = {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
_NEVER = {"reason": "NodeStatusNeverUpdated", "message": "Kubelet never posted node status."}


def unknown_conditions(node: Node, stamp: str) -> Iterator[dict[str, str]]:
    """Entries of a strategic merge patch, so any field that is not named here keeps its value."""
    for type_ in KUBELET_CONDITIONS:
        change = {"type": type_, "status": UNKNOWN, "lastTransitionTime": stamp}
        if (condition := node.condition(type_)) is None:
            yield change | _NEVER | {"lastHeartbeatTime": timestamp(node.created)}
        elif condition.status != UNKNOWN:
            yield change | _STOPPED

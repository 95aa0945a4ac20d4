"""The status patch that sets a silent node's conditions to Unknown."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from nodelifecycle.nodes import UNKNOWN, Node

KUBELET_CONDITIONS = ("Ready", "MemoryPressure", "DiskPressure", "PIDPressure")

_STOPPED = {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
_NEVER = {"reason": "NodeStatusNeverUpdated", "message": "Kubelet never posted node status."}


@dataclass(frozen=True)
class MarkUnknown:
    subresource: ClassVar[str] = "status"

    transition_time: str
    creation_time: str
    """The node's. It becomes the lastHeartbeatTime of a condition that the kubelet never posted."""

    def patch(self, node: Node) -> dict[str, Any]:
        return {"status": {"conditions": list(self.conditions(node))}}

    def conditions(self, node: Node) -> Iterator[dict[str, str]]:
        """The API server merges these by type, so any field that is not named here keeps its value."""
        for type_ in KUBELET_CONDITIONS:
            change = {"type": type_, "status": UNKNOWN, "lastTransitionTime": self.transition_time}
            if (condition := node.condition(type_)) is None:
                yield change | _NEVER | {"lastHeartbeatTime": self.creation_time}
            elif condition.status != UNKNOWN:
                yield change | _STOPPED

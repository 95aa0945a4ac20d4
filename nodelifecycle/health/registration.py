"""Records the built-in's RegisteredNode and RemovingNode events."""

from collections.abc import Iterable

from kubeloop.events import Recorder
from kubeloop.logs import Log
from nodelifecycle.nodes import Node

log = Log(__name__)


class Registration:
    def __init__(self, events: Recorder) -> None:
        self._events = events
        self._registered: set[str] = set()
        """Node UIDs. A replica that becomes the leader again does not repeat their events."""

    def on_node(self, old: Node | None, new: Node | None) -> None:
        if new is not None and new.uid not in self._registered:
            self._registered.add(new.uid)
            message = f"Node {new.name} event: Registered Node {new.name} in Controller"
            self._events.record(new.reference, "Normal", "RegisteredNode", message)
        elif new is None and old is not None:
            self._registered.discard(old.uid)
            log.info("node is gone", node=old.name)
            message = f"Node {old.name} event: Removing Node {old.name} from Controller"
            self._events.record(old.reference, "Normal", "RemovingNode", message)

    def forget_all_but(self, nodes: Iterable[Node]) -> None:
        """Drop the nodes that were deleted while this replica was a standby."""
        self._registered &= {node.uid for node in nodes}

"""The taints that fencing adds, and what they say about a node.

They are the only record on the Node, since a kubelet may edit its own annotations and status but not its taints.

The fencing taint's value is the boot ID that the node had when we added it. It has a `timeAdded` only if we set out to
turn the machine off, and that is then the time of the latest try.
"""

from kubeloop.objects import OUT_OF_SERVICE, Taint
from nodelifecycle.nodes import UNKNOWN, Node

FENCING = "taintmanager.dev/fencing"
SHUTDOWN = "nodeshutdown"
NEVER_OFF_VALUE = "never-off"
"""The fencing taint's value from when a node returns without having booted, until the stop has been stored."""
FENCING_KEYS = frozenset({FENCING, OUT_OF_SERVICE})


def fencing_taint(node: Node) -> Taint | None:
    return next((taint for taint in node.taints if taint.key == FENCING and taint.effect == "NoSchedule"), None)


def is_out_of_service(node: Node) -> bool:
    """Whether anyone has put it out of service. Kubernetes looks only at the taint's key."""
    return any(taint.key == OUT_OF_SERVICE for taint in node.taints)


def our_out_of_service(node: Node) -> Taint | None:
    """Rule 8: one without the fencing taint is an operator's.

    So is one without a `timeAdded`, which `kubectl taint` may add while we are turning the machine off.
    """
    if fencing_taint(node) is None:
        return None
    ours = OUT_OF_SERVICE, SHUTDOWN, "NoExecute"
    return next((each for each in node.taints if (each.key, each.value, each.effect) == ours and each.time_added), None)


def has_returned(node: Node) -> bool:
    """Whether a fenced node's kubelet has posted a status since. We fence only a node that is Unknown."""
    taint = fencing_taint(node)
    return taint is not None and (node.ready != UNKNOWN or node.boot_id != taint.value)


def was_never_off(node: Node) -> bool:
    """Rule 8: whether a fenced node has returned without booting."""
    if (taint := fencing_taint(node)) is None:
        return False
    if our_out_of_service(node) is None:
        return taint.value == NEVER_OFF_VALUE
    return has_returned(node) and node.boot_id == taint.value


def not_after(announced_at: float, timeout: float) -> float:
    """The `notAfter` of an `off` that a fencing taint announced. `timeAdded` is cut to the second, so round it up."""
    return announced_at + 1 + timeout


def off_ends_at(announced_at: float, timeout: float) -> float:
    """Rule 7: when that request is surely over, with a second for the service's clock. Any replica can work it out."""
    return not_after(announced_at, timeout) + timeout + 1

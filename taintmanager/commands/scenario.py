"""A copy of the snapshot in which some nodes have more taints."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from kubeloop.objects import HEALTH_TAINTS, NOT_READY, OUT_OF_SERVICE, UNREACHABLE, Taint
from taintmanager.commands.snapshot import CommandSnapshot
from taintmanager.objects import Node
from taintmanager.rules.clocks import advance

_UNSTORED = "The clock of a taint that the node already has is not stored, so it is counted from now."
_OFF = "This supposes that the machine is off. Never mark one that may still run as out of service."
_FAILED = "This supposes that the node has failed: on a Ready node a health taint evicts nothing."


def suppose(real: CommandSnapshot, names: Iterable[str], taints: Sequence[Taint]) -> CommandSnapshot:
    """Add the taints as `kubectl taint --overwrite` would. One that is there keeps its clock."""
    snapshot, added = real.copy(), {taint.key: taint for taint in taints}
    for name in names:
        if not snapshot.knows_clocks(name):
            snapshot.note(_UNSTORED)
        node = snapshot.nodes[name] = _tainted(snapshot, real.nodes[name], added)
        if real.nodes[name].is_ready and not node.is_ready:
            snapshot.ready_nodes.remove(name)
            snapshot.failed_nodes.add(name)
        clocks = advance(snapshot.clocks.get(name), node, snapshot.now, gap_seconds=None)
        assert clocks
        snapshot.clocks[name] = clocks
    return snapshot


def _tainted(snapshot: CommandSnapshot, node: Node, added: dict[str, Taint]) -> Node:
    present = {taint.key: taint for taint in node.taints}
    if OUT_OF_SERVICE in added:
        if node.ready != "Unknown":
            snapshot.note(_OFF)
            present.pop(NOT_READY, None)
            present.setdefault(UNREACHABLE, Taint(UNREACHABLE, "", "NoExecute"))
        node = replace(node, ready="Unknown", has_out_of_service_taint=True, fenced_boot_id=None)
    if node.is_ready and added.keys() & HEALTH_TAINTS:
        snapshot.note(_FAILED)
        node = replace(node, ready="Unknown" if UNREACHABLE in added else "False")
    return replace(node, taints=tuple((present | added).values()))

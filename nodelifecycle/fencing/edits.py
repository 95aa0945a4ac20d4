"""The taints that fencing writes."""

from kubeloop.objects import OUT_OF_SERVICE, UNREACHABLE, Taint
from nodelifecycle.nodes import Node
from nodelifecycle.taints.out_of_service import FENCING, SHUTDOWN, fencing_taint
from nodelifecycle.taints.plan import NO_SCHEDULE, Edit, Step, is_health_taint
from nodelifecycle.taints.rules import NO_EXECUTE


def fence(node: Node, time_added: str) -> Edit:
    """Rule 3: the three taints, in one write. The fencing taint keeps its time, since an `off` may be under way."""
    cause, old = "the machine is off", fencing_taint(node)
    health = list(filter(is_health_taint, node.taints))
    steps = [
        Step(True, Taint(OUT_OF_SERVICE, SHUTDOWN, NO_EXECUTE, time_added), cause),
        *(Step(False, taint, cause) for taint in health if taint.key != UNREACHABLE),
        *_set_fencing_taint(node, node.boot_id, old.time_added if old else None, cause),
    ]
    if all(taint.key != UNREACHABLE for taint in health):
        steps.append(Step(True, Taint(UNREACHABLE, "", NO_EXECUTE, time_added), cause))
    return Edit(tuple(steps), (), node.rule_annotation)


def announce_off(node: Node, boot_id: str, time_added: str) -> Edit:
    """Rule 7: keep new pods away from a machine that is about to be turned off."""
    steps = _set_fencing_taint(node, boot_id, time_added, "the machine is about to be turned off")
    return Edit(tuple(steps), (), node.rule_annotation)


def _set_fencing_taint(node: Node, boot_id: str, time_added: str | None, cause: str) -> list[Step]:
    old, new = fencing_taint(node), Taint(FENCING, boot_id, NO_SCHEDULE, time_added)
    if old == new:
        return []
    return [*([Step(False, old, "it is replaced")] if old else []), Step(True, new, cause)]

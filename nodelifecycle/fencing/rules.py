"""Whether a silent node may be fenced, and whether its machine may be turned off.

Each `check_` function returns why not, or None if it has no objection. The numbers are those of docs/fencing.md.
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from kubeloop.objects import UNREACHABLE
from nodelifecycle.fencing.reasons import Reason, Wait
from nodelifecycle.fencing.state import PowerOff
from nodelifecycle.nodes import TRUE, UNKNOWN, Node
from nodelifecycle.taints.out_of_service import is_out_of_service, our_out_of_service
from nodelifecycle.taints.plan import is_health_taint
from nodelifecycle.taints.zones import are_all_down, count_zones

ON, OFF, ERROR = "on", "off", "error"

_STORM_SHARE = 0.2
_TAINT_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class Answer(NamedTuple):
    """What came of one request to the power service."""

    power: str
    """ON, OFF, `unknown`, or ERROR if there was no answer."""
    detail: str = ""


class Census(NamedTuple):
    is_storm: bool = False
    all_zones_down: bool = False


@dataclass(frozen=True)
class Facts:
    """What a decision about one node depends on, apart from the node and the power service's answer."""

    census: Census
    is_stopped: bool = False
    store_works: bool = True
    is_blind: bool = False
    is_witnessed: bool = True
    has_wrong_address: bool = False
    is_past_grace: bool = False
    rules_only: bool = False
    leaders_node: str = ""


class Asked(NamedTuple):
    """How things stood when we asked about a silent node."""

    uid: str
    boot_id: str
    heard_at: float
    expires_at: float


class Others(NamedTuple):
    """The nodes that have yet to show that an `off` did not hit them."""

    awaited: list[str]
    lost: list[str]
    """Those that never will. A Node that has been deleted is given by its UID."""


def is_evidence(answer: Answer) -> bool:
    """Rule 1. The answer must be to a `status`."""
    return answer.power == OFF


def check_witness(facts: Facts) -> Wait | None:
    """Rule 2."""
    if facts.is_witnessed:
        return None
    return Wait(Reason.WRONG_ADDRESS if facts.has_wrong_address else Reason.UNTESTED)


def is_still_silent(asked: Asked, node: Node, *, heard_at: float, now: float) -> bool:
    """Rule 3. An answer can be late, so it is void after any heartbeat, even if the node has gone silent again."""
    return (node.uid, node.boot_id, heard_at) == (asked.uid, asked.boot_id, asked.heard_at) and now <= asked.expires_at


def check_sight(facts: Facts) -> Wait | None:
    """Rule 3."""
    if facts.is_blind:
        return Wait(Reason.BLIND)
    return Wait(Reason.ALL_ZONES_DOWN) if facts.census.all_zones_down else None


def take_census(nodes: Collection[Node], silent: Collection[str]) -> Census:
    """Rule 4. A fenced node is Unknown, so it counts."""
    failing = sum(node.ready != TRUE or node.name in silent for node in nodes)
    return Census(
        is_storm=failing > 1 and failing > _STORM_SHARE * len(nodes),
        all_zones_down=are_all_down(zone.if_late_nodes_fail for zone in count_zones(nodes, silent).values()),
    )


def check_storm(node: Node, facts: Facts) -> Wait | None:
    """Rule 4. The node has had its zone's turn once it has the `unreachable` taint."""
    had_turn = node.ready == UNKNOWN and any(each.key == UNREACHABLE for each in filter(is_health_taint, node.taints))
    return Wait(Reason.STORM) if facts.census.is_storm and not (facts.is_past_grace and had_turn) else None


def check_machine(node: Node, facts: Facts) -> Wait | None:
    """Rule 5, but for the pods, which `pods.check_pods` judges."""
    if node.is_control_plane:
        return Wait(Reason.CONTROL_PLANE)
    if node.name == facts.leaders_node:
        return Wait(Reason.LEADERS_NODE)
    return None if node.ready == UNKNOWN else Wait(Reason.NOT_UNKNOWN_YET)


def check_one_at_a_time(node: Node, under_way: PowerOff | None) -> Wait | None:
    """Rule 5."""
    return Wait(Reason.ANOTHER_MACHINE, under_way.node) if under_way and under_way.uid != node.uid else None


def end_of_wait_for_returns(earlier: float, now: float, *, longest: float, next_try: float) -> float:
    """Rule 6 stops fencing if a reboot is reported only after an `off`. So an `off` waits for returning nodes.

    In a large cluster some node may always be returning, so the wait is not extended. `earlier` is its end so far. An
    `off` that was not sent within `next_try` seconds of that end was held by another rule, and waits anew.
    """
    return earlier if now <= earlier + next_try else now + longest


def find_others(
    request: PowerOff, names: Mapping[str, str], *, heard_since: Collection[str], late: Collection[str]
) -> Others:
    """Rule 6. `names` has each node's name by UID. `heard_since` are those that sent a heartbeat after the `off`."""
    awaited = [names.get(uid, uid) for uid in request.heartbeating if names.get(uid) not in heard_since]
    deleted = {uid for uid in request.heartbeating if uid not in names}
    return Others(awaited, [name for name in awaited if name in late or name in deleted])


def check_boot_id(node: Node) -> Wait | None:
    """Rules 7 and 8 rest on the boot ID, so it must be there, and fit in a taint."""
    return None if _TAINT_VALUE.fullmatch(node.boot_id) else Wait(Reason.NO_BOOT_ID)


def check_stop(facts: Facts) -> Wait | None:
    """Rule 9. A store that does not work may hide a stop."""
    if facts.is_stopped:
        return Wait(Reason.STOPPED)
    return None if facts.store_works else Wait(Reason.STORE_UNAVAILABLE)


def check_scope(node: Node) -> Wait | None:
    """Why there is nothing to ask about this node."""
    if is_out_of_service(node):
        return Wait(Reason.POWERED_OFF if our_out_of_service(node) else Reason.OPERATOR)
    return None if node.is_selected else Wait(Reason.NOT_SELECTED)


def check_any_action(node: Node, facts: Facts) -> Wait | None:
    return check_scope(node) or check_stop(facts) or check_sight(facts) or check_boot_id(node) or check_witness(facts)


def check_fence(node: Node, facts: Facts) -> Wait | None:
    """For a node whose machine reads off."""
    is_the_built_ins_turn = facts.rules_only and node.ready != UNKNOWN
    wait = check_any_action(node, facts) or check_storm(node, facts)
    return wait or (Wait(Reason.NOT_UNKNOWN_YET) if is_the_built_ins_turn else None)


def check_power_off(node: Node, facts: Facts) -> Wait | None:
    """For a node whose machine does not read off."""
    wait = check_any_action(node, facts) or check_machine(node, facts)
    return wait or (Wait(Reason.STORM) if facts.census.is_storm else None)


def why_not_off(answer: Answer) -> Wait:
    reason = {ON: Reason.POWER_ON, ERROR: Reason.SERVICE_ERROR}.get(answer.power, Reason.POWER_UNKNOWN)
    return Wait(reason, answer.detail)

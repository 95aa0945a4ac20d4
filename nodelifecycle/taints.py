"""The taints and labels that a node should have.

A taint that is already right is kept as it is, and one that is not ours is never touched, so a node that needs
nothing gives no edit and costs no write.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from kubeloop.objects import HEALTH_TAINTS, NOT_READY, UNREACHABLE, Taint
from nodelifecycle.nodes import FALSE, RULE_RECORD, TRUE, UNKNOWN, Node
from nodelifecycle.rules import record_of, recorded_taints

NO_SCHEDULE, NO_EXECUTE = "NoSchedule", "NoExecute"
HEALTH, RULES = "health", "rules"
"""A zone's two queues for NoExecute taints: one for both health taints, and one for the taints of all rules."""

_UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
_KEY_FOR_CONDITION = {
    ("Ready", FALSE): NOT_READY,
    ("Ready", UNKNOWN): UNREACHABLE,
    ("MemoryPressure", TRUE): "node.kubernetes.io/memory-pressure",
    ("DiskPressure", TRUE): "node.kubernetes.io/disk-pressure",
    ("PIDPressure", TRUE): "node.kubernetes.io/pid-pressure",
    ("NetworkUnavailable", TRUE): "node.kubernetes.io/network-unavailable",
}
OWNED_KEYS = frozenset({*_KEY_FOR_CONDITION.values(), _UNSCHEDULABLE})


class Step(NamedTuple):
    adds: bool
    taint: Taint
    cause: str
    turn: str | None = None
    """The turn in the zone's queue that this uses up."""


@dataclass(frozen=True)
class Situation:
    """What an edit depends on, apart from the node."""

    rules_only: bool = False
    all_zones_down: bool = False
    turns: Collection[str] = ()
    """The queues in which it is this node's turn: HEALTH, RULES, both or neither."""
    rule_taints: Mapping[Taint, bool] | None = None
    """The taint of each rule that the node matches, and whether it has matched for long enough."""
    clearing: Collection[Taint] = ()
    """The taint of each rule that matched less than `clearAfter` ago. It stays if it is there, but is not added."""


@dataclass(frozen=True)
class Edit:
    steps: tuple[Step, ...]
    labels: tuple[tuple[str, str], ...]
    rule_record: str

    def taints_of(self, node: Node) -> tuple[Taint, ...]:
        removed = {step.taint for step in self.steps if not step.adds}
        kept = (taint for taint in node.taints if taint not in removed)
        return (*kept, *(step.taint for step in self.steps if step.adds))

    def patch(self, node: Node) -> dict[str, object]:
        """The list of taints has no merge key, so only the version keeps this from erasing another writer's."""
        metadata: dict[str, object] = {"resourceVersion": str(node.version)}
        if self.labels:
            metadata["labels"] = dict(self.labels)
        if self.rule_record != node.rule_record:
            metadata["annotations"] = {RULE_RECORD: self.rule_record or None}
        return {"metadata": metadata} | ({"spec": {"taints": self.taints_of(node)}} if self.steps else {})


def plan(node: Node, situation: Situation, stamp: str) -> Edit | None:
    """`stamp` is the `timeAdded` of new taints."""
    steps, record = _rule_steps(node, situation, stamp)
    labels: tuple[tuple[str, str], ...] = ()
    if not situation.rules_only:
        steps = [*_no_schedule_steps(node, stamp), *_no_execute_steps(node, situation, stamp), *steps]
        labels = node.labels_owed
    return Edit(tuple(steps), labels, record) if steps or labels or record != node.rule_record else None


def is_health_taint(taint: Taint) -> bool:
    return taint.effect == NO_EXECUTE and taint.key in HEALTH_TAINTS


def is_owned(taint: Taint) -> bool:
    """Whether a node lifecycle controller answers for this taint, whoever set it."""
    return is_health_taint(taint) or (taint.effect == NO_SCHEDULE and taint.key in OWNED_KEYS)


def has_taint(node: Node, wanted: Taint) -> bool:
    return any(taint.key == wanted.key and taint.effect == wanted.effect for taint in node.taints)


def awaits_health_taint(node: Node) -> bool:
    return node.ready in (FALSE, UNKNOWN) and not any(map(is_health_taint, node.taints))


def describe(taint: Taint) -> str:
    """As `kubectl taint` takes it."""
    return f"{taint.key}={taint.value}:{taint.effect}" if taint.value else f"{taint.key}:{taint.effect}"


def _no_schedule_steps(node: Node, stamp: str) -> Iterator[Step]:
    causes = {
        key: f"{condition.type} is {condition.status}"
        for condition in node.conditions
        if (key := _KEY_FOR_CONDITION.get((condition.type, condition.status)))
    }
    if node.unschedulable:
        causes[_UNSCHEDULABLE] = "the node is cordoned"
    for taint in node.taints:
        if taint.effect == NO_SCHEDULE and taint.key in OWNED_KEYS and not causes.pop(taint.key, None):
            yield Step(False, taint, "the node's state does not call for it")
    for key, cause in causes.items():
        yield Step(True, Taint(key, "", NO_SCHEDULE, stamp), cause)


def _no_execute_steps(node: Node, situation: Situation, stamp: str) -> Iterator[Step]:
    present = [taint for taint in node.taints if is_health_taint(taint)]
    cause = f"Ready is {node.ready}"
    if node.ready == TRUE or situation.all_zones_down:
        yield from (Step(False, taint, cause if node.ready == TRUE else "every zone is down") for taint in present)
    elif key := _KEY_FOR_CONDITION.get(("Ready", node.ready or "")):
        # A swap needs no turn, and is one write, so the node is never seen bare.
        if (present or HEALTH in situation.turns) and all(taint.key != key for taint in present):
            yield Step(True, Taint(key, "", NO_EXECUTE, stamp), cause, None if present else HEALTH)
        yield from (Step(False, taint, cause) for taint in present if taint.key != key)


def _rule_steps(node: Node, situation: Situation, stamp: str) -> tuple[list[Step], str]:
    matching = situation.rule_taints or {}
    recorded = recorded_taints(node)
    steps, ours = [], []
    for taint in node.taints:
        # Ours always carry a time and never an owned key, so no record can claim what `kubectl taint` set.
        if recorded and taint in recorded and taint.time_added and taint.key not in OWNED_KEYS:
            as_in_rule = replace(taint, time_added=None)
            if as_in_rule in matching or as_in_rule in situation.clearing:
                ours.append(taint)
            else:
                steps.append(Step(False, taint, "no rule calls for it"))
    for taint, is_due in matching.items():
        turn = RULES if taint.effect == NO_EXECUTE else None
        if is_due and not has_taint(node, taint) and (turn is None or turn in situation.turns):
            ours.append(replace(taint, time_added=stamp))
            steps.append(Step(True, ours[-1], "a rule matches", turn))
    is_unchanged = not steps and set(ours) == set(recorded or ())
    return steps, node.rule_record if is_unchanged else record_of(ours)

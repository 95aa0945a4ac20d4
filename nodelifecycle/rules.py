"""Node rules: which nodes match, since when on our own clock, and which taints on a node are the rules' own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec

from kubeloop.objects import Taint
from nodelifecycle.nodes import Node

_SHORTEST_WAIT_SECONDS = 1.0
"""Before a NoExecute taint, so that the brake can count the other nodes that one faulty detector reports at once."""


@dataclass(frozen=True)
class Rule:
    condition: str
    status: str
    taint: Taint
    for_seconds: float = 0.0

    @property
    def wait_seconds(self) -> float:
        return max(self.for_seconds, _SHORTEST_WAIT_SECONDS if self.taint.effect == "NoExecute" else 0.0)


class Matches:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[tuple[str, str], list[Rule]] = {}
        for rule in rules:
            self._rules.setdefault((rule.condition, rule.status), []).append(rule)
        self._since: dict[str, dict[Rule, float]] = {}

    def note_node(self, old: Node | None, new: Node | None, *, now: float, after_gap: bool) -> None:
        """After a gap in watching, a condition that has had a transition may have gone and come back."""
        before = self._since.pop(old.name, {}) if old else {}
        if new is None:
            return
        since: dict[Rule, float] = {}
        for condition in new.conditions:
            for rule in self._rules.get((condition.type, condition.status), ()):
                earlier = old.condition(condition.type) if old and after_gap else condition
                is_unbroken = earlier and earlier.last_transition_time == condition.last_transition_time
                since[rule] = before.get(rule, now) if is_unbroken else now
        if since:
            self._since[new.name] = since

    def due(self, name: str) -> Mapping[Taint, float]:
        """The taint of each rule that the node matches, and the moment from which it is owed."""
        due: dict[Taint, float] = {}
        for rule, since in self._since.get(name, {}).items():
            moment = since + rule.wait_seconds
            due[rule.taint] = min(moment, due.get(rule.taint, moment))
        return due

    def __iter__(self) -> Iterator[str]:
        return iter(self._since)


def recorded_taints(node: Node) -> tuple[Taint, ...] | None:
    """The entries of the node's record, or None if it cannot be understood."""
    try:
        return msgspec.json.decode(node.rule_record, type=tuple[Taint, ...]) if node.rule_record else ()
    except msgspec.DecodeError:
        return None


def record_of(taints: Iterable[Taint]) -> str:
    """Whole taints, `timeAdded` included, so that someone else's with the same key is never taken for ours."""
    return msgspec.json.encode(entries).decode() if (entries := list(taints)) else ""

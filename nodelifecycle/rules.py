"""Node rules: which nodes match, since when on our own clock, and which taints on a node are the rules' own."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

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
    clear_after_seconds: float = 0.0

    @property
    def wait_seconds(self) -> float:
        return max(self.for_seconds, _SHORTEST_WAIT_SECONDS if self.taint.effect == "NoExecute" else 0.0)


class Matches:
    def __init__(self, rules: Iterable[Rule]) -> None:
        self._rules: dict[tuple[str, str], list[Rule]] = {}
        self._rules_by_taint: dict[Taint, list[Rule]] = {}
        for rule in rules:
            self._rules.setdefault((rule.condition, rule.status), []).append(rule)
            self._rules_by_taint.setdefault(rule.taint, []).append(rule)
        self._since: dict[str, dict[Rule, float]] = {}
        """For each node, the rules that match it, and since when."""
        self._clears_at: dict[str, dict[Rule, float]] = {}
        """For each node, the rules that have stopped matching it, and when their `clearAfter` ends."""

    def note_node(self, old: Node | None, new: Node | None, *, now: float, after_gap: bool) -> None:
        """`after_gap` says that we may have missed versions of the node between `old` and `new`."""
        before = self._since.pop(old.name, {}) if old else {}
        clears_at = self._clears_at.pop(old.name, {}) if old else {}
        if new is None:
            return

        def may_have_missed_a_change(rule: Rule) -> bool:
            return old is None or (after_gap and not _has_same_transition(old, new, rule.condition))

        since = {
            rule: now if may_have_missed_a_change(rule) else before.get(rule, now)
            for condition in new.conditions
            for rule in self._rules.get((condition.type, condition.status), ())
        }
        # The record does not say which rule added a taint, or when that rule last matched. So after a restart or a
        # gap, assume that every rule with that taint matched until now.
        in_doubt = filter(may_have_missed_a_change, self._rules_with_a_taint_on(new))
        clears_at |= {rule: now + rule.clear_after_seconds for rule in (*before, *in_doubt)}
        if since:
            self._since[new.name] = since
        if clears_at := {rule: moment for rule, moment in clears_at.items() if moment > now and rule not in since}:
            self._clears_at[new.name] = clears_at

    def due(self, name: str) -> Mapping[Taint, float]:
        """The taint of each rule that the node matches, and the moment from which it is owed."""
        due: dict[Taint, float] = {}
        for rule, since in self._since.get(name, {}).items():
            moment = since + rule.wait_seconds
            due[rule.taint] = min(moment, due.get(rule.taint, moment))
        return due

    def clearing(self, name: str, now: float) -> Mapping[Taint, float]:
        """The taint of each rule that the node matched less than `clearAfter` ago, and the moment when it may go."""
        clearing: dict[Taint, float] = {}
        for rule, moment in self._clears_at.get(name, {}).items():
            if moment > clearing.get(rule.taint, now):
                clearing[rule.taint] = moment
        return clearing

    def __iter__(self) -> Iterator[str]:
        return iter(self._since | self._clears_at)

    def _rules_with_a_taint_on(self, node: Node) -> Iterator[Rule]:
        for taint in set(node.taints).intersection(recorded_taints(node) or ()):
            yield from self._rules_by_taint.get(replace(taint, time_added=None), ())


def _has_same_transition(old: Node, new: Node, type_: str) -> bool:
    """Whether the condition's `lastTransitionTime` shows that it did not change between two versions of a node."""
    before, after = old.condition(type_), new.condition(type_)
    if before is None or after is None or after.last_transition_time is None:
        return False
    return before.last_transition_time == after.last_transition_time


def recorded_taints(node: Node) -> tuple[Taint, ...] | None:
    """The entries of the node's record, or None if it cannot be understood."""
    try:
        return msgspec.json.decode(node.rule_record, type=tuple[Taint, ...]) if node.rule_record else ()
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def record_of(taints: Iterable[Taint]) -> str:
    """Whole taints, `timeAdded` included, so that someone else's with the same key is never taken for ours."""
    return msgspec.json.encode(entries).decode() if (entries := list(taints)) else ""

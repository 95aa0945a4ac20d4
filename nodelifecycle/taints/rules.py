"""Which node rules each node matches, since when on our own clock, and which of its taints the rules added."""

from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec.structs import replace

from kubeloop.objects import Taint
from nodelifecycle.nodes import Node
from nodelifecycle.settings import Rule

NO_EXECUTE = "NoExecute"

_SHORTEST_WAIT_SECONDS = 1.0
"""Before a NoExecute taint, so that the brake can count all the nodes that a faulty detector reports at once."""


class RuleMatches:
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

    def on_node(self, old: Node | None, new: Node | None, *, now: float, after_gap: bool) -> None:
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
        # The annotation does not say which rule added a taint, or when that rule last matched. So after a restart or a
        # gap, assume that every rule with that taint matched until now.
        may_have_matched = filter(may_have_missed_a_change, self._rules_with_a_taint_on(new))
        clears_at |= {rule: now + rule.clear_after_seconds for rule in (*before, *may_have_matched)}
        if since:
            self._since[new.name] = since
        if clears_at := {rule: moment for rule, moment in clears_at.items() if moment > now and rule not in since}:
            self._clears_at[new.name] = clears_at

    def due(self, name: str) -> Mapping[Taint, float]:
        """The taint of each rule that the node matches, and the moment from which it should have it."""
        due: dict[Taint, float] = {}
        for rule, since in self._since.get(name, {}).items():
            moment = since + max(rule.for_seconds, _SHORTEST_WAIT_SECONDS if rule.taint.effect == NO_EXECUTE else 0.0)
            due[rule.taint] = min(moment, due.get(rule.taint, moment))
        return due

    def clearing(self, name: str, now: float) -> Mapping[Taint, float]:
        """The taint of each rule that the node matched less than `clearAfter` ago, and the moment when it may go."""
        clearing: dict[Taint, float] = {}
        for rule, moment in self._clears_at.get(name, {}).items():
            if moment > clearing.get(rule.taint, now):
                clearing[rule.taint] = moment
        return clearing

    def next_deadline(self, name: str, now: float) -> float | None:
        """When the next of the node's `for` or `clearAfter` waits ends, if any is running."""
        moments = (*self.due(name).values(), *self.clearing(name, now).values())
        return min((moment for moment in moments if moment > now), default=None)

    def __iter__(self) -> Iterator[str]:
        """The names of the nodes that match a rule, or are in its `clearAfter` wait."""
        return iter(self._since | self._clears_at)

    def _rules_with_a_taint_on(self, node: Node) -> Iterator[Rule]:
        for taint in set(node.taints).intersection(annotated_taints(node) or ()):
            yield from self._rules_by_taint.get(replace(taint, time_added=None), ())


def _has_same_transition(old: Node, new: Node, type_: str) -> bool:
    """Whether the condition's `lastTransitionTime` shows that it did not change between two versions of a node."""
    before, after = old.condition(type_), new.condition(type_)
    if before is None or after is None or after.last_transition_time is None:
        return False
    return before.last_transition_time == after.last_transition_time


def annotated_taints(node: Node) -> tuple[Taint, ...] | None:
    """The taints that the node's rule annotation lists, or None if it cannot be parsed."""
    try:
        return msgspec.json.decode(node.rule_annotation, type=tuple[Taint, ...]) if node.rule_annotation else ()
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def annotation_for(taints: Iterable[Taint]) -> str:
    """It lists whole taints, with `timeAdded`, so that another writer's with the same key is not taken for ours."""
    return msgspec.json.encode(entries).decode() if (entries := list(taints)) else ""

"""Which nodes should be in each zone queue now, and at what rate the queue may run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nodelifecycle.nodes import FALSE, Node
from nodelifecycle.settings import Settings
from nodelifecycle.taints.plan import HEALTH, RULES, has_taint, needs_health_taint
from nodelifecycle.taints.rules import NO_EXECUTE, RuleMatches
from nodelifecycle.taints.zone_queue import QueueKey, ZoneQueue
from nodelifecycle.taints.zones import Verdict, Zone, health_verdicts, rule_verdict


class Demand(NamedTuple):
    key: QueueKey
    verdict: Verdict
    due_at: Mapping[str, float]
    """The nodes that need a taint, in the order in which to queue them, each with the earliest moment for its turn."""
    by_taint: Mapping[str, int]


def health_demands(
    nodes: Mapping[str, Node],
    zones: Mapping[str, Zone],
    queues: Mapping[QueueKey, ZoneQueue],
    settings: Settings,
    now: float,
) -> Iterator[Demand]:
    untainted: defaultdict[str, list[Node]] = defaultdict(list)
    for node in filter(needs_health_taint, nodes.values()):
        untainted[node.zone].append(node)
    for zone, verdict in health_verdicts(zones, settings).items():
        key = QueueKey(zone, HEALTH)
        waiting = queues[key].waiting if key in queues else {}
        due_at = {node.name: waiting[node.name] for node in untainted[zone] if node.name in waiting}
        newcomers = [node for node in untainted[zone] if node.name not in waiting]
        for node in sorted(newcomers, key=lambda node: (node.ready_since, node.name)):
            # No late heartbeats warn of Ready=False. Wait one period, so that the brake can count a mass failure.
            due_at[node.name] = now + (settings.node_monitor_period if node.ready == FALSE else 0)
        yield Demand(key, verdict, due_at, {HEALTH: len(due_at)})


def rule_demands(
    nodes: Mapping[str, Node], zones: Mapping[str, Zone], matches: RuleMatches, settings: Settings, now: float
) -> Iterator[Demand]:
    """All rules share one count and one queue in each zone, so more rules do not taint more nodes, or sooner."""
    matching: defaultdict[str, list[Node]] = defaultdict(list)
    queued: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
    by_taint: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name in matches:
        node = nodes[name]
        due = {taint: at for taint, at in matches.due(name).items() if taint.effect == NO_EXECUTE}
        missing = {taint: at for taint, at in due.items() if not has_taint(node, taint)}
        if taints := {*due, *(each for each in matches.clearing(name, now) if each.effect == NO_EXECUTE)}:
            matching[node.zone].append(node)
            by_taint[node.zone].update({taint.key: int(taint in missing) for taint in taints})
        if missing:
            queued[node.zone].append((min(missing.values()), name))
    for zone, members in matching.items():
        verdict = rule_verdict(zones[zone], members, settings)
        yield Demand(QueueKey(zone, RULES), verdict, {name: at for at, name in sorted(queued[zone])}, by_taint[zone])

"""The leader's state as `status` shows it. It is bounded in size, and holds nothing that changes by itself."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping
from itertools import islice

import msgspec

from kubeloop.durations import format_duration
from nodelifecycle.lanes import Lane
from nodelifecycle.nodes import UNKNOWN, Node, zone_name
from nodelifecycle.rules import Rule
from nodelifecycle.settings import Settings
from nodelifecycle.taints import describe, is_health_taint

_MOST_ZONES, _MOST_QUEUED, _MOST_SILENT, _MOST_RULES = 100, 10, 100, 50


class _Shown(msgspec.Struct, frozen=True, rename="camel"):
    """Unlike a view, it writes every field, so scripts can rely on them."""


class ZoneSummary(_Shown, frozen=True):
    zone: str
    taint: str
    """`health`, or the keys of the rules' taints, separated by commas."""
    state: str
    nodes: int
    unhealthy: int
    rate: float
    brake: str
    queued: int
    queue: tuple[str, ...]


class SilentNode(_Shown, frozen=True):
    name: str
    zone: str
    ready: str | None
    since: str | None
    """When it became Unknown. None for a node that is only late."""
    tainted: bool


class Summary(_Shown, frozen=True):
    settings: dict[str, float | bool]
    rule_count: int
    rules: tuple[str, ...]
    all_zones_down: bool
    zone_count: int
    zones: tuple[ZoneSummary, ...]
    silent_count: int
    silent: tuple[SilentNode, ...]


def summarize(
    settings: Settings,
    nodes: Iterable[Node],
    lanes: Mapping[tuple[str, str], Lane],
    *,
    late: Collection[str],
    all_zones_down: bool,
) -> Summary:
    """Zones in trouble come first, so that they are the last to be cut."""
    ordered = sorted(lanes, key=lambda key: (not lanes[key].verdict.brake, not lanes[key].verdict.tally.unhealthy, key))
    silent = [] if settings.rules_only else [node for node in nodes if node.ready == UNKNOWN or node.name in late]
    silent.sort(key=lambda node: node.name)
    return Summary(
        settings={
            field.name.replace("_", "-"): getattr(settings, field.name)
            for field in dataclasses.fields(settings)
            if field.name != "rules"
        },
        rule_count=len(settings.rules),
        rules=tuple(map(_rule, settings.rules[:_MOST_RULES])),
        all_zones_down=all_zones_down,
        zone_count=len(ordered),
        zones=tuple(_zone(key[0], lanes[key]) for key in ordered[:_MOST_ZONES]),
        silent_count=len(silent),
        silent=tuple(map(_silent, silent[:_MOST_SILENT])),
    )


def _rule(rule: Rule) -> str:
    text = f"{rule.condition}={rule.status} for {format_duration(rule.for_seconds)}: {describe(rule.taint)}"
    return f"{text}, clearAfter {format_duration(rule.clear_after_seconds)}" if rule.clear_after_seconds else text


def _zone(zone: str, lane: Lane) -> ZoneSummary:
    verdict = lane.verdict
    return ZoneSummary(
        zone=zone_name(zone),
        taint=lane.taints,
        state=verdict.state,
        nodes=verdict.tally.size,
        unhealthy=verdict.tally.unhealthy,
        rate=verdict.rate,
        brake=verdict.brake,
        queued=len(lane.waiting),
        queue=tuple(islice(lane.waiting, _MOST_QUEUED)),
    )


def _silent(node: Node) -> SilentNode:
    since = node.ready_since if node.ready == UNKNOWN else None
    return SilentNode(node.name, zone_name(node.zone), node.ready, since, any(map(is_health_taint, node.taints)))

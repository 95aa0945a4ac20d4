"""Logs where a dry run and the built-in node lifecycle controller differ.

An action of the built-in's that we would not take is logged at once. One of ours that it has not taken is logged after
a grace period.
"""

import asyncio
from collections.abc import Callable, Collection, Hashable

from kubeloop.clock import Clock
from kubeloop.logs import Log
from kubeloop.objects import Taint
from nodelifecycle.health.heartbeats import Heartbeats
from nodelifecycle.metrics import Metrics
from nodelifecycle.nodes import UNKNOWN, Node
from nodelifecycle.settings import Settings
from nodelifecycle.taints.plan import (
    Situation,
    TaintId,
    describe,
    is_health_taint,
    is_owned,
    needs_health_taint,
    plan,
    taint_id,
    taints_by_id,
)
from nodelifecycle.taints.zones import Brake

log = Log(__name__)

MARK_UNKNOWN = "mark the node Unknown"


def taint_action(taint: Taint, *, adds: bool) -> str:
    return f"{'add' if adds else 'remove'} taint {describe(taint)}"


class Comparison:
    def __init__(self, settings: Settings, heartbeats: Heartbeats, clock: Clock, metrics: Metrics) -> None:
        self._settings = settings
        self._heartbeats = heartbeats
        self._now = clock.now
        self._metrics = metrics
        self._expected: dict[str, dict[Hashable, tuple[str, float]]] = {}
        """For each node, our actions that the built-in has yet to take: each one's description, and when we took it."""
        self._has_seen_built_in = False
        self._health_brake: Callable[[Node], Brake] = lambda node: Brake.NONE

    async def run(self, health_brake: Callable[[Node], Brake]) -> None:
        self._health_brake = health_brake
        while True:
            await asyncio.sleep(self._settings.node_monitor_period)
            if self._has_seen_built_in:  # Otherwise there may be none, and every action would be a difference.
                self._log_overdue()

    def expect(self, name: str, key: Hashable, action: str) -> None:
        """We would have taken this action on the node, so the built-in should too."""
        self._expected[name][key] = action, self._now()

    def stop_expecting(self, name: str, key: Hashable) -> None:
        self._expected[name].pop(key, None)

    def forget(self, name: str) -> None:
        del self._expected[name]

    def on_real_node(self, old: Node, new: Node, *, we_marked: bool, our_taints: Collection[TaintId]) -> None:
        """Check what the built-in did between two real versions of a node.

        `we_marked` says that we would have marked it Unknown. `our_taints` are those we would have added or removed.
        """
        self._expected.setdefault(new.name, {})
        if self._settings.rules_only:
            return
        if new.ready == UNKNOWN != old.ready:
            silent_seconds = self._heartbeats.silent_seconds(new.name, self._now())
            is_alive = not we_marked and silent_seconds < self._settings.node_monitor_grace_period / 2
            self._log_action(new, MARK_UNKNOWN, f"it was heard from {silent_seconds:.0f}s ago" if is_alive else None)
        before, after = taints_by_id(old), taints_by_id(new)
        brake = self._health_brake(new)
        edit = plan(new, Situation(all_zones_down=brake is Brake.ALL_ZONES_DOWN), "")
        would_undo = {taint_id(step.taint): step.cause for step in edit.steps} if edit else {}
        for id_ in sorted(before.keys() ^ after.keys()):
            adds = id_ in after
            if not is_owned(taint := (after if adds else before)[id_]):
                continue
            objection = would_undo.get(id_)
            if is_health_taint(taint) and not objection and id_ not in our_taints:
                if adds and needs_health_taint(old) and brake not in (Brake.NONE, Brake.SLOWED):
                    objection = f"the zone is {brake}"
                elif not adds and needs_health_taint(new) and brake is not Brake.ALL_ZONES_DOWN:
                    objection = f"Ready is {new.ready}"
            self._log_action(new, taint_action(taint, adds=adds), objection)

    def _log_overdue(self) -> None:
        overdue = self._now() - self._settings.node_monitor_grace_period
        for name, expected in self._expected.items():
            for key in [key for key, (_, moment) in expected.items() if moment < overdue]:
                self._log_difference(name, built_in="nothing", ours=expected.pop(key)[0])

    def _log_action(self, node: Node, action: str, objection: str | None) -> None:
        self._has_seen_built_in = True
        if objection:
            self._log_difference(node.name, built_in=action, ours="nothing", cause=objection)
        else:
            log.info("the built-in agrees", node=node.name, action=action)

    def _log_difference(self, name: str, **fields: str) -> None:
        self._metrics.differences.inc()
        log.warning("the built-in differs", node=name, **fields)

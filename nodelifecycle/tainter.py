"""Brings each node's taints and labels to what `plan` says, for one term. A write that fails is queued again."""

import asyncio

from kubeloop.clock import timestamp
from kubeloop.errors import ApiError, Withheld
from kubeloop.logs import Log
from kubeloop.queue import WorkQueue
from nodelifecycle.nodes import RULE_RECORD, Node, zone_name
from nodelifecycle.pacer import Pacer
from nodelifecycle.rules import recorded_taints
from nodelifecycle.taints import HEALTH, OWNED_KEYS, Edit, Situation, describe, plan
from nodelifecycle.world import World

log = Log(__name__)

_WORKERS = 16
_TRIES = 5
"""After so many conflicts in a row the node gives up its turn and backs off."""


class Tainter:
    def __init__(self, world: World) -> None:
        self._world = world
        self._queue: WorkQueue[str] = WorkQueue(world.clock)
        self.pacer = Pacer(world, self._queue.add)

    async def run(self) -> None:
        try:
            self.pacer.survey()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.pacer.run())
                await self._queue.run(self._reconcile, workers=_WORKERS)
        finally:
            self._queue.clear()

    def note_node(self, old: Node | None, new: Node | None) -> None:
        self.pacer.note_node(old, new)
        if new is not None:
            self._queue.add(new.name)
            if new.rule_record != (old.rule_record if old else "") and recorded_taints(new) is None:
                log.warning("ignoring an annotation that cannot be understood", node=new.name, annotation=RULE_RECORD)

    async def _reconcile(self, name: str) -> None:
        turns = self.pacer.take_turns(name)
        used: set[str] = set()
        started = self._world.clock.now()
        try:
            await self._converge(name, set(turns), used)
        except ApiError as error:
            if not isinstance(error, Withheld):
                self._world.metrics.failures.labels("node").inc()
                log.warning("cannot update a node, and will try again", node=name, cause=error)
            self._queue.retry(name)
        else:
            self._queue.succeeded(name)
            matches = self._world.matches
            moments = (*matches.due(name).values(), *matches.clearing(name, started).values())
            if pending := [moment for moment in moments if moment > started]:
                self._queue.add_at(name, min(pending))
        finally:
            self.pacer.end_turns(name, turns, used)

    async def _converge(self, name: str, turns: set[str], used: set[str]) -> None:
        """Adds to `used` each turn whose taint was sent, since a write that gets no answer may have happened."""
        for tries_left in reversed(range(_TRIES)):
            stamp = timestamp(self._world.clock.wall())
            node = self._world.fleet.nodes.get(name)
            if node is None or (edit := plan(node, self._situation(name, turns), stamp)) is None:
                return
            used.update(step.turn for step in edit.steps if step.turn is not None)
            try:
                await self._write(node, edit, turns, stamp)
                return
            except ApiError as error:
                if not tries_left or not (error.status in (404, 409) or isinstance(error, Withheld)):
                    raise
                if error.status:
                    await self._world.fleet.refresh(name)
                used.clear()

    def _situation(self, name: str, turns: set[str]) -> Situation:
        now = self._world.clock.now()
        return Situation(
            rules_only=self._world.settings.rules_only,
            all_zones_down=self.pacer.all_zones_down,
            turns=turns & self.pacer.turns_of(name),
            rule_taints={taint: moment <= now for taint, moment in self._world.matches.due(name).items()},
            clearing=self._world.matches.clearing(name, now),
        )

    async def _write(self, node: Node, edit: Edit, turns: set[str], stamp: str) -> None:
        world = self._world

        def is_still_right() -> bool:
            is_current = world.fleet.nodes.get(node.name) == node
            return is_current and plan(node, self._situation(node.name, turns), stamp) == edit

        await world.fleet.edit(node, edit, is_still_right)
        for step in edit.steps:
            done, pretended = (
                ("added taint", "would add taint") if step.adds else ("removed taint", "would remove taint")
            )
            log.info(
                pretended if world.dry_run else done,
                node=node.name,
                zone=zone_name(node.zone) or None,
                taint=describe(step.taint),
                cause=step.cause,
            )
            if step.adds and not world.dry_run:
                if step.turn == HEALTH:
                    world.metrics.evictions.labels(node.zone).inc()
                elif step.taint.key not in OWNED_KEYS:
                    world.metrics.rule_taints.labels(step.taint.key).inc()
        for label, value in edit.labels:
            log.info("would set label" if world.dry_run else "set label", node=node.name, label=f"{label}={value}")
        if not edit.steps and edit.rule_record != node.rule_record:
            message = "would disown a rule's taint" if world.dry_run else "disowned a rule's taint"
            log.info(message, node=node.name, cause="someone else removed or replaced it")

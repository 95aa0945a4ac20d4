"""Finds silent nodes and sets their conditions to Unknown, for one term.

The caches only raise the suspicion. The Lease is then read from the API server, and the write names the node's
version, so a heartbeat of either kind that a watch has not delivered still saves the node.
"""

import asyncio
from collections.abc import Callable

from kubeloop.clock import timestamp
from kubeloop.errors import ApiError, Withheld
from kubeloop.logs import Log
from kubeloop.queue import WorkQueue
from nodelifecycle.leases import Leases
from nodelifecycle.nodes import TRUE, UNKNOWN, Node, zone_name
from nodelifecycle.world import World

log = Log(__name__)

_WORKERS = 16
_NODES_PER_SLICE = 500


class Monitor:
    def __init__(self, world: World, leases: Leases, *, on_given_up: Callable[[Node], None]) -> None:
        """`on_given_up` is told of an Unknown node whose kubelet spoke again and has now fallen silent again."""
        self._world = world
        self._now = world.clock.now
        self._leases = leases
        self._on_given_up = on_given_up
        self._queue: WorkQueue[str] = WorkQueue(world.clock)

    async def run(self) -> None:
        # A new term may follow an outage of writes, which took the Lease from every replica.
        self._world.sight.doubt(self._now())
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._queue.run(self._examine, workers=_WORKERS))
                while True:
                    await self._pass()
                    await asyncio.sleep(self._world.settings.node_monitor_period)
        finally:
            self._queue.clear()

    async def _pass(self) -> None:
        world, started = self._world, self._now()
        expects_renewals = False
        for index, name in enumerate(list(world.fleet.nodes), 1):
            if index % _NODES_PER_SLICE == 0:
                await asyncio.sleep(0)
            if node := world.fleet.nodes.get(name):
                now = self._now()
                self._check(node, now)
                world.metrics.node_seconds.observe(self._now() - now)
                expects_renewals = expects_renewals or (node.ready != UNKNOWN and name in world.heartbeats.leases)
        if expects_renewals:
            self._leases.poll_if_stalled()
        world.metrics.pass_seconds.observe(self._now() - started)

    def _check(self, node: Node, now: float) -> None:
        heartbeats = self._world.heartbeats
        if node.ready != UNKNOWN:
            if heartbeats.is_silent(node, now):
                self._queue.add(node.name)
        elif heartbeats.is_reporting(node.name):
            if heartbeats.is_silent(node, now):
                heartbeats.give_up_on(node.name)
                self._on_given_up(node)
            elif heartbeats.quiet_seconds(node.name, now) < 2 * self._world.settings.node_monitor_period:
                self._queue.add(node.name)  # Its kubelet is back, and the watch may be hiding that it is Ready.

    async def _examine(self, name: str) -> None:
        try:
            if self._silent(name):
                await self._confirm(name)
            elif self._world.heartbeats.is_reporting(name) and self._world.fleet.nodes[name].ready == UNKNOWN:
                await self._world.fleet.refresh(name)
        except Withheld:
            pass
        except ApiError as error:
            if error.status != 409:
                self._world.metrics.failures.labels("node_status").inc()
                log.warning("cannot check or mark a silent node, and will try again", node=name, cause=error)
            self._queue.retry(name)
            return
        self._queue.succeeded(name)

    async def _confirm(self, name: str) -> None:
        if not await self._leases.read(name):
            await self._world.fleet.refresh(name)
        if node := self._silent(name):
            try:
                await self._declare(node)
            except Withheld:
                raise
            except ApiError as error:
                if error.status in (404, 409):
                    await self._world.fleet.refresh(name)
                elif error.is_unavailable:
                    self._world.sight.doubt(self._now())
                raise

    async def _declare(self, node: Node) -> None:
        world, name = self._world, node.name
        quiet_seconds = round(world.heartbeats.quiet_seconds(name, self._now()), 1)
        world.heartbeats.give_up_on(name)
        await world.fleet.mark_unknown(node, timestamp(world.clock.wall()), lambda: self._silent(name) is not None)
        log.info(
            "would mark node Unknown" if world.dry_run else "marked node Unknown",
            node=name,
            zone=zone_name(node.zone) or None,
            was=node.ready or "absent",
            silent_seconds=quiet_seconds,
        )
        if node.ready == TRUE:
            world.events.record(node.reference, "Normal", "NodeNotReady", f"Node {name} status is now: NodeNotReady")

    def _silent(self, name: str) -> Node | None:
        node = self._world.fleet.nodes.get(name)
        return node if node and node.ready != UNKNOWN and self._world.heartbeats.is_silent(node, self._now()) else None

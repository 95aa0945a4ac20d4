"""Wires the parts together. All time comes from the runtime's clock and all I/O from its API."""

import asyncio

from kubeloop.logs import Log
from kubeloop.objects import LEASES
from kubeloop.permissions import Permission, permissions
from kubeloop.runtime import Runtime
from nodelifecycle.leases import NAMESPACE, Leases
from nodelifecycle.marker import Marker
from nodelifecycle.monitor import Monitor
from nodelifecycle.nodes import Node
from nodelifecycle.pacer import Pacer
from nodelifecycle.settings import Settings
from nodelifecycle.shadow import Shadow
from nodelifecycle.summary import Summary, summarize
from nodelifecycle.tainter import Tainter
from nodelifecycle.world import World

log = Log(__name__)

NAME = "node-lifecycle"
EVENT_SOURCE = "node-controller"

RULES_ONLY_PERMISSIONS = (*permissions("get list watch patch", "nodes"),)
PERMISSIONS = (
    *RULES_ONLY_PERMISSIONS,
    *permissions("patch", "nodes/status"),
    *permissions("list watch", "pods"),
    *permissions("patch", "pods/status"),
    *permissions("get list watch", "leases", group=LEASES, namespace=NAMESPACE),
)
"""Events, the status report and the election need their own, and are the runtime's."""


class NodeLifecycle:
    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._settings = settings
        self._world = world = World(runtime, settings)
        self._leases = Leases(runtime.api, world.heartbeats, world.sight, world.metrics)
        self._marker = Marker(world)
        self._pacer: Pacer | None = None
        self._announced: set[str] = set()
        watches = {"nodes": world.fleet.informer.watch}
        runtime.expose_staleness(watches if settings.rules_only else watches | {"leases": self._leases.watch})

    def permissions(self) -> tuple[Permission, ...]:
        return RULES_ONLY_PERMISSIONS if self._settings.rules_only else PERMISSIONS

    async def observe(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if not self._settings.rules_only:
                tasks.create_task(self._leases.run())
                await self._leases.loaded.wait()  # Whether a node has a Lease decides what its first sight means.
            await self._world.fleet.informer.run()

    async def wait_loaded(self) -> None:
        await self._world.fleet.informer.loaded.wait()
        posted = {condition.type for node in self._world.fleet.nodes.values() for condition in node.conditions}
        for condition in sorted({rule.condition for rule in self._settings.rules} - posted):
            cure = "check its spelling and case, and that its detector runs"
            log.warning("no node has a rule's condition yet", condition=condition, cure=cure)

    async def lead(self) -> None:
        world = self._world
        tainter = Tainter(world)
        self._pacer = tainter.pacer
        listeners = [tainter.note_node]
        if not self._settings.rules_only:
            listeners += [self._marker.note_node, self._announce]
        for node in world.fleet.nodes.values():
            for listener in listeners:
                listener(None, node)
        self._announced &= {node.uid for node in world.fleet.nodes.values()}
        world.fleet.listeners += listeners
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(tainter.run())
                if not self._settings.rules_only:
                    tasks.create_task(Monitor(world, self._leases, on_given_up=self._marker.attend).run())
                    tasks.create_task(self._marker.run())
                if world.shadow:
                    tasks.create_task(self._compare(world.shadow, tainter.pacer))
        finally:
            for listener in listeners:
                world.fleet.listeners.remove(listener)
            self._pacer = None
            world.metrics.end_term()

    def report(self) -> Summary:
        pacer = self._pacer
        return summarize(
            self._settings,
            self._world.fleet.nodes.values(),
            pacer.lanes if pacer else {},
            late=pacer.late if pacer else (),
            all_zones_down=pacer is not None and pacer.all_zones_down,
        )

    def _announce(self, old: Node | None, new: Node | None) -> None:
        record = self._world.events.record
        if new is not None and new.uid not in self._announced:
            self._announced.add(new.uid)
            message = f"Node {new.name} event: Registered Node {new.name} in Controller"
            record(new.reference, "Normal", "RegisteredNode", message)
        elif new is None and old is not None:
            self._announced.discard(old.uid)
            log.info("node is gone", node=old.name)
            message = f"Node {old.name} event: Removing Node {old.name} from Controller"
            record(old.reference, "Normal", "RemovingNode", message)

    async def _compare(self, shadow: Shadow, pacer: Pacer) -> None:
        shadow.brake_on = pacer.brake_on
        while True:
            await asyncio.sleep(self._settings.node_monitor_period)
            shadow.report_unmatched()

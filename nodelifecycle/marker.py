"""Marks pods not ready, so that Services stop sending to a node that cannot answer.

What is owed follows from the cluster's state, so a restart loses none of it: every Ready pod on an Unknown node whose
kubelet is quiet. Pods are watched only while some node is not ready, and marking holds a small share of the request
slots, so it never keeps a node's taints waiting.
"""

import asyncio
import math

from kubeloop.clock import timestamp
from kubeloop.errors import ApiError, Withheld
from kubeloop.logs import Log
from kubeloop.nodepods import NodePods
from kubeloop.queue import WorkQueue
from kubeloop.wire import resource_path
from nodelifecycle.nodes import FALSE, UNKNOWN, Node
from nodelifecycle.pods import Pod, not_ready_patch, parse_pod
from nodelifecycle.world import World

log = Log(__name__)

_NODES_AT_ONCE, _PODS_AT_ONCE = 4, 4
_NODE_READ_SERVES_SECONDS = 2.0


class Marker:
    def __init__(self, world: World) -> None:
        self._world = world
        self._pods = NodePods(world.api, parse_pod, self._note_pod)
        self._queue: WorkQueue[str] = WorkQueue(world.clock)
        self._arrivals: dict[str, set[str]] = {}
        """For each node that is not ready, the Ready pods that have come to it since and are not marked yet."""
        self._demand_changed = asyncio.Event()

    async def run(self) -> None:
        """One term."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._queue.run(self._mark_node, workers=_NODES_AT_ONCE))
                while True:
                    await self._wait_until(wanted=True)
                    self._pods.watch.relist()
                    following = tasks.create_task(self._pods.run())
                    await self._wait_until(wanted=False)
                    following.cancel()
                    await asyncio.wait([following])
        finally:
            for name in list(self._arrivals):
                self._release(name)

    def note_node(self, old: Node | None, new: Node | None) -> None:
        if new is not None and new.ready in (FALSE, UNKNOWN):
            if old is None or old.ready != new.ready:
                self.attend(new)
        elif old is not None and old.name in self._arrivals:
            self._release(old.name)

    def attend(self, node: Node) -> None:
        self._arrivals.setdefault(node.name, set())
        self._pods.track(node.name)
        self._queue.add(node.name)
        self._demand_changed.set()

    def _release(self, name: str) -> None:
        del self._arrivals[name]
        self._pods.untrack(name)
        self._queue.forget(name)
        self._demand_changed.set()
        if self._world.shadow:
            self._world.shadow.forget_pods(name)

    async def _wait_until(self, *, wanted: bool) -> None:
        while bool(self._arrivals) != wanted:
            self._demand_changed.clear()
            await self._demand_changed.wait()

    def _note_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None and new.markable:
            if old is None and self._pods.is_listed(new.node):
                self._arrivals[new.node].add(new.uid)
            elif old is not None and old.ready == FALSE and self._world.fleet.nodes[new.node].ready == UNKNOWN:
                # A kubelet that comes back may post its pods before its Lease.
                self._world.heartbeats.beat(new.node, self._world.clock.now())
            self._queue.add(new.node)
        elif old is not None:
            self._arrivals[old.node].discard(old.uid)
            if self._world.shadow:
                self._world.shadow.settle_pod(old)

    def _is_owed(self, pod: Pod) -> bool:
        world = self._world
        node = world.fleet.nodes.get(pod.node)
        if node is None or not pod.markable or (world.shadow and world.shadow.has_marked(pod)):
            return False
        # A kubelet that is speaking has the last word on its pods, and we would only fight it.
        is_dead = node.ready == UNKNOWN and not world.heartbeats.is_reporting(node.name)
        return is_dead or pod.uid in self._arrivals.get(pod.node, ())

    async def _mark_node(self, name: str) -> None:
        owed = [pod.uid for pod in self._pods.on(name).values() if self._is_owed(pod)]
        read_at = -math.inf
        errors: list[ApiError] = []
        for start in range(0, len(owed), _PODS_AT_ONCE):
            if self._world.clock.now() - read_at > _NODE_READ_SERVES_SECONDS:
                # Behind a stalled watch the node may be Ready, and its pods serving.
                try:
                    await self._world.fleet.refresh(name)
                except ApiError as error:
                    errors.append(error)
                    break
                read_at = self._world.clock.now()
            batch = owed[start : start + _PODS_AT_ONCE]
            errors += filter(None, await asyncio.gather(*(self._mark(name, uid) for uid in batch)))
        if not errors:
            self._queue.succeeded(name)
            return
        self._queue.retry(name)
        if failures := [error for error in errors if error.status != 409 and not isinstance(error, Withheld)]:
            self._world.metrics.failures.labels("pod_status").inc(len(failures))
            log.warning("cannot mark pods not ready, and will try again", node=name, cause=failures[0])

    async def _mark(self, name: str, uid: str) -> ApiError | None:
        world = self._world
        if (pod := self._pods.on(name).get(uid)) is None or not self._is_owed(pod):
            return None
        if world.shadow:
            world.shadow.mark_pod(pod)
            log.info("would mark pod not ready", pod=pod, node=name)
            return None
        path = resource_path("pods", pod.name, namespace=pod.namespace, subresource="status")
        patch = not_ready_patch(pod, timestamp(world.clock.wall()))
        try:
            self._pods.offer(parse_pod(await world.api.patch(path, patch, guard=lambda: self._is_owed(pod))))
        except ApiError as error:
            if error.status == 404:
                self._pods.discard(pod)
                return None
            if error.status == 409:
                self._pods.relist(name)
            return error
        world.metrics.pods_marked.inc()
        world.events.record(pod.reference, "Warning", "NodeNotReady", "Node is not ready")
        log.info("marked pod not ready", pod=pod, node=name)
        return None

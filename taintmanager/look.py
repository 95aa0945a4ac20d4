"""Looking again: proof from the API server that the caches behind a verdict are current.

The pod itself needs no read, since its mark carries the cached version.
"""

import asyncio
from collections.abc import Callable, Sequence

from kubeloop.errors import ApiError
from kubeloop.wire import resource_path
from taintmanager.objects import Node, Pod, parse_namespace, parse_node
from taintmanager.policy.matching import Policy, ranked
from taintmanager.sharing import SharedReads
from taintmanager.world import World

_CATCH_UP_SECONDS = 0.5
_POLL_SECONDS = 0.01
_NUDGE_SECONDS = 2.0


class Behind(ApiError):
    def __init__(self, resource: str) -> None:
        super().__init__(0, f"the cache of {resource} is behind the API server")


class Look:
    def __init__(self, world: World) -> None:
        self._world = world
        self._clock = world.api.clock
        self._nodes: SharedReads[Node | None] = SharedReads(self._clock)
        self._policies: SharedReads[tuple[dict[str, Policy], int | None]] = SharedReads(self._clock)
        self._namespaces: SharedReads[dict[str, str] | None] = SharedReads(self._clock)
        self._nudged_at: dict[str, float] = {}

    async def is_node_ready(self, name: str) -> bool:
        """By both the cache and the API server. Raises ApiError."""
        if not self._world.is_node_ready(name):
            return False
        node = await self._nodes.get(name, lambda: self._read_node(name)).result()
        return node is not None and node.is_ready

    async def confirm(self, pod: Pod, agrees: Callable[[Sequence[Policy]], bool]) -> float:
        """Return when the oldest read that confirms the caches was sent. Raises ApiError if one does not.

        The policies may differ from the cached ones, as while one is being edited, if the verdict `agrees` with them.
        """
        world = self._world
        node = self._nodes.get(pod.node, lambda: self._read_node(pod.node))
        policies = self._policies.get(None, world.policies.read)
        sent = min(node.sent, policies.sent)

        fresh_node = await node.result()
        until = self._clock.now() + _CATCH_UP_SECONDS
        while _lags(world.nodes.items.get(pod.node), fresh_node) and self._clock.now() < until:
            await asyncio.sleep(_POLL_SECONDS)
        if not _covers(world.nodes.items.get(pod.node), fresh_node):
            self._nodes.drop(pod.node, node)
            raise self._behind("nodes", world.nodes.watch.reconnect)

        existing, _ = await policies.result()
        # A policy that has gone may turn out to be lost, so it holds until the cache has dropped it.
        gone = {name: record.as_hold() for name, record in world.policies.records.items() if name not in existing}
        fresh_policies = existing | gone
        if world.policies.in_force != fresh_policies and not agrees(ranked(fresh_policies.values())):
            self._policies.drop(None, policies)
            raise self._behind("policies", world.policies.watch.relist)

        if any(policy.namespace_selector for policy in fresh_policies.values()) and world.namespaces.loaded.is_set():
            namespace = self._namespaces.get(pod.namespace, lambda: self._read_labels(pod.namespace))
            cached = world.namespaces.items.get(pod.namespace)
            if await namespace.result() != (cached.labels if cached else None):
                self._namespaces.drop(pod.namespace, namespace)
                raise self._behind("namespaces", world.namespaces.watch.reconnect)
            sent = min(sent, namespace.sent)
        return sent

    def _behind(self, resource: str, nudge: Callable[[], None]) -> Behind:
        """Restart the watch, though not so often that it can never deliver."""
        if self._clock.now() - self._nudged_at.get(resource, float("-inf")) >= _NUDGE_SECONDS:
            self._nudged_at[resource] = self._clock.now()
            nudge()
        return Behind(resource)

    async def _read_node(self, name: str) -> Node | None:
        raw = await self._world.api.find(resource_path("nodes", name))
        return None if raw is None else parse_node(raw)

    async def _read_labels(self, name: str) -> dict[str, str] | None:
        raw = await self._world.api.find(resource_path("namespaces", name))
        return None if raw is None else parse_namespace(raw).labels


def _lags(cached: Node | None, fresh: Node | None) -> bool:
    return cached is not None and fresh is not None and cached.version < fresh.version


def _covers(cached: Node | None, fresh: Node | None) -> bool:
    """Equal taints are not enough: a change that the cache has missed may have removed one and added it again."""
    return (
        cached is not None
        and fresh is not None
        and cached.version >= fresh.version
        and (cached.uid, cached.taints, cached.ready) == (fresh.uid, fresh.taints, fresh.ready)
    )

"""The live check: before a mark or a delete, read from the API server that the cache behind the verdict is current.

A watch can stall without any sign, and the cache would then show a taint that has gone. The pod itself needs no read,
since each write names its cached resourceVersion.
"""

import asyncio
import math
from collections.abc import Callable

from kubeloop.errors import ApiError
from kubeloop.sharedreads import Read, SharedReads
from kubeloop.wire import resource_path
from taintmanager.cache import Cache
from taintmanager.objects import Node, Pod
from taintmanager.overrides.parsing import StoredOverride
from taintmanager.parsing import parse_namespace
from taintmanager.policy.matching import Policy, RankedPolicies, ranked

_CATCH_UP_SECONDS = 0.5
"""How long to wait for the node watch to deliver a version that the read has shown."""
_POLL_SECONDS = 0.01
_RESTART_SECONDS = 2.0
_AHEAD_SECONDS = 0.25


class StaleCache(ApiError):
    def __init__(self, resource: str) -> None:
        super().__init__(0, f"the cache of {resource} is behind the API server")


class LiveCheck:
    def __init__(self, cache: Cache, node_reads: SharedReads[str, Node | None]) -> None:
        self._cache = cache
        self._now = cache.clock.now
        self._nodes = node_reads
        self._policies = SharedReads(cache.clock, self._read_policies)
        self._overrides = SharedReads(cache.clock, self._read_overrides)
        self._namespaces = SharedReads(cache.clock, self._read_labels)
        self._restarted_at: dict[str, float] = {}
        self._compared: tuple[dict[str, Policy], RankedPolicies, RankedPolicies] | None = None
        """The last list of policies and the cached ones, with what `_live_policies` made of the two."""

    def read_ahead(self, pod: Pod) -> None:
        """Send the reads of `confirm` all at once. If that follows soon, it shares them."""
        self._read(pod, reads_node=True, lasting=_AHEAD_SECONDS)

    async def confirm(
        self, pod: Pod, is_due_under: Callable[[RankedPolicies], bool], *, is_paced: bool, reads_node: bool = True
    ) -> float:
        """Read the pod's node, the policies, the overrides and its namespace. Returns when the oldest read was sent.

        Raises StaleCache if the cache differs, or another ApiError. The policies may differ, as they do while someone
        edits one, if the pod `is_due_under` them just the same.
        """
        cache = self._cache
        policies, overrides, node = self._read(pod, reads_node=reads_node)
        sent_at = min(read.sent_at for read in (policies, overrides, node) if read)
        if node:
            await self._confirm_node(pod.node, node, is_paced=is_paced)

        if overrides and (await overrides.result()).get(pod.full_name) != cache.overrides.get(pod.full_name):
            self._overrides.drop(None, overrides)
            raise self._stale("overrides", cache.override_informer.watch.relist)

        live = self._live_policies(await policies.result())
        # Until the cache shows that drains are guarded, an eviction would not count its group again after its mark.
        misses_drains = live.guard_drains and not cache.policies.guard_drains
        if misses_drains or (live is not cache.policies and not is_due_under(live)):
            self._policies.drop(None, policies)
            raise self._stale("policies", cache.policy_informer.watch.relist)

        if live.select_namespaces and cache.namespace_informer.loaded.is_set():
            namespace, cached = self._namespaces.get(pod.namespace), cache.namespaces.get(pod.namespace)
            if await namespace.result() != (cached.labels if cached else None):
                self._namespaces.drop(pod.namespace, namespace)
                raise self._stale("namespaces", cache.namespace_informer.watch.reconnect)
            sent_at = min(sent_at, namespace.sent_at)
        return sent_at

    def _read(
        self, pod: Pod, *, reads_node: bool, lasting: float = 0.0
    ) -> tuple[Read[dict[str, Policy]], Read[dict[str, StoredOverride]] | None, Read[Node | None] | None]:
        cache = self._cache
        policies = self._policies.get(None, lasting=lasting)
        overrides = self._overrides.get(None, lasting=lasting) if cache.override_informer.installed else None
        node = self._nodes.get(pod.node, lasting=lasting) if reads_node else None
        if cache.policies.select_namespaces and cache.namespace_informer.loaded.is_set():
            # `confirm` shares this read if the live policies select namespaces too.
            self._namespaces.get(pod.namespace, lasting=lasting)
        return policies, overrides, node

    def _live_policies(self, existing: dict[str, Policy]) -> RankedPolicies:
        """Those in force by this list. It is the very object in the cache if the two agree."""
        cached, informer = self._cache.policies, self._cache.policy_informer
        if self._compared is None or self._compared[0] is not existing or self._compared[1] is not cached:
            # A policy that has just gone may turn out to be lost, so it holds its pods until the cache has dropped it.
            gone = {name: record.as_hold() for name, record in informer.records.items() if name not in existing}
            live = existing | gone
            self._compared = existing, cached, ranked(live.values()) if informer.in_force != live else cached
        return self._compared[2]

    async def _confirm_node(self, name: str, node: Read[Node | None], *, is_paced: bool) -> None:
        cache, live_node = self._cache, await node.result()
        has_lagged, until = _lags(cache.nodes.get(name), live_node), self._now() + _CATCH_UP_SECONDS
        while _lags(cache.nodes.get(name), live_node) and self._now() < until:
            await asyncio.sleep(_POLL_SECONDS)
        if not _is_current(cache.nodes.get(name), live_node):
            self._nodes.drop(name, node)
            raise self._stale("nodes", cache.node_watch.reconnect)
        if is_paced and has_lagged:
            raise StaleCache("nodes")  # It must pass the brake again, or all that waited would go at once.

    def _stale(self, resource: str, restart_watch: Callable[[], None]) -> StaleCache:
        """Restart the watch, though not so often that it never has time to deliver."""
        if self._now() - self._restarted_at.get(resource, -math.inf) >= _RESTART_SECONDS:
            self._restarted_at[resource] = self._now()
            restart_watch()
        return StaleCache(resource)

    async def _read_policies(self, _: None) -> dict[str, Policy]:
        return (await self._cache.policy_informer.read())[0]

    async def _read_overrides(self, _: None) -> dict[str, StoredOverride]:
        return (await self._cache.override_informer.read())[0]

    async def _read_labels(self, name: str) -> dict[str, str] | None:
        raw = await self._cache.api.find(resource_path("namespaces", name))
        return None if raw is None else parse_namespace(raw).labels


def _lags(cached: Node | None, live: Node | None) -> bool:
    return cached is not None and live is not None and cached.version < live.version


def _is_current(cached: Node | None, live: Node | None) -> bool:
    """Equal taints are not enough: versions that the cache has missed may have removed one and added it again."""
    return (
        cached is not None
        and live is not None
        and cached.version >= live.version
        and (cached.uid, cached.taints, cached.ready) == (live.uid, live.taints, live.ready)
    )

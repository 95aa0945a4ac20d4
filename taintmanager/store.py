"""Keeps the stored clocks in step with the leader's own. No eviction waits for a write, and none depends on one."""

import asyncio
import contextlib
import math

import msgspec

from kubeloop import configmaps
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.pacing import backoff, persistently
from kubeloop.wire import resource_path
from taintmanager import shards
from taintmanager.brake import Brake
from taintmanager.clocks import adopt
from taintmanager.history import find_interrupted
from taintmanager.metrics import Metrics
from taintmanager.world import World

log = Log(__name__)

_PAUSE_SECONDS = 0.25
_CONFIRM_SECONDS = 15.0


class ClockStore:
    def __init__(self, world: World, brake: Brake, metrics: Metrics, namespace: str) -> None:
        self._world = world
        self._api = world.api
        self._brake = brake
        self._metrics = metrics
        self._namespace = namespace
        self._existing: set[str] = set()
        self._digests: dict[str, int] = {}
        """Of the shards that we have written, least recently written first."""
        self._stale: set[str] = set(shards.NAMES)
        self._refused: dict[str, tuple[int, float]] = {}
        """By shard, its failed writes in a row and when to try again."""
        self._written_at = -math.inf
        self._changed = asyncio.Event()
        self.is_failing = False

    def node_changed(self, node: str) -> None:
        self._stale.add(shards.shard_name(node))
        self._changed.set()

    async def restore(self) -> None:
        """Adopt the last leader's clocks. Until this returns our own are in force, and those can only be later."""
        await persistently(self._complain)(self._restore)
        self.is_failing = False

    async def keep(self) -> None:
        while True:
            self._changed.clear()
            await self._write_stale()
            await asyncio.sleep(_PAUSE_SECONDS)
            confirm_at = self._written_at + _CONFIRM_SECONDS if self._digests else math.inf
            if (wake_at := min([confirm_at, *(at for _, at in self._refused.values())])) == math.inf:
                await self._changed.wait()
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(wake_at + 0.001):
                    await self._changed.wait()
            if self._api.clock.now() >= confirm_at:
                self._stale.add(next(iter(self._digests)))

    async def _restore(self) -> None:
        world = self._world
        if texts := await shards.read_texts(self._api, self._namespace):
            await world.knows_time.wait()  # Or every stored time would have to be taken for up to a second later.
        stored = shards.from_texts(texts, self._api.clock)
        self._existing = set(stored.shard_names)
        for node in sorted(stored.nodes):
            world.pods.track(node)  # Its pods may carry a mark or a hold, even if it is no longer tainted.
        for node, at in stored.fast.items():
            self._brake.note_eviction(node, at)
        before = dict(world.clocks)
        interrupted = await find_interrupted(self._api, before, stored.clocks)
        for node, record in stored.clocks.items():
            if (own := world.clocks.get(node)) and node in before:
                # A clock that a relist started during the replay has a history that was not examined.
                unexamined = {c.id for c in own.taints if not c.witnessed and c not in before[node].taints}
                world.set_clocks(node, adopt(own, record, unexamined.union(interrupted.get(node, ()))))

    async def _write_stale(self) -> None:
        """Each shard backs off by itself. A quota refuses only new ConfigMaps, and the others can still be written."""
        now = self._api.clock.now
        for name in sorted(self._stale):
            failures, retry_at = self._refused.get(name, (0, -math.inf))
            if now() < retry_at:
                continue
            self._stale.discard(name)
            self._digests.pop(name, None)
            try:
                await self._write(name)
                self._refused.pop(name, None)
            except ApiError as error:
                self._complain(error)
                self._stale.add(name)
                pause = backoff(failures + 1, first=_PAUSE_SECONDS, longest=_CONFIRM_SECONDS)
                self._refused[name] = failures + 1, now() + pause
        self.is_failing = bool(self._refused)

    async def _write(self, name: str) -> None:
        nodes, digest = shards.within_limit(self._records(name))
        if not nodes:
            if name in self._existing:
                await self._delete(name)
            return
        watch = self._world.nodes.watch
        confirms = {other: value for other, value in self._digests.items() if other not in self._stale}
        seen_at = round(self._api.clock.to_wall(watch.heard_at), 3)
        shard = shards.Shard(shards.FORMAT, watch.version, seen_at, digest, confirms, nodes)
        self._existing.add(name)
        data = {shards.KEY: msgspec.json.encode(shard).decode()}
        await configmaps.save(self._api, self._namespace, name, data, shards.LABELS)
        self._digests[name], self._written_at = digest, self._api.clock.now()

    def _records(self, name: str) -> list[tuple[str, shards.NodeRecord]]:
        fast = {node: at for node, at in self._brake.fast.items() if at != -math.inf}
        return [
            (node, shards.to_record(self._world.clocks.get(node), fast.get(node), self._api.clock))
            for node in sorted({*self._world.pods.nodes, *fast})
            if shards.shard_name(node) == name
        ]

    async def _delete(self, name: str) -> None:
        try:
            await self._api.write("DELETE", resource_path("configmaps", name, namespace=self._namespace), {})
        except ApiError as error:
            if error.status != 404:
                raise
        self._existing.discard(name)

    def _complain(self, error: ApiError) -> None:
        self._metrics.store_failures.inc()
        if not self.is_failing:
            cure = configmaps.cure_for(error, self._namespace)
            log.warning("cannot use the stored clocks, so a restart may delay evictions", cause=error, cure=cure)
        self.is_failing = True

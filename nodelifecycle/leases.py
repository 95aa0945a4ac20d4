"""Feeds the heartbeat records from the nodes' Leases, and `Sight` from a steady probe, on a standby too."""

import asyncio
import contextlib
import math

from kubeloop.api import Api, decode
from kubeloop.clock import parse_timestamp
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.objects import LEASES, Identity, View
from kubeloop.parsing import Parser
from kubeloop.watch import Change, Watch
from kubeloop.wire import Request, resource_path
from nodelifecycle.heartbeats import Heartbeats
from nodelifecycle.metrics import Metrics
from nodelifecycle.sight import Sight

log = Log(__name__)

NAMESPACE = "kube-node-lease"
_PATH = resource_path("leases", namespace=NAMESPACE, group=LEASES)
_PROBE = Request("GET", f"{_PATH}/node-lifecycle-probe", reserved=True)
"""No such Lease exists, but the API server has to ask etcd to say so."""
_RETRY_SECONDS = 1.0


class _Spec(View, frozen=True):
    renew_time: str | None = None


class _Lease(View, frozen=True):
    metadata: Identity
    spec: _Spec = _Spec()


class Leases:
    def __init__(self, api: Api, heartbeats: Heartbeats, sight: Sight, metrics: Metrics) -> None:
        self._api = api
        self._now = api.clock.now
        self._heartbeats = heartbeats
        self._sight = sight
        self._metrics = metrics
        self._parse = Parser(lambda raw: decode(raw, _Lease), _PATH)
        self.watch = Watch(api, _PATH, relist=self._relist, apply=self._apply, is_busy=True)
        self.loaded = asyncio.Event()
        self._event_at = self._now()
        self._polling = False

    async def run(self) -> None:
        self._sight.confirm(self._now())  # Waiting for the API server at start took nothing from any node.
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watch.run())
            await self._probe()

    async def read(self, name: str) -> bool:
        """Note the node's Lease as it is in etcd, and return whether there is one."""
        raw = await self._api.find(resource_path("leases", name, namespace=NAMESPACE, group=LEASES))
        if raw is not None:
            self._heartbeats.note_lease(name, decode(raw, _Lease).metadata.resource_version, self._now())
        return raw is not None

    def poll_if_stalled(self) -> None:
        """Call it while renewals are expected. One list then dates every heartbeat that a stalled watch hides."""
        if not self._polling and self._now() - self._event_at > self._sight.longest_gap_seconds:
            self._polling = True
            self.watch.relist()

    def _apply(self, change: Change) -> None:
        metadata = change.header.metadata
        self._event_at = now = self._now()
        if change.deleted:
            self._heartbeats.drop_lease(metadata.name)
        else:
            self._heartbeats.note_renewal(metadata.name, metadata.resource_version, now)

    async def _relist(self) -> int:
        version = 0
        missing = set(self._heartbeats.leases)
        async for page in self.watch.pages():
            version = page.metadata.version
            for lease in filter(None, map(self._parse, page.items or ())):
                name, lease_version = lease.metadata.name, lease.metadata.resource_version
                missing.discard(name)
                if self.loaded.is_set():
                    self._heartbeats.note_lease(name, lease_version, self._now())
                else:
                    self._heartbeats.find_lease(name, lease_version, age_seconds=self._age(lease))
        for name in missing:
            self._heartbeats.drop_lease(name)
        self._polling = False
        self.loaded.set()
        return version

    def _age(self, lease: _Lease) -> float:
        with contextlib.suppress(ValueError):
            return self._api.clock.wall() - parse_timestamp(lease.spec.renew_time or "")
        return math.inf

    async def _probe(self) -> None:
        while True:
            started = self._now()
            try:
                await self._api.send(_PROBE, max(self._sight.longest_gap_seconds, _RETRY_SECONDS))
            except ApiError as error:
                if error.status != 404:
                    await asyncio.sleep(min(self._sight.probe_seconds, _RETRY_SECONDS))
                    continue
            if blind_seconds := self._sight.confirm(self._now()):
                self._metrics.blind_seconds.inc(blind_seconds)
                log.warning(
                    "could not observe for a while, which counts against no node", seconds=round(blind_seconds, 1)
                )
            await asyncio.sleep(started + self._sight.probe_seconds - self._now())

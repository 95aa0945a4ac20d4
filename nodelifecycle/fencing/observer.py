"""Reads the cache, the heartbeats and the store, and gives `rules` what it needs. It changes none of them."""

import math

from kubeloop.clock import Clock
from nodelifecycle.cache import NodeCache
from nodelifecycle.fencing import rules
from nodelifecycle.fencing.rules import Asked, Census, Facts
from nodelifecycle.fencing.store import Store
from nodelifecycle.health.heartbeats import Heartbeats
from nodelifecycle.health.leases import Leases
from nodelifecycle.nodes import Node
from nodelifecycle.settings import Settings

_CENSUS_SECONDS = 0.5
"""A census reads every node, so the many silent nodes of a large outage share one. A write always takes its own."""
_ACTION_SECONDS = 15.0
"""How long after its timeout an answer may still be acted on. It bounds the harm of a process that was frozen."""


class Observer:
    def __init__(
        self, settings: Settings, cache: NodeCache, heartbeats: Heartbeats, leases: Leases, store: Store, clock: Clock
    ) -> None:
        self.settings = settings
        self.cache = cache
        self.heartbeats = heartbeats
        self.leases = leases
        self.clock = clock
        self._store = store
        self._silence = settings.silence_seconds
        self._census, self._census_at = Census(), -math.inf

    def current(self, node: Node) -> Node | None:
        """The newest version of the node, or None if it has been deleted, even if its name is in use again."""
        cached = self.cache.nodes.get(node.name)
        return cached if cached and cached.uid == node.uid else None

    def seconds_until_silent(self, name: str) -> float:
        return self._silence - self.heartbeats.silent_seconds(name, self.clock.now())

    def is_silent(self, name: str) -> bool:
        return self.seconds_until_silent(name) <= 0

    def silent_nodes(self, *, within: float = 0.0) -> list[str]:
        """Those that are silent, or will be in that many seconds unless they send a heartbeat."""
        return self.heartbeats.silent_for(self._silence - within, self.clock.now())

    def is_blind(self) -> bool:
        return not self.heartbeats.observed_time.can_trust_silence(self.clock.now())

    def about_to_ask(self, node: Node) -> Asked:
        expires_at = self.clock.now() + self.settings.fence_timeout + _ACTION_SECONDS
        return Asked(node.uid, node.boot_id, self.heartbeats.heard_at(node.name), expires_at)

    def still_silent(self, node: Node, asked: Asked) -> Node | None:
        """The newest version of the node, if the answer to that question still counts."""
        if (current := self.current(node)) is None or not self.is_silent(node.name):
            return None
        heard_at = self.heartbeats.heard_at(node.name)
        return current if rules.is_still_silent(asked, current, heard_at=heard_at, now=self.clock.now()) else None

    async def read_heartbeat(self, name: str) -> None:
        """Read the node's Lease from the API server, or its status if it has no Lease."""
        if not await self.leases.refresh(name):
            await self.cache.refresh(name)

    def facts(self, node: Node, *, has_wrong_address: bool = False, exact: bool = False) -> Facts:
        now, settings = self.clock.now(), self.settings
        if exact or now - self._census_at > _CENSUS_SECONDS:
            silent = set(self.silent_nodes())
            self._census, self._census_at = rules.take_census(self.cache.nodes.values(), silent), now
        return Facts(
            census=self._census,
            is_stopped=self._store.state.stop is not None,
            store_works=self._store.works,
            is_blind=self.is_blind(),
            is_witnessed=self._store.is_witnessed(node.uid),
            has_wrong_address=has_wrong_address,
            is_past_grace=self.heartbeats.silent_seconds(node.name, now) > settings.node_monitor_grace_period,
            rules_only=settings.rules_only,
            leaders_node=settings.fencing.node_name if settings.fencing else "",
        )

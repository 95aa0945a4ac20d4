"""Tells which of this process's watches have stopped keeping their caches current."""

import asyncio
import math
from typing import Protocol

from kubeloop.clock import Clock
from kubeloop.connectivity import Connectivity

STALE_SECONDS = 17.0
"""A sound watch ends, and starts again, within 15 s."""
_RECHECK_SECONDS = 3.0
_POLL_SECONDS = 0.1


class Followed(Protocol):
    @property
    def resource(self) -> str: ...

    @property
    def current_at(self) -> float:
        """When the cache was last shown to be current, by an API server that had etcd."""

    def recheck(self) -> None:
        """Move `current_at` on within about a second, if the watch works."""


class Freshness:
    def __init__(self, clock: Clock, connectivity: Connectivity) -> None:
        self._now = clock.now
        self.watches: dict[Followed, float] = {}
        """The running watches, each with the time that it started."""
        self._regained_at = -math.inf
        connectivity.on_regained.append(self._regained)

    def stale(self) -> set[str]:
        """The resources whose watch is overdue. One that has just started, or come through an outage, is given time."""
        return {
            watch.resource
            for watch, started_at in self.watches.items()
            if self._now() - max(watch.current_at, started_at, self._regained_at) > STALE_SECONDS
        }

    async def is_fresher_than(self, theirs: set[str]) -> bool:
        """Whether we see more than a replica whose stale resources are `theirs`.

        A watch that has only just gone blind is not overdue yet, so each must show afresh that it works.
        """
        if not self._beats(self.stale(), theirs):
            return False
        asked_at = self._now()
        for watch in self.watches:
            watch.recheck()
        while not self._beats({each.resource for each in self.watches if each.current_at <= asked_at}, theirs):
            if self._now() - asked_at > _RECHECK_SECONDS:
                return False
            await asyncio.sleep(_POLL_SECONDS)
        return True

    def _beats(self, ours: set[str], theirs: set[str]) -> bool:
        # A watch that only a leader runs cannot be compared, and might fail for us too.
        return ours < (theirs & {watch.resource for watch in self.watches})

    def _regained(self) -> None:
        self._regained_at = self._now()

"""The brake on mass eviction, which gives people time to undo a taint that was put on many nodes by mistake.

In any five minutes only a few nodes, the "fast" ones, may lose pods at full speed. The pods of all other nodes are
"paced": they share one token bucket.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Collection

from kubeloop.clock import Clock
from kubeloop.pacing import TokenBucket

WINDOW_SECONDS = 300.0
_FEWEST_FAST_NODES = 2
_BURST = 2
"""One more than a steady pace needs, so that a returned token is not lost."""


def fast_node_limit(nodes: int, fraction: float) -> int:
    return max(_FEWEST_FAST_NODES, math.floor(round(nodes * fraction, 6)))


def allows_full_speed(node: str, fast_nodes: Collection[str], limit: int) -> bool:
    return node in fast_nodes or len(fast_nodes) < limit


class Brake:
    def __init__(self, clock: Clock, *, limit: Callable[[], int], rate: float) -> None:
        self._clock = clock
        self.limit = limit
        self._bucket = TokenBucket(rate, _BURST) if rate > 0 else None
        self._queue = asyncio.Lock()
        self._under_way: Counter[str] = Counter()
        self.fast: dict[str, float] = {}
        """The fast nodes, and when each last lost a pod. That is minus infinity until its first eviction ends."""
        self.on_change: Callable[[str], None] = lambda node: None

    def allows_full_speed(self, node: str) -> bool:
        return allows_full_speed(node, self.fast, self.limit())

    def begin_fast(self, node: str) -> None:
        self.fast.setdefault(node, -math.inf)
        self._under_way[node] += 1

    def end_fast(self, node: str, *, evicted: bool) -> None:
        """A node that turns out to have lost no pod stops being a fast node, so that another can be one."""
        self._under_way[node] -= 1
        if not self._under_way[node]:
            del self._under_way[node]
        if evicted:
            self.note_eviction(node, self._clock.now())
        elif node not in self._under_way and self.fast[node] == -math.inf:
            del self.fast[node]

    def note_eviction(self, node: str, at: float) -> None:
        self.fast[node] = max(at, self.fast.get(node, at))
        self.on_change(node)

    def expire(self) -> None:
        oldest = self._clock.now() - WINDOW_SECONDS
        for node in [node for node, at in self.fast.items() if at < oldest and node not in self._under_way]:
            del self.fast[node]
            self.on_change(node)

    async def take_token(self, is_wanted: Callable[[], bool]) -> bool:
        """Wait for the token of a paced eviction, first come first served, and take it if it is still wanted then."""
        if self._bucket is None:
            return False
        async with self._queue:
            if not is_wanted():
                return False
            await asyncio.sleep(self._bucket.wait_seconds(self._clock.now()))
            if wanted := is_wanted():
                self._bucket.reserve(self._clock.now())
            return wanted

    def return_token(self) -> None:
        if self._bucket:
            self._bucket.refund()

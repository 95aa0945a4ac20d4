"""Limits on how many tasks run at once.

Unlike with a semaphore, whoever waits is only a key in a list and not a task. So the 50,000 pods of a lost zone can
wait in little memory. A limiter calls `on_room` when a permit comes free, and its owner then reconciles a waiting key.
"""

import asyncio
from collections import OrderedDict, deque
from collections.abc import Callable
from typing import Self


class Limiter:
    """A number of permits, and the keys that wait for one.

    Taking a permit never waits or fails. Check `has_room` before starting a task; a running one may exceed `size`.
    """

    def __init__(self, size: int, on_room: Callable[["Limiter"], None], wait_reason: str = "") -> None:
        self.size = size
        self._on_room = on_room
        self.wait_reason = wait_reason
        """What to tell users about an object that waits here for long. Empty if nothing is to be said."""
        self.in_use = 0
        self.waiting: OrderedDict[str, None] = OrderedDict()
        self.queues: deque[Limiter] = deque([self])
        """This limiter and each JointLimiter that includes it. They take turns at being offered a free permit first."""

    @property
    def has_room(self) -> bool:
        return self.in_use < self.size

    def wait(self, key: str, *, first: bool = False) -> None:
        """Put the key last in the list, or `first`. One that is already waiting never moves back."""
        self.waiting[key] = None
        if first:
            self.waiting.move_to_end(key, last=False)

    def _release(self) -> None:
        self.in_use -= 1
        self.queues.rotate()
        for queue in self.queues:
            if queue.waiting:
                self._on_room(queue)


class JointLimiter(Limiter):
    """A waiting list for tasks that take a permit of `first` at once, and will need one of `second` later.

    If such keys waited at whichever limiter was full, all of them would move each time that the other one filled.
    """

    def __init__(self, first: Limiter, second: Limiter) -> None:
        super().__init__(0, lambda _: None, first.wait_reason)
        self.first, self.second = first, second
        first.queues.append(self)
        second.queues.append(self)

    @property
    def has_room(self) -> bool:
        # Leave room in `second` for each task that now holds a permit of `first`.
        return self.first.has_room and self.second.in_use + self.first.in_use < self.second.size


class Permits:
    """The permits of one task: at most one of each limiter."""

    def __init__(self, *limiters: Limiter) -> None:
        self._held: list[Limiter] = []
        for limiter in limiters:
            self.take(limiter)

    def __contains__(self, limiter: Limiter) -> bool:
        return limiter in self._held

    def take(self, limiter: Limiter) -> None:
        if limiter not in self._held:
            self._held.append(limiter)
            limiter.in_use += 1

    def release(self, limiter: Limiter) -> None:
        if limiter in self._held:
            self._held.remove(limiter)
            limiter._release()

    def release_all(self) -> None:
        for limiter in list(self._held):
            self.release(limiter)


class SemaphorePermit:
    """Like `async with semaphore`, but `release` can give the permit back before the block ends."""

    def __init__(self, semaphore: asyncio.Semaphore) -> None:
        self._semaphore = semaphore
        self._is_held = False

    async def __aenter__(self) -> Self:
        self._is_held = await self._semaphore.acquire()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._semaphore.release()

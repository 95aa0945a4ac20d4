"""One read serves everyone who asks within a second of its being sent."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from kubeloop.clock import Clock

T = TypeVar("T")

SHARED_SECONDS = 1.0


class Read(NamedTuple, Generic[T]):
    sent: float
    task: asyncio.Task[T]

    async def result(self) -> T:
        # One caller's cancellation must not end the read for the others.
        return self.task.result() if self.task.done() else await asyncio.shield(self.task)


class SharedReads(Generic[T]):
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._reads: dict[Hashable, Read[T]] = {}

    def get(self, key: Hashable, fetch: Callable[[], Coroutine[Any, Any, T]]) -> Read[T]:
        read = self._reads.get(key)
        if read is None or self._clock.now() - read.sent >= SHARED_SECONDS:
            self._reads[key] = read = Read(self._clock.now(), asyncio.create_task(fetch()))
            read.task.add_done_callback(lambda _: self._finished(key, read))
        return read

    def drop(self, key: Hashable, read: Read[T]) -> None:
        if self._reads.get(key) is read:
            del self._reads[key]

    def _finished(self, key: Hashable, read: Read[T]) -> None:
        failed = read.task.cancelled() or read.task.exception() is not None
        asyncio.get_running_loop().call_later(0 if failed else SHARED_SECONDS, self.drop, key, read)

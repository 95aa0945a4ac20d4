"""Lets callers share a read: whoever asks for the same key within a second of its being sent gets the same answer."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

from kubeloop.clock import Clock

K = TypeVar("K", bound=Hashable)
T = TypeVar("T")

_SHARED_SECONDS = 1.0


class Read(NamedTuple, Generic[T]):
    sent_at: float
    task: asyncio.Task[T]

    async def result(self) -> T:
        # Cancelling one caller must not cancel the read for the others.
        return self.task.result() if self.task.done() else await asyncio.shield(self.task)


class SharedReads(Generic[K, T]):
    def __init__(self, clock: Clock, fetch: Callable[[K], Coroutine[Any, Any, T]]) -> None:
        self._clock = clock
        self._fetch = fetch
        self._reads: dict[K, Read[T]] = {}

    def get(self, key: K, *, lasting: float = 0.0) -> Read[T]:
        """A read that will be shared for at least `lasting` seconds more."""
        read = self._reads.get(key)
        if read is None or self._clock.now() - read.sent_at >= _SHARED_SECONDS - lasting:
            self._reads[key] = read = Read(self._clock.now(), asyncio.create_task(self._fetch(key)))
            read.task.add_done_callback(lambda _: self._finished(key, read))
        return read

    def drop(self, key: K, read: Read[T]) -> None:
        """Stop sharing this read, so that the next caller sends a new one."""
        if self._reads.get(key) is read:
            del self._reads[key]

    def _finished(self, key: K, read: Read[T]) -> None:
        failed = read.task.cancelled() or read.task.exception() is not None
        asyncio.get_running_loop().call_later(0 if failed else _SHARED_SECONDS, self.drop, key, read)

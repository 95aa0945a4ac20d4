"""Rate limits, backoff and timed waits."""

import asyncio
import contextlib
import random
from collections.abc import Callable

import tenacity

from kubeloop.errors import ApiError


class TokenBucket:
    """A rate limiter that starts with `burst` tokens. `rate` is tokens a second, and must be above zero."""

    def __init__(self, rate: float, burst: int) -> None:
        self._interval = 1 / rate
        self._headroom = (burst - 1) / rate
        self._empty_until = float("-inf")

    def wait_seconds(self, now: float) -> float:
        return max(0.0, self._empty_until - self._headroom - now)

    def reserve(self, now: float) -> float:
        """Take the next token, and return how long to wait before using it."""
        wait = self.wait_seconds(now)
        self._empty_until = max(self._empty_until, now) + self._interval
        return wait

    def refund(self) -> None:
        """Give back a token that was reserved and not used."""
        self._empty_until -= self._interval


def backoff(failures: int, *, first: float, longest: float) -> float:
    """Seconds to wait after `failures` failures in a row: exponential, with jitter, and at most `longest`."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.8, 1.0)


def retry_forever(on_failure: Callable[[ApiError], None]) -> tenacity.AsyncRetrying:
    """Retry on ApiError for ever, with backoff. Use it as `await retry_forever(on_failure)(async_function)`."""

    def report(state: tenacity.RetryCallState) -> None:
        if state.outcome and isinstance(error := state.outcome.exception(), ApiError):
            on_failure(error)

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(ApiError),
        wait=tenacity.wait_exponential(multiplier=0.2, max=3) + tenacity.wait_random(0, 0.2),
        before_sleep=report,
    )


async def wait_at_most(seconds: float | None, event: asyncio.Event) -> None:
    """Wait until the event is set or the time is up. None waits for the event alone."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()

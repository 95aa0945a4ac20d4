"""Waiting for a condition instead of for a time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str = "", *, timeout: float = 30, interval: float = 0.05) -> T:
    """Poll until `condition` returns something true, and return that. Raises `TimeoutError`."""
    deadline = time.monotonic() + timeout
    while True:
        # Read the clock first, so that the condition is checked once more after the deadline.
        expired = time.monotonic() > deadline
        if result := condition():
            return result
        if expired:
            raise TimeoutError(f"waited {timeout:g} s for {what or condition}")
        time.sleep(interval)

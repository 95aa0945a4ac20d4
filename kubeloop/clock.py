"""One monotonic time line, and its relation to the API server's calendar.

Every wait and deadline uses `now`, which never steps. Timestamps that are stored, or that the API server wrote,
are converted on the server's calendar rather than this host's, so two replicas with wrong clocks still agree.
"""

import asyncio
import math
from datetime import UTC, datetime


class Clock:
    def __init__(self, wall: float) -> None:
        """`wall` is this host's idea of the Unix time, used until the server shows it to be wrong."""
        self.now = asyncio.get_running_loop().time
        self._offset = wall - self.now()
        self._offset_bounds: tuple[float, float] | None = None
        """What the `Date` headers prove of the offset. They count whole seconds, so a host can be wrong unnoticed."""
        self._lowest_past_offset = math.inf
        """Of the bounds that the server has since contradicted."""

    def wall(self) -> float:
        return self.now() + self._offset

    def to_wall(self, moment: float) -> float:
        return moment + self._offset

    def from_wall(self, wall: float) -> float:
        return wall - self._offset

    @property
    def uncertainty_seconds(self) -> float:
        return self._offset_bounds[1] - self._offset_bounds[0] if self._offset_bounds else math.inf

    def latest_wall(self, moment: float) -> float:
        """The last timestamp that a moment can have."""
        return moment + (self._offset_bounds[1] if self._offset_bounds else self._offset)

    def latest(self, wall: float) -> float:
        """The last moment that a timestamp can mean. It may date from before the server's clock stepped forward."""
        return wall - min(self._offset_bounds[0] if self._offset_bounds else self._offset, self._lowest_past_offset)

    def calibrate(self, date: float, *, sent: float, received: float) -> None:
        """Take in a `Date` header, and move as little as it takes to agree with it."""
        low, high = date - received, date + 1 - sent
        self._offset = min(max(self._offset, low), high)
        if self._offset_bounds and (low > self._offset_bounds[1] or high < self._offset_bounds[0]):
            self._lowest_past_offset = min(self._lowest_past_offset, self._offset_bounds[0])
        elif self._offset_bounds:
            low, high = max(low, self._offset_bounds[0]), min(high, self._offset_bounds[1])
        self._offset_bounds = low, high


class DisplayClock(Clock):
    """For a command, which acts on no time: it takes the best guess, and not the safest."""

    def latest(self, wall: float) -> float:
        return self.from_wall(wall)


def timestamp(wall: float) -> str:
    """As a Kubernetes Time: whole seconds."""
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp(wall: float) -> str:
    """As a Kubernetes MicroTime: exactly six fractional digits."""
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_timestamp(text: str) -> float:
    """Kubernetes also admits the year 0, which Python lacks. The year 4 has the same days."""
    return datetime.fromisoformat("0004" + text[4:] if text.startswith("0000") else text).timestamp()

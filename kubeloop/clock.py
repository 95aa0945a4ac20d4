"""One monotonic time line, and its relation to the API server's calendar.

Every wait and deadline uses `now`, which never steps. Timestamps that are stored, or that the API server wrote,
are converted on the server's calendar rather than this host's, so two replicas with wrong clocks still agree.
"""

import asyncio
import math
from datetime import UTC, datetime

_NEGLIGIBLE_SECONDS = 0.05


class Clock:
    def __init__(self, wall: float) -> None:
        """`wall` is this host's idea of the Unix time, used until the server shows it to be wrong."""
        self.now = asyncio.get_running_loop().time
        self._offset = wall - self.now()
        self.doubt_seconds = 0.0
        """How far a conversion can be off. Once this host's clock has proved wrong, only whole seconds are known."""
        self._lowest_offset = math.inf

    def wall(self) -> float:
        return self.now() + self._offset

    def to_wall(self, moment: float) -> float:
        return moment + self._offset

    def from_wall(self, wall: float) -> float:
        return wall - self._offset

    def latest(self, wall: float) -> float:
        """The last moment that a timestamp can mean. It may date from before the server's clock stepped forward."""
        return wall - min(self._offset, self._lowest_offset) + self.doubt_seconds

    def calibrate(self, date: float, *, sent: float, received: float) -> None:
        """Move as little as it takes to agree with a `Date` header, which counts whole seconds."""
        offset = min(max(self._offset, date - received), date + 1 - sent)
        if abs(offset - self._offset) > _NEGLIGIBLE_SECONDS:
            self.doubt_seconds = 1.0
        self._offset = offset
        self._lowest_offset = min(self._lowest_offset, date + 1 - sent)


def timestamp(wall: float) -> str:
    """As a Kubernetes Time: whole seconds."""
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def micro_timestamp(wall: float) -> str:
    """As a Kubernetes MicroTime: exactly six fractional digits."""
    return datetime.fromtimestamp(wall, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_timestamp(text: str) -> float:
    """Kubernetes also admits the year 0, which Python lacks. The year 4 has the same days."""
    return datetime.fromisoformat("0004" + text[4:] if text.startswith("0000") else text).timestamp()

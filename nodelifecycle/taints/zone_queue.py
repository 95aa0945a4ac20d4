"""The nodes of one zone that wait for a NoExecute taint. They get turns in order, one at a time, at the zone's rate.

The pause of 1/rate runs from the end of one turn to the start of the next, so slow or failing writes never bunch up.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from nodelifecycle.taints.zones import Verdict


class QueueKey(NamedTuple):
    zone: str
    kind: str
    """HEALTH or RULES."""


class ZoneQueue:
    def __init__(self, verdict: Verdict, *, last_turn_at: float) -> None:
        self.verdict = verdict
        self.waiting: dict[str, float] = {}
        """Node names in order of arrival, each with the earliest moment for its turn."""
        self.waiting_by_taint: dict[str, int] = {}
        """How many nodes wait for `health`, or for each rule's taint key. A key that was ever here stays, at 0."""
        self.turn: str | None = None
        """The node whose turn it is."""
        self._last_turn_at = last_turn_at

    @property
    def taint_keys(self) -> str:
        return ",".join(sorted(self.waiting_by_taint))

    def set_verdict(self, verdict: Verdict, now: float) -> None:
        """If the rate changes, a pause that was over stays over. One that was not, or a rate of 0, starts a new one."""
        if verdict.rate != self.verdict.rate:
            self._last_turn_at = -math.inf if self._pause_ends_at() <= now else now
        self.verdict = verdict
        if not verdict.allows_taints:
            self.turn = None

    def set_waiting(self, due_at: Mapping[str, float], by_taint: Mapping[str, int]) -> None:
        """Nodes that were already waiting keep their places, and the others join in the order given."""
        self.waiting = {name: due_at[name] for name in self.waiting if name in due_at} | dict(due_at)
        self.waiting_by_taint = dict.fromkeys(self.waiting_by_taint, 0) | dict(by_taint)

    def next_turn_at(self) -> float:
        if self.turn is not None or not self.waiting or not self.verdict.allows_taints:
            return math.inf
        return max(self._pause_ends_at(), min(self.waiting.values()))

    def start_turn(self, now: float) -> str | None:
        if self.next_turn_at() > now:
            return None
        self.turn = next(name for name, earliest in self.waiting.items() if earliest <= now)
        return self.turn

    def end_turn(self, name: str, now: float, *, used: bool) -> None:
        """`used` says that a write was sent. If it failed, the node joins again at the back, and so blocks no other."""
        if self.turn == name:
            self.turn = None
        if used:
            self.waiting.pop(name, None)
            self._last_turn_at = now

    def is_idle(self, now: float) -> bool:
        """Whether deleting the queue would change nothing."""
        return self.turn is None and not self.waiting and (self.verdict.rate == 0 or self._pause_ends_at() <= now)

    def _pause_ends_at(self) -> float:
        return self._last_turn_at + 1 / self.verdict.rate if self.verdict.rate > 0 else math.inf

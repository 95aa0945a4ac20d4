"""A zone's queue for the health taints, or for the rules': first come, first served, one at a time, at the zone's rate.

The pause runs from the end of one turn to the start of the next, so slow or failing writes can never bunch up.
"""

import math
from collections.abc import Mapping

from nodelifecycle.zones import Verdict


class Lane:
    def __init__(self, verdict: Verdict, *, last_turn_at: float) -> None:
        self.verdict = verdict
        self.waiting: dict[str, float] = {}
        """In order of arrival, each with the earliest moment for its turn."""
        self.waiting_for: dict[str, int] = {}
        """For the metrics: `health`, or each rule's key that has been seen here, and how many nodes wait for it."""
        self.turn: str | None = None
        self._last_turn_at = last_turn_at

    @property
    def taints(self) -> str:
        return ",".join(sorted(self.waiting_for))

    def judge(self, verdict: Verdict, now: float) -> None:
        """At a new rate, a turn that was ready stays ready; otherwise, and after a stop, the pause starts afresh."""
        if verdict.rate != self.verdict.rate:
            self._last_turn_at = -math.inf if self._ready_at() <= now else now
        self.verdict = verdict
        if not verdict.lets_through:
            self.turn = None

    def line_up(self, candidates: Mapping[str, float]) -> None:
        """Those already waiting keep their places, and newcomers join in the order given."""
        self.waiting = {name: candidates[name] for name in self.waiting if name in candidates} | dict(candidates)

    def next_turn_at(self) -> float:
        if self.turn is not None or not self.waiting or not self.verdict.lets_through:
            return math.inf
        return max(self._ready_at(), min(self.waiting.values()))

    def start_turn(self, now: float) -> str | None:
        if self.next_turn_at() > now:
            return None
        self.turn = next(name for name, earliest in self.waiting.items() if earliest <= now)
        return self.turn

    def end_turn(self, name: str, now: float, *, used: bool) -> None:
        """A node whose write failed joins again at the back, so it cannot block the others."""
        if self.turn == name:
            self.turn = None
        if used:
            self.waiting.pop(name, None)
            self._last_turn_at = now

    def is_idle(self, now: float) -> bool:
        """Whether forgetting the lane would change nothing."""
        return self.turn is None and not self.waiting and (self.verdict.rate == 0 or self._ready_at() <= now)

    def _ready_at(self) -> float:
        return self._last_turn_at + 1 / self.verdict.rate if self.verdict.rate > 0 else math.inf

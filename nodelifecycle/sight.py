"""A clock that runs only while we can see that the API server works.

Silence is measured on it, so a stalled link, a frozen process or an outage that kept the kubelets out is no evidence
against any node. Every margin is a share of the grace period, so this holds however short that is.
"""

import math


class Sight:
    def __init__(self, grace_seconds: float, now: float) -> None:
        self.probe_seconds = grace_seconds / 8
        self.longest_gap_seconds = grace_seconds / 4
        self._hush_seconds = grace_seconds / 2
        self.blind_seconds = 0.0
        self._confirmed_at = now
        self._heard_at = now
        self._hush_ended_at = -math.inf
        self._doubting = False
        self._held_until = -math.inf

    def observed(self, now: float) -> float:
        """The reading. One taken in a gap may be ahead of later ones, which errs in the node's favour."""
        return min(now, self._confirmed_at + self.longest_gap_seconds) - self.blind_seconds

    def may_judge(self, now: float) -> bool:
        return self._held_until <= now <= self._confirmed_at + self.longest_gap_seconds

    def confirm(self, now: float) -> float:
        """The API server has answered a probe. Returns the length of the blind spell that this ends, if any."""
        gap, self._confirmed_at = now - self._confirmed_at, now
        if gap <= self.longest_gap_seconds:
            return 0.0
        self.blind_seconds += gap
        return gap

    def hear(self, now: float) -> None:
        """Some node's heartbeat got through."""
        if now - self._heard_at > self._hush_seconds:
            self._hush_ended_at = now
            if self._doubting:
                self._doubting, self._held_until = False, now + self._hush_seconds
        self._heard_at = now

    def doubt(self, now: float) -> None:
        """Our own writes have been failing, which probes cannot show.

        If every node was quiet at the same time, theirs probably failed too, and they get time to report.
        """
        self._doubting = now - self._heard_at > self._hush_seconds
        self._held_until = (now if self._doubting else self._hush_ended_at) + self._hush_seconds

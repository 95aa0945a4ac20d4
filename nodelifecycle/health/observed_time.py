"""Observed time: a clock that runs only while the API server answers our probes.

A node's silence is measured on it. So time in which we could not have seen a heartbeat (our link stalled, this process
was frozen, or the API server was down) counts against no node. Every margin here is a fraction of the grace period, so
this holds however short that is. Each `now` is the ordinary monotonic time.
"""

import math


class ObservedTime:
    def __init__(self, grace_seconds: float, now: float) -> None:
        self.probe_seconds = grace_seconds / 8
        self.longest_gap_seconds = grace_seconds / 4
        """A longer gap between two answered probes is blind time, and all of it is left out."""
        self._half_grace = grace_seconds / 2
        self._blind_seconds = 0.0
        self._answered_at = now
        self._last_heartbeat_at = now
        self._heartbeats_resumed_at = -math.inf
        """When heartbeats last resumed, after none had come from any node for half a grace period."""
        self._awaits_heartbeats = False
        self._wait_until = -math.inf

    def at(self, now: float) -> float:
        """The clock's reading. It steps back when a gap proves to be blind time, which can only favour a node."""
        return min(now, self._answered_at + self.longest_gap_seconds) - self._blind_seconds

    def can_trust_silence(self, now: float) -> bool:
        """False while a probe's answer is overdue, and while kubelets have time to report after an outage of writes."""
        return self._wait_until <= now <= self._answered_at + self.longest_gap_seconds

    def on_probe_answered(self, now: float) -> float:
        """Returns the seconds of blind time that this answer ends, or 0."""
        gap, self._answered_at = now - self._answered_at, now
        if gap <= self.longest_gap_seconds:
            return 0.0
        self._blind_seconds += gap
        return gap

    def on_heartbeat(self, now: float) -> None:
        """Call it for every node's heartbeats."""
        if self._all_nodes_are_quiet(now):
            self._heartbeats_resumed_at = now
            if self._awaits_heartbeats:
                self._awaits_heartbeats, self._wait_until = False, now + self._half_grace
        self._last_heartbeat_at = now

    def suspect_write_outage(self, now: float) -> None:
        """Call it when our own writes may have been failing. Probes are reads, so they cannot show that.

        If no node sent a heartbeat at the same time, the kubelets' writes probably failed too. Then trust no silence
        for half a grace period from now, nor for as long after heartbeats resume. If they have just resumed, wait out
        the rest of that time.
        """
        self._awaits_heartbeats = self._all_nodes_are_quiet(now)
        self._wait_until = (now if self._awaits_heartbeats else self._heartbeats_resumed_at) + self._half_grace

    def _all_nodes_are_quiet(self, now: float) -> bool:
        return now - self._last_heartbeat_at > self._half_grace

"""Tells an outage from a routine reconnect, so that time we could not observe is never taken as evidence."""

from collections.abc import Callable

from kubeloop.clock import Clock
from kubeloop.logs import Log

log = Log(__name__)

LOST_AFTER_SECONDS = 10.0
PROBE_SECONDS = 3.0
"""The runtime asks something at least this often."""


class Connectivity:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.answered_at = clock.now()
        self._unanswered_since: float | None = None
        self.on_regained: list[Callable[[], None]] = []
        """Called before the answer that ends an outage reaches whoever asked."""

    def _unanswered_seconds(self) -> float:
        """How long we have gone unanswered. Time for which this process was frozen counts too."""
        since = self.answered_at + PROBE_SECONDS
        if self._unanswered_since is not None:
            since = min(since, self._unanswered_since)
        return max(0.0, self._clock.now() - since)

    def request_sent(self) -> None:
        if self._unanswered_since is None:
            self._unanswered_since = self._clock.now()

    def request_answered(self) -> None:
        seconds = self._unanswered_seconds()
        self.answered_at, self._unanswered_since = self._clock.now(), None
        self.report_gap(seconds)

    def report_gap(self, seconds: float) -> None:
        if seconds >= LOST_AFTER_SECONDS:
            log.warning("regained contact with the API server", silent_seconds=round(seconds, 1))
            for callback in self.on_regained:
                callback()

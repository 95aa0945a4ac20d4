"""Detects outages of the API server: 10 s or more without a response that shows it to be working.

Kubelets may be unable to report during an outage, so the controllers must not count that time against a node. A shorter
gap, such as a routine reconnect, is ignored.
"""

from collections.abc import Callable

from kubeloop.clock import Clock
from kubeloop.logs import Log
from kubeloop.wire import Request

log = Log(__name__)

LOST_AFTER_SECONDS = 10.0
PROBE_SECONDS = 3.0
"""The runtime sends a probe request if nothing has been answered for this long."""


def proves_connectivity(request: Request, status: int) -> bool:
    """Whether this response shows that both the API server and etcd work.

    Without etcd, an API server can still answer a list from its watch cache (one that names a resourceVersion), deny a
    request, and return 404 for a resource that is not installed. So those responses prove nothing.
    """
    # A reserved request reads or writes one Lease, so a 404 or 409 counts too. A 5xx or 429 does not: the kubelets'
    # Lease renewals are then failing as well.
    if request.reserved:
        return status < 500 and status != 429
    return 200 <= status < 300 and "resourceVersion" not in request.params


class Connectivity:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.answered_at = clock.now()
        self._unanswered_since: float | None = None
        self.on_regained: list[Callable[[], None]] = []
        """Callbacks for the end of an outage. They run before the response that ended it reaches its caller."""

    def _unanswered_seconds(self) -> float:
        """Time since the first unanswered request, or since a probe was due, which covers a frozen process too."""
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
        """Report that the API server works again after `seconds`. If that was an outage, run `on_regained`."""
        if seconds >= LOST_AFTER_SECONDS:
            log.warning("regained contact with the API server", silent_seconds=round(seconds, 1))
            for callback in self.on_regained:
                callback()

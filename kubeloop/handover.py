"""Passes the Lease from a leader whose watches are stale to a standby whose watches work.

The leader names its stale resources in an annotation of the Lease. A standby that sees more answers with its own name
in another. The leader then stops its work and makes that standby the holder. With no such standby it goes on leading,
so a fault that all replicas share moves nothing.
"""

import math

from kubeloop.api import Api
from kubeloop.leaselock import LeaseLock
from kubeloop.logs import Log

log = Log(__name__)

STALE = "taintmanager.dev/stale-watches"
SUCCESSOR = "taintmanager.dev/successor"
_HURRY_SECONDS = 7.0
_RETRY_SECONDS = 3.0
_REST_SECONDS = 60.0
"""A replica that has handed over does not volunteer for this long, so that an overload cannot toss the Lease about."""


class Handover:
    def __init__(self, api: Api, lock: LeaseLock, identity: str) -> None:
        self._freshness = api.freshness
        self._now = api.clock.now
        self._lock = lock
        self._identity = identity
        self._hurry_until = -math.inf
        self._rest_until = -math.inf

    @property
    def is_under_way(self) -> bool:
        """Whether the other replica's next step is due, so that the Lease is worth looking at more often."""
        return self._now() < self._hurry_until

    def annotations(self) -> dict[str, str]:
        """What the leader writes with each renewal. An empty value removes the annotation."""
        stale = ",".join(sorted(self._freshness.stale()))
        if stale and stale != self._lock.annotations.get(STALE):
            log.warning("watches are stale, so a standby that sees more may take over", resources=stale)
            self._hurry_until = self._now() + _HURRY_SECONDS
        return {STALE: stale, SUCCESSOR: ""}

    def successor(self) -> str | None:
        """The standby that has volunteered, if we hold the Lease and still need one."""
        is_needed = self._lock.spec.holder_identity == self._identity and self._freshness.stale()
        return self._lock.annotations.get(SUCCESSOR) if is_needed else None

    async def pass_to(self, successor: str, lease_seconds: int) -> None:
        """Call it only when all work has stopped."""
        await self._lock.claim(successor, lease_seconds, {STALE: "", SUCCESSOR: ""})
        self._rest_until = self._now() + _REST_SECONDS
        log.info("handed the Lease over", successor=successor)

    async def volunteer(self) -> None:
        """On a standby: ask for the Lease if its holder is blind and we are not."""
        if not (theirs := self._unanswered()) or self._now() < self._rest_until:
            return
        if not await self._freshness.is_fresher_than(set(theirs.split(","))):
            self._rest_until = self._now() + _RETRY_SECONDS
            return
        await self._lock.read()
        if self._unanswered():
            self._hurry_until = self._now() + _HURRY_SECONDS
            await self._lock.change({SUCCESSOR: self._identity})

    def _unanswered(self) -> str | None:
        """The leader's stale resources, unless a standby has volunteered already."""
        annotations = self._lock.annotations
        return None if SUCCESSOR in annotations else annotations.get(STALE)

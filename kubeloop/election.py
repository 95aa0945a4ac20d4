"""Leader election on a Lease, compatible with client-go's.

A candidate takes over a Lease only after seeing it unchanged for the whole lease duration, on the candidate's own
clock. A leader may write only until the renew deadline has passed since it *sent* its last successful renewal. The
write guard checks that deadline (`is_leading`) before each write, so it holds even after a SIGSTOP or a hung renewal.
"""

import asyncio
import functools
import math
import random
from dataclasses import dataclass

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.forwarding import Forwarder, give_notice, moved_name
from kubeloop.handover import Handover
from kubeloop.leaselock import LeaseLock
from kubeloop.logs import Log

log = Log(__name__)

_RELEASE_SECONDS = 2.0
_LONGEST_OFFER_SECONDS = 5.0
"""Two such waits must fit into a pod's termination grace period."""


@dataclass(frozen=True)
class Timing:
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0


class Election:
    def __init__(
        self, api: Api, *, namespace: str, lease_namespace: str | None, name: str, identity: str, timing: Timing
    ) -> None:
        self._api = api
        self._now = api.clock.now
        self._identity = identity
        self._timing = timing
        self._lease_seconds = math.ceil(timing.lease_duration)
        new_lock = functools.partial(LeaseLock, api, duration=timing.lease_duration, timeout=timing.renew_deadline / 2)
        self._lock = home = new_lock(namespace, name)
        self._forwarder = None
        if lease_namespace and lease_namespace != namespace:
            self._lock = new_lock(lease_namespace, moved_name(name, namespace), creates_by_put=True)
            self._forwarder = Forwarder(home, self._lock, self._lease_seconds)
        self._handover = Handover(api, self._lock, identity)
        self._lock.on_changed = self._lease_changed
        self._leads_until = -math.inf
        self._may_hold = False
        """Whether we have sent a claim since we last saw another holder. It may have landed without an answer."""
        self._last_logged_error = ""
        self._was_unavailable = False
        """Whether an attempt got no response, a 429 or a 5xx since the Lease last changed or an outage last ended."""
        api.connectivity.on_regained.append(self._reset_unavailable)

    def is_leading(self) -> bool:
        return self._now() < self._leads_until

    async def acquire(self) -> None:
        """Return once this process leads."""
        while not await self._try_acquire_or_renew(read_first=True):
            pause = self._period() * random.uniform(1, 1.2)
            if 0 < (until_expiry := self._lock.expires_at - self._now()) < pause:
                pause = until_expiry + 0.001
            await asyncio.sleep(pause)

    async def hold(self) -> None:
        """Keep renewing the Lease, and return as soon as leadership is lost."""
        renewed = True
        while self.is_leading():
            try:
                async with asyncio.timeout_at(self._leads_until):
                    pause = self._period() if renewed else self._timing.retry_period / 4
                    # After a slow renewal, leave most of the remaining time for the next.
                    await asyncio.sleep(min(pause, max((self._leads_until - self._now()) / 4, pause / 4)))
                    renewed = self.is_leading() and await self._try_acquire_or_renew(read_first=not renewed)
            except TimeoutError:
                break
        self._leads_until = -math.inf

    async def release(self) -> None:
        """Give up the Lease, so that a standby takes over at once. Call it only when all work has stopped."""
        self._leads_until = -math.inf
        if self._lock.spec.holder_identity != self._identity and not self._may_hold:
            return
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                if not await self._give_up():
                    return
        except (ApiError, TimeoutError) as error:
            log.warning("cannot release the Lease, so it will expire", cause=str(error) or "timed out")
            return
        if self._forwarder:
            await self._forwarder.offer_back(min(1.2 * self._timing.retry_period + 0.5, _LONGEST_OFFER_SECONDS))

    async def _give_up(self, tries: int = 2) -> bool:
        """False if another replica holds the Lease.

        A claim that we cancelled may still be on its way. So even a free Lease is written, which makes that claim fail.
        """
        await self._lock.read()
        if self._lock.spec.holder_identity not in ("", self._identity):
            return False
        try:
            await self._lock.release()
        except ApiError as error:
            if error.status != 409 or tries == 1:
                raise
            return await self._give_up(tries - 1)
        return True

    def _period(self) -> float:
        return self._timing.retry_period / (4 if self._handover.is_under_way else 1)

    async def _try_acquire_or_renew(self, *, read_first: bool) -> bool:
        lock = self._lock
        try:
            if read_first:
                await lock.read()
            if not lock.is_free_for(self._identity):
                self._leads_until, self._may_hold = -math.inf, False
                await give_notice(lock)
                await self._handover.volunteer()
                return False
            if successor := self._handover.successor():
                if self.is_leading():
                    self._leads_until = -math.inf  # The runtime stops the leader's work, and then calls `acquire`.
                else:
                    await self._handover.pass_to(successor, self._lease_seconds)
                return False
            sent, self._may_hold = self._now(), True
            if not await self._claim():
                self._leads_until = -math.inf
                return False
        except ApiError as error:
            self._was_unavailable |= error.is_unavailable
            is_lost_race = error.status == 409 or (error.status == 422 and "resourceVersion" in error.message)
            if not is_lost_race and str(error) != self._last_logged_error:
                self._last_logged_error = str(error)
                log.warning("cannot take or renew the Lease, and will keep trying", lease=lock.path, cause=error)
            return False
        self._leads_until = sent + self._timing.renew_deadline
        self._last_logged_error = ""
        return self.is_leading()

    async def _claim(self) -> bool:
        """Take or renew the Lease. False if the election has moved and the home Lease is not forwarded to us."""
        claim = self._lock.claim(self._identity, self._lease_seconds, self._handover.annotations())
        if self._forwarder is None or not (self._lock.exists and self._lock.spec.holder_identity == self._identity):
            await claim
            return self._forwarder is None or await self._forwarder.confirm()
        # We hold the moved Lease already. One request after the other would halve the latency that we can outlast.
        claimed, confirmed = await asyncio.gather(claim, self._forwarder.confirm(), return_exceptions=True)
        for result in (claimed, confirmed):
            if isinstance(result, BaseException):
                raise result
        return confirmed is True

    def _lease_changed(self, unchanged_seconds: float) -> None:
        if self._was_unavailable:
            # The Lease could not be written since it last changed, so kubelets could not renew theirs either. That is
            # an outage even if reads worked throughout, as they do when etcd is full.
            self._api.connectivity.report_gap(unchanged_seconds)
        self._was_unavailable = False

    def _reset_unavailable(self) -> None:
        self._was_unavailable = False

"""Leader election on a Lease, compatible with client-go's.

A candidate takes over a Lease only after seeing it unchanged for the whole lease duration, on the candidate's own
clock. A leader may write only until the renew deadline has passed since it *sent* its last successful renewal. The
write guard checks that deadline (`is_leading`) before each write, so it holds even after a SIGSTOP or a hung renewal.
"""

import asyncio
import math
import random
from dataclasses import dataclass
from typing import Any

import msgspec

from kubeloop.api import Api, decode
from kubeloop.clock import micro_timestamp
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.objects import LEASES, View
from kubeloop.wire import Request, resource_path

log = Log(__name__)

_RELEASE_SECONDS = 2.0


@dataclass(frozen=True)
class Timing:
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0


class LeaseSpec(View, frozen=True):
    holder_identity: str = ""
    lease_duration_seconds: int | None = None
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class Lease(View, frozen=True):
    metadata: dict[str, Any]
    spec: LeaseSpec = LeaseSpec()

    @property
    def version(self) -> int:
        return int(self.metadata.get("resourceVersion", 0))


def lease_path(namespace: str, name: str = "") -> str:
    return resource_path("leases", name, namespace=namespace, group=LEASES)


class Election:
    def __init__(self, api: Api, *, namespace: str, name: str, identity: str, timing: Timing) -> None:
        self._api = api
        self._now = api.clock.now
        self._name = name
        self._identity = identity
        self._timing = timing
        self._collection = lease_path(namespace)
        self._path = lease_path(namespace, name)
        self._lease: Lease | None = None
        self._observed_at = self._now()
        """When we last saw the Lease change. It expires one lease duration later."""
        self._leads_until = -math.inf
        self._last_logged_error = ""
        self._was_unavailable = False
        """Whether an attempt got no response, a 429 or a 5xx since the Lease last changed or an outage last ended."""
        api.connectivity.on_regained.append(self._reset_unavailable)

    def is_leading(self) -> bool:
        return self._now() < self._leads_until

    async def acquire(self) -> None:
        """Return once this process leads."""
        while not await self._try_acquire_or_renew(read_first=True):
            pause = self._timing.retry_period * random.uniform(1, 1.2)
            if 0 < (until_expiry := self._expires_at() - self._now()) < pause:
                pause = until_expiry + 0.001
            await asyncio.sleep(pause)

    async def hold(self) -> None:
        """Keep renewing the Lease, and return as soon as leadership is lost."""
        renewed = True
        while self.is_leading():
            try:
                async with asyncio.timeout_at(self._leads_until):
                    await asyncio.sleep(self._timing.retry_period / (1 if renewed else 4))
                    renewed = self.is_leading() and await self._try_acquire_or_renew(read_first=not renewed)
            except TimeoutError:
                break
        self._leads_until = -math.inf

    async def release(self) -> None:
        """Give up the Lease, so that a standby takes over at once. Call it only when all work has stopped."""
        self._leads_until = -math.inf
        if self._lease is None or self._lease.spec.holder_identity != self._identity:
            return
        try:
            async with asyncio.timeout(_RELEASE_SECONDS):
                await self._read()  # A cancelled renewal may still have changed the resourceVersion.
                if self._lease and self._lease.spec.holder_identity == self._identity:
                    spec = msgspec.structs.replace(self._lease.spec, holder_identity="", lease_duration_seconds=1)
                    await self._send("PUT", self._path, Lease(self._lease.metadata, spec))
        except (ApiError, TimeoutError) as error:
            log.warning("cannot release the Lease, so it will expire", cause=str(error) or "timed out")

    async def _try_acquire_or_renew(self, *, read_first: bool) -> bool:
        try:
            if read_first:
                await self._read()
            holder = self._lease.spec.holder_identity if self._lease else ""
            if holder and holder != self._identity and self._now() < self._expires_at():
                self._leads_until = -math.inf
                return False
            sent = self._now()
            if self._lease is None or not self._lease.metadata:
                await self._send("POST", self._collection, Lease({"name": self._name}, self._spec_as_holder(None)))
            else:
                await self._send("PUT", self._path, Lease(self._lease.metadata, self._spec_as_holder(self._lease.spec)))
        except ApiError as error:
            self._was_unavailable |= error.is_unavailable
            if error.status != 409 and str(error) != self._last_logged_error:
                self._last_logged_error = str(error)
                log.warning("cannot take or renew the Lease, and will keep trying", lease=self._path, cause=error)
            return False
        self._leads_until = sent + self._timing.renew_deadline
        self._last_logged_error = ""
        return self.is_leading()

    def _reset_unavailable(self) -> None:
        self._was_unavailable = False

    def _spec_as_holder(self, old: LeaseSpec | None) -> LeaseSpec:
        stamp = micro_timestamp(self._api.clock.wall())
        ours = old if old is not None and old.holder_identity == self._identity else None
        return LeaseSpec(
            holder_identity=self._identity,
            lease_duration_seconds=math.ceil(self._timing.lease_duration),
            acquire_time=ours.acquire_time if ours else stamp,
            renew_time=stamp,
            lease_transitions=0 if old is None else old.lease_transitions + (ours is None),
        )

    def _expires_at(self) -> float:
        seconds = self._lease.spec.lease_duration_seconds if self._lease else None
        return self._observed_at + (seconds or self._timing.lease_duration)

    async def _read(self) -> None:
        try:
            await self._send("GET", self._path, None)
        except ApiError as error:
            if error.status != 404:
                raise
            if self._lease and self._lease.metadata:
                # The Lease was deleted, but its holder goes on writing until it notices. So keep the spec and wait for
                # it to expire. The empty metadata makes the next write a create.
                self._lease, self._observed_at = Lease({}, self._lease.spec), self._now()

    async def _send(self, method: str, path: str, lease: Lease | None) -> None:
        request = Request(method, path, body=msgspec.json.encode(lease) if lease else None, reserved=True)
        answer = decode(await self._api.send(request, self._timing.renew_deadline / 2), Lease)
        if self._lease and answer.version < self._lease.version:
            self._api.report_restore(self._path, seen=self._lease.version, found=answer.version)
        if self._lease is None or answer.spec != self._lease.spec:
            if self._was_unavailable:
                # The Lease could not be written since it last changed, so kubelets could not renew theirs either. That
                # is an outage even if reads worked throughout, as they do when etcd is full.
                self._api.connectivity.report_gap(self._now() - self._observed_at)
            self._observed_at, self._was_unavailable = self._now(), False
        self._lease = answer

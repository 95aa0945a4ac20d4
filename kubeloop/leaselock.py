"""One Lease as a candidate has observed it, like client-go's resource lock. Every write is conditional on its version.

A Lease expires once we have seen it unchanged for its whole duration, on our own clock.
"""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from kubeloop.api import Api, decode
from kubeloop.clock import micro_timestamp
from kubeloop.errors import ApiError
from kubeloop.objects import LEASES, View
from kubeloop.wire import Request, resource_path

_POLL_SECONDS = 0.25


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


class LeaseLock:
    def __init__(
        self, api: Api, namespace: str, name: str, *, duration: float, timeout: float, creates_by_put: bool = False
    ) -> None:
        """`duration` is assumed of a Lease that states none. `timeout` is for each request.

        RBAC can limit `create` to one name only with `creates_by_put`, since the URL of a POST has no name.
        """
        self._api = api
        self._now = api.clock.now
        self._duration = duration
        self._timeout = timeout
        self.namespace = namespace
        self.name = name
        self.path = lease_path(namespace, name)
        self._creation = ("PUT", self.path) if creates_by_put else ("POST", lease_path(namespace))
        self._lease: Lease | None = None
        self._observed_at = self._now()
        """When we last saw the Lease change. It expires one lease duration later."""
        self.on_changed: Callable[[float], None] = lambda unchanged_seconds: None

    @property
    def exists(self) -> bool:
        return self._lease is not None and bool(self._lease.metadata)

    @property
    def spec(self) -> LeaseSpec:
        return self._lease.spec if self._lease else LeaseSpec()

    @property
    def annotations(self) -> Mapping[str, str]:
        return self._lease.metadata.get("annotations", {}) if self._lease else {}

    @property
    def expires_at(self) -> float:
        return self._observed_at + (self.spec.lease_duration_seconds or self._duration)

    def is_free_for(self, identity: str) -> bool:
        return self.spec.holder_identity in ("", identity) or self._now() >= self.expires_at

    async def read(self) -> None:
        try:
            await self._send("GET", self.path, None)
        except ApiError as error:
            if error.status != 404:
                raise
            if self.exists:
                # The Lease was deleted, but its holder goes on writing until it notices. So keep the spec and wait for
                # it to expire. The empty metadata makes the next write a create.
                self._lease, self._observed_at = Lease({}, self.spec), self._now()

    async def claim(self, identity: str, seconds: int, annotations: Mapping[str, str] | None = None) -> None:
        """Take or renew the Lease."""
        old, stamp = self.spec, micro_timestamp(self._api.clock.wall())
        is_renewal = old.holder_identity == identity
        await self.change(
            annotations,
            holder_identity=identity,
            lease_duration_seconds=seconds,
            acquire_time=old.acquire_time if is_renewal else stamp,
            renew_time=stamp,
            lease_transitions=old.lease_transitions + (self._lease is not None and not is_renewal),
        )

    async def release(self) -> None:
        stamp = micro_timestamp(self._api.clock.wall())
        await self.change(holder_identity="", lease_duration_seconds=1, renew_time=stamp)

    async def change(self, annotations: Mapping[str, str] | None = None, **fields: object) -> None:
        """Write the Lease with these annotations, and these fields of its spec, replaced. An empty one is removed."""
        spec = msgspec.structs.replace(self.spec, **fields)
        if self._lease and self.exists:
            kept = {key: value for key, value in self.annotations.items() if key not in (annotations or ())}
            added = {key: value for key, value in (annotations or {}).items() if value}
            await self._send("PUT", self.path, Lease(self._lease.metadata | {"annotations": kept | added}, spec))
        else:
            # If another candidate has just created it, this PUT gets a 422, as an update must name a resourceVersion.
            await self._send(*self._creation, Lease({"name": self.name}, spec))

    async def is_taken_within(self, seconds: float) -> bool:
        """Whether someone takes the Lease that we have released. It is read at least once."""
        released, until = self.spec, self._now() + seconds
        await self.read()
        while self.spec == released and self._now() < until:
            await asyncio.sleep(_POLL_SECONDS)
            await self.read()
        return self.spec != released

    async def _send(self, method: str, path: str, lease: Lease | None) -> None:
        request = Request(method, path, body=msgspec.json.encode(lease) if lease else None, reserved=True)
        answer = decode(await self._api.send(request, self._timeout), Lease)
        if self._lease and answer.version < self._lease.version:
            self._api.report_restore(self.path, seen=self._lease.version, found=answer.version)
        if self._lease is None or answer.spec != self._lease.spec:
            self.on_changed(self._now() - self._observed_at)
            self._observed_at = self._now()
        self._lease = answer

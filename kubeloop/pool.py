"""Chooses a connection for each request, and keeps away from an API server that has lost etcd.

Behind a load balancer, each connection stays with one API server. One that has lost etcd goes on serving watches from
its frozen cache, bookmarks included, and that looks just like a quiet cluster. So a watch starts only on a connection
that has just been "checked": it has carried a request that needs etcd. The election's reads do most of that, by
taking turns on a spare connection. Otherwise a probe does, which is a read of our Lease. While all servers are slow a
check proves nothing, and each watch starts on a new connection instead.

Other requests show a sick server by failing. For some minutes after that, they use checked connections too.
"""

import asyncio
import contextlib
import math
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Protocol

from kubeloop.connectivity import proves_connectivity
from kubeloop.errors import ApiError
from kubeloop.wire import Request, Response, Transport

_CHECK_LASTS_SECONDS = 4.5
_SLOW_SECONDS = 1.0
"""A check gets at least this long. While the Lease's own requests take longer, a check cannot tell sick from slow."""
_SEARCH_SECONDS = 2.5
"""How long to go on trying other connections."""
_HUNG_SECONDS = 4.0
"""A request that is cancelled after this long has probably timed out."""
_WARY_SECONDS = 300.0


class Session(Transport, Protocol):
    """Reuses its connections. Given one request at a time, it therefore stays with one API server."""

    async def close(self) -> None: ...


@dataclass(eq=False)
class _Connection:
    session: Session
    checked_at: float = -math.inf


class Pool:
    def __init__(self, new_session: Callable[[], Session], probe_path: str | None) -> None:
        """A GET of `probe_path` must need etcd. Without one, nothing is checked."""
        self._new_session = new_session
        self._now = asyncio.get_running_loop().time
        self._probe = Request("GET", probe_path, reserved=True) if probe_path else None
        self._shared = new_session()
        self._open: set[_Connection] = set()
        self._reserved: list[_Connection] = []
        """The idle connections of reserved requests."""
        self._spare: list[_Connection] = []
        """The other idle connections."""
        self._wary_until = -math.inf
        self._latency = 0.0
        """How long the slowest of the last few reserved requests took."""
        self._reserved_failures = 0
        """How many in a row have failed."""

    async def close(self) -> None:
        for session in (self._shared, *(connection.session for connection in self._open)):
            await session.close()

    async def send(self, request: Request) -> Response:
        if request.reserved:
            return await self._send_reserved(request)
        if self._is_wary:
            return await self._send_and_keep(await self._take_checked(), request, self._spare)
        return await self._send_on(self._shared, request)

    @contextlib.asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[bytes]]:
        if self._probe and not self._can_check and self._spare:
            # Without a check, the spare may be the very connection that keeps this watch blind. Try a new one.
            await self._close(self._spare.pop())
            connection = self._connect()
        else:
            connection = await self._take_checked()
        async with self._closing_on_error(connection), connection.session.stream(request) as chunks:
            yield chunks
        self._spare.append(connection)

    @property
    def _is_wary(self) -> bool:
        return self._now() < self._wary_until

    @property
    def _can_check(self) -> bool:
        """Not under overload, nor while the Lease is out of reach too. New connections would only add to the load."""
        return self._probe is not None and self._latency <= _SLOW_SECONDS and self._reserved_failures < 2

    async def _send_reserved(self, request: Request) -> Response:
        # A sick spare delays the request, so none is tried after the first. A write is never risked: one that we gave
        # up on may still land, and the conflict that follows could cost the Lease.
        is_quick = request.method == "GET" and self._can_check and self._latency < _SLOW_SECONDS / 4
        if self._spare and is_quick and not self._is_wary and not self._checked_within(_CHECK_LASTS_SECONDS / 2):
            with contextlib.suppress(ApiError):
                return await self._check(self._spare.pop(), request)
        connection = self._reserved.pop() if self._reserved else self._connect()
        try:
            response = await self._send_and_keep(connection, request, self._reserved)
        except BaseException:
            self._reserved_failures += 1
            raise
        self._reserved_failures = self._reserved_failures + 1 if _is_sick(response) else 0
        return response

    async def _take_checked(self) -> _Connection:
        """Take a connection that has just been checked, or raise ApiError if none passes."""
        until = self._now() + _SEARCH_SECONDS
        while self._probe and self._can_check:
            if connection := self._checked_within(_CHECK_LASTS_SECONDS):
                self._spare.remove(connection)
                return connection
            # Normally one spare is left, for a reserved request to check before the next watch needs it.
            has_spare = len(self._spare) > (0 if self._is_wary else 1)
            try:
                await self._check(self._spare.pop() if has_spare else self._connect(), self._probe)
                return self._spare.pop()
            except _Sick:
                if self._now() >= until:
                    raise
                await asyncio.sleep(_SLOW_SECONDS / 4)
        return self._spare.pop() if self._spare else self._connect()

    def _checked_within(self, seconds: float) -> _Connection | None:
        return next((each for each in reversed(self._spare) if self._now() - each.checked_at < seconds), None)

    async def _check(self, connection: _Connection, request: Request) -> Response:
        """Send a reserved request. If the connection passes, it becomes the last spare."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(max(_SLOW_SECONDS, 4 * self._latency)):
                response = await self._send_and_keep(connection, request, self._spare)
            if not _is_sick(response):
                return response
        self._become_wary()
        raise _Sick(0, "the API server cannot read our Lease in time, so it may have lost etcd")

    async def _send_and_keep(self, connection: _Connection, request: Request, idle: list[_Connection]) -> Response:
        """Send the request, and add the connection to `idle` unless it has failed."""
        sent = self._now()
        async with self._closing_on_error(connection):
            response = await self._send_on(connection.session, request)
        if _is_sick(response):
            await self._close(connection)
            return response
        if proves_connectivity(request, response.status):
            connection.checked_at = sent
            if request.reserved:
                self._latency = max(self._now() - sent, 0.8 * self._latency)
        idle.append(connection)
        return response

    async def _send_on(self, session: Session, request: Request) -> Response:
        sent = self._now()
        try:
            response = await session.send(request)
        except asyncio.CancelledError:
            if self._now() - sent > _HUNG_SECONDS:
                self._become_wary()
            raise
        if _is_sick(response):
            self._become_wary()
        return response

    def _become_wary(self) -> None:
        self._wary_until = self._now() + _WARY_SECONDS

    def _connect(self) -> _Connection:
        self._open.add(connection := _Connection(self._new_session()))
        return connection

    async def _close(self, connection: _Connection) -> None:
        self._open.discard(connection)
        await connection.session.close()

    @contextlib.asynccontextmanager
    async def _closing_on_error(self, connection: _Connection) -> AsyncIterator[None]:
        try:
            yield
        except BaseException:
            await self._close(connection)
            raise


class _Sick(ApiError):
    """A connection failed its check."""


def _is_sick(response: Response) -> bool:
    """Whether the fault may lie with this one API server. A webhook's answer would be the same on all."""
    if response.status < 500:
        return False
    error = ApiError.from_body(response.status, response.body)
    return not (error.is_webhook_failure or error.is_webhook_denial)

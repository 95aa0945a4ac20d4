"""List, then follow: the loop under every cache.

A watch that ends or breaks resumes from its last version, so no change is missed. Only a 410, or a request from the
owner, leads to a new list. The server is asked to end each watch within seconds; one that it does not end is a
silent connection, and is dropped.
"""

import asyncio
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from typing import NamedTuple

import msgspec

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.nesting import at_any_depth
from kubeloop.objects import Identity, View
from kubeloop.pacing import persistently
from kubeloop.wire import Request

log = Log(__name__)

_WATCH_SECONDS = (10, 15)
_OVERDUE_SECONDS = 5
_GATHER_SECONDS = 0.1
_ABSENT_SECONDS = 5
_SHORTEST_SECONDS = 0.5
_COMPLAINT_SECONDS = 30


class _Envelope(View, frozen=True):
    type: str
    object: msgspec.Raw


class _Placement(View, frozen=True):
    node_name: str = ""


class Header(View, frozen=True):
    """Enough of an object to tell whether the rest is worth decoding."""

    metadata: Identity = Identity()
    spec: _Placement = _Placement()


class Change(NamedTuple):
    deleted: bool
    header: Header
    raw: msgspec.Raw


_envelope = msgspec.json.Decoder(_Envelope).decode
read_header = msgspec.json.Decoder(Header, strict=False).decode


async def read_changes(chunks: AsyncIterator[bytes]) -> AsyncGenerator[list[Change | int], None]:
    """A watch's events, a chunk's worth at a time. A bookmark is just its version, and an error is raised."""
    rest = b""
    async for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        changes: list[Change | int] = []
        for line in lines:
            try:
                event = at_any_depth(_envelope, line)
                if event.type == "ERROR":
                    yield changes
                    raise ApiError.from_body(0, bytes(event.object))
                header = read_header(event.object)  # One level less deep than the event, so it cannot be too deep.
            except msgspec.DecodeError as error:
                raise ApiError(410, f"a watch event was lost: {error}") from error
            is_bookmark = event.type == "BOOKMARK"
            changes.append(
                header.metadata.resource_version
                if is_bookmark
                else Change(event.type == "DELETED", header, event.object)
            )
        yield changes


class Watch:
    def __init__(
        self,
        api: Api,
        path: str,
        *,
        relist: Callable[[], Awaitable[int | None]],
        apply: Callable[[Change], None],
        params: Mapping[str, str] | None = None,
        is_busy: bool = False,
    ) -> None:
        """`relist` loads the owner's cache and returns its version, or None if the resource is not installed.

        On a busy watch, an event that closely follows another may arrive up to a tenth of a second late.
        """
        self._gather_seconds = _GATHER_SECONDS if is_busy else 0.0
        self._api = api
        self._path = path
        self._relist = relist
        self._apply = apply
        self._params = params or {}
        self._must_list = True
        self._list_requests = 0
        self._deadline: asyncio.Timeout | None = None
        self._complained_at = float("-inf")
        self.version = 0
        self.heard_at = api.clock.now()
        """When the server last showed that the cache was current. During a relist, still the time before it."""
        self.on_connected: Callable[[], None] = lambda: None
        api.contact.on_regained.append(self.reconnect)

    def reconnect(self) -> None:
        """Drop the connection, which may be stalled, and resume on a new one."""
        if self._deadline is not None and not self._deadline.expired():
            self._deadline.reschedule(self._api.clock.now())

    def relist(self) -> None:
        self._must_list = True
        self._list_requests += 1
        self.reconnect()

    async def run(self) -> None:
        while True:
            earliest_next = self._api.clock.now() + _SHORTEST_SECONDS
            await persistently(self._complain)(self._round)
            await asyncio.sleep(earliest_next - self._api.clock.now())

    async def _round(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        installed = not self._must_list or await self._list()
        if installed and self._must_list:
            return
        try:
            async with asyncio.timeout(seconds + _OVERDUE_SECONDS if installed else None) as self._deadline:
                await (self._follow(seconds) if installed else asyncio.sleep(_ABSENT_SECONDS))
        except TimeoutError:
            log.debug("dropped a watch", path=self._path)
        except ApiError as error:
            if error.status not in (404, 410) and not error.is_version_too_large:
                raise
            log.info("a watch cannot resume, so listing again", path=self._path, cause=error)
            self._must_list = True
        finally:
            self._deadline = None

    async def _list(self) -> bool:
        started, requests = self._api.clock.now(), self._list_requests
        version = await self._relist()
        self.heard_at = started
        self.version = version or 0
        self._must_list = version is None or requests != self._list_requests
        return version is not None

    async def _follow(self, seconds: int) -> None:
        now = self._api.clock.now
        params = {
            **self._params,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": str(self.version),
            "timeoutSeconds": str(seconds),
        }
        opened = now()
        request = Request("GET", self._path, params, gather_seconds=self._gather_seconds)
        async with self._api.transport.stream(request) as chunks:
            self.on_connected()
            async for changes in read_changes(chunks):
                for change in changes:
                    if isinstance(change, int):
                        self.version = change
                    else:
                        self.version = change.header.metadata.resource_version
                        self._apply(change)
                if changes:
                    self.heard_at = min(now(), opened + seconds)
        if now() >= opened + seconds:
            self.heard_at = opened + seconds

    def _complain(self, error: ApiError) -> None:
        if (now := self._api.clock.now()) - self._complained_at >= _COMPLAINT_SECONDS:
            self._complained_at = now
            cure = "grant list and watch on it" if error.status == 403 else None
            log.warning("cannot follow a resource, and will keep trying", path=self._path, cause=error, cure=cure)

"""Requests to the API server: bounded in number and time, and fenced so that only a leader writes.

Nothing is retried here. Whoever asked must decide afresh whether the request is still right.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from typing import NoReturn, TypeVar

import msgspec
from prometheus_client import CollectorRegistry, Counter

from kubeloop.clock import Clock
from kubeloop.connectivity import Connectivity
from kubeloop.errors import ApiError, Withheld
from kubeloop.logs import Log
from kubeloop.nesting import at_any_depth
from kubeloop.pacing import TokenBucket
from kubeloop.wire import Request, Transport

log = Log(__name__)

T = TypeVar("T")

CONCURRENCY = 64
_PAGE_SIZE = 500
_READ_SECONDS = 10.0
_LIST_AND_WRITE_SECONDS = 35.0
"""For lists, and for writes, which an admission webhook may hold for 30 s."""
_LONGEST_PAUSE_SECONDS = 60.0


class _ListMeta(msgspec.Struct):
    version: int = msgspec.field(default=0, name="resourceVersion")
    token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


def decode(raw: bytes | msgspec.Raw, view: type[T]) -> T:
    """An answer as `view`. Resource versions arrive as strings and may be declared as integers."""
    try:
        return at_any_depth(lambda text: msgspec.json.decode(text, type=view, strict=False), raw)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"cannot understand the API server's answer: {error}") from error


def _proves_connectivity(request: Request, status: int) -> bool:
    """Whether the answer needed etcd. Without it, a server still reads its cache, refuses, and lacks a resource."""
    if request.reserved:  # Always about one Lease. A server that says 5xx or 429 turns the kubelets away as well.
        return status < 500 and status != 429
    return 200 <= status < 300 and "resourceVersion" not in request.params


class Api:
    def __init__(
        self, transport: Transport, clock: Clock, registry: CollectorRegistry, *, qps: float = 0, burst: int = 0
    ) -> None:
        self.transport = transport
        self.clock = clock
        self.connectivity = Connectivity(clock)
        self.may_write: Callable[[], bool] = lambda: False
        """The fence. It stays shut on a standby, in a dry run and in the commands for people."""
        self.restore_checks: list[asyncio.Event] = []
        """Writes wait for these. A watch clears its own while it has yet to rule out a restore of etcd."""
        self.restored = asyncio.Event()
        """Set once etcd is known to have been restored from a backup. Nothing learned before can be trusted."""
        self._in_flight = asyncio.Semaphore(CONCURRENCY)
        self._rate_limit = TokenBucket(qps, burst or max(1, round(qps))) if qps > 0 else None
        self._paused_until = 0.0
        self._requests = Counter(
            "rest_client_requests", "Requests to the API server.", ["method", "code"], registry=registry
        )

    def report_restore(self, path: str, *, seen: int, found: int) -> NoReturn:
        """Stop all writes, and have the runtime start afresh. Raises ApiError, so that the answer is not used."""
        if not self.restored.is_set():
            log.warning(
                "resource versions went back, as after a restore of etcd, so starting afresh",
                path=path,
                seen=seen,
                found=found,
                cure="restart any API server that ran during the restore",
            )
        self.may_write = lambda: False
        self.restored.set()
        raise ApiError(0, "resource versions went back")

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> bytes:
        return await self.send(Request("GET", path, params or {}), _READ_SECONDS)

    async def find(self, path: str) -> bytes | None:
        """Like `get`, with None for a 404."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, path: str, params: Mapping[str, str] | None = None) -> AsyncIterator[Page]:
        """One list, a page at a time. It is a consistent read unless `params` names a version."""
        query = dict(params or {})
        # With both a version and a limit, older servers pass over their cache and scan etcd.
        if "resourceVersion" not in query:
            query["limit"] = str(_PAGE_SIZE)
        while True:
            page = decode(await self.send(Request("GET", path, query), _LIST_AND_WRITE_SECONDS), Page)
            yield page
            if not page.metadata.token:
                return
            query = {**query, "continue": page.metadata.token}

    async def items(self, path: str, params: Mapping[str, str] | None = None) -> AsyncIterator[msgspec.Raw]:
        async for page in self.pages(path, params):
            for item in page.items or ():
                yield item

    async def patch(self, path: str, body: object, *, guard: Callable[[], bool] | None = None) -> bytes:
        """A strategic merge patch."""
        return await self.write("PATCH", path, body, guard=guard)

    async def write(
        self,
        method: str,
        path: str,
        body: object,
        *,
        guard: Callable[[], bool] | None = None,
        content_type: str | None = None,
        params: Mapping[str, str] | None = None,
    ) -> bytes:
        """Raises Withheld unless the fence and `guard` both agree at the last moment before sending."""

        def check() -> None:
            if not self.may_write():
                raise Withheld("this process does not lead")
            if not all(checked.is_set() for checked in self.restore_checks):
                raise Withheld("etcd may have been restored from a backup")
            if guard is not None and not guard():
                raise Withheld("the reason for the write has lapsed")

        for checked in self.restore_checks:
            await checked.wait()
        check()
        kind = content_type or ("application/strategic-merge-patch+json" if method == "PATCH" else "application/json")
        request = Request(method, path, params or {}, msgspec.json.encode(body), content_type=kind, before_send=check)
        return await self.send(request, _LIST_AND_WRITE_SECONDS)

    async def send(self, request: Request, timeout: float) -> bytes:
        """Any request, unfenced. A reserved one waits for no limit."""
        if request.reserved:
            return await self._exchange(request, timeout)
        if self._rate_limit:
            await asyncio.sleep(self._rate_limit.reserve(self.clock.now()))
        async with self._in_flight:
            while (pause := self._paused_until - self.clock.now()) > 0:
                await asyncio.sleep(max(pause, 0.001))
            return await self._exchange(request, timeout)

    async def _exchange(self, request: Request, timeout: float) -> bytes:
        sent = self.clock.now()
        self.connectivity.request_sent()
        try:
            async with asyncio.timeout(timeout):
                response = await self.transport.send(request)
        except Withheld:
            raise
        except (ApiError, TimeoutError) as error:
            self._requests.labels(request.method, "<error>").inc()
            if isinstance(error, ApiError):
                raise
            raise ApiError(0, f"no answer from the API server in {timeout:g}s") from None
        self._requests.labels(request.method, response.status).inc()
        if response.date is not None:
            self.clock.calibrate(response.date, sent=sent, received=self.clock.now())
        if _proves_connectivity(request, response.status):
            self.connectivity.request_answered()
        if 200 <= response.status < 300:
            return response.body
        failure = ApiError.from_body(response.status, response.body)
        # A 429 from a disruption budget, which gives causes, or from a webhook is about one object and not about load.
        if response.status == 429 and not (failure.causes or failure.is_webhook_denial):
            pause = min(response.retry_after or 1, _LONGEST_PAUSE_SECONDS)
            self._paused_until = max(self._paused_until, self.clock.now() + pause)
        raise failure

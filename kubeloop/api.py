"""The API server client. It limits how many requests run and for how long, and lets only the leader write.

It retries nothing: after a failure, the caller must decide again whether its request is still right.
"""

import asyncio
import functools
import math
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NoReturn, TypeVar

import msgspec
from prometheus_client import CollectorRegistry, Counter

from kubeloop.clock import Clock
from kubeloop.connectivity import Connectivity, proves_connectivity
from kubeloop.errors import ApiError, Withheld
from kubeloop.freshness import Freshness
from kubeloop.limiter import SemaphorePermit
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
"""Lists can be large, and an admission webhook may hold a write for 30 s."""
_LONGEST_PAUSE_SECONDS = 60.0
_SLOW_WRITE_SECONDS = 0.2
_SLOW_WRITE_READS = 3
"""A write is slow once it has taken that long, and this many times as long as recent reads.

No admission webhook sees a read, and overload delays both. So a slow write is probably waiting for a webhook.
"""
_READ_HALF_LIFE_SECONDS = 2.0


class _ListMeta(msgspec.Struct):
    version: int = msgspec.field(default=0, name="resourceVersion")
    token: str = msgspec.field(default="", name="continue")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


@functools.cache
def _decoder(view: Any) -> Callable[[msgspec.Raw], Any]:
    return msgspec.json.Decoder(view, strict=False).decode


def decode(raw: bytes | msgspec.Raw, view: type[T]) -> T:
    """Decode a response body as `view`. Decoding is lax, so a view may declare resourceVersion, a string, as an int."""
    try:
        parse: Callable[[msgspec.Raw], T] = _decoder(view)  # type: ignore[arg-type]
        return at_any_depth(parse, raw)
    except msgspec.DecodeError as error:
        raise ApiError(0, f"cannot understand the API server's answer: {error}") from error


class Api:
    def __init__(
        self, transport: Transport, clock: Clock, registry: CollectorRegistry, *, qps: float = 0, burst: int = 0
    ) -> None:
        self.transport = transport
        self.clock = clock
        self.connectivity = Connectivity(clock)
        self.freshness = Freshness(clock, self.connectivity)
        self.may_write: Callable[[], bool] = lambda: False
        """The write guard: true only while this process leads. Always false in a dry run and in the subcommands."""
        self.restore_checks: list[asyncio.Event] = []
        """Writes wait until all are set. An interrupted watch clears its own until it rules out a restore of etcd."""
        self.restored = asyncio.Event()
        """Set once etcd is known to have been restored from a backup. Every cache is then invalid."""
        self._in_flight = asyncio.Semaphore(CONCURRENCY)
        self._rate_limit = TokenBucket(qps, burst or max(1, round(qps))) if qps > 0 else None
        self._paused_until = 0.0
        self._slowest_read = 0.0, clock.now()
        """Of the recent reads of one object: how long it took, and when it ended."""
        requests = Counter("rest_client_requests", "Requests to the API server.", ["method", "code"], registry=registry)
        self._requests = functools.cache(requests.labels)

    def report_restore(self, path: str, *, seen: int, found: int) -> NoReturn:
        """Report that a resourceVersion went back from `seen` to `found`, which means that etcd was restored.

        This stops all writes and makes the runtime start afresh. It raises ApiError, so that the caller does not use
        the response.
        """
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
        """List a resource, a page at a time. It is a consistent read unless `params` has a resourceVersion."""
        query = dict(params or {})
        # Given both a resourceVersion and a limit, older API servers bypass their watch cache and scan etcd.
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
        needs_lease: bool = True,
        on_send: Callable[[], None] | None = None,
        on_slow: Callable[[], None] | None = None,
    ) -> bytes:
        """Send a write, or raise Withheld if the write guard or the caller's `guard` forbids it.

        Both are checked again once a connection is ready, because the Lease can expire, or the reason for the write can
        go away, while the request waits. `on_send` is called once they have passed. For `on_slow`, see `send`.
        """

        def check() -> None:
            if needs_lease and not self.may_write():
                raise Withheld("this process does not lead")
            if not all(checked.is_set() for checked in self.restore_checks):
                raise Withheld("etcd may have been restored from a backup")
            if guard is not None and not guard():
                raise Withheld("the reason for the write has lapsed")

        def before_send() -> None:
            check()
            if on_send:
                on_send()

        for checked in self.restore_checks:
            await checked.wait()
        check()
        kind = content_type or ("application/strategic-merge-patch+json" if method == "PATCH" else "application/json")
        request = Request(
            method, path, params or {}, msgspec.json.encode(body), content_type=kind, before_send=before_send
        )
        return await self.send(request, _LIST_AND_WRITE_SECONDS, on_slow)

    async def send(self, request: Request, timeout: float, on_slow: Callable[[], None] | None = None) -> bytes:
        """Send any request, without the write guard. A reserved one skips the rate and concurrency limits.

        A write that turns out to be slow leaves the concurrency limit, so that a hung webhook delays no other request.
        `on_slow` is then called. It is for the caller to bound how many such writes it has.
        """
        if request.reserved:
            return await self._exchange(request, timeout)
        if self._rate_limit:
            await asyncio.sleep(self._rate_limit.reserve(self.clock.now()))

        def step_aside() -> None:
            permit.release()
            if on_slow:
                on_slow()

        async with SemaphorePermit(self._in_flight) as permit:
            while (pause := self._paused_until - self.clock.now()) > 0:
                await asyncio.sleep(max(pause, 0.001))
            if request.method == "GET":
                return await self._exchange(request, timeout)
            seconds = max(_SLOW_WRITE_SECONDS, _SLOW_WRITE_READS * self._read_seconds())
            timer = asyncio.get_running_loop().call_later(seconds, step_aside)
            try:
                return await self._exchange(request, timeout)
            finally:
                timer.cancel()

    def _read_seconds(self) -> float:
        """How long reads take at present. A slow one counts for less and less as it ages."""
        seconds, ended_at = self._slowest_read
        return seconds * math.exp2((ended_at - self.clock.now()) / _READ_HALF_LIFE_SECONDS)

    async def _exchange(self, request: Request, timeout: float) -> bytes:
        sent = self.clock.now()
        self.connectivity.request_sent()
        try:
            async with asyncio.timeout(timeout):
                response = await self.transport.send(request)
        except Withheld:
            raise
        except (ApiError, TimeoutError) as error:
            self._requests(request.method, "<error>").inc()
            if isinstance(error, ApiError):
                raise
            raise ApiError(0, f"no answer from the API server in {timeout:g}s") from None
        self._requests(request.method, response.status).inc()
        if request.method == "GET" and not request.params:
            self._slowest_read = max(self.clock.now() - sent, self._read_seconds()), self.clock.now()
        if response.date is not None:
            self.clock.calibrate(response.date, sent=sent, received=self.clock.now())
        if proves_connectivity(request, response.status):
            self.connectivity.request_answered()
        if 200 <= response.status < 300:
            return response.body
        failure = ApiError.from_body(response.status, response.body)
        # A 429 usually means overload, so all requests but the reserved ones pause. A 429 from a PodDisruptionBudget
        # (which has `causes`) or from an admission webhook concerns only one object.
        if response.status == 429 and not (failure.causes or failure.is_webhook_denial):
            pause = min(response.retry_after or 1, _LONGEST_PAUSE_SECONDS)
            self._paused_until = max(self._paused_until, self.clock.now() + pause)
        raise failure

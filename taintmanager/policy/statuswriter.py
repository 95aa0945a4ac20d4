"""The kopf operator. It writes nothing but the status of policies, on change, and only while we lead.

kopf's timers and daemons add finalizers, with which a deleted Hold would linger. So there is one event handler: it
waits until the status should change and then sets the patch, whose own event calls the handler again. Whatever breaks
that chain ends the run, and the next run starts from a fresh list.
"""

import asyncio
import logging
import time
from typing import Any

import aiohttp
import kopf

from kubeloop.clock import timestamp
from kubeloop.logs import Log
from taintmanager.policy.matching import GROUP, RESOURCE
from taintmanager.policy.status import Json, Shared, wanted_status

log = Log(__name__)

_TICK_SECONDS = 0.25
_PATIENCE_SECONDS = 15.0
_LONGEST_PAUSE_SECONDS = 15.0
_RUN_SECONDS = 600.0
"""kopf restarts this often. A handler that waits sees no newer events, so it misses an edit of the status."""

# kopf warns that it is not on the main thread, and logs a traceback for each failed request. We log one line instead.
logging.getLogger("kopf").setLevel(logging.CRITICAL)


async def write_statuses(shared: Shared) -> None:
    evicted_before: dict[str, int] = {}
    reported, pause = "", 1.0
    while not shared.ended:
        if not shared.statuses:
            await asyncio.sleep(_TICK_SECONDS)
            continue
        run = _Run(shared, evicted_before)
        await run.operate()
        if run.has_written or not run.trouble:
            reported, pause = "", 1.0
        if run.trouble and shared.statuses and not shared.ended:
            if run.trouble != reported:
                log.warning("cannot keep the status of policies, so trying again; evictions go on", cause=run.trouble)
            reported = run.trouble
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class _Run:
    """One run of kopf, from its start to the first failure."""

    def __init__(self, shared: Shared, evicted_before: dict[str, int]) -> None:
        self._shared = shared
        self._credentials = shared.credentials
        # Each policy's evictedPods when this leader first saw it. Adding to a later value would count evictions twice.
        self._evicted_before = evicted_before
        self._stop = asyncio.Event()
        self._waiting: set[str] = set()
        self._unconfirmed: dict[str, Json] = {}
        self.has_written = False
        self.trouble = ""

    async def operate(self) -> None:
        supervising = asyncio.create_task(self._supervise())
        try:
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._credentials.ssl_context(), limit=8),
                proxy=self._credentials.proxy,
                middlewares=(self._send,),
            ) as session:
                await kopf.operator(
                    registry=self._registry(session),
                    settings=_settings(),
                    # kopf's default identity needs a host name that resolves and a user in /etc/passwd.
                    identity="taint-manager",  # type: ignore[arg-type]
                    standalone=True,
                    clusterwide=True,
                    stop_flag=self._stop,
                )
        except Exception as error:
            self._give_up(f"{type(error).__name__}: {error}")
        finally:
            supervising.cancel()

    def _registry(self, session: aiohttp.ClientSession) -> kopf.OperatorRegistry:
        registry = kopf.OperatorRegistry()

        @kopf.on.login(registry=registry)
        async def login(**_: Any) -> kopf.AiohttpSession:
            return kopf.AiohttpSession(server=self._credentials.server, aiohttp_session=session)

        @kopf.on.event(GROUP, RESOURCE, registry=registry)
        async def on_event(event: kopf.RawEvent, patch: kopf.Patch, **_: Any) -> None:
            policy = event["object"]
            uid = policy["metadata"]["uid"]
            if event["type"] == "DELETED":
                self._evicted_before.pop(uid, None)
            elif status := await self._next_status(uid, dict(policy.get("status", {}))):
                patch.status.update(status)

        return registry

    async def _next_status(self, uid: str, stored: Json) -> Json | None:
        evicted_before = self._evicted_before.setdefault(uid, stored.get("evictedPods", 0))
        if any(stored.get(key) != value for key, value in self._unconfirmed.get(uid, {}).items()):
            return None  # An event from before our last write.
        self._unconfirmed.pop(uid, None)
        self._waiting.add(uid)
        try:
            was_known = False
            while not self._stop.is_set():
                known = self._shared.statuses.get(uid)
                if known is None and was_known:
                    break
                was_known = known is not None
                if known and self._may_write():
                    status = wanted_status(known, stored, evicted_before=evicted_before, now=timestamp(time.time()))
                    if stored | status != stored:
                        self._unconfirmed[uid] = status
                        return status
                await asyncio.sleep(_TICK_SECONDS)
            return None
        finally:
            self._waiting.discard(uid)

    async def _supervise(self) -> None:
        started = time.monotonic()
        unheard_since: dict[str, float] = {}
        while not self._shared.ended and self._shared.statuses and time.monotonic() - started < _RUN_SECONDS:
            current = self._shared.credentials
            if (current.server, current.certificates) != (self._credentials.server, self._credentials.certificates):
                break
            now = time.monotonic()
            unheard_since = {uid: unheard_since.get(uid, now) for uid in self._shared.statuses.keys() - self._waiting}
            if now - min(unheard_since.values(), default=now) > _PATIENCE_SECONDS:
                self._give_up("the API server's watch does not report a policy or its new status")
            await asyncio.sleep(_TICK_SECONDS)
        self._stop.set()

    async def _send(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        """Every request of kopf's passes here: it gets the current token, and a write gets a last check."""
        is_write = request.method != "GET"
        if is_write and not self._may_write():
            self._stop.set()
            raise aiohttp.ClientConnectionError("not leading")
        credentials = self._shared.credentials
        request.headers.update(credentials.headers)
        request.server_hostname = credentials.server_name
        try:
            response = await send(request)
        except (aiohttp.ClientError, TimeoutError) as error:
            self._give_up(f"the API server cannot be reached: {type(error).__name__}")
            raise
        if response.ok:
            self.has_written |= is_write
        elif not (is_write and response.status == 404):  # That policy is gone, and the others are unaffected.
            cure = "; grant that, as the roles in manifests/ do" if response.status == 403 else ""
            self._give_up(f"{request.method} {request.url.path}: {response.status} {response.reason}{cure}")
        return response

    def _may_write(self) -> bool:
        return not self._shared.ended and self._shared.may_write()

    def _give_up(self, trouble: str) -> None:
        if not self._stop.is_set():
            self.trouble = trouble
            self._stop.set()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    # Otherwise a slow exit after a failure ends in SIGKILL, for the whole process.
    settings.process.ultimate_exiting_timeout = None
    settings.posting.enabled = False
    # No watching of namespaces and definitions, and so no permission for it. Each run reads discovery anew.
    settings.scanning.disabled = True
    settings.networking.error_backoffs = ()
    settings.networking.request_timeout = _PATIENCE_SECONDS
    settings.networking.connect_timeout = _PATIENCE_SECONDS
    settings.watching.connect_timeout = _PATIENCE_SECONDS
    settings.queueing.exit_timeout = 2 * _TICK_SECONDS
    return settings

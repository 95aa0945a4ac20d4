"""Keeps observed time running, by checking at a steady pace that the API server and etcd answer."""

import asyncio

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.wire import Request
from nodelifecycle.health.leases import lease_path
from nodelifecycle.health.observed_time import ObservedTime
from nodelifecycle.metrics import Metrics

log = Log(__name__)

_PROBE = Request("GET", lease_path("node-lifecycle-probe"), reserved=True)
"""No such Lease exists, but the API server has to ask etcd before it can answer 404."""
_RETRY_SECONDS = 1.0


async def probe_forever(api: Api, observed_time: ObservedTime, metrics: Metrics) -> None:
    now = api.clock.now
    # No node was being timed yet, so a slow start is not reported as blind time.
    observed_time.on_probe_answered(now())
    while True:
        started = now()
        try:
            await api.send(_PROBE, max(observed_time.longest_gap_seconds, _RETRY_SECONDS))
        except ApiError as error:
            if error.status != 404:
                await asyncio.sleep(min(observed_time.probe_seconds, _RETRY_SECONDS))
                continue
        if blind_seconds := observed_time.on_probe_answered(now()):
            metrics.blind_seconds.inc(blind_seconds)
            log.warning("could not observe for a while, which counts against no node", seconds=round(blind_seconds, 1))
        await asyncio.sleep(started + observed_time.probe_seconds - now())

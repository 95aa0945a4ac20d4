"""Requests that the benchmarks make themselves: heartbeats, pod updates and the bare client's evictions."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import aiohttp
import msgspec

from benchmarks.environment import Placement, node_name
from kubesandbox import objects
from kubesandbox.cluster import Cluster

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_PODS = "/api/v1/namespaces/default/pods"
_CONNECTIONS = 100
_BARE_WORKERS = 32


def connect(cluster: Cluster, token: str) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        cluster.url,
        connector=aiohttp.TCPConnector(ssl=cluster.trust, limit=_CONNECTIONS),
        headers={"Authorization": f"Bearer {token}", "Accept-Encoding": "identity"},
        raise_for_status=True,
    )


async def send(session: aiohttp.ClientSession, method: str, path: str, body: object) -> bytes:
    kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
    async with session.request(method, path, data=msgspec.json.encode(body), headers={"Content-Type": kind}) as answer:
        return await answer.read()


async def _evenly(steps: Iterable[int], rate: float, act: Callable[[int], Awaitable[None]]) -> None:
    """Start `rate` steps a second, evenly, since bursts are cheaper to watch. A slow API server lowers the rate."""
    room = asyncio.Semaphore(_CONNECTIONS)

    async def take(step: int) -> None:
        try:
            await act(step)
        finally:
            room.release()

    started = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        for step in steps:
            await asyncio.sleep(started + step / rate - time.monotonic())
            await room.acquire()
            tasks.create_task(take(step))


class Heartbeats:
    """Renews the nodes' Leases in turn, by PUT as a kubelet does."""

    def __init__(self, cluster: Cluster, rate: float) -> None:
        self._cluster = cluster
        self._rate = rate
        self._is_running = True
        self.silent: set[str] = set()
        self.sent = 0
        self.failed = 0
        self.longest_gap_seconds = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        leases = self._cluster.api.items("leases", "kube-node-lease")
        with ThreadPoolExecutor(1) as thread:
            renewing = thread.submit(asyncio.run, self._run(leases))
            try:
                yield
            finally:
                self._is_running = False
            renewing.result()

    async def _run(self, leases: list[Any]) -> None:
        renewed_at = [time.monotonic()] * len(leases)

        async def renew(step: int) -> None:
            index = step % len(leases)
            name = objects.name_of(leases[index])
            if name in self.silent:
                return
            lease = objects.lease(name)
            lease["metadata"]["resourceVersion"] = leases[index]["metadata"]["resourceVersion"]
            try:
                if lease["metadata"]["resourceVersion"]:
                    answer = await send(session, "PUT", f"{_LEASES}/{name}", lease)
                else:
                    answer = await send(session, "PATCH", f"{_LEASES}/{name}", {"spec": lease["spec"]})
            except (aiohttp.ClientError, TimeoutError):
                self.failed += 1
                leases[index]["metadata"]["resourceVersion"] = ""  # The write may have landed.
                return
            leases[index] = msgspec.json.decode(answer)
            self.sent += 1
            self.longest_gap_seconds = max(self.longest_gap_seconds, time.monotonic() - renewed_at[index])
            renewed_at[index] = time.monotonic()

        async with connect(self._cluster, self._cluster.token) as session:
            await _evenly(itertools.takewhile(lambda _: self._is_running, itertools.count()), self._rate, renew)


def update_pods(cluster: Cluster, placements: Sequence[Placement], *, count: int, rate: float) -> None:
    """Change an annotation of `count` pods, chosen evenly from `placements`."""

    async def run() -> None:
        async def update(step: int) -> None:
            patch = {"metadata": {"annotations": {"bench.example/touched": str(time.time_ns())}}}
            await send(session, "PATCH", f"{_PODS}/{placements[step * len(placements) // count].name}", patch)

        async with connect(cluster, cluster.token) as session:
            await _evenly(range(count), rate, update)

    asyncio.run(run())


def evict_with_bare_client(cluster: Cluster, token: str, placements: Sequence[Placement]) -> None:
    """The three writes of an eviction and nothing else: no watch, no read and no decision."""
    waiting = iter(placements)
    mark = objects.condition("DisruptionTarget", "True") | {"reason": "DeletionByTaintManager"}

    async def work(session: aiohttp.ClientSession) -> None:
        for placement in waiting:
            event = {
                "metadata": {"name": f"{placement.name}.{time.time_ns():x}"},
                "involvedObject": {"kind": "Pod", "namespace": "default", "name": placement.name},
                "reason": "TaintManagerEviction",
                "message": f"Marking for deletion Pod default/{placement.name} on {node_name(placement.node)}",
                "type": "Normal",
            }
            await send(session, "POST", "/api/v1/namespaces/default/events", event)
            await send(session, "PATCH", f"{_PODS}/{placement.name}/status", {"status": {"conditions": [mark]}})
            await send(session, "DELETE", f"{_PODS}/{placement.name}", {})

    async def run() -> None:
        async with connect(cluster, token) as session:
            await asyncio.gather(*(work(session) for _ in range(_BARE_WORKERS)))

    asyncio.run(run())

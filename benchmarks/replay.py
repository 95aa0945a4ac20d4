"""The kinds of write that a lost zone takes, and a bare client that makes them again: no watch, read or decision."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

import aiohttp

from benchmarks import traffic
from benchmarks.contenders import EVICTOR, TAINTER
from kubesandbox import objects
from kubesandbox.audit import Request
from kubesandbox.cluster import Cluster

_WORKERS = 64
_NAMESPACE = "/api/v1/namespaces/default"
_SOME_UID = "00000000-0000-4000-8000-000000000000"


class Kind(StrEnum):
    UNKNOWN = "Nodes declared Unknown"
    TAINT = "Taints"
    NOT_READY = "Pods marked not ready"
    MARK = "Pods marked for eviction"
    DELETE = "Pods deleted"
    TAINTERS_EVENT = f"Events of `{TAINTER}`"
    EVICTORS_EVENT = f"Events of `{EVICTOR}`"


_KINDS = {
    (TAINTER, "patch", "nodes", "status"): Kind.UNKNOWN,
    (TAINTER, "patch", "nodes", ""): Kind.TAINT,
    (TAINTER, "patch", "pods", "status"): Kind.NOT_READY,
    (EVICTOR, "patch", "pods", "status"): Kind.MARK,
    (EVICTOR, "delete", "pods", ""): Kind.DELETE,
    (EVICTOR, "create", "pods", "eviction"): Kind.DELETE,
    (TAINTER, "create", "events", ""): Kind.TAINTERS_EVENT,
    (EVICTOR, "create", "events", ""): Kind.EVICTORS_EVENT,
}


class Write(NamedTuple):
    kind: Kind
    name: str
    """The node or pod that was written to, or that the event is about."""
    received_at: float
    answered_at: float


def writes_among(requests: Iterable[Request]) -> list[Write]:
    """The successful writes of our two processes that are of a known kind."""
    return [
        Write(kind, each.name.partition(".")[0], each.received_at, each.answered_at)
        for each in requests
        if (kind := _KINDS.get((each.user, each.verb, each.resource, each.subresource)))
        and each.succeeded
        and "dryRun" not in each.uri
    ]


def replay(cluster: Cluster, token: str, writes: Iterable[Write]) -> None:
    """One object's writes go one after another, so that none has to be tried twice inside the API server."""
    by_name: defaultdict[str, list[Kind]] = defaultdict(list)
    for write in writes:
        by_name[write.name].append(write.kind)
    waiting = iter(by_name.items())

    async def work(session: aiohttp.ClientSession) -> None:
        for name, kinds in waiting:
            for index, kind in enumerate(kinds):
                await traffic.send(session, *_request(kind, name, is_last=kind not in kinds[index + 1 :]))

    async def run() -> None:
        async with traffic.connect(cluster, token) as session:
            await asyncio.gather(*(work(session) for _ in range(_WORKERS)))

    asyncio.run(run())


def _request(kind: Kind, name: str, *, is_last: bool) -> tuple[str, str, object]:
    """With the fields and the field managers that our processes use, so that the stored objects grow as much."""
    node, pod, now = f"/api/v1/nodes/{name}", f"{_NAMESPACE}/pods/{name}", objects.timestamp()

    def status(types: Iterable[str], value: str, **fields: str) -> object:
        conditions = [{"type": each, "status": value, "lastTransitionTime": now, **fields} for each in types]
        return {"status": {"conditions": conditions}}

    match kind:
        case Kind.UNKNOWN:
            types = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"]
            body = status(types, "Unknown", reason="NodeStatusUnknown", message="Kubelet stopped posting node status.")
            return "PATCH", f"{node}/status", body
        case Kind.TAINT:
            effects = ["NoSchedule", "NoExecute"] if is_last else ["NoSchedule"]
            taints = [{"key": objects.UNREACHABLE, "effect": effect, "timeAdded": now} for effect in effects]
            return "PATCH", node, {"spec": {"taints": taints}}
        case Kind.NOT_READY:
            return "PATCH", f"{pod}/status", status(["Ready"], "False")
        case Kind.MARK:
            types = ["taintmanager.dev/EvictionStarted", "DisruptionTarget"]
            message = "Taint manager: deleting due to NoExecute taint"
            body = status(types, "True", reason="DeletionByTaintManager", message=message)
            return "PATCH", f"{pod}/status?fieldManager={EVICTOR}", body
        case Kind.DELETE:
            return "DELETE", pod, {}
        case Kind.TAINTERS_EVENT | Kind.EVICTORS_EVENT:
            about = {"kind": "Node"} if name.startswith("node-") else {"kind": "Pod", "namespace": "default"}
            event = {
                "metadata": {"name": f"{name}.{time.time_ns():x}"},
                "involvedObject": {"apiVersion": "v1", "name": name, "uid": _SOME_UID, **about},
                "type": "Normal",
                "reason": "TaintManagerEviction",
                "message": f"Marking for deletion Pod default/{name}",
                "count": 1,
                "source": {"component": "bare-client"},
                "reportingComponent": "bare-client",
                "reportingInstance": "bare-client",
            }
            return "POST", f"{_NAMESPACE}/events", event | dict.fromkeys(("firstTimestamp", "lastTimestamp"), now)

"""The stored format of the clocks: sixteen ConfigMaps, each with a `Checkpoint` of the nodes whose names hash to it.

Times are Unix times on the API server's calendar. Anything that cannot be read is ignored, which means a fresh clock.
"""

import functools
import zlib
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from kubeloop.api import Api, decode
from kubeloop.clock import Clock
from kubeloop.configmaps import ConfigMap
from kubeloop.logs import Log
from kubeloop.objects import View
from kubeloop.wire import resource_path
from taintmanager.rules.clocks import NodeClocks, StoredClocks, TaintClock

log = Log(__name__)

FORMAT = 1
KEY = "clocks.json"
NAMES = tuple(f"taint-manager-clocks-{number:x}" for number in range(16))
LABELS = {"app.kubernetes.io/name": "taint-manager", "app.kubernetes.io/component": "clocks"}
MOST_BYTES = 900_000
"""For the nodes of one checkpoint. A ConfigMap holds 1 MiB."""
_MOST_TAINTS = 32

# A value outside these bounds means that the ConfigMap is damaged. It could evict early, or crash a formatter.
Time = Annotated[float, msgspec.Meta(ge=1e9, le=1e10)]
"""From 2001 to 2286."""
Version = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
NodeName = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9][-a-z0-9.]*\Z", max_length=253)]


class TaintRecord(View, frozen=True):
    key: str
    since: Time
    value: str = ""
    time_added: str | None = None


class NodeRecord(View, frozen=True):
    """A record without taints says that the node's pods may still have our conditions, or only gives `fast_at`."""

    uid: str = ""
    taints: tuple[TaintRecord, ...] = ()
    health_since: Time | None = None
    ready: bool = False
    episode: Version = 0
    fast_at: Time | None = None
    """When the node last lost a pod at full speed; see `eviction.brake`."""
    first_health_since: Time | None = None
    """Only if it differs from `health_since`."""


class Checkpoint(View, frozen=True):
    format: int
    version: Version
    """The nodes' resource version at which the records were true."""
    seen_at: Time
    digest: int
    confirms: dict[str, int]
    """By name, the digests of the other ConfigMaps that were still true at `seen_at`. So one write refreshes all."""
    nodes: dict[NodeName, NodeRecord]


class Stored(NamedTuple):
    names: frozenset[str]
    """Of the ConfigMaps that exist, readable or not."""
    nodes: frozenset[str]
    clocks: Mapping[str, StoredClocks]
    fast: Mapping[str, float]


def name_for(node: str) -> str:
    return NAMES[zlib.crc32(node.encode()) % len(NAMES)]


def to_stored(moment: float, clock: Clock) -> float:
    """The latest Unix time that the moment can be. Erring late can only delay an eviction."""
    return round(clock.latest_to_wall(moment) + 0.0005, 3)


def to_record(clocks: NodeClocks | None, fast_at: float | None, clock: Clock) -> NodeRecord:
    wall = functools.partial(to_stored, clock=clock)
    fast_at = None if fast_at is None else wall(fast_at)
    if clocks is None:
        return NodeRecord(fast_at=fast_at)
    taints = tuple(TaintRecord(t.key, wall(t.since), t.value, t.time_added) for t in clocks.taints[:_MOST_TAINTS])
    health_since = None if clocks.health_since is None else wall(clocks.health_since)
    first = None if clocks.first_health_since is None else wall(clocks.first_health_since)
    return NodeRecord(clocks.uid, taints, health_since, clocks.is_ready, clocks.episode, fast_at, first)


def within_limit(records: Iterable[tuple[str, NodeRecord]]) -> tuple[dict[str, NodeRecord], int]:
    """As many records as fit in a checkpoint, and their digest."""
    kept: dict[str, NodeRecord] = {}
    size = digest = 0
    for name, record in records:
        encoded = msgspec.json.encode((name, record))
        size += len(encoded)
        if size > MOST_BYTES:
            log.warning("too many taints to store; those left out restart after a failover", shard=name_for(name))
            break
        kept[name] = record
        digest = zlib.crc32(encoded, digest)
    return kept, digest


async def read_stored(api: Api, namespace: str) -> Stored:
    return from_texts(await read_texts(api, namespace), api.clock)


async def read_texts(api: Api, namespace: str) -> dict[str, str]:
    selector = ",".join(f"{key}={value}" for key, value in LABELS.items())
    path = resource_path("configmaps", namespace=namespace)
    found = [decode(raw, ConfigMap) async for raw in api.items(path, {"labelSelector": selector})]
    return {each.metadata.name: each.data.get(KEY, "") for each in found}


def from_texts(texts: Mapping[str, str], clock: Clock) -> Stored:
    moment = clock.latest_from_wall
    found = {name: checkpoint for name in NAMES if name in texts and (checkpoint := _parse(name, texts[name]))}
    clocks, fast = {}, {}
    for name, checkpoint in found.items():
        vouching = [
            checkpoint,
            *(other for other in found.values() if other.confirms.get(name) == checkpoint.digest),
        ]
        latest = max(vouching, key=lambda each: each.seen_at)
        for node, record in checkpoint.nodes.items():
            if record.fast_at is not None:
                fast[node] = min(moment(record.fast_at), clock.now())
            if record.taints:
                taints = tuple(TaintClock(t.key, t.value, moment(t.since), t.time_added) for t in record.taints)
                health_since = None if record.health_since is None else moment(record.health_since)
                first = None if record.first_health_since is None else moment(record.first_health_since)
                theirs = NodeClocks(record.uid, taints, health_since, record.ready, record.episode, first)
                clocks[node] = StoredClocks(theirs, latest.version, clock.from_wall(latest.seen_at))
    nodes = frozenset(node for checkpoint in found.values() for node in checkpoint.nodes)
    return Stored(frozenset(texts).intersection(NAMES), nodes, clocks, fast)


def _parse(name: str, text: str) -> Checkpoint | None:
    try:
        checkpoint = msgspec.json.decode(text, type=Checkpoint)
        if checkpoint.format != FORMAT:
            raise ValueError(f"its format is {checkpoint.format}, and this version reads {FORMAT}")
    except (ValueError, RecursionError) as error:
        log.warning("cannot read stored clocks, so they start afresh", configmap=name, cause=error)
        return None
    return checkpoint

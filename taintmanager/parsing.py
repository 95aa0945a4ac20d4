"""Turns the API server's JSON into the values of `objects`, decoding only the fields that they keep."""

import functools
import re
import sys
from typing import TypeVar, cast

import msgspec

from kubeloop.api import decode
from kubeloop.clock import parse_timestamp
from kubeloop.objects import OUT_OF_SERVICE, Condition, Identity, Taint, View
from taintmanager.objects import (
    DISRUPTION_TARGET,
    FENCING,
    FIELD_MANAGER,
    OUR_CONDITIONS,
    HostPath,
    Namespace,
    Node,
    Owner,
    Pod,
    Toleration,
    Volume,
)

T = TypeVar("T")

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_CONTAINER_SPECS = re.compile(r'ontainers\\*"\s*:\s*\[\s*\{')
_EMPTY = msgspec.Raw(b"[]")
"""The default of a list that is decoded only if it is needed."""


class _Labelled(Identity, frozen=True):
    labels: dict[str, str] | None = None


class _PodMeta(_Labelled, frozen=True):
    generation: int = 0
    annotations: dict[str, str] | None = None
    owner_references: tuple[Owner, ...] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    managed_fields: msgspec.Raw = _EMPTY


class _Mount(View, frozen=True):
    name: str = ""
    read_only: bool = False


class _Container(View, frozen=True):
    volume_mounts: tuple[_Mount, ...] = ()
    volume_devices: tuple[_Mount, ...] = ()


class _PodSpec(View, frozen=True):
    node_name: str = ""
    priority: int = 0
    tolerations: tuple[Toleration, ...] | None = None
    volumes: tuple[dict[str, msgspec.Raw], ...] | None = None
    containers: tuple[_Container, ...] | None = None
    init_containers: tuple[_Container, ...] | None = None
    ephemeral_containers: tuple[_Container, ...] | None = None


class _Status(View, frozen=True):
    phase: str = ""
    conditions: tuple[Condition, ...] | None = None


class _WirePod(View, frozen=True):
    metadata: _PodMeta
    spec: _PodSpec = _PodSpec()
    status: _Status = _Status()


class _NodeSpec(View, frozen=True):
    taints: tuple[Taint, ...] | None = None
    provider_id: str = msgspec.field(default="", name="providerID")


class _NodeInfo(View, frozen=True):
    boot_id: str = msgspec.field(default="", name="bootID")


class _NodeStatus(_Status, frozen=True):
    node_info: _NodeInfo = _NodeInfo()


class _WireNode(View, frozen=True):
    metadata: _Labelled
    spec: _NodeSpec = _NodeSpec()
    status: _NodeStatus = _NodeStatus()


class _WireNamespace(View, frozen=True):
    metadata: _Labelled


class _ClaimSource(View, frozen=True):
    claim_name: str = ""
    read_only: bool = False


class _StatusFields(View, frozen=True):
    conditions: dict[str, msgspec.Raw] = msgspec.field(default_factory=dict, name="f:conditions")


class _Fields(View, frozen=True):
    status: _StatusFields = msgspec.field(default_factory=_StatusFields, name="f:status")


class _ManagedFields(View, frozen=True):
    manager: str = ""
    fields_v1: _Fields = msgspec.field(default_factory=_Fields)


def parse_pod(raw: bytes | msgspec.Raw) -> Pod:
    wire = decode(raw, _WirePod)
    metadata, conditions = wire.metadata, wire.status.conditions or ()
    true = {condition.type: condition for condition in conditions if condition.status == "True"}
    stamps = (
        metadata.creation_timestamp,
        true["PodScheduled"].last_transition_time if "PodScheduled" in true else None,
    )
    ours = [condition.type for condition in conditions if condition.type.startswith(OUR_CONDITIONS)]
    return Pod(
        uid=metadata.uid,
        namespace=sys.intern(metadata.namespace),
        name=metadata.name,
        node=sys.intern(wire.spec.node_name),
        version=metadata.resource_version,
        generation=metadata.generation,
        labels=_shared_labels(tuple((metadata.labels or {}).items())),
        annotations=_without_specs(metadata.annotations or {}),
        owner=next((_shared(owner) for owner in metadata.owner_references or () if owner.controller), None),
        phase=sys.intern(wire.status.phase),
        priority=wire.spec.priority,
        is_ready="Ready" in true,
        tolerations=_shared(wire.spec.tolerations or ()),
        volumes=_volumes(metadata.name, wire.spec),
        conditions=_shared(tuple(c for c in conditions if c.type == DISRUPTION_TARGET or c.type in ours)),
        writers=_shared(_writers(ours, metadata.managed_fields)) if ours else (),
        bound_by=max((parse_timestamp(stamp) + 1 for stamp in stamps if stamp), default=float("inf")),
        deletion_timestamp=_shared(metadata.deletion_timestamp),
    )


def parse_node(raw: bytes | msgspec.Raw) -> Node:
    wire = decode(raw, _WireNode)
    taints = wire.spec.taints or ()
    ready = next((c for c in wire.status.conditions or () if c.type == "Ready"), Condition(status="Unknown"))
    return Node(
        uid=wire.metadata.uid,
        name=wire.metadata.name,
        version=wire.metadata.resource_version,
        labels={sys.intern(key): sys.intern(value) for key, value in (wire.metadata.labels or {}).items()},
        taints=tuple(taint for taint in taints if taint.effect == "NoExecute"),
        ready=ready.status,
        ready_since=ready.last_transition_time,
        provider_id=wire.spec.provider_id,
        boot_id=wire.status.node_info.boot_id,
        has_out_of_service_taint=any(taint.key == OUT_OF_SERVICE for taint in taints),
        fenced_boot_id=next((taint.value for taint in taints if taint.key == FENCING), None),
    )


def parse_namespace(raw: bytes | msgspec.Raw) -> Namespace:
    metadata = decode(raw, _WireNamespace).metadata
    return Namespace(metadata.name, metadata.labels or {})


def _without_specs(annotations: dict[str, str]) -> dict[str, str]:
    """Drop annotations in which kubectl or an operator keeps a copy of the container specs, which can hold secrets."""
    return {
        key: text for key, text in annotations.items() if key != _LAST_APPLIED and not _CONTAINER_SPECS.search(text)
    }


def _writers(types: list[str], managed_fields: msgspec.Raw) -> tuple[tuple[str, str], ...]:
    """If two taint-managers wrote one condition at once, each owns a part. Sorting makes both pick the same writer."""
    writers: dict[str, str] = {}
    for entry in sorted(decode(managed_fields, list[_ManagedFields]), key=lambda entry: entry.manager):
        if entry.manager.startswith(FIELD_MANAGER):
            for type_ in types:
                if f'k:{{"type":"{type_}"}}' in entry.fields_v1.status.conditions:
                    writers.setdefault(type_, sys.intern(entry.manager.removeprefix(FIELD_MANAGER)))
    return tuple(writers.items())


def _volumes(pod_name: str, spec: _PodSpec) -> tuple[Volume, ...]:
    volumes = [_volume(pod_name, fields) for fields in spec.volumes or ()]
    if not volumes:
        return ()
    mounts = [
        mount
        for containers in (spec.containers, spec.init_containers, spec.ephemeral_containers)
        for container in containers or ()
        for mount in (*container.volume_mounts, *container.volume_devices)
    ]
    read_only = {mount.name for mount in mounts} - {mount.name for mount in mounts if not mount.read_only}
    return tuple(
        _shared(msgspec.structs.replace(each, is_read_only=True) if each.name in read_only else each)
        for each in volumes
    )


def _volume(pod_name: str, fields: dict[str, msgspec.Raw]) -> Volume:
    name = decode(fields["name"], str) if "name" in fields else ""
    source = sys.intern(next((key for key in fields if key != "name"), "emptyDir"))
    if source == "persistentVolumeClaim":
        claim = decode(fields[source], _ClaimSource)
        return Volume(name, source, claim.claim_name, is_read_only=claim.read_only)
    if source == "hostPath":
        return Volume(name, source, host_path=decode(fields[source], HostPath))
    return Volume(name, source, f"{pod_name}-{name}" if source == "ephemeral" else None)


def _shared(value: T) -> T:
    """An equal value that a recent pod had, or else this one. Pods have much in common, and one copy saves memory."""
    return cast(T, _first_copy(value))


@functools.lru_cache(maxsize=2048)
def _first_copy(value: object) -> object:
    return value


@functools.lru_cache(maxsize=1024)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """Nobody may change the result."""
    return {key: _shared(value) for key, value in labels}

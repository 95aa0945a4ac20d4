"""A node, reduced to what the decisions read. Repeated strings are shared, so thousands of nodes stay small."""

from collections.abc import Mapping
from sys import intern

import msgspec

from kubeloop.api import decode
from kubeloop.clock import parse_timestamp
from kubeloop.objects import Reference, Taint, View

TRUE, FALSE, UNKNOWN = "True", "False", "Unknown"
RULE_RECORD = "taintmanager.dev/rule-taints"
"""The annotation that lists the taints which our rules put on the node."""

_ZONE_SEPARATOR = ":\0:"
_EXCLUDED = "node.kubernetes.io/exclude-disruption"
_BETA_LABELS = {"kubernetes.io/os": "beta.kubernetes.io/os", "kubernetes.io/arch": "beta.kubernetes.io/arch"}


class Condition(View, frozen=True):
    type: str = ""
    status: str = ""
    last_heartbeat_time: str | None = None
    last_transition_time: str | None = None


class Node(View, frozen=True):
    name: str
    uid: str = ""
    version: int = 0
    created: float = 0.0
    """Unix time, rounded down to a second."""
    zone: str = ""
    excluded: bool = False
    """Left out of its zone's count."""
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    conditions: tuple[Condition, ...] = ()
    ready: str | None = None
    """The Ready condition's status, if there is one."""
    labels_owed: tuple[tuple[str, str], ...] = ()
    rule_record: str = ""

    def condition(self, type_: str) -> Condition | None:
        return next((condition for condition in self.conditions if condition.type == type_), None)

    @property
    def ready_since(self) -> str:
        condition = self.condition("Ready")
        return (condition and condition.last_transition_time) or ""

    @property
    def reference(self) -> Reference:
        return Reference("v1", "Node", self.name, self.uid)


class _Annotations(View, frozen=True):
    rule_record: str = msgspec.field(default="", name=RULE_RECORD)


class _Metadata(View, frozen=True):
    name: str
    uid: str = ""
    resource_version: int = 0
    creation_timestamp: str | None = None
    labels: dict[str, str] | None = None
    annotations: _Annotations | None = None


class _Spec(View, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class _Status(View, frozen=True):
    conditions: tuple[Condition, ...] | None = None


class _Node(View, frozen=True):
    metadata: _Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_node(raw: bytes | msgspec.Raw) -> Node:
    wire = decode(raw, _Node)
    metadata, labels = wire.metadata, wire.metadata.labels or {}
    conditions = tuple(
        Condition(
            intern(condition.type),
            intern(condition.status),
            condition.last_heartbeat_time if condition.type == "Ready" else None,
            condition.last_transition_time,
        )
        for condition in wire.status.conditions or ()
    )
    return Node(
        name=metadata.name,
        uid=metadata.uid,
        version=metadata.resource_version,
        created=parse_timestamp(metadata.creation_timestamp) if metadata.creation_timestamp else 0.0,
        zone=zone_key(labels),
        excluded=_EXCLUDED in labels,
        unschedulable=wire.spec.unschedulable,
        taints=wire.spec.taints or (),
        conditions=conditions,
        ready=next((condition.status for condition in conditions if condition.type == "Ready"), None),
        labels_owed=tuple(
            (beta, labels[stable])
            for stable, beta in _BETA_LABELS.items()
            if stable in labels and labels.get(beta) != labels[stable]
        ),
        rule_record=metadata.annotations.rule_record if metadata.annotations else "",
    )


def zone_key(labels: Mapping[str, str]) -> str:
    """The built-in's key, NUL byte and all, because its metrics carry it."""
    region, zone = (
        labels.get(f"failure-domain.beta.kubernetes.io/{part}", labels.get(f"topology.kubernetes.io/{part}", ""))
        for part in ("region", "zone")
    )
    return intern(f"{region}{_ZONE_SEPARATOR}{zone}") if region or zone else ""


def zone_name(key: str) -> str:
    """For people: `region/zone`, or whichever part there is."""
    region, _, zone = key.partition(_ZONE_SEPARATOR)
    return zone if not region else f"{region}/{zone}"

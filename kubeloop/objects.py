"""Typed, frozen views of API objects. A view declares only the fields that we read, and the rest is not decoded.

A field that is absent gets its default.
"""

import msgspec

NOT_READY = "node.kubernetes.io/not-ready"
UNREACHABLE = "node.kubernetes.io/unreachable"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
HEALTH_TAINTS = frozenset({NOT_READY, UNREACHABLE})
LEASES = "coordination.k8s.io/v1"


class View(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """The base of every view. Views hold no reference cycles, so the garbage collector need not track them."""


class Identity(View, frozen=True):
    """The part of `metadata` that every object has.

    resourceVersions of one resource are compared as integers, which works on every etcd-backed API server.
    """

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: int = 0

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Condition(View, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Taint(View, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: str | None = None


class Reference(View, frozen=True):
    """An ObjectReference, for an event's `involvedObject`."""

    api_version: str
    kind: str
    name: str
    uid: str
    namespace: str = ""

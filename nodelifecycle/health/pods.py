"""A pod, reduced to what marking it not ready needs."""

from sys import intern

import msgspec

from kubeloop.api import decode
from kubeloop.objects import Identity, Reference, View
from nodelifecycle.nodes import FALSE


class Pod(View, frozen=True):
    namespace: str
    name: str
    uid: str
    version: int
    node: str
    ready: str | None

    @property
    def is_markable(self) -> bool:
        """Whether it has a Ready condition that is not False already."""
        return self.ready not in (None, FALSE)

    @property
    def reference(self) -> Reference:
        return Reference("v1", "Pod", self.name, self.uid, self.namespace)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class _Condition(View, frozen=True):
    type: str = ""
    status: str = ""


class _Spec(View, frozen=True):
    node_name: str = ""


class _Status(View, frozen=True):
    conditions: tuple[_Condition, ...] | None = None


class _Pod(View, frozen=True):
    metadata: Identity
    spec: _Spec = _Spec()
    status: _Status = _Status()


def parse_pod(raw: bytes | msgspec.Raw) -> Pod:
    wire = decode(raw, _Pod)
    return Pod(
        namespace=intern(wire.metadata.namespace),
        name=wire.metadata.name,
        uid=wire.metadata.uid,
        version=wire.metadata.resource_version,
        node=intern(wire.spec.node_name),
        ready=next((intern(c.status) for c in wire.status.conditions or () if c.type == "Ready"), None),
    )


def not_ready_patch(pod: Pod, transition_time: str) -> dict[str, object]:
    """The resourceVersion makes it fail with 409 on a new pod of the same name, or if the kubelet has posted since."""
    return {
        "metadata": {"resourceVersion": str(pod.version)},
        "status": {"conditions": [{"type": "Ready", "status": FALSE, "lastTransitionTime": transition_time}]},
    }

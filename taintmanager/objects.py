"""Pods, nodes and namespaces, with only the fields that a decision or a review uses."""

import msgspec

from kubeloop.objects import Condition, Reference, Taint, View
from kubeloop.wire import resource_path

DISRUPTION_TARGET = "DisruptionTarget"
OUR_CONDITIONS = "taintmanager.dev/"
FIELD_MANAGER = "taint-manager/"
"""Followed by a manager's namespace, this is the name under which it writes pod conditions."""
FENCING = "taintmanager.dev/fencing"
"""node-lifecycle puts this taint beside an out-of-service taint of its own. Its value is the machine's boot ID."""
LANDING_SECONDS = 90.0
"""How long an unanswered write can still land. The API server gives up on a request after a minute."""
_MIRROR = "kubernetes.io/config.mirror"


class Toleration(View, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class Owner(View, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class HostPath(View, frozen=True):
    path: str = ""
    type: str = ""


class Volume(View, frozen=True):
    name: str
    type: str
    claim: str | None = None
    host_path: HostPath | None = None
    is_read_only: bool = False
    """It is mounted, and no container can write to it."""


class Pod(View, frozen=True):
    uid: str
    namespace: str
    name: str
    node: str = ""
    version: int = 0
    generation: int = 0
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner: Owner | None = None
    phase: str = ""
    priority: int = 0
    is_ready: bool = False
    tolerations: tuple[Toleration, ...] = ()
    volumes: tuple[Volume, ...] = ()
    conditions: tuple[Condition, ...] = ()
    """Only DisruptionTarget and our own."""
    writers: tuple[tuple[str, str], ...] = ()
    """Pairs of a condition's type and the namespace of the taint-manager that wrote it, if managedFields says."""
    bound_by: float = 0.0
    """A Unix time by which it was surely on its node. Kubernetes cuts times to the second, so this is rounded up."""
    deletion_timestamp: str | None = None

    @property
    def is_terminating(self) -> bool:
        return self.deletion_timestamp is not None

    @property
    def is_mirror(self) -> bool:
        """Whether it only stands for a static pod, which its kubelet runs from a file."""
        return _MIRROR in self.annotations

    @property
    def claims(self) -> list[str]:
        """The names of its PersistentVolumeClaims, but for those of ephemeral volumes, which go with the pod."""
        return [volume.claim for volume in self.volumes if volume.claim and volume.type != "ephemeral"]

    @property
    def is_stateful(self) -> bool:
        """Whether its replacement may have to wait until it has gone: for its name, or for its volume."""
        return (self.owner is not None and self.owner.kind == "StatefulSet") or bool(self.claims)

    @property
    def workload(self) -> tuple[str, str, str]:
        """The namespace, kind and name of its controlling owner, or else of itself."""
        return (self.namespace, self.owner.kind, self.owner.name) if self.owner else (self.namespace, "Pod", self.name)

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def reference(self) -> Reference:
        return Reference("v1", "Pod", self.name, self.uid, self.namespace)

    def path(self, subresource: str = "") -> str:
        return resource_path("pods", self.name, namespace=self.namespace, subresource=subresource)

    def condition(self, type_: str) -> Condition | None:
        """The condition, if it is True."""
        for condition in self.conditions:
            if condition.type == type_ and condition.status == "True":
                return condition
        return None


class Node(View, frozen=True):
    uid: str
    name: str
    version: int = 0
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    """Only those with effect NoExecute."""
    ready: str = "Unknown"
    ready_since: str | None = None
    provider_id: str = ""
    boot_id: str = ""
    has_out_of_service_taint: bool = False
    """With any effect, since Kubernetes acts on the key alone."""
    fenced_boot_id: str | None = None
    """The value of its FENCING taint, if it has one."""

    @property
    def has_returned(self) -> bool:
        """Whether it has reported since node-lifecycle found it off, and those taints are still to be removed."""
        if self.fenced_boot_id is None or not self.has_out_of_service_taint:
            return False
        return self.ready != "Unknown" or self.fenced_boot_id not in ("", self.boot_id)

    @property
    def is_out_of_service(self) -> bool:
        return self.has_out_of_service_taint and self.ready == "Unknown" and not self.has_returned

    @property
    def is_ready(self) -> bool:
        return self.ready == "True"

    @property
    def zone(self) -> str:
        labels = self.labels
        return labels.get("topology.kubernetes.io/zone") or labels.get("failure-domain.beta.kubernetes.io/zone", "")

    @property
    def reference(self) -> Reference:
        return Reference("v1", "Node", self.name, self.uid)


class Namespace(View, frozen=True):
    name: str
    labels: dict[str, str]

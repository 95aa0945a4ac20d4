"""A real control plane holding a large cluster, with the API server's audit log as the observer.

One object of each shape is created through the API server. The bytes that it stored are then copied straight into etcd
under other names of the same length, which is many times quicker than creating each object.
"""

import compileall
import contextlib
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import manifests
from benchmarks.etcd import LEASES, NODES, PODS, Etcd
from kubesandbox import objects
from kubesandbox.api import Json
from kubesandbox.audit import ADMIN_USER
from kubesandbox.cluster import Cluster
from kubesandbox.waiting import wait_for

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver", ADMIN_USER]}, {"level": "Metadata"}],
}
_TEMPLATE_NUMBER = 99_999
_APPS = 1000

Stored = tuple[str, bytes]
"""A key of etcd, and its value."""


def node_name(number: int) -> str:
    return f"node-{number:05}"


class Placement(NamedTuple):
    """Where a pod runs, and for how many seconds it tolerates `manifests.EVICT`."""

    node: int
    slot: int
    deadline: int | None = None

    @property
    def name(self) -> str:
        return f"web-{self.node:05}-{self.slot:03}"


def placements_on(nodes: Iterable[int], pods_per_node: int) -> list[Placement]:
    return [Placement(node, slot) for node in nodes for slot in range(pods_per_node)]


class Template(NamedTuple):
    """An object as etcd stores it."""

    stored: bytes
    uid: str

    def copy(self, names: Mapping[str, str]) -> bytes:
        """A copy with a new UID. Protobuf stores lengths, so each name must be as long as the one it replaces."""
        stored = self.stored
        for old, new in {self.uid: str(uuid.uuid4()), **names}.items():
            stored = stored.replace(old.encode(), new.encode())
        if len(stored) != len(self.stored):
            raise ValueError(f"names of another length: {names}")
        return stored


class Environment:
    def __init__(self, cluster: Cluster, etcd: Etcd, health_seconds: int) -> None:
        self.cluster = cluster
        self.etcd = etcd
        self._health_seconds = health_seconds
        self._templates: dict[int | None, Template] = {}
        self._node = Template(b"", "")
        self.pod_bytes = 0
        """The size of one pod as JSON."""

    def load(self, zones: Sequence[str], placements: Sequence[Placement]) -> None:
        """`zones` holds one letter for each node."""
        cluster, model = self.cluster, node_name(_TEMPLATE_NUMBER)
        self._templates = {
            deadline: self._pod_template(deadline) for deadline in {placement.deadline for placement in placements}
        }
        uid = objects.uid_of(cluster.create(manifests.node(model, "zone-x")))
        cluster.untaint(model, objects.NOT_READY, effect="NoSchedule")
        self._node = self._take(NODES + model, uid)
        lease = self._take(LEASES + model, objects.uid_of(cluster.create(objects.lease(model))))
        cluster.apiserver.kill()
        self.etcd.put(self.stored_node(number, zone) for number, zone in enumerate(zones))
        self.etcd.put((LEASES + name, lease.copy({model: name})) for name in map(node_name, range(len(zones))))
        revision = self.etcd.put(map(self.stored_pod, placements))
        cluster.restart_apiserver()
        self._wait_cached(revision)
        self.pod_bytes = len(cluster.api.http.get(f"/api/v1/namespaces/default/pods/{placements[-1].name}").content)

    def replace(self, placements: Sequence[Placement]) -> None:
        """Replace these pods with running ones that have new UIDs."""
        self.etcd.delete(PODS + placement.name for placement in placements)
        self._wait_cached(self.etcd.put(map(self.stored_pod, placements)))

    @contextlib.contextmanager
    def added(self, others: Iterable[Stored], pods: Iterable[Stored]) -> Iterator[None]:
        """The cluster has these objects too, during the block."""
        keys: list[str] = []

        def noted(items: Iterable[Stored]) -> Iterator[Stored]:
            for key, value in items:
                keys.append(key)
                yield key, value

        try:
            self.etcd.put(noted(others))
            self._wait_cached(self.etcd.put(noted(pods)))
            yield
        finally:
            self.etcd.delete(reversed(keys))

    def template(self, key: str, manifest: Json) -> Template:
        """Create the object, and take what the API server stored under `key` out of etcd."""
        return self._take(key, objects.uid_of(self.cluster.create(manifest)))

    def stored_node(self, number: int, zone: str) -> Stored:
        name = node_name(number)
        names = {node_name(_TEMPLATE_NUMBER): name, "zone-x": f"zone-{zone}", manifests.BOOT_ID: str(uuid.uuid4())}
        return NODES + name, self._node.copy(names)

    def stored_pod(self, placement: Placement) -> Stored:
        app = (placement.node * 31 + placement.slot) % _APPS
        names = {
            Placement(_TEMPLATE_NUMBER, 999).name: placement.name,
            node_name(_TEMPLATE_NUMBER): node_name(placement.node),
            _app(_TEMPLATE_NUMBER): _app(app),
            owner_uid(_TEMPLATE_NUMBER): owner_uid(app),
        }
        return PODS + placement.name, self._templates[placement.deadline].copy(names)

    def collect_garbage(self) -> None:
        """Have the API server do that now. It takes seconds of CPU, which would otherwise fall on one contender."""
        self.cluster.api.http.get("/debug/pprof/heap", params={"gc": "1"}, timeout=120).raise_for_status()

    def taint(self, nodes: Iterable[int], key: str | None, value: str = "") -> None:
        """Make this the nodes' only taint, in one request each."""
        patch = {"spec": {"taints": [objects.taint(key, value)] if key else None}}
        for node in nodes:
            self.cluster.api.patch("nodes", node_name(node), patch)

    def deletions(self, user: str) -> dict[str, float]:
        """When the API server answered each of this user's deletions and evictions, by the pod's name."""
        return {
            request.name: request.answered_at
            for request in reversed(self.cluster.audit(user=user, resource="pods", succeeded=True))
            if (request.verb == "delete" or request.subresource == "eviction") and "dryRun" not in request.uri
        }

    def _pod_template(self, deadline: int | None) -> Template:
        name = Placement(_TEMPLATE_NUMBER, 999).name
        manifest = manifests.pod(
            name,
            node_name(_TEMPLATE_NUMBER),
            app=_app(_TEMPLATE_NUMBER),
            owner_uid=owner_uid(_TEMPLATE_NUMBER),
            deadline=deadline,
            health_seconds=self._health_seconds,
        )
        return self.template(PODS + name, manifest)

    def _take(self, key: str, uid: str) -> Template:
        template = Template(self.etcd.get(key), uid)
        self.etcd.delete([key])
        return template

    def _wait_cached(self, revision: int) -> None:
        query = {"fieldSelector": "spec.nodeName=-", "resourceVersion": "0"}

        def cached() -> bool:
            answer = self.cluster.api.http.get("/api/v1/pods", params=query, timeout=300)
            return answer.is_success and int(answer.json()["metadata"]["resourceVersion"]) >= revision

        wait_for(cached, "the API server to cache the pods", timeout=600, interval=0.25)


@contextlib.contextmanager
def environment(
    zones: Sequence[str], placements: Sequence[Placement], *, health_seconds: int = 300
) -> Iterator[Environment]:
    """`health_seconds` is how long every pod tolerates the health taints."""
    for package in ("hooks", "kubeloop", "nodelifecycle", "taintmanager"):  # As an installation does.
        compileall.compile_dir(Path(__file__).parent.with_name(package), quiet=1)
    cluster = Cluster(audit=True, audit_policy=_AUDIT_POLICY, apiserver_flags=["--profiling=true"])
    with cluster, contextlib.closing(Etcd(cluster.folder)) as etcd:
        env = Environment(cluster, etcd, health_seconds)
        env.load(zones, placements)
        yield env


def _app(number: int) -> str:
    return f"app-{number:05}"


def owner_uid(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"

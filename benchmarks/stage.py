"""A real control plane holding a large cluster, with the API server's audit log as the observer.

One object of each shape is created through the API server. The bytes that it stored are then copied straight into etcd
under other names of the same length, which is many times quicker than creating each object.
"""

import compileall
import contextlib
import json
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import specimens
from benchmarks.etcd import Etcd
from kubesandbox import objects
from kubesandbox.audit import ADMIN_USER
from kubesandbox.cluster import Cluster
from kubesandbox.waiting import wait_for

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver", ADMIN_USER]}, {"level": "Metadata"}],
}
_PODS = "/registry/pods/default/"
_NODES = "/registry/minions/"
_LEASES = "/registry/leases/kube-node-lease/"
_MODEL = 99_999
_APPS = 1000


def node_name(number: int) -> str:
    return f"node-{number:05}"


class Seat(NamedTuple):
    """Where a pod runs, and for how many seconds it tolerates `specimens.EVICT`."""

    node: int
    slot: int
    deadline: int | None = None

    @property
    def name(self) -> str:
        return f"web-{self.node:05}-{self.slot:03}"


def seats_on(nodes: Iterable[int], pods_per_node: int) -> list[Seat]:
    return [Seat(node, slot) for node in nodes for slot in range(pods_per_node)]


class _Mould(NamedTuple):
    stored: bytes
    uid: str

    def cast(self, names: Mapping[str, str]) -> bytes:
        """A copy with a new UID. Protobuf stores lengths, so each name must be as long as the one it replaces."""
        stored = self.stored
        for old, new in {self.uid: str(uuid.uuid4()), **names}.items():
            stored = stored.replace(old.encode(), new.encode())
        if len(stored) != len(self.stored):
            raise ValueError(f"names of another length: {names}")
        return stored


class Stage:
    def __init__(self, cluster: Cluster, etcd: Etcd, health_seconds: int) -> None:
        self.cluster = cluster
        self._etcd = etcd
        self._health_seconds = health_seconds
        self._moulds: dict[int | None, _Mould] = {}
        self.pod_bytes = 0
        """The size of one pod as JSON."""

    def load(self, zones: Sequence[str], seats: Sequence[Seat]) -> None:
        """`zones` holds one letter for each node."""
        cluster, model = self.cluster, node_name(_MODEL)
        self._moulds = {deadline: self._pod_mould(deadline) for deadline in {seat.deadline for seat in seats}}
        uid = objects.uid_of(cluster.create(specimens.node(model, "zone-x")))
        cluster.untaint(model, objects.NOT_READY, effect="NoSchedule")
        node = self._take(_NODES + model, uid)
        lease = self._take(_LEASES + model, objects.uid_of(cluster.create(objects.lease(model))))
        cluster.apiserver.kill()
        names = {node_name(number): f"zone-{zone}" for number, zone in enumerate(zones)}
        self._etcd.put((_NODES + name, node.cast({model: name, "zone-x": zone})) for name, zone in names.items())
        self._etcd.put((_LEASES + name, lease.cast({model: name})) for name in names)
        revision = self._etcd.put(map(self._pod, seats))
        cluster.restart_apiserver()
        self._wait_cached(revision)
        self.pod_bytes = len(cluster.api.http.get(f"/api/v1/namespaces/default/pods/{seats[-1].name}").content)

    def replace(self, seats: Sequence[Seat]) -> None:
        """Put new, running pods in these seats."""
        self._etcd.delete(_PODS + seat.name for seat in seats)
        self._wait_cached(self._etcd.put(map(self._pod, seats)))

    def taint(self, nodes: Iterable[int], key: str | None) -> None:
        """Make this the nodes' only taint, in one request each."""
        patch = {"spec": {"taints": [objects.taint(key)] if key else None}}
        for node in nodes:
            self.cluster.api.patch("nodes", node_name(node), patch)

    def deletions(self, user: str) -> dict[str, float]:
        """When the API server answered each of this user's deletions, by the pod's name."""
        requests = self.cluster.audit(verb="delete", user=user, resource="pods")
        return {request.name: request.answered_at for request in reversed(requests) if request.succeeded}

    def _pod_mould(self, deadline: int | None) -> _Mould:
        name = Seat(_MODEL, 999).name
        manifest = specimens.pod(
            name,
            node_name(_MODEL),
            app=_app(_MODEL),
            owner_uid=_owner_uid(_MODEL),
            deadline=deadline,
            health_seconds=self._health_seconds,
        )
        return self._take(_PODS + name, objects.uid_of(self.cluster.create(manifest)))

    def _take(self, key: str, uid: str) -> _Mould:
        mould = _Mould(self._etcd.get(key), uid)
        self._etcd.delete([key])
        return mould

    def _pod(self, seat: Seat) -> tuple[str, bytes]:
        app = (seat.node * 31 + seat.slot) % _APPS
        names = {
            Seat(_MODEL, 999).name: seat.name,
            node_name(_MODEL): node_name(seat.node),
            _app(_MODEL): _app(app),
            _owner_uid(_MODEL): _owner_uid(app),
        }
        return _PODS + seat.name, self._moulds[seat.deadline].cast(names)

    def _wait_cached(self, revision: int) -> None:
        query = {"fieldSelector": "spec.nodeName=-", "resourceVersion": "0"}

        def cached() -> bool:
            answer = self.cluster.api.http.get("/api/v1/pods", params=query, timeout=300)
            return answer.is_success and int(answer.json()["metadata"]["resourceVersion"]) >= revision

        wait_for(cached, "the API server to cache the pods", timeout=600, interval=0.25)


@contextlib.contextmanager
def staged(zones: Sequence[str], seats: Sequence[Seat], *, health_seconds: int = 300) -> Iterator[Stage]:
    """`health_seconds` is how long every pod tolerates the health taints."""
    for package in ("hooks", "kubeloop", "nodelifecycle", "taintmanager"):  # As an installation does.
        compileall.compile_dir(Path(__file__).parent.with_name(package), quiet=1)
    with tempfile.NamedTemporaryFile("w", suffix=".json") as policy:
        json.dump(_AUDIT_POLICY, policy)
        policy.flush()
        with (
            Cluster(audit=True, apiserver_flags=[f"--audit-policy-file={policy.name}"]) as cluster,
            contextlib.closing(Etcd(cluster.folder)) as etcd,
        ):
            stage = Stage(cluster, etcd, health_seconds)
            stage.load(zones, seats)
            yield stage


def _app(number: int) -> str:
    return f"app-{number:05}"


def _owner_uid(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"

"""Sample reviews that cover the cases a hook must handle. All are dry runs about pods that do not exist."""

from datetime import datetime, timedelta

from hooks.models import OUT_OF_SERVICE, Cluster, Group, Node, Owner, Pod, Review, Taint, Volume


def sample_reviews(now: datetime) -> dict[str, Review]:
    """The samples, keyed by a short description."""
    since = now - timedelta(minutes=5)
    unreachable = Taint(key="node.kubernetes.io/unreachable", since=since)
    out_of_service = Taint(key=OUT_OF_SERVICE, value="nodeshutdown", since=now)
    maintenance = Taint(key="example.com/maintenance", value="kernel", since=since)
    dead = Node(name="worker-3", labels={"topology.kubernetes.io/zone": "a"}, zone="a", ready="Unknown")
    web = Pod(
        namespace="sample",
        name="web-6d4b9c7f5-x2kqp",
        uid="00000000-0000-4000-8000-000000000001",
        labels={"app": "web"},
        annotations={"example.com/note": 'a "quoted" caf\u00e9\non two lines'},
        owner=Owner(kind="ReplicaSet", name="web-6d4b9c7f5"),
        phase="Running",
        volumes=(
            Volume(name="cache", type="emptyDir"),
            Volume(name="timezone", type="hostPath", path="/etc/localtime", read_only=True),
        ),
    )
    database = Pod(
        namespace="sample",
        name="db-0",
        uid="00000000-0000-4000-8000-000000000002",
        labels={"app": "db"},
        owner=Owner(kind="StatefulSet", name="db"),
        phase="Running",
        volumes=(Volume(name="data", type="persistentVolumeClaim", claim="data-db-0", path="/mnt/ssd0", local=True),),
    )
    bare = Pod(namespace="sample", name="debug", uid="00000000-0000-4000-8000-000000000003", phase="Pending")

    def review(pod: Pod, node: Node, *taints: Taint, others_ready: int | None = None) -> Review:
        group = None if others_ready is None else Group(name="sample/StatefulSet/db", ready=others_ready, terminating=0)
        return Review(
            id=f"sample-{pod.uid}",
            dry_run=True,
            due_since=now,
            pod=pod,
            node=node,
            taints=taints,
            group=group,
            cluster=Cluster(nodes=120, not_ready_nodes=1),
        )

    return {
        "stateless pod": review(web, dead, unreachable),
        "local storage": review(database, dead, unreachable, others_ready=2),
        "last of its group": review(database, dead, unreachable, others_ready=0),
        "bare pod, live node": review(bare, Node(name="worker-1", ready="True"), maintenance),
        "node out of service": review(database, dead, unreachable, out_of_service, others_ready=2),
    }

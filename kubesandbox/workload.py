"""The sample shop: web pods that can run anywhere, and a database whose only copy is on one node's disk."""

from kubesandbox import objects
from kubesandbox.api import Json

NAMESPACE = "shop"
WEB_REPLICAS = 6
DATABASE_POD = "db-0"


def manifests(database_node: str) -> list[Json]:
    evenly = {
        "topologyKey": "kubernetes.io/hostname",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"app": "web"}},
    }
    disk = {"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}
    return [
        objects.namespace(NAMESPACE),
        *objects.local_volume(f"{database_node}-disk", database_node, claim="data-db-0", namespace=NAMESPACE),
        _workload("StatefulSet", "db", {"replicas": 1, "serviceName": "db"}, {"volumes": [disk]}),
        _workload("Deployment", "web", {"replicas": WEB_REPLICAS}, {"topologySpreadConstraints": [evenly]}),
    ]


def _workload(kind: str, name: str, spec: Json, pod_spec: Json) -> Json:
    template = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": name, "image": f"example.invalid/{name}"}], **pod_spec},
    }
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template, **spec},
    }

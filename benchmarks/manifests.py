"""A pod and a node about as large as those of a working cluster, once the API server has filled them in."""

from kubesandbox import objects
from kubesandbox.api import Json

EVICT = "bench.example/evict"
"""No pod tolerates this taint, unless it is given a deadline."""
HOLD = "bench.example/hold"
"""Every pod tolerates this taint for a day."""


def pod(name: str, node: str, *, app: str, owner_uid: str, deadline: int | None, health_seconds: int) -> Json:
    tolerations = [objects.toleration(key, health_seconds) for key in (objects.NOT_READY, objects.UNREACHABLE)]
    tolerations.append(objects.toleration(HOLD, 86_400))
    if deadline is not None:
        tolerations.append(objects.toleration(EVICT, deadline))
    manifest = objects.pod(
        name,
        node,
        tolerations=tolerations,
        labels={"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": "7c9d8b6f54"},
        annotations={"prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        owner=objects.owner("ReplicaSet", f"{app}-7c9d8b6f54", owner_uid),
        volumes=[{"name": "config", "configMap": {"name": app}}, {"name": "scratch", "emptyDir": {}}],
    )
    image = "example.invalid/shop/web:1.27.3"
    manifest["spec"]["containers"] = [
        {
            "name": "main",
            "image": image,
            "env": [{"name": f"SETTING_{number}", "value": f"value-of-setting-{number}"} for number in range(8)],
            "ports": [{"name": "http", "containerPort": 8080}],
            "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
            "volumeMounts": [{"name": "config", "mountPath": "/etc/web"}, {"name": "scratch", "mountPath": "/tmp"}],
        }
    ]
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    container = {
        "name": "main",
        "ready": True,
        "started": True,
        "image": image,
        "imageID": f"example.invalid/shop/web@sha256:{'5e' * 32}",
        "containerID": f"containerd://{'c4' * 32}",
        "state": {"running": {"startedAt": objects.timestamp()}},
    }
    manifest["status"] = {
        "phase": "Running",
        "conditions": [objects.condition(kind, "True") for kind in kinds],
        "hostIP": "192.0.2.10",
        "podIP": "198.51.100.10",
        "startTime": objects.timestamp(),
        "containerStatuses": [container],
    }
    return manifest


def node(name: str, zone: str) -> Json:
    beta = {"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": "amd64"}  # A kubelet sets these too.
    manifest = objects.node(name, zone=zone, labels={"node.kubernetes.io/instance-type": "standard-8", **beta})
    repositories = [f"example.invalid/shop/service-{number}" for number in range(20)]
    manifest["status"] |= {
        "addresses": [{"type": "InternalIP", "address": "192.0.2.10"}, {"type": "Hostname", "address": name}],
        "images": [{"names": [f"{each}@sha256:{'5e' * 32}", f"{each}:1"], "sizeBytes": 10**8} for each in repositories],
    }
    return manifest

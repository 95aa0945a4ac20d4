"""What a theme adds to the cluster before its story starts: pods, policies and webhooks as real operators make them."""

from dataclasses import replace

from kubesandbox import objects
from taintmanager.settings import Settings
from tests.oracle import generators
from tests.oracle.record import EVICTOR, TAINTER
from tests.oracle.rules import LOCAL_VOLUME, OWN_NAMESPACE
from tests.sim.documents import merged

_ZONE_KEY = "topology.ebs.csi.aws.com/zone"
_VOLUMES = (
    ({"name": LOCAL_VOLUME, "hostPath": {"path": "/var/lib/app"}}, False),
    ({"name": LOCAL_VOLUME, "persistentVolumeClaim": {"claimName": "local"}}, False),
    ({"name": "socket", "hostPath": {"path": "/var/lib/agent/api", "type": "Socket"}}, False),
    ({"name": "statsd", "hostPath": {"path": "/var/run/datadog"}}, False),
    ({"name": "localtime", "hostPath": {"path": "/etc/localtime"}}, True),
    ({"name": "disk", "persistentVolumeClaim": {"claimName": "zonal"}}, False),
)
"""Each with whether it is mounted read-only."""
_WITH_UNKNOWN_FIELDS = (
    {"action": "Evict", "match": {"nodeSelector": {"matchLabels": {"pool": "spot"}}}},
    {"action": "Evict", "match": {"podSelector": {"matchLabels": {"app": "web"}}}, "window": "02:00-04:00"},
)


def sharded_database(story):
    """Poolers share the database's labels, as CloudNativePG's do. One member may have outlived its Node."""
    rng = story.rng
    for name in ("pooler-0", "pooler-1", *rng.choice([(), ("db-3", "db-4", "db-5")])):
        _add_pod(story, name, rng.choice([*story.nodes, "spare"]))
    if rng.random() < 0.3:
        story.sim.add(generators.pod(rng, "db-6", "deleted"))
    story.sim.add_policy(
        "databases", **generators.BY_LABEL | {"groupByLabel": rng.choice(["cluster", "cluster,shard"])}
    )
    story.record.hook_seconds = rng.choice([0.001, 1.5, 3])


def backups(story):
    """The hook vetoes a pod for an hour while its backup runs."""
    for name in story.rng.sample(story.pods, 3):
        story.sim.patch("pods", name, {"metadata": {"annotations": {"backup": "running"}}})
    story.sim.add_policy("everything", priority=2)
    story.record.hook_seconds = story.rng.choice([0.001, 1.5])


def two_policies(story):
    for name in ("first", "second"):
        story.sim.add_policy(name, **story.rng.choice([*generators.POLICIES, {}, {}]))


def delete_webhook(story):
    """An admission webhook on deletes, so slow that a busy pod always changes while it runs."""
    story.record.admission_seconds = 2 * story.busy_period
    story.sim.add_webhook("delete", story.record.admission_seconds)
    if story.rng.random() < 0.3:
        story.sim.add_policy("budgets", respectDisruptionBudgets=True)


def slow_webhook(story):
    """A slow admission webhook. One that hangs for 10 s and then fails open uses up an approval's whole lifetime."""
    story.record.admission_seconds = story.rng.choice([2, 10, 10])
    story.sim.add_webhook(story.rng.choice(["status", "status", "delete"]), story.record.admission_seconds)


def evict_on_failure(story):
    story.record.evicts_on_hook_failure = True
    for index in range(3, 9):
        _add_pod(story, f"web-{index}", story.rng.choice(story.nodes))


def crowd(story):
    """Hundreds of pods on more nodes than may lose them at full speed. Their hook may be dead throughout."""
    rng, record = story.rng, story.record
    story.nodes += ["d", "e"]
    for name in ("d", "e", *(f"idle-{index}" for index in range(rng.choice([0, 0, 0, 24])))):
        story.sim.kubelets.add(name)
    for index in range(3, rng.choice([200, 200, 300])):
        _add_pod(story, f"web-{index}", rng.choice(story.nodes))
    if rng.random() < 0.4:
        record.is_hook_dead = record.evicts_on_hook_failure = True
        record.hook_seconds = rng.choice([0.001, 2])


def operators(story):
    """A static pod, our own replicas, pods with volumes, virtual machines, and a manager in another namespace."""
    sim, rng = story.sim, story.rng
    _add_fixed_pod(story, "haproxy-0", {"metadata": {"annotations": {"kubernetes.io/config.mirror": "5f3a"}}})
    for name in (EVICTOR, TAINTER):
        metadata = {"namespace": rng.choice([OWN_NAMESPACE, "default"]), "labels": {"app.kubernetes.io/name": name}}
        _add_fixed_pod(story, f"{name}-0", {"metadata": metadata})
    _add_volumes(story)
    _add_virtual_machines(story)
    local_storage = {"action": "Hold", "match": {"localStorage": True}}
    spec = rng.choice([local_storage, local_storage, {"action": "Hold"}, *_WITH_UNKNOWN_FIELDS])
    sim.add_policy("sample", priority=10, **spec)
    if rng.random() < 0.5:
        settings = Settings(pod_selector="team=other")
        other = sim.start_taint_manager(settings, namespace="other", identity="other-manager", leader_elect=False)
        other.link.latency = 0.2  # If the two ever fight over a condition, this keeps the story short.


def _add_volumes(story):
    sim = story.sim
    sim.patch("nodes", "a", {"metadata": {"labels": {_ZONE_KEY: "eu-west-1a"}}})
    volume, claim = objects.local_volume("zonal", "a", claim="zonal")
    in_zone = {"matchExpressions": [{"key": _ZONE_KEY, "operator": "In", "values": ["eu-west-1a"]}]}
    zonal = {
        "local": None,
        "csi": {"driver": "ebs.csi.aws.com"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
    }
    for manifest in (merged(volume, {"spec": zonal}), claim, *objects.local_volume("local", "a", claim="local")):
        sim.create(manifest)
    for index, (volume, is_read_only) in enumerate(story.rng.sample(_VOLUMES, 3)):
        mount = {"name": volume["name"], "mountPath": "/mnt", "readOnly": is_read_only}
        spec = {"nodeName": "a", "volumes": [volume], "containers": [{"name": "main", "volumeMounts": [mount]}]}
        _add_fixed_pod(story, f"mounter-{index}", {"spec": spec})


def _add_virtual_machines(story):
    """A webhook like KubeVirt's refuses a real eviction, but takes it as the signal to move the guest."""
    sim, selector = story.sim, {"matchLabels": {"app": "virt-launcher"}}
    dry_run_status = story.rng.choice([429, None])

    def migrate(call):
        if call.params.get("dryRun"):
            return dry_run_status
        assert not call.is_dry_run, "a dry run that its query does not declare has moved a guest"
        # The oracle judges the move as an eviction by whoever set it off.
        sim.server.handle(replace(call, verb="delete", subresource="", params={}, body={}))
        return 429

    _add_fixed_pod(story, "virt-launcher-0", {})
    sim.add_policy("machines", priority=20, match={"podSelector": selector}, respectDisruptionBudgets=True)
    sim.add_webhook(
        "eviction", refuses=migrate, selects=lambda pod: pod["metadata"]["labels"]["app"] == "virt-launcher"
    )
    if story.rng.random() < 0.5:
        sim.create({"kind": "PodDisruptionBudget", "metadata": {"name": "machines"}, "spec": {"selector": selector}})


def _add_pod(story, name, node):
    story.sim.add(generators.pod(story.rng, name, node))
    story.pods.append(name)


def _add_fixed_pod(story, name, patch):
    """Add a pod that no move edits or replaces."""
    story.sim.add(merged(generators.pod(story.rng, name, story.rng.choice(story.nodes)), patch))

"""Which volumes are local, on virtual time."""

import pytest

from hooks import veto
from kubesandbox.objects import ZONE_LABEL, local_volume, pod
from tests.taintmanager.stories import HOOKED, add_sample, held_for, started

READS, WRITES = {"name": "v", "readOnly": True}, {"name": "v"}
CLAIM = {"name": "v", "persistentVolumeClaim": {"claimName": "data"}}


def add_pod(sim, volume, **containers):
    manifest = pod("app", "a", volumes=[volume])
    for kind, mounts in containers.items():
        manifest["spec"][kind] = [{"name": f"c{number}", **each} for number, each in enumerate(mounts)]
    sim.add(manifest)


def add_disk(sim, *terms):
    volume, claim = local_volume("pv", "a", claim="data")
    affinity = [
        {"matchExpressions": [{"key": key, "operator": "In", "values": [value]} for key, value in term.items()]}
        for term in terms
    ]
    sim.create(
        volume | {"spec": {"csi": {"driver": "d"}, "nodeAffinity": {"required": {"nodeSelectorTerms": affinity}}}}
    )
    sim.create(claim)


def is_held_as_local(sim):
    add_sample(sim, "hold-local-storage")
    sim.taint("a", "x")
    started(sim)
    assert bool(sim.evicted_at) != (held_for(sim, "app") == "PolicyHold")
    return not sim.evicted_at


@pytest.mark.parametrize(
    ("path", "kind", "is_local"),
    [
        ("/opt/spire/agent", "Socket", False),
        ("/var/lib/kubelet/pod-resources/kubelet.sock", "", False),
        ("/var/run/datadog/", "DirectoryOrCreate", False),
        ("/run", "", False),
        ("//run/./spire", "", False),
        ("/proc", "", False),
        ("/sys/fs/cgroup", "", False),
        ("/dev/fuse", "CharDevice", False),
        ("/dev/log", "", False),
        ("/dev/ng0n1", "CharDevice", True),
        ("/data", "", True),
        ("/", "", True),
        ("/runner/cache", "", True),
        ("/var/runtime", "", True),
        ("/data/run", "", True),
        ("/data/my.sock", "Directory", True),
        ("/dev/nvme0n1", "BlockDevice", True),
    ],
)
def test_a_host_path_is_local_unless_it_can_hold_no_data(sim, path, kind, is_local):
    sim.add_node("a")
    add_pod(sim, {"name": "v", "hostPath": {"path": path, "type": kind}}, containers=[{"volumeMounts": [WRITES]}])
    assert is_held_as_local(sim) == is_local


@pytest.mark.parametrize("volume", [{"name": "v", "hostPath": {"path": "/data"}}, CLAIM], ids=["hostPath", "claim"])
@pytest.mark.parametrize(
    ("containers", "is_local"),
    [
        ({"containers": [{"volumeMounts": [READS]}, {"volumeMounts": [READS, {"name": "other"}]}]}, False),
        ({"containers": [{"volumeMounts": [READS]}, {"volumeMounts": [WRITES]}]}, True),
        ({"containers": [{"volumeMounts": [READS]}], "initContainers": [{"volumeMounts": [WRITES]}]}, True),
        ({"containers": [{"volumeMounts": [READS]}], "ephemeralContainers": [{"volumeMounts": [WRITES]}]}, True),
        ({"containers": [{"volumeMounts": [READS]}, {"volumeDevices": [WRITES]}]}, True),
        ({}, True),
    ],
    ids=["all read", "a sidecar writes", "an init container", "a debugger", "a block device", "no mount"],
)
def test_a_volume_is_not_local_if_every_mount_of_it_is_read_only(sim, volume, containers, is_local):
    sim.add_node("a")
    for each in local_volume("pv", "a", claim="data"):
        sim.create(each)
    add_pod(sim, volume, **containers)
    assert is_held_as_local(sim) == is_local


@pytest.mark.parametrize(
    ("labels", "is_local"),
    [
        ({ZONE_LABEL: "z1"}, False),
        ({"failure-domain.beta.kubernetes.io/zone": "z1", "failure-domain.beta.kubernetes.io/region": "r"}, False),
        ({"topology.ebs.csi.aws.com/zone": "z1"}, False),
        ({"topology.k8s.aws/zone-id": "use1-az1"}, False),
        ({"topology.gke.io/zone": "z1", "kubernetes.io/os": "linux"}, False),
        ({"topology.csi.vmware.com/k8s-zone": "room-1"}, False),
        ({"csi.hetzner.cloud/location": "fsn1"}, False),
        ({"topology.gke.io/zone": "z1", "disk-type.gke.io/hyperdisk-balanced": "true"}, False),
        ({"region": "ams3"}, False),
        ({"example.com/availabilityZone": "one"}, False),
        ({"example.com/az": "one"}, False),
        ({"example.com/availability-domain": "AD-1"}, False),
        ({"example.com/cell": "z1"}, False),
        ({"kubernetes.io/hostname": "a"}, True),
        ({"topology.topolvm.io/node": "a"}, True),
        ({"openebs.io/nodeid": "3f9c"}, True),
        ({"directpv.min.io/node": "a", "directpv.min.io/zone": "default", "directpv.min.io/region": "default"}, True),
        ({"example.com/slot": "1", ZONE_LABEL: "z1"}, True),
        ({"example.com/device-class": "only-here"}, True),
        ({"example.com/location": "a"}, True),
        ({"zone.example.com/disk": "sn-17", ZONE_LABEL: "z1"}, True),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_affinity_to_a_node_is_local_and_to_a_zone_of_one_node_is_not(sim, labels, is_local):
    sim.add_node("a", zone="z1", labels=labels)
    sim.add_node("b", zone="z2", labels={"example.com/slot": "1"})
    add_disk(sim, labels)
    add_pod(sim, CLAIM)
    assert is_held_as_local(sim) == is_local


def test_a_volume_stops_being_local_when_a_second_node_can_reach_it(sim):
    sim.add_node("a")
    add_disk(sim, {"linbit.com/hostname": "a"}, {"kubernetes.io/hostname": "a"}, {"kubernetes.io/hostname": "replica"})
    add_pod(sim, CLAIM)
    assert is_held_as_local(sim)
    sim.add_node("elsewhere")
    sim.advance(60)
    assert (held_for(sim, "app"), len(sim.requests(resource="persistentvolumes"))) == ("PolicyHold", 1)

    sim.add_node("replica")
    sim.advance(5)
    assert set(sim.evicted_at) == {"app"}


def test_the_review_gives_each_volumes_path_and_whether_it_is_read_only(sim):
    sim.add_node("a")
    for each in local_volume("pv", "a", claim="data"):
        sim.create(each)
    volumes = [CLAIM, {"name": "tz", "hostPath": {"path": "/etc/localtime"}}, {"name": "tmp", "emptyDir": {}}]
    manifest = pod("app", "a", volumes=[*volumes, {"name": "token", "projected": {}}])
    manifest["spec"]["containers"][0]["volumeMounts"] = [WRITES, READS | {"name": "tz"}, READS | {"name": "token"}]
    sim.add(manifest)
    sim.hook.answer = veto()
    sim.taint("a", "x")
    started(sim, HOOKED)
    assert [(each.path, each.read_only, each.local) for each in sim.hook.reviews()[0].pod.volumes] == [
        ("/mnt/pv", False, True),
        ("/etc/localtime", True, False),
        (None, False, False),
        (None, True, False),
    ]

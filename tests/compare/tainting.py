"""The tainter and single nodes: heartbeats, conditions, taints, labels, pods and events.

Each row's node has a zone of its own, so that no row waits for another's turn.
"""

from collections.abc import Callable
from datetime import datetime

from kubesandbox import objects
from kubesandbox.api import Json
from kubesandbox.kubelets import Kubelets
from kubesandbox.objects import NOT_READY, UNREACHABLE, status_of, taint_keys
from tests.compare.model import Act
from tests.compare.scene import TAINT, Scene, Seen, listed, timed

GRACE, STARTUP_GRACE = 5, 8
FLAGS = (
    "--node-monitor-period=500ms",
    f"--node-monitor-grace-period={GRACE}s",
    f"--node-startup-grace-period={STARTUP_GRACE}s",
    "--node-eviction-rate=2",
)
_PATIENCE = 15
_CONDITIONS = ("Ready", *objects.PRESSURES)


def _start(scene: Scene) -> Kubelets:
    kubelets = scene.cluster.kubelets("anchor", heartbeat_seconds=1)
    scene.start_tainter(*FLAGS)
    scene.await_tainter()
    return kubelets


NODES = Act("nodes", _start)


def is_unknown(node: Json) -> bool:
    return status_of(node, "Ready") == "Unknown"


def _join(scene: Scene, kubelets: Kubelets, *, uses_lease: bool = True) -> None:
    """Register the scene's node, and let the tainter see it healthy."""
    kubelets.add(scene.name, zone=scene.name, uses_lease=uses_lease)
    scene.await_untainted(scene.name)
    scene.begin()


def _becomes(scene: Scene, read: Callable[[Json], set[str]], expected: set[str]) -> Seen:
    def current() -> set[str]:
        return read(scene.cluster.node(scene.name))

    holds = scene.eventually(lambda: current() == expected, until=scene.now() + _PATIENCE)
    return Seen(listed(expected if holds else current()), holds)


def _taints_become(scene: Scene, *expected: str) -> Seen:
    def taints(node: Json) -> set[str]:
        return {f"{each['key']}:{each['effect']}" for each in node["spec"].get("taints", [])}

    return _becomes(scene, taints, set(expected))


def _both_effects(key: str) -> tuple[str, str]:
    return f"{key}:NoExecute", f"{key}:NoSchedule"


def _stays_ready(scene: Scene) -> Seen:
    at = scene.first_time(is_unknown, until=2 * GRACE + 2)
    return Seen("stays Ready" if at is None else f"Unknown at {at:.1f} s", at is None)


def _reasons(scene: Scene, expected: str) -> Seen:
    node = scene.cluster.node(scene.name)
    conditions = [objects.condition_of(node, kind) or {} for kind in _CONDITIONS]
    found = {(each.get("status"), each.get("reason")) for each in conditions}
    texts = {f"{each.get('reason')} ({each.get('message')})" for each in conditions}
    return Seen(listed(texts), found == {("Unknown", expected)})


def _pod_turns_unready(scene: Scene) -> Seen:
    holds = scene.eventually(lambda: status_of(scene.cluster.pod(scene.name), "Ready") == "False", until=_PATIENCE)
    return Seen("pod unready" if holds else "pod stays Ready", holds)


@NODES.row("new-node", "A new Ready node loses admission's taint, with a `RegisteredNode` event")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    kubelets.add(scene.name, zone=scene.name)
    message = f"Node {scene.name} event: Registered Node {scene.name} in Controller"
    return _taints_become(scene).about("taints") & scene.event("RegisteredNode", message, kind="Node", until=_PATIENCE)


@NODES.row("removed-node", "A deleted node gets a `RemovingNode` event")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    scene.at(2)
    scene.cluster.api.delete("nodes", scene.name)
    message = f"Node {scene.name} event: Removing Node {scene.name} from Controller"
    return scene.event("RemovingNode", message, kind="Node", until=_PATIENCE)


@NODES.row("lease-heartbeat", "Renewing the Lease alone keeps a node Ready")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    return _stays_ready(scene)


@NODES.row("status-heartbeat", "Posting status alone keeps a node Ready")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets, uses_lease=False)
    return _stays_ready(scene)


@NODES.row("clock-step", "A kubelet's clock steps back an hour: stays Ready")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    kubelets.step_clock(scene.name, -3600)
    return _stays_ready(scene)


@NODES.row("silence", f"After {GRACE} s of silence, four conditions turn Unknown")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    kubelets.fail(scene.name)
    renewed = scene.cluster.api.get("leases", scene.name, "kube-node-lease")["spec"]["renewTime"]
    scene.start_clock(datetime.fromisoformat(renewed).timestamp())
    at = scene.first_time(is_unknown, until=_PATIENCE)
    return timed("Unknown", at, due=GRACE) & _reasons(scene, "NodeStatusUnknown")


@NODES.row("startup-grace", f"A node that never posts status turns Unknown after {STARTUP_GRACE} s")
def _(scene: Scene, _: Kubelets) -> Seen:
    node = scene.cluster.add_node(scene.name, zone=scene.name, ready=None)
    scene.start_clock(datetime.fromisoformat(node["metadata"]["creationTimestamp"]).timestamp())
    at = scene.first_time(is_unknown, until=STARTUP_GRACE + _PATIENCE)
    return timed("Unknown", at, due=STARTUP_GRACE, slack=7) & _reasons(scene, "NodeStatusNeverUpdated")


@NODES.row("unreachable", "A silent node is tainted `unreachable`, and untainted when it returns")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    kubelets.fail(scene.name)
    tainted = _taints_become(scene, *_both_effects(UNREACHABLE))
    is_stamped = all("timeAdded" in each for each in scene.cluster.node(scene.name)["spec"].get("taints", []))
    kubelets.recover(scene.name)
    stamps = Seen("with timeAdded" if is_stamped else "without timeAdded", is_stamped)
    return tainted & stamps & _taints_become(scene).about("afterwards")


@NODES.row("not-ready", "`Ready=False` is tainted `not-ready`; silence swaps that for `unreachable` with no gap")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    kubelets.report(scene.name, Ready="False")
    before = _taints_become(scene, *_both_effects(NOT_READY))
    scene.start_clock()
    kubelets.fail(scene.name)
    after = _taints_become(scene, *_both_effects(UNREACHABLE))
    is_gapless = all(taint_keys(version) for _, version in scene.node_versions())
    return before & after & Seen("no gap" if is_gapless else "a gap", is_gapless)


@NODES.row("removed-by-hand", "A dead node's taints that are removed by hand come back")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    kubelets.fail(scene.name)
    before = _taints_become(scene, *_both_effects(UNREACHABLE))
    if not before.holds:
        return before.about("beforehand")
    scene.cluster.edit_taints(scene.name, lambda _: [])
    return _taints_become(scene, *_both_effects(UNREACHABLE))


@NODES.row("added-by-hand", "Health and pressure taints on a healthy node are removed; a stranger's stays")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    taints = [
        objects.taint(UNREACHABLE),
        objects.taint("node.kubernetes.io/disk-pressure", effect="NoSchedule"),
        objects.taint(TAINT),
    ]
    scene.cluster.edit_taints(scene.name, lambda _: taints)
    return _taints_become(scene, f"{TAINT}:NoExecute")


@NODES.row("pressure", "Pressure and network conditions get `NoSchedule` taints while they last")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    conditions = (*objects.PRESSURES, "NetworkUnavailable")
    names = ("memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable")
    kubelets.report(scene.name, **dict.fromkeys(conditions, "True"))
    keys = {f"node.kubernetes.io/{name}" for name in names}
    tainted = _becomes(scene, lambda node: taint_keys(node, "NoSchedule"), keys)
    kubelets.report(scene.name, **dict.fromkeys(conditions, "False"))
    return tainted & _taints_become(scene).about("afterwards")


@NODES.row("cordon", "A node is tainted `unschedulable` while it is cordoned")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    scene.cluster.api.patch("nodes", scene.name, {"spec": {"unschedulable": True}})
    tainted = _taints_become(scene, "node.kubernetes.io/unschedulable:NoSchedule")
    scene.cluster.api.patch("nodes", scene.name, {"spec": {"unschedulable": False}})
    return tainted & _taints_become(scene).about("afterwards")


@NODES.row("labels", "The os and arch labels are copied to their beta names")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    kubelets.add(scene.name, zone=scene.name, labels={"beta.kubernetes.io/arch": "stale"})

    def beta_labels(node: Json) -> set[str]:
        labels = node["metadata"]["labels"]
        return {f"{key}={labels.get(f'beta.kubernetes.io/{key}')}" for key in ("os", "arch")}

    return _becomes(scene, beta_labels, {"os=linux", "arch=amd64"})


@NODES.row("other-writers", "20 taints added by someone else while a condition flaps: none is lost")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    keys = {f"example.com/mine-{number}" for number in range(20)}
    for number, key in enumerate(keys):
        kubelets.report(scene.name, DiskPressure=str(number % 2 == 1))
        scene.taint(key, effect="NoSchedule")
    settled = _becomes(scene, lambda node: taint_keys(node, "NoSchedule") - keys, {"node.kubernetes.io/disk-pressure"})
    kept = keys & taint_keys(scene.cluster.node(scene.name), "NoSchedule")
    return Seen(f"{len(kept)} kept", kept == keys) & settled


@NODES.row("pods-unready", "A silent node's pods turn unready, with `NodeNotReady` events")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    scene.add_pod()
    kubelets.fail(scene.name)
    return (
        _pod_turns_unready(scene)
        & scene.event("NodeNotReady", f"Node {scene.name} status is now: NodeNotReady", kind="Node", until=20)
        & scene.event("NodeNotReady", "Node is not ready", until=20)
    )


@NODES.row("bound-to-dead", "A Ready pod that appears on a dead node turns unready")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    pod = scene.cluster.add_pod(scene.name)  # Unbound, as the built-in looks at a pod only when it gets its node.
    kubelets.fail(scene.name)
    if not (tainted := _taints_become(scene, *_both_effects(UNREACHABLE))).holds:
        return tainted
    scene.start_clock()
    scene.bind(pod)
    return _pod_turns_unready(scene)


@NODES.row("sick-then-dead", "A kubelet reports `Ready=False`, then dies: its pods turn unready")
def _(scene: Scene, kubelets: Kubelets) -> Seen:
    _join(scene, kubelets)
    scene.add_pod()
    scene.at(1)
    kubelets.report(scene.name, Ready="False")
    scene.at(2)
    kubelets.fail(scene.name)
    return _pod_turns_unready(scene)

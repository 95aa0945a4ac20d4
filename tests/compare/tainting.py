"""The tainter and single nodes: heartbeats, conditions, taints, labels, pods and events.

Each row's node has a zone of its own, so that one row's taint never waits behind another's in the zone's rate limit.
"""

from collections.abc import Callable
from datetime import datetime

from kubesandbox import objects
from kubesandbox.api import Json
from kubesandbox.kubelets import Kubelets
from kubesandbox.objects import NOT_READY, UNREACHABLE, status_of, taint_keys
from tests.compare.model import Group
from tests.compare.scenario import TAINT, Observation, Scenario, listed, timed

GRACE, STARTUP_GRACE = 5, 8
FLAGS = (
    "--node-monitor-period=500ms",
    f"--node-monitor-grace-period={GRACE}s",
    f"--node-startup-grace-period={STARTUP_GRACE}s",
    "--node-eviction-rate=2",
)
_PATIENCE = 15
_CONDITIONS = ("Ready", *objects.PRESSURES)


def _start(scenario: Scenario) -> Kubelets:
    kubelets = scenario.cluster.kubelets("anchor", heartbeat_seconds=1)
    scenario.start_tainter(*FLAGS)
    scenario.await_tainter()
    return kubelets


NODES = Group("nodes", _start)


def is_unknown(node: Json) -> bool:
    return status_of(node, "Ready") == "Unknown"


def _join(scenario: Scenario, kubelets: Kubelets, *, uses_lease: bool = True) -> None:
    """Register the scenario's node, and let the tainter see it healthy."""
    kubelets.add(scenario.name, zone=scenario.name, uses_lease=uses_lease)
    scenario.await_untainted(scenario.name)
    scenario.begin()


def _becomes(scenario: Scenario, read: Callable[[Json], set[str]], expected: set[str]) -> Observation:
    def current() -> set[str]:
        return read(scenario.cluster.node(scenario.name))

    holds = scenario.eventually(lambda: current() == expected, until=scenario.now() + _PATIENCE)
    return Observation(listed(expected if holds else current()), holds)


def _taints_become(scenario: Scenario, *expected: str) -> Observation:
    def taints(node: Json) -> set[str]:
        return {f"{each['key']}:{each['effect']}" for each in node["spec"].get("taints", [])}

    return _becomes(scenario, taints, set(expected))


def _both_effects(key: str) -> tuple[str, str]:
    return f"{key}:NoExecute", f"{key}:NoSchedule"


def _stays_ready(scenario: Scenario) -> Observation:
    at = scenario.first_time(is_unknown, until=2 * GRACE + 2)
    return Observation("stays Ready" if at is None else f"Unknown at {at:.1f} s", at is None)


def _reasons(scenario: Scenario, expected: str) -> Observation:
    node = scenario.cluster.node(scenario.name)
    conditions = [objects.condition_of(node, kind) or {} for kind in _CONDITIONS]
    found = {(each.get("status"), each.get("reason")) for each in conditions}
    texts = {f"{each.get('reason')} ({each.get('message')})" for each in conditions}
    return Observation(listed(texts), found == {("Unknown", expected)})


def _pod_turns_unready(scenario: Scenario) -> Observation:
    holds = scenario.eventually(
        lambda: status_of(scenario.cluster.pod(scenario.name), "Ready") == "False", until=_PATIENCE
    )
    return Observation("pod unready" if holds else "pod stays Ready", holds)


@NODES.row("new-node", "A new Ready node loses admission's taint, with a `RegisteredNode` event")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    kubelets.add(scenario.name, zone=scenario.name)
    message = f"Node {scenario.name} event: Registered Node {scenario.name} in Controller"
    return _taints_become(scenario).about("taints") & scenario.event(
        "RegisteredNode", message, kind="Node", until=_PATIENCE
    )


@NODES.row("removed-node", "A deleted node gets a `RemovingNode` event")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    scenario.at(2)
    scenario.cluster.api.delete("nodes", scenario.name)
    message = f"Node {scenario.name} event: Removing Node {scenario.name} from Controller"
    return scenario.event("RemovingNode", message, kind="Node", until=_PATIENCE)


@NODES.row("lease-heartbeat", "Renewing the Lease alone keeps a node Ready")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    return _stays_ready(scenario)


@NODES.row("status-heartbeat", "Posting status alone keeps a node Ready")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets, uses_lease=False)
    return _stays_ready(scenario)


@NODES.row("clock-step", "A kubelet's clock steps back an hour: stays Ready")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    kubelets.step_clock(scenario.name, -3600)
    return _stays_ready(scenario)


@NODES.row("silence", f"After {GRACE} s of silence, four conditions turn Unknown")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    kubelets.fail(scenario.name)
    renewed = scenario.cluster.api.get("leases", scenario.name, "kube-node-lease")["spec"]["renewTime"]
    scenario.start_clock(datetime.fromisoformat(renewed).timestamp())
    at = scenario.first_time(is_unknown, until=_PATIENCE)
    return timed("Unknown", at, due=GRACE) & _reasons(scenario, "NodeStatusUnknown")


@NODES.row("startup-grace", f"A node that never posts status turns Unknown after {STARTUP_GRACE} s")
def _(scenario: Scenario, _: Kubelets) -> Observation:
    node = scenario.cluster.add_node(scenario.name, zone=scenario.name, ready=None)
    scenario.start_clock(datetime.fromisoformat(node["metadata"]["creationTimestamp"]).timestamp())
    at = scenario.first_time(is_unknown, until=STARTUP_GRACE + _PATIENCE)
    return timed("Unknown", at, due=STARTUP_GRACE, slack=7) & _reasons(scenario, "NodeStatusNeverUpdated")


@NODES.row("unreachable", "A silent node is tainted `unreachable`, and untainted when it returns")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    kubelets.fail(scenario.name)
    tainted = _taints_become(scenario, *_both_effects(UNREACHABLE))
    is_stamped = all("timeAdded" in each for each in scenario.cluster.node(scenario.name)["spec"].get("taints", []))
    kubelets.recover(scenario.name)
    stamps = Observation("with timeAdded" if is_stamped else "without timeAdded", is_stamped)
    return tainted & stamps & _taints_become(scenario).about("afterwards")


@NODES.row("not-ready", "`Ready=False` is tainted `not-ready`; silence swaps that for `unreachable` with no gap")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    kubelets.report(scenario.name, Ready="False")
    before = _taints_become(scenario, *_both_effects(NOT_READY))
    scenario.start_clock()
    kubelets.fail(scenario.name)
    after = _taints_become(scenario, *_both_effects(UNREACHABLE))
    is_gapless = all(taint_keys(version) for _, version in scenario.node_versions())
    return before & after & Observation("no gap" if is_gapless else "a gap", is_gapless)


@NODES.row("removed-by-hand", "A dead node's taints that are removed by hand come back")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    kubelets.fail(scenario.name)
    before = _taints_become(scenario, *_both_effects(UNREACHABLE))
    if not before.holds:
        return before.about("beforehand")
    scenario.cluster.edit_taints(scenario.name, lambda _: [])
    return _taints_become(scenario, *_both_effects(UNREACHABLE))


@NODES.row("added-by-hand", "Health and pressure taints on a healthy node are removed; a stranger's stays")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    taints = [
        objects.taint(UNREACHABLE),
        objects.taint("node.kubernetes.io/disk-pressure", effect="NoSchedule"),
        objects.taint(TAINT),
    ]
    scenario.cluster.edit_taints(scenario.name, lambda _: taints)
    return _taints_become(scenario, f"{TAINT}:NoExecute")


@NODES.row("pressure", "Pressure and network conditions get `NoSchedule` taints while they last")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    conditions = (*objects.PRESSURES, "NetworkUnavailable")
    names = ("memory-pressure", "disk-pressure", "pid-pressure", "network-unavailable")
    kubelets.report(scenario.name, **dict.fromkeys(conditions, "True"))
    keys = {f"node.kubernetes.io/{name}" for name in names}
    tainted = _becomes(scenario, lambda node: taint_keys(node, "NoSchedule"), keys)
    kubelets.report(scenario.name, **dict.fromkeys(conditions, "False"))
    return tainted & _taints_become(scenario).about("afterwards")


@NODES.row("cordon", "A node is tainted `unschedulable` while it is cordoned")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    scenario.cluster.api.patch("nodes", scenario.name, {"spec": {"unschedulable": True}})
    tainted = _taints_become(scenario, "node.kubernetes.io/unschedulable:NoSchedule")
    scenario.cluster.api.patch("nodes", scenario.name, {"spec": {"unschedulable": False}})
    return tainted & _taints_become(scenario).about("afterwards")


@NODES.row("labels", "The os and arch labels are copied to their beta names")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    kubelets.add(scenario.name, zone=scenario.name, labels={"beta.kubernetes.io/arch": "stale"})

    def beta_labels(node: Json) -> set[str]:
        labels = node["metadata"]["labels"]
        return {f"{key}={labels.get(f'beta.kubernetes.io/{key}')}" for key in ("os", "arch")}

    return _becomes(scenario, beta_labels, {"os=linux", "arch=amd64"})


@NODES.row("other-writers", "20 taints added by someone else while a condition flaps: none is lost")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    keys = {f"example.com/mine-{number}" for number in range(20)}
    for number, key in enumerate(keys):
        kubelets.report(scenario.name, DiskPressure=str(number % 2 == 1))
        scenario.taint(key, effect="NoSchedule")
    settled = _becomes(
        scenario, lambda node: taint_keys(node, "NoSchedule") - keys, {"node.kubernetes.io/disk-pressure"}
    )
    kept = keys & taint_keys(scenario.cluster.node(scenario.name), "NoSchedule")
    return Observation(f"{len(kept)} kept", kept == keys) & settled


@NODES.row("pods-unready", "A silent node's pods turn unready, with `NodeNotReady` events")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    scenario.add_pod()
    kubelets.fail(scenario.name)
    return (
        _pod_turns_unready(scenario)
        & scenario.event("NodeNotReady", f"Node {scenario.name} status is now: NodeNotReady", kind="Node", until=20)
        & scenario.event("NodeNotReady", "Node is not ready", until=20)
    )


@NODES.row("bound-to-dead", "A Ready pod that appears on a dead node turns unready")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    pod = scenario.cluster.add_pod(scenario.name)  # Unbound, as the built-in looks at a pod only when it gets its node.
    kubelets.fail(scenario.name)
    if not (tainted := _taints_become(scenario, *_both_effects(UNREACHABLE))).holds:
        return tainted
    scenario.start_clock()
    scenario.bind(pod)
    return _pod_turns_unready(scenario)


@NODES.row("sick-then-dead", "A kubelet reports `Ready=False`, then dies: its pods turn unready")
def _(scenario: Scenario, kubelets: Kubelets) -> Observation:
    _join(scenario, kubelets)
    scenario.add_pod()
    scenario.at(1)
    kubelets.report(scenario.name, Ready="False")
    scenario.at(2)
    kubelets.fail(scenario.name)
    return _pod_turns_unready(scenario)

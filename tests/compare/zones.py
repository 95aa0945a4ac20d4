"""The tainter and many nodes: rates and brakes. Nodes report `Ready=False`, so that they fail at a known instant."""

from collections.abc import Mapping, Sequence

from kubesandbox.objects import taint_keys
from kubesandbox.processes import Service
from tests.compare.model import Act
from tests.compare.scene import Scene, Seen

NO_HEARTBEATS = ("--node-monitor-period=250ms", "--node-monitor-grace-period=1h")
_NORMAL_GAP, _SECONDARY_GAP = 2, 5
_DRIFT_SECONDS = 4  # Less than two gaps at the secondary rate would add.
_FLAGS = (
    *NO_HEARTBEATS,
    f"--node-eviction-rate={1 / _NORMAL_GAP}",
    f"--secondary-node-eviction-rate={1 / _SECONDARY_GAP}",
    "--large-cluster-size-threshold=6",
    # The built-in's limit on its own requests would blur the zones' rates.
    "--kube-api-qps=200",
    "--kube-api-burst=200",
)


def _start(scene: Scene) -> Service:
    tainter = scene.start_tainter(*_FLAGS)
    scene.await_tainter()
    return tainter


ZONES = Act("zones", _start)
BLACKOUT = Act("blackout", _start)


def _zone(scene: Scene, size: int, *, first: int = 0, labels: Mapping[str, str] | None = None) -> list[str]:
    names = [f"{scene.name}-{number}" for number in range(first, first + size)]
    for name in names:
        scene.cluster.add_node(name, zone=scene.name, labels=labels)
    for name in names:
        scene.await_untainted(name)
    scene.begin()
    return names


def _set_ready(scene: Scene, names: Sequence[str], status: str) -> None:
    for name in names:
        scene.cluster.set_ready(name, status)


def _paced(scene: Scene, names: Sequence[str], *, count: int, gap: float) -> Seen:
    """Fail the nodes, and check that the first `count` taints come `gap` apart."""

    def times() -> list[float]:
        return sorted(at for name in names if (at := scene.first_time(taint_keys, name, until=0)) is not None)[:count]

    _set_ready(scene, names, "False")
    scene.eventually(lambda: len(times()) == count, until=count * gap + 6)
    if not (found := times()):
        return Seen("none tainted", holds=False)
    is_too_fast = any(at < turn * gap for turn, at in enumerate(found))
    is_too_slow = len(found) < count or found[-1] - found[0] > (count - 1) * gap + _DRIFT_SECONDS
    return Seen(f"tainted at {', '.join(f'{at:.1f}' for at in found)} s", not is_too_fast and not is_too_slow)


@ZONES.row("zone-rate", f"3 of 6 nodes fail: tainted {_NORMAL_GAP} s apart")
def _(scene: Scene, _: Service) -> Seen:
    return _paced(scene, _zone(scene, 6)[:3], count=3, gap=_NORMAL_GAP)


@ZONES.row("zone-down", f"A whole zone fails while another lives: tainted {_NORMAL_GAP} s apart")
def _(scene: Scene, _: Service) -> Seen:
    scene.cluster.add_node("elsewhere")
    return _paced(scene, _zone(scene, 3), count=3, gap=_NORMAL_GAP)


@ZONES.row("large-zone", f"5 of 7 nodes fail in a large zone: tainted {_SECONDARY_GAP} s apart")
def _(scene: Scene, _: Service) -> Seen:
    return _paced(scene, _zone(scene, 7)[:5], count=2, gap=_SECONDARY_GAP)


@ZONES.row("small-zone", "A fourth of 5 nodes fails in a small zone: not tainted until the others recover")
def _(scene: Scene, _: Service) -> Seen:
    *others, fourth, _fifth = _zone(scene, 5)
    _set_ready(scene, others, "False")
    scene.at(1)
    _set_ready(scene, [fourth], "False")
    scene.at(9)  # At the normal rate, all four would be tainted by now.
    _set_ready(scene, others, "True")
    at = scene.first_time(taint_keys, fourth, until=20)
    if at is None:
        return Seen("never tainted", holds=False)
    return Seen(f"tainted {abs(at - 9):.1f} s {'after' if at >= 9 else 'before'} they recover", at >= 9)


@ZONES.row("excluded", "3 of 5 nodes fail, all labelled `exclude-disruption`: no brake")
def _(scene: Scene, _: Service) -> Seen:
    _zone(scene, 2)
    excluded = _zone(scene, 3, first=2, labels={"node.kubernetes.io/exclude-disruption": ""})
    return _paced(scene, excluded, count=3, gap=_NORMAL_GAP)


@ZONES.row("zone-metrics", "1 of 4 nodes fails: the zone's metrics say so under the built-in's names")
def _(scene: Scene, tainter: Service) -> Seen:
    expected = {"zone_size": 4, "unhealthy_nodes_in_zone": 1, "zone_health": 75, "evictions_total": 1}

    def read() -> dict[str, float]:
        return {name: tainter.metric(f"node_collector_{name}", zone=f":\0:{scene.name}") for name in expected}

    _set_ready(scene, _zone(scene, 4)[:1], "False")
    scene.at(2)
    holds = scene.eventually(lambda: read() == expected, until=12)
    return Seen(", ".join(f"{name} {value:g}" for name, value in read().items()), holds)


@BLACKOUT.row("all-down", "Every node fails: `NoExecute` taints are removed, and return once a node is Ready")
def _(scene: Scene, _: Service) -> Seen:
    first, second = _zone(scene, 2)
    states = []
    for node, status, is_tainted in ((first, "False", True), (second, "False", False), (second, "True", True)):
        scene.cluster.set_ready(node, status)

        def reached(is_tainted: bool = is_tainted) -> bool:
            return bool(taint_keys(scene.cluster.node(first))) == is_tainted

        scene.eventually(reached, until=scene.now() + 15)
        states.append("tainted" if taint_keys(scene.cluster.node(first)) else "untainted")
    return Seen(", then ".join(states), states == ["tainted", "untainted", "tainted"])

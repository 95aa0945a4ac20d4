"""The tainter and many nodes: rates and brakes. Nodes report `Ready=False`, so that they fail at a known instant."""

from collections.abc import Mapping, Sequence

from kubesandbox.compare.model import Act
from kubesandbox.compare.scene import Scene, Seen
from kubesandbox.objects import taint_keys

NO_HEARTBEATS = ("--node-monitor-period=250ms", "--node-monitor-grace-period=1h")
_NORMAL_GAP, _SECONDARY_GAP = 2, 5
_FLAGS = (
    *NO_HEARTBEATS,
    f"--node-eviction-rate={1 / _NORMAL_GAP}",
    f"--secondary-node-eviction-rate={1 / _SECONDARY_GAP}",
    "--large-cluster-size-threshold=6",
    # The built-in's limit on its own requests would blur the zones' rates.
    "--kube-api-qps=200",
    "--kube-api-burst=200",
)


def _start(scene: Scene) -> None:
    scene.start_tainter(*_FLAGS)
    scene.await_tainter()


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
    holds = len(times()) == count and all(at >= turn * gap for turn, at in enumerate(times()))
    return Seen(f"tainted at {', '.join(f'{at:.1f}' for at in times())} s" if times() else "none tainted", holds)


@ZONES.row("zone-rate", f"3 of 6 nodes fail: tainted {_NORMAL_GAP} s apart")
def _(scene: Scene, _: None) -> Seen:
    return _paced(scene, _zone(scene, 6)[:3], count=3, gap=_NORMAL_GAP)


@ZONES.row("zone-down", f"A whole zone fails while another lives: tainted {_NORMAL_GAP} s apart")
def _(scene: Scene, _: None) -> Seen:
    scene.cluster.add_node("elsewhere")
    return _paced(scene, _zone(scene, 3), count=3, gap=_NORMAL_GAP)


@ZONES.row("large-zone", f"5 of 7 nodes fail in a large zone: tainted {_SECONDARY_GAP} s apart")
def _(scene: Scene, _: None) -> Seen:
    return _paced(scene, _zone(scene, 7)[:5], count=2, gap=_SECONDARY_GAP)


@ZONES.row("small-zone", "A fourth of 5 nodes fails in a small zone: not tainted until the others recover")
def _(scene: Scene, _: None) -> Seen:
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
def _(scene: Scene, _: None) -> Seen:
    _zone(scene, 2)
    excluded = _zone(scene, 3, first=2, labels={"node.kubernetes.io/exclude-disruption": ""})
    return _paced(scene, excluded, count=3, gap=_NORMAL_GAP)


@BLACKOUT.row("all-down", "Every node fails: `NoExecute` taints are removed, and return once a node is Ready")
def _(scene: Scene, _: None) -> Seen:
    first, second = _zone(scene, 2)
    states = []
    for node, status, is_tainted in ((first, "False", True), (second, "False", False), (second, "True", True)):
        scene.cluster.set_ready(node, status)

        def reached(is_tainted: bool = is_tainted) -> bool:
            return bool(taint_keys(scene.cluster.node(first))) == is_tainted

        scene.eventually(reached, until=scene.now() + 15)
        states.append("tainted" if taint_keys(scene.cluster.node(first)) else "untainted")
    return Seen(", then ".join(states), states == ["tainted", "untainted", "tainted"])

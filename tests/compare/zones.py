"""The tainter and many nodes: rates and brakes. Nodes report `Ready=False`, so that they fail at a known instant."""

from collections.abc import Mapping, Sequence

from kubesandbox.objects import taint_keys
from kubesandbox.processes import Service
from tests.compare.model import Group
from tests.compare.scenario import Observation, Scenario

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


def _start(scenario: Scenario) -> Service:
    tainter = scenario.start_tainter(*_FLAGS)
    scenario.await_tainter()
    return tainter


ZONES = Group("zones", _start)
ALL_DOWN = Group("blackout", _start)


def _zone(scenario: Scenario, size: int, *, first: int = 0, labels: Mapping[str, str] | None = None) -> list[str]:
    names = [f"{scenario.name}-{number}" for number in range(first, first + size)]
    for name in names:
        scenario.cluster.add_node(name, zone=scenario.name, labels=labels)
    for name in names:
        scenario.await_untainted(name)
    scenario.begin()
    return names


def _set_ready(scenario: Scenario, names: Sequence[str], status: str) -> None:
    for name in names:
        scenario.cluster.set_ready(name, status)


def _paced(scenario: Scenario, names: Sequence[str], *, count: int, gap: float) -> Observation:
    """Fail the nodes, and check that the first `count` taints come `gap` apart."""

    def times() -> list[float]:
        return sorted(at for name in names if (at := scenario.first_time(taint_keys, name, until=0)) is not None)[
            :count
        ]

    _set_ready(scenario, names, "False")
    scenario.eventually(lambda: len(times()) == count, until=count * gap + 6)
    if not (found := times()):
        return Observation("none tainted", holds=False)
    is_too_fast = any(at < turn * gap for turn, at in enumerate(found))
    is_too_slow = len(found) < count or found[-1] - found[0] > (count - 1) * gap + _DRIFT_SECONDS
    return Observation(f"tainted at {', '.join(f'{at:.1f}' for at in found)} s", not is_too_fast and not is_too_slow)


@ZONES.row("zone-rate", f"3 of 6 nodes fail: tainted {_NORMAL_GAP} s apart")
def _(scenario: Scenario, _: Service) -> Observation:
    return _paced(scenario, _zone(scenario, 6)[:3], count=3, gap=_NORMAL_GAP)


@ZONES.row("zone-down", f"A whole zone fails while another lives: tainted {_NORMAL_GAP} s apart")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.cluster.add_node("elsewhere")
    return _paced(scenario, _zone(scenario, 3), count=3, gap=_NORMAL_GAP)


@ZONES.row("large-zone", f"5 of 7 nodes fail in a large zone: tainted {_SECONDARY_GAP} s apart")
def _(scenario: Scenario, _: Service) -> Observation:
    return _paced(scenario, _zone(scenario, 7)[:5], count=2, gap=_SECONDARY_GAP)


@ZONES.row("small-zone", "A fourth of 5 nodes fails in a small zone: not tainted until the others recover")
def _(scenario: Scenario, _: Service) -> Observation:
    *others, fourth, _fifth = _zone(scenario, 5)
    _set_ready(scenario, others, "False")
    scenario.at(1)
    _set_ready(scenario, [fourth], "False")
    scenario.at(9)  # At the normal rate, all four would be tainted by now.
    _set_ready(scenario, others, "True")
    at = scenario.first_time(taint_keys, fourth, until=20)
    if at is None:
        return Observation("never tainted", holds=False)
    return Observation(f"tainted {abs(at - 9):.1f} s {'after' if at >= 9 else 'before'} they recover", at >= 9)


@ZONES.row("excluded", "3 of 5 nodes fail, all labelled `exclude-disruption`: no brake")
def _(scenario: Scenario, _: Service) -> Observation:
    _zone(scenario, 2)
    excluded = _zone(scenario, 3, first=2, labels={"node.kubernetes.io/exclude-disruption": ""})
    return _paced(scenario, excluded, count=3, gap=_NORMAL_GAP)


@ZONES.row("zone-metrics", "1 of 4 nodes fails: the zone's metrics say so under the built-in's names")
def _(scenario: Scenario, tainter: Service) -> Observation:
    expected = {"zone_size": 4, "unhealthy_nodes_in_zone": 1, "zone_health": 75, "evictions_total": 1}

    def read() -> dict[str, float]:
        return {name: tainter.metric(f"node_collector_{name}", zone=f":\0:{scenario.name}") for name in expected}

    _set_ready(scenario, _zone(scenario, 4)[:1], "False")
    scenario.at(2)
    holds = scenario.eventually(lambda: read() == expected, until=12)
    return Observation(", ".join(f"{name} {value:g}" for name, value in read().items()), holds)


@ALL_DOWN.row("all-down", "Every node fails: `NoExecute` taints are removed, and return once a node is Ready")
def _(scenario: Scenario, _: Service) -> Observation:
    first, second = _zone(scenario, 2)
    states = []
    for node, status, is_tainted in ((first, "False", True), (second, "False", False), (second, "True", True)):
        scenario.cluster.set_ready(node, status)

        def reached(is_tainted: bool = is_tainted) -> bool:
            return bool(taint_keys(scenario.cluster.node(first))) == is_tainted

        scenario.eventually(reached, until=scenario.now() + 15)
        states.append("tainted" if taint_keys(scenario.cluster.node(first)) else "untainted")
    return Observation(", then ".join(states), states == ["tainted", "untainted", "tainted"])

"""A tainter and an evictor at once: both ours, or one of ours beside the other's built-in."""

from kubesandbox.objects import UNREACHABLE, taint_keys, toleration
from tests.compare import tainting, zones
from tests.compare.model import Group
from tests.compare.scenario import OURS, Observation, Scenario, Side


def _await_taint(scenario: Scenario, node: str) -> float:
    at = scenario.first_time(taint_keys, node, until=scenario.now() + 30)
    if at is None:
        raise TimeoutError(f"{node} was never tainted")
    return at


def _pairing(name: str, who: str, side: Side) -> Group[None]:
    group: Group[None] = Group(name, lambda _: None, ours=side)

    @group.row(name, f"{who}: a dead node's pod goes 4 s after the taint; on a node that returns, it stays")
    def _(scenario: Scenario, _: None) -> Observation:
        kubelets = scenario.cluster.kubelets("anchor", "dead", heartbeat_seconds=1)
        kubelets.add("returns", zone="other")
        for node, seconds in (("dead", 4), ("returns", 6)):
            scenario.add_pod(toleration(UNREACHABLE, seconds), name=node)
        scenario.start_both(*tainting.FLAGS)
        scenario.await_tainter()
        scenario.await_evictor()
        scenario.start_clock()
        kubelets.fail("dead", "returns")
        _await_taint(scenario, "returns")
        kubelets.recover("returns")
        scenario.count_from_taint("dead")
        return scenario.evicted("dead", due=4).about("dead") & scenario.stays("returns", until=8).about("returned")

    return group


PAIRINGS = [
    _pairing("both", "Both controllers", OURS),
    _pairing("our-tainter", "Our tainter, the built-in evictor", Side(our_tainter=True, our_evictor=False)),
    _pairing("our-evictor", "The built-in tainter, our evictor", Side(our_tainter=False, our_evictor=True)),
]

OUTAGE: Group[None] = Group("outage", lambda _: None)
TAINTER_DOWN: Group[None] = Group("tainter-down", lambda _: None)

_QUICK = (*zones.NO_HEARTBEATS, "--node-eviction-rate=10")


def _lose_nodes(scenario: Scenario, *names: str) -> None:
    """Nodes whose pods tolerate 6 s turn Unknown. The clock starts at the first one's taint."""
    scenario.cluster.add_node("anchor")
    for name in names:
        scenario.add_pod(toleration(UNREACHABLE, 6), name=name)
    scenario.await_tainter()
    scenario.await_evictor()
    scenario.start_clock()
    for name in names:
        scenario.cluster.set_ready(name, "Unknown")
    scenario.shift_clock(min(_await_taint(scenario, name) for name in names))


@OUTAGE.row("backlog", "Pods fall due during an outage: one whose node reports 2 s after it stays, the other goes")
def _(scenario: Scenario, _: None) -> Observation:
    settle = ["--settle-period=7s"]
    processes = scenario.start_both(*_QUICK, our_evictor_flags=settle)
    _lose_nodes(scenario, "reports", "dead")
    scenario.at(2.5)
    for process in processes:
        process.kill()
    scenario.at(6)
    scenario.start_both(*_QUICK, our_evictor_flags=settle)
    reported = scenario.now() + 2
    scenario.at(reported)
    scenario.cluster.set_ready("reports", "True")
    gone = scenario.evicted("dead", due=reported, slack=20)
    return scenario.stays("reports", until=scenario.now() + 1).about("reported") & gone.about("dead")


@TAINTER_DOWN.row(
    "tainter-down", "The tainter's process (for the built-ins, their one process) is down while a node recovers: stays"
)
def _(scenario: Scenario, _: None) -> Observation:
    tainter, _evictor = scenario.start_both(*_QUICK)
    _lose_nodes(scenario, scenario.name)
    scenario.at(1)
    tainter.kill()
    scenario.cluster.set_ready(scenario.name, "True")
    return scenario.stays(until=9)

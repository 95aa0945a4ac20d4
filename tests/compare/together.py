"""A tainter and an evictor at once: both ours, or one of ours beside the other's built-in."""

from kubesandbox.objects import UNREACHABLE, taint_keys, toleration
from tests.compare import tainting, zones
from tests.compare.model import Act
from tests.compare.scene import OURS, Scene, Seen, Side


def _await_taint(scene: Scene, node: str) -> float:
    at = scene.first_time(taint_keys, node, until=scene.now() + 30)
    if at is None:
        raise TimeoutError(f"{node} was never tainted")
    return at


def _pairing(name: str, who: str, side: Side) -> Act[None]:
    act: Act[None] = Act(name, lambda _: None, ours=side)

    @act.row(name, f"{who}: a dead node's pod goes 4 s after the taint; on a node that returns, it stays")
    def _(scene: Scene, _: None) -> Seen:
        kubelets = scene.cluster.kubelets("anchor", "dead", heartbeat_seconds=1)
        kubelets.add("returns", zone="other")
        for node, seconds in (("dead", 4), ("returns", 6)):
            scene.add_pod(toleration(UNREACHABLE, seconds), name=node)
        scene.start_both(*tainting.FLAGS)
        scene.await_tainter()
        scene.await_evictor()
        scene.start_clock()
        kubelets.fail("dead", "returns")
        _await_taint(scene, "returns")
        kubelets.recover("returns")
        scene.count_from_taint("dead")
        return scene.evicted("dead", due=4).about("dead") & scene.stays("returns", until=8).about("returned")

    return act


PAIRINGS = [
    _pairing("both", "Both controllers", OURS),
    _pairing("our-tainter", "Our tainter, the built-in evictor", Side(our_tainter=True, our_evictor=False)),
    _pairing("our-evictor", "The built-in tainter, our evictor", Side(our_tainter=False, our_evictor=True)),
]

OUTAGE: Act[None] = Act("outage", lambda _: None)
TAINTER_DOWN: Act[None] = Act("tainter-down", lambda _: None)

_QUICK = (*zones.NO_HEARTBEATS, "--node-eviction-rate=10")


def _lose_nodes(scene: Scene, *names: str) -> None:
    """Nodes whose pods tolerate 6 s turn Unknown. The clock starts at the first one's taint."""
    scene.cluster.add_node("anchor")
    for name in names:
        scene.add_pod(toleration(UNREACHABLE, 6), name=name)
    scene.await_tainter()
    scene.await_evictor()
    scene.start_clock()
    for name in names:
        scene.cluster.set_ready(name, "Unknown")
    scene.shift_clock(min(_await_taint(scene, name) for name in names))


@OUTAGE.row("backlog", "Pods fall due during an outage: one whose node reports 2 s after it stays, the other goes")
def _(scene: Scene, _: None) -> Seen:
    settle = ["--settle-period=7s"]
    processes = scene.start_both(*_QUICK, our_evictor_flags=settle)
    _lose_nodes(scene, "reports", "dead")
    scene.at(2.5)
    for process in processes:
        process.kill()
    scene.at(6)
    scene.start_both(*_QUICK, our_evictor_flags=settle)
    reported = scene.now() + 2
    scene.at(reported)
    scene.cluster.set_ready("reports", "True")
    gone = scene.evicted("dead", due=reported, slack=20)
    return scene.stays("reports", until=scene.now() + 1).about("reported") & gone.about("dead")


@TAINTER_DOWN.row(
    "tainter-down", "The tainter's process (for the built-ins, their one process) is down while a node recovers: stays"
)
def _(scene: Scene, _: None) -> Seen:
    tainter, _evictor = scene.start_both(*_QUICK)
    _lose_nodes(scene, scene.name)
    scene.at(1)
    tainter.kill()
    scene.cluster.set_ready(scene.name, "True")
    return scene.stays(until=9)

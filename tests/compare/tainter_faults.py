"""The tainter when it is killed or cut off."""

from kubesandbox.objects import taint_keys
from tests.compare import tainting, zones
from tests.compare.model import Act
from tests.compare.scene import Scene, Seen

RESTART: Act[None] = Act("tainter-restart", lambda _: None)
STALL: Act[None] = Act("tainter-stall", lambda _: None)


@RESTART.row("tainter-restart", "The tainter restarts while a node is dead: its taints are untouched")
def _(scene: Scene, _: None) -> Seen:
    scene.cluster.add_node("anchor")
    scene.cluster.add_node(scene.name, ready="Unknown")
    tainter = scene.start_tainter(*zones.NO_HEARTBEATS)
    if scene.first_time(taint_keys, until=scene.now() + 30) is None:
        raise TimeoutError("the dead node was never tainted")
    scene.await_tainter()
    tainter.kill()
    before = scene.cluster.node(scene.name)["spec"]["taints"]
    scene.start_clock()
    scene.start_tainter(*zones.NO_HEARTBEATS)
    scene.await_tainter()
    scene.at(scene.now() + 2)
    versions = [node for _, node in scene.node_versions() if node["spec"].get("taints") != before]
    steps = ["re-added" if taint_keys(node) else "stripped" for node in versions]
    return Seen(", then ".join(steps) or "untouched", not steps)


@STALL.row("tainter-stall", "The tainter's link stalls for 10 s: no live node is marked, a dead one is")
def _(scene: Scene, _: None) -> Seen:
    live = [f"live-{number}" for number in range(10)]
    kubelets = scene.cluster.kubelets(*live, "dead", heartbeat_seconds=1)
    link = scene.cluster.proxy()
    scene.start_tainter(*tainting.FLAGS, proxy=link)
    scene.await_tainter()
    scene.begin()
    link.stall()
    kubelets.fail("dead")
    scene.at(10)
    link.resume()
    noticed = scene.first_time(tainting.is_unknown, "dead", until=40)
    scene.at(13)
    marked = [name for name in live if scene.first_time(tainting.is_unknown, name, until=0) is not None]
    dead = Seen("dead one missed" if noticed is None else f"dead one at {noticed:.1f} s", noticed is not None)
    return Seen(f"{len(marked)} of {len(live)} live nodes marked", not marked) & dead

"""The tainter when it is killed or cut off."""

from kubesandbox.objects import taint_keys
from tests.compare import tainting, zones
from tests.compare.model import Group
from tests.compare.scenario import Observation, Scenario

RESTART: Group[None] = Group("tainter-restart", lambda _: None)
STALL: Group[None] = Group("tainter-stall", lambda _: None)


@RESTART.row("tainter-restart", "The tainter restarts while a node is dead: its taints are untouched")
def _(scenario: Scenario, _: None) -> Observation:
    scenario.cluster.add_node("anchor")
    scenario.cluster.add_node(scenario.name, ready="Unknown")
    tainter = scenario.start_tainter(*zones.NO_HEARTBEATS)
    if scenario.first_time(taint_keys, until=scenario.now() + 30) is None:
        raise TimeoutError("the dead node was never tainted")
    scenario.await_tainter()
    tainter.kill()
    before = scenario.cluster.node(scenario.name)["spec"]["taints"]
    scenario.start_clock()
    scenario.start_tainter(*zones.NO_HEARTBEATS)
    scenario.await_tainter()
    scenario.at(scenario.now() + 2)
    versions = [node for _, node in scenario.node_versions() if node["spec"].get("taints") != before]
    steps = ["re-added" if taint_keys(node) else "stripped" for node in versions]
    return Observation(", then ".join(steps) or "untouched", not steps)


@STALL.row("tainter-stall", "The tainter's link stalls for 10 s: no live node is marked, a dead one is")
def _(scenario: Scenario, _: None) -> Observation:
    live = [f"live-{number}" for number in range(10)]
    kubelets = scenario.cluster.kubelets(*live, "dead", heartbeat_seconds=1)
    link = scenario.cluster.proxy()
    scenario.start_tainter(*tainting.FLAGS, proxy=link)
    scenario.await_tainter()
    scenario.begin()
    link.stall()
    kubelets.fail("dead")
    scenario.at(10)
    link.resume()
    noticed = scenario.first_time(tainting.is_unknown, "dead", until=40)
    scenario.at(13)
    marked = [name for name in live if scenario.first_time(tainting.is_unknown, name, until=0) is not None]
    dead = Observation("dead one missed" if noticed is None else f"dead one at {noticed:.1f} s", noticed is not None)
    return Observation(f"{len(marked)} of {len(live)} live nodes marked", not marked) & dead

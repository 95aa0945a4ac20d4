"""The evictor when it is killed, when its watches stall, and when many nodes are tainted by mistake."""

import time

from kubesandbox import objects
from kubesandbox.objects import toleration
from kubesandbox.processes import Service
from tests.compare import evicting
from tests.compare.model import Group
from tests.compare.scenario import TAINT, Observation, Scenario


def _restart(scenario: Scenario) -> Scenario:
    evictor = scenario.start_evictor()
    scenario.await_evictor()
    scenario.add_pod(toleration(TAINT, 16), name="kept")
    scenario.add_pod(toleration(TAINT, 11), name="renewed")
    scenario.begin()
    scenario.cluster.kubectl("taint", "node", "kept", f"{TAINT}:NoExecute")
    scenario.count_from_taint("kept")
    scenario.cluster.taint("renewed", TAINT, time_added=time.time())
    scenario.at(8)
    evictor.kill()
    scenario.cluster.untaint("renewed", TAINT)
    scenario.cluster.taint("renewed", TAINT, time_added=time.time())
    scenario.start_evictor()
    return scenario


RESTART = Group("evictor-restart", _restart)


@RESTART.row("restart", "Tolerated for 16 s, `kubectl taint`, evictor killed at 8 s and restarted: evicted at 16 s")
def _(_: Scenario, shared: Scenario) -> Observation:
    return shared.evicted("kept", due=16, slack=8, patience=15)


@RESTART.row("earlier-taint", "Tolerated for 11 s, tainted anew at 8 s while the evictor is down: not before 19 s")
def _(_: Scenario, shared: Scenario) -> Observation:
    return shared.evicted("renewed", due=19, slack=20)


def _failover(scenario: Scenario) -> Scenario:
    election = [
        "--leader-elect=true",
        "--leader-elect-lease-duration=6s",
        "--leader-elect-renew-deadline=5s",
        "--leader-elect-retry-period=500ms",
    ]
    leader = scenario.start_evictor(*election, user="leader")
    scenario.await_evictor()
    scenario.start_evictor(*election, user="standby")
    scenario.add_pod(toleration(TAINT, 16))
    scenario.begin()
    scenario.taint()
    scenario.at(6)
    leader.kill()
    return scenario


FAILOVER = Group("evictor-failover", _failover)


@FAILOVER.row("failover", "Tolerated for 16 s, leader killed at 6 s, 6 s Lease: evicted at 16 s")
def _(_: Scenario, shared: Scenario) -> Observation:
    return shared.evicted(due=16, slack=8, patience=20)


def _stall(scenario: Scenario) -> Scenario:
    link = scenario.cluster.proxy()
    scenario.start_evictor(proxy=link)
    scenario.await_evictor()
    scenario.add_pod(toleration(TAINT, 6), name="db-0", node="dying")
    scenario.add_pod(toleration(TAINT, 6), name="bystander", node="dying")
    scenario.add_pod(toleration(TAINT, 6), name="cured")
    scenario.begin()
    for node in ("dying", "cured"):
        scenario.cluster.taint(node, TAINT)
    scenario.at(2)
    link.stall_watches()
    scenario.cluster.untaint("cured", TAINT)
    scenario.cluster.api.delete("pods", "db-0", gracePeriodSeconds=0)
    scenario.add_pod(name="db-0", node="healthy")
    scenario.at(10)
    link.resume()
    return scenario


STALL = Group("stalled-watch", _stall)


@STALL.row("recreated", "Watches stall while `db-0` is recreated on a healthy node: untouched")
def _(_: Scenario, shared: Scenario) -> Observation:
    return shared.stays("db-0", until=12)


@STALL.row("untainted-unseen", "Watches stall while the taint is removed: stays")
def _(_: Scenario, shared: Scenario) -> Observation:
    return shared.stays("cured", until=12)


@STALL.row("due-unseen", "Watches stall from 2 s to 10 s, and a pod falls due at 6 s: evicted")
def _(_: Scenario, shared: Scenario) -> Observation:
    return shared.evicted("bystander", due=6, slack=12)


_NODES, _PODS_EACH = 20, 15
# Two nodes go at full speed. The others share 10 evictions a second, and may start with a second's worth.
_UNPACED, _RATE = 2 * _PODS_EACH + 10, 10
# Ours reuses a read of a node for a second, and a delete that it allowed then takes time to arrive.
_IN_FLIGHT_SECONDS = 2.5


MISTAKE = Group("mass-taint", evicting.start)


@MISTAKE.row("mistake", "20 nodes with 300 pods tainted, undone at 5 s: paced, and stops at the undo")
def _(scenario: Scenario, _: Service) -> Observation:
    nodes = [f"node-{number}" for number in range(_NODES)]
    for node in nodes:
        scenario.cluster.add_node(node)
        for number in range(_PODS_EACH):
            scenario.cluster.create(objects.pod(f"{node}-{number}", node, ready=None))
    scenario.begin()
    for node in nodes:
        scenario.cluster.taint(node, TAINT)
    scenario.at(5)
    for node in nodes:
        scenario.cluster.untaint(node, TAINT)
    undone = scenario.now()

    def has_gone_quiet() -> bool:
        # Reads count too: the built-in reads every pod, then marks every pod, and only then deletes most of them.
        last_request = max(scenario.when(each) for each in scenario.cluster.audit(resource="pods") if each.name)
        return scenario.now() > max(undone, last_request) + _IN_FLIGHT_SECONDS + 1

    scenario.eventually(has_gone_quiet, until=120)
    times = [scenario.when(each) for each in scenario.controller_writes("pods", verb="delete") if each.name != "canary"]
    count, last = len(times), max(times, default=0)
    is_paced = 0 < count <= _UNPACED + _RATE * last
    return Observation(f"{count} evicted, the last at {last:.1f} s", is_paced and last < undone + _IN_FLIGHT_SECONDS)

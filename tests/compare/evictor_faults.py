"""The evictor when it is killed, blinded, or handed a mistake."""

import time

from kubesandbox import objects
from kubesandbox.objects import toleration
from kubesandbox.processes import Service
from tests.compare import evicting
from tests.compare.model import Act
from tests.compare.scene import TAINT, Scene, Seen


def _restart(scene: Scene) -> Scene:
    evictor = scene.start_evictor()
    scene.await_evictor()
    scene.add_pod(toleration(TAINT, 16), name="kept")
    scene.add_pod(toleration(TAINT, 11), name="renewed")
    scene.begin()
    scene.cluster.kubectl("taint", "node", "kept", f"{TAINT}:NoExecute")
    scene.count_from_taint("kept")
    scene.cluster.taint("renewed", TAINT, time_added=time.time())
    scene.at(8)
    evictor.kill()
    scene.cluster.untaint("renewed", TAINT)
    scene.cluster.taint("renewed", TAINT, time_added=time.time())
    scene.start_evictor()
    return scene


RESTART = Act("evictor-restart", _restart)


@RESTART.row("restart", "Tolerated for 16 s, `kubectl taint`, evictor killed at 8 s and restarted: evicted at 16 s")
def _(_: Scene, story: Scene) -> Seen:
    return story.evicted("kept", due=16, slack=8, patience=15)


@RESTART.row("earlier-taint", "Tolerated for 11 s, tainted anew at 8 s while the evictor is down: not before 19 s")
def _(_: Scene, story: Scene) -> Seen:
    return story.evicted("renewed", due=19, slack=20)


def _failover(scene: Scene) -> Scene:
    election = [
        "--leader-elect=true",
        "--leader-elect-lease-duration=6s",
        "--leader-elect-renew-deadline=5s",
        "--leader-elect-retry-period=500ms",
    ]
    leader = scene.start_evictor(*election, user="leader")
    scene.await_evictor()
    scene.start_evictor(*election, user="standby")
    scene.add_pod(toleration(TAINT, 16))
    scene.begin()
    scene.taint()
    scene.at(6)
    leader.kill()
    return scene


FAILOVER = Act("evictor-failover", _failover)


@FAILOVER.row("failover", "Tolerated for 16 s, leader killed at 6 s, 6 s Lease: evicted at 16 s")
def _(_: Scene, story: Scene) -> Seen:
    return story.evicted(due=16, slack=8, patience=20)


def _stall(scene: Scene) -> Scene:
    link = scene.cluster.proxy()
    scene.start_evictor(proxy=link)
    scene.await_evictor()
    scene.add_pod(toleration(TAINT, 6), name="db-0", node="dying")
    scene.add_pod(toleration(TAINT, 6), name="bystander", node="dying")
    scene.add_pod(toleration(TAINT, 6), name="cured")
    scene.begin()
    for node in ("dying", "cured"):
        scene.cluster.taint(node, TAINT)
    scene.at(2)
    link.stall_watches()
    scene.cluster.untaint("cured", TAINT)
    scene.cluster.api.delete("pods", "db-0", gracePeriodSeconds=0)
    scene.add_pod(name="db-0", node="healthy")
    scene.at(10)
    link.resume()
    return scene


STALL = Act("stalled-watch", _stall)


@STALL.row("recreated", "Watches stall while `db-0` is recreated on a healthy node: untouched")
def _(_: Scene, story: Scene) -> Seen:
    return story.stays("db-0", until=12)


@STALL.row("untainted-unseen", "Watches stall while the taint is removed: stays")
def _(_: Scene, story: Scene) -> Seen:
    return story.stays("cured", until=12)


@STALL.row("due-unseen", "Watches stall from 2 s to 10 s, and a pod falls due at 6 s: evicted")
def _(_: Scene, story: Scene) -> Seen:
    return story.evicted("bystander", due=6, slack=12)


_NODES, _PODS_EACH = 20, 15
# Two nodes go at full speed. The others share 10 evictions a second, and may start with a second's worth.
_UNPACED, _RATE = 2 * _PODS_EACH + 10, 10
# A read of a node serves its pods for a second, and a delete is then still on its way.
_IN_FLIGHT_SECONDS = 2.5


MISTAKE = Act("mass-taint", evicting.start)


@MISTAKE.row("mistake", "20 nodes with 300 pods tainted, undone at 5 s: paced, and stops at the undo")
def _(scene: Scene, _: Service) -> Seen:
    nodes = [f"node-{number}" for number in range(_NODES)]
    for node in nodes:
        scene.cluster.add_node(node)
        for number in range(_PODS_EACH):
            scene.cluster.create(objects.pod(f"{node}-{number}", node, ready=None))
    scene.begin()
    for node in nodes:
        scene.cluster.taint(node, TAINT)
    scene.at(5)
    for node in nodes:
        scene.cluster.untaint(node, TAINT)
    undone = scene.now()

    def has_gone_quiet() -> bool:
        # Reads count too: the built-in reads every pod, then marks every pod, and only then deletes most of them.
        last_request = max(scene.when(each) for each in scene.cluster.audit(resource="pods") if each.name)
        return scene.now() > max(undone, last_request) + _IN_FLIGHT_SECONDS + 1

    scene.eventually(has_gone_quiet, until=120)
    times = [scene.when(each) for each in scene.controller_writes("pods", verb="delete") if each.name != "canary"]
    count, last = len(times), max(times, default=0)
    is_paced = 0 < count <= _UNPACED + _RATE * last
    return Seen(f"{count} evicted, the last at {last:.1f} s", is_paced and last < undone + _IN_FLIGHT_SECONDS)

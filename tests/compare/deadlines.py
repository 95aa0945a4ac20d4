"""The evictor, undisturbed, when things change during a countdown."""

import time

from kubesandbox import objects
from kubesandbox.objects import NOT_READY, UNREACHABLE, toleration
from kubesandbox.processes import Service
from tests.compare.evicting import OTHER, add_tainted_pod, start
from tests.compare.model import Act
from tests.compare.scene import TAINT, Scene, Seen

DEADLINES = Act("deadlines", start)


@DEADLINES.row("cancelled", "Tolerated for 7 s, taint removed at 3 s: stays, with a `Cancelling deletion` event")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene, toleration(TAINT, 7))
    scene.at(3)
    scene.cluster.untaint(scene.name, TAINT)
    message = f"Cancelling deletion of Pod default/{scene.name}"
    return scene.stays(until=11) & scene.event("TaintManagerEviction", message, until=15)


@DEADLINES.row("tainted-again", "Tolerated for 6 s, taint removed at 2 s and back at 4 s: evicted at 10 s")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene, toleration(TAINT, 6))
    scene.at(2)
    scene.cluster.untaint(scene.name, TAINT)
    scene.at(4)
    scene.taint()
    return scene.evicted(due=10)


def _edit_toleration(scene: Scene, seconds: int | None) -> None:
    add_tainted_pod(scene, toleration(TAINT, 7))
    scene.at(2)
    edit = [{"op": "replace", "path": "/spec/tolerations/0", "value": toleration(TAINT, seconds)}]
    scene.cluster.api.patch("pods", scene.name, edit, kind="json")


@DEADLINES.row("made-permanent", "A 7 s toleration loses its limit mid-countdown: stays")
def _(scene: Scene, _: Service) -> Seen:
    _edit_toleration(scene, None)
    return scene.stays(until=11)


@DEADLINES.row("lengthened", "A 7 s toleration is edited to 10 s mid-countdown: evicted at 10 s")
def _(scene: Scene, _: Service) -> Seen:
    _edit_toleration(scene, 10)
    return scene.evicted(due=10)


@DEADLINES.row("shortened", "A 7 s toleration is edited to 4 s mid-countdown: evicted at 4 s")
def _(scene: Scene, _: Service) -> Seen:
    _edit_toleration(scene, 4)
    return scene.evicted(due=4, slack=3, patience=4)


@DEADLINES.row("second-taint", "Taint `a` (60 s), then `b` (3 s) at 2 s: evicted at 5 s")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene, toleration(TAINT, 60), toleration(OTHER, 3))
    scene.at(2)
    scene.taint(OTHER)
    return scene.evicted(due=5, patience=3)


@DEADLINES.row("second-taint-gone", "Taints `a` (60 s) and `b` (6 s), `b` removed at 2 s: stays")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(toleration(TAINT, 60), toleration(OTHER, 6))
    scene.begin()
    scene.cluster.edit_taints(scene.name, lambda _: [objects.taint(TAINT), objects.taint(OTHER)])
    scene.at(2)
    scene.cluster.untaint(scene.name, OTHER)
    return scene.stays(until=11)


@DEADLINES.row("bound-late", "Tolerated for 4 s, bound 4 s after the taint: evicted at 8 s")
def _(scene: Scene, _: Service) -> Seen:
    scene.cluster.add_node(scene.name)
    scene.pods[scene.name] = scene.cluster.add_pod(scene.name, tolerations=[toleration(TAINT, 4)], ready=None)
    scene.begin()
    scene.taint()
    scene.at(4)
    scene.bind(scene.pods[scene.name])
    return scene.evicted(due=8)


def _false_time_added(name: str, rule: str, offset: float) -> None:
    @DEADLINES.row(name, rule)
    def _(scene: Scene, _: Service) -> Seen:
        scene.add_pod(toleration(TAINT, 5))
        scene.at(3)  # An older pod, so that its own age cannot be what saves it.
        scene.start_clock()
        scene.taint(time_added=time.time() + offset)
        return scene.evicted(due=5)


_false_time_added("time-added-past", "Tolerated for 5 s, `timeAdded` an hour ago: evicted at 5 s", -3600)
_false_time_added("time-added-future", "Tolerated for 5 s, `timeAdded` an hour ahead: evicted at 5 s", 3600)


def _become(scene: Scene, key: str) -> None:
    """Move the node to this health taint as the built-in tainter does: add first, remove second."""
    scene.cluster.set_ready(scene.name, "False" if key == NOT_READY else "Unknown")
    scene.taint(key, time_added=time.time())
    scene.cluster.untaint(scene.name, UNREACHABLE if key == NOT_READY else NOT_READY)


@DEADLINES.row("flapping", "Both health taints tolerated for 7 s, swapped every 2 s: evicted at 7 s")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(toleration(UNREACHABLE, 7), toleration(NOT_READY, 7))
    scene.begin()
    for turn in range(6):
        _become(scene, NOT_READY if turn % 2 else UNREACHABLE)
        if scene.deletion(until=2 * turn + 2):
            break
    return scene.evicted(due=7)


@DEADLINES.row("rebooting", "`unreachable` (20 s) for 7 s, then `not-ready` (6 s) for 2 s, then Ready: stays")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(toleration(UNREACHABLE, 20), toleration(NOT_READY, 6))
    scene.begin()
    _become(scene, UNREACHABLE)
    scene.at(7)
    _become(scene, NOT_READY)
    scene.at(9)
    scene.cluster.set_ready(scene.name, "True")
    scene.cluster.untaint(scene.name, NOT_READY)
    return scene.stays(until=14)


@DEADLINES.row("node-deleted", "Tolerated for 6 s, Node deleted at 2 s: left to the pod collector")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene, toleration(TAINT, 6))
    scene.at(2)
    scene.cluster.api.delete("nodes", scene.name)
    return scene.stays(until=11)


@DEADLINES.row("new-value", "Tolerated for 6 s, the taint's value changes at 3 s: evicted at 9 s")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene, toleration(TAINT, 6), value="first")
    scene.at(3)
    scene.taint(TAINT, "second")
    return scene.evicted(due=9)


@DEADLINES.row("untolerated-later", "Tolerated for 60 s, an untolerated taint joins at 2 s: evicted at 2 s")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene, toleration(TAINT, 60))
    scene.at(2)
    scene.taint(OTHER)
    return scene.evicted(due=2)

"""The evictor, undisturbed, when things change during a countdown."""

import time

from kubesandbox import objects
from kubesandbox.objects import NOT_READY, UNREACHABLE, toleration
from kubesandbox.processes import Service
from tests.compare.evicting import OTHER, add_tainted_pod, start
from tests.compare.model import Group
from tests.compare.scenario import TAINT, Observation, Scenario

DEADLINES = Group("deadlines", start)


@DEADLINES.row("cancelled", "Tolerated for 7 s, taint removed at 3 s: stays, with a `Cancelling deletion` event")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, toleration(TAINT, 7))
    scenario.at(3)
    scenario.cluster.untaint(scenario.name, TAINT)
    message = f"Cancelling deletion of Pod default/{scenario.name}"
    return scenario.stays(until=11) & scenario.event("TaintManagerEviction", message, until=15)


@DEADLINES.row("tainted-again", "Tolerated for 6 s, taint removed at 2 s and back at 4 s: evicted at 10 s")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, toleration(TAINT, 6))
    scenario.at(2)
    scenario.cluster.untaint(scenario.name, TAINT)
    scenario.at(4)
    scenario.taint()
    return scenario.evicted(due=10)


def _edit_toleration(scenario: Scenario, seconds: int | None) -> None:
    add_tainted_pod(scenario, toleration(TAINT, 7))
    scenario.at(2)
    edit = [{"op": "replace", "path": "/spec/tolerations/0", "value": toleration(TAINT, seconds)}]
    scenario.cluster.api.patch("pods", scenario.name, edit, kind="json")


@DEADLINES.row("made-permanent", "A 7 s toleration loses its limit mid-countdown: stays")
def _(scenario: Scenario, _: Service) -> Observation:
    _edit_toleration(scenario, None)
    return scenario.stays(until=11)


@DEADLINES.row("lengthened", "A 7 s toleration is edited to 10 s mid-countdown: evicted at 10 s")
def _(scenario: Scenario, _: Service) -> Observation:
    _edit_toleration(scenario, 10)
    return scenario.evicted(due=10)


@DEADLINES.row("shortened", "A 7 s toleration is edited to 4 s mid-countdown: evicted at 4 s")
def _(scenario: Scenario, _: Service) -> Observation:
    _edit_toleration(scenario, 4)
    return scenario.evicted(due=4, slack=3, patience=4)


@DEADLINES.row("second-taint", "Taint `a` (60 s), then `b` (3 s) at 2 s: evicted at 5 s")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, toleration(TAINT, 60), toleration(OTHER, 3))
    scenario.at(2)
    scenario.taint(OTHER)
    return scenario.evicted(due=5, patience=3)


@DEADLINES.row("second-taint-gone", "Taints `a` (60 s) and `b` (6 s), `b` removed at 2 s: stays")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod(toleration(TAINT, 60), toleration(OTHER, 6))
    scenario.begin()
    scenario.cluster.edit_taints(scenario.name, lambda _: [objects.taint(TAINT), objects.taint(OTHER)])
    scenario.at(2)
    scenario.cluster.untaint(scenario.name, OTHER)
    return scenario.stays(until=11)


@DEADLINES.row("bound-late", "Tolerated for 4 s, bound 4 s after the taint: evicted at 8 s")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.cluster.add_node(scenario.name)
    scenario.pods[scenario.name] = scenario.cluster.add_pod(
        scenario.name, tolerations=[toleration(TAINT, 4)], ready=None
    )
    scenario.begin()
    scenario.taint()
    scenario.at(4)
    scenario.bind(scenario.pods[scenario.name])
    return scenario.evicted(due=8)


def _false_time_added(name: str, rule: str, offset: float) -> None:
    @DEADLINES.row(name, rule)
    def _(scenario: Scenario, _: Service) -> Observation:
        scenario.add_pod(toleration(TAINT, 5))
        scenario.at(3)  # An older pod, so that its own age cannot be what saves it.
        scenario.start_clock()
        scenario.taint(time_added=time.time() + offset)
        return scenario.evicted(due=5)


_false_time_added("time-added-past", "Tolerated for 5 s, `timeAdded` an hour ago: evicted at 5 s", -3600)
_false_time_added("time-added-future", "Tolerated for 5 s, `timeAdded` an hour ahead: evicted at 5 s", 3600)


def _become(scenario: Scenario, key: str) -> None:
    """Move the node to this health taint as the built-in tainter does: add first, remove second."""
    scenario.cluster.set_ready(scenario.name, "False" if key == NOT_READY else "Unknown")
    scenario.taint(key, time_added=time.time())
    scenario.cluster.untaint(scenario.name, UNREACHABLE if key == NOT_READY else NOT_READY)


@DEADLINES.row("flapping", "Both health taints tolerated for 7 s, swapped every 2 s: evicted at 7 s")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod(toleration(UNREACHABLE, 7), toleration(NOT_READY, 7))
    scenario.begin()
    for turn in range(6):
        _become(scenario, NOT_READY if turn % 2 else UNREACHABLE)
        if scenario.deletion(until=2 * turn + 2):
            break
    return scenario.evicted(due=7)


@DEADLINES.row("rebooting", "`unreachable` (20 s) for 7 s, then `not-ready` (6 s) for 2 s, then Ready: stays")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod(toleration(UNREACHABLE, 20), toleration(NOT_READY, 6))
    scenario.begin()
    _become(scenario, UNREACHABLE)
    scenario.at(7)
    _become(scenario, NOT_READY)
    scenario.at(9)
    scenario.cluster.set_ready(scenario.name, "True")
    scenario.cluster.untaint(scenario.name, NOT_READY)
    return scenario.stays(until=14)


@DEADLINES.row("node-deleted", "Tolerated for 6 s, Node deleted at 2 s: left to the pod collector")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, toleration(TAINT, 6))
    scenario.at(2)
    scenario.cluster.api.delete("nodes", scenario.name)
    return scenario.stays(until=11)


@DEADLINES.row("new-value", "Tolerated for 6 s, the taint's value changes at 3 s: evicted at 9 s")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, toleration(TAINT, 6), value="first")
    scenario.at(3)
    scenario.taint(TAINT, "second")
    return scenario.evicted(due=9)


@DEADLINES.row("untolerated-later", "Tolerated for 60 s, an untolerated taint joins at 2 s: evicted at 2 s")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, toleration(TAINT, 60))
    scenario.at(2)
    scenario.taint(OTHER)
    return scenario.evicted(due=2)

"""The evictor, undisturbed: matching, deadlines, cancelling, and how it deletes."""

import time

from kubesandbox import objects
from kubesandbox.api import ApiError, Json
from kubesandbox.compare.model import Act
from kubesandbox.compare.scene import TAINT, Scene, Seen
from kubesandbox.objects import NOT_READY, UNREACHABLE, toleration
from kubesandbox.waiting import wait_for

OTHER = "example.com/other"


def _start(scene: Scene) -> None:
    scene.start_evictor()
    scene.await_evictor()


MATCHING = Act("matching", _start)
DEADLINES = Act("deadlines", _start)


def _tainted(scene: Scene, *tolerations: Json, value: str = "") -> None:
    scene.add_pod(*tolerations)
    scene.begin()
    scene.taint(TAINT, value)


def _case(name: str, rule: str, *tolerations: Json, due: int | None, differs: bool = False) -> None:
    @MATCHING.row(name, rule, differs=differs)
    def _(scene: Scene, _: None) -> Seen:
        _tainted(scene, *tolerations, value="yes")
        return scene.stays(until=8) if due is None else scene.evicted(due=due)


_case("untolerated", "No toleration: evicted at once", due=0)
_case("timed", "Tolerated for 3 s: evicted at 3 s", toleration(TAINT, 3), due=3)
_case("permanent", "Tolerated with no limit: stays", toleration(TAINT), due=None)
_case("negative", "Tolerated for -1 s: evicted at once", toleration(TAINT, -1), due=0)
_case("equal-value", "`Equal` with the taint's value: stays", toleration(TAINT, value="yes"), due=None)
_case("other-value", "`Equal` with another value: evicted at once", toleration(TAINT, value="no"), due=0)
_case("other-effect", "Tolerates `NoSchedule` only: evicted at once", toleration(TAINT, effect="NoSchedule"), due=0)
_case("wildcard", "`Exists` with no key or effect: stays", {"operator": "Exists"}, due=None)
_case("first-match", "Matches of 3 s, then no limit: the first decides", toleration(TAINT, 3), toleration(TAINT), due=3)
_case("first-longer", "Matches of 60 s, then 1 s: stays", toleration(TAINT, 60), toleration(TAINT, 1), due=None)
_case("overflow", "`tolerationSeconds: 18446744074`: stays", toleration(TAINT, 18446744074), due=None, differs=True)


@MATCHING.row("no-schedule", "A `NoSchedule` taint evicts nothing")
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod()
    scene.begin()
    scene.taint(effect="NoSchedule")
    return scene.stays(until=8)


@MATCHING.row("two-taints", "Two taints, tolerated for 60 s and 3 s: evicted at 3 s")
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod(toleration(TAINT, 60), toleration(OTHER, 3))
    scene.begin()
    scene.cluster.edit_taints(scene.name, lambda _: [objects.taint(TAINT), objects.taint(OTHER)])
    return scene.evicted(due=3)


@MATCHING.row("marked", "`DisruptionTarget` is set before the delete, which leaves the pod its own 17 s of grace")
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod(grace_seconds=17)
    scene.begin()
    scene.taint()
    if not (deletion := scene.deletion(until=10)) or not deletion.response:
        return Seen("not evicted", holds=False)
    mark = objects.condition_of(deletion.response, "DisruptionTarget") or {}
    grace = deletion.response["metadata"].get("deletionGracePeriodSeconds")
    expected = ("True", "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", 17)
    found = (mark.get("status"), mark.get("reason"), mark.get("message"), grace)
    return Seen(f"{mark.get('reason')}, grace {grace} s", found == expected)


@MATCHING.row("eviction-event", "An eviction is announced as `Marking for deletion Pod`")
def _(scene: Scene, _: None) -> Seen:
    _tainted(scene)
    return scene.event("TaintManagerEviction", f"Marking for deletion Pod default/{scene.name}", until=12)


@MATCHING.row("budget", "A disruption budget does not stop an eviction")
def _(scene: Scene, _: None) -> Seen:
    labels = {"app": scene.name}
    budget = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    scene.cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": scene.name}, "spec": budget}
    )
    scene.add_pod(labels=labels)
    scene.begin()
    scene.taint()
    return scene.evicted(due=0)


@MATCHING.row("terminating", "A pod that is already terminating is left alone", differs=True)
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod()
    scene.cluster.api.delete("pods", scene.name)
    scene.begin()
    scene.taint()
    return scene.stays(until=8)


@MATCHING.row("ready-node", "A health taint on a node that is Ready evicts nothing", differs=True)
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod(toleration(UNREACHABLE, 2))
    scene.begin()
    scene.taint(UNREACHABLE)
    return scene.stays(until=8)


@MATCHING.row("refused", "Admission refuses the delete for 5 s: retried until done", differs=True)
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod()
    _refuse_deletion(scene)
    scene.begin()
    scene.taint()
    scene.at(5)
    scene.cluster.api.delete("validatingadmissionpolicybindings", scene.name)
    return scene.evicted(due=5, slack=20)


def _refuse_deletion(scene: Scene) -> None:
    api = scene.cluster.api
    deletes = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}
    specs: dict[str, Json] = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [deletes]},
            "validations": [{"expression": f"oldObject.metadata.name != '{scene.name}'"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": scene.name, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        version = api.resource(kind).api_version
        api.create({"apiVersion": version, "kind": kind, "metadata": {"name": scene.name}, "spec": spec})

    def is_refused() -> bool:
        try:
            api.delete("pods", scene.name, dryRun=["All"])
        except ApiError:
            return True
        return False

    wait_for(is_refused, "the admission policy to take effect", interval=0.25)


@DEADLINES.row("cancelled", "Tolerated for 7 s, taint removed at 3 s: stays, with a `Cancelling deletion` event")
def _(scene: Scene, _: None) -> Seen:
    _tainted(scene, toleration(TAINT, 7))
    scene.at(3)
    scene.cluster.untaint(scene.name, TAINT)
    message = f"Cancelling deletion of Pod default/{scene.name}"
    return scene.stays(until=11) & scene.event("TaintManagerEviction", message, until=15)


@DEADLINES.row("tainted-again", "Tolerated for 6 s, taint removed at 2 s and back at 4 s: evicted at 10 s")
def _(scene: Scene, _: None) -> Seen:
    _tainted(scene, toleration(TAINT, 6))
    scene.at(2)
    scene.cluster.untaint(scene.name, TAINT)
    scene.at(4)
    scene.taint()
    return scene.evicted(due=10)


def _edit_toleration(scene: Scene, seconds: int | None) -> None:
    _tainted(scene, toleration(TAINT, 7))
    scene.at(2)
    edit = [{"op": "replace", "path": "/spec/tolerations/0", "value": toleration(TAINT, seconds)}]
    scene.cluster.api.patch("pods", scene.name, edit, kind="json")


@DEADLINES.row("made-permanent", "A 7 s toleration loses its limit mid-countdown: stays")
def _(scene: Scene, _: None) -> Seen:
    _edit_toleration(scene, None)
    return scene.stays(until=11)


@DEADLINES.row("lengthened", "A 7 s toleration is edited to 10 s mid-countdown: evicted at 10 s", differs=True)
def _(scene: Scene, _: None) -> Seen:
    _edit_toleration(scene, 10)
    return scene.evicted(due=10)


@DEADLINES.row("shortened", "A 7 s toleration is edited to 4 s mid-countdown: evicted at 4 s", differs=True)
def _(scene: Scene, _: None) -> Seen:
    _edit_toleration(scene, 4)
    return scene.evicted(due=4, slack=3, patience=4)


@DEADLINES.row("second-taint", "Taint `a` (60 s), then `b` (3 s) at 2 s: evicted at 5 s", differs=True)
def _(scene: Scene, _: None) -> Seen:
    _tainted(scene, toleration(TAINT, 60), toleration(OTHER, 3))
    scene.at(2)
    scene.taint(OTHER)
    return scene.evicted(due=5, patience=3)


@DEADLINES.row("second-taint-gone", "Taints `a` (60 s) and `b` (6 s), `b` removed at 2 s: stays", differs=True)
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod(toleration(TAINT, 60), toleration(OTHER, 6))
    scene.begin()
    scene.cluster.edit_taints(scene.name, lambda _: [objects.taint(TAINT), objects.taint(OTHER)])
    scene.at(2)
    scene.cluster.untaint(scene.name, OTHER)
    return scene.stays(until=11)


@DEADLINES.row("bound-late", "Tolerated for 4 s, bound 4 s after the taint: evicted at 8 s")
def _(scene: Scene, _: None) -> Seen:
    scene.cluster.add_node(scene.name)
    scene.pods[scene.name] = scene.cluster.add_pod(scene.name, tolerations=[toleration(TAINT, 4)], ready=None)
    scene.begin()
    scene.taint()
    scene.at(4)
    binding = {"metadata": {"name": scene.name}, "target": {"kind": "Node", "name": scene.name}}
    scene.cluster.api.request("POST", f"/api/v1/namespaces/default/pods/{scene.name}/binding", binding)
    return scene.evicted(due=8)


def _false_time_added(name: str, rule: str, offset: float) -> None:
    @DEADLINES.row(name, rule)
    def _(scene: Scene, _: None) -> Seen:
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
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod(toleration(UNREACHABLE, 7), toleration(NOT_READY, 7))
    scene.begin()
    for turn in range(6):
        _become(scene, NOT_READY if turn % 2 else UNREACHABLE)
        if scene.deletion(until=2 * turn + 2):
            break
    return scene.evicted(due=7)


@DEADLINES.row("rebooting", "`unreachable` (20 s) for 7 s, then `not-ready` (6 s) for 2 s, then Ready: stays")
def _(scene: Scene, _: None) -> Seen:
    scene.add_pod(toleration(UNREACHABLE, 20), toleration(NOT_READY, 6))
    scene.begin()
    _become(scene, UNREACHABLE)
    scene.at(7)
    _become(scene, NOT_READY)
    scene.at(9)
    scene.cluster.set_ready(scene.name, "True")
    scene.cluster.untaint(scene.name, NOT_READY)
    return scene.stays(until=14)


@DEADLINES.row("node-deleted", "Tolerated for 6 s, Node deleted at 2 s: left to the pod collector", differs=True)
def _(scene: Scene, _: None) -> Seen:
    _tainted(scene, toleration(TAINT, 6))
    scene.at(2)
    scene.cluster.api.delete("nodes", scene.name)
    return scene.stays(until=11)

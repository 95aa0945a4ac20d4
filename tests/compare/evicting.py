"""The evictor, undisturbed: which pods it deletes, and how."""

from kubesandbox import objects
from kubesandbox.api import ApiError, Json
from kubesandbox.objects import UNREACHABLE, toleration
from kubesandbox.processes import Service
from kubesandbox.waiting import wait_for
from tests.compare.model import Act
from tests.compare.scene import TAINT, Scene, Seen, listed

OTHER = "example.com/other"


def start(scene: Scene) -> Service:
    evictor = scene.start_evictor()
    scene.await_evictor()
    return evictor


MATCHING = Act("matching", start)


def add_tainted_pod(scene: Scene, *tolerations: Json, value: str = "") -> None:
    scene.add_pod(*tolerations)
    scene.begin()
    scene.taint(TAINT, value)


def _case(name: str, rule: str, *tolerations: Json, due: int | None) -> None:
    @MATCHING.row(name, rule)
    def _(scene: Scene, _: Service) -> Seen:
        add_tainted_pod(scene, *tolerations, value="yes")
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
_case("overflow", "`tolerationSeconds: 18446744074`: stays", toleration(TAINT, 18446744074), due=None)


@MATCHING.row("no-schedule", "A `NoSchedule` taint evicts nothing")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod()
    scene.begin()
    scene.taint(effect="NoSchedule")
    return scene.stays(until=8)


@MATCHING.row("two-taints", "Two taints, tolerated for 60 s and 3 s: evicted at 3 s")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(toleration(TAINT, 60), toleration(OTHER, 3))
    scene.begin()
    scene.cluster.edit_taints(scene.name, lambda _: [objects.taint(TAINT), objects.taint(OTHER)])
    return scene.evicted(due=3)


@MATCHING.row("marked", "`DisruptionTarget` is set before the delete, which leaves the pod its own 17 s of grace")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(grace_seconds=17)
    scene.begin()
    scene.taint()
    if not (deletion := scene.deletion(until=10)) or not deletion.response:
        return Seen("not evicted", holds=False)
    mark = objects.condition_of(deletion.response, "DisruptionTarget") or {}
    grace = deletion.response["metadata"].get("deletionGracePeriodSeconds")
    expected = ("True", "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", 17)
    found = (mark.get("status"), mark.get("reason"), mark.get("message"), grace)
    return Seen(f"{mark.get('reason')} with {listed(set(mark))}; grace {grace} s", found == expected)


@MATCHING.row("marked-by-another", "Another actor's `DisruptionTarget` keeps its reason")
def _(scene: Scene, _: Service) -> Seen:
    theirs = objects.condition("DisruptionTarget", "True") | {"reason": "PreemptionByScheduler"}
    scene.add_pod()
    patch = {"status": {"conditions": [theirs]}}
    scene.cluster.api.patch("pods", scene.name, patch, subresource="status", kind="strategic")
    scene.begin()
    scene.taint()
    if not (deletion := scene.deletion(until=10)) or not deletion.response:
        return Seen("not evicted", holds=False)
    reason = (objects.condition_of(deletion.response, "DisruptionTarget") or {}).get("reason")
    return Seen(f"evicted as {reason}", reason == theirs["reason"])


@MATCHING.row("daemon-pod", "A DaemonSet's pod with no toleration is evicted like any other")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(owner=objects.owner("DaemonSet", "agent"))
    scene.begin()
    scene.taint()
    return scene.evicted(due=0)


@MATCHING.row("finished-pod", "A Succeeded pod is evicted like any other")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod()
    scene.cluster.api.patch("pods", scene.name, {"status": {"phase": "Succeeded"}}, subresource="status")
    scene.begin()
    scene.taint()
    return scene.evicted(due=0)


@MATCHING.row("evictor-metrics", "Deletions are counted and timed under the built-in's metric names")
def _(scene: Scene, evictor: Service) -> Seen:
    names = ["pod_deletions_total", "pod_deletion_duration_seconds_count"]

    def counting() -> list[str]:
        return [name for name in names if evictor.metric(f"taint_eviction_controller_{name}") > 0]

    holds = scene.eventually(lambda: counting() == names, until=10)
    return Seen(listed(counting()), holds)


@MATCHING.row("eviction-event", "An eviction is announced as `Marking for deletion Pod`")
def _(scene: Scene, _: Service) -> Seen:
    add_tainted_pod(scene)
    return scene.event("TaintManagerEviction", f"Marking for deletion Pod default/{scene.name}", until=12)


@MATCHING.row("budget", "A disruption budget does not stop an eviction")
def _(scene: Scene, _: Service) -> Seen:
    labels = {"app": scene.name}
    budget = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    scene.cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": scene.name}, "spec": budget}
    )
    scene.add_pod(labels=labels)
    scene.begin()
    scene.taint()
    return scene.evicted(due=0)


@MATCHING.row("terminating", "A pod that is already terminating is left alone")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod()
    scene.cluster.api.delete("pods", scene.name)
    scene.begin()
    scene.taint()
    return scene.stays(until=8)


@MATCHING.row("mirror", "A mirror pod is left alone")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(annotations={"kubernetes.io/config.mirror": "5f1c"})
    scene.begin()
    scene.taint()
    return scene.stays(until=8)


@MATCHING.row("ready-node", "A health taint on a node that is Ready evicts nothing")
def _(scene: Scene, _: Service) -> Seen:
    scene.add_pod(toleration(UNREACHABLE, 2))
    scene.begin()
    scene.taint(UNREACHABLE)
    return scene.stays(until=8)


@MATCHING.row("refused", "Admission refuses the delete for 5 s: retried until done")
def _(scene: Scene, _: Service) -> Seen:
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

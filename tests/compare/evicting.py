"""The evictor, undisturbed: which pods it deletes, and how."""

from typing import Any

from kubesandbox import objects
from kubesandbox.api import ApiError, Json
from kubesandbox.objects import UNREACHABLE, toleration
from kubesandbox.processes import Service
from kubesandbox.waiting import wait_for
from tests.compare.model import Group
from tests.compare.scenario import TAINT, Observation, Scenario, listed

OTHER = "example.com/other"


def start(scenario: Scenario) -> Service:
    evictor = scenario.start_evictor()
    scenario.await_evictor()
    return evictor


MATCHING = Group("matching", start)


def add_tainted_pod(scenario: Scenario, *tolerations: Json, value: str = "", **details: Any) -> None:
    scenario.add_pod(*tolerations, **details)
    scenario.begin()
    scenario.taint(TAINT, value)


def _toleration_row(name: str, rule: str, *tolerations: Json, due: int | None) -> None:
    @MATCHING.row(name, rule)
    def _(scenario: Scenario, _: Service) -> Observation:
        add_tainted_pod(scenario, *tolerations, value="yes")
        return scenario.stays(until=8) if due is None else scenario.evicted(due=due)


_toleration_row("untolerated", "No toleration: evicted at once", due=0)
_toleration_row("timed", "Tolerated for 3 s: evicted at 3 s", toleration(TAINT, 3), due=3)
_toleration_row("permanent", "Tolerated with no limit: stays", toleration(TAINT), due=None)
_toleration_row("negative", "Tolerated for -1 s: evicted at once", toleration(TAINT, -1), due=0)
_toleration_row("equal-value", "`Equal` with the taint's value: stays", toleration(TAINT, value="yes"), due=None)
_toleration_row("other-value", "`Equal` with another value: evicted at once", toleration(TAINT, value="no"), due=0)
_toleration_row(
    "other-effect", "Tolerates `NoSchedule` only: evicted at once", toleration(TAINT, effect="NoSchedule"), due=0
)
_toleration_row("wildcard", "`Exists` with no key or effect: stays", {"operator": "Exists"}, due=None)
_toleration_row(
    "first-match", "Matches of 3 s, then no limit: the first decides", toleration(TAINT, 3), toleration(TAINT), due=3
)
_toleration_row(
    "first-longer", "Matches of 60 s, then 1 s: stays", toleration(TAINT, 60), toleration(TAINT, 1), due=None
)
_toleration_row("overflow", "`tolerationSeconds: 18446744074`: stays", toleration(TAINT, 18446744074), due=None)


@MATCHING.row("no-schedule", "A `NoSchedule` taint evicts nothing")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod()
    scenario.begin()
    scenario.taint(effect="NoSchedule")
    return scenario.stays(until=8)


@MATCHING.row("two-taints", "Two taints, tolerated for 60 s and 3 s: evicted at 3 s")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod(toleration(TAINT, 60), toleration(OTHER, 3))
    scenario.begin()
    scenario.cluster.edit_taints(scenario.name, lambda _: [objects.taint(TAINT), objects.taint(OTHER)])
    return scenario.evicted(due=3)


@MATCHING.row("marked", "`DisruptionTarget` is set before the delete, which leaves the pod its own 17 s of grace")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, grace_seconds=17)
    if not (deletion := scenario.deletion(until=10)) or not deletion.response:
        return Observation("not evicted", holds=False)
    mark = objects.condition_of(deletion.response, "DisruptionTarget") or {}
    grace = deletion.response["metadata"].get("deletionGracePeriodSeconds")
    expected = ("True", "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint", 17)
    found = (mark.get("status"), mark.get("reason"), mark.get("message"), grace)
    return Observation(f"{mark.get('reason')} with {listed(set(mark))}; grace {grace} s", found == expected)


@MATCHING.row("marked-by-another", "Another actor's `DisruptionTarget` keeps its reason")
def _(scenario: Scenario, _: Service) -> Observation:
    theirs = objects.condition("DisruptionTarget", "True") | {"reason": "PreemptionByScheduler"}
    scenario.add_pod()
    patch = {"status": {"conditions": [theirs]}}
    scenario.cluster.api.patch("pods", scenario.name, patch, subresource="status", kind="strategic")
    scenario.begin()
    scenario.taint()
    if not (deletion := scenario.deletion(until=10)) or not deletion.response:
        return Observation("not evicted", holds=False)
    reason = (objects.condition_of(deletion.response, "DisruptionTarget") or {}).get("reason")
    return Observation(f"evicted as {reason}", reason == theirs["reason"])


@MATCHING.row("daemon-pod", "A DaemonSet's pod with no toleration is evicted like any other")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, owner=objects.owner("DaemonSet", "agent"))
    return scenario.evicted(due=0)


@MATCHING.row("finished-pod", "A Succeeded pod is evicted like any other")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod()
    scenario.cluster.api.patch("pods", scenario.name, {"status": {"phase": "Succeeded"}}, subresource="status")
    scenario.begin()
    scenario.taint()
    return scenario.evicted(due=0)


@MATCHING.row("evictor-metrics", "Deletions are counted and timed under the built-in's metric names")
def _(scenario: Scenario, evictor: Service) -> Observation:
    names = ["pod_deletions_total", "pod_deletion_duration_seconds_count"]

    def counting() -> list[str]:
        return [name for name in names if evictor.metric(f"taint_eviction_controller_{name}") > 0]

    holds = scenario.eventually(lambda: counting() == names, until=10)
    return Observation(listed(counting()), holds)


@MATCHING.row("eviction-event", "An eviction is announced as `Marking for deletion Pod`")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario)
    return scenario.event("TaintManagerEviction", f"Marking for deletion Pod default/{scenario.name}", until=12)


@MATCHING.row("budget", "A disruption budget does not stop an eviction")
def _(scenario: Scenario, _: Service) -> Observation:
    labels = {"app": scenario.name}
    budget = {"minAvailable": 1, "selector": {"matchLabels": labels}}
    scenario.cluster.create(
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": scenario.name}, "spec": budget}
    )
    add_tainted_pod(scenario, labels=labels)
    return scenario.evicted(due=0)


@MATCHING.row("terminating", "A pod that is already terminating is left alone")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod()
    scenario.cluster.api.delete("pods", scenario.name)
    scenario.begin()
    scenario.taint()
    return scenario.stays(until=8)


@MATCHING.row("mirror", "A mirror pod is left alone")
def _(scenario: Scenario, _: Service) -> Observation:
    add_tainted_pod(scenario, annotations={"kubernetes.io/config.mirror": "5f1c"})
    return scenario.stays(until=8)


@MATCHING.row("ready-node", "A health taint on a node that is Ready evicts nothing")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod(toleration(UNREACHABLE, 2))
    scenario.begin()
    scenario.taint(UNREACHABLE)
    return scenario.stays(until=8)


@MATCHING.row("refused", "Admission refuses the delete for 5 s: retried until done")
def _(scenario: Scenario, _: Service) -> Observation:
    scenario.add_pod()
    _refuse_deletion(scenario)
    scenario.begin()
    scenario.taint()
    scenario.at(5)
    scenario.cluster.api.delete("validatingadmissionpolicybindings", scenario.name)
    return scenario.evicted(due=5, slack=20)


def _refuse_deletion(scenario: Scenario) -> None:
    api = scenario.cluster.api
    deletes = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["DELETE"], "resources": ["pods"]}
    specs: dict[str, Json] = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [deletes]},
            "validations": [{"expression": f"oldObject.metadata.name != '{scenario.name}'"}],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": scenario.name, "validationActions": ["Deny"]},
    }
    for kind, spec in specs.items():
        version = api.resource(kind).api_version
        api.create({"apiVersion": version, "kind": kind, "metadata": {"name": scenario.name}, "spec": spec})

    def is_refused() -> bool:
        try:
            api.delete("pods", scenario.name, dryRun=["All"])
        except ApiError:
            return True
        return False

    wait_for(is_refused, "the admission policy to take effect", interval=0.25)

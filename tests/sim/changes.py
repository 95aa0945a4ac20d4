"""Moves that change the cluster as people, other controllers and kubelets do. Each takes the `StoryContext`."""

import functools
import math

from kubesandbox import objects
from tests.oracle import generators
from tests.oracle.record import TAINTER, Span
from tests.oracle.rules import is_placeholder
from tests.sim.server import POLICY_DEFINITION

_POLICY_EDITS = {
    "priority": (None, 1, 5),
    "maxHold": (None, "5s", "3600s"),
    "evictAfter": (None, "2s", "6s"),
    "groupByLabel": (None, "cluster", "cluster,shard"),
    "respectDisruptionBudgets": (None, True),
    "hook": (
        None,
        {"failurePolicy": "Evict"},
        {"failurePolicy": "Hold"},
        {"url": "http://other.invalid", "timeout": "4s"},
        {"url": "http://other.invalid", "timeout": "3900ms", "failurePolicy": "Evict"},
    ),
}


def taint(story, *nodes):
    rng = story.rng
    key, value = rng.choice(generators.FOREIGN), rng.choice(["", "", "x"])
    time_added = rng.choice([None, None, story.sim.wall(), story.sim.wall() - 3600])
    for node in nodes or [rng.choice(story.nodes)]:
        story.sim.taint(node, key, value, time_added=time_added)
    story.counts["taints"] += 1


def taint_all(story):
    taint(story, *story.nodes)


def untaint(story):
    tainted = [node for node in story.nodes if _foreign_taints(story, node)]
    node = busy if (busy := _pick_node(story)) in tainted or not tainted else story.rng.choice(tainted)
    for each in _foreign_taints(story, node):
        story.sim.untaint(node, each["key"])


def blink(story):
    """Remove a taint and soon add the very same one."""
    node = story.rng.choice([node for node in story.nodes if _foreign_taints(story, node)] or story.nodes)
    for each in _foreign_taints(story, node):
        story.sim.untaint(node, each["key"])
        again = functools.partial(story.sim.taint, node, each["key"], each.get("value", ""))
        story.for_a_while(again, f"{node} untainted", story.rng.uniform(0.01, 1))


def edit_tolerations(story):
    if pod := _pick_running_pod(story):
        tolerations = generators.retimed(story.rng, pod["spec"]["tolerations"])
        if any(map(is_placeholder, pod["spec"]["tolerations"])) and story.rng.random() < 0.5:
            # As a person would, to save a pod that is held.
            tolerations = [*pod["spec"]["tolerations"], objects.toleration(pod["spec"]["tolerations"][-1]["key"])]
        story.sim.patch("pods", pod["metadata"]["name"], {"spec": {"tolerations": tolerations}})
        story.counts["edits"] += 1


def replace_pod(story):
    calls = story.sim.hook.calls
    name = calls[-1].review.pod.name if calls and story.rng.random() < 0.5 else None
    name = name if name in story.pods else story.rng.choice(story.pods)
    if story.sim.pod(name):
        story.sim.remove("pods", name)
    node = story.rng.choice([*story.nodes, "spare"])
    is_late = story.rng.random() < 0.25
    uid = story.sim.add(generators.pod(story.rng, name, None if is_late else node))["metadata"]["uid"]
    story.counts["same-name pods"] += 1

    def bind():
        if (pod := story.sim.pod(name)) and pod["metadata"]["uid"] == uid:
            scheduled = objects.condition("PodScheduled", "True", story.sim.wall())
            story.sim.patch("pods", name, {"spec": {"nodeName": node}, "status": {"conditions": [scheduled]}})

    if is_late:
        story.for_a_while(bind, f"{name} pending")


def replace_node(story):
    name = story.rng.choice(story.nodes)
    if story.sim.kubelets.is_alive(name):
        taints = _foreign_taints(story, name)
        story.sim.remove("nodes", name)
        story.sim.add_node(name, taints=taints)
        story.counts["same-name nodes"] += 1


def relabel(story):
    """Flip the label that makes the hook approve or veto a pod."""
    if pod := _pick_running_pod(story):
        labels = {"verdict": "approve" if pod["metadata"]["labels"]["verdict"] == "veto" else "veto"}
        story.sim.patch("pods", objects.name_of(pod), {"metadata": {"labels": labels}})
        story.counts["edits"] += 1


def finish_backup(story):
    if pod := _pick_running_pod(story):
        story.sim.patch("pods", objects.name_of(pod), {"metadata": {"annotations": {"backup": "done"}}})
        story.counts["edits"] += 1


def keep_pod_busy(story):
    """Annotate a pod often, as Patroni does, but leave time for a controller's write between two annotations."""
    if (pod := _pick_running_pod(story)) and (what := f"{objects.name_of(pod)} is busy") not in story.faults:
        story.log(what, "busy pods")
        task = story.sim.keep_busy(objects.name_of(pod), story.busy_period)
        story.for_a_while(task.cancel, what, story.rng.uniform(6, 12))


def change_policy(story):
    if _is_uninstalling(story):
        return
    name = story.rng.choice(["first", "second"])
    if story.sim.get("evictionpolicies", name):
        story.sim.remove("evictionpolicies", name)
    else:
        story.sim.add_policy(name, **story.rng.choice(generators.POLICIES))
    story.counts["policy changes"] += 1


def edit_policy(story):
    if _is_uninstalling(story) or not (policies := story.sim.items("evictionpolicies")):
        return
    policy = story.rng.choice(policies)
    field, values = story.rng.choice(list(_POLICY_EDITS.items()))
    spec = {key: value for key, value in (policy["spec"] | {field: story.rng.choice(values)}).items() if value}
    story.sim.add_policy(objects.name_of(policy), **spec)
    story.counts["policy edits"] += 1


def keep_editing_policy(story):
    """Change a policy's priority every second, as two tools that disagree about it would."""
    if not (policies := story.sim.items("evictionpolicies")) or "editing" in story.faults:
        return
    name = objects.name_of(story.rng.choice(policies))

    def edit():
        if (
            "editing" in story.faults
            and not _is_uninstalling(story)
            and (policy := story.sim.get("evictionpolicies", name))
        ):
            story.sim.patch("evictionpolicies", name, {"spec": {"priority": policy["spec"].get("priority", 0) ^ 1}})
            story.counts["policy edits"] += 1
            story.sim.network.later(1, edit)

    story.for_a_while(lambda: None, "editing", story.rng.uniform(6, 12))
    edit()


def uninstall_policies(story):
    """Delete the policies' CustomResourceDefinition. If it is gone already, install it again, with no policy."""
    if not story.sim.get("customresourcedefinitions", POLICY_DEFINITION):
        story.sim.install_policies()
    elif not _is_uninstalling(story):
        story.sim.uninstall_policies(story.rng.choice([0.001, 0.05, 1.5]))
        story.counts["deleted definitions"] += 1


def kill_kubelet(story):
    if TAINTER not in story.theme.replicated:
        return
    name = _pick_node(story)
    kubelets, silences = story.sim.kubelets, story.record.silences[name]
    if kubelets.is_alive(name):
        story.log(f"kubelet {name} dies", "dead kubelets")
        kubelets.fail(name)
        silences.append(Span(kubelets.heard_at(name), math.inf))
    elif not kubelets.are_cut_off:
        story.log(f"kubelet {name} recovers")
        kubelets.recover(name)
        silences[-1] = silences[-1]._replace(end=story.sim.now)


def flip_readiness(story):
    name = _pick_node(story)
    is_ready = objects.status_of(story.sim.node(name), "Ready") == "True"
    story.sim.kubelets.report(name, Ready=str(not is_ready))


def step_kubelet_clock(story):
    story.log(f"kubelet {(name := story.rng.choice(story.nodes))}'s clock steps back")
    story.sim.kubelets.step_clock(name, -3600)


def _is_uninstalling(story):
    definition = story.sim.get("customresourcedefinitions", POLICY_DEFINITION)
    return definition is not None and objects.is_terminating(definition)


def _foreign_taints(story, node):
    return [each for each in story.sim.node(node)["spec"].get("taints", ()) if each["key"] in generators.FOREIGN]


def _pick_running_pod(story):
    """A random running pod, often the one that the hook was last asked about."""
    names, calls = sorted(story.sim.surviving_pods().intersection(story.pods)), story.sim.hook.calls
    if calls and calls[-1].review.pod.name in names and story.rng.random() < 0.4:
        names = [calls[-1].review.pod.name]
    return story.sim.pod(story.rng.choice(names)) if names else None


def _pick_node(story):
    """A random node, often that of the pod that the hook was last asked about."""
    calls = story.sim.hook.calls
    return calls[-1].review.node.name if calls and story.rng.random() < 0.6 else story.rng.choice(story.nodes)

"""The moves of people, other controllers and kubelets."""

import functools
import math

from kubesandbox import objects
from tests.oracle import generators
from tests.oracle.record import TAINTER, Span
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


def taint(scene, *nodes):
    dice = scene.dice
    key, value = dice.choice(generators.FOREIGN), dice.choice(["", "", "x"])
    time_added = dice.choice([None, None, scene.sim.wall(), scene.sim.wall() - 3600])
    for node in nodes or [dice.choice(scene.nodes)]:
        scene.sim.taint(node, key, value, time_added=time_added)
    scene.counts["taints"] += 1


def taint_all(scene):
    taint(scene, *scene.nodes)


def untaint(scene):
    tainted = [node for node in scene.nodes if _foreign_taints(scene, node)]
    node = busy if (busy := _busy_node(scene)) in tainted or not tainted else scene.dice.choice(tainted)
    for each in _foreign_taints(scene, node):
        scene.sim.untaint(node, each["key"])


def blink(scene):
    """Remove a taint and soon add the very same one."""
    node = scene.dice.choice([node for node in scene.nodes if _foreign_taints(scene, node)] or scene.nodes)
    for each in _foreign_taints(scene, node):
        scene.sim.untaint(node, each["key"])
        again = functools.partial(scene.sim.taint, node, each["key"], each.get("value", ""))
        scene.for_a_while(again, f"{node} untainted", scene.dice.uniform(0.01, 1))


def edit_tolerations(scene):
    if pod := _running_pod(scene):
        tolerations = generators.retimed(scene.dice, pod["spec"]["tolerations"])
        scene.sim.patch("pods", pod["metadata"]["name"], {"spec": {"tolerations": tolerations}})
        scene.counts["edits"] += 1


def replace_pod(scene):
    calls = scene.sim.hook.calls
    name = calls[-1].review.pod.name if calls and scene.dice.random() < 0.5 else None
    name = name if name in scene.pods else scene.dice.choice(scene.pods)
    if scene.sim.pod(name):
        scene.sim.remove("pods", name)
    node = scene.dice.choice([*scene.nodes, "spare"])
    is_late = scene.dice.random() < 0.25
    uid = scene.sim.add(generators.pod(scene.dice, name, None if is_late else node))["metadata"]["uid"]
    scene.counts["same-name pods"] += 1

    def bind():
        if (pod := scene.sim.pod(name)) and pod["metadata"]["uid"] == uid:
            scheduled = objects.condition("PodScheduled", "True", scene.sim.wall())
            scene.sim.patch("pods", name, {"spec": {"nodeName": node}, "status": {"conditions": [scheduled]}})

    if is_late:
        scene.for_a_while(bind, f"{name} pending")


def replace_node(scene):
    name = scene.dice.choice(scene.nodes)
    if scene.sim.kubelets.is_alive(name):
        taints = _foreign_taints(scene, name)
        scene.sim.remove("nodes", name)
        scene.sim.add_node(name, taints=taints)
        scene.counts["same-name nodes"] += 1


def relabel(scene):
    """Change what the hook thinks of a pod."""
    if pod := _running_pod(scene):
        labels = {"verdict": "approve" if pod["metadata"]["labels"]["verdict"] == "veto" else "veto"}
        scene.sim.patch("pods", objects.name_of(pod), {"metadata": {"labels": labels}})
        scene.counts["edits"] += 1


def finish_backup(scene):
    if pod := _running_pod(scene):
        scene.sim.patch("pods", objects.name_of(pod), {"metadata": {"annotations": {"backup": "done"}}})
        scene.counts["edits"] += 1


def keep_pod_busy(scene):
    """Annotate it often, as Patroni does, though not so often that no write of ours could fit in between."""
    if (pod := _running_pod(scene)) and (what := f"{objects.name_of(pod)} is busy") not in scene.faults:
        scene.tell(what, "busy pods")
        task = scene.sim.keep_busy(objects.name_of(pod), scene.busy_period)
        scene.for_a_while(task.cancel, what, scene.dice.uniform(6, 12))


def change_policy(scene):
    if _is_uninstalling(scene):
        return
    name = scene.dice.choice(["first", "second"])
    if scene.sim.get("evictionpolicies", name):
        scene.sim.remove("evictionpolicies", name)
    else:
        scene.sim.add_policy(name, **scene.dice.choice(generators.POLICIES))
    scene.counts["policy changes"] += 1


def edit_policy(scene):
    if _is_uninstalling(scene) or not (policies := scene.sim.items("evictionpolicies")):
        return
    policy = scene.dice.choice(policies)
    field, values = scene.dice.choice(list(_POLICY_EDITS.items()))
    spec = {key: value for key, value in (policy["spec"] | {field: scene.dice.choice(values)}).items() if value}
    scene.sim.add_policy(objects.name_of(policy), **spec)
    scene.counts["policy edits"] += 1


def keep_editing_policy(scene):
    """Change its priority every second, as two tools that disagree about it would."""
    if not (policies := scene.sim.items("evictionpolicies")) or "editing" in scene.faults:
        return
    name = objects.name_of(scene.dice.choice(policies))

    def edit():
        if (
            "editing" in scene.faults
            and not _is_uninstalling(scene)
            and (policy := scene.sim.get("evictionpolicies", name))
        ):
            scene.sim.patch("evictionpolicies", name, {"spec": {"priority": policy["spec"].get("priority", 0) ^ 1}})
            scene.counts["policy edits"] += 1
            scene.sim.network.later(1, edit)

    scene.for_a_while(lambda: None, "editing", scene.dice.uniform(6, 12))
    edit()


def uninstall_policies(scene):
    """Or install their definition again, with no policy."""
    if not scene.sim.get("customresourcedefinitions", POLICY_DEFINITION):
        scene.sim.install_policies()
    elif not _is_uninstalling(scene):
        scene.sim.uninstall_policies(scene.dice.choice([0.001, 0.05, 1.5]))
        scene.counts["deleted definitions"] += 1


def kill_kubelet(scene):
    if TAINTER not in scene.theme.paired:
        return
    name = _busy_node(scene)
    kubelets, silences = scene.sim.kubelets, scene.record.silences[name]
    if kubelets.is_alive(name):
        scene.tell(f"kubelet {name} dies", "dead kubelets")
        kubelets.fail(name)
        silences.append(Span(kubelets.heard_at(name), math.inf))
    elif not kubelets.are_cut_off:
        scene.tell(f"kubelet {name} recovers")
        kubelets.recover(name)
        silences[-1] = silences[-1]._replace(end=scene.sim.now)


def flip_readiness(scene):
    name = _busy_node(scene)
    is_ready = objects.status_of(scene.sim.node(name), "Ready") == "True"
    scene.sim.kubelets.report(name, Ready=str(not is_ready))


def step_kubelet_clock(scene):
    scene.tell(f"kubelet {(name := scene.dice.choice(scene.nodes))}'s clock steps back")
    scene.sim.kubelets.step_clock(name, -3600)


def _is_uninstalling(scene):
    definition = scene.sim.get("customresourcedefinitions", POLICY_DEFINITION)
    return definition is not None and objects.is_terminating(definition)


def _foreign_taints(scene, node):
    return [each for each in scene.sim.node(node)["spec"].get("taints", ()) if each["key"] in generators.FOREIGN]


def _running_pod(scene):
    """Often the one that the hook was last asked about."""
    names, calls = sorted(scene.sim.surviving_pods().intersection(scene.pods)), scene.sim.hook.calls
    if calls and calls[-1].review.pod.name in names and scene.dice.random() < 0.4:
        names = [calls[-1].review.pod.name]
    return scene.sim.pod(scene.dice.choice(names)) if names else None


def _busy_node(scene):
    """Often the node whose pod the hook was last asked about."""
    calls = scene.sim.hook.calls
    return calls[-1].review.node.name if calls and scene.dice.random() < 0.6 else scene.dice.choice(scene.nodes)

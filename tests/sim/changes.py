"""The moves of people, other controllers and kubelets."""

import functools
import math

from kubesandbox import objects
from kubesandbox.chaos import cast
from kubesandbox.chaos.record import TAINTER, Span
from tests.sim.scene import NODES, PODS


def taint(scene, *nodes):
    dice = scene.dice
    key, value = dice.choice(cast.FOREIGN), dice.choice(["", "", "x"])
    time_added = dice.choice([None, None, scene.sim.wall(), scene.sim.wall() - 3600])
    for node in nodes or [dice.choice(NODES)]:
        scene.sim.taint(node, key, value, time_added=time_added)
    scene.counts["taints"] += 1


def taint_all(scene):
    taint(scene, *NODES)


def untaint(scene):
    tainted = [node for node in NODES if _foreign_taints(scene, node)]
    node = busy if (busy := _busy_node(scene)) in tainted or not tainted else scene.dice.choice(tainted)
    for each in _foreign_taints(scene, node):
        scene.sim.untaint(node, each["key"])


def blink(scene):
    """Remove a taint and soon add the very same one."""
    node = scene.dice.choice([node for node in NODES if _foreign_taints(scene, node)] or NODES)
    for each in _foreign_taints(scene, node):
        scene.sim.untaint(node, each["key"])
        again = functools.partial(scene.sim.taint, node, each["key"], each.get("value", ""))
        scene.for_a_while(again, f"{node} untainted", scene.dice.uniform(0.01, 1))


def edit_tolerations(scene):
    if pod := _running_pod(scene):
        tolerations = cast.retimed(scene.dice, pod["spec"]["tolerations"])
        scene.sim.patch("pods", pod["metadata"]["name"], {"spec": {"tolerations": tolerations}})
        scene.counts["edits"] += 1


def replace_pod(scene):
    calls = scene.sim.hook.calls
    name = calls[-1].review.pod.name if calls and scene.dice.random() < 0.5 else scene.dice.choice(PODS)
    if scene.sim.pod(name):
        scene.sim.remove("pods", name)
    node = scene.dice.choice([*NODES, "spare"])
    is_late = scene.dice.random() < 0.25
    uid = scene.sim.add(cast.pod(scene.dice, name, None if is_late else node))["metadata"]["uid"]
    scene.counts["same-name pods"] += 1

    def bind():
        if (pod := scene.sim.pod(name)) and pod["metadata"]["uid"] == uid:
            scheduled = objects.condition("PodScheduled", "True", scene.sim.wall())
            scene.sim.patch("pods", name, {"spec": {"nodeName": node}, "status": {"conditions": [scheduled]}})

    if is_late:
        scene.for_a_while(bind, f"{name} pending")


def replace_node(scene):
    name = scene.dice.choice(NODES)
    if scene.sim.kubelets.is_alive(name):
        taints = _foreign_taints(scene, name)
        scene.sim.remove("nodes", name)
        scene.sim.add_node(name, taints=taints)
        scene.counts["same-name nodes"] += 1


def change_policy(scene):
    name = scene.dice.choice(["first", "second"])
    if scene.sim.get("evictionpolicies", name):
        scene.sim.remove("evictionpolicies", name)
    else:
        scene.sim.add_policy(name, **scene.dice.choice(cast.POLICIES))
    scene.counts["policy changes"] += 1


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
    scene.tell(f"kubelet {(name := scene.dice.choice(NODES))}'s clock steps back")
    scene.sim.kubelets.step_clock(name, -3600)


def _foreign_taints(scene, node):
    return [each for each in scene.sim.node(node)["spec"].get("taints", ()) if each["key"] in cast.FOREIGN]


def _running_pod(scene):
    names = sorted(scene.sim.surviving_pods())
    return scene.sim.pod(scene.dice.choice(names)) if names else None


def _busy_node(scene):
    """Often the node whose pod the hook was last asked about."""
    calls = scene.sim.hook.calls
    return calls[-1].review.node.name if calls and scene.dice.random() < 0.6 else scene.dice.choice(NODES)

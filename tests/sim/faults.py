"""The moves that harm the controllers, their links, the API server and the hook."""

import functools

from tests.oracle.checks import OUTAGE_SECONDS
from tests.oracle.record import EVICTOR, TAINTER
from tests.sim import changes
from tests.sim.scene import HOOK_TIMEOUT_SECONDS


def restart(scene, *replicas, seconds=None):
    is_gentle = scene.dice.random() < 0.3
    for replica in replicas if seconds else _victims(scene):
        executable = replica.runtime.options.name
        scene.tell(f"{'stop' if is_gentle else 'crash'} {replica.identity}", "stops" if is_gentle else "crashes")
        (replica.stop if is_gentle else replica.crash)()
        scene.replicas[executable].remove(replica)
        start = functools.partial(scene.start, executable)
        down_seconds = scene.for_a_while(start, "restarting", seconds or scene.dice.uniform(0.1, 4))
        if executable == EVICTOR:
            scene.note_fault(down_seconds)


def tainter_down(scene):
    restart(scene, *scene.replicas[TAINTER], seconds=scene.dice.uniform(3, 9))


def blink_unseen(scene):
    restart(scene, *scene.replicas[EVICTOR], seconds=scene.dice.uniform(1.5, 3))
    scene.for_a_while(functools.partial(changes.blink, scene), "about to blink", 0.4)


def freeze(scene):
    for replica in _victims(scene):
        scene.tell(f"freeze {replica.identity}", "freezes")
        _cut_off(scene, replica, "freeze", replica.freeze, replica.thaw)


def stall_link(scene):
    for replica in _sound_victims(scene):
        scene.tell(f"stall the link of {replica.identity}", "stalled links")
        _cut_off(scene, replica, "stall the link of", replica.link.stall, replica.link.resume)


def stall_watches(scene):
    resources = scene.dice.choice(scene.theme.watches)
    for replica in _sound_victims(scene):
        link = replica.link
        scene.tell(f"stall watches {resources} of {replica.identity}", "watch gaps")
        _cut_off(scene, replica, "stall watches of", functools.partial(link.stall_watches, *resources), link.resume)


def compact(scene):
    scene.tell("compact, and break every connection", "compactions")
    scene.sim.server.compact()
    scene.note_fault(0)
    for replica in scene.sim.replicas:
        replica.link.cut()


def outage(scene):
    replicas = [*scene.replicas[EVICTOR], *scene.replicas[TAINTER]]
    if "restarting" in scene.faults or not all(_is_link_sound(scene, each) for each in replicas):
        return
    scene.tell("the API server goes down", "outages")
    seconds = scene.dice.choice([2, 7, OUTAGE_SECONDS + 0.1])
    scene.sim.kubelets.are_cut_off = True
    rule = scene.sim.inject(503)
    for replica in replicas:
        _cut_off(scene, replica, "refuse the link of", replica.link.refuse, replica.link.resume, seconds)

    def repair():
        scene.sim.kubelets.are_cut_off = False
        rule.end()

    scene.for_a_while(repair, "outage", seconds)


def fail_requests(scene):
    dice = scene.dice
    fault = dice.choice(
        [
            {"status": 500},
            {"status": 500, "lands": True},
            {"status": 429, "retry_after": dice.choice([1, 3])},
            {"status": 0},
            {"status": 0},
            {"status": 0, "lands": True},
        ]
    ) | dice.choice(scene.theme.targets)
    fault = dice.choice([fault] * 8 + [{"status": 409, "verb": dice.choice(["patch", "delete", "update"])}])
    fault = dice.choice([fault] * 12 + [{"status": 410, "verb": "watch"}])
    _inject(scene, fault, f"status {fault['status']}")


def slow_requests(scene):
    _inject(
        scene, {"delay": scene.dice.choice([0.5, 2, 6, 11])} | scene.dice.choice(scene.theme.targets), "slow requests"
    )


def trouble_the_hook(scene):
    trouble = scene.dice.choice(scene.theme.hook_troubles)

    def repair():
        if scene.hook_trouble == trouble:
            scene.hook_trouble = None

    scene.hook_trouble = trouble
    scene.tell(f"the hook is {trouble}", f"{trouble} hooks")
    scene.note_fault(scene.for_a_while(repair, f"{trouble} hook") + HOOK_TIMEOUT_SECONDS, "hook")


def _inject(scene, fault, kind):
    scene.tell(f"inject {fault}", kind)
    seconds = scene.for_a_while(scene.sim.inject(**fault).end, f"inject {fault}")
    scene.note_fault(seconds + fault.get("delay", 0) + fault.get("retry_after", 0))


def _victims(scene):
    """Mostly a leader, and sometimes both replicas."""
    replicas = scene.replicas[scene.dice.choice(scene.theme.paired)]
    ranked = sorted(replicas, key=lambda replica: not replica.is_leading)
    return scene.dice.choice([ranked[:1], ranked[:1], ranked[:1], ranked[1:], ranked, ranked])


def _cut_off(scene, replica, how, begin, end, seconds=None):
    if f"{how} {replica.identity}" in scene.faults:
        return
    began = scene.sim.now

    def repair():
        end()
        if scene.sim.now - began >= OUTAGE_SECONDS and how != "stall watches of":
            scene.record.fresh_starts.append((replica.identity, scene.sim.now))

    begin()
    seconds = scene.for_a_while(repair, f"{how} {replica.identity}", seconds)
    if replica.runtime.options.name == EVICTOR:
        scene.note_fault(seconds, "watches" if how == "stall watches of" else "requests")


def _is_link_sound(scene, replica):
    return not any(what.endswith((f" of {replica.identity}", "outage")) for what in scene.faults)


def _sound_victims(scene):
    return [replica for replica in _victims(scene) if _is_link_sound(scene, replica)]

"""Puts a node's clocks, and the verdict on one pod, into words."""

import math
from enum import StrEnum

from kubeloop.clock import parse_timestamp
from kubeloop.durations import format_duration
from kubeloop.objects import View
from taintmanager import conditions
from taintmanager.cases import Case
from taintmanager.commands.scene import Scene
from taintmanager.deadlines import Deadline
from taintmanager.decision import Reason, Step, Verdict
from taintmanager.objects import Pod
from taintmanager.report import without_secrets
from taintmanager.settings import HookSpec

_STUCK_SECONDS = 10.0
"""Past the grace period. A live kubelet needs a moment to finish."""


class State(StrEnum):
    """Those that most need a person come first."""

    HELD = "held"
    STUCK = "stuck"
    PACED = "paced"
    DUE = "due"
    COUNTING = "counting"
    TERMINATING = "terminating"
    UNMANAGED = "unmanaged"
    STAYS = "stays"
    UNKNOWN = "unknown"


class PodRow(View, frozen=True):
    namespace: str
    name: str
    node: str
    state: State
    due_at: str | None
    due_in_seconds: int | None
    reason: str
    message: str
    taint: str | None
    policy: str | None

    @property
    def why(self) -> str:
        return f"{self.reason}: {self.message}" if self.state is State.HELD else self.message


class TaintRow(View, frozen=True):
    key: str
    value: str
    since: str | None
    age_seconds: int | None

    def __str__(self) -> str:
        age = "(clock not stored)" if self.age_seconds is None else f"for {span(self.age_seconds)}"
        return f"{self.key}={self.value} {age}" if self.value else f"{self.key} {age}"


class NodeRow(View, frozen=True):
    name: str
    ready: str
    taints: list[TaintRow]
    settling: bool
    lingering: bool


def span(seconds: float) -> str:
    """Short enough for a column: whole minutes from an hour on."""
    whole = max(0, round(seconds))
    return format_duration(whole - whole % 60 if whole >= 3600 else whole)


def relative(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago" if seconds else "now"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" + ("" if number == 1 else "s")


def hook_name(hook: HookSpec) -> str:
    return without_secrets(hook.url) or f"the plugin {hook.plugin}"


def grounds(deadline: Deadline) -> str:
    length = format_duration(deadline.seconds)
    if deadline.by_policy:
        return f"its policy's evictAfter allows {length} under {deadline.taint_key}"
    if deadline.by_alternation:
        return f"it tolerates the two health taints for {length} in all"
    if deadline.toleration is None:
        return f"it does not tolerate {deadline.taint_key}"
    return f"it tolerates {deadline.taint_key} for {length}"


def node_row(scene: Scene, name: str) -> NodeRow:
    clocks, state = scene.world.clocks.get(name), scene.manager.live_state
    taints = [
        TaintRow(c.key, c.value, scene.timestamp(c.since), round(scene.now - c.since))
        if scene.is_stored(name, c.id)
        else TaintRow(c.key, c.value, None, None)
        for c in (clocks.taints if clocks else ())
    ]
    is_settling = clocks is not None and scene.world.settling.holds(clocks, scene.now)
    is_lingering = state is not None and name in state.lingering_nodes
    return NodeRow(name, scene.world.nodes.items[name].ready, taints, is_settling, is_lingering)


def pod_row(scene: Scene, case: Case) -> PodRow:
    pod, verdict = case.pod, case.verdict
    state, reason, message = _standing(scene, case)
    deadline = verdict.deadline
    due = deadline.at if deadline and scene.knows_clocks(pod.node) else None
    return PodRow(
        pod.namespace,
        pod.name,
        pod.node,
        state,
        due_at=None if due is None else scene.timestamp(due),
        due_in_seconds=None if due is None else math.ceil(due - scene.now),
        reason=str(reason),
        message=message,
        taint=deadline.taint_key if deadline else None,
        policy=verdict.policy.name if verdict.policy else None,
    )


def _standing(scene: Scene, case: Case) -> tuple[State, str, str]:
    pod, verdict = case.pod, case.verdict
    if pod.deletion_timestamp:
        return _leaving(scene, pod, scene.api.clock.to_wall(scene.now) - parse_timestamp(pod.deletion_timestamp))
    if not case.is_ours(scene.world):
        selector = scene.world.settings.pod_selector
        return State.UNMANAGED, "NotSelected", f"--pod-selector={selector} leaves it to the built-in evictor"
    if verdict.step is Step.KEEP:
        if pod.is_mirror:
            return State.STAYS, "Mirror", "it mirrors a static pod, which deleting it would not stop"
        if pod.node in scene.world.clocks:
            return State.STAYS, "Tolerated", "it tolerates every NoExecute taint of its node for ever"
        if pod.node and pod.node not in scene.world.nodes.items:
            return State.STAYS, "NoNode", "its node does not exist, so pod garbage collection will remove it"
        return State.STAYS, "NoTaint", "its node has no NoExecute taint" if pod.node else "it is not on a node"
    is_known = scene.knows_clocks(pod.node)
    written = conditions.written(pod).get(conditions.HELD)
    if verdict.step is Step.LEARN:  # It is we who could not read something, and the leader may have.
        return (State.HELD, *written) if written else (State.UNKNOWN, Reason.FACTS_UNREADABLE, unread(case))
    # Without the leader's clock the pod may not look due from here, but its condition shows that it is.
    if hold := case.hold(scene.now) or (None if is_known else written):
        return State.HELD, *hold
    if verdict.step is Step.EVICT:
        return _due(scene, pod, verdict)
    assert verdict.deadline
    if not is_known:
        return State.COUNTING, "ClockNotStored", f"{grounds(verdict.deadline)}, but a clock of its node is not stored"
    return State.COUNTING, "Tolerating", grounds(verdict.deadline)


def unread(case: Case) -> str:
    cause = case.outcome.message if case.outcome else "its namespace was not found"
    return f"its policy could not be checked, because {cause}"


def _leaving(scene: Scene, pod: Pod, overdue_seconds: float) -> tuple[State, str, str]:
    started = pod.condition(conditions.STARTED)
    if started:
        cause = f"evicted: {started.message}"
    else:
        cause = "evicted by the built-in" if conditions.has_mark(pod) else "deleted by someone else"
    if overdue_seconds < _STUCK_SECONDS:
        return State.TERMINATING, started.reason if started else "Deleted", cause
    node = scene.world.nodes.items.get(pod.node)
    waits_for = "a finalizer or its kubelet" if node and node.is_ready else "its node to return or be deleted"
    return State.STUCK, "StuckTerminating", f"terminating {span(overdue_seconds)} too long; it waits for {waits_for}"


def _due(scene: Scene, pod: Pod, verdict: Verdict) -> tuple[State, str, str]:
    if not scene.manager.summary.running:
        return State.DUE, "NoLeader", "its time is up, and no leader is running"
    if not scene.brake.has_place_for(pod.node):
        rate = scene.world.settings.pod_eviction_rate
        return State.PACED, "Paced", f"many nodes are losing pods, so it waits for one of {rate:g} evictions a second"
    if verdict.hook and not conditions.is_marked_by_us(pod):
        return State.DUE, "Reviewing", f"{hook_name(verdict.hook)} is being asked"
    return State.DUE, "Evicting", "it is being evicted"

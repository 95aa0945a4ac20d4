"""A dry run's pretended writes, laid over the real nodes so that each is decided once and the next follows from it.

Beside another node lifecycle controller, it also says where the two part: at once when that one does what we would
not, and after a grace period when it has not done what we would.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubeloop.clock import Clock
from kubeloop.logs import Log
from kubeloop.objects import Taint
from nodelifecycle.conditions import KUBELET_CONDITIONS
from nodelifecycle.heartbeats import Heartbeats, posted_status
from nodelifecycle.metrics import Metrics
from nodelifecycle.nodes import UNKNOWN, Condition, Node
from nodelifecycle.pods import Pod
from nodelifecycle.settings import Settings
from nodelifecycle.taints import Edit, Situation, awaits_health_taint, describe, is_health_taint, is_owned, plan
from nodelifecycle.zones import Brake

log = Log(__name__)

_UNKNOWN = "mark the node Unknown"


@dataclass(slots=True)
class _Pretence:
    real: Node
    unknown_since: str | None = None
    taints: dict[tuple[str, str], Taint | None] = field(default_factory=dict)
    """By key and effect. None is a removal."""
    labels: tuple[tuple[str, str], ...] = ()
    rule_record: str | None = None
    pods: set[str] = field(default_factory=set)
    unmatched: dict[object, tuple[str, float]] = field(default_factory=dict)
    """Our actions that nobody else has taken, each with its description and time."""

    def view(self) -> Node:
        node = self.real
        if self.unknown_since:
            others = (c for c in node.conditions if c.type not in KUBELET_CONDITIONS)
            unknown = (Condition(type_, UNKNOWN, None, self.unknown_since) for type_ in KUBELET_CONDITIONS)
            node = replace(node, ready=UNKNOWN, conditions=(*unknown, *others))
        kept = (taint for taint in node.taints if (taint.key, taint.effect) not in self.taints)
        return replace(
            node,
            taints=(*kept, *filter(None, self.taints.values())),
            labels_owed=tuple(label for label in node.labels_owed if label not in self.labels),
            rule_record=node.rule_record if self.rule_record is None else self.rule_record,
        )


class Shadow:
    def __init__(self, clock: Clock, heartbeats: Heartbeats, metrics: Metrics, settings: Settings) -> None:
        self._now = clock.now
        self._heartbeats = heartbeats
        self._metrics = metrics
        self._settings = settings
        self._nodes: dict[str, _Pretence] = {}
        self._has_company = False
        self.brake_on: Callable[[Node], Brake] = lambda node: Brake.NONE

    def overlay(self, real: Node) -> Node:
        pretence = self._nodes.setdefault(real.name, _Pretence(real))
        old, pretence.real = pretence.real, real
        if not self._settings.rules_only:
            self._compare(pretence, old, real)
        # A kubelet that is back would have replaced Unknown with its own status.
        if real.ready == UNKNOWN or posted_status(old, real) or self._heartbeats.is_reporting(real.name):
            pretence.unknown_since = None
            pretence.unmatched.pop(_UNKNOWN, None)
        self._drop_what_is_real(pretence)
        return pretence.view()

    def forget(self, name: str) -> None:
        del self._nodes[name]

    def mark_unknown(self, node: Node, stamp: str) -> Node:
        pretence = self._nodes[node.name]
        pretence.unknown_since = stamp
        pretence.unmatched[_UNKNOWN] = _UNKNOWN, self._now()
        return pretence.view()

    def edit(self, node: Node, edit: Edit) -> Node:
        pretence = self._nodes[node.name]
        for step in edit.steps:
            identity = step.taint.key, step.taint.effect
            pretence.taints[identity] = step.taint if step.adds else None
            if is_owned(step.taint):
                pretence.unmatched[identity] = _action(step.taint, adds=step.adds), self._now()
        pretence.labels += edit.labels
        if edit.rule_record != node.rule_record:
            pretence.rule_record = edit.rule_record
        self._drop_what_is_real(pretence)
        return pretence.view()

    def mark_pod(self, pod: Pod) -> None:
        pretence = self._nodes[pod.node]
        pretence.pods.add(pod.uid)
        pretence.unmatched[pod.uid] = f"mark pod {pod} not ready", self._now()

    def has_marked(self, pod: Pod) -> bool:
        return pod.uid in self._nodes[pod.node].pods

    def settle_pod(self, pod: Pod) -> None:
        """It is gone, or really not ready."""
        pretence = self._nodes[pod.node]
        pretence.pods.discard(pod.uid)
        pretence.unmatched.pop(pod.uid, None)

    def forget_pods(self, name: str) -> None:
        if pretence := self._nodes.get(name):
            while pretence.pods:
                pretence.unmatched.pop(pretence.pods.pop(), None)

    def report_unmatched(self) -> None:
        """Says nothing until another controller has been seen at work."""
        overdue = self._now() - self._settings.node_monitor_grace_period
        for name, pretence in self._nodes.items() if self._has_company else ():
            for key in [key for key, (_, moment) in pretence.unmatched.items() if moment < overdue]:
                self._differ(name, built_in="nothing", ours=pretence.unmatched.pop(key)[0])

    def _drop_what_is_real(self, pretence: _Pretence) -> None:
        real = _taints(pretence.real)
        for identity, taint in list(pretence.taints.items()):
            if (taint is not None) == (identity in real):
                del pretence.taints[identity]
                pretence.unmatched.pop(identity, None)

    def _compare(self, pretence: _Pretence, old: Node, new: Node) -> None:
        if new.ready == UNKNOWN != old.ready:
            quiet_seconds = self._heartbeats.quiet_seconds(new.name, self._now())
            is_alive = not pretence.unknown_since and quiet_seconds < self._settings.node_monitor_grace_period / 2
            self._judge(new, _UNKNOWN, f"it was heard from {quiet_seconds:.0f}s ago" if is_alive else None)
        before, after = _taints(old), _taints(new)
        brake = self.brake_on(new)
        edit = plan(new, Situation(all_zones_down=brake is Brake.ALL_ZONES_DOWN), "")
        undone = {(step.taint.key, step.taint.effect): step.cause for step in edit.steps} if edit else {}
        for identity in sorted(before.keys() ^ after.keys()):
            adds = identity in after
            if not is_owned(taint := (after if adds else before)[identity]):
                continue
            objection = undone.get(identity)
            if is_health_taint(taint) and not objection and identity not in pretence.taints:
                if adds and awaits_health_taint(old) and brake not in (Brake.NONE, Brake.SLOWED):
                    objection = f"the zone is {brake}"
                elif not adds and awaits_health_taint(new) and brake is not Brake.ALL_ZONES_DOWN:
                    objection = f"Ready is {new.ready}"
            self._judge(new, _action(taint, adds=adds), objection)

    def _judge(self, node: Node, action: str, objection: str | None) -> None:
        self._has_company = True
        if objection:
            self._differ(node.name, built_in=action, ours="nothing", cause=objection)
        else:
            log.info("the built-in agrees", node=node.name, action=action)

    def _differ(self, name: str, **fields: str) -> None:
        self._metrics.differences.inc()
        log.warning("the built-in differs", node=name, **fields)


def _taints(node: Node) -> dict[tuple[str, str], Taint]:
    return {(taint.key, taint.effect): taint for taint in node.taints}


def _action(taint: Taint, *, adds: bool) -> str:
    return f"{'add' if adds else 'remove'} taint {describe(taint)}"

"""When a pod may be evicted: a second implementation of the documented rules, over the recorded history.

It reads only what the tests generate: `Exists` and `Equal`, `matchLabels`, and durations in whole seconds.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubesandbox import objects
from kubesandbox.api import Json
from tests.oracle.record import EVICTOR, LOST, TAINTER, Record, Version

HEALTH = (objects.NOT_READY, objects.UNREACHABLE)
QUORUM = 2
"""The test hook approves a member of a group only while this many others are ready."""
LOCAL_VOLUME = "data"
"""The tests give this name to every volume whose data the pod would lose, and to no other."""
OWN_NAMESPACE = "kube-system"
_SPEC_FIELDS = {
    "priority",
    "match",
    "action",
    "evictAfter",
    "maxHold",
    "groupByLabel",
    "respectDisruptionBudgets",
    "hook",
}
_MATCH_FIELDS = {"podSelector", "taintKeys", "localStorage"}


class Group(NamedTuple):
    """The pods that have these labels, and this StatefulSet unless it is None."""

    labels: Json
    owner: str | None = None

    def has(self, pod: Json) -> bool:
        return self.labels.items() <= _labels(pod).items() and self.owner in (None, _owner(pod, "StatefulSet"))


class Forecast(NamedTuple):
    due_at: float = math.inf
    """Infinite if nothing on the node evicts the pod."""
    bypass_at: float = math.inf
    """From this time, `maxHold` or `action: Evict` evicts the pod whatever a hook or a Hold says."""
    is_held: bool = False
    group: Group | None = None
    hook_url: str = ""
    """Empty for the hook of `--hook-url`."""
    evicts_on_hook_failure: bool = False
    attempt_key: object = None
    """The parts of the deciding policy that the hook's answer depends on."""


def always_vetoes(labels: Json, annotations: Json) -> bool:
    """Whether the test hook vetoes a pod, whatever the state of its group."""
    return labels.get("verdict") == "veto" or annotations.get("backup") == "running"


_PLACEHOLDER = "Equal", "NoExecute", 0


def no_execute(node: Json) -> list[Json]:
    return [taint for taint in node.get("spec", {}).get("taints", ()) if taint["effect"] == "NoExecute"]


def matching_tolerations(pod: Json, taint: Json) -> list[Json]:
    return [
        each
        for each in pod["spec"].get("tolerations", ())
        if each.get("key") in (None, taint["key"])
        and (each["operator"] == "Exists" or each.get("value") == taint.get("value"))
    ]


def is_placeholder(toleration: Json) -> bool:
    """Whether it is like those that the manager appends. Such a one is as good as none."""
    return (toleration["operator"], toleration.get("effect"), toleration.get("tolerationSeconds")) == _PLACEHOLDER


def own_tolerations(pod: Json) -> list[Json]:
    return [each for each in pod["spec"].get("tolerations", ()) if not is_placeholder(each)]


def tolerated_seconds(pod: Json, taint: Json) -> float:
    for toleration in matching_tolerations(pod, taint):
        if not is_placeholder(toleration):
            return float(max(0, toleration.get("tolerationSeconds", math.inf)))
    return 0


def forecast(record: Record, pod: Json, node_versions: Sequence[Version], policies: Json, *, now: float) -> Forecast:
    """What should happen to `pod` on the last of `node_versions`. A health taint on a Ready node is ignored."""
    if not node_versions or "kubernetes.io/config.mirror" in pod["metadata"].get("annotations", {}):
        return Forecast()
    node = node_versions[-1].item
    evicting_taints = [taint for taint in no_execute(node) if tolerated_seconds(pod, taint) < math.inf]
    is_system = pod["metadata"]["namespace"] == OWN_NAMESPACE and _owner(pod, "ReplicaSet") is not None
    is_our_replica = is_system and _labels(pod).get("app.kubernetes.io/name") in (EVICTOR, TAINTER)
    name, policy = _deciding({} if is_our_replica else policies, pod, evicting_taints)
    bound_at = next(each.at.start for each in record.pods[pod["metadata"]["uid"]] if "nodeName" in each.item["spec"])

    def allowed(taint: Json) -> float:
        seconds = tolerated_seconds(pod, taint)
        is_replaced = "evictAfter" in policy and seconds < math.inf and _covers(policy, taint)
        return _seconds(policy["evictAfter"]) if is_replaced else seconds

    deadlines = []
    for taint in evicting_taints:
        if taint["key"] in HEALTH:
            if objects.status_of(node, "Ready") == "True":
                continue
            longer = max(allowed({"key": key}) for key in HEALTH)
            deadlines.append(max(bound_at, since(record, node_versions, is_health, now)) + longer)
        deadlines.append(max(bound_at, since(record, node_versions, _is_like(taint), now)) + allowed(taint))
    due_at = min(deadlines, default=math.inf)
    patience = 0 if policy.get("action") == "Evict" else _seconds(policy.get("maxHold", "infs"))
    is_held, group, hook = policy.get("action") == "Hold", _group(policy, pod), policy.get("hook", {})
    url = hook.get("url", "")
    by_default = "Evict" if record.evicts_on_hook_failure and not url else "Hold"
    evicts = is_system or hook.get("failurePolicy", by_default) == "Evict"
    attempt_key = name, is_held, group, url, policy.get("evictAfter")
    return Forecast(due_at, due_at + patience, is_held, group, url, evicts, attempt_key)


def is_health(taint: Json) -> bool:
    return taint["key"] in HEALTH


def since(record: Record, versions: Sequence[Version], counts: Callable[[Json], bool], now: float) -> float:
    """Since when the node has had a taint for which `counts` is true, without a break.

    A break is ignored if no manager could have seen it: an identical taint is there before and after it, and a watch
    has been refused with 410 Gone since it began.
    """
    uid, start = versions[-1].item["metadata"]["uid"], math.inf
    seen: list[Json] = []
    broke_at = None
    for version in reversed(versions):
        if not version.item or version.item["metadata"]["uid"] != uid:
            break
        taints = list(filter(counts, no_execute(version.item)))
        if not taints:
            broke_at = version.at.start
        elif broke_at is None or (
            any(taint in seen for taint in taints) and any(broke_at <= at <= now for at in record.history_lost_at)
        ):
            start, broke_at = version.at.start, None
            seen += taints
    return start


def _is_like(taint: Json) -> Callable[[Json], bool]:
    return lambda other: (other["key"], other.get("value")) == (taint["key"], taint.get("value"))


def _deciding(policies: Json, pod: Json, evicting_taints: Sequence[Json]) -> tuple[str, Json]:
    """The name and spec of the policy that decides the pod. One that is lost or has an unknown field is a Hold."""
    has_local_storage = any(volume["name"] == LOCAL_VOLUME for volume in pod["spec"].get("volumes", ()))
    for name, policy in sorted(policies.items(), key=lambda named: (-named[1].get("priority", 0), named[0])):
        match = policy.get("match", {})
        if (
            _selector(policy).items() <= _labels(pod).items()
            and match.get("localStorage") in (None, has_local_storage)
            and any(_covers(policy, taint) for taint in evicting_taints)
        ):
            is_usable = LOST not in policy and policy.keys() <= _SPEC_FIELDS and match.keys() <= _MATCH_FIELDS
            return name, policy if is_usable else {"action": "Hold"}
    return "", {}


def _group(policy: Json, pod: Json) -> Group | None:
    keys, labels = policy.get("groupByLabel", "").split(","), _labels(pod)
    if all(key in labels for key in keys):
        return Group(_selector(policy) | {key: labels[key] for key in keys})
    return Group({}, owner) if (owner := _owner(pod, "StatefulSet")) else None


def _selector(policy: Json) -> Json:
    return dict(policy.get("match", {}).get("podSelector", {}).get("matchLabels", {}))


def _labels(pod: Json) -> Json:
    return dict(pod["metadata"].get("labels", {}))


def _owner(pod: Json, kind: str) -> str | None:
    return next((each["name"] for each in pod["metadata"].get("ownerReferences", ()) if each["kind"] == kind), None)


def _covers(policy: Json, taint: Json) -> bool:
    keys = policy.get("match", {}).get("taintKeys")
    return not keys or taint["key"] in keys or (is_health(taint) and any(key in HEALTH for key in keys))


def _seconds(duration: str) -> float:
    return float(duration.removesuffix("s"))

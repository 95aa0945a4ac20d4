"""When a pod may go, worked out afresh from the documented rules and the true history.

It reads only what the stories use: `Exists` and `Equal`, `matchLabels`, and durations in whole seconds.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kubesandbox import objects
from kubesandbox.api import Json
from kubesandbox.chaos.record import Record, Version

HEALTH = (objects.NOT_READY, objects.UNREACHABLE)
QUORUM = 2
"""The stories' hook lets a member of a group go only while this many others are ready."""


class Fate(NamedTuple):
    due_at: float = math.inf
    """Infinite if nothing on the node evicts the pod."""
    unasked_at: float = math.inf
    """From when it goes whatever a hook or a Hold says."""
    is_held: bool = False


def no_execute(node: Json) -> list[Json]:
    return [taint for taint in node.get("spec", {}).get("taints", ()) if taint["effect"] == "NoExecute"]


def tolerated_seconds(pod: Json, taint: Json) -> float:
    for toleration in pod["spec"].get("tolerations", ()):
        if toleration.get("key") in (None, taint["key"]) and (
            toleration["operator"] == "Exists" or toleration.get("value") == taint.get("value")
        ):
            return float(max(0, toleration.get("tolerationSeconds", math.inf)))
    return 0


def fate(record: Record, pod: Json, node_versions: Sequence[Version], policies: Json, *, now: float) -> Fate:
    """Of `pod` on the last of `node_versions`. A health taint counts only while the node is not Ready."""
    node = node_versions[-1].item
    threats = [taint for taint in no_execute(node) if tolerated_seconds(pod, taint) < math.inf]
    policy = _deciding(policies, pod, threats)
    bound_at = next(each.at.start for each in record.pods[pod["metadata"]["uid"]] if "nodeName" in each.item["spec"])

    def allowed(taint: Json) -> float:
        seconds = tolerated_seconds(pod, taint)
        is_replaced = "evictAfter" in policy and seconds < math.inf and _covers(policy, taint)
        return _seconds(policy["evictAfter"]) if is_replaced else seconds

    deadlines = []
    for taint in threats:
        if taint["key"] in HEALTH:
            if objects.status_of(node, "Ready") == "True":
                continue
            longer = max(allowed({"key": key}) for key in HEALTH)
            deadlines.append(max(bound_at, since(record, node_versions, is_health, now)) + longer)
        deadlines.append(max(bound_at, since(record, node_versions, _is_like(taint), now)) + allowed(taint))
    due_at = min(deadlines, default=math.inf)
    patience = 0 if policy.get("action") == "Evict" else _seconds(policy.get("maxHold", "infs"))
    return Fate(due_at, due_at + patience, policy.get("action") == "Hold")


def is_health(taint: Json) -> bool:
    return taint["key"] in HEALTH


def since(record: Record, versions: Sequence[Version], counts: Callable[[Json], bool], now: float) -> float:
    """Since when the node has had a taint that `counts`, without a break.

    A break is overlooked where nobody could have known of it: the very same taint stands on both sides, and the
    API server has lost its history since the break began.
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


def _deciding(policies: Json, pod: Json, threats: Sequence[Json]) -> Json:
    labels = pod["metadata"].get("labels", {}).items()
    for _, policy in sorted(policies.items(), key=lambda named: (-named[1].get("priority", 0), named[0])):
        wanted = policy.get("match", {}).get("podSelector", {}).get("matchLabels", {}).items()
        if wanted <= labels and any(_covers(policy, taint) for taint in threats):
            return dict(policy)
    return {}


def _covers(policy: Json, taint: Json) -> bool:
    keys = policy.get("match", {}).get("taintKeys")
    return not keys or taint["key"] in keys or (is_health(taint) and any(key in HEALTH for key in keys))


def _seconds(duration: str) -> float:
    return float(duration.removesuffix("s"))

"""Whether a group could spare a member, by the true history of its pods and their nodes."""

from collections.abc import Iterator

from kubesandbox import objects
from kubesandbox.api import Json
from tests.oracle.record import Record, Span, Version, current_at, current_during, is_marked, is_ready
from tests.oracle.rules import QUORUM, Group

_LIST_SECONDS = 35.0
"""The longest that one list of a group's members or nodes can take."""
_SHARED_SECONDS = 1.0
"""A manager reuses one read of a node for this long."""


def can_spare(record: Record, pod: Json, group: Group, now: float) -> bool:
    """Whether enough other members are healthy at this very moment, and not about to be evicted."""
    members = (current_at(versions, now) for versions in other_members(record, pod, group))
    nodes = (record.nodes.get(each["spec"].get("nodeName"), []) for each in members if _stays(each))
    return sum(objects.status_of(current_at(node, now), "Ready") == "True" for node in nodes) >= QUORUM


def could_spare(record: Record, pod: Json, group: Group, *, asked_at: float, sent: Span, landed_at: float) -> bool:
    """Whether enough other members were healthy, as recently as the manager can know, and had not been evicted.

    It reads the members just before it asks the hook, and then follows their nodes until it sends the write.
    """
    counted_at = max(record.before(asked_at, record.requests_seconds), asked_at - 2 * _LIST_SECONDS)
    watched_at = max(record.cache_current_at(sent.start), counted_at - _SHARED_SECONDS)
    # A member evicted without approval, as under `maxHold`, counts as gone only if it went before this write was sent.
    # It may overtake the write, because it would have been evicted afterwards anyway.
    evicted = {
        objects.uid_of(each)
        for each, write in record.evictions()
        if write.at.end < (landed_at if _was_approved(record, objects.uid_of(each), write) else sent.end)
    }
    healthy = {
        objects.name_of(member)
        for versions in other_members(record, pod, group)
        for index in current_during(versions, Span(counted_at, landed_at))
        if is_ready(member := versions[index].item) and objects.uid_of(member) not in evicted
        if _was_ready(record.nodes.get(member["spec"].get("nodeName"), []), Span(watched_at, landed_at))
    }
    return len(healthy) >= QUORUM


def other_members(record: Record, pod: Json, group: Group) -> Iterator[list[Version]]:
    """The versions of each other member. No test changes the labels or the owner that make a pod a member."""
    return (each for uid, each in record.pods.items() if uid != objects.uid_of(pod) and group.has(each[0].item))


def _stays(pod: Json) -> bool:
    return is_ready(pod) and not is_marked(pod)


def _was_ready(node: list[Version], span: Span) -> bool:
    return any(objects.status_of(node[index].item, "Ready") == "True" for index in current_during(node, span))


def _was_approved(record: Record, uid: str, write: Version) -> bool:
    return any(each.decision == "approve" and each.at <= write.at.end for each in record.answers.get(uid, ()))

"""Turns a real run into the oracle's record: etcd says what changed, and the audit log who changed it and when."""

import bisect
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from urllib.parse import parse_qs, urlsplit

from kubesandbox import audit, objects
from kubesandbox.api import Json
from kubesandbox.audit import Request
from tests.chaos.history import Change
from tests.oracle.record import EVICTOR, TAINTER, Answer, Fault, Record, Sender, Span, Version, executable_of

AUDIT_POLICY = audit.POLICY | {
    "rules": [
        {"level": "None", "users": ["system:apiserver"]},
        {
            "level": "RequestResponse",
            "verbs": audit.WRITES,
            "resources": [
                {"group": "", "resources": ["pods", "pods/*", "nodes", "nodes/*"]},
                {"group": "coordination.k8s.io"},
                {"group": "taintmanager.dev"},
            ],
        },
        {"level": "None", "nonResourceURLs": ["*"]},
        {"level": "Metadata"},
    ]
}
_TRAVEL_SECONDS = 0.5
"""The longest from a controller's last check to its write reaching the API server, with no fault in the way."""


@dataclass
class FaultLog:
    """The injected faults and the hook's answers, which no server's log shows. Times are seconds since the epoch."""

    grace_seconds: float
    settle_seconds: float
    answers: list[Answer] = field(default_factory=list)
    storms: list[Fault] = field(default_factory=list)
    """From each round's first fault until the last request that a fault can have left hanging has timed out."""
    delays: list[tuple[str, Span]] = field(default_factory=list)
    """When a user was paused, or its link stalled."""
    kubelet_stops: list[tuple[str, float]] = field(default_factory=list)
    """When each node's kubelet was stopped."""
    fresh_starts: list[tuple[str, float]] = field(default_factory=list)
    history_losses: list[tuple[float, int]] = field(default_factory=list)
    """Pairs of a time and a revision: from then on, a watch from an older revision may get 410 Gone."""


def record_of(
    changes: Sequence[Change], requests: Sequence[Request], users: Mapping[str, str], fault_log: FaultLog, until: float
) -> Record:
    """`changes` are complete up to the time `until`. A later write may rest on a Lease that they do not show yet.

    `users` has the user of each identity that a Lease can name.
    """
    record = Record(fault_log.grace_seconds, fault_log.settle_seconds, _TRAVEL_SECONDS)
    record.faults, record.fresh_starts = fault_log.storms, fault_log.fresh_starts
    causes = _causes(changes, requests)
    audited = sorted(causes)
    heartbeats: dict[str, list[Span]] = defaultdict(list)
    for change in changes:
        name, item = objects.name_of(change.item), {} if change.is_gone else change.item
        at = _when(change.revision, audited, causes)
        if change.resource == "evictionpolicies":
            record.add_policy_version(name, item.get("spec"), at)
        elif change.resource == "configmaps":
            record.add_config_map_version(name, item, at)
        elif change.resource == "leases" and name in (EVICTOR, TAINTER):
            record.add_lease_holder(name, users.get(change.item["spec"].get("holderIdentity")), at)
        elif change.resource == "leases":
            heartbeats[name].append(at)
        # A forced delete makes two changes in etcd. Skip the first, since the audit entry describes the second.
        elif change.is_gone or item["metadata"].get("deletionGracePeriodSeconds") != 0:
            versions = record.nodes[name] if change.resource == "nodes" else record.pods[objects.uid_of(change.item)]
            if cause := causes.get(change.revision):
                sender = _sender(cause, fault_log) if executable_of(cause.user) else None
            else:
                sender = _unaudited_sender(at, fault_log) if _was_written_by_a_controller(item) else None
            versions.append(Version(item, at, sender))
    for node, died_at in fault_log.kubelet_stops:
        for last, following in pairwise([*heartbeats[node], Span(math.inf, math.inf)]):
            if last.start <= died_at < following.end:
                record.silences[node].append(Span(last.start, following.end))
    for answer in sorted(fault_log.answers, key=lambda each: each.at):
        record.answers[answer.uid].append(answer)
    for request in (each for each in requests if each.received_at <= until):
        executable = executable_of(request.user)
        if executable and request.is_write and request.resource not in ("leases", "selfsubjectaccessreviews"):
            record.writes.append((executable, _sender(request, fault_log)))
    record.add_node_reads(
        (each.user, "refused" if _watches_from_lost_history(each, fault_log) else each.verb, each.answered_at)
        for each in requests
        if executable_of(each.user) == EVICTOR and each.resource == "nodes" and each.verb in ("list", "watch")
    )
    return record


def _causes(changes: Sequence[Change], requests: Sequence[Request]) -> dict[int, Request]:
    """The audited request that made each change, by etcd revision."""
    by_version: dict[tuple[str, str], Request] = {}
    deletes: dict[str, Request] = {}
    for request in sorted(requests, key=lambda each: each.answered_at):
        if request.is_write and request.succeeded and request.response:
            about = request.response.get("details") or request.response["metadata"]
            # A later write that changes nothing is answered with the same version.
            by_version.setdefault((about.get("uid", ""), about.get("resourceVersion", "")), request)
            is_final = not about.get("deletionGracePeriodSeconds")
            if request.verb == "delete" and is_final:
                deletes.setdefault(about.get("uid", ""), request)
    causes = {}
    for change in changes:
        uid = objects.uid_of(change.item)
        if cause := deletes.get(uid) if change.is_gone else by_version.get((uid, str(change.revision))):
            causes[change.revision] = cause
    return causes


def _when(revision: int, audited: Sequence[int], causes: dict[int, Request]) -> Span:
    """When a change was made. One with no audit entry lies between the nearest changes that have one."""
    before, after = bisect.bisect_right(audited, revision) - 1, bisect.bisect_left(audited, revision)
    return Span(
        causes[audited[before]].received_at if before >= 0 else -math.inf,
        causes[audited[after]].answered_at if after < len(audited) else math.inf,
    )


def _sender(request: Request, fault_log: FaultLog) -> Sender:
    delays = [span for user, span in fault_log.delays if user == request.user]
    return Sender(request.user, Span(_earliest_sending(request.received_at, delays), request.received_at))


def _unaudited_sender(at: Span, fault_log: FaultLog) -> Sender:
    return Sender("", Span(_earliest_sending(at.start, [span for _, span in fault_log.delays]), at.end))


def _earliest_sending(received_at: float, delays: Sequence[Span]) -> float:
    earliest = received_at - _TRAVEL_SECONDS
    for delay in sorted(delays, key=lambda span: -span.end):
        if delay.start <= received_at and delay.end >= earliest:
            earliest = min(earliest, delay.start - _TRAVEL_SECONDS)
    return earliest


def _was_written_by_a_controller(item: Json) -> bool:
    """Only a controller sets `DisruptionTarget` or deletes a pod with a grace period in a chaos run."""
    return bool(item) and (objects.is_terminating(item) or objects.status_of(item, "DisruptionTarget") == "True")


def _watches_from_lost_history(request: Request, fault_log: FaultLog) -> bool:
    if request.verb != "watch":
        return False
    version = int(parse_qs(urlsplit(request.uri).query)["resourceVersion"][0])
    return any(since <= request.received_at and version < floor for since, floor in fault_log.history_losses)

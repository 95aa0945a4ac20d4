"""Checks the brake on mass eviction.

In any five minutes, a tenth of the nodes (at least two) may lose pods at full speed. All other nodes share one rate
limit.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from tests.oracle.policies import STORE_SECONDS
from tests.oracle.record import ROUNDING_SECONDS, Record, Span, Violation, current_during
from tests.oracle.rules import no_execute

WINDOW_SECONDS = 300.0
EVICTIONS_PER_SECOND = 10.0
_BURST = 2


class _Eviction(NamedTuple):
    sent_at: float
    started_at: float
    """The earliest time that it can have passed the rate limit. Slow requests after that can bunch the deletes."""
    node: str
    user: str


def _fast_node_limit(record: Record) -> int:
    return max(2, len(record.nodes) // 10)


def may_be_on(record: Record, span: Span) -> bool:
    """Whether more nodes were tainted, then or in the five minutes before, than may lose pods at full speed."""
    window = Span(span.start - WINDOW_SECONDS, span.end)
    tainted = sum(
        any(no_execute(versions[index].item) for index in current_during(versions, window))
        for versions in record.nodes.values()
    )
    return tainted > _fast_node_limit(record)


def too_fast(record: Record) -> Iterator[Violation]:
    evictions = _without_unstored(record, sorted(_evictions(record)))
    for index, first in enumerate(evictions):
        window = [each for each in evictions[index:] if each.sent_at < first.sent_at + WINDOW_SECONDS]
        nodes = sorted({each.node for each in window})
        choices = combinations(nodes, min(len(nodes), _fast_node_limit(record)))
        if not any(_keep_the_pace([each for each in window if each.node not in fast]) for fast in choices):
            yield Violation("too-fast", f"{len(window)} pods left {', '.join(nodes)}", first.sent_at)
            return
        if window[-1] is evictions[-1]:
            return


def _evictions(record: Record) -> Iterator[_Eviction]:
    for pod, write in record.evictions():
        if sender := write.sender:
            started_at = record.before(sender.sent.start, record.writes_seconds)
            yield _Eviction(sender.sent.end, started_at, pod["spec"].get("nodeName", ""), sender.user)


def _without_unstored(record: Record, evictions: list[_Eviction]) -> list[_Eviction]:
    """Leave out a node's evictions if a fault may have hidden them from the next leader.

    A leader stores which nodes lost pods at full speed. A fault can stop that write, or the next leader's read of it.
    """
    if len({each.user for each in evictions}) == 1:
        return evictions
    first_at = {(each.node, each.user): each.sent_at for each in reversed(evictions)}
    seconds = STORE_SECONDS + record.requests_seconds
    stored = {key for key, at in first_at.items() if record.before(at + seconds, seconds) > at - ROUNDING_SECONDS}
    return [each for each in evictions if (each.node, each.user) in stored]


def _keep_the_pace(evictions: Sequence[_Eviction]) -> bool:
    """Whether one token bucket could have given each eviction a token between its `started_at` and `sent_at`."""
    spent_until = -math.inf
    for each in evictions:
        if spent_until - (_BURST - 1) / EVICTIONS_PER_SECOND > each.sent_at + ROUNDING_SECONDS:
            return False
        spent_until = max(spent_until, each.started_at) + 1 / EVICTIONS_PER_SECOND
    return True

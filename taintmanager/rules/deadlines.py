"""When a pod's time on a tainted node runs out, always from its current tolerations and the current taints."""

from collections.abc import Sequence
from typing import NamedTuple

from kubeloop.objects import HEALTH_TAINTS
from taintmanager.objects import Toleration
from taintmanager.policy.matching import Policy
from taintmanager.rules.clocks import NodeClocks
from taintmanager.rules.tolerations import FOR_EVER, allowance


class Deadline(NamedTuple):
    at: float
    taint_key: str
    seconds: float
    toleration: Toleration | None
    by_policy: bool = False
    """`seconds` is the policy's `evictAfter`."""
    by_alternation: bool = False
    """It counts from `NodeClocks.health_since`, so across swaps between not-ready and unreachable."""

    @property
    def is_health(self) -> bool:
        return self.taint_key in HEALTH_TAINTS


def deadlines(
    tolerations: Sequence[Toleration], clocks: NodeClocks, bound_at: float, policy: Policy | None
) -> list[Deadline]:
    """Every deadline that the pod has, earliest first."""

    def deadline(key: str, value: str, since: float) -> Deadline:
        seconds, toleration, _ = allowance(tolerations, key, value)
        start = max(since, bound_at)
        if policy and policy.evict_after is not None and seconds != FOR_EVER and policy.covers(key):
            return Deadline(start + policy.evict_after, key, policy.evict_after, toleration, by_policy=True)
        return Deadline(start + seconds, key, seconds, toleration)

    found = [deadline(clock.key, clock.value, clock.since) for clock in clocks.taints]
    if clocks.health_since is not None:
        # Each swap of one health taint for the other starts a new clock, so a flapping node could keep pods for ever.
        values = {clock.key: clock.value for clock in clocks.taints}
        both = [deadline(key, values.get(key, ""), clocks.health_since) for key in sorted(HEALTH_TAINTS)]
        found.append(max(both, key=_at)._replace(by_alternation=True))
    return sorted((deadline for deadline in found if deadline.at != FOR_EVER), key=_at)


def _at(deadline: Deadline) -> float:
    return deadline.at

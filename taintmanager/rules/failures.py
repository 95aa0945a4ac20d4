"""When a pod may go although its hook has given no answer."""

import math
from typing import NamedTuple, Self

TRIES = 3
_SHORTEST_OUTAGE_SECONDS = 3.0
"""One pod's three tries take this long with their pauses. A refused connection can fail many pods in far less."""
_LONGEST_GAP_SECONDS = 30.0


class Outage(NamedTuple):
    """The evidence that a hook is down: its failed tries since it last answered.

    Only each pod's first three tries count. A pod that fails for hours says nothing about how the hook treats others.
    """

    failed_at: float = -math.inf
    """When the latest try failed."""
    rounds: int = 0
    """How many times in a row it has failed. Tries that overlap in time count as one."""
    began_at: float = math.inf
    round_ended_at: float = -math.inf
    pods: frozenset[str] = frozenset()
    """The UIDs of the first three pods that it failed on."""

    def after_failure(self, uid: str, began_at: float, now: float) -> Self:
        if began_at - self.failed_at > _LONGEST_GAP_SECONDS:  # The hook may have recovered while nobody asked it.
            self = type(self)(round_ended_at=self.round_ended_at)
        pods = self.pods | {uid} if len(self.pods) < TRIES else self.pods
        if began_at < self.round_ended_at:
            return self._replace(failed_at=now, pods=pods)
        return type(self)(now, self.rounds + 1, min(self.began_at, began_at), now, pods)

    def is_certain(self, now: float) -> bool:
        """Whether the hook is known to be down."""
        is_long = self.rounds >= TRIES and self.failed_at - self.began_at >= _SHORTEST_OUTAGE_SECONDS
        return is_long and len(self.pods) >= TRIES and now - self.failed_at <= _LONGEST_GAP_SECONDS


def may_go_unanswered(*, failures: int, is_hook_down: bool, was_vetoed: bool, evicts_on_failure: bool) -> bool:
    """`failures` are the tries about this pod. It always gets one, since the hook may fail only on other pods."""
    return evicts_on_failure and failures >= (1 if is_hook_down else TRIES) and not was_vetoed

"""Every line that a due pod can wait in. Each hook and each group has its own, so one delays only its own pods."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

from taintmanager import reviewers
from taintmanager.decision import Hold, Reason
from taintmanager.gates import Gate, Pair
from taintmanager.groups import Group
from taintmanager.objects import Pod
from taintmanager.settings import HookSpec

_FAST_PLACES = 96
"""As many as write at once, twice over, and one hook's reviews."""
_PACED_SECONDS = 2
"""How much slow-paced work is approved ahead. More would wait so long that approvals expire."""
_SMALL_JOBS = 8


@dataclass(slots=True)
class _Turn:
    gate: Gate
    is_disturbed: bool = False


class Lines:
    def __init__(self, on_room: Callable[[Gate], None], *, paced_rate: float) -> None:
        self._on_room = on_room
        self.fast = Gate(_FAST_PLACES, on_room)
        self.paced = Gate(math.ceil(paced_rate * _PACED_SECONDS), on_room)
        self.reads = Gate(_SMALL_JOBS, on_room)
        self.notes = Gate(_SMALL_JOBS, on_room)
        self._hooks: dict[HookSpec, Gate] = {}
        self._turns: dict[Group, _Turn] = {}
        self._counted: set[Group] = set()
        self.leaving: set[str] = set()
        """The UIDs that are being marked and deleted, or that a dry run has pretended to delete."""

    def for_hook(self, spec: HookSpec) -> Gate:
        if spec not in self._hooks:
            excuse = Hold(Reason.WAITING, "its hook is still busy with other pods")
            self._hooks[spec] = Gate(reviewers.concurrency(spec), self._on_room, excuse)
        return self._hooks[spec]

    def for_review(self, spec: HookSpec, line: Gate) -> Pair:
        hook = self.for_hook(spec)
        known = (each for each in hook.queues if isinstance(each, Pair) and each.line is line)
        return next(known, None) or Pair(hook, line)

    def paced_uids(self) -> Iterator[str]:
        return (uid for queue in self.paced.queues for uid in queue.waiting)

    def for_group(self, group: Group) -> Gate:
        if group not in self._turns:
            excuse = Hold(Reason.WAITING, f"another member of {group.name} is being reviewed")
            self._turns[group] = _Turn(Gate(1, self._on_room, excuse))
        return self._turns[group].gate

    def begin_count(self, group: Group) -> Collection[str]:
        """Start watching for anything that would make the count untrue, and return who is not to be counted."""
        if turn := self._turns.get(group):
            turn.is_disturbed = False
            self._counted.add(group)
        return frozenset(self.leaving)

    def begin_eviction(self, pod: Pod, own_group: Group | None) -> None:
        """A member can go without a turn, as under `maxHold`. That voids the count behind a review in progress."""
        self.leaving.add(pod.uid)
        self._counted = {group for group in self._counted if group in self._turns and self._turns[group].gate.taken}
        for group in self._counted:
            if group != own_group and group.namespace == pod.namespace and group.has(pod):
                self._turns[group].is_disturbed = True

    def is_count_true(self, group: Group) -> bool:
        return not self._turns[group].is_disturbed

    def drop_idle(self) -> None:
        for spec, hook in list(self._hooks.items()):
            if not hook.taken and not any(queue.waiting for queue in hook.queues):
                del self._hooks[spec]
                for pair in hook.queues:
                    if isinstance(pair, Pair):
                        pair.line.queues.remove(pair)
        self._turns = {group: turn for group, turn in self._turns.items() if turn.gate.taken or turn.gate.waiting}
        self._counted.intersection_update(self._turns)

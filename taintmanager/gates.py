"""Waiting in line without a task for each pod that waits, so a lost zone costs little memory."""

from collections import OrderedDict, deque
from collections.abc import Callable

from taintmanager.decision import Hold


class Gate:
    """A number of places, and the UIDs that wait for one.

    Having room and taking a place are separate steps, so work that was admitted on a guess may overfill it.
    """

    def __init__(self, places: int, on_room: Callable[["Gate"], None], excuse: Hold | None = None) -> None:
        self.places = places
        self._on_room = on_room
        self.excuse = excuse
        """What to write on a pod that waits here for long."""
        self.taken = 0
        self.waiting: OrderedDict[str, None] = OrderedDict()
        self.queues: deque[Gate] = deque([self])
        """Itself and the pairs that it is part of. They take turns at being first to hear of a free place."""

    @property
    def has_room(self) -> bool:
        return self.taken < self.places

    def join(self, uid: str, *, first: bool = False) -> None:
        """Someone who is already waiting keeps their position."""
        self.waiting[uid] = None
        if first:
            self.waiting.move_to_end(uid, last=False)

    def take(self) -> None:
        self.taken += 1

    def give_back(self) -> None:
        self.taken -= 1
        self.queues.rotate()
        for queue in self.queues:
            if queue.waiting:
                self._on_room(queue)


class Pair(Gate):
    """For those who need room at a hook and in a line at once.

    Waiting at whichever is full would have all of them change over each time that the other fills.
    """

    def __init__(self, hook: Gate, line: Gate) -> None:
        super().__init__(0, lambda _: None, hook.excuse)
        self.hook, self.line = hook, line
        hook.queues.append(self)
        line.queues.append(self)

    @property
    def has_room(self) -> bool:
        # Each review under way may need a place, and approvals would expire in an overfilled line.
        return self.hook.has_room and self.line.taken + self.hook.taken < self.line.places


class Places:
    """The places that one job holds. Whatever it still has is given back when it ends."""

    def __init__(self, *gates: Gate) -> None:
        self._held: list[Gate] = []
        for gate in gates:
            self.take(gate)

    def take(self, gate: Gate) -> None:
        if gate not in self._held:
            self._held.append(gate)
            gate.take()

    def give_back(self, *gates: Gate) -> None:
        for gate in gates:
            if gate in self._held:
                self._held.remove(gate)
                gate.give_back()

    def give_all_back(self) -> None:
        self.give_back(*self._held)

"""Waiting in line without a task for each pod that waits, so a lost zone costs little memory."""

from collections import OrderedDict
from collections.abc import Callable

from taintmanager.decision import Hold


class Gate:
    """A number of places, and the UIDs that wait for one.

    Having room and taking a place are separate steps, so work that was admitted on a guess may overfill it.
    """

    def __init__(self, places: int, on_room: Callable[["Gate"], None], excuse: Hold | None = None) -> None:
        self._places = places
        self._on_room = on_room
        self.excuse = excuse
        """What to write on a pod that waits here for long."""
        self.taken = 0
        self.waiting: OrderedDict[str, None] = OrderedDict()

    @property
    def has_room(self) -> bool:
        return self.taken < self._places

    def join(self, uid: str, *, first: bool = False) -> None:
        """Someone who is already waiting keeps their position."""
        self.waiting[uid] = None
        if first:
            self.waiting.move_to_end(uid, last=False)

    def take(self) -> None:
        self.taken += 1

    def give_back(self) -> None:
        self.taken -= 1
        self._on_room(self)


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

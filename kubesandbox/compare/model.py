"""What a comparison is made of, and how its rows are judged."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Generic, TypeVar

from kubesandbox.compare.scene import OURS, Scene, Seen, Side

T = TypeVar("T")


@dataclass(frozen=True)
class Row(Generic[T]):
    """`rule` is what ours must do. `differs` says that the built-in is known to break it, and that we must not."""

    name: str
    rule: str
    differs: bool
    play: Callable[[Scene, T], Seen]


@dataclass(frozen=True)
class Act(Generic[T]):
    """Rows that share a control plane. `opening` runs first; then the rows run side by side, each given its result."""

    name: str
    opening: Callable[[Scene], T]
    ours: Side = OURS
    rows: list[Row[T]] = field(default_factory=list)

    def row(self, name: str, rule: str, *, differs: bool = False) -> Callable[[Callable[[Scene, T], Seen]], None]:
        return lambda play: self.rows.append(Row(name, rule, differs, play))


class Verdict(Enum):
    SAME = "same"
    INTENDED = "differs by design"
    OURS_WRONG = "OURS IS WRONG"
    UNINTENDED = "UNINTENDED DIFFERENCE"
    BROKEN = "DID NOT RUN"

    @property
    def passes(self) -> bool:
        return self in (Verdict.SAME, Verdict.INTENDED)


def verdict(*, differs: bool, builtin: Seen | Exception, ours: Seen | Exception) -> Verdict:
    """A scenario that broke off shows nothing, so it never counts as the built-in's known fault."""
    if isinstance(builtin, Exception) or isinstance(ours, Exception):
        return Verdict.BROKEN
    if not ours.holds:
        return Verdict.OURS_WRONG
    if builtin.holds:
        return Verdict.SAME
    return Verdict.INTENDED if differs else Verdict.UNINTENDED

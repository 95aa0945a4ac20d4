"""What a comparison is made of, and how its rows are judged."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Generic, TypeVar

from tests.compare.scenario import OURS, Observation, Scenario, Side

T = TypeVar("T")


@dataclass(frozen=True)
class Row(Generic[T]):
    """One line of the table. `rule` says what ours must do, and `play` runs it and reports what happened."""

    name: str
    rule: str
    play: Callable[[Scenario, T], Observation]


@dataclass(frozen=True)
class Group(Generic[T]):
    """Rows that share a control plane. `setup` runs first; then the rows run concurrently, each given its result."""

    name: str
    setup: Callable[[Scenario], T]
    ours: Side = OURS
    rows: list[Row[T]] = field(default_factory=list)

    def row(self, name: str, rule: str) -> Callable[[Callable[[Scenario, T], Observation]], None]:
        return lambda play: self.rows.append(Row(name, rule, play))


@dataclass(frozen=True)
class Chapter:
    """Groups that share a table."""

    name: str
    title: str
    groups: list[Group[Any]]


@dataclass(frozen=True)
class Difference:
    """An intended difference. `symptom` must match the built-in's result, so that any other result still fails."""

    symptom: str
    reason: str


class Verdict(Enum):
    SAME = "same"
    INTENDED = "intended"
    OURS_WRONG = "OURS IS WRONG"
    UNEXPLAINED = "UNEXPLAINED DIFFERENCE"
    BROKEN = "DID NOT RUN"

    @property
    def passes(self) -> bool:
        return self in (Verdict.SAME, Verdict.INTENDED)


def verdict(*, intended: Difference | None, builtin: Observation | Exception, ours: Observation | Exception) -> Verdict:
    """Judge a row. One that raised on either side never counts as an intended difference."""
    if isinstance(builtin, Exception) or isinstance(ours, Exception):
        return Verdict.BROKEN
    if not ours.holds:
        return Verdict.OURS_WRONG
    if builtin.holds and _without_times(builtin) == _without_times(ours):
        return Verdict.SAME
    return Verdict.INTENDED if intended and re.fullmatch(intended.symptom, builtin.text) else Verdict.UNEXPLAINED


def _without_times(seen: Observation) -> str:
    """The text without its measured times, the only numbers with a decimal point. `timed` has checked those."""
    return re.sub(r"\d+\.\d+", "", seen.text)

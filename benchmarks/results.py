"""The rows of the comparison, their targets, and the arithmetic from rounds to verdicts. No I/O."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

BUILTIN = "built-in"
LIFTED = "lifted"
"""The built-in with its limit on API requests lifted."""
BARE = "bare"
"""A client that only makes the writes of an eviction."""
OURS = "ours"
ALONE = "alone"
"""The built-in evictor without the DaemonSet controller. It follows pods, but on 1.34 cannot evict them."""
TITLES = {BUILTIN: "Built-in", LIFTED: "Lifted", BARE: "Bare client", OURS: "Ours"}


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    unit: str
    versus: tuple[str, str] | None = None
    """The row and the contender that our figure is divided by."""
    at_most: float | None = None
    at_least: float | None = None
    """With `at_most`, the target: a bound on that ratio or, with no `versus`, on our figure."""


TARGETS = (
    Row("evictor-memory", "Evictor, peak memory", "MB", ("evictor-memory", BUILTIN), at_most=0.1),
    Row("tainter-memory", "Tainter, peak memory", "MB", ("tainter-memory", BUILTIN), at_most=0.1),
    Row("start", "Process start to first eviction", "s", ("start", BUILTIN), at_most=0.2),
    Row("node", "Evicting a node of 110 pods", "s", ("node", BUILTIN), at_most=0.1),
    Row("batch", "Evicting the pods of 3% of the nodes", "pods/s", ("batch", BARE), at_least=0.9),
    Row("hook", "The same through a hook that takes 50 ms", "pods/s", ("batch", OURS), at_least=0.8),
    Row("pod-update", "CPU per pod update, with one node tainted", "µs", ("pod-update", BUILTIN), at_most=0.5),
    Row("heartbeat", "CPU per heartbeat", "µs", ("heartbeat", BUILTIN), at_most=0.5),
    Row("lateness", "Lateness of a deadline on a quiet cluster, p99", "ms", at_most=100),
)
COSTS = (
    Row("eviction-cpu", "CPU per eviction", "ms"),
    Row("hook-cpu", "CPU per eviction through the hook", "ms"),
    Row("hook-memory", "Evictor with the hook, peak memory", "MB"),
    Row("eviction-requests", "Requests per eviction", ""),
    Row("evictor-idle-requests", "Evictor, requests per idle minute", ""),
    Row("tainter-idle-requests", "Tainter, requests per idle minute", ""),
)


@dataclass
class Round:
    figures: dict[str, dict[str, float]] = field(default_factory=dict)
    """By row, then by contender."""

    def record(self, row: str, contender: str, value: float) -> None:
        self.figures.setdefault(row, {})[contender] = value

    def record_peak(self, row: str, contender: str, value: float) -> None:
        self.record(row, contender, max(value, self.get(row, contender) or value))

    def get(self, row: str, contender: str) -> float | None:
        return self.figures.get(row, {}).get(contender)


@dataclass(frozen=True)
class Outcome:
    row: Row
    medians: dict[str, float]
    ratios: list[float]
    """One for each round: a round's figures are only compared with each other."""
    ratio: float | None
    is_met: bool | None


def percentile(values: Iterable[float], percent: int) -> float:
    """By nearest rank, so always a value that was seen."""
    ordered = sorted(values)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def summarize(row: Row, rounds: Sequence[Round]) -> Outcome:
    medians = {}
    for contender in (*TITLES, ALONE):
        if values := [value for each in rounds if (value := each.get(row.key, contender)) is not None]:
            medians[contender] = statistics.median(values)
    pairs = [(each.get(row.key, OURS), each.get(*row.versus)) for each in rounds] if row.versus else []
    ratios = [ours / theirs for ours, theirs in pairs if ours is not None and theirs]
    ratio = statistics.median(ratios) if ratios else None
    judged = ratio if row.versus else medians.get(OURS)
    is_met = None
    if judged is not None and row.at_most is not None:
        is_met = judged <= row.at_most
    elif judged is not None and row.at_least is not None:
        is_met = judged >= row.at_least
    return Outcome(row, medians, ratios, ratio, is_met)

"""Which policies a manager has to go by, those that were lost with their definition included."""

from collections.abc import Iterator
from itertools import groupby, product

from kubesandbox.api import Json
from tests.oracle.record import LOST, Record, Span

STORE_SECONDS = 1.0
"""With no fault under way, a leader stores a change within this time and its requests' own."""
_POLL_SECONDS = 5.0
"""While the definition is absent, a manager looks for it this often, and before each eviction."""


def noticed_at(record: Record, changed_at: float) -> float:
    """By when a manager hears of a change to a policy. That is at once, unless the definition is new."""
    return max([changed_at, *(at + _POLL_SECONDS for at in record.installs if at <= changed_at)])


def possible_policies(record: Record, index: int, now: float) -> list[Json]:
    """Each is every policy's spec by name, when `record.policies[index]` is the latest.

    There are several if the definition was deleted before a leader had time to store a change to a policy.
    """
    if not record.uninstalls:
        return [record.policies[index].item]
    names = sorted({name for version in record.policies[: index + 1] for name in version.item})
    choices = product(*(_distinct(_possible_specs(record, name, index, now)) for name in names))
    return [{name: spec for name, spec in zip(names, specs, strict=True) if spec is not None} for specs in choices]


def _distinct(specs: Iterator[Json | None]) -> list[Json | None]:
    return list({repr(spec): spec for spec in specs}.values())


def _possible_specs(record: Record, name: str, index: int, now: float) -> Iterator[Json | None]:
    """Newest first, back to the last spec that a leader has surely stored. None stands for no policy."""
    runs = groupby(record.policies[: index + 1], key=lambda version: version.item.get(name))
    changes = [(next(versions).at.end, spec) for spec, versions in runs]
    yield changes[-1][1]
    ends = [*(at for at, _ in changes[1:]), now]
    uninstalls = [at for at in record.uninstalls if at <= now]
    for (start, spec), end in reversed(list(zip(changes, ends, strict=True))):
        later_uninstalls = [at for at in uninstalls if at >= start]
        calm = record.calm_parts(Span(noticed_at(record, start), min([end, *later_uninstalls])))
        is_stored = any(part.end - part.start >= STORE_SECONDS + record.requests_seconds for part in calm)
        if spec is None or LOST in spec:
            yield spec
            if spec is None and is_stored:  # The leader knows that it went by itself, whatever is deleted later.
                uninstalls = [at for at in uninstalls if at < start]
            continue
        if later_uninstalls:
            yield spec | {LOST: True}
        if is_stored or (end == now and not later_uninstalls):
            return

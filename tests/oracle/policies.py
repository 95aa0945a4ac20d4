"""Which policies are in force at a given time.

Deleting the CustomResourceDefinition deletes its policies. Those are *lost*: a manager that stored them still holds
their pods.
"""

from collections.abc import Iterator
from itertools import groupby, product

from kubesandbox.api import Json
from tests.oracle.record import LOST, Record, Span

STORE_SECONDS = 1.0
"""With no fault under way, a leader stores a policy change within this time plus that of its requests."""
_POLL_SECONDS = 5.0
"""While the definition is absent, a manager looks for it this often, and before each eviction."""


def noticed_at(record: Record, changed_at: float) -> float:
    """The time by which a manager knows of a policy change: at once, unless the definition was just installed."""
    return max([changed_at, *(at + _POLL_SECONDS for at in record.installs if at <= changed_at)])


def possible_policies(record: Record, index: int, now: float) -> list[Json]:
    """The sets of policies that a manager may go by while `record.policies[index]` is the latest, as specs by name.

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
    """The specs that a manager may hold for one policy, or None for no policy.

    They come newest first, back to the last one that a leader has certainly stored.
    """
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
            if spec is None and is_stored:  # Its own deletion was stored, so a later uninstall does not make it lost.
                uninstalls = [at for at in uninstalls if at < start]
            continue
        if later_uninstalls:
            yield spec | {LOST: True}
        if is_stored or (end == now and not later_uninstalls):
            return

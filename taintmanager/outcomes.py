"""What a reconcile and an attempt return."""

import math
from enum import Enum, auto
from typing import NamedTuple

from taintmanager.objects import Pod
from taintmanager.rules.decision import Verdict
from taintmanager.rules.holds import Hold


class Kind(Enum):
    UNAFFECTED = auto()
    """No taint can evict the pod, and the last reconcile found none that could."""
    COUNTING = auto()
    """Its deadline is ahead."""
    PENDING = auto()
    """It is being read, reviewed or evicted, or waits to be. There is no reason to give for it yet."""
    HELD = auto()
    EVICTED = auto()
    CANCELLED = auto()
    """It was counting, pending or held, and now no taint can evict it."""
    LOST = auto()
    """It was counting, pending or held, and is now gone or terminating: as far as we know, by someone else's delete."""


class Outcome(NamedTuple):
    """What one reconcile found. The pod's events, log lines and metrics all follow from this."""

    kind: Kind
    pod: Pod
    verdict: Verdict
    why: tuple[str, str] | None = None
    """The reason and message for which it is HELD or was EVICTED."""
    requeue_at: float = math.inf
    """When to reconcile it again if no event comes first."""


class Requeue(NamedTuple):
    """The result of an attempt that left the pod in place."""

    hold: Hold | None = None
    """Why it stays. None if the attempt was only called off, because something changed."""
    after_seconds: float | None = None
    """When to try again. None means exponential backoff."""
    is_routine: bool = False
    """It is a conflict or a stale cache, which users hear of only if it keeps happening."""
    resumes: bool = False
    """The hook's approval expired during a slow write. The next attempt asks again, but does not repeat the write."""

"""What one check found. Not having been able to look is never reported as being in order."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

_MOST_NAMED = 8


class Result(StrEnum):
    OK = "ok"
    PROBLEM = "problem"
    UNCHECKED = "unchecked"


class Finding(NamedTuple):
    result: Result
    message: str
    cure: str | None = None


def ok(message: str) -> Finding:
    return Finding(Result.OK, message)


def problem(message: str, cure: str) -> Finding:
    return Finding(Result.PROBLEM, message, cure)


def unchecked(subject: str, cause: object, cure: str) -> Finding:
    return Finding(Result.UNCHECKED, f"{subject} could not be checked, because {cause}", cure)


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")

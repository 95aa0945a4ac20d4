"""Durations as Go writes them: `90s`, `1h30m`, `0`."""

import math
import re

import durationpy

PATTERN = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$"
LONGEST_SECONDS = 9_223_372_036
"""About 292 years, the most that a Go duration holds."""


def parse_duration(text: str) -> float:
    """Parse a duration into seconds. The ValueError for a bad one says how to write it."""
    text = text.strip()
    if not re.match(PATTERN, text):
        raise ValueError(f"{text[:40]!r} is not a duration; use units h, m, s or ms and no sign, as in 90s or 1h30m")
    try:
        seconds: float = durationpy.from_str(text).total_seconds()
    except ValueError:  # The syntax matched PATTERN, so this is an overflow.
        seconds = math.inf
    if seconds > LONGEST_SECONDS:
        raise ValueError(f"{text[:40]!r} is too long; the limit is 2562047h")
    return seconds


def format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 3), 60)
    hours, minutes = divmod(int(minutes), 60)
    return "".join(f"{n:.10g}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (round(rest, 3), "s")) if n) or "0s"

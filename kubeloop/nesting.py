"""Reads JSON that is nested more deeply than msgspec can follow.

The API server stores up to 10,000 levels, for example in any object's `metadata.managedFields`. msgspec raises
RecursionError at Python's recursion limit, even inside a field that it only skips.
"""

import re
from collections.abc import Callable
from typing import TypeVar

import msgspec

T = TypeVar("T")

_MAX_DEPTH = 100
"""Far deeper than any field that we read."""
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.?)*+"?)*+(?:(?P<open>[\[{])|(?P<close>[\]}])|\Z)')
"""Matches up to the next bracket that is not inside a JSON string."""


def shallow(text: bytes) -> bytes:
    """The same JSON, with the objects and arrays at depth `_MAX_DEPTH` emptied."""
    kept, start, depth = [], 0, 0
    for match in _NEXT_BRACKET.finditer(text):
        if match.lastgroup == "open":
            depth += 1
            if depth == _MAX_DEPTH:
                kept.append(text[start : match.end()])
                start = len(text)
        elif match.lastgroup == "close":
            if depth == _MAX_DEPTH:
                start = match.end() - 1
            depth -= 1
    return b"".join([*kept, text[start:]])


def at_any_depth(parse: Callable[[msgspec.Raw], T], raw: bytes | msgspec.Raw) -> T:
    """Call `parse(raw)`. If the JSON is too deep, call it again on `shallow(raw)`, which is too slow to use always."""
    try:
        return parse(msgspec.Raw(raw))
    except RecursionError:
        return parse(msgspec.Raw(shallow(bytes(raw))))

"""Any reply gives an answer or a HookError, and an approval only if the whole body says so."""

import functools
import gzip
import json
import math
import sys
import zlib
from datetime import date

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hooks import Answer, HookError, veto
from hooks.wire import Reply, read_answer

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)

APPROVE, VETO = b'{"decision": "approve"}', b'{"decision": "veto"}'
KEYS = [b'"decision"', rb'"\u0064ecision"', b'"Decision"', b'"result"', b'"reason"', b'"retryAfterSeconds"']
ODD_VALUES = [
    *[b"null", b"true", b"NaN", b"-Infinity", b"1e999", b"9" * 5000, b'"1_0"', b"[]", b"{}", b'["approve"]', APPROVE],
    *[rb'"\ud800"', rb'["\udc00"]', b'"\xed\xa0\x80"', b'"\0"', rb'"approve\u0000"', b'"approve\xff"', b'"approve "'],
]
fields = st.lists(
    st.tuples(
        st.sampled_from(KEYS[:2]) | st.sampled_from(KEYS),
        st.sampled_from([b'"approve"', rb'"\u0061pprove"', b'"veto"']) | st.sampled_from(ODD_VALUES),
    ),
    max_size=4,
)


def decision_of(body, format="review", *, status=200, encoding=""):
    """None for a failure. An answer must also be fit to use."""
    try:
        answer = read_answer(Reply(status, encoding, body), format)
    except HookError:
        return None
    assert 1 <= answer.retry_after <= 3600
    assert Answer.model_validate_json(answer.model_dump_json()) == answer
    return answer.decision


@seeded
@given(fields, st.sampled_from(["review", "opa"]))
def test_any_veto_stands_and_an_approval_must_be_the_only_decision(pairs, format):
    body = b"{%b}" % b",".join(b"%b:%b" % pair for pair in pairs)
    said = {value.replace(rb"\u0061", b"a") for key, value in pairs if key in KEYS[:2]}
    expected = "veto" if b'"veto"' in said else "approve" if said == {b'"approve"'} else None

    assert decision_of(b'{"result":%b}' % body if format == "opa" else body, format) == expected


@seeded
@given(st.integers(0, len(APPROVE)), st.integers(0, 3), st.binary(max_size=3) | st.sampled_from([*ODD_VALUES, VETO]))
def test_a_damaged_approval_approves_only_if_it_is_still_that_json(place, cut, debris):
    body = APPROVE[:place] + debris + APPROVE[place + cut :]

    if decision_of(body) == "approve":
        assert json.loads(body)["decision"] == "approve"


@settings(seeded, max_examples=30)
@given(st.integers(100, 599).filter(lambda status: status != 200))
def test_no_other_status_approves(status):
    assert decision_of(APPROVE, status=status) is None


@seeded
@given(
    st.sampled_from([("gzip", gzip.compress), ("deflate", zlib.compress)]),
    st.sampled_from([b"", b"    " + VETO]),
    st.integers(0, 30),
    st.sampled_from([b"", VETO, gzip.compress(VETO, mtime=0)]),
)
@example(("gzip", gzip.compress), b"", 0, gzip.compress(VETO, mtime=0))
@example(("gzip", gzip.compress), b"", 0, b"")
def test_a_compressed_body_approves_only_if_it_is_whole_and_nothing_follows(compression, rest, cut, extra):
    encoding, compress = compression
    packed = compress(APPROVE + rest, 0)
    body = packed[: len(packed) - cut] + extra

    assert (decision_of(body, encoding=encoding) == "approve") == (not rest and not cut and not extra)


@pytest.mark.parametrize("key", [b"reason", b"retryAfterSeconds", b"other"])
@pytest.mark.parametrize(("opening", "closing"), [(b"[", b"]"), (b'{"":', b"}")])
def test_deep_nesting_beside_a_veto_is_a_veto_or_a_failure(key, opening, closing):
    # Just under the recursion limit, a value can be parsed and yet be too deep to print.
    limit = sys.getrecursionlimit()
    for depth in (*range(limit - 100, limit), 10_000):
        body = b'{"decision": "veto", "%b": %b0%b}' % (key, opening * depth, closing * depth)

        assert decision_of(body) in ("veto", None)


def nested(depth):
    return functools.reduce(lambda inner, _: [inner], range(depth), [])


@pytest.mark.parametrize(
    "value",
    [10**5000, math.nan, "\ud800\0", b"\xff", {"since": date(2026, 3, 1)}, {(1, 2): 3}, [10**5000], nested(5000)],
    ids=lambda value: type(value).__name__,
)
def test_a_plugins_veto_stands_whatever_it_gives_as_reason_and_delay(value):
    answer = veto(value, retry_after_seconds=value)

    assert decision_of(answer.model_dump_json().encode()) == "veto"

"""Durations, untrusted text and log lines."""

import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeloop.durations import format_duration, parse_duration
from kubeloop.text import plain


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("90s", 90), ("1h30m", 5400), ("1.5h", 5400), (".5s", 0.5), ("250ms", 0.25), (" 5m0s\n", 300)],
)
def test_durations_are_read_as_go_reads_them(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "-5s", "1d", "5 s", "5S", "s", "1e3s", "2562048h", "9" * 400 + "h"])
def test_what_is_not_a_duration_is_refused_in_a_short_line(text):
    with pytest.raises(ValueError, match=r"^.{0,50} is (not a duration|too long); "):
        parse_duration(text)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**10))
def test_a_formatted_duration_reads_back_the_same(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == pytest.approx(milliseconds / 1000, abs=1e-5, rel=0)


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters()), st.integers(3, 40))
def test_plain_text_is_printable_and_bounded(text, limit):
    assert plain(text, limit).isprintable() and len(plain(text, limit)) <= limit


def test_plain_text_keeps_other_alphabets_and_shows_what_it_escaped():
    assert plain("база 数据\u202e\x1b\n") == r"база 数据\u202e\x1b\n"


LOGGING = r"""
import logging, sys
from kubeloop import logs
logs.configure("debug", sys.argv[1])
logging.getLogger("httpx").info("https://user:secret@hook")
logs.Log("taintmanager.x").debug("held", pod="shop/db-0", reason='no"\nERROR forged=1\x1b[2J', tries=2, policy=None)
"""


def logged(log_format):
    return subprocess.run([sys.executable, "-c", LOGGING, log_format], capture_output=True, text=True).stderr


def test_a_field_stays_one_quoted_value_in_a_text_line():
    [line] = logged("text").splitlines()
    assert line.split(maxsplit=2)[1:] == ["DEBUG", r'held pod=shop/db-0 reason="no\"\\nERROR forged=1\\x1b[2J" tries=2']


def test_a_json_line_keeps_numbers_and_drops_absent_fields():
    record = json.loads(logged("json"))
    assert list(record) == ["time", "level", "msg", "pod", "reason", "tries"]
    assert (record["level"], record["tries"], record["reason"].isprintable()) == ("debug", 2, True)

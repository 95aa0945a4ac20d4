"""Any rules file gives rules or a one-line refusal, and nothing on a Node or its Lease stops the controller."""

import json
import re

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from kubeloop.durations import LONGEST_SECONDS
from kubeloop.errors import Fatal
from kubeloop.objects import Taint
from nodelifecycle.nodes import RULE_ANNOTATION
from nodelifecycle.settings import Rule
from nodelifecycle.taints.plan import OWNED_KEYS, Situation, plan
from nodelifecycle.taints.rulefile import load_rules
from nodelifecycle.taints.rules import annotated_taints, annotation_for
from tests.nodelifecycle.support import (
    DEADLOCK,
    EARLIER,
    STAMP,
    UNREACHABLE,
    add_nodes,
    detect,
    node,
    rule,
    start_with_rules,
    taints,
)

# Each example overwrites the one file in `tmp_path`.
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)

FILE = """\
rules:
  - condition: KernelDeadlock
    status: "True"
    for: 2m
    clearAfter: 5m
    taint: {key: example.com/deadlock, value: x, effect: NoExecute}
"""
WORDS = re.split(r'("True"|[\w./]+)', FILE)
"""The keys and values are at the odd places, and the punctuation at the even ones."""
YAML = [
    *["", "~", "[]", "{}", "[x]", "{x: y}", "? ", ": ", "- ", "\n", "\t", "#", '"', "'", "|", ">9", "---\n", "<<"],
    *["&a ", "*a", "&a [*a]", "<<: &b {<<: *b}", "!!binary x", "!!python/name:x ", "!%ff ", "!<%00> ", "!x!y "],
    *[".nan", ".inf", "1e999", "-1s", "9" * 5000, "9" * 400 + "h", "0", "1h", "False", "NoSchedule", UNREACHABLE],
    *["\0", "\ud800", "\x85", "\u2028", "\xa0", "\ufeff", r'"\0"', r'"\e[2J\n"', r'"\ud800"', r'"\U00110000"'],
    *[r'"\UFFFFFFFF"', "[" * 5000, "{a: " * 5000, "- " * 5000, "*" + "a" * 5000, f"%YAML 1.{'9' * 5000}\n---\n"],
]  # fmt: skip


def spliced(words, pieces):
    """The text of `words`, with up to three of them replaced."""
    changes = st.dictionaries(st.integers(0, len(words) - 1), st.sampled_from(pieces), min_size=1, max_size=3)
    return changes.map(lambda change: "".join(change.get(index, word) for index, word in enumerate(words)))


def check_rules_file(path, content):
    path.write_bytes(content)
    try:
        rules = load_rules(path)
    except Fatal as refusal:
        message = str(refusal).removeprefix(str(path))
        assert re.match(r":\d+: ", message) and message.isprintable() and len(message) < 600
        return
    for each in rules:
        assert 0 <= each.for_seconds <= LONGEST_SECONDS and 0 <= each.clear_after_seconds <= LONGEST_SECONDS
        assert each.status in ("True", "False", "Unknown")
        assert each.taint.key not in OWNED_KEYS
        assert re.fullmatch(r"[!-~]+", each.condition + each.taint.key + each.taint.value)


@pytest.mark.parametrize("place", [0, *map(WORDS.index, ["rules", "for", "KernelDeadlock", "5m", "x"])])
def test_any_one_word_in_a_rules_file_is_read_or_refused(tmp_path, place):
    for piece in YAML:
        text = "".join([*WORDS[:place], piece, *WORDS[place + 1 :]])
        check_rules_file(tmp_path / "rules.yaml", text.encode(errors="surrogatepass"))


@seeded
@given(text=spliced(WORDS, YAML), encoding=st.sampled_from(["utf-8", "utf-16"]))
def test_a_damaged_rules_file_is_read_or_refused(tmp_path, text, encoding):
    check_rules_file(tmp_path / "rules.yaml", text.encode(encoding, errors="surrogatepass"))


@seeded
@given(content=st.binary(max_size=20), place=st.integers(0, len(FILE)))
def test_stray_bytes_in_a_rules_file_are_read_or_refused(tmp_path, content, place):
    check_rules_file(tmp_path / "rules.yaml", FILE[:place].encode() + content + FILE[place:].encode())


@settings(seeded, max_examples=40)
@given(
    condition=st.sampled_from(["KernelDeadlock", "null", "010", "1e3", "a:b"]),
    value=st.sampled_from(["", "no", "0x10", "1_000", "2026-01-01"]),
    seconds=st.tuples(st.integers(0, LONGEST_SECONDS), st.integers(0, LONGEST_SECONDS)),
)
def test_a_rules_file_means_what_was_typed(tmp_path, condition, value, seconds):
    text = FILE.replace("2m", f"{seconds[0]}s").replace("5m", f"{seconds[1]}s").replace("value: x", f"value: {value}")
    (path := tmp_path / "rules.yaml").write_text(text.replace("KernelDeadlock", condition))

    expected = (pytest.approx(each, rel=1e-15, abs=0) for each in seconds)
    assert load_rules(path) == (Rule(condition, "True", Taint(DEADLOCK, value, "NoExecute"), *expected),)


OURS, THEIRS = Taint(DEADLOCK, "x", "NoExecute", EARLIER), Taint("example.com/theirs", "", "NoExecute", EARLIER)
DEEP = "[" * 50_000 + "]" * 50_000
JSON = [
    *["", "null", "true", "NaN", "-Infinity", "1e999", "9" * 5000, "[]", "{}", '""', '"key"', ",", '"', "\0", "\ud800"],
    *[r'"\ud800"', r'"\u0000"', DEEP, f'"other":{DEEP},"key"', '"other":1e999,"key"', '"other":"\ud800","key"'],
]


@seeded
@given(spliced(re.split(r'("[^"]*")', annotation_for([OURS])), JSON))
@example(f'[{{"other":{DEEP}}}]')
@example("\ud800")
def test_a_damaged_annotation_removes_only_a_taint_that_it_names_in_full(annotation):
    subject = node(taints=(OURS, THEIRS), rule_annotation=annotation)

    edit = plan(subject, Situation(), STAMP)

    if annotated_taints(subject) is None:
        assert edit is None
    elif edit and edit.steps:
        assert [step.taint for step in edit.steps] == [OURS]
        assert all(json.dumps(part) in annotation for part in (OURS.key, OURS.value, OURS.effect, OURS.time_added))


@pytest.mark.parametrize("annotation", ["{oops", "null", f'[{{"other":{DEEP}}}]', r'[{"key":"\ud800"}]'], ids=len)
def test_a_damaged_annotation_gets_a_warning_and_is_replaced_when_a_rule_taints(sim, annotation):
    add_nodes(sim, 3)
    sim.patch("nodes", "n00", {"metadata": {"annotations": {RULE_ANNOTATION: annotation}}})
    detect(sim, "n00")
    start_with_rules(sim, rule(0))
    sim.until(lambda: taints(sim, "n00"))
    detect(sim, "n00", status="False")
    sim.until(lambda: not taints(sim, "n00"))

    assert [line.fields["node"] for line in sim.logged("annotation that cannot be understood")] == ["n00"]


@pytest.mark.parametrize(
    "stamp", ["0000-01-01T00:00:00Z", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", "10000-01-01T00:00:00Z", "\0"]
)
def test_no_timestamp_that_others_write_keeps_a_node_from_its_taints(sim, stamp):
    add_nodes(sim, 5)
    sim.kubelets.fail("n00")
    conditions = [
        {"type": type_, "status": "True", "lastTransitionTime": stamp, "lastHeartbeatTime": stamp}
        for type_ in ("Ready", "KernelDeadlock")
    ]
    sim.patch("nodes", "n00", {"status": {"conditions": conditions}})
    sim.patch("leases", "n00", {"spec": {"renewTime": stamp}}, "kube-node-lease")
    stamped = [{"key": key, "effect": "NoExecute", "timeAdded": stamp} for key in (DEADLOCK, UNREACHABLE)]
    sim.patch("nodes", "n01", {"spec": {"taints": stamped}})
    start_with_rules(sim, rule(0))

    sim.until(lambda: taints(sim, "n00") == {DEADLOCK, UNREACHABLE}, within=60)

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from kubeloop.clock import timestamp
from kubeloop.objects import Taint
from nodelifecycle.health.conditions import MarkUnknown
from nodelifecycle.nodes import zone_key, zone_name
from nodelifecycle.parsing import parse_node
from nodelifecycle.taints.plan import HEALTH, OWNED_KEYS, RULES, Situation, describe, is_owned, plan
from nodelifecycle.taints.rules import annotation_for
from tests.nodelifecycle.support import DEADLOCK, EARLIER, NOT_READY, STAMP, UNREACHABLE, node

PREFIX = "node.kubernetes.io/"
RULE_TAINT = Taint(DEADLOCK, "", "NoExecute")
OURS = replace(RULE_TAINT, time_added=EARLIER)
ITS_TURN = Situation(turns={HEALTH})


def having(text):
    pairs = (each.split(":") for each in text.split())
    return tuple(Taint(PREFIX + key, "", f"No{effect}", EARLIER) for key, effect in pairs)


def after(subject, situation):
    edit = plan(subject, situation, STAMP)
    if edit is None:
        return subject
    return replace(subject, taints=edit.taints_after(subject), rule_annotation=edit.rule_annotation, labels_to_set=())


@pytest.mark.parametrize(
    ("state", "before", "situation", "expected"),
    [
        pytest.param({}, "not-ready:Schedule", Situation(), "", id="a new node is opened"),
        pytest.param({}, "not-ready:Execute unreachable:Execute", Situation(), "", id="ready clears both"),
        pytest.param({"ready": "False"}, "", Situation(), "not-ready:Schedule", id="NoExecute waits for a turn"),
        pytest.param({"ready": "False"}, "", ITS_TURN, "not-ready:Schedule not-ready:Execute", id="false"),
        pytest.param({"ready": "Unknown"}, "", ITS_TURN, "unreachable:Schedule unreachable:Execute", id="unknown"),
        pytest.param(
            {"ready": "Unknown"},
            "not-ready:Schedule not-ready:Execute",
            Situation(),
            "unreachable:Schedule unreachable:Execute",
            id="a swap needs no turn",
        ),
        pytest.param(
            {"ready": None}, "not-ready:Schedule not-ready:Execute", ITS_TURN, "not-ready:Execute", id="no status"
        ),
        pytest.param(
            {"ready": "Unknown"},
            "unreachable:Execute",
            Situation(all_zones_down=True, turns={HEALTH}),
            "unreachable:Schedule",
            id="every zone down",
        ),
        pytest.param({"unschedulable": True}, "", Situation(), "unschedulable:Schedule", id="cordon"),
        pytest.param(
            {
                "conditions": dict.fromkeys(
                    ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"], "True"
                )
            },
            "",
            Situation(),
            "memory-pressure:Schedule disk-pressure:Schedule pid-pressure:Schedule network-unavailable:Schedule",
            id="pressures",
        ),
        pytest.param(
            {"conditions": {"DiskPressure": "Unknown"}},
            "disk-pressure:Schedule",
            Situation(),
            "",
            id="pressure unknown",
        ),
        pytest.param(
            {}, "disk-pressure:Execute", Situation(), "disk-pressure:Execute", id="another effect is not ours"
        ),
        pytest.param({}, "not-ready:Schedule", Situation(rules_only=True), "not-ready:Schedule", id="rules only"),
    ],
)
def test_taints_follow_the_nodes_state(state, before, situation, expected):
    result = after(node(taints=having(before), **state), situation)

    assert sorted(map(describe, result.taints)) == sorted(map(describe, having(expected)))


@pytest.mark.parametrize(
    ("present", "annotated", "matches", "expected"),
    [
        pytest.param([OURS], [OURS], False, [], id="ours goes with its rule"),
        pytest.param([OURS], [OURS], True, [OURS], id="ours stays"),
        pytest.param([OURS], [], False, [OURS], id="one that is not in the annotation stays"),
        pytest.param([RULE_TAINT], [], True, [RULE_TAINT], id="another's is not adopted"),
        pytest.param([RULE_TAINT], [OURS], False, [RULE_TAINT], id="another's in place of ours stays"),
        pytest.param([RULE_TAINT], [RULE_TAINT], False, [RULE_TAINT], id="an annotation cannot claim kubectl's"),
    ],
)
def test_a_rule_removes_only_the_taint_that_it_added(present, annotated, matches, expected):
    subject = node(taints=tuple(present), rule_annotation=annotation_for(annotated))

    result = after(subject, Situation(turns={RULES}, rule_taints={RULE_TAINT: True} if matches else {}))

    assert list(result.taints) == expected
    assert result.rule_annotation == annotation_for(set(expected) & set(annotated) & {OURS})


def test_an_annotation_that_cannot_be_understood_changes_nothing():
    assert plan(node(taints=(OURS,), rule_annotation="{oops"), Situation(), STAMP) is None


any_taint = st.builds(
    Taint,
    st.sampled_from([*sorted(OWNED_KEYS), DEADLOCK, "example.com/other"]),
    st.sampled_from(["", "x"]),
    st.sampled_from(["NoSchedule", "NoExecute", "PreferNoSchedule"]),
    st.sampled_from([None, EARLIER]),
)
any_node = st.builds(
    node,
    ready=st.sampled_from(["True", "False", "Unknown", None]),
    conditions=st.dictionaries(st.sampled_from(["DiskPressure", "Custom"]), st.sampled_from(["True", "Unknown"])),
    unschedulable=st.booleans(),
    taints=st.lists(any_taint, unique_by=lambda taint: (taint.key, taint.effect), max_size=8).map(tuple),
)
any_situation = st.builds(
    Situation,
    st.booleans(),
    st.booleans(),
    st.sets(st.sampled_from([HEALTH, RULES])),
    st.dictionaries(st.just(RULE_TAINT), st.booleans()),
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(any_node, any_situation)
def test_one_edit_settles_any_node_and_keeps_every_other_writers_taint(subject, situation):
    result = after(subject, situation)

    assert plan(result, situation, STAMP) is None
    assert {taint for taint in subject.taints if not is_owned(taint)} <= set(result.taints)
    assert len({(taint.key, taint.effect) for taint in result.taints}) == len(result.taints)
    if not situation.turns and not any(
        t.effect == "NoExecute" and t.key in (NOT_READY, UNREACHABLE) for t in subject.taints
    ):
        assert {taint for taint in result.taints if taint.effect == "NoExecute"} <= set(subject.taints)


def test_silence_sets_only_the_kubelets_conditions_and_keeps_those_already_unknown():
    subject = node(conditions={"MemoryPressure": "Unknown", "DiskPressure": "True", "NetworkUnavailable": "False"})
    unknown = {"status": "Unknown", "lastTransitionTime": STAMP}
    stopped = {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."}
    never = {"reason": "NodeStatusNeverUpdated", "message": "Kubelet never posted node status."}

    assert list(MarkUnknown(STAMP, timestamp(subject.created)).conditions(subject)) == [
        {"type": "Ready"} | unknown | stopped,
        {"type": "DiskPressure"} | unknown | stopped,
        {"type": "PIDPressure", "lastHeartbeatTime": "1970-01-01T00:00:00Z"} | unknown | never,
    ]


@pytest.mark.parametrize(
    ("labels", "to_set"),
    [
        ({"kubernetes.io/os": "linux"}, {"beta.kubernetes.io/os": "linux"}),
        ({"kubernetes.io/arch": "arm64", "beta.kubernetes.io/arch": "amd64"}, {"beta.kubernetes.io/arch": "arm64"}),
        ({"kubernetes.io/os": "linux", "beta.kubernetes.io/os": "linux"}, {}),
        ({"beta.kubernetes.io/os": "linux"}, {}),
        (None, {}),
    ],
)
def test_beta_labels_follow_the_stable_ones(labels, to_set):
    parsed = parse_node(msgspec.json.encode({"metadata": {"name": "a", "labels": labels}, "novel": 1}))

    assert dict(parsed.labels_to_set) == to_set


@pytest.mark.parametrize(
    ("labels", "key", "name"),
    [
        ({}, "", ""),
        ({"topology.kubernetes.io/zone": "a"}, ":\0:a", "a"),
        ({"topology.kubernetes.io/zone": "a", "topology.kubernetes.io/region": "r"}, "r:\0:a", "r/a"),
        ({"topology.kubernetes.io/zone": "a", "failure-domain.beta.kubernetes.io/zone": "b"}, ":\0:b", "b"),
        ({"topology.kubernetes.io/zone": "a", "failure-domain.beta.kubernetes.io/zone": ""}, "", ""),
    ],
)
def test_the_zone_comes_from_the_old_labels_first(labels, key, name):
    assert (zone_key(labels), zone_name(key)) == (key, name)

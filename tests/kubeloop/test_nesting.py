"""Objects that are nested more deeply than Python's recursion limit."""

import json

import msgspec
import pytest

from kubeloop.nesting import shallow
from kubeloop.parsing import Parser
from kubeloop.report import find_leader
from kubesandbox import objects
from kubesandbox.waiting import wait_for
from tests.kubeloop.support import parse
from tests.kubeloop.test_watch import collect


def nested(depth, innermost="{}"):
    return '{"f:a":' * depth + innermost + "}" * depth


def deepen(cluster, path):
    entry = {"manager": "deep", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": "?"}
    patch = json.dumps({"metadata": {"managedFields": [entry]}}).replace('"?"', nested(2000))
    answer = cluster.api.http.patch(path, content=patch, headers={"Content-Type": "application/merge-patch+json"})
    assert answer.text.count("f:a") == 2000


def test_deep_objects_stop_neither_a_list_nor_a_watch(cluster):
    pods = "/api/v1/namespaces/default/pods"
    cluster.add_node("a", ready="Unknown")
    cluster.add_node("b")
    cluster.add_pod("listed", "a", tolerations=[objects.toleration("x", 0)])
    cluster.add_pod("watched", "b")
    cluster.add_pod("stays", "b", tolerations=[objects.toleration("x")])
    processes = [cluster.start(name, "--leader-elect=false") for name in ("taint-manager", "node-lifecycle")]

    def has(path, text):  # The sandbox's own client cannot parse these objects.
        return text in cluster.api.http.get(path).text

    try:
        deepen(cluster, f"{pods}/listed")
        for process in processes:
            process.wait_ready()
        cluster.taint("a", "x")
        wait_for(lambda: has(f"{pods}/listed", "deletionTimestamp"))

        deepen(cluster, f"{pods}/watched")
        deepen(cluster, "/api/v1/nodes/b")
        patch = {"spec": {"unschedulable": True, "taints": [objects.taint("x")]}}
        cluster.api.http.patch("/api/v1/nodes/b", json=patch, headers={"Content-Type": "application/merge-patch+json"})

        wait_for(lambda: has(f"{pods}/watched", "deletionTimestamp"))
        wait_for(lambda: has("/api/v1/nodes/b", "node.kubernetes.io/unschedulable"))
        assert not has(f"{pods}/stays", "deletionTimestamp")
        assert [process.returncode for process in processes] == [None, None]
    finally:
        for path in (f"{pods}/listed", f"{pods}/watched", "/api/v1/nodes/b"):
            cluster.api.http.delete(path, params={"gracePeriodSeconds": 0})


def stored_report(sim, written_at, state):
    report = f'{{"identity": "x", "version": "1", "elected": false, "writtenAt": {written_at}, "state": {state}}}'
    sim.create({"kind": "ConfigMap", "metadata": {"name": "scribe-status"}, "data": {"report.json": report}})
    return sim.run(find_leader(sim.connect(), "scribe", "default"))


def test_a_deep_report_can_be_read(sim):
    assert "f:a" in msgspec.json.decode(stored_report(sim, 0, nested(9000)).report.state)


@pytest.mark.parametrize(
    ("written_at", "state"), [(1e300, "{}"), (-1e12, "{}"), (0, "[" * 9000)], ids=["late", "early", "cut"]
)
def test_a_damaged_report_is_passed_over(sim, written_at, state):
    assert stored_report(sim, written_at, state) is None


def test_a_parser_that_calls_msgspec_itself_reads_a_deep_object():
    raw = msgspec.Raw(f'{{"deep": {nested(9000)}, "name": "a"}}'.encode())
    assert Parser(lambda raw: msgspec.json.decode(raw)["name"], "")(raw) == "a"


def test_an_object_that_is_both_deep_and_garbled_is_left_alone():
    raw = msgspec.Raw(f'{{"deep": {nested(9000)}, "metadata": {{"name": "garbled"}}}}'.encode())
    assert Parser(parse, "")(raw) is None


@pytest.mark.parametrize("string", ["{[" * 200, "]}" * 200, '\\"{', "\\", "é"])
def test_only_what_is_too_deep_is_dropped(string):
    text = json.dumps(string)
    cut = shallow(f"[{text}, {nested(500, text)}, {text}]".encode())
    assert json.loads(cut) == [string, json.loads(nested(98)), string]


def test_a_watch_reads_a_deep_event(sim):
    event = f'{{"type": "ADDED", "object": {{"deep": {nested(9000)}, "metadata": {{"name": "a"}}}}}}\n'
    sim.run(collect(event.encode(), 10_000, seen := []))
    assert seen == [(False, "a")]

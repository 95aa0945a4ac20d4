"""`make chaos` is too slow for the suite. These tests show that it can fail: its logs do reach the oracle."""

import shutil
import time
from collections import Counter

from kubeloop.handover import SUCCESSOR
from kubesandbox import objects
from kubesandbox.api import Api
from kubesandbox.waiting import wait_for
from tests.chaos.environment import environment
from tests.chaos.rounds import shortfalls
from tests.oracle import checks
from tests.oracle.record import TAINTER, Answer


def test_a_rogues_deletions_and_a_forgotten_pod_are_found_in_the_audit_log():
    with environment() as env:
        cluster = env.cluster
        env.fault_log.answers.append(Answer("taint-manager-2", 0, 1, "veto", "another-pod", {}, 3))
        cluster.add_pod("healthy", "a")
        cluster.add_pod("counting", "b", tolerations=[objects.toleration("example.com/a", 600)])
        cluster.add_pod("unasked", "b")
        cluster.add_pod("forgotten", "b")
        cluster.taint("b", "example.com/a")
        rogue = Api(cluster.url, cluster.token_for("taint-manager-1"), cluster.trust)
        with rogue.http:
            for name in ("healthy", "counting", "unasked"):
                rogue.delete("pods", name)

        record = env.record()
        evidence = env.keep_evidence()

    assert {"fault-log.json", "changes.jsonl"} <= {path.name for path in evidence.iterdir()}
    shutil.rmtree(evidence)
    wrongs = checks.safety_violations(record, time.time())
    assert {(each.subject.split()[2], each.kind) for each in wrongs if " deleted " in each.subject} == {
        ("healthy", "not-due"),
        ("counting", "early"),
        ("unasked", "unapproved"),
    }
    assert "not-leader" in {each.kind for each in wrongs}
    omissions = checks.liveness_violations(record, time.time())
    assert [(each.subject.split()[0], each.kind) for each in omissions] == [("forgotten", "missed")]


def test_a_leader_that_is_elected_while_the_logs_are_read_is_not_taken_for_a_rogue(monkeypatch):
    with environment() as env:
        catch_up = env.history.catch_up

        def catch_up_and_elect():
            revision = catch_up()
            env.start(TAINTER)
            wait_for(lambda: env.cluster.audit(user="node-lifecycle-1", resource="events"), "the leader's first event")
            return revision

        with monkeypatch.context() as patch:
            patch.setattr(env.history, "catch_up", catch_up_and_elect)
            during = env.record()
        after = env.record()

    assert after.writes
    assert [checks.safety_violations(each, time.time()) for each in (during, after)] == [[], []]


def test_a_standby_that_volunteers_on_the_lease_is_not_taken_for_its_holder():
    with environment() as env:
        cluster = env.cluster
        leader = env.start(TAINTER)
        wait_for(lambda: cluster.audit(user=leader.user, resource="events"), "the leader's first event")
        leader.process.kill()  # So the standby's write stays the last one.
        standby = Api(cluster.url, cluster.token_for("node-lifecycle-2"), cluster.trust)
        with standby.http:
            standby.patch("leases", TAINTER, {"metadata": {"annotations": {SUCCESSOR: "me"}}}, "kube-system")
        record = env.record()

        assert env.leader(TAINTER) == leader.user
    assert record.writes
    assert checks.safety_violations(record, time.time()) == []


def test_a_run_in_which_little_happened_does_not_pass():
    assert shortfalls(Counter(kills=1, vetoes=1, evictions=30), ["kills"], 600) == []
    assert len(shortfalls(Counter(vetoes=1, evictions=29), ["kills"], 600)) == 2

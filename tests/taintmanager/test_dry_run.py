"""What a dry run says about the built-in evictor's deletions, on virtual time."""

import pytest

from hooks import HookError, approve, veto
from kubesandbox import objects
from tests.taintmanager.stories import HOOKED, started


@pytest.fixture(autouse=True)
def node(sim):
    sim.add_node("a")


def delete_as_the_builtin(sim, name):
    now = objects.timestamp(sim.wall())
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager", "lastTransitionTime": now}
    sim.patch("pods", name, {"status": {"conditions": [mark]}})
    sim.patch("pods", name, {"metadata": {"deletionTimestamp": now}})


def differences(sim):
    return {line.fields["pod"]: line.fields["detail"] for line in sim.logged("dry run differs")}


def test_the_hook_is_asked_about_the_pod_as_it_was_when_the_builtin_deleted_it(sim):
    sim.add_pod("db", "a", labels={"role": "primary"}, owner=objects.owner("StatefulSet", "db"))
    sim.hook.answer = lambda review: veto("the primary") if review.pod.labels["role"] == "primary" else approve()
    replica = started(sim, HOOKED, dry_run=True)
    sim.taint("a", "x")
    sim.advance(3)
    delete_as_the_builtin(sim, "db")
    sim.patch("pods", "db", {"metadata": {"labels": {"role": "replica"}}})
    sim.advance(3)
    assert differences(sim) == {"default/db": "Vetoed: the primary"}
    assert replica.metric("taint_manager_dry_run_differences_total", kind="would_keep") == 1


def test_a_pod_that_both_evict_is_no_difference_and_one_that_only_we_would_evict_is_reported_once(sim):
    for name in ("both", "only-ours"):
        sim.add_pod(name, "a")
    replica = started(sim, HOOKED, dry_run=True)
    sim.taint("a", "x")
    sim.advance(1)
    delete_as_the_builtin(sim, "both")
    sim.advance(60)
    assert differences(sim) == {"default/only-ours": None}
    assert replica.metric("taint_manager_dry_run_differences_total", kind="would_evict") == 1


def test_a_pod_would_have_been_kept_while_its_hook_fails(sim):
    sim.add_pod("db", "a")
    sim.hook.answer = HookError("no answer")
    started(sim, HOOKED, dry_run=True)
    sim.taint("a", "x")
    sim.advance(1)
    delete_as_the_builtin(sim, "db")
    sim.advance(3)
    assert differences(sim) == {"default/db": "HookFailed: no answer"}

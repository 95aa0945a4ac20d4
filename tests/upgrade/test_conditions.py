"""Today's leader honours the pod conditions that 226a55b wrote, and today's commands read its report."""

import json

import pytest

from hooks import HookError
from kubesandbox import objects
from kubesandbox.cluster import executable
from kubesandbox.hookserver import Reply
from kubesandbox.waiting import wait_for
from taintmanager.settings import HookSpec, Settings
from tests.upgrade.support import BROKEN, CLAIMED, HELD, NAMESPACE, STARTED, VETOED, Fixture, command, start

KUBELET_CONDITIONS = {"ContainersReady", "Ready"}


@pytest.fixture
def old():
    return Fixture("226a55b", "conditions")


def take_over(sim):
    hook = HookSpec(url="http://hook", failure_policy="evict")
    sim.start_taint_manager(Settings(hook=hook, pod_selector="managed=true"), namespace=NAMESPACE)


def condition_types(pods):
    return {each["type"] for pod in pods for each in pod["status"]["conditions"]}


def test_an_old_veto_still_blocks_the_failure_policy_evict(sim, old):
    old.load_into_sim(sim)
    veto = objects.condition_of(sim.pod("vetoed"), VETOED)
    sim.hook.answer = HookError("status 500, not 200")
    take_over(sim)
    sim.advance(300)

    assert set(sim.evicted_at) == {"marked"}
    assert len(sim.hook.reviews("vetoed")) > 3
    assert objects.condition_of(sim.pod("vetoed"), VETOED) == veto


def test_an_old_claim_keeps_a_pod_ours_without_its_label(sim, old):
    old.load_into_sim(sim)
    assert "labels" not in sim.pod("claimed")["metadata"]
    take_over(sim)
    sim.advance(300)

    assert set(sim.evicted_at) == {"claimed", "vetoed", "marked"}
    assert sim.surviving_pods() == {"held", "unmanaged"}


@pytest.mark.parametrize("when", ["during the upgrade", "after the upgrade"])
def test_old_conditions_are_taken_back_when_the_node_is_untainted(cluster, old, when):
    old.load_into_cluster(cluster)
    ours = {HELD, VETOED, CLAIMED, STARTED, "DisruptionTarget"}
    assert condition_types(cluster.api.items("pods")) == KUBELET_CONDITIONS | ours
    hook = cluster.hook(Reply(status=500))

    if when == "during the upgrade":
        cluster.untaint("a", BROKEN)
    start(cluster, "taint-manager", f"--hook-url={hook.url}", "--pod-selector=managed=true")
    if when == "after the upgrade":
        wait_for(lambda: all(map(hook.reviews, ["vetoed", "claimed", "marked"])), "the reviews")
        cluster.untaint("a", BROKEN)

    wait_for(lambda: condition_types(cluster.api.items("pods")) == KUBELET_CONDITIONS, "our conditions to go")
    assert cluster.surviving_pods() == set(old.items("Pod"))


def test_the_commands_read_the_report_of_an_old_leader_that_still_runs(cluster, old):
    old.load_into_cluster(cluster)

    def status_once_due():
        """The pods were created just now, and so count down for up to a second."""
        status = command(cluster, executable("taint-manager"), "status")
        return all(pod["state"] != "counting" for pod in status["pods"]) and status

    status = wait_for(status_once_due, "the pods to be due")

    assert status["leader"]["running"]
    assert status["leader"]["identity"] == old.items("Lease")["taint-manager"]["spec"]["holderIdentity"]
    assert status["notes"] == []
    assert (status["brakes"]["fastNodes"], status["brakes"]["podEvictionRate"]) == (["a"], 7)
    assert status["nodes"][0]["taints"][0]["since"] is not None
    assert {pod["name"]: (pod["state"], pod["reason"]) for pod in status["pods"]} == {
        "vetoed": ("held", "Vetoed"),
        "claimed": ("held", "Vetoed"),
        "held": ("held", "PolicyHold"),
        "marked": ("due", "Evicting"),
        "unmanaged": ("unmanaged", "NotSelected"),
    }

    explained = command(cluster, executable("taint-manager"), "explain", "default/vetoed")

    report = json.loads(old.items("ConfigMap")["taint-manager-status"]["data"]["report.json"])
    assert explained["fate"]["hook"] == report["state"]["hook"]["url"]
    assert (explained["lastAnswer"]["decision"], explained["lastAnswer"]["message"]) == ("veto", "no backup yet")

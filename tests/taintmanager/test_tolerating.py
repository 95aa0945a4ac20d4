"""The toleration that lets a kept pod outlast a restart of its kubelet, on virtual time."""

import pytest

from hooks import approve, veto
from kubesandbox.objects import toleration
from taintmanager.settings import Settings
from tests.sim.standins import HANG
from tests.taintmanager.stories import HOOKED, held_for, on_time, started

WARNING = "cannot add a toleration"


@pytest.fixture(autouse=True)
def node(sim):
    sim.add_node("a")


def added(sim, name):
    """Beyond the two that admission gives every pod."""
    return [each for each in sim.pod(name)["spec"]["tolerations"] if not each["key"].startswith("node.kubernetes.io/")]


def zero(key, value=None):
    return {"key": key, "operator": "Equal", "effect": "NoExecute", "tolerationSeconds": 0} | (
        {"value": value} if value else {}
    )


def spec_patches(sim):
    return sim.requests(resource="pods", verb="patch", subresource="")


def test_a_held_pod_gets_one_toleration_for_each_taint_that_it_does_not_tolerate_at_all(sim):
    sim.add_pod("db", "a", tolerations=[toleration("timed", 1), toleration("valued", 1, value="other")])
    sim.hook.answer = veto(retry_after_seconds=1)
    started(sim, HOOKED)
    for key, value in {"timed": "", "valued": "this", "bare": ""}.items():
        sim.taint("a", key, value)
    sim.advance(30)
    assert added(sim, "db")[2:] == [zero("valued", "this"), zero("bare")]
    assert len(spec_patches(sim)) == 1

    sim.taint("a", "later")
    sim.advance(1)
    assert (added(sim, "db")[4:], held_for(sim, "db")) == ([zero("later")], "Vetoed")


def test_it_moves_no_deadline_and_does_not_ask_the_hook_again(sim):
    sim.add_pod("db", "a")
    sim.add_policy("slow", evictAfter="20s")
    answers = iter([veto(retry_after_seconds=7), approve()])
    sim.hook.answer = lambda _: next(answers)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(1)
    assert added(sim, "db") == [zero("x")]
    sim.advance(60)
    assert sim.evicted_at == {"db": on_time(5 + 20 + 7)}


def test_a_pod_that_goes_at_once_has_finished_or_is_not_ours_is_not_written_to(sim):
    for name in ("web", "done", "theirs"):
        sim.add_pod(name, "a", labels={} if name == "theirs" else {"app": name})
    sim.patch("pods", "done", {"status": {"phase": "Succeeded"}})
    sim.add_policy("hold", action="Hold", match={"podSelector": {"matchLabels": {"app": "done"}}})
    started(sim, Settings(pod_selector="app"))
    sim.taint("a", "x")
    sim.advance(30)
    assert (set(sim.evicted_at), held_for(sim, "done"), spec_patches(sim)) == ({"web"}, "PolicyHold", [])


def test_a_pod_that_waits_for_the_brake_or_for_its_hook_gets_it_after_five_seconds(sim):
    for name in "bcd":
        sim.add_node(name)
    for name in "abcd":
        sim.add_pod(f"on-{name}", name)
    sim.add_policy("unasked", action="Evict", match={"taintKeys": ["x"]})
    sim.hook.answer = HANG
    started(sim, Settings(hook=HOOKED.hook, pod_eviction_rate=0))
    sim.taint("d", "y")
    for name in "abc":
        sim.taint(name, "x")
        sim.advance(0.1)
    sim.advance(4)
    assert spec_patches(sim) == []
    sim.advance(2)
    assert (added(sim, "on-c"), added(sim, "on-d")) == ([zero("x")], [zero("y")])
    assert set(sim.evicted_at) == {"on-a", "on-b"}


def test_a_dry_run_adds_none(sim):
    sim.add_pod("db", "a")
    sim.add_policy("hold", action="Hold")
    started(sim, dry_run=True)
    sim.taint("a", "x")
    sim.advance(30)
    assert (added(sim, "db"), len(sim.logged("holding a pod")), sim.logged(WARNING)) == ([], 1, [])


def test_a_toleration_that_a_person_appends_after_ours_still_saves_the_pod(sim):
    for name in ("saved", "unsaved"):
        sim.add_pod(name, "a")
    sim.add_policy("hold", action="Hold")
    started(sim)
    sim.taint("a", "x")
    sim.until(lambda: added(sim, "saved"))
    sim.patch("pods", "saved", {"spec": {"tolerations": [*sim.pod("saved")["spec"]["tolerations"], toleration("x")]}})
    sim.remove("evictionpolicies", "hold", "")
    sim.advance(30)
    assert set(sim.evicted_at) == {"unsaved"}


def test_a_pod_that_takes_the_name_meanwhile_is_not_written_to(sim):
    sim.add_node("b")
    sim.add_pod("db", "a")
    sim.add_policy("hold", action="Hold")
    started(sim)
    sim.inject(delay=2, resource="pods", verb="patch", subresource="")
    sim.taint("a", "x")
    sim.advance(1)
    sim.remove("pods", "db")
    sim.add_pod("db", "b")
    sim.advance(30)
    assert (added(sim, "db"), [each.status for each in spec_patches(sim)]) == ([], [422])


def test_without_the_permission_it_warns_once_asks_seldom_and_still_holds_and_evicts(sim):
    for name in ("db", "web"):
        sim.add_pod(name, "a")
    sim.hook.answer = veto(retry_after_seconds=1)
    started(sim, HOOKED)
    refusal = sim.inject(403, resource="pods", verb="patch", subresource="")
    sim.taint("a", "x")
    sim.advance(600)
    assert (held_for(sim, "db"), len(sim.logged(WARNING))) == ("Vetoed", 1)
    assert len(spec_patches(sim)) <= 2 * 14

    sim.hook.answer = lambda review: approve() if review.pod.name == "web" else veto()
    sim.advance(2)
    assert set(sim.evicted_at) == {"web"}
    refusal.end()
    sim.advance(301)
    assert added(sim, "db") == [zero("x")]


def test_a_write_that_hangs_delays_no_eviction(sim):
    sim.add_pod("db", "a")
    sim.add_policy("slow", evictAfter="3s")
    started(sim)
    sim.inject(delay=30, resource="pods", verb="patch", subresource="")
    sim.taint("a", "x")
    sim.advance(60)
    assert (len(spec_patches(sim)), sim.evicted_at) == (1, {"db": on_time(5 + 3)})

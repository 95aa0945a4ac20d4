"""When a hook is asked again, and when its failures let a pod go, on virtual time."""

import itertools

import pytest

from hooks import HookError, approve, errors, veto
from kubesandbox.objects import owner, toleration
from taintmanager.settings import HookSpec, Settings
from tests.policy.support import budget
from tests.sim.standins import HANG, Slow
from tests.taintmanager.stories import EVICTING, HOOKED, held_for, on_time, started, traces

IMPATIENT = Settings(hook=HookSpec(url="http://hook", timeout=2, failure_policy="evict"))
DOWN = HookError("the hook refused the connection")


@pytest.fixture(autouse=True)
def node(sim):
    sim.add_node("a")


def add_web_pods(sim, count):
    names = {f"web-{number}" for number in range(count)}
    for name in sorted(names):
        sim.add_pod(name, "a", owner=owner("ReplicaSet", "web"))
    return names


def test_the_first_pods_go_after_three_timeouts_and_each_further_one_costs_one_try(sim):
    names = add_web_pods(sim, 300)
    sim.hook.answer = HANG
    started(sim, IMPATIENT)
    sim.taint("a", "x")
    sim.advance(30)
    assert set(sim.evicted_at) == names
    assert min(sim.evicted_at.values()) == on_time(5 + 3 * 2)
    late = [call.review.pod.name for call in sim.hook.calls if call.at > 5 + 2 * 2]
    assert sorted(late) == sorted(names)


def test_pods_that_alone_hang_a_hook_get_three_tries_each_and_do_not_wait_for_each_others_first(sim):
    names = add_web_pods(sim, 300)
    sim.hook.answer = lambda review: Slow(1, veto()) if int(review.pod.name[4:]) % 3 == 0 else HANG
    started(sim, IMPATIENT)
    sim.taint("a", "x")
    sim.advance(16)
    assert sim.evicted_at
    assert all(len(sim.hook.reviews(name)) == 3 for name in sim.evicted_at)
    sim.advance(120)
    assert set(sim.evicted_at) == {name for name in names if int(name[4:]) % 3}


def test_a_blip_that_refuses_hundreds_of_reviews_evicts_nothing(sim):
    add_web_pods(sim, 300)
    sim.hook.answer = DOWN
    started(sim, EVICTING)
    sim.taint("a", "x")
    sim.advance(2)
    sim.hook.answer = veto()
    sim.advance(60)
    assert sim.evicted_at == {}


def test_a_hook_that_is_known_to_be_down_is_still_asked_about_each_pod(sim):
    names = add_web_pods(sim, 100)
    sim.add_pod("db", "a", tolerations=[toleration("x", 8)])
    sim.hook.answer = lambda review: veto() if review.pod.name == "db" else HANG
    started(sim, IMPATIENT)
    sim.taint("a", "x")
    sim.advance(60)
    assert (set(sim.evicted_at), held_for(sim, "db")) == (names, "Vetoed")


def test_an_outage_of_long_ago_does_not_shorten_a_pods_three_tries(sim):
    names = add_web_pods(sim, 3)
    sim.add_pod("later", "a", tolerations=[toleration("x", 100)])
    sim.hook.answer = HANG
    started(sim, IMPATIENT)
    sim.taint("a", "x")
    sim.advance(200)
    assert (set(sim.evicted_at), len(sim.hook.reviews("later"))) == ({*names, "later"}, 3)


@pytest.mark.parametrize(("due", "failures"), [(8, 0), (0, 1)])
def test_a_try_that_never_reached_the_hook_is_no_failure_about_that_pod(sim, due, failures):
    sim.add_pod("db", "a", tolerations=[toleration("x", due)])
    names = add_web_pods(sim, 100)

    def answer(review):
        is_reached = review.pod.name != "db" or len(sim.hook.reviews("db")) <= failures
        return HANG if is_reached else errors.NotReached("no free thread")

    sim.hook.answer = answer
    started(sim, IMPATIENT)
    sim.taint("a", "x")
    sim.advance(600)
    assert (set(sim.evicted_at), held_for(sim, "db")) == (names, "HookFailed")
    assert len(sim.hook.reviews("db")) < 60


@pytest.mark.parametrize("part", ["annotations", "labels"])
def test_a_change_of_the_pod_asks_again_before_the_vetos_delay_is_over(sim, part):
    sim.add_pod("db", "a")
    sim.hook.answer = lambda review: (
        approve() if "backup" in getattr(review.pod, part) else veto(retry_after_seconds=3600)
    )
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(50)
    sim.patch("pods", "db", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    sim.advance(50)
    sim.patch("pods", "db", {"metadata": {part: {"backup": "done"}}})
    sim.advance(1)
    assert (sim.evicted_at, len(sim.hook.calls)) == ({"db": on_time(105)}, 2)


def test_a_change_during_the_review_is_not_missed(sim):
    sim.add_pod("db", "a")
    sim.hook.answer = lambda review: approve() if review.pod.annotations else Slow(3, veto(retry_after_seconds=3600))
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(1)
    sim.patch("pods", "db", {"metadata": {"annotations": {"backup": "done"}}})
    sim.advance(10)
    assert sim.evicted_at == {"db": on_time(9)}


def test_a_pod_that_never_stops_changing_is_asked_about_at_a_bounded_rate(sim):
    sim.add_pod("db", "a")
    sim.keep_busy("db", 0.1)
    sim.hook.answer = veto(retry_after_seconds=3600)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(40)
    assert [round(b.at - a.at) for a, b in itertools.pairwise(sim.hook.calls)] == [1, 2, 4, 8, 10, 10]


EDITS = {
    "priority": lambda n: {"priority": n},
    "maxHold": lambda n: {"maxHold": f"{n + 10}h"},
    "timeout": lambda n: {"hook": {"url": "http://own", "timeout": f"{n + 10}s"}},
    "failurePolicy": lambda n: {"hook": {"url": "http://own", "failurePolicy": ["Hold", "Evict"][n % 2]}},
    "taintKeys": lambda n: {"match": {"taintKeys": ["x", f"y{n}"]}},
}


@pytest.mark.parametrize("field", EDITS)
def test_an_edit_that_changes_neither_the_question_nor_who_is_asked_discards_no_answer(sim, field):
    names = add_web_pods(sim, 20)
    sim.add_pod("approved", "a")
    sim.hook.answer = lambda review: Slow(1.5, veto(retry_after_seconds=3600) if review.pod.owner else approve())
    sim.add_policy("edited", **{"hook": {"url": "http://own"}} | EDITS[field](0))
    started(sim)
    sim.taint("a", "x")
    for number in range(1, 16):
        sim.advance(1)
        sim.add_policy("edited", **{"hook": {"url": "http://own"}} | EDITS[field](number))
    assert sim.evicted_at == {"approved": on_time(6.5)}
    assert sorted(review.pod.name for review in sim.hook.reviews()) == sorted({*names, "approved"})


def test_edits_that_a_stalled_watch_hides_delay_no_pod_that_they_do_not_concern(sim):
    sim.add_pod("web", "a")
    sim.add_policy("edited")
    started(sim, HOOKED).link.stall_watches("evictionpolicies")
    sim.add_policy("edited", priority=1)
    sim.taint("a", "x")
    sim.advance(5)
    assert (sim.evicted_at, len(sim.hook.calls)) == ({"web": on_time(5)}, 1)


@pytest.mark.parametrize(
    "edit", [{"hook": {"url": "http://new"}}, {"groupByLabel": "app"}, {"evictAfter": "1s"}], ids=str
)
def test_an_edit_of_the_question_or_of_who_is_asked_asks_again_at_once(sim, edit):
    sim.add_pod("db", "a", labels={"app": "db"})
    sim.add_policy("edited")
    sim.hook.answer = veto(retry_after_seconds=3600)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(10)
    sim.add_policy("edited", **edit)
    sim.advance(10)
    assert [call.at for call in sim.hook.calls] == [on_time(5), on_time(15)]


def test_an_edit_during_the_review_decides_how_its_answer_is_used(sim):
    sim.add_pod("db", "a", labels={"app": "db"})
    sim.create(budget("db", "db", healthy=1, desired=1))
    sim.add_policy("edited")
    sim.hook.answer = Slow(2)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(1)
    sim.add_policy("edited", respectDisruptionBudgets=True)
    sim.advance(1.05)
    assert (sim.evicted_at, held_for(sim, "db"), len(sim.hook.calls)) == ({}, "DisruptionBudget", 1)


def test_a_failure_policy_that_is_withdrawn_during_the_third_try_evicts_nothing(sim):
    sim.add_pod("db", "a")
    sim.add_policy("edited", hook={"failurePolicy": "Evict"})
    sim.hook.answer = HANG
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.until(lambda: len(sim.hook.calls) == 3)
    sim.add_policy("edited", hook={"failurePolicy": "Hold"})
    sim.advance(100)
    assert (sim.evicted_at, held_for(sim, "db")) == ({}, "HookFailed")


@pytest.mark.parametrize(("failing", "due"), [(1, 20), (5, 300)])
def test_pods_that_always_fail_do_not_make_a_healthy_hook_known_to_be_down(sim, failing, due):
    add_web_pods(sim, failing)
    sim.add_policy(
        "web",
        match={"podSelector": {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}},
        hook={"failurePolicy": "Hold"},
    )
    sim.add_pod("db", "a", labels={"app": "db"}, tolerations=[toleration("x", due)])
    sim.hook.answer = lambda review: veto() if review.pod.name == "db" and sim.hook.reviews("db")[1:] else DOWN
    started(sim, EVICTING)
    sim.taint("a", "x")
    sim.advance(due + 5)
    assert (sim.evicted_at, held_for(sim, "db")) == ({}, "Vetoed")


def test_an_approval_is_for_the_labels_that_the_hook_saw(sim):
    def set_role(role):
        sim.patch("pods", "db", {"metadata": {"labels": {"role": role}}})

    sim.add_pod("db", "a", labels={"role": "primary"}, owner=owner("StatefulSet", "db"))
    sim.hook.answer = lambda review: Slow(1, veto() if review.pod.labels["role"] == "primary" else approve())
    started(sim, HOOKED)
    sim.inject(delay=1, verb="list", resource="pods", namespace="default", times=1)
    sim.taint("a", "x")
    sim.advance(0.5)
    set_role("replica")
    sim.until(lambda: sim.hook.calls)
    set_role("primary")
    sim.advance(10)
    assert sim.hook.calls[0].outcome == approve()
    assert (sim.evicted_at, held_for(sim, "db")) == ({}, "Vetoed")


def test_a_new_policy_about_local_storage_does_not_restart_the_review_of_a_pod_that_it_does_not_match(sim):
    sim.add_pod("db", "a")
    sim.install_policies()
    sim.hook.answer = Slow(3, approve())
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(1)
    sim.add_policy("local", action="Hold", match={"localStorage": True})
    sim.advance(10)
    assert (len(sim.hook.calls), sim.evicted_at) == (1, {"db": on_time(5 + 3)})


@pytest.mark.parametrize("late_answer", [HANG, Slow(1.2, veto("too late"))], ids=["hangs", "vetoes"])
def test_untainting_the_node_ends_a_review_under_way_and_removes_the_conditions_at_once(sim, late_answer):
    sim.add_pod("db", "a")
    sim.hook.answer = veto("not yet", retry_after_seconds=1)
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.until(lambda: held_for(sim, "db") == "Vetoed")
    sim.hook.answer = late_answer
    sim.until(lambda: len(sim.hook.calls) == 2)
    sim.untaint("a", "x")
    sim.advance(0.5)
    at_once = traces(sim.pod("db"))
    sim.advance(600)
    assert (at_once, traces(sim.pod("db"))) == (set(), set())


def test_a_failure_from_before_the_node_was_untainted_is_not_one_of_the_next_three_tries(sim):
    sim.add_pod("db", "a")
    sim.add_webhook("status", 2)
    sim.hook.answer = DOWN
    started(sim, EVICTING)
    sim.taint("a", "x")
    sim.until(lambda: len(sim.hook.calls) == 3)
    sim.advance(0.5)  # The mark is under way.
    sim.untaint("a", "x")
    sim.advance(0.1)
    sim.taint("a", "y")
    sim.until(lambda: "db" in sim.evicted_at)
    assert len(sim.hook.calls) == 6

"""One workload's trouble does not slow another, on virtual time."""

import asyncio

import pytest

from hooks import approve, veto
from kubesandbox import objects
from kubesandbox.objects import owner
from taintmanager import leader
from taintmanager.policy import parsing
from taintmanager.settings import Settings
from tests.taintmanager.stories import HOOKED, held_for, on_time, selecting, started

UNBRAKED = Settings(fast_eviction_fraction=1)


@pytest.fixture(autouse=True)
def nodes(sim):
    sim.add_node("a")
    sim.add_node("b")


def add_guarded(sim, count, **keywords):
    names = {f"guarded-{number}" for number in range(count)}
    for name in sorted(names):
        sim.add_pod(name, "a", labels={"app": "guarded"}, **keywords)
    return names


def is_guarded(pod):
    return pod["metadata"].get("labels", {}).get("app") == "guarded"


@pytest.mark.parametrize("settings", [UNBRAKED, HOOKED], ids=["no hook", "hook"])
@pytest.mark.parametrize("operation", ["delete", "status", "eviction"])
@pytest.mark.parametrize(
    ("count", "workload"), [(100, None), (250, owner("ReplicaSet", "guarded"))], ids=["bare", "owned"]
)
def test_a_hung_webhook_delays_no_other_pod(sim, settings, operation, count, workload):
    sim.add_policy("budgets", respectDisruptionBudgets=operation == "eviction")
    guarded = add_guarded(sim, count, owner=workload)
    sim.add_pod("other", "b")
    webhook = sim.add_webhook(operation, 30, selects=is_guarded)
    started(sim, settings)
    sim.taint("a", "x")
    sim.advance(0.1)
    due_at = sim.now
    sim.taint("b", "x")
    sim.advance(1)
    assert list(sim.evicted_at) == ["other"]
    assert sim.evicted_at["other"] < due_at + (0.4 if workload else 0.9)
    webhook.end()
    sim.advance(45)
    assert set(sim.evicted_at) == guarded | {"other"}


def test_the_pods_behind_a_hung_webhook_are_bounded_and_say_why_they_wait(sim):
    for namespace in ("shop", "mail"):
        sim.create(objects.namespace(namespace))
        add_guarded(sim, 200, namespace=namespace)
    sim.add_pod("other", "b")
    webhook = sim.add_webhook("delete", 30, selects=is_guarded)
    started(sim)
    sim.taint("a", "x")
    sim.advance(10)
    sim.taint("b", "x")
    sim.advance(1)
    assert sim.evicted_at == {"other": on_time(15)}
    called = {(call.namespace, call.name) for call in webhook.calls}
    assert 256 <= len(called) <= 256 + 96
    waiting = sim.server.objects["pods"].keys() - called - {("default", "other")}
    assert {held_for(sim, name, namespace) for namespace, name in waiting} == {"Waiting"}


def add_paced(sim):
    """Two other nodes use up the brake's places, so `a` and `b` are paced."""
    for name in ("fast-1", "fast-2"):
        sim.add_node(name, taints=[objects.taint("x")])
        sim.add_pod(name, name)
    started(sim)
    assert set(sim.evicted_at) == {"fast-1", "fast-2"}


def test_a_hung_webhook_leaves_other_paced_pods_their_pace(sim):
    add_guarded(sim, 100, owner=owner("ReplicaSet", "guarded"))
    sim.add_pod("other", "b")
    sim.add_webhook("delete", 30, selects=is_guarded)
    add_paced(sim)
    sim.taint("a", "x")
    sim.advance(5)
    sim.taint("b", "x")
    sim.advance(1)
    assert sim.evicted_at["other"] == on_time(10)


def test_slow_deletes_let_no_more_paced_pods_go_after_an_untaint(sim):
    guarded = add_guarded(sim, 100)
    sim.add_webhook("delete", 25, selects=is_guarded)
    add_paced(sim)
    sim.taint("a", "x")
    sim.advance(20)
    under_way = {call.name for call in sim.requests(verb="delete")} & guarded
    sim.untaint("a", "x")
    sim.advance(60)
    assert (guarded - sim.surviving_pods(), len(under_way)) == (under_way, 20)


def test_a_slow_read_of_long_ago_does_not_hide_a_hung_webhook(sim):
    sim.add_node("c")
    sim.add_pod("early", "c")
    add_guarded(sim, 40)
    sim.add_pod("other", "b")
    sim.add_webhook("delete", 30, selects=is_guarded)
    started(sim, UNBRAKED)
    sim.inject(delay=5, verb="get", resource="nodes", times=1)
    sim.taint("c", "x")
    sim.advance(30)
    sim.taint("a", "x")
    sim.advance(0.5)
    sim.taint("b", "x")
    sim.advance(1)
    assert list(sim.evicted_at) == ["early", "other"]


def test_writes_of_tolerations_that_hang_delay_no_other_pods_toleration(sim):
    for name in add_guarded(sim, 100, owner=owner("ReplicaSet", "guarded")):
        sim.inject(delay=30, times=1, verb="patch", subresource="", name=name)
    sim.add_pod("other", "b")
    sim.add_policy("pause", action="Hold")
    started(sim)
    sim.taint("a", "x")
    sim.advance(1)
    sim.taint("b", "x")
    sim.advance(0.1)
    assert [each["key"] for each in sim.pod("other")["spec"]["tolerations"]][-1] == "x"
    sim.network.rules.clear()
    sim.advance(40)
    assert all(pod["spec"]["tolerations"][-1]["key"] == "x" for pod in sim.items("pods"))


def test_a_webhook_that_hangs_on_conditions_delays_no_other_pods_condition(sim):
    add_guarded(sim, 50, owner=owner("ReplicaSet", "guarded"))
    sim.add_pod("other", "b")
    sim.add_policy("pause", action="Hold")
    sim.add_webhook("status", 30, selects=is_guarded)
    started(sim)
    sim.taint("a", "x")
    sim.advance(1)
    sim.taint("b", "x")
    sim.advance(0.1)
    assert held_for(sim, "other") == "PolicyHold"


def test_a_server_that_is_slow_for_all_requests_gets_no_more_writes_at_once(sim):
    add_guarded(sim, 150)
    sim.inject(delay=0.5)
    started(sim)
    sim.taint("a", "x")
    sim.until(lambda: not sim.surviving_pods())
    writes = [*sim.requests(verb="delete"), *sim.requests(resource="pods", subresource="status")]
    assert max(sum(each.sent_at <= write.sent_at < each.at for each in writes) for write in writes) == 32


@pytest.mark.parametrize(("is_servers_own", "delay"), [(False, 0), (True, 3)])
def test_only_the_servers_own_429_delays_other_pods(sim, is_servers_own, delay):
    sim.add_policy("budgets", match=selecting(app="guarded"), respectDisruptionBudgets=True)
    add_guarded(sim, 40)
    sim.add_pod("other", "b")
    if is_servers_own:
        sim.inject(429, retry_after=4, times=1, subresource="eviction")
    sim.add_webhook("eviction", refuses=lambda _: 429)
    started(sim)
    sim.taint("a", "x")
    sim.advance(1)
    sim.taint("b", "x")
    sim.advance(5)
    assert sim.evicted_at == {"other": pytest.approx(6.1 + delay, abs=0.1)}


def keep_editing(sim, name, **spec):
    async def edit():
        for seconds in range(1, 1000):
            sim.add_policy(name, maxHold=f"{seconds}h", **spec)
            await asyncio.sleep(0.2)

    sim.spawn(edit())


def test_a_policy_that_keeps_changing_delays_no_eviction_and_has_no_other_policy_validated_again(sim, monkeypatch):
    for number in range(50):
        sim.add_policy(f"app-{number}", match=selecting(app=f"app-{number}"), action="Hold")
    for node in "ab":
        for number in range(110):
            sim.add_pod(f"{node}-{number}", node)
    started(sim).link.latency = 0.1

    def seconds_to_empty(node):
        tainted_at = sim.now
        sim.taint(node, "x")
        return sim.until(lambda: {f"{node}-{number}" for number in range(110)} <= sim.evicted_at.keys()) - tainted_at

    unedited = seconds_to_empty("a")
    validated, parse = [], parsing.parse_policy
    monkeypatch.setattr(parsing, "parse_policy", lambda raw: validated.append(policy := parse(raw)) or policy)
    keep_editing(sim, "app-7", match=selecting(app="app-7"), action="Hold")
    sim.advance(2)

    assert 1 < seconds_to_empty("b") < 1.2 * unedited
    assert {policy.name for policy in validated} == {"app-7"}


@pytest.mark.parametrize("edited", [selecting(app="other"), None], ids=["narrowed", "deleted"])
def test_an_edit_reaches_the_pods_that_the_policy_used_to_match(sim, edited):
    sim.add_policy("keep", match=selecting(app="guarded"), action="Hold")
    pods = add_guarded(sim, 2)
    sim.hook.answer = lambda review: approve() if review.pod.name in pods else veto()
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(5)
    sim.add_policy("keep", match=edited, action="Hold") if edited else sim.remove("evictionpolicies", "keep")
    sim.advance(1)
    assert sim.evicted_at == dict.fromkeys(pods, on_time(10))


def test_more_pods_are_counted_less_often(sim, monkeypatch):
    monkeypatch.setattr(leader, "_PODS_FOR_EACH_RESYNC", 5)
    add_guarded(sim, 20, tolerations=[objects.toleration("x", 1000)])
    replica = started(sim, UNBRAKED)
    sim.taint("a", "x")
    counted_at = sim.until(lambda: replica.metric("taint_manager_counting_down_pods") == 20)

    sim.remove("pods", "guarded-0")

    recounted_at = sim.until(lambda: replica.metric("taint_manager_counting_down_pods") == 19)
    assert recounted_at - counted_at == pytest.approx(4, abs=0.2)

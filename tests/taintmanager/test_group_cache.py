"""Counts from the pod watch: they save reads, and let no pod go unchecked. On virtual time."""

import asyncio
import dataclasses

import pytest

from hooks import HookError, approve, veto
from kubesandbox import objects
from kubesandbox.objects import owner
from taintmanager.review import groupcache
from taintmanager.review.members import Listing
from taintmanager.rules.conditions import HELD, STARTED
from tests.sim.drains import WEBHOOK
from tests.sim.standins import Slow
from tests.taintmanager.stories import EVICTING, HOOKED, held_for, selecting, started, traces

POD_NAME = "statefulset.kubernetes.io/pod-name"
SHORT, LONG = 3, groupcache.LONGEST_SHORT_LIST + 3


def add_members(sim, size, *, due=1, nodes=2):
    """The first `due` are on the node `dying`."""
    for name in ("dying", *(f"n{number}" for number in range(nodes))):
        sim.add_node(name)
    for number in range(size):
        name, node = f"db-{number:03}", "dying" if number < due else f"n{number % nodes}"
        labels = {POD_NAME: name, "app": "db", "role": "replica"}
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        sim.add_pod(name, node, labels=labels, owner=owner("StatefulSet", "db"), volumes=volumes)
        if number < due:
            sim.add_local_volume(name, node, claim=name)


def set_ready(sim, name, status):
    sim.patch("pods", name, {"status": {"conditions": [objects.condition("Ready", status)]}})


def add_unready(sim, name):
    sim.add_pod(name, "n0", labels={POD_NAME: name}, owner=owner("StatefulSet", "db"))
    set_ready(sim, name, "False")


def needs_all(size):
    """A hook that wants all other members ready, none terminating, and the second to be a replica."""

    def answer(review):
        group = review.group
        is_safe = (group.ready, group.terminating, group.members[0].labels["role"]) == (size - 1, 0, "replica")
        is_safe &= all(member.ready for member in group.members)
        return approve() if is_safe else veto("not yet", retry_after_seconds=2)

    return answer


def vetoed(sim, settings):
    """Start a manager, and let the hook veto the due members. It is asked again every 2 s."""
    sim.hook.answer = veto(retry_after_seconds=2)
    manager = started(sim, settings)
    sim.taint("dying", "x")
    sim.advance(1)
    return manager


def vetoed_with_a_stale_count(sim, size):
    """The hook will approve next, since the stalled watch hides that a member is no longer ready."""
    add_members(sim, size)
    manager = vetoed(sim, EVICTING)
    manager.link.stall_watches("pods")
    set_ready(sim, "db-002", "False")
    sim.hook.answer = needs_all(size)
    return manager


def reads_since(sim, moment):
    resources = ("pods", "nodes", "persistentvolumeclaims", "persistentvolumes")
    calls = (call for call in sim.requests() if call.sent_at > moment and call.verb in ("get", "list"))
    return [call for call in calls if call.resource in resources]


@pytest.mark.parametrize("by_label", [False, True])
def test_repeated_vetoes_read_nothing_and_still_follow_the_group(sim, by_label):
    add_members(sim, SHORT)
    if by_label:
        sim.add_policy("db", match=selecting(app="db"), groupByLabel="app")
    set_ready(sim, "db-001", "False")
    sim.hook.answer = needs_all(SHORT)
    started(sim, HOOKED)
    sim.taint("dying", "x")
    sim.advance(1)

    def told_after(change):
        change()
        sim.advance(15)
        group = sim.hook.reviews()[-1].group
        return group.ready, [member.name for member in group.members]

    leave = {"metadata": {"labels": {"app": "other"}, "ownerReferences": None}}
    back = {"metadata": {"labels": {"app": "db"}, "ownerReferences": [owner("StatefulSet", "db")]}}
    assert told_after(lambda: sim.patch("pods", "db-002", leave)) == (0, ["db-001"])
    assert told_after(lambda: sim.patch("pods", "db-002", back)) == (1, ["db-001", "db-002"])
    assert told_after(lambda: sim.set_ready("n0", "Unknown")) == (0, ["db-001", "db-002"])
    assert told_after(lambda: sim.set_ready("n0", "True")) == (1, ["db-001", "db-002"])
    assert reads_since(sim, 6) == []

    set_ready(sim, "db-001", "True")
    sim.advance(3)
    assert list(sim.evicted_at) == ["db-000"]
    read = {(call.resource, call.name) for call in reads_since(sim, sim.hook.calls[-1].ended_at - 1e-9)}
    assert read >= {("pods", ""), ("nodes", "n0"), ("nodes", "n1"), ("persistentvolumeclaims", "db-000")}


def test_a_pod_that_min_ready_holds_is_counted_without_reads(sim):
    add_members(sim, SHORT)
    sim.add_policy("db", minReady=2)
    set_ready(sim, "db-001", "False")
    started(sim)
    sim.taint("dying", "x")
    sim.advance(60)
    assert (held_for(sim, "db-000"), reads_since(sim, 6)) == ("Quorum", [])
    set_ready(sim, "db-001", "True")
    sim.advance(5.1)
    assert list(sim.evicted_at) == ["db-000"]


UNSEEN = {
    "unready": lambda sim: set_ready(sim, "db-002", "False"),
    "deleted": lambda sim: sim.remove("pods", "db-002"),
    "promoted": lambda sim: sim.patch("pods", "db-001", {"metadata": {"labels": {"role": "primary"}}}),
    "joined": lambda sim: add_unready(sim, "db-001a"),
    "node": lambda sim: sim.set_ready("n0", "Unknown"),
}


@pytest.mark.parametrize("size", [SHORT, LONG])
@pytest.mark.parametrize("change", UNSEEN)
def test_an_approval_on_a_stale_count_evicts_nothing(sim, size, change):
    add_members(sim, size, nodes=2 if size == SHORT else 20)
    manager = vetoed(sim, HOOKED)
    manager.link.stall_watches("pods", "nodes")
    UNSEEN[change](sim)
    sim.hook.answer = needs_all(size)
    sim.advance(8)
    assert approve() in [call.outcome for call in sim.hook.calls]
    manager.link.resume()
    sim.advance(10)
    assert (sim.evicted_at, held_for(sim, "db-000")) == ({}, "Vetoed")
    assert "DisruptionTarget" not in traces(sim.pod("db-000"))
    assert size == LONG or not any("Marking" in event["message"] for event in sim.events())


@pytest.mark.parametrize("size", [SHORT, LONG])
def test_an_approval_on_a_stale_count_does_not_lift_a_veto_for_the_failure_policy(sim, size):
    vetoed_with_a_stale_count(sim, size)
    sim.until(lambda: sim.hook.calls[-1].outcome == approve())
    sim.hook.answer = HookError("the hook refused the connection")
    sim.advance(60)
    assert (sim.evicted_at, held_for(sim, "db-000")) == ({}, "HookFailed")


def test_nor_does_it_if_the_leader_dies_after_the_mark(sim):
    manager = vetoed_with_a_stale_count(sim, LONG)
    sim.until(lambda: "DisruptionTarget" in traces(sim.pod("db-000")))
    manager.crash()
    sim.hook.answer = HookError("the hook refused the connection")
    started(sim, EVICTING)
    sim.advance(60)
    assert (sim.evicted_at, held_for(sim, "db-000")) == ({}, "HookFailed")


def test_nor_does_it_for_a_drain(sim):
    add_members(sim, LONG, due=0)
    sim.add_policy("db", match=selecting(app="db"), guardDrains=True)
    manager = started(sim, dataclasses.replace(EVICTING, webhook=WEBHOOK))
    sim.hook.answer = veto()
    sim.run(sim.drains.evict("db-000"))
    manager.link.stall_watches("pods")
    set_ready(sim, "db-002", "False")
    sim.hook.answer = needs_all(LONG)
    sim.run(sim.drains.evict("db-000"))
    assert sim.hook.calls[-1].outcome == approve()
    manager.link.resume()
    sim.hook.answer = HookError("the hook refused the connection")
    sim.drains.start("db-000")
    sim.advance(60)
    assert sim.evicted_at == {}


@pytest.mark.parametrize("size", [SHORT, LONG])
def test_an_approval_on_a_count_that_proves_current_ends_the_veto(sim, size):
    add_members(sim, size)
    vetoed(sim, HOOKED)
    sim.add_webhook("delete", refuses=lambda _: 403)
    sim.hook.answer = approve()
    sim.advance(30)
    assert traces(sim.pod("db-000")) == {HELD}


def test_a_mark_that_changes_nothing_proves_nothing_about_the_watch(sim):
    add_members(sim, LONG)
    sim.add_policy("db", minReady=LONG - 1)
    sim.hook.answer = Slow(2, approve())
    manager = started(sim, HOOKED)
    sim.taint("dying", "x")
    sim.advance(1)
    earlier_leaders_mark = [
        objects.condition(STARTED, "True") | {"reason": "Approved", "message": "the hook approved"},
        objects.condition("DisruptionTarget", "True") | {"reason": "DeletionByTaintManager"},
    ]
    sim.patch("pods", "db-000", {"status": {"conditions": earlier_leaders_mark}})
    sim.advance(0.5)
    manager.link.stall_watches("pods")
    set_ready(sim, "db-002", "False")
    sim.advance(8)
    assert (sim.evicted_at, held_for(sim, "db-000")) == ({}, "Quorum")


def test_an_approval_on_old_volumes_is_asked_for_again(sim):
    add_members(sim, SHORT)
    sim.hook.answer = veto(retry_after_seconds=20)
    started(sim, HOOKED)
    sim.taint("dying", "x")
    sim.advance(1)
    sim.patch("persistentvolumes", "db-000", {"spec": {"local": {"path": "/mnt/precious"}}})
    sim.hook.answer = lambda review: veto() if review.pod.volumes[0].path == "/mnt/precious" else approve()
    sim.advance(25)
    assert (sim.evicted_at, [call.outcome.decision for call in sim.hook.calls]) == ({}, ["veto", "approve", "veto"])


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_large_group_is_listed_once_and_keeps_its_quorum(sim, has_hook):
    add_members(sim, LONG, due=30, nodes=20)
    sim.add_policy("db", minReady=0 if has_hook else LONG - 20)
    sim.hook.answer = lambda review: approve() if review.group.ready >= LONG - 20 else veto()
    started(sim, HOOKED if has_hook else None)
    sim.taint("dying", "x")
    sim.advance(60)
    assert list(sim.evicted_at) == [f"db-{number:03}" for number in range(20)]
    assert len([call for call in sim.requests(verb="list", resource="pods") if "labelSelector" in call.params]) == 1


def test_a_large_group_is_listed_again_if_the_watch_does_not_deliver_the_mark(sim):
    add_members(sim, LONG, due=2)
    manager = vetoed(sim, HOOKED)
    manager.link.stall_watches("pods")
    sim.hook.answer = approve()
    sim.advance(6)
    assert list(sim.evicted_at) == ["db-000", "db-001"]


def test_a_change_during_the_list_is_not_lost(sim, monkeypatch):
    add_members(sim, SHORT)
    sim.hook.answer = veto(retry_after_seconds=2)
    read = Listing.read

    async def read_slowly(*args, **keywords):
        listing = await read(*args, **keywords)
        sim.remove("pods", "db-002")
        await asyncio.sleep(1)
        return listing

    monkeypatch.setattr(Listing, "read", read_slowly)
    started(sim, HOOKED)
    sim.taint("dying", "x")
    sim.advance(4)
    assert [review.group.ready for review in sim.hook.reviews()] == [1, 1]


def test_a_group_that_is_no_longer_counted_is_forgotten(sim):
    add_members(sim, SHORT)
    manager = started(sim, HOOKED)
    sim.taint("dying", "x")
    sim.advance(1)
    groups = manager.controller._cache.groups
    tables = [each for each in vars(groups).values() if isinstance(each, dict)]
    assert any(tables)
    sim.advance(700)
    assert not any(tables)

"""Who belongs to a group, and who counts as ready, on virtual time."""

import pytest

from hooks import approve, veto
from kubesandbox.objects import owner
from tests.sim.standins import Slow
from tests.taintmanager.stories import HOOKED, held_for, selecting, started


def readme_hook(review):
    return veto("no quorum", retry_after_seconds=5) if review.group and review.group.ready < 2 else approve()


@pytest.fixture
def members(sim):
    """As CloudNativePG makes them: the poolers have the cluster's label too."""
    sim.add_node("other")
    for number in range(3):
        sim.add_node(f"n{number}")
        labels = {"cluster": "pg", "role": "instance"}
        sim.add_pod(f"pg-{number}", f"n{number}", labels=labels, owner=owner("Cluster", "pg"))
    for number in range(2):
        labels = {"cluster": "pg", "role": "pooler"}
        sim.add_pod(f"pooler-{number}", "other", labels=labels, owner=owner("ReplicaSet", "pooler"))
    sim.add_policy("pg", match=selecting(role="instance"), groupByLabel="cluster")
    sim.hook.answer = readme_hook


def test_a_label_group_has_only_the_pods_that_its_policy_selects(sim, members):
    started(sim, HOOKED)
    for number in range(3):
        sim.taint(f"n{number}", "x")
    sim.advance(120)
    assert set(sim.evicted_at) == {"pg-0"}


def test_several_labels_make_one_group_and_a_pod_that_lacks_one_is_grouped_by_its_owner(sim):
    sim.add_node("a")
    sim.add_node("b")
    tablets = {"due": ("a", "shop", "x-80"), "peer": ("b", "shop", "x-80"), "high": ("b", "shop", "80-x")}
    for name, (node, keyspace, shard) in (tablets | {"mail": ("b", "mail", "x-80")}).items():
        sim.add_pod(name, node, labels={"keyspace": keyspace, "shard": shard})
    sim.add_pod("backup", "a", labels={"keyspace": "shop"}, owner=owner("VitessBackup", "nightly"))
    sim.add_policy("tablets", groupByLabel="keyspace, shard")
    sim.hook.answer = veto()
    started(sim, HOOKED)
    sim.taint("a", "x")
    sim.advance(1)
    assert {review.pod.name: (review.group.name, review.group.ready) for review in sim.hook.reviews()} == {
        "due": ("default/keyspace,shard/shop,x-80", 1),
        "backup": ("default/VitessBackup/nightly", 0),
    }


@pytest.mark.parametrize("is_watch_stalled", [False, True])
@pytest.mark.parametrize("state", ["False", "Unknown", "deleted"])
def test_a_member_on_a_node_that_is_not_ready_does_not_count(sim, members, state, is_watch_stalled):
    manager = started(sim, HOOKED)
    sim.hook.answer = veto(retry_after_seconds=2)
    sim.taint("n0", "x")
    sim.advance(1)
    if is_watch_stalled:
        manager.link.stall_watches("nodes")
    sim.remove("nodes", "n1") if state == "deleted" else sim.set_ready("n1", state)
    sim.hook.answer = readme_hook
    sim.advance(60)
    assert (sim.evicted_at, held_for(sim, "pg-0"), sim.hook.reviews()[-1].group.ready) == ({}, "Vetoed", 1)


def test_an_approval_is_void_if_a_counted_members_node_fails_during_the_review(sim, members):
    sim.hook.answer = lambda review: Slow(5, readme_hook(review))
    started(sim, HOOKED)
    sim.taint("n0", "x")
    sim.advance(2)
    sim.set_ready("n1", "False")
    sim.advance(60)
    assert sim.hook.calls[0].outcome == approve()
    assert (sim.evicted_at, held_for(sim, "pg-0")) == ({}, "Vetoed")

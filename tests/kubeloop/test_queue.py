import asyncio
from itertools import pairwise

import pytest

from kubeloop.clock import Clock
from kubeloop.queue import WorkQueue


@pytest.fixture
def queue(sim):
    return WorkQueue(Clock(0))


def work(sim, queue, *, seconds=0, workers=1, then=lambda key: None):
    """The keys that were taken, each with its time."""
    taken = []

    async def handle(key):
        taken.append((key, round(sim.now, 2)))
        if seconds:
            await asyncio.sleep(seconds)
        then(key)

    sim.spawn(queue.run(handle, workers=workers))
    return taken


def test_keys_are_served_in_order_and_wait_only_once(sim, queue):
    for key in "abacb":
        queue.add(key)
    taken = work(sim, queue, seconds=1)
    sim.advance(10)
    assert taken == [("a", 0), ("b", 1), ("c", 2)]


def test_a_key_added_while_it_is_worked_on_comes_back_once_afterwards(sim, queue):
    taken = work(sim, queue, seconds=5, workers=3)
    for key in "aaab":
        queue.add(key)
        sim.advance(1)
    sim.advance(60)
    assert taken == [("a", 0), ("b", 3), ("a", 5)]


@pytest.mark.parametrize("moment", [4, 20])
def test_a_new_timer_replaces_the_old_whether_earlier_or_later(sim, queue, moment):
    taken = work(sim, queue)
    queue.add_at("a", 10)
    queue.add_at("a", moment)
    sim.advance(60)
    assert taken == [("a", moment)]


def test_adding_forgetting_and_clearing_each_cancel_a_timer(sim, queue):
    taken = work(sim, queue)
    for key in ("added", "forgotten", "kept"):
        queue.add_at(key, 10)
    queue.add_at("cleared", 30)
    queue.add("added")
    queue.forget("forgotten")
    sim.advance(20)
    queue.clear()
    sim.advance(60)
    assert taken == [("added", 0), ("kept", 10)]


def test_retries_back_off_to_fifteen_seconds_and_start_over_after_a_success(sim, queue):
    taken = work(sim, queue, then=queue.retry)
    queue.add("a")
    sim.advance(120)
    pauses = [later - earlier for (_, earlier), (_, later) in pairwise(taken)]
    assert pauses[0] <= 0.11 and pauses[:8] == sorted(pauses[:8])
    assert all(12 <= pause <= 15.02 for pause in pauses[8:])

    queue.succeeded("a")
    taken.clear()
    queue.retry("a")
    sim.advance(0.11)
    assert [key for key, _ in taken] == ["a"]


def test_a_flood_of_keys_lets_other_callbacks_run(sim, queue):
    for key in range(1000):
        queue.add(key)
    taken, seen = work(sim, queue), []
    sim.loop.call_soon(lambda: seen.append(len(taken)))
    sim.advance(1)
    assert seen[0] <= 100 and len(taken) == 1000


def test_an_exception_in_a_handler_ends_the_run(sim, queue):
    work(sim, queue, workers=2, then=lambda key: 1 / 0)
    queue.add("a")
    with pytest.RaisesGroup(ZeroDivisionError):
        sim.advance(1)

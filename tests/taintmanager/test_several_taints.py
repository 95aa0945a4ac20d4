"""Deadlines that the built-in gets wrong, through the whole controller on virtual time."""

import pytest

from kubesandbox.objects import toleration
from tests.taintmanager.stories import on_time, started


@pytest.mark.parametrize(("removed_after", "due"), [(None, 18), (2, 65)], ids=["kept", "removed in time"])
def test_a_second_taint_has_its_own_clock(sim, removed_after, due):
    sim.add_node("n")
    sim.add_pod("db", "n", tolerations=[toleration("a", 60), toleration("b", 3)])
    started(sim)
    sim.taint("n", "a")
    sim.advance(10)
    sim.taint("n", "b")
    if removed_after:
        sim.advance(removed_after)
        sim.untaint("n", "b")
    sim.advance(100)
    assert sim.evicted_at == {"db": on_time(due)}


def test_a_toleration_too_long_for_nanoseconds_keeps_its_pod(sim):
    sim.add_node("n")
    sim.add_pod("overflows", "n", tolerations=[toleration("a", 18_446_744_074)])
    sim.add_pod("timed", "n", tolerations=[toleration("a", 1)])
    started(sim)
    sim.taint("n", "a")
    sim.advance(600)
    assert sim.evicted_at == {"timed": on_time(6)}

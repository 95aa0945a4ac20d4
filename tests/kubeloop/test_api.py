import asyncio

import pytest

from kubeloop.api import CONCURRENCY
from kubeloop.errors import ApiError, Withheld
from tests.kubeloop.support import NODES


async def together(*requests):
    return await asyncio.gather(*requests, return_exceptions=True)


def test_a_write_whose_reason_lapses_while_it_waits_for_a_slot_is_never_sent(sim):
    api = sim.connect()
    sim.inject(delay=5, verb="list")
    reads = [api.get(NODES) for _ in range(CONCURRENCY)]
    *_, outcome = sim.run(together(*reads, api.patch(f"{NODES}/a", {}, guard=lambda: sim.now < 1)))
    assert isinstance(outcome, Withheld) and sim.requests(verb="patch") == []


def test_a_429_pauses_every_request_for_as_long_as_it_asks(sim):
    api = sim.connect()
    sim.inject(429, retry_after=7, times=1)
    with pytest.raises(ApiError):
        sim.run(api.get(NODES))
    sim.run(api.get(NODES))
    assert sim.requests()[1].sent_at == pytest.approx(7, abs=0.01)


def test_the_client_limit_allows_a_burst_and_then_the_rate(sim):
    api = sim.connect(qps=2, burst=3)
    sim.run(together(*[api.get(NODES) for _ in range(5)]))
    assert [call.sent_at for call in sim.requests()] == [0, 0, 0, 0.5, 1]


def test_a_write_that_timed_out_has_no_status_and_may_still_land(sim):
    api = sim.connect()
    sim.add_node("a")
    sim.inject(delay=50)
    with pytest.raises(ApiError) as raised:
        sim.run(api.patch(f"{NODES}/a", {"spec": {"unschedulable": True}}))
    assert raised.value.status == 0 and "unschedulable" not in sim.node("a")["spec"]
    sim.advance(20)
    assert sim.node("a")["spec"]["unschedulable"]


@pytest.mark.parametrize("skew", [-86_400, -0.7, 0, 0.7, 3600])
def test_a_wrong_host_clock_is_brought_to_the_servers_calendar(sim, skew):
    api = sim.connect(skew=skew)
    sim.run(api.get(NODES))
    assert api.clock.wall() == pytest.approx(sim.wall(), abs=1.01)
    for _ in range(20):
        sim.advance(0.31)
        sim.run(api.get(NODES))
    assert api.clock.wall() == pytest.approx(sim.wall(), abs=0.1 if skew else 1e-6)


def test_a_slow_answer_does_not_move_a_clock_that_is_right(sim):
    api = sim.connect()
    api.transport.latency = 4
    sim.run(api.get(NODES))
    assert api.clock.wall() == sim.wall()

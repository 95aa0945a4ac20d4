"""One of several API servers loses etcd, on virtual time. test_two_servers.py shows that real ones act like this."""

import asyncio
import contextlib
import itertools

import pytest

from kubeloop.errors import ApiError
from kubeloop.informer import Informer
from kubeloop.leaselock import lease_path
from kubeloop.pool import Pool
from kubeloop.wire import Response, resource_path
from tests.kubeloop.support import Scribe, parse

MOVED = {"namespace": "home", "lease_namespace": "kube-system"}


class Session:
    """A connection. If its server is sick, requests fail, and watches end on time but deliver nothing."""

    def __init__(self, balancer):
        self._balancer = balancer
        self.is_sick = next(balancer.new_ones_are_sick)
        self.last = None

    async def send(self, request):
        self.last = request
        if not self.is_sick:
            return await self._balancer.link.send(request)
        self._balancer.failed.append(request)
        await asyncio.sleep(self._balancer.failure_seconds)
        return Response(500, b'{"message": "etcdserver: no leader"}')

    @contextlib.asynccontextmanager
    async def stream(self, request):
        self.last = request
        async with self._balancer.link.stream(request) as chunks:
            yield (chunk async for chunk in chunks if not self.is_sick)

    async def close(self):
        pass


class Balancer:
    def __init__(self, link):
        self.link = link
        self.sessions, self.failed = [], []
        self.new_ones_are_sick = itertools.repeat(False)
        self.failure_seconds = 60

    def connect(self):
        self.sessions.append(Session(self))
        return self.sessions[-1]

    def sicken(self, which, *, new_ones):
        """`which` is given each connection's last request. `new_ones` is a pattern of sickness to repeat."""
        self.new_ones_are_sick = itertools.cycle(new_ones)
        for session in self.sessions:
            session.is_sick = session.last is not None and which(session.last)


def is_watch(request):
    return "watch" in request.params


def is_lease(request):
    return request.reserved


def is_not_lease(request):
    return not request.reserved


class Watcher(Scribe):
    """Three watches, as taint-manager has. It writes nothing but its report."""

    def __init__(self, runtime):
        super().__init__(runtime)
        self.others = [Informer(runtime.api, resource_path(name), parse) for name in ("pods", "namespaces")]

    async def observe(self):
        await asyncio.gather(*(each.run() for each in (self.nodes, *self.others)))

    async def lead(self):
        self.times_led += 1
        await asyncio.Event().wait()


def start(sim, identity, controller=Watcher, **options):
    replica = sim.start("scribe", controller, identity=identity, **options)
    replica.balancer = Balancer(replica.link)
    probe_path = lease_path(replica.runtime.options.namespace, "scribe")
    replica.runtime.api.transport = Pool(replica.balancer.connect, probe_path)
    sim.advance(1)
    return replica


def sees(replica, name):
    return all(name in each.items for each in (replica.controller.nodes, *replica.controller.others))


def add_everywhere(sim, name):
    sim.add_node(name)
    sim.add_pod(name)
    sim.create({"kind": "Namespace", "metadata": {"name": name}})


def transitions(sim):
    return sim.get("leases", "scribe", "kube-system")["spec"].get("leaseTransitions", 0)


PHASES = range(20, 44, 3)
"""Seconds before the fault, so that it meets the watches and renewals at different points."""


@pytest.mark.parametrize("failure_seconds", [0, 60], ids=["errors", "hangs"])
@pytest.mark.parametrize("phase", PHASES)
def test_watches_leave_a_sick_server(sim, phase, failure_seconds):
    leader = start(sim, "leader")
    sim.advance(phase)
    leader.balancer.failure_seconds = failure_seconds
    leader.balancer.sicken(is_not_lease, new_ones=[True, False])
    add_everywhere(sim, "new")
    sim.until(lambda: sees(leader, "new"), within=22)
    sim.advance(60)
    assert leader.is_leading and leader.controller.times_led == 1


@pytest.mark.parametrize("failure_seconds", [0, 60], ids=["errors", "hangs"])
def test_the_lease_leaves_a_sick_server(sim, failure_seconds):
    leader = start(sim, "leader")
    sim.advance(20)
    leader.balancer.failure_seconds = failure_seconds
    leader.balancer.sicken(is_lease, new_ones=[False])
    sim.advance(60)
    assert leader.is_leading and leader.controller.times_led == 1


@pytest.mark.parametrize("failure_seconds", [0, 60], ids=["errors", "hangs"])
def test_after_one_failure_no_request_goes_to_the_sick_server(sim, failure_seconds):
    leader = start(sim, "leader")
    sim.advance(20)
    leader.balancer.failure_seconds = failure_seconds
    leader.balancer.sicken(lambda request: is_not_lease(request) and not is_watch(request), new_ones=[True, False])
    api, path = leader.runtime.api, resource_path("namespaces", "default")
    with pytest.raises(ApiError):
        sim.run(api.get(path))

    async def read_many():
        return await asyncio.gather(*(api.get(path) for _ in range(4)))

    assert len(sim.run(read_many(), within=4)) == 4


@pytest.mark.parametrize("moved", [{}, {"namespace": "home", "lease_namespace": "kube-system"}], ids=["home", "moved"])
@pytest.mark.parametrize("phase", PHASES)
def test_a_leader_whose_watches_find_no_healthy_server_hands_over(sim, phase, moved):
    leader, standby = start(sim, "leader", **moved), start(sim, "standby", **moved)
    sim.advance(phase)
    leader.balancer.sicken(is_not_lease, new_ones=[True])
    add_everywhere(sim, "new")
    sim.until(lambda: standby.is_leading, within=28)
    assert sees(standby, "new") and not leader.is_leading
    sim.advance(120)
    assert standby.is_leading and (leader.controller.times_led, standby.controller.times_led) == (1, 1)


def test_a_leader_hands_over_a_watch_that_stalls_for_any_other_reason(sim):
    leader, standby = start(sim, "leader"), start(sim, "standby")
    leader.link.stall_watches("pods")
    sim.until(lambda: standby.is_leading, within=25)
    assert sim.logged("leader: watches are stale, so a standby that sees more may take over resources=pods")
    assert not sim.get("leases", "scribe", "kube-system")["metadata"].get("annotations")


@pytest.mark.parametrize("phase", PHASES)
def test_the_lease_stays_when_every_replica_is_blind(sim, phase):
    leader, standby = start(sim, "leader"), start(sim, "standby")
    sim.advance(phase)
    leader.balancer.sicken(is_not_lease, new_ones=[True])
    sim.until(lambda: sim.logged("watches are stale"))
    standby.link.stall_watches()
    sim.advance(300)
    assert leader.is_leading and leader.controller.times_led == 1 and transitions(sim) == 0

    standby.link.resume()
    sim.until(lambda: standby.is_leading, within=30)


def test_nobody_leads_while_every_server_is_sick_and_one_does_afterwards(sim):
    replicas = start(sim, "first"), start(sim, "second")
    for replica in replicas:
        replica.balancer.sicken(lambda _: True, new_ones=[True])
    sim.advance(120)
    assert not any(replica.is_leading for replica in replicas)
    for replica in replicas:
        replica.balancer.sicken(lambda _: False, new_ones=[False])
    sim.until(lambda: any(replica.is_leading for replica in replicas), within=10)
    sim.advance(120)
    assert sum(replica.controller.times_led for replica in replicas) == 2


def test_a_watch_that_no_replica_may_run_moves_nothing_and_hides_no_other_fault(sim):
    sim.inject(403, resource="namespaces")
    leader, standby = start(sim, "leader"), start(sim, "standby")
    sim.advance(120)
    assert leader.is_leading and transitions(sim) == 0
    leader.link.stall_watches("nodes")
    sim.until(lambda: standby.is_leading, within=25)


def test_blindness_that_follows_the_leader_moves_the_lease_about_once_a_minute_at_most(sim):
    replicas = start(sim, "first"), start(sim, "second")
    for _ in range(600):
        for replica in replicas:
            (replica.link.stall_watches if replica.is_leading else replica.link.resume)()
        sim.advance(1)
    assert 2 <= transitions(sim) <= 2 * 600 / 60


def test_a_leader_leaves_a_sick_server_while_the_healthy_ones_are_slow(sim):
    replicas = start(sim, "leader", **MOVED), start(sim, "standby", **MOVED)
    sim.inject(delay=1.2, resource="leases")
    sim.advance(20)
    replicas[0].balancer.sicken(is_not_lease, new_ones=[False])
    add_everywhere(sim, "new")
    sim.until(lambda: any(each.is_leading and sees(each, "new") for each in replicas), within=30)


@pytest.mark.parametrize("seconds", [2, 3])
@pytest.mark.parametrize("options", [{}, MOVED], ids=["home", "moved"])
def test_an_overload_breaks_no_watch_and_moves_no_lease(sim, options, seconds):
    leader, _ = start(sim, "leader", **options), start(sim, "standby", **options)
    sim.advance(20)
    sim.inject(delay=seconds)
    sim.advance(20)
    lists = len(sim.requests(verb="list"))
    sim.advance(300)
    assert leader.is_leading and leader.controller.times_led == 1
    assert len(sim.requests(verb="list")) == lists
    add_everywhere(sim, "new")
    sim.until(lambda: sees(leader, "new"), within=seconds + 1)


@pytest.mark.parametrize(("options", "reads"), [({}, 15), (MOVED, 30 + 5)], ids=["home", "moved"])
def test_checks_cost_an_idle_replica_a_few_requests_a_minute(sim, options, reads):
    """A moved election reads the home Lease 30 times a minute anyway. Otherwise each watch needs four or five."""
    leader = start(sim, "leader", **options)
    sim.advance(605)
    assert len([each for each in sim.requests(verb="get", resource="leases") if each.at > 5]) <= reads * 10
    assert len(leader.balancer.sessions) <= 8
    assert not [line for line in sim.logs if line.level != "INFO"]

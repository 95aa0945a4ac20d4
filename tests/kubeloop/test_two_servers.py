"""Two real API servers behind a load balancer, of which one loses etcd."""

import contextlib

import pytest

from kubesandbox import objects
from kubesandbox.waiting import wait_for
from tests.kubeloop.test_dead_webhook import wait_leading
from tests.kubeloop.twoservers import Balancer, second_server

UNSCHEDULABLE = "node.kubernetes.io/unschedulable"


@pytest.mark.parametrize("fault", ["stall", "reset"])
def test_within_30_seconds_the_leader_has_fresh_data_or_another_leads(cluster, fault):
    """Each scene is an installation of its own, so that all share one wait."""
    with contextlib.ExitStack() as stack:
        sick, etcd_link = stack.enter_context(second_server(cluster))
        healthy = cluster.port
        scenes = {
            # The executable; the server of the Lease, of all else, and of new connections; whether it has a standby.
            "watches": ("taint-manager", healthy, sick, (sick, healthy), False),
            "no-way-out": ("taint-manager", healthy, sick, (sick,), True),
            "lease": ("taint-manager", sick, healthy, (sick,), True),
            "tainter": ("node-lifecycle", healthy, sick, (sick, healthy), False),
        }
        cluster.add_node("a")
        cluster.add_pod("bystander", "a")
        leaders, pins, standbys = [], [], []
        for scene, (name, of_lease, of_rest, of_new, has_standby) in scenes.items():
            cluster.create(objects.namespace(scene))
            flags = [f"--namespace={scene}"]
            if name == "taint-manager":
                cluster.add_pod(scene, "a", labels={"scene": scene})
                flags.append(f"--pod-selector=scene={scene}")
            balancer = Balancer(cluster, lambda path, a=of_lease, b=of_rest: a if "/leases/" in path else b)
            stack.callback(balancer.close)
            leaders.append(cluster.start(name, *flags, user=scene, proxy=balancer))
            pins.append((balancer, of_new))
            standbys += [(name, *flags)] * has_standby
        for leader in leaders:
            wait_leading(leader.wait_ready())
        for standby in [cluster.start(*each) for each in standbys]:
            standby.wait_ready()

        for balancer, of_new in pins:
            balancer.pin(*of_new)
        getattr(etcd_link, fault)()
        cluster.taint("a", "example.com/broken")
        cluster.api.patch("nodes", "a", {"spec": {"unschedulable": True}})

        def outcome():
            return cluster.surviving_pods(), objects.taint_keys(cluster.node("a"), "NoSchedule")

        with contextlib.suppress(TimeoutError):
            wait_for(lambda: outcome() == ({"bystander"}, {UNSCHEDULABLE}), timeout=30, interval=0.2)
        assert outcome() == ({"bystander"}, {UNSCHEDULABLE})

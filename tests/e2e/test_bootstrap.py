"""A new cluster that has no network plugin yet, as in docs/install.md."""

import pytest

from kubesandbox import objects
from tests.e2e.conftest import open_cluster
from tests.e2e.installs import Install
from tests.e2e.releases import IMAGE
from tests.e2e.workloads import until


@pytest.fixture
def cluster():
    with open_cluster(IMAGE, machines=1, network_plugin=False) as cluster:
        yield cluster


def test_node_lifecycle_starts_on_the_nodes_network_and_untaints_it_once_it_has_a_plugin(cluster):
    [machine] = cluster.machines.values()
    install = Install(cluster, "platform", controllers=("node-lifecycle",))
    host, _, port = cluster.url.removeprefix("https://").partition(":")

    install.install_chart(
        "taintManager.enabled=false",
        "nodeLifecycle.replicas=1",
        "nodeLifecycle.hostNetwork=true",
        f"apiServer.host={host}",
        f"apiServer.port={port}",
    )

    install.wait_ready()
    assert objects.taint_keys(cluster.node(machine.name), "NoSchedule") == {objects.NOT_READY}

    machine.install_network_plugin()

    until(lambda: not cluster.node(machine.name)["spec"].get("taints"), "the node to be untainted")
    assert install.refused_requests() == []

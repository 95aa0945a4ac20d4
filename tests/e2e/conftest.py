"""Clusters of machines, their reset between tests, and the logs of a failure."""

import re
from contextlib import contextmanager

import pytest

from kubesandbox import objects
from tests.e2e.releases import LOGS, prepared
from tests.e2e.rig.cluster import MachineCluster
from tests.e2e.rig.images import BUSYBOX, archive
from tests.e2e.workloads import MAINTENANCE, until

_open_clusters = []


@contextmanager
def open_cluster(*images, machines=4, **options):
    archives = [archive(prepared(), each) for each in (BUSYBOX, *images)]
    with MachineCluster(machines=machines, archives=archives, failure_logs=LOGS / "start", **options) as cluster:
        _open_clusters.append(cluster)
        try:
            yield cluster
        finally:
            _open_clusters.remove(cluster)


def reset(cluster):
    """Mend every machine, and remove the tests' workloads and taints."""
    cluster.kubectl("delete", "deployments,pods", "--all", "--namespace=default", "--wait=false")
    for machine in cluster.machines.values():
        if not machine.is_on:
            machine.boot()
        machine.reconnect()
        cluster.untaint(machine.name, MAINTENANCE)

    def is_reset():
        nodes = cluster.api.items("nodes")
        are_well = all(objects.status_of(node, "Ready") == "True" and not node["spec"].get("taints") for node in nodes)
        return are_well and not cluster.api.items("pods", "default")

    until(is_reset, "well nodes and no workload")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed:
        for cluster in _open_clusters:
            folder = LOGS / re.sub(r"\W+", "-", f"{item.name}-{call.when}")
            cluster.save_logs(folder)
            report.sections.append(("logs", f"The logs and objects are in {folder}"))
    return report

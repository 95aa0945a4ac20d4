"""Starts and stops the controllers that are compared. Each is an administrator, and elects a leader."""

import contextlib
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from benchmarks.results import ALONE, LIFTED, OURS
from kubesandbox.cluster import BUILTIN_EVICTOR, BUILTIN_TAINTER, Cluster, executable
from kubesandbox.processes import Service
from kubesandbox.waiting import wait_for

EVICTOR = "taint-manager"
TAINTER = "node-lifecycle"


@contextlib.contextmanager
def running(cluster: Cluster, contender: str, role: str, *flags: str, log_to: Path | None = None) -> Iterator[Service]:
    """Run a controller under one name for its process, user and Lease. Afterwards, delete its Lease and ConfigMaps.

    `log_to` takes the standard error of one of ours.
    """
    if log_to:
        address = f"127.0.0.1:{cluster.workspace.free_port()}"
        own = [f"--kubeconfig={cluster.kubeconfig_for(role)}", f"--http-address={address}", *flags]
        command = ["/bin/sh", "-c", 'exec "$@" 2>"$0"', str(log_to), str(executable(role)), *own]
        process = cluster.serve(role, command, ready_url=f"http://{address}/readyz")
    elif contender == OURS:
        process = cluster.start(role, *flags)
    else:
        user = f"{contender}-{'evictor' if role == EVICTOR else 'tainter'}"
        controllers = BUILTIN_TAINTER if role == TAINTER else BUILTIN_EVICTOR[: 1 if contender == ALONE else None]
        limits = ["--kube-api-qps=10000", "--kube-api-burst=10000"] if contender == LIFTED else []
        election = ["--leader-elect=true", f"--leader-elect-resource-name={user}"]
        process = cluster.start_controller_manager(controllers, *election, *limits, *flags, user=user)
    try:
        yield process
        process.require_running()
    finally:
        process.kill()
        cluster.api.delete("leases", process.name, "kube-system")
        for stored in cluster.api.items("configmaps", "kube-system"):
            if stored["metadata"]["name"].startswith(process.name):
                cluster.api.delete("configmaps", stored["metadata"]["name"], "kube-system")


def wait_loaded(process: Service) -> None:
    def leads() -> bool:
        process.require_running()
        if process.name in (EVICTOR, TAINTER):
            return process.is_ready() and process.metric("leader_election_master_status") == 1
        return re.search("Caches are synced.*taint", process.logs()) is not None

    wait_for(leads, f"{process.name} to load its caches and lead", timeout=180, interval=0.25)


def wait_announced(cluster: Cluster, tainters: Collection[Service]) -> None:
    """Wait out the `RegisteredNode` event that a new tainter writes for each node, which is no cost of heartbeats."""
    since = time.time()

    def is_over() -> bool:
        events = [event for tainter in tainters for event in cluster.audit(resource="events", user=tainter.name)]
        return time.time() - max([since, *(event.answered_at for event in events)]) > 2

    wait_for(is_over, "the tainters to stop writing events", timeout=300, interval=0.5)

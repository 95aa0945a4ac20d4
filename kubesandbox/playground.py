"""The cluster of `demo` and `up`: three nodes, the real scheduler and workload controllers, and a sample shop.

Its grace period and tolerations are a few seconds, so that a failure plays out while you watch.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from kubesandbox import objects, workload
from kubesandbox.api import Json
from kubesandbox.cluster import Cluster
from kubesandbox.kubelets import Kubelets
from kubesandbox.mirror import Mirror
from kubesandbox.remote import POWER_LABEL
from kubesandbox.waiting import wait_for
from taintmanager.policy.crd import definition

NODES = ("worker-1", "worker-2", "worker-3")
DATABASE_NODE = NODES[0]
GRACE_SECONDS = 5
TOLERATION_SECONDS = 8

_TAINTER_FLAGS = (
    "--node-monitor-period=500ms",
    f"--node-monitor-grace-period={GRACE_SECONDS}s",
    "--node-eviction-rate=1",
)


@dataclass(frozen=True)
class Playground:
    cluster: Cluster
    nodes: Mirror
    pods: Mirror

    def require_running(self) -> None:
        for process in (self.cluster.etcd, self.cluster.apiserver, *self.cluster.processes):
            process.require_running()

    def serving(self, app: str) -> list[Json]:
        """The shop's pods with this `app` label that are Ready and not terminating."""
        return [
            pod
            for pod in self.pods.items()
            if pod["metadata"].get("labels", {}).get("app") == app
            and objects.status_of(pod, "Ready") == "True"
            and not objects.is_terminating(pod)
        ]


@contextmanager
def playground(
    say: Callable[[str], None], *, controllers: bool = True, manager_flags: Sequence[str] = ()
) -> Iterator[Playground]:
    """Yields once the shop is running. Unless `manager_flags` name a hook, the example one keeps local storage."""
    defaults = [f"--default-{taint}-toleration-seconds={TOLERATION_SECONDS}" for taint in ("not-ready", "unreachable")]
    say("Starting etcd and kube-apiserver")
    with Cluster(audit=True, apiserver_flags=defaults) as cluster:
        say("Starting kube-scheduler and kube-controller-manager, less its taint controllers")
        cluster.start_scheduler()
        cluster.start_controller_manager(
            ["*", "-node-lifecycle-controller", "-taint-eviction-controller"],
            "--pvclaimbinder-sync-period=1s",  # A claim seen before its volume is bound only at the next sync.
        )
        cluster.create(definition())
        _add_nodes(cluster, cluster.kubelets())
        if controllers:
            say("Starting node-lifecycle and taint-manager")
            _start_controllers(cluster, manager_flags)
        else:
            for name in NODES:  # Admission puts this on every new node, for a node lifecycle controller to remove.
                cluster.untaint(name, objects.NOT_READY, effect="NoSchedule")
        running = Playground(cluster, cluster.mirror("nodes"), cluster.mirror("pods"))
        say("Starting the shop")
        _open_shop(running)
        yield running


def _add_nodes(cluster: Cluster, kubelets: Kubelets) -> None:
    powered = dict.fromkeys(NODES, True)

    def obey_power_label(node: Json, _gone: bool) -> None:
        name, is_on = objects.name_of(node), node["metadata"].get("labels", {}).get(POWER_LABEL) != "off"
        if powered.get(name, is_on) != is_on:
            powered[name] = is_on
            (kubelets.recover if is_on else kubelets.fail)(name)

    for name in NODES:
        kubelets.add(name, zone="a", labels={POWER_LABEL: "on"})
    cluster.mirror("nodes", obey_power_label)


def _start_controllers(cluster: Cluster, manager_flags: Sequence[str]) -> None:
    services = [cluster.start("node-lifecycle", *_TAINTER_FLAGS)]
    if not any(flag.startswith(("--hook-url", "--hook-plugin")) for flag in manager_flags):
        address = f"127.0.0.1:{cluster.workspace.free_port()}"
        command = [sys.executable, "-m", "hooks", "serve", "hooks.examples.local_storage:review", "--address", address]
        services.append(cluster.serve("hook", command, ready_url=f"http://{address}/healthz"))
        manager_flags = [f"--hook-url=http://{address}/review", *manager_flags]
    services.append(cluster.start("taint-manager", f"--settle-period={TOLERATION_SECONDS}s", *manager_flags))
    for service in services:
        service.wait_ready()


def _open_shop(running: Playground) -> None:
    def wait(condition: Callable[[], bool], what: str) -> None:
        def met() -> bool:
            running.require_running()
            return condition()

        wait_for(met, what, timeout=90)

    # Web pods spread evenly only if every node takes pods from the start.
    wait(lambda: not any(node["spec"].get("taints") for node in running.nodes.items()), "the nodes to take pods")
    for manifest in workload.manifests(DATABASE_NODE):
        running.cluster.create(manifest)
    wait(
        lambda: len(running.serving("web")) == workload.WEB_REPLICAS and bool(running.serving("db")), "the shop's pods"
    )

"""The rows in which controllers only watch the cluster. They run side by side, so all get the same events."""

import contextlib
import time
from collections.abc import Collection, Mapping

from benchmarks import meters, stubs, traffic
from benchmarks.contenders import EVICTOR, TAINTER, running, wait_announced, wait_loaded
from benchmarks.features import everything_on
from benchmarks.manifests import HOLD
from benchmarks.plan import HELD_NODE
from benchmarks.results import ALONE, OURS
from benchmarks.trial import Trial
from kubesandbox.cluster import Cluster
from kubesandbox.processes import Service
from kubesandbox.waiting import wait_for

EVICTOR_ROWS = {"evictor-memory", "pod-update"}
TAINTER_ROWS = {"tainter-memory", "heartbeat"}
_DRAIN_SECONDS = 0.5


def follow(trial: Trial, contenders: Collection[str]) -> None:
    env, cluster, plan, into = trial.env, trial.cluster, trial.plan, trial.round
    heartbeats = traffic.Heartbeats(cluster, plan.event_rate)
    with contextlib.ExitStack() as stack:
        stack.callback(env.taint, [HELD_NODE], None)
        env.taint([HELD_NODE], HOLD)
        cluster.forget_audit()
        stack.enter_context(heartbeats.running())
        power = stack.enter_context(stubs.power_service())
        flags = {TAINTER: [f"--fence-url={power.url}"], EVICTOR: stack.enter_context(everything_on(cluster)).flags}

        def start(role: str, names: Collection[str]) -> dict[str, Service]:
            # One at a time: a process that competes for CPU holds its first list longer, which raises its peak memory.
            started = {}
            for name in names:
                started[name] = stack.enter_context(
                    running(cluster, name, role, *(flags[role] if name == OURS else ()))
                )
                wait_loaded(started[name])
            return started

        def profiled(row: str, group: Mapping[str, Service]) -> contextlib.AbstractContextManager[None]:
            return trial.profiled(row, group[OURS]) if OURS in group else contextlib.nullcontext()

        tainters = start(TAINTER, [name for name in contenders if name != ALONE] if TAINTER_ROWS & trial.rows else ())
        evictors = start(EVICTOR, contenders if EVICTOR_ROWS & trial.rows else ())
        meters.wait_quiet(*tainters.values(), *evictors.values())
        idle_since = time.time()

        if evictors:
            count = round(plan.event_rate * plan.window_seconds)
            with profiled("pod-update", evictors):
                before = _cpu_seconds(evictors)
                traffic.update_pods(cluster, plan.placements, count=count, rate=plan.event_rate)
                time.sleep(_DRAIN_SECONDS)
                for name, used in _cpu_seconds(evictors).items():
                    into.record("pod-update", name, (used - before[name]) / count * 1e6)

        if tainters:
            wait_announced(cluster, tainters.values())
            _wait_fenceable(tainters[OURS], power, plan.nodes)
            with profiled("heartbeat", tainters):
                before, sent = _cpu_seconds(tainters), heartbeats.sent
                time.sleep(1.5 * plan.window_seconds)  # By default, two of the periods in which we renew our watches.
                for name, used in _cpu_seconds(tainters).items():
                    into.record("heartbeat", name, (used - before[name]) / (heartbeats.sent - sent) * 1e6)

        minutes = (time.time() - idle_since) / 60
        for role, group in (("evictor", evictors), ("tainter", tainters)):
            for name, process in group.items():
                requests = cluster.audit(user=process.name)
                count = sum(each.received_at > idle_since and each.resource != "events" for each in requests)
                into.record(f"{role}-idle-requests", name, count / minutes)
                into.record_peak(f"{role}-memory", name, meters.peak_megabytes(process))
        _require_no_writes(cluster)


def _cpu_seconds(processes: Mapping[str, Service]) -> dict[str, float]:
    return {name: meters.cpu_seconds(process) for name, process in processes.items()}


def _wait_fenceable(tainter: Service, power: stubs.Stub, nodes: int) -> None:
    """Wait until fencing has tested every node's address, which it does in a burst at its start."""

    def is_over() -> bool:
        return len(power.calls) == nodes and tainter.metric("node_lifecycle_unfenceable_nodes") == 0

    wait_for(is_over, "fencing to trust every node", timeout=90, interval=0.5)


def _require_no_writes(cluster: Cluster) -> None:
    for request in cluster.audit(is_write=True):
        if request.resource in ("pods", "nodes"):
            raise RuntimeError(f"{request.user} wrote to {request.name}, though every node was healthy")

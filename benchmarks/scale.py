"""`python -m benchmarks.scale`: both processes on Kubernetes' largest supported cluster, which then loses a zone."""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import click

from benchmarks import meters
from benchmarks.contenders import EVICTOR, TAINTER, running, wait_loaded
from benchmarks.environment import Placement, environment, node_name, placements_on
from benchmarks.manifests import HOLD
from benchmarks.reporting import Check, Steps, conclude, figure, machine, output_option, table
from benchmarks.results import OURS
from benchmarks.traffic import Heartbeats
from kubesandbox import objects
from kubesandbox.audit import Request
from kubesandbox.cluster import Cluster
from kubesandbox.waiting import wait_for

_LOST_SHARE = 0.32
_HEARTBEAT_SECONDS = 10
_TAINTED = "node_collector_evictions_total"
_HELD_NODES = 5
_MOST_MEGABYTES = 200
_RENEW_DEADLINE_SECONDS = 10
_FIXED_GROWTH_MEGABYTES = 15
"""Growth that does not depend on the number of pods: connections, buffers and the bounded cache of recent events."""
_KILOBYTES_PER_POD = {EVICTOR: 3, TAINTER: 1}
"""Less than twice what each process needs, so that the check fails if one caches the pods of all three zones."""
_NOTICE_SECONDS = 15


@click.command(context_settings={"show_default": True})
@click.option("--nodes", type=click.IntRange(50, 10_000), default=5000, help="32% of them form the zone that is lost.")
@click.option("--pods-per-node", type=click.IntRange(1, 110), default=30)
@click.option("--grace", type=click.IntRange(20), default=50, help="--node-monitor-grace-period, in seconds.")
@click.option("--toleration", type=click.IntRange(0), default=120, help="Seconds that pods tolerate a health taint.")
@click.option("--outage", type=click.IntRange(30), default=300, help="Seconds to watch the lost zone, at least.")
@click.option("--profile", type=click.Choice(["steady", "outage"]), multiple=True, help="Run py-spy during this part.")
@output_option
def main(
    *, nodes: int, pods_per_node: int, grace: int, toleration: int, outage: int, profile: tuple[str, ...], output: Path
) -> None:
    """Lose a zone of a very large cluster. Exits with 1 if a check fails."""
    if outage < grace + toleration + 20:
        raise click.UsageError("no pod would be due in time; --outage must exceed --grace plus --toleration by 20")
    lost = range(round(nodes * _LOST_SHARE))
    lost_nodes, lost_pods = set(map(node_name, lost)), placements_on(lost, pods_per_node)
    zones = ["a" if node in lost else "bc"[node % 2] for node in range(nodes)]
    rate, profiler = nodes / _HEARTBEAT_SECONDS, meters.Profiler(output, profile)
    # At the default of 0.1 nodes a second, the evictor would never have to hold the whole zone's pods.
    flags = {EVICTOR: [], TAINTER: ["--node-eviction-rate=100", f"--node-monitor-grace-period={grace}s"]}
    with Steps(5) as steps, contextlib.ExitStack() as stack:
        steps.begin(f"loading {nodes:,} nodes and {nodes * pods_per_node:,} pods")
        env = stack.enter_context(
            environment(zones, placements_on(range(nodes), pods_per_node), health_seconds=toleration)
        )
        cluster = env.cluster
        env.taint(range(nodes - _HELD_NODES, nodes), HOLD)
        meters.wait_quiet(cluster.apiserver)

        steps.begin("starting")
        heartbeats = Heartbeats(cluster, rate)
        stack.enter_context(heartbeats.running())
        processes = {role: stack.enter_context(running(cluster, OURS, role, *flags[role])) for role in flags}
        for process in processes.values():
            wait_loaded(process)

        def watch(part: str, seconds: float, until: Callable[[], bool] = lambda: True) -> dict[str, dict[str, float]]:
            with contextlib.ExitStack() as profiles:
                for process in processes.values():
                    profiles.enter_context(profiler.recording(part, process))
                before = {role: meters.cpu_seconds(process) for role, process in processes.items()}
                sent, started = heartbeats.sent, time.monotonic()
                time.sleep(seconds)
                with contextlib.suppress(TimeoutError):  # A check will say what was left undone.
                    wait_for(until, timeout=2 * seconds, interval=5)
                seconds = time.monotonic() - started
                return {
                    role: {
                        "peak_megabytes": meters.peak_megabytes(process),
                        "millicores": (meters.cpu_seconds(process) - before[role]) / seconds * 1e3,
                        "heartbeat_rate": (heartbeats.sent - sent) / seconds,
                    }
                    for role, process in processes.items()
                }

        steps.begin("every node is alive")
        steady = watch("steady", grace + 10)  # Long enough for a tainter that cannot keep up to declare a node dead.
        steps.begin(f"{len(lost):,} nodes are silent")
        heartbeats.silent, silent_at = lost_nodes, time.time()
        after = watch("outage", outage, lambda: processes[TAINTER].metric(_TAINTED) >= len(lost))
        ended_at = time.time()
        server_megabytes = meters.peak_megabytes(cluster.apiserver)

        steps.begin("reading the audit log")
        requests = [request for request in cluster.audit(is_write=True, succeeded=True) if request.user in processes]
        achieved = steady[TAINTER]["heartbeat_rate"]
        checks = [
            Check(f"The nodes sent {rate:g} heartbeats a second", figure(achieved), achieved >= 0.97 * rate),
            _notice_check(requests, silent_at + grace),
            *(_lease_check(role, requests, ended_at) for role in processes),
            *_node_checks(cluster, requests, lost_nodes, lost_pods, heartbeats.longest_gap_seconds),
        ]
    for role in processes:
        small, large = steady[role]["peak_megabytes"], after[role]["peak_megabytes"]
        allowed = _FIXED_GROWTH_MEGABYTES + len(lost_pods) * _KILOBYTES_PER_POD[role] / 1e3
        limit = f"{_FIXED_GROWTH_MEGABYTES} MB and {_KILOBYTES_PER_POD[role]} kB for each affected pod"
        seen = f"{figure(large - small, 'MB')}, or {figure((large - small) * 1e3 / len(lost_pods), 'kB')} for each"
        checks += [
            Check(f"`{role}` is under 200 MB with few nodes tainted", figure(small, "MB"), small < _MOST_MEGABYTES),
            Check(f"`{role}` grows by at most {limit}", seen, large - small <= allowed),
        ]
    progress = _progress(requests, silent_at)
    parts = {"All nodes alive": steady, "Zone lost": after}
    costs = [
        (part, f"`{role}`", figure(each["peak_megabytes"], "MB"), figure(each["millicores"], "millicores"))
        for part, by_role in parts.items()
        for role, each in by_role.items()
    ]
    paragraphs = [
        f"{machine()}; {nodes:,} nodes and {nodes * pods_per_node:,} pods of {env.pod_bytes / 1000:.1f} kB, "
        f"for which the API server took {server_megabytes / 1000:.1f} GB. "
        f"{len(lost):,} nodes with {len(lost_pods):,} pods were "
        f"silent for {ended_at - silent_at:.0f} s, with a grace period of {grace} s and tolerations of {toleration} s.",
        table(("Part", "Process", "Peak memory", "CPU"), costs),
        table(("Work done in the outage", "Objects", "First after", "Last after"), progress),
    ]
    conclude(output / "scale", paragraphs, checks, {"steady": steady, "outage": after, "progress": progress})


def longest_gap(times: Sequence[float], until: float) -> float:
    """The longest pause between `times`, or from the last of them to `until`. Infinite if there are none."""
    moments = [*sorted(at for at in times if at < until), until]
    return max((later - earlier for earlier, later in itertools.pairwise(moments)), default=float("inf"))


def _notice_check(writes: Sequence[Request], expected_at: float) -> Check:
    """Check that the tainter keeps up. One that lagged would still be reading the lost nodes' last heartbeats."""
    times = (each.answered_at for each in writes if (each.resource, each.subresource) == ("nodes", "status"))
    late = min(times, default=float("inf")) - expected_at
    claim = f"The first silent node was noticed within {_NOTICE_SECONDS} s of the grace period"
    return Check(claim, f"{late:+.1f} s", late < _NOTICE_SECONDS)


def _lease_check(role: str, writes: Sequence[Request], ended_at: float) -> Check:
    gap = longest_gap([each.answered_at for each in writes if (each.user, each.resource) == (role, "leases")], ended_at)
    claim = f"`{role}` always renewed its Lease within the deadline of {_RENEW_DEADLINE_SECONDS} s"
    return Check(claim, f"longest gap {gap:.1f} s", gap < _RENEW_DEADLINE_SECONDS)


def _node_checks(
    cluster: Cluster,
    writes: Sequence[Request],
    lost: Collection[str],
    lost_pods: Sequence[Placement],
    gap_seconds: float,
) -> list[Check]:
    written = {kind: {each.name for each in writes if each.resource == kind} for kind in ("nodes", "pods")}
    live_nodes = written["nodes"].difference(lost)
    live_pods = written["pods"].difference(placement.name for placement in lost_pods)
    dead = {
        objects.name_of(node)
        for node in cluster.api.items("nodes", resourceVersion="0")
        if objects.status_of(node, "Ready") == "Unknown" and objects.UNREACHABLE in objects.taint_keys(node)
    }
    evicted = sum((each.verb, each.resource) == ("delete", "pods") for each in writes)
    seen = f"{len(live_nodes)} written to; longest pause between a live node's heartbeats {gap_seconds:.0f} s"
    return [
        Check("No live node was declared dead, or written to at all", seen, not live_nodes),
        Check("No pod of a live node was written to", f"{len(live_pods)} written to", not live_pods),
        Check("Exactly the silent nodes are Unknown and tainted", f"{len(dead):,} of {len(lost):,}", dead == set(lost)),
        Check("Evictions began", f"{evicted:,} pods", evicted > 0),
    ]


def _progress(writes: Sequence[Request], since: float) -> list[tuple[str, ...]]:
    kinds = {
        "Nodes declared Unknown": (TAINTER, "patch", "nodes", "status"),
        "Nodes given any taint": (TAINTER, "patch", "nodes", ""),
        "Pods marked not ready": (TAINTER, "patch", "pods", "status"),
        "Pods evicted": (EVICTOR, "delete", "pods", ""),
    }
    lines: list[tuple[str, ...]] = []
    for title, kind in kinds.items():
        found = [each for each in writes if (each.user, each.verb, each.resource, each.subresource) == kind]
        span = [f"{each.answered_at - since:.0f} s" for each in found[:1] + found[-1:]] or ["", ""]
        lines.append((title, f"{len({each.name for each in found}):,}", *span))
    return lines


if __name__ == "__main__":
    main()

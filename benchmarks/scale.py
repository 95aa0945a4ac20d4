"""`python -m benchmarks.scale`: both processes on Kubernetes' largest supported cluster, which then loses a zone."""

import contextlib
import dataclasses
import os
import signal
import statistics
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import psutil

from benchmarks import meters
from benchmarks.contenders import EVICTOR, TAINTER
from benchmarks.environment import environment, placements_on
from benchmarks.manifests import HOLD
from benchmarks.outage import LIFTED, Outage, Part
from benchmarks.reporting import Check, Steps, conclude, figure, machine, output_option, save, table
from benchmarks.zone import StoredHeartbeats, Zone

_LOST_SHARE = 0.32
_HELD_NODES = 5
_MOST_RATIO = 1.25
_MOST_MEGABYTES = 200
_FIXED_GROWTH_MEGABYTES = 15
"""Growth that does not depend on the number of pods: connections, buffers and the bounded cache of recent events."""
_KILOBYTES_PER_POD = {EVICTOR: 3, TAINTER: 1}
"""Less than twice what each process needs, so that the check fails if one caches the pods of all three zones."""
_PODS_FOR_EACH_TOLERATED_SECOND = 2400
"""Pods are marked not ready ahead of their evictions, as in a real cluster. That takes longer, so nobody is idle."""
_SERVERS_SHARE_OF_MEMORY = 0.7
_OTHERS_SHOWN = 8


@dataclasses.dataclass
class Results:
    steady: Part
    server_megabytes: float = 0.0
    ours: list[Part] = dataclasses.field(default_factory=list)
    bare: list[Part] = dataclasses.field(default_factory=list)

    @property
    def rounds(self) -> list[tuple[Part, Part]]:
        """Those that were finished."""
        return list(zip(self.ours, self.bare, strict=False))


@click.command(context_settings={"show_default": True})
@click.option("--nodes", type=click.IntRange(50, 10_000), default=5000, help="32% of them form the zone that is lost.")
@click.option("--pods-per-node", type=click.IntRange(10, 110), default=30)
@click.option("--rounds", type=click.IntRange(1), default=3, help="In each, we and the bare client do the whole zone.")
@click.option("--grace", type=click.IntRange(20), default=25, help="--node-monitor-grace-period, in seconds.")
@click.option(
    "--toleration",
    type=click.IntRange(0),
    help="Seconds that pods tolerate a health taint. Default: 20 for 48,000 lost pods, and in proportion.",
)
@click.option("--profile", type=click.Choice(["steady", "outage"]), multiple=True, help="Run py-spy during this part.")
@output_option
def main(
    *,
    nodes: int,
    pods_per_node: int,
    rounds: int,
    grace: int,
    toleration: int | None,
    profile: tuple[str, ...],
    output: Path,
) -> None:
    """Lose a zone of a very large cluster, and compare with a bare client. Exits with 1 if a check fails."""
    lost = round(nodes * _LOST_SHARE)
    if toleration is None:
        toleration = lost * pods_per_node // _PODS_FOR_EACH_TOLERATED_SECOND
    zones = ["a" if node < lost else "bc"[node % 2] for node in range(nodes)]
    # Go lets its heap grow to twice what is live, which the API server could not afford once it also holds a history.
    os.environ.setdefault("GOMEMLIMIT", str(int(_SERVERS_SHARE_OF_MEMORY * psutil.virtual_memory().total)))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    checks: list[Check] = []

    def report() -> list[Check]:
        """Save the parts that are finished, so that a kill loses none of them."""
        results.server_megabytes = meters.peak_megabytes(env.cluster.apiserver)
        setting = (
            f"{machine()}; {nodes:,} nodes and {nodes * pods_per_node:,} pods of {env.pod_bytes / 1000:.1f} kB, "
            f"for which the API server took {results.server_megabytes / 1000:.1f} GB. "
            f"{lost:,} nodes with {len(zone.pods):,} pods fall silent, with a grace period of {grace} s, "
            f"tolerations of {toleration} s and `{' '.join([*LIFTED[TAINTER], *LIFTED[EVICTOR]])}`."
        )
        so_far = list(_checks(results, rounds, len(zone.pods)))
        save(output / "scale", [setting, *_tables(results)], dataclasses.asdict(results), so_far)
        return so_far

    try:
        with Steps(2 + 2 * rounds) as steps, contextlib.ExitStack() as stack:
            steps.begin(f"loading {nodes:,} nodes and {nodes * pods_per_node:,} pods")
            placements = placements_on(range(nodes), pods_per_node)
            env = stack.enter_context(environment(zones, placements, health_seconds=toleration))
            env.taint(range(nodes - _HELD_NODES, nodes), HOLD)
            zone, heartbeats = Zone(env, lost, pods_per_node), StoredHeartbeats(env.etcd, nodes)
            outage = Outage(env.cluster, zone, heartbeats, grace, meters.Profiler(output, profile))
            meters.wait_quiet(env.cluster.apiserver)
            stack.enter_context(heartbeats.running())

            steps.begin("every node is alive, and then the zone is lost at rates that bind")
            results = Results(outage.run_braked(toleration))
            checks = report()
            for number in range(1, rounds + 1):
                turns = [("ours", results.ours), ("the bare client", results.bare)]
                for name, parts in turns if number % 2 else reversed(turns):
                    steps.begin(f"round {number}: {name}")
                    parts.append(outage.run_ours(toleration) if parts is results.ours else outage.run_bare())
                    checks = report()
                    steps.console.print(f"round {number}: {name} took {parts[-1].seconds:.0f} s")
    except (KeyboardInterrupt, Exception):
        if not checks:
            raise
        traceback.print_exc()  # What was measured until then is still reported.
    conclude(output / "scale", checks)


def _checks(results: Results, rounds: int, lost_pods: int) -> Iterator[Check]:
    ratios = [ours.seconds / bare.seconds for ours, bare in results.rounds]
    yield Check("Every round was run", f"{len(ratios)} of {rounds}", len(ratios) == rounds)
    if ratios:
        ratio = statistics.median(ratios)
        seen = f"{ratio:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        yield Check(f"The zone took at most {_MOST_RATIO} times the bare client's time", seen, ratio <= _MOST_RATIO)
    # Of each claim, show the first part that broke it, or else the last part.
    shown: dict[str, Check] = {}
    for check in (check for part in (results.steady, *results.ours, *results.bare) for check in part.checks):
        if check.claim not in shown or shown[check.claim].holds:
            shown[check.claim] = check
    yield from shown.values()
    for role, small in results.steady.peak_megabytes.items():
        claim = f"`{role}` is under {_MOST_MEGABYTES} MB with few nodes tainted"
        yield Check(claim, figure(small, "MB"), small < _MOST_MEGABYTES)
        if results.ours:
            growth = max(part.peak_megabytes[role] for part in results.ours) - small
            allowed = _FIXED_GROWTH_MEGABYTES + lost_pods * _KILOBYTES_PER_POD[role] / 1e3
            limit = f"{_FIXED_GROWTH_MEGABYTES} MB and {_KILOBYTES_PER_POD[role]} kB for each affected pod"
            seen = f"{figure(growth, 'MB')}, or {figure(growth * 1e3 / lost_pods, 'kB')} for each"
            yield Check(f"`{role}` grows by at most {limit}", seen, growth <= allowed)


def _tables(results: Results) -> Iterator[str]:
    steady, ours, bare = results.steady, results.ours, results.bare
    rows: list[Sequence[str]] = [
        (str(number), figure(mine.seconds, "s"), figure(theirs.seconds, "s"), f"{mine.seconds / theirs.seconds:.2f}")
        for number, (mine, theirs) in enumerate(results.rounds, 1)
    ]
    yield table(("Round", "Ours", "Bare client", "Ratio"), rows)

    def median(values: Sequence[float], unit: str) -> str:
        return figure(statistics.median(values), unit) if values else ""

    rows = [
        (
            name,
            figure(steady.peak_megabytes.get(name), "MB"),
            figure(used / steady.seconds * 1e3, "millicores"),
            median([part.peak_megabytes[name] for part in ours if name in part.peak_megabytes], "MB"),
            median([part.cpu_seconds[name] for part in ours], "s"),
            median([part.cpu_seconds[name] for part in bare if name in part.cpu_seconds], "s"),
        )
        for name, used in steady.cpu_seconds.items()
    ]
    header = (
        "Process",
        "Memory at rest",
        "CPU at rest",
        "Memory for the zone",
        "CPU for the zone",
        "With the bare client",
    )
    yield table(header, rows)
    if ours:
        middle = sorted(ours, key=lambda part: part.seconds)[(len(ours) - 1) // 2]
        rows = [(kind, f"{n:,}", f"{first:.0f} s", f"{last:.0f} s") for kind, (n, first, last) in middle.writes.items()]
        yield table(("Our writes, in the median round", "Count", "First after", "Last after"), rows)
        rows = [(what, f"{count:,}") for what, count in Counter(middle.others).most_common(_OTHERS_SHOWN)]
        yield table(("Our commonest other requests", "Count"), rows)


if __name__ == "__main__":
    main()

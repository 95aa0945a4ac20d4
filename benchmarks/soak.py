"""`python -m benchmarks.soak`: nodes fail and return over and over, a hook vetoes, and memory must stay flat.

The pods are replaced after every cycle, so that a leak of state kept by pod UID would show.
"""

import contextlib
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from benchmarks import meters
from benchmarks.contenders import EVICTOR, TAINTER, running, wait_loaded
from benchmarks.environment import Environment, Placement, environment, node_name, placements_on
from benchmarks.reporting import Check, Steps, conclude, figure, machine, output_option, save
from benchmarks.results import OURS
from benchmarks.traffic import Heartbeats
from kubesandbox import objects
from kubesandbox.hookserver import HookServer, veto
from kubesandbox.waiting import wait_for

_NODES = 20
_FAILING = 4
_FEWEST_CYCLES = 8
_MOST_GROWTH_MEGABYTES = 1.0


@click.command(context_settings={"show_default": True})
@click.option("--seconds", type=click.IntRange(1), default=420, help=f"It runs at least {_FEWEST_CYCLES} cycles.")
@click.option("--pods-per-node", type=click.IntRange(1, 110), default=25)
@click.option("--profile", is_flag=True, help="Run py-spy on both processes.")
@output_option
def main(*, seconds: int, pods_per_node: int, profile: bool, output: Path) -> None:
    """Repeat taint, veto and untaint. Exits with 1 if memory grows or a pod is deleted."""
    flags = ["--node-monitor-period=200ms", "--node-eviction-rate=100"]
    profiler = meters.Profiler(output, ["soak"] if profile else [])
    samples: dict[str, list[float]] = {EVICTOR: [], TAINTER: []}
    with Steps(1 + seconds // 10) as steps, contextlib.ExitStack() as stack:
        steps.begin("loading")
        env = stack.enter_context(
            environment("a" * _NODES, placements_on(range(_NODES), pods_per_node), health_seconds=0)
        )
        cluster = env.cluster
        stack.enter_context(Heartbeats(cluster, _NODES / 10).running())
        hook = cluster.hook(veto(retry_after=30))
        processes = [
            stack.enter_context(running(cluster, OURS, EVICTOR, f"--hook-url={hook.url}")),
            stack.enter_context(running(cluster, OURS, TAINTER, *flags)),
        ]
        for process in processes:
            wait_loaded(process)
            stack.enter_context(profiler.recording("soak", process))
        started, cycles, shown = time.monotonic(), 0, 0
        while (elapsed := time.monotonic() - started) < seconds or cycles < _FEWEST_CYCLES:
            if shown <= elapsed // 10:
                shown += 1
                steps.begin(f"cycle {cycles + 1}")
            first = cycles * _FAILING % _NODES
            _cycle(env, hook, placements_on(range(first, first + _FAILING), pods_per_node))
            cycles += 1
            for process in processes:
                samples[process.name].append(meters.heap_megabytes(process))
        deleted = env.deletions(EVICTOR)
    checks = [
        Check("No vetoed pod was deleted", f"{len(deleted)} deleted", not deleted),
        *_flatness(samples, pods_per_node),
    ]
    caption = (
        f"{machine()}; {cycles} cycles in {elapsed:.0f} s, in each of which {_FAILING} nodes failed and returned, "
        f"and {_FAILING * pods_per_node} new pods were vetoed and released."
    )
    save(output / "soak", [caption], {"cycles": cycles, "heap_megabytes": samples}, checks)
    conclude(output / "soak", checks)


def _cycle(env: Environment, hook: HookServer, placements: Sequence[Placement]) -> None:
    cluster, nodes = env.cluster, sorted({node_name(placement.node) for placement in placements})
    names = {placement.name for placement in placements}

    def held() -> set[str]:
        lists = (cluster.api.items("pods", fieldSelector=f"spec.nodeName={node}") for node in nodes)
        return {
            objects.name_of(pod) for pods in lists for pod in pods if objects.status_of(pod, objects.HELD) == "True"
        }

    hook.calls.clear()
    for node in nodes:
        cluster.set_ready(node, "False")
    wait_for(lambda: {each["pod"]["name"] for each in hook.reviews()} >= names, "the hook to be asked", timeout=60)
    wait_for(lambda: held() == names, "the vetoed pods to be held", timeout=60, interval=0.25)
    for node in nodes:
        cluster.set_ready(node, "True")
    wait_for(lambda: not any(objects.taint_keys(cluster.node(node)) for node in nodes), "the taints to go", timeout=60)
    wait_for(lambda: not held(), "the pods to be released", timeout=60, interval=0.25)
    env.replace(placements)


def last_quarters(samples: Sequence[float]) -> tuple[float, float]:
    """The medians of the third and fourth quarters. In the first half, bounded caches are still filling."""
    quarter = len(samples) // 4
    return statistics.median(samples[-2 * quarter : -quarter]), statistics.median(samples[-quarter:])


def _flatness(samples: Mapping[str, Sequence[float]], pods_per_node: int) -> list[Check]:
    checks = []
    for role, megabytes in samples.items():
        earlier, later = last_quarters(megabytes)
        claim = f"`{role}` grows by under {_MOST_GROWTH_MEGABYTES:g} MB from the third quarter to the last"
        pods = len(megabytes) // 4 * _FAILING * pods_per_node
        seen = f"{figure(earlier)} to {figure(later, 'MB')}, or {(later - earlier) * 1e6 / pods:.0f} bytes for each pod"
        checks.append(Check(claim, seen, later - earlier < _MOST_GROWTH_MEGABYTES))
    return checks


if __name__ == "__main__":
    main()

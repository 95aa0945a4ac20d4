"""`python -m benchmarks`: our controllers against the built-in ones, on one real cluster."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import click

from benchmarks import chart, following
from benchmarks.environment import Environment, environment
from benchmarks.evicting import Evicting
from benchmarks.meters import Profiler
from benchmarks.plan import Plan
from benchmarks.reporting import Steps, figure, machine, output_option, publish, table
from benchmarks.results import ALONE, BUILTIN, COSTS, LIFTED, OURS, TARGETS, TITLES, Outcome, Round, Row, summarize

_ROWS = [row.key for row in TARGETS]
_PROFILED_ROWS = [key for key in _ROWS if not key.endswith("memory")]


@click.command(context_settings={"show_default": True})
@click.option("--nodes", type=click.IntRange(100, 10_000), default=1000)
@click.option("--pods", type=click.IntRange(1000), default=30_000)
@click.option("--rounds", type=click.IntRange(1), default=3)
@click.option("--window", type=click.IntRange(1, 110), default=20, help="Seconds for each row that takes a sample.")
@click.option("--event-rate", type=click.IntRange(1), default=100, help="Pod updates, and heartbeats, a second.")
@click.option("--only", type=click.Choice(_ROWS), multiple=True, help="Measure this row. Can be repeated.")
@click.option("--ours-only", is_flag=True, help="Leave out the built-ins and the bare client.")
@click.option("--profile", type=click.Choice(_PROFILED_ROWS), multiple=True, help="Run py-spy on us during this row.")
@output_option
def main(
    *,
    nodes: int,
    pods: int,
    rounds: int,
    window: int,
    event_rate: int,
    only: tuple[str, ...],
    ours_only: bool,
    profile: tuple[str, ...],
    output: Path,
) -> None:
    """Compare our controllers with the built-in ones. A missed target is reported, and is no error."""
    if not 10 * nodes <= pods <= 110 * nodes:
        raise click.UsageError("--pods must be between 10 and 110 times --nodes")
    if nodes > 30 * event_rate:
        raise click.UsageError("nodes would seem dead; --event-rate must be at least a thirtieth of --nodes")
    plan = Plan(nodes, pods, event_rate, window)
    rows = {*(only or _ROWS), *profile}
    rows |= {"batch"} if "hook" in rows else set()
    parts = list(_parts(plan, rows, ours_only, Profiler(output, profile)))
    measured: list[Round] = []
    with Steps(1 + rounds * len(parts)) as steps:
        steps.begin(f"loading {nodes:,} nodes and {pods:,} pods")
        with environment(["abc"[node % 3] for node in range(nodes)], plan.placements) as env:
            try:
                for number in range(rounds):
                    measured.append(current := Round())
                    # The order rotates, so that nobody always has the freshest API server.
                    for title, part in parts[number % len(parts) :] + parts[: number % len(parts)]:
                        steps.begin(f"round {number + 1}: {title}")
                        part(env, current)
            finally:
                steps.stop()
                if measured and measured[0].figures:  # A failure or Ctrl-C does not lose what was measured.
                    _report(plan, env.pod_bytes, rows, measured, output / "bench")


def _parts(
    plan: Plan, rows: Collection[str], ours_only: bool, profiler: Profiler
) -> Iterator[tuple[str, Callable[[Environment, Round], None]]]:
    def evicting(env: Environment, into: Round) -> Evicting:
        return Evicting(env, plan, rows, profiler, into)

    def controller(name: str, env: Environment, into: Round) -> None:
        evicting(env, into).run_controller(name)

    controllers = [OURS] if ours_only else [BUILTIN, LIFTED, OURS]
    if {"evictor-memory", "start", "node", "batch", "lateness"} & set(rows):
        for name in controllers:
            yield f"evictions, {name}", functools.partial(controller, name)
    if "hook" in rows:
        yield "evictions through a hook", lambda env, into: evicting(env, into).run_hooked()
    if {"node", "batch"} & set(rows) and not ours_only:
        yield "evictions, bare client", lambda env, into: evicting(env, into).run_bare()
    if (following.EVICTOR_ROWS | following.TAINTER_ROWS) & set(rows):
        names = controllers if ours_only else [*controllers, ALONE]
        yield (
            "pod updates and heartbeats",
            lambda env, into: following.follow(env, plan, rows, names, profiler, into),
        )


def _report(plan: Plan, pod_bytes: int, rows: Collection[str], rounds: Sequence[Round], stem: Path) -> None:
    targets = [summarize(row, rounds) for row in TARGETS if row.key in rows]
    costs = [outcome for row in COSTS if (outcome := summarize(row, rounds)).medians]
    caption = (
        f"{machine()}; {plan.nodes:,} nodes and {len(plan.placements):,} pods of {pod_bytes / 1000:.1f} kB; "
        f"{plan.event_rate:g} updates and heartbeats a second; medians of {len(rounds)} round{'s' * (len(rounds) > 1)}."
    )
    header = ("Measure", *TITLES.values())
    paragraphs = [
        caption,
        table((*header, "Ratio (range)", "Target", "Met"), [(*_figures(each), *_verdict(each)) for each in targets]),
    ]
    if "batch" in rows:
        paragraphs.append(f"3% of the nodes is {len(plan.batch):,} pods on {len(plan.batch_nodes)} nodes.")
    if costs:
        paragraphs.append(table(header, map(_figures, costs)))
    if alone := [each for each in targets if ALONE in each.medians]:
        cells = [(o.row.title, *(figure(o.medians[name], o.row.unit) for name in (BUILTIN, ALONE))) for o in alone]
        paragraphs.append(table(("Built-in evictor", "With the DaemonSet controller", "Without"), cells))
    chart.draw(targets, caption, stem.with_suffix(".png"))
    results = {
        "plan": dataclasses.asdict(plan),
        "pod_bytes": pod_bytes,
        "rounds": [each.figures for each in rounds],
        "outcomes": [dataclasses.asdict(each) for each in (*targets, *costs)],
    }
    publish(stem, paragraphs, results)


def _figures(outcome: Outcome) -> list[str]:
    return [outcome.row.title, *(figure(outcome.medians.get(name), outcome.row.unit) for name in TITLES)]


def _verdict(outcome: Outcome) -> tuple[str, str, str]:
    ratios = outcome.ratios
    ratio = f"{outcome.ratio:.3f} ({min(ratios):.3f} to {max(ratios):.3f})" if ratios else ""
    return ratio, _target(outcome.row), {True: "yes", False: "**no**", None: ""}[outcome.is_met]


def _target(row: Row) -> str:
    bound = f"at most {row.at_most:g}" if row.at_most else f"at least {row.at_least:g}"
    if row.versus is None:
        return f"{bound} {row.unit}"
    return f"{bound} of {'our own rate' if row.versus[1] == OURS else 'the ' + TITLES[row.versus[1]].lower()}"


if __name__ == "__main__":
    main()

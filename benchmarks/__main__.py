"""`python -m benchmarks`: our controllers against the built-in ones, on one real cluster."""

import contextlib
import dataclasses
import os
import sys
import traceback
from collections.abc import Iterator, Sequence, Set
from pathlib import Path

import click

from benchmarks import chart, parts, policies, tables
from benchmarks.environment import environment
from benchmarks.isolation import held
from benchmarks.meters import Profiler
from benchmarks.plan import Plan
from benchmarks.reporting import Steps, machine, output_option, save, show
from benchmarks.results import COSTS, OURS, TARGETS, Round, summarize
from benchmarks.trial import Trial

_ROWS = [row.key for row in TARGETS]
_PROFILED_ROWS = [key for key in _ROWS if not key.endswith(("-memory", "-reads", "-lease", "-dropped"))]

_SERVERS_GO_SETTINGS = {"GOGC": "400", "GOMEMLIMIT": "12GiB"}
"""So that the API server collects no garbage within a timed part. The built-in controllers keep Go's defaults."""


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
    """Compare our controllers with the built-in ones. Exits with 1 if a row fails; a missed target is no error."""
    if not 10 * nodes <= pods <= 110 * nodes:
        raise click.UsageError("--pods must be between 10 and 110 times --nodes")
    if nodes > 30 * event_rate:
        raise click.UsageError("nodes would seem dead; --event-rate must be at least a thirtieth of --nodes")
    plan = Plan(nodes, pods, event_rate, window)
    rows = parts.with_companions({*(only or _ROWS), *profile})
    each_round, holds = parts.of_a_round(rows, ours_only=ours_only), bool(rows & parts.HELD_ROWS)
    profiler, measured = Profiler(output, profile), [Round() for _ in range(rounds)]
    with Steps(1 + rounds * len(each_round) + holds) as steps:
        steps.begin(f"loading {nodes:,} nodes and {pods:,} pods")
        os.environ.update(_SERVERS_GO_SETTINGS)
        with environment(["abc"[node % 3] for node in range(nodes)], plan.placements) as env:
            for name in _SERVERS_GO_SETTINGS:
                del os.environ[name]
            policies.install(env.cluster)
            trials = [Trial(env, plan, rows, profiler, each) for each in measured]
            try:
                for number, trial in enumerate(trials):
                    # Every other round is in reverse, so that nobody always has the fresher API server.
                    for part in each_round[:: -1 if number % 2 else 1]:
                        steps.begin(f"round {number + 1}: {part.title}")
                        with _failing(part.rows, part.contender, [trial.round]):
                            trial.settle()
                            part.run(trial)
                if holds:  # Last, since it doubles the number of pods, and the API server does not shrink again.
                    steps.begin("held pods")
                    with _failing(parts.HELD_ROWS, OURS, measured):
                        held.measure(trials[0], measured)
            finally:
                steps.stop()
                # Ctrl-C does not lose what was measured.
                if begun := [each for each in measured if each.figures or each.failures]:
                    _report(plan, env.pod_bytes, rows, begun, output / "bench")
    sys.exit(any(each.failures for each in measured))


@contextlib.contextmanager
def _failing(rows: Set[str], contender: str, rounds: Sequence[Round]) -> Iterator[None]:
    """Turn an error into a failure of these rows, so that the others are still measured."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        for each in rounds:
            each.fail(rows, contender, " ".join(f"{type(error).__name__}: {error}".split()))


def _report(plan: Plan, pod_bytes: int, rows: Set[str], rounds: Sequence[Round], stem: Path) -> None:
    targets = [summarize(row, rounds) for row in TARGETS if row.key in rows]
    outcomes = [*targets, *(outcome for row in COSTS if (outcome := summarize(row, rounds)).medians)]
    caption = (
        f"{machine()}; {plan.nodes:,} nodes and {len(plan.placements):,} pods of {pod_bytes / 1000:.1f} kB; "
        f"{policies.COUNT} policies; {plan.event_rate:g} updates and heartbeats a second; "
        f"medians of {len(rounds)} round{'s' * (len(rounds) > 1)}."
    )
    results = {
        "plan": dataclasses.asdict(plan),
        "pod_bytes": pod_bytes,
        "rounds": [each.figures for each in rounds],
        "outcomes": [dataclasses.asdict(each) for each in outcomes],
    }
    save(stem, [caption, *tables.paragraphs(plan, len(rounds), outcomes)], results)
    show(stem)
    chart.draw(targets, caption, stem.with_suffix(".png"))


if __name__ == "__main__":
    main()

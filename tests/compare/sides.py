"""Plays chapters on both sides, with progress and the logs of failures on standard error."""

import time
from collections.abc import Sequence

from rich.console import Console

from kubesandbox.binaries import program
from tests.compare import runner
from tests.compare.model import Chapter
from tests.compare.report import RowResult, results_of
from tests.compare.scenario import BUILTIN, Observation


def play(chapters: Sequence[Chapter], *, control_planes: int) -> list[tuple[Chapter, list[RowResult]]]:
    for name in ("etcd", "kube-apiserver", "kubectl"):  # No scenario's clock may run during a download.
        program(name)
    console, started = Console(stderr=True, highlight=False), time.monotonic()
    runs = [(group, side) for chapter in chapters for group in chapter.groups for side in (BUILTIN, group.ours)]
    console.out(f"Playing {len(runs) // 2} groups on both sides, {control_planes} at a time")

    builtin: dict[str, Observation | Exception] = {}
    ours: dict[str, Observation | Exception] = {}
    group_results = []
    for count, each in enumerate(runner.play_all(runs, control_planes=control_planes), 1):
        group_results.append(each)
        (builtin if each.side == BUILTIN else ours).update(each.outcomes)
        console.out(f"{time.monotonic() - started:4.0f}s  {count}/{len(runs)}  {_title(each)}")

    results = [(chapter, results_of(chapter, builtin=builtin, ours=ours)) for chapter in chapters]
    failed = {line.name for _, lines in results for line in lines if not line.verdict.passes}
    for each in group_results:
        if failed & each.outcomes.keys():
            console.out(f"--- Logs of {_title(each)}\n{each.logs}")
    return results


def _title(result: runner.GroupResult) -> str:
    return f"{result.group.name}, {'built-in' if result.side == BUILTIN else 'ours'}"

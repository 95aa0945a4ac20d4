"""Plays chapters on both sides, with progress and the logs of failures on standard error."""

import time
from collections.abc import Sequence

from rich.console import Console

from kubesandbox.binaries import program
from tests.compare import runner
from tests.compare.model import Chapter
from tests.compare.report import Line, lines_of
from tests.compare.scene import BUILTIN, Seen


def play(chapters: Sequence[Chapter], *, lanes: int) -> list[tuple[Chapter, list[Line]]]:
    for name in ("etcd", "kube-apiserver", "kubectl"):  # No scenario's clock may run during a download.
        program(name)
    console, started = Console(stderr=True, highlight=False), time.monotonic()
    programme = [(act, side) for chapter in chapters for act in chapter.acts for side in (BUILTIN, act.ours)]
    console.out(f"Playing {len(programme) // 2} groups on both sides, {lanes} at a time")

    builtin: dict[str, Seen | Exception] = {}
    ours: dict[str, Seen | Exception] = {}
    performances = []
    for count, each in enumerate(runner.perform(programme, lanes=lanes), 1):
        performances.append(each)
        (builtin if each.side == BUILTIN else ours).update(each.outcomes)
        console.out(f"{time.monotonic() - started:4.0f}s  {count}/{len(programme)}  {_title(each)}")

    results = [(chapter, lines_of(chapter, builtin=builtin, ours=ours)) for chapter in chapters]
    failed = {line.name for _, lines in results for line in lines if not line.verdict.passes}
    for each in performances:
        if failed & each.outcomes.keys():
            console.out(f"--- Logs of {_title(each)}\n{each.logs}")
    return results


def _title(performance: runner.Performance) -> str:
    return f"{performance.act.name}, {'built-in' if performance.side == BUILTIN else 'ours'}"

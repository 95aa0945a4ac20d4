"""Plays groups on a few control planes at once, each wiped between groups."""

import queue
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from kubesandbox.cluster import Cluster
from kubesandbox.errors import SandboxError
from tests.compare.model import Group, Row
from tests.compare.scenario import Observation, Scenario, Side
from tests.wiping import Wiper

T = TypeVar("T")

_LOG_LINES_KEPT = 60


@dataclass(frozen=True)
class GroupResult:
    """One group played on one side. The outcome of a row that raised is its exception."""

    group: Group[Any]
    side: Side
    outcomes: dict[str, Observation | Exception]
    logs: str


def play_all(runs: Sequence[tuple[Group[Any], Side]], *, control_planes: int) -> Iterator[GroupResult]:
    """Play each group on its side, and yield the results as they finish."""
    waiting = list(runs)
    taking = threading.Lock()
    ended: queue.SimpleQueue[GroupResult | Future[None]] = queue.SimpleQueue()

    def take() -> tuple[Group[Any], Side] | None:
        with taking:
            return waiting.pop(0) if waiting else None

    def work() -> None:
        with Cluster(audit=True) as cluster:
            wiper = Wiper(cluster.api)
            for group, side in iter(take, None):
                ended.put(play(cluster, group, side))
                cluster.stop_started()
                wiper.wipe()
                cluster.forget_audit()

    workers = min(control_planes, len(runs))
    for _ in range(workers):
        _in_background(work).add_done_callback(ended.put)
    try:
        while workers:
            match ended.get():
                case GroupResult() as result:
                    yield result
                case finished_worker:
                    finished_worker.result()
                    workers -= 1
    finally:
        with taking:
            waiting.clear()


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread, so that Ctrl-C ends the process at once. Child processes die with it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def play(cluster: Cluster, group: Group[T], side: Side) -> GroupResult:
    setup = _in_background(lambda: group.setup(Scenario(cluster, side, group.name)))

    def play_row(row: Row[T]) -> Future[Observation]:
        def after_setup() -> Observation:
            shared = setup.result()
            return row.play(Scenario(cluster, side, row.name), shared)

        return _in_background(after_setup)

    outcomes: dict[str, Observation | Exception] = {}
    for name, future in {row.name: play_row(row) for row in group.rows}.items():
        try:
            outcomes[name] = future.result()
        except Exception as error:
            outcomes[name] = error
    # If a controller crashed, a surviving pod proves nothing. Scenarios themselves only ever send SIGKILL.
    for process in cluster.processes:
        if process.returncode not in (None, -signal.SIGKILL):
            outcomes = dict.fromkeys(outcomes, SandboxError(f"{process.name} exited with {process.returncode}"))
    logs = [
        f"{process.name}: {line}"
        for process in cluster.processes
        for line in process.logs().splitlines()[-_LOG_LINES_KEPT:]
    ]
    return GroupResult(group, side, outcomes, "\n".join(logs))

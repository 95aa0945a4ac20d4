"""Plays acts on a few control planes at once, each wiped between acts."""

import queue
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from kubesandbox.cluster import Cluster
from kubesandbox.errors import SandboxError
from tests.compare.model import Act, Row
from tests.compare.scene import Scene, Seen, Side
from tests.wiping import Wiper

T = TypeVar("T")

_LOG_LINES_KEPT = 60


@dataclass(frozen=True)
class Performance:
    """One act on one side. A row that broke off has its exception for an outcome."""

    act: Act[Any]
    side: Side
    outcomes: dict[str, Seen | Exception]
    logs: str


def perform(programme: Sequence[tuple[Act[Any], Side]], *, lanes: int) -> Iterator[Performance]:
    """Yields each performance as it ends."""
    waiting = list(programme)
    taking = threading.Lock()
    ended: queue.SimpleQueue[Performance | Future[None]] = queue.SimpleQueue()

    def take() -> tuple[Act[Any], Side] | None:
        with taking:
            return waiting.pop(0) if waiting else None

    def lane() -> None:
        with Cluster(audit=True) as cluster:
            wiper = Wiper(cluster.api)
            for act, side in iter(take, None):
                ended.put(play(cluster, act, side))
                cluster.stop_started()
                wiper.wipe()
                cluster.forget_audit()

    open_lanes = min(lanes, len(programme))
    for _ in range(open_lanes):
        _in_background(lane).add_done_callback(ended.put)
    try:
        while open_lanes:
            match ended.get():
                case Performance() as performance:
                    yield performance
                case closed_lane:
                    closed_lane.result()
                    open_lanes -= 1
    finally:
        with taking:
            waiting.clear()


def _in_background(work: Callable[[], T]) -> Future[T]:
    """Unlike an executor's threads, a daemon lets Ctrl-C end the process at once; its children follow by themselves."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def play(cluster: Cluster, act: Act[T], side: Side) -> Performance:
    opening = _in_background(lambda: act.opening(Scene(cluster, side, act.name)))

    def play_row(row: Row[T]) -> Future[Seen]:
        def once_opened() -> Seen:
            shared = opening.result()
            return row.play(Scene(cluster, side, row.name), shared)

        return _in_background(once_opened)

    outcomes: dict[str, Seen | Exception] = {}
    for name, future in {row.name: play_row(row) for row in act.rows}.items():
        try:
            outcomes[name] = future.result()
        except Exception as error:
            outcomes[name] = error
    # A pod that stays beside a crashed controller proves nothing. Scenarios end processes with SIGKILL only.
    for process in cluster.processes:
        if process.returncode not in (None, -signal.SIGKILL):
            outcomes = dict.fromkeys(outcomes, SandboxError(f"{process.name} exited with {process.returncode}"))
    logs = [
        f"{process.name}: {line}"
        for process in cluster.processes
        for line in process.logs().splitlines()[-_LOG_LINES_KEPT:]
    ]
    return Performance(act, side, outcomes, "\n".join(logs))

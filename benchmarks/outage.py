"""The parts of `scale`. Each starts from a healthy zone, and leaves the audit log unread while it is timed."""

import contextlib
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks import meters, outage_checks
from benchmarks.contenders import EVICTOR, TAINTER, running, wait_announced, wait_loaded
from benchmarks.replay import Kind, Write, replay, writes_among
from benchmarks.reporting import Check, figure
from benchmarks.results import BARE, OURS
from benchmarks.zone import StoredHeartbeats, Zone
from kubesandbox import objects
from kubesandbox.audit import Request
from kubesandbox.cluster import Cluster
from kubesandbox.processes import Process, Service
from kubesandbox.waiting import wait_for

BENCHMARK = "benchmark"
"""This process, which stores the heartbeats and is the bare client."""
LIFTED = {
    EVICTOR: ["--fast-eviction-fraction=1"],
    TAINTER: ["--node-eviction-rate=100", "--secondary-node-eviction-rate=100"],
}
_NODE_RATE, _POD_RATE, _FAST_NODES = 2, 10, 2
_BRAKED = {
    EVICTOR: ["--fast-eviction-fraction=0", f"--pod-eviction-rate={_POD_RATE}"],
    TAINTER: [f"--node-eviction-rate={_NODE_RATE}"],
}
_STEADY_SECONDS, _BRAKED_SECONDS = 10, 20
_SAMPLE_SECONDS, _SAMPLES_PER_SCRAPE = 0.25, 12
_STALLED_SECONDS = 60
_DELETED, _MARKED = "taint_eviction_controller_pod_deletions_total", "node_lifecycle_pods_marked_total"
_CREATED = 'rest_client_requests_total{code="201",method="POST"}'


@dataclass
class Part:
    seconds: float
    cpu_seconds: dict[str, float]
    """By process."""
    peak_megabytes: dict[str, float] = field(default_factory=dict)
    writes: dict[str, tuple[int, float, float]] = field(default_factory=dict)
    """By kind: how many, and when the first and the last were answered, in seconds from the start."""
    others: dict[str, int] = field(default_factory=dict)
    """The requests that the bare client does not repeat."""
    checks: list[Check] = field(default_factory=list)


class Outage:
    def __init__(
        self, cluster: Cluster, zone: Zone, heartbeats: StoredHeartbeats, grace: int, profiler: meters.Profiler
    ) -> None:
        self._cluster = cluster
        self._zone = zone
        self._heartbeats = heartbeats
        self._grace = grace
        self._profiler = profiler
        self._written: set[str] = set()
        """The objects that the latest part changed."""
        self._ours: list[Write] = []
        """What our processes wrote when they last had the whole zone to do."""

    def run_braked(self, toleration: int) -> Part:
        """Measure the processes while every node is alive. Then lose the zone for a while, at rates that bind."""
        heartbeats, zone = self._heartbeats, self._zone
        self._prepare()
        with self._started(_BRAKED) as processes:
            wait_announced(self._cluster, [processes[TAINTER]])
            with self._profiled("steady", processes):
                before, sent, started = self._cpu_seconds(processes), heartbeats.sent, time.monotonic()
                time.sleep(_STEADY_SECONDS)
                used, seconds = _difference(before, self._cpu_seconds(processes)), time.monotonic() - started
                achieved = (heartbeats.sent - sent) / seconds
            part = Part(seconds, used, _peaks(processes))
            heartbeats.silent, silent_at = zone.nodes, time.time()
            time.sleep(self._grace / 2)
            timeout = self._grace + toleration + _STALLED_SECONDS
            wait_for(lambda: _scrape(processes[EVICTOR], _DELETED)[0], "an eviction", timeout=timeout, interval=1)
            time.sleep(_BRAKED_SECONDS)
        requests = self._requests()
        writes = writes_among(requests)
        claim = f"The nodes sent {heartbeats.rate:g} heartbeats a second"
        fast_pods = _FAST_NODES * len(zone.pods) // len(zone.nodes)
        part.checks = [
            Check(claim, figure(achieved), achieved >= 0.97 * heartbeats.rate),
            outage_checks.noticed(writes, silent_at + self._grace),
            outage_checks.node_rate(writes, self._dead_nodes(), _NODE_RATE),
            outage_checks.pod_rate(writes, _POD_RATE, fast_pods),
            *outage_checks.spared(requests, zone, heartbeats.longest_gap_seconds),
        ]
        return part

    def run_ours(self, toleration: int) -> Part:
        """The zone is silent from before they start, so all of its nodes run out of grace together."""
        self._prepare()
        with self._started(LIFTED) as processes, self._profiled("outage", processes):
            samples = self._sample_until_finished(processes, patience=self._grace + toleration + _STALLED_SECONDS)
            peaks, ended_at = _peaks(processes), time.time()
        requests = self._requests()
        writes = writes_among(requests)
        if (started := min((each.received_at for each in writes if each.kind is Kind.UNKNOWN), default=None)) is None:
            raise RuntimeError("no node was declared Unknown")
        self._ours = writes = [write for write in writes if write.received_at >= started]
        ended = writes[-1].answered_at
        before = samples[max((at for at in samples if at <= started), default=min(samples))]
        after = samples[min((at for at in samples if at >= ended), default=max(samples))]
        checks = [
            *outage_checks.finished(writes, self._zone, self._dead_nodes()),
            *outage_checks.spared(requests, self._zone, self._heartbeats.longest_gap_seconds),
            *(outage_checks.lease_renewed(role, requests, ended_at) for role in processes),
        ]
        others = _others([each for each in requests if started <= each.received_at <= ended])
        return Part(ended - started, _difference(before, after), peaks, _tally(writes, started), others, checks)

    def run_bare(self) -> Part:
        self._prepare()
        token, before = self._cluster.token_for(BARE), self._cpu_seconds({})
        replay(self._cluster, token, self._ours)
        used, requests = _difference(before, self._cpu_seconds({})), self._requests()
        seconds = requests[-1].answered_at - min(each.received_at for each in requests)
        made, wanted = sum(each.succeeded for each in requests), len(self._ours)
        check = Check("The bare client made the same writes", f"{made:,} of {wanted:,}", made == wanted)
        return Part(seconds, used, checks=[check])

    def _prepare(self) -> None:
        if self._written:
            self._zone.restore(self._written)
        self._heartbeats.longest_gap_seconds = 0
        self._cluster.forget_audit()

    @contextlib.contextmanager
    def _started(self, flags: Mapping[str, Sequence[str]]) -> Iterator[dict[str, Service]]:
        grace = f"--node-monitor-grace-period={self._grace}s"
        with (
            running(self._cluster, OURS, TAINTER, grace, *flags[TAINTER]) as tainter,
            running(self._cluster, OURS, EVICTOR, *flags[EVICTOR]) as evictor,
        ):
            wait_loaded(tainter)
            wait_loaded(evictor)
            yield {EVICTOR: evictor, TAINTER: tainter}

    @contextlib.contextmanager
    def _profiled(self, name: str, processes: Mapping[str, Service]) -> Iterator[None]:
        with self._profiler.recording(name, processes[EVICTOR]), self._profiler.recording(name, processes[TAINTER]):
            yield

    def _sample_until_finished(
        self, processes: Mapping[str, Service], *, patience: float
    ) -> dict[float, dict[str, float]]:
        """Returns each process's CPU time at many moments. If the work stalls, a check will say what was left."""
        samples, progress, progress_at = {}, list[tuple[float, float]](), time.monotonic()
        while True:
            for _ in range(_SAMPLES_PER_SCRAPE):
                samples[time.time()] = self._cpu_seconds(processes)
                time.sleep(_SAMPLE_SECONDS)
            evictor, tainter = _scrape(processes[EVICTOR], _DELETED), _scrape(processes[TAINTER], _MARKED)
            if [evictor, tainter] != progress:
                progress, progress_at = [evictor, tainter], time.monotonic()
            elif min(evictor[0], tainter[0]) >= len(self._zone.pods) or time.monotonic() - progress_at > patience:
                return samples

    def _cpu_seconds(self, processes: Mapping[str, Service]) -> dict[str, float]:
        measured: list[Process] = [*processes.values(), self._cluster.apiserver, self._cluster.etcd]
        return {process.name: meters.cpu_seconds(process) for process in measured} | {BENCHMARK: time.process_time()}

    def _requests(self) -> list[Request]:
        meters.wait_quiet(self._cluster.apiserver, timeout=1)  # A request is logged after it is answered.
        requests = self._cluster.audit()
        self._written = {each.name for each in requests if each.is_write}
        return requests

    def _dead_nodes(self) -> set[str]:
        return {
            objects.name_of(node)
            for node in self._cluster.api.items("nodes")
            if objects.status_of(node, "Ready") == "Unknown" and objects.UNREACHABLE in objects.taint_keys(node)
        }


def _scrape(process: Service, counter: str) -> tuple[float, float]:
    """That counter, and how many objects the process has created. It parses only those lines, to take little CPU."""
    text = process.metrics()

    def total(series: str) -> float:
        return sum(map(float, re.findall(rf"^{re.escape(series)}\S* (\S+)$", text, re.MULTILINE)))

    return total(counter), total(_CREATED)


def _peaks(processes: Mapping[str, Service]) -> dict[str, float]:
    return {role: meters.peak_megabytes(process) for role, process in processes.items()}


def _difference(before: Mapping[str, float], after: Mapping[str, float]) -> dict[str, float]:
    return {name: after[name] - before[name] for name in before}


def _tally(writes: Sequence[Write], started: float) -> dict[str, tuple[int, float, float]]:
    times = {kind: [each.answered_at - started for each in writes if each.kind is kind] for kind in Kind}
    return {kind: (len(found), found[0], found[-1]) for kind, found in times.items() if found}


def _others(requests: Sequence[Request]) -> dict[str, int]:
    tally = Counter(
        f"`{each.user}` {each.verb} {each.resource}/{each.subresource}".rstrip("/")
        + ("" if each.succeeded else f", answered {each.code}")
        for each in requests
        if not writes_among([each])
    )
    return dict(tally.most_common())

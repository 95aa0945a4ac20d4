"""A run is a series of rounds: a storm of faults and changes, then a calm in which the controllers catch up.

The oracle checks after each round, so that a later change cannot hide a missed eviction.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from random import Random

from tests.chaos.churn import Churn
from tests.chaos.environment import Environment
from tests.chaos.faults import Faults
from tests.oracle import checks
from tests.oracle.record import EVICTOR, TAINTER, Fault, Violation

_CHANGES_PER_FAULT = 7
_LONGEST_CALM_SECONDS = 90
_HUNG_REQUEST_SECONDS = 35
_FEWEST_EVICTIONS_PER_MINUTE = 3


class Rounds:
    def __init__(self, env: Environment, seed: int) -> None:
        self._env = env
        self._rng = Random(seed)
        self._churn = Churn(env, Random(f"churn {seed}"))
        self.faults = Faults(env, Random(f"faults {seed}"))

    def play(self, seconds: float, report: Callable[[str], None]) -> list[Violation]:
        """The first round always injects every kind of fault. The run stops at the first round with a violation."""
        env = self._env
        self._churn.refill()
        for replica in [env.start(executable) for executable in (EVICTOR, TAINTER) * 2]:
            replica.process.wait_ready()
        started = time.monotonic()
        while True:
            stormy_since = time.time()
            self._storm(until=started + seconds if env.counts["rounds"] else math.inf)
            violations = self._calm(stormy_since)
            env.counts["rounds"] += 1
            elapsed = time.monotonic() - started
            report(f"{elapsed:4.0f}s  round {env.counts['rounds']}: {len(violations)} violations")
            if violations or elapsed >= seconds:
                return violations

    def _storm(self, *, until: float) -> None:
        remaining = self._rng.sample(list(self.faults.kinds), len(self.faults.kinds))
        while remaining and time.monotonic() < until:
            for _ in range(_CHANGES_PER_FAULT):
                self._churn.step()
                self._wait()
            kind = remaining.pop()
            if self.faults.kinds[kind]():
                self._env.counts[kind] += 1
            else:
                remaining.insert(0, kind)

    def _wait(self) -> None:
        """Sleep briefly. Sometimes wake when the hook is asked, so that the next change hits an eviction under way."""
        seconds = self._rng.uniform(0, 1.2)
        self._env.hook_asked.clear()
        if self._rng.random() < 0.4:
            self._env.hook_asked.wait(seconds)
        else:
            time.sleep(seconds)
        self.faults.repair_what_is_due()
        for replica in self._env.replicas:
            replica.process.require_running()

    def _calm(self, stormy_since: float) -> list[Violation]:
        while not self.faults.are_over:
            self._churn.step()
            self._wait()
        self._env.log("calm")
        self._env.fault_log.storms.append(Fault(stormy_since, time.time() + _HUNG_REQUEST_SECONDS, "requests"))
        deadline = time.monotonic() + _LONGEST_CALM_SECONDS
        while True:
            time.sleep(2)
            now = time.time()
            record = self._env.record()
            if not (omissions := checks.liveness_violations(record, now)) or time.monotonic() > deadline:
                return checks.safety_violations(record, now) + omissions + self._false_restores(now)

    def _false_restores(self, now: float) -> list[Violation]:
        """Controllers that took a restart of etcd for a restore from a backup, which never happens in a run."""
        misled = (each for each in self._env.cluster.processes if "resource versions went back" in each.logs())
        return [Violation("false-restore", f"{each.name} started afresh", now) for each in misled]


def shortfalls(totals: Counter[str], fault_kinds: Iterable[str], seconds: float) -> list[str]:
    """The faults and outcomes that were too rare for a run without violations to prove anything."""
    fewest = dict.fromkeys([*fault_kinds, "vetoes"], 1)
    fewest["evictions"] = math.ceil(_FEWEST_EVICTIONS_PER_MINUTE * max(1, seconds / 60))
    return [f"{totals[kind]} {kind}, of at least {least}" for kind, least in fewest.items() if totals[kind] < least]

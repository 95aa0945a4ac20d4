"""The faults that a chaos run injects. Most last for some seconds, so they overlap."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

import httpx

from kubesandbox.api import ApiError
from kubesandbox.processes import Process
from tests.chaos.environment import NODES, Environment, Replica
from tests.oracle.checks import OUTAGE_SECONDS
from tests.oracle.record import EVICTOR, TAINTER, Span


class Faults:
    def __init__(self, env: Environment, rng: Random) -> None:
        self._env = env
        self._cluster = env.cluster
        self._rng = rng
        self._repairs: list[tuple[float, Callable[[], None]]] = []
        self._broken_nodes: set[str] = set()
        self.kinds: dict[str, Callable[[], bool]] = {
            "kills": partial(self._break_replica, self._kill),
            "stops": partial(self._break_replica, self._stop),
            "pauses": partial(self._break_replica, self._pause),
            "stalled links": partial(self._break_replica, self._stall_link),
            "stalled watches": partial(self._break_replica, self._stall_watches),
            "API server restarts": self._restart_apiserver,
            "etcd restarts": self._restart_etcd,
            "compactions": self._compact,
            "dead kubelets": partial(self._break_node, self._kill_kubelet),
            "unready nodes": partial(self._break_node, self._report_unready),
            "hook troubles": self._trouble_the_hook,
        }
        """By name, a function that injects the fault, and returns False if it found nothing left to break."""

    @property
    def are_over(self) -> bool:
        return not self._repairs

    def repair_what_is_due(self) -> None:
        self._repairs.sort(key=lambda each: each[0])
        while self._repairs and self._repairs[0][0] <= time.monotonic():
            with suppress(ApiError, httpx.TransportError):  # A kubelet that cannot report now does so later.
                self._repairs.pop(0)[1]()

    def _later(self, repair: Callable[[], None], *choices: float) -> None:
        self._repairs.append((time.monotonic() + self._rng.choice(choices), repair))

    def _break_replica(self, fault: Callable[[Replica], None]) -> bool:
        """Apply `fault` to one controller: usually to its leader, and sometimes to both replicas."""
        executable, how_many = self._rng.choice([EVICTOR, EVICTOR, TAINTER]), self._rng.choice([1, 1, 2])
        leader = self._env.leader(executable)
        healthy = [each for each in self._env.replicas if each.executable == executable and not each.has_fault]
        for replica in sorted(healthy, key=lambda each: each.user != leader)[:how_many]:
            replica.process.require_running()
            replica.has_fault = True
            fault(replica)
        return bool(healthy)

    def _kill(self, replica: Replica) -> None:
        self._env.log(f"end {replica.user}")
        self._env.remove(replica)

        def restart() -> None:
            self._env.start(replica.executable, replica.link)

        self._later(restart, 0, 1, 4)

    def _stop(self, replica: Replica) -> None:
        self._env.log(f"SIGTERM to {replica.user}")
        replica.process.terminate()
        self._kill(replica)

    def _pause(self, replica: Replica) -> None:
        self._delay(replica, "pause", replica.process.pause, replica.process.resume)

    def _stall_link(self, replica: Replica) -> None:
        self._delay(replica, "stall the link of", replica.link.stall, replica.link.resume)

    def _delay(self, replica: Replica, how: str, begin: Callable[[], None], end: Callable[[], None]) -> None:
        self._env.log(f"{how} {replica.user}")
        began = time.time()
        begin()

        def repair() -> None:
            self._env.log(f"over: {how} {replica.user}")
            if time.time() - began >= OUTAGE_SECONDS:
                self._env.fault_log.fresh_starts.append((replica.user, time.time()))
            end()
            self._env.fault_log.delays.append((replica.user, Span(began, time.time())))
            replica.has_fault = False

        self._later(repair, 1, 3, 7, OUTAGE_SECONDS + 1)

    def _stall_watches(self, replica: Replica) -> None:
        own = ("pods", "evictionpolicies") if replica.executable == EVICTOR else ("leases",)
        resources = self._rng.choice([(), ("nodes",), own])
        self._env.log(f"stall {' and '.join(resources) or 'all'} watches of {replica.user}")
        replica.link.stall_watches(*resources)

        def repair() -> None:
            self._env.log(f"over: stalled watches of {replica.user}")
            replica.link.resume()
            replica.has_fault = False

        self._later(repair, 5, 10, 15)

    def _restart_apiserver(self) -> bool:
        seconds = self._rng.choice([0, 0, 0, OUTAGE_SECONDS])
        return self._restart("the API server", self._cluster.apiserver, seconds, self._cluster.restart_apiserver)

    def _restart_etcd(self) -> bool:
        seconds = self._rng.choice([0, 0, 3, OUTAGE_SECONDS])
        return self._restart("etcd", self._cluster.etcd, seconds, self._cluster.restart_etcd)

    def _restart(self, name: str, server: Process, seconds: int, start: Callable[[], None]) -> bool:
        self._env.log(f"kill {name} for {seconds}s")
        server.kill()
        time.sleep(seconds)
        if seconds >= OUTAGE_SECONDS:
            self._env.fault_log.fresh_starts += [(each.user, time.time()) for each in self._env.replicas]
        self._lose_history(start)
        return True

    def _compact(self) -> bool:
        self._env.log("compact, and break every connection")
        self._env.history.catch_up()
        self._lose_history(self._cluster.compact)
        for replica in self._env.replicas:
            replica.link.cut()
        return True

    def _lose_history(self, disturb: Callable[[], None]) -> None:
        began = time.time()
        disturb()
        self._env.fault_log.history_losses.append((began, self._env.history.catch_up()))
        self._env.log("the servers are ready")

    def _break_node(self, fault: Callable[[str], Callable[[], None]]) -> bool:
        if not (healthy := [node for node in NODES if node not in self._broken_nodes]):
            return False
        self._broken_nodes.add(node := self._rng.choice(healthy))
        undo = fault(node)

        def repair() -> None:
            self._env.log(f"node {node} recovers")
            self._broken_nodes.remove(node)
            undo()

        self._later(repair, 4, 12, 20, 25)
        return True

    def _kill_kubelet(self, node: str) -> Callable[[], None]:
        self._env.log(f"kubelet {node} dies")
        self._env.kubelets.fail(node)
        self._env.fault_log.kubelet_stops.append((node, time.time()))
        return partial(self._env.kubelets.recover, node)

    def _report_unready(self, node: str) -> Callable[[], None]:
        self._env.log(f"kubelet {node} reports Ready=False")
        with suppress(ApiError, httpx.TransportError):
            self._env.kubelets.report(node, Ready="False")
        return partial(self._env.kubelets.report, node, Ready="True")

    def _trouble_the_hook(self) -> bool:
        if self._env.hook_trouble:
            return False
        self._env.hook_trouble = self._rng.choice(["slow", "slow", "fickle", "failing", "hanging"])
        self._env.log(f"the hook is {self._env.hook_trouble}")

        def repair() -> None:
            self._env.log("the hook is well")
            self._env.hook_trouble = None

        self._later(repair, 5, 10)
        return True

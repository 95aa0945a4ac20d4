"""The ways in which a run breaks things. Most faults last a while, so they overlap."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from random import Random

import httpx

from kubesandbox.api import ApiError
from tests.chaos.stage import NODES, Replica, Stage
from tests.oracle.checks import OUTAGE_SECONDS
from tests.oracle.record import EVICTOR, TAINTER, Span


class Faults:
    def __init__(self, stage: Stage, dice: Random) -> None:
        self._stage = stage
        self._cluster = stage.cluster
        self._dice = dice
        self._repairs: list[tuple[float, Callable[[], None]]] = []
        self._sick_nodes: set[str] = set()
        self.kinds: dict[str, Callable[[], bool]] = {
            "kills": partial(self._hit, self._kill),
            "stops": partial(self._hit, self._stop),
            "pauses": partial(self._hit, self._pause),
            "stalled links": partial(self._hit, self._stall_link),
            "stalled watches": partial(self._hit, self._stall_watches),
            "API server restarts": self._restart_apiserver,
            "etcd restarts": self._restart_etcd,
            "compactions": self._compact,
            "dead kubelets": partial(self._sicken, self._kill_kubelet),
            "unready nodes": partial(self._sicken, self._report_unready),
            "hook troubles": self._trouble_the_hook,
        }
        """Each says whether it found something to break."""

    @property
    def are_over(self) -> bool:
        return not self._repairs

    def repair_what_is_due(self) -> None:
        self._repairs.sort(key=lambda each: each[0])
        while self._repairs and self._repairs[0][0] <= time.monotonic():
            with suppress(ApiError, httpx.TransportError):  # A kubelet that cannot report now does so later.
                self._repairs.pop(0)[1]()

    def _later(self, repair: Callable[[], None], *choices: float) -> None:
        self._repairs.append((time.monotonic() + self._dice.choice(choices), repair))

    def _hit(self, fault: Callable[[Replica], None]) -> bool:
        """Mostly a leader, and sometimes both replicas."""
        executable, how_many = self._dice.choice([EVICTOR, EVICTOR, TAINTER]), self._dice.choice([1, 1, 2])
        leader = self._stage.leader(executable)
        sound = [each for each in self._stage.replicas if each.executable == executable and not each.is_troubled]
        for replica in sorted(sound, key=lambda each: each.user != leader)[:how_many]:
            replica.process.require_running()
            replica.is_troubled = True
            fault(replica)
        return bool(sound)

    def _kill(self, replica: Replica) -> None:
        self._stage.tell(f"end {replica.user}")
        self._stage.remove(replica)

        def restart() -> None:
            self._stage.start(replica.executable, replica.link)

        self._later(restart, 0, 1, 4)

    def _stop(self, replica: Replica) -> None:
        self._stage.tell(f"SIGTERM to {replica.user}")
        replica.process.terminate()
        self._kill(replica)

    def _pause(self, replica: Replica) -> None:
        self._hold_up(replica, "pause", replica.process.pause, replica.process.resume)

    def _stall_link(self, replica: Replica) -> None:
        self._hold_up(replica, "stall the link of", replica.link.stall, replica.link.resume)

    def _hold_up(self, replica: Replica, how: str, begin: Callable[[], None], end: Callable[[], None]) -> None:
        self._stage.tell(f"{how} {replica.user}")
        began = time.time()
        begin()

        def repair() -> None:
            self._stage.tell(f"over: {how} {replica.user}")
            if time.time() - began >= OUTAGE_SECONDS:
                self._stage.notes.fresh_starts.append((replica.user, time.time()))
            end()
            self._stage.notes.delays.append((replica.user, Span(began, time.time())))
            replica.is_troubled = False

        self._later(repair, 1, 3, 7, OUTAGE_SECONDS + 1)

    def _stall_watches(self, replica: Replica) -> None:
        own = ("pods", "evictionpolicies") if replica.executable == EVICTOR else ("leases",)
        resources = self._dice.choice([(), ("nodes",), own])
        self._stage.tell(f"stall {' and '.join(resources) or 'all'} watches of {replica.user}")
        replica.link.stall_watches(*resources)

        def repair() -> None:
            self._stage.tell(f"over: stalled watches of {replica.user}")
            replica.link.resume()
            replica.is_troubled = False

        self._later(repair, 5, 10, 15)

    def _restart_apiserver(self) -> bool:
        seconds = self._dice.choice([0, 0, 0, OUTAGE_SECONDS])
        self._stage.tell(f"kill the API server for {seconds}s")
        self._cluster.apiserver.kill()
        time.sleep(seconds)
        if seconds:
            self._stage.notes.fresh_starts += [(each.user, time.time()) for each in self._stage.replicas]
        self._forget(self._cluster.restart_apiserver)
        return True

    def _restart_etcd(self) -> bool:
        seconds = self._dice.choice([0, 0, 3, OUTAGE_SECONDS])
        self._stage.tell(f"kill etcd for {seconds}s")
        self._cluster.etcd.kill()
        time.sleep(seconds)
        if seconds >= OUTAGE_SECONDS:
            self._stage.notes.fresh_starts += [(each.user, time.time()) for each in self._stage.replicas]
        self._forget(self._cluster.restart_etcd)
        return True

    def _compact(self) -> bool:
        self._stage.tell("compact, and break every connection")
        self._stage.history.catch_up()
        self._forget(self._cluster.compact)
        for replica in self._stage.replicas:
            replica.link.cut()
        return True

    def _forget(self, disturb: Callable[[], None]) -> None:
        began = time.time()
        disturb()
        self._stage.notes.forgettings.append((began, self._stage.history.catch_up()))
        self._stage.tell("the servers are ready")

    def _sicken(self, fault: Callable[[str], Callable[[], None]]) -> bool:
        if not (sound := [node for node in NODES if node not in self._sick_nodes]):
            return False
        self._sick_nodes.add(node := self._dice.choice(sound))
        cure = fault(node)

        def repair() -> None:
            self._stage.tell(f"node {node} recovers")
            self._sick_nodes.remove(node)
            cure()

        self._later(repair, 4, 12, 20, 25)
        return True

    def _kill_kubelet(self, node: str) -> Callable[[], None]:
        self._stage.tell(f"kubelet {node} dies")
        self._stage.kubelets.fail(node)
        self._stage.notes.deaths.append((node, time.time()))
        return partial(self._stage.kubelets.recover, node)

    def _report_unready(self, node: str) -> Callable[[], None]:
        self._stage.tell(f"kubelet {node} reports Ready=False")
        with suppress(ApiError, httpx.TransportError):
            self._stage.kubelets.report(node, Ready="False")
        return partial(self._stage.kubelets.report, node, Ready="True")

    def _trouble_the_hook(self) -> bool:
        if self._stage.hook_trouble:
            return False
        self._stage.hook_trouble = self._dice.choice(["slow", "slow", "fickle", "failing", "hanging"])
        self._stage.tell(f"the hook is {self._stage.hook_trouble}")

        def repair() -> None:
            self._stage.tell("the hook is well")
            self._stage.hook_trouble = None

        self._later(repair, 5, 10)
        return True

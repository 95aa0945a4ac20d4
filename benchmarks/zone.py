"""The zone that `scale` loses: the heartbeats of all nodes, and the means to bring the zone back. Both use etcd."""

import contextlib
import itertools
import threading
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks import meters
from benchmarks.environment import Environment, node_name, placements_on
from benchmarks.etcd import LEASES, NODES, Etcd

HEARTBEAT_SECONDS = 10
_BATCH_SECONDS = 0.1


class Zone:
    """The first `size` nodes, and their pods."""

    def __init__(self, env: Environment, size: int, pods_per_node: int) -> None:
        self._env = env
        self._placements = placements_on(range(size), pods_per_node)
        self.nodes = set(map(node_name, range(size)))
        self.pods = {placement.name for placement in self._placements}
        self._healthy = {NODES + name: env.etcd.get(NODES + name) for name in sorted(self.nodes)}

    def restore(self, written: Collection[str]) -> None:
        """Put back the nodes and each pod named in `written`. Meanwhile drop etcd's history, to stay in its quota."""
        revision = self._env.etcd.put(self._healthy.items())
        with ThreadPoolExecutor(1) as thread:
            compaction = thread.submit(self._env.etcd.compact, revision)
            self._env.replace([placement for placement in self._placements if placement.name in written])
            compaction.result()
        meters.wait_quiet(self._env.cluster.apiserver, timeout=5)


class StoredHeartbeats:
    """Stores each node's Lease again, in turn. A watch shows that as a renewal, but it takes no request.

    Serving 500 renewals a second would keep much of a small machine busy, whichever client is being timed.
    """

    def __init__(self, etcd: Etcd, nodes: int) -> None:
        self._etcd = etcd
        self._leases = {name: etcd.get(LEASES + name) for name in map(node_name, range(nodes))}
        self.rate = nodes / HEARTBEAT_SECONDS
        self.silent: Collection[str] = ()
        self.sent = 0
        self.longest_gap_seconds = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            renewing = thread.submit(self._run, stop)
            try:
                yield
            finally:
                stop.set()
            renewing.result()

    def _run(self, stop: threading.Event) -> None:
        names, started, turns = itertools.cycle(self._leases), time.monotonic(), 0
        renewed_at = dict.fromkeys(self._leases, started)
        while not stop.wait(_BATCH_SECONDS):
            due = min(int((time.monotonic() - started) * self.rate) - turns, len(self._leases))
            turns += due
            if batch := [name for name in itertools.islice(names, due) if name not in self.silent]:
                self._etcd.put((LEASES + name, self._leases[name]) for name in batch)
                now = time.monotonic()
                self.sent += len(batch)
                self.longest_gap_seconds = max(self.longest_gap_seconds, *(now - renewed_at[name] for name in batch))
                renewed_at |= dict.fromkeys(batch, now)

"""What a row uses to set up objects and observe the result. The two sides differ only in how they are started.

Times come from the API server's audit log and count from just before the cause was sent, so "never early" is exact.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kubesandbox import objects
from kubesandbox.api import Json
from kubesandbox.audit import ADMIN_USER, KUBELET_USER, Request
from kubesandbox.cluster import BUILTIN_EVICTOR, BUILTIN_TAINTER, Cluster
from kubesandbox.processes import Service
from kubesandbox.proxy import Proxy
from kubesandbox.waiting import wait_for

TAINT = "example.com/broken"
SLACK_SECONDS = 5
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Side:
    """Which of the two controllers are ours. The others are the built-ins."""

    our_tainter: bool
    our_evictor: bool


OURS = Side(our_tainter=True, our_evictor=True)
BUILTIN = Side(our_tainter=False, our_evictor=False)


@dataclass(frozen=True)
class Observation:
    """What happened, and whether it keeps the row's rule."""

    text: str
    holds: bool

    def about(self, subject: str) -> "Observation":
        return Observation(f"{subject}: {self.text}", self.holds)

    def __and__(self, other: "Observation") -> "Observation":
        return Observation(f"{self.text}; {other.text}", self.holds and other.holds)


def timed(what: str, at: float | None, *, due: float, slack: float = SLACK_SECONDS) -> Observation:
    if at is None:
        return Observation(f"not {what}", holds=False)
    return Observation(f"{what} at {at:.1f} s", due <= at < due + slack)


def listed(things: Sequence[str] | set[str]) -> str:
    return ", ".join(sorted(each.removeprefix("node.kubernetes.io/") for each in things)) or "none"


class Scenario:
    """One row's or group's cluster and clock. By default, methods act on the node and the pod called `name`."""

    def __init__(self, cluster: Cluster, side: Side, name: str) -> None:
        self.cluster = cluster
        self.side = side
        self.name = name
        self.pods: dict[str, Json] = {}
        self._origin = time.time()

    def start_evictor(self, *flags: str, ours_only: Sequence[str] = (), **who: Any) -> Service:
        if self.side.our_evictor:
            return self.cluster.start("taint-manager", "--leader-elect=false", *flags, *ours_only, **who).wait_ready()
        return self.cluster.start_controller_manager(BUILTIN_EVICTOR, *flags, **who).wait_ready()

    def start_tainter(self, *flags: str, proxy: Proxy | None = None) -> Service:
        if self.side.our_tainter:
            return self.cluster.start("node-lifecycle", "--leader-elect=false", *flags, proxy=proxy).wait_ready()
        return self.cluster.start_controller_manager(BUILTIN_TAINTER, *flags, proxy=proxy).wait_ready()

    def start_both(self, *tainter_flags: str, our_evictor_flags: Sequence[str] = ()) -> tuple[Service, Service]:
        """The tainter and the evictor. The built-ins are one process, as in a real cluster."""
        if self.side == BUILTIN:
            both = self.cluster.start_controller_manager([*BUILTIN_TAINTER, *BUILTIN_EVICTOR], *tainter_flags)
            return both.wait_ready(), both
        return self.start_tainter(*tainter_flags), self.start_evictor(ours_only=our_evictor_flags)

    def await_evictor(self) -> None:
        """Wait for a real eviction, since a controller answers its probes before it can evict."""
        self.cluster.add_node("canary", taints=[objects.taint(TAINT)])
        pod = self.cluster.add_pod("canary", "canary", grace_seconds=0)
        wait_for(lambda: self.cluster.is_evicted(pod), "a first eviction", timeout=60, interval=POLL_SECONDS)
        self.cluster.api.delete("nodes", "canary")

    def await_tainter(self) -> None:
        self.cluster.add_node("canary")
        self.await_untainted("canary")
        self.cluster.api.delete("nodes", "canary")

    def await_untainted(self, node: str) -> None:
        """Wait until a new node loses the taint that admission gave it."""
        wait_for(
            lambda: not self.cluster.node(node)["spec"].get("taints"),
            "a new node to be untainted",
            timeout=60,
            interval=POLL_SECONDS,
        )

    def add_pod(self, *tolerations: Json, name: str = "", node: str = "", **details: Any) -> Json:
        """A running pod, and its node if there is none yet."""
        name = name or self.name
        node = node or name
        if not self.cluster.api.find("nodes", node):
            self.cluster.add_node(node)
        self.pods[name] = self.cluster.add_pod(name, node, tolerations=tolerations, **details)
        return self.pods[name]

    def bind(self, pod: Json) -> None:
        name = objects.name_of(pod)
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": self.name}}
        self.cluster.api.request("POST", f"/api/v1/namespaces/default/pods/{name}/binding", binding)

    def start_clock(self, origin: float | None = None) -> None:
        self._origin = time.time() if origin is None else origin

    def shift_clock(self, seconds: float) -> None:
        """Move the clock's zero `seconds` later."""
        self._origin += seconds

    def count_from_taint(self, node: str) -> None:
        """Make the API server's receipt of the node's first NoExecute taint the new zero, whoever sent it."""

        def find() -> list[float]:
            writes = self.cluster.audit(name=node, resource="nodes")
            return [e.received_at for e in writes if e.succeeded and e.response and objects.taint_keys(e.response)]

        self._origin = min(wait_for(find, f"{node} to be tainted", interval=POLL_SECONDS))

    def begin(self) -> None:
        """Start the clock a second from now, so that the pods' whole-second timestamps all lie before zero."""
        time.sleep(1)
        self.start_clock()

    def taint(self, key: str = TAINT, value: str = "", **details: Any) -> None:
        self.cluster.taint(self.name, key, value, **details)

    def now(self) -> float:
        return time.time() - self._origin

    def at(self, seconds: float) -> None:
        time.sleep(max(0, seconds - self.now()))

    def when(self, request: Request) -> float:
        return request.received_at - self._origin

    def eventually(self, condition: Callable[[], object], *, until: float) -> bool:
        with suppress(TimeoutError):
            return bool(wait_for(condition, timeout=until - self.now(), interval=POLL_SECONDS))
        return False

    def controller_writes(self, resource: str, **fields: object) -> list[Request]:
        return [
            each
            for each in self.cluster.audit(**fields, resource=resource)
            if each.is_write and each.succeeded and each.user not in (ADMIN_USER, KUBELET_USER)
        ]

    def writes_to_pod(self, name: str = "") -> list[Request]:
        pod = self.pods[name or self.name]
        writes = self.controller_writes("pods", name=objects.name_of(pod))
        return [each for each in writes if each.response and objects.uid_of(each.response) == objects.uid_of(pod)]

    def deletion(self, name: str = "", *, until: float) -> Request | None:
        """The first delete of this very pod by a controller, waited for until that time."""

        def find() -> Request | None:
            return next((each for each in self.writes_to_pod(name) if each.verb == "delete"), None)

        self.eventually(find, until=until)
        return find()

    def evicted(self, name: str = "", *, due: float, slack: float = SLACK_SECONDS, patience: float = 0) -> Observation:
        """Expect an eviction within `slack` of `due`. Watch `patience` longer, to report how late a late one is."""
        deletion = self.deletion(name, until=due + slack + patience)
        if deletion is None:
            return Observation(f"still there at {self.now():.0f} s", holds=False)
        return timed("evicted", self.when(deletion), due=due, slack=slack)

    def stays(self, name: str = "", *, until: float) -> Observation:
        if deletion := self.deletion(name, until=until):
            return Observation(f"evicted at {self.when(deletion):.1f} s", holds=False)
        if any(objects.condition_of(each.response or {}, "DisruptionTarget") for each in self.writes_to_pod(name)):
            return Observation("stays, but was marked", holds=False)
        return Observation("stays", holds=True)

    def node_versions(self, node: str = "") -> list[tuple[float, Json]]:
        """The node after each write by a controller since the clock started."""
        writes = self.controller_writes("nodes", name=node or self.name)
        return sorted(
            ((self.when(each), each.response) for each in writes if each.response and self.when(each) >= 0),
            key=lambda version: version[0],
        )

    def first_time(self, test: Callable[[Json], object], node: str = "", *, until: float) -> float | None:
        """When a controller's write first left the node passing this test, waited for until that time."""

        def find() -> float | None:
            return next((at for at, version in self.node_versions(node) if test(version)), None)

        self.eventually(lambda: find() is not None, until=until)
        return find()

    def event(self, reason: str, message: str, *, kind: str = "Pod", until: float) -> Observation:
        def find() -> list[Json]:
            wanted, events = (kind, reason, message), self.cluster.events(self.name)
            return [e for e in events if (e["involvedObject"]["kind"], e["reason"], e["message"]) == wanted]

        if not self.eventually(find, until=until):
            return Observation(f"no such {reason} event", holds=False)
        return Observation(f"{find()[0]['type']} {reason} on the {kind}", holds=True)

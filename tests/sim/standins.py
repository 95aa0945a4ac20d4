"""Stand-ins for what surrounds the controllers: kubelets and hooks."""

import asyncio
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hooks import Answer, HookError, Review, approve
from kubesandbox import objects
from tests.sim.loop import PROCESS


@dataclass
class _Kubelet:
    uses_lease: bool
    is_alive: bool = True
    skew: float = 0.0
    statuses: dict = field(default_factory=objects.HEALTHY.copy)
    heard_at: float = 0.0
    timer: Any = None


class Kubelets:
    """At each heartbeat a live kubelet renews its Lease, corrects its node, readies pods and finishes deletions."""

    def __init__(self, sim):
        self._sim = sim
        self._kubelets = {}
        self.heartbeat_seconds = 10.0
        self.are_cut_off = False
        """While it is set, heartbeats are lost."""

    def add(self, name, *, uses_lease=True, **node):
        """Creates the node too, unless it exists. Without a Lease, every heartbeat posts the status."""
        if self._sim.node(name) is None:
            self._sim.add_node(name, **node)
        self._kubelets[name] = _Kubelet(uses_lease)
        self._beat(name)

    def is_alive(self, name):
        return self._kubelets[name].is_alive

    def heard_at(self, name):
        return self._kubelets[name].heard_at

    def fail(self, name):
        self._kubelets[name].is_alive = False

    def recover(self, name):
        self._kubelets[name].is_alive = True
        self._beat(name)

    def report(self, name, **statuses):
        self._kubelets[name].statuses |= statuses
        self._beat(name)

    def step_clock(self, name, seconds):
        self._kubelets[name].skew += seconds

    def _beat(self, name):
        sim, kubelet = self._sim, self._kubelets[name]
        if kubelet.timer:
            kubelet.timer.cancel()
        if not kubelet.is_alive or (node := sim.node(name)) is None:
            return
        kubelet.timer = sim.network.later(self.heartbeat_seconds, self._beat, name)
        if self.are_cut_off:
            return
        kubelet.heard_at, wall = sim.now, sim.wall() + kubelet.skew
        if kubelet.uses_lease:
            sim.apply(objects.lease(name, wall))
        posted = {each["type"]: each["status"] for each in node["status"].get("conditions", ())}
        if not kubelet.uses_lease or not kubelet.statuses.items() <= posted.items():
            sim.patch("nodes", name, objects.kubelet_status_patch(node, kubelet.statuses, wall))
        for pod in sim.items("pods"):
            if pod["spec"].get("nodeName") != name:
                continue
            where = pod["metadata"]["name"], pod["metadata"]["namespace"]
            if objects.is_terminating(pod):
                sim.remove("pods", *where)
            elif kubelet.statuses["Ready"] == "True" and objects.status_of(pod, "Ready") != "True":
                status = {"phase": "Running", "conditions": [objects.condition("Ready", "True", wall)]}
                sim.patch("pods", where[0], {"status": status}, where[1])


class Slow(NamedTuple):
    seconds: float
    outcome: Any = approve()


HANG = Slow(math.inf)


@dataclass
class HookCall:
    at: float
    user: str
    url: str
    review: Review
    ended_at: float | None = None
    outcome: Answer | HookError | None = None
    """None until the hook answers. It stays None if the caller cancelled the review."""


class Hook:
    def __init__(self, loop):
        self._loop = loop
        self.answer = approve()
        self.by_url = {}
        self.calls = []
        self.connections = []

    def reviews(self, pod_name=None):
        return [call.review for call in self.calls if pod_name in (None, call.review.pod.name)]

    def connect(self, spec, credentials):
        self.connections.append(_Connection(self, spec, credentials))
        return self.connections[-1]

    async def serve(self, spec, review):
        call = HookCall(self._loop.now, PROCESS.get(), spec.url, review)
        self.calls.append(call)
        script = self.by_url.get(spec.url, self.answer)
        outcome = script(review) if callable(script) else script
        seconds, outcome = outcome if isinstance(outcome, Slow) else (0.001, outcome)
        if seconds >= spec.timeout:
            seconds, outcome = spec.timeout, HookError(f"no answer in {spec.timeout:g}s")
        await asyncio.sleep(seconds)
        call.ended_at, call.outcome = self._loop.now, outcome
        if isinstance(outcome, HookError):
            raise outcome
        return outcome


class _Connection:
    def __init__(self, hook, spec, credentials):
        self._hook = hook
        self.spec = spec
        self.credentials = credentials
        self.is_closed = False

    async def review(self, review):
        return await self._hook.serve(self.spec, review)

    async def aclose(self):
        self.is_closed = True

"""The leader's `World`, rebuilt for one moment from the API server, the leader's report and its stored clocks."""

import asyncio
import math
from collections.abc import Iterable, Mapping
from typing import Self

from prometheus_client import CollectorRegistry

from kubeloop.api import Api
from kubeloop.clock import timestamp
from kubeloop.errors import ApiError
from kubeloop.informer import Informer
from kubeloop.parsing import Parser
from kubeloop.runtime import Options
from kubeloop.wire import resource_path
from taintmanager import reviewers, shards
from taintmanager.brake import Brake, fast_node_limit
from taintmanager.cases import Case
from taintmanager.clocks import TaintId, adopt, advance
from taintmanager.commands.cli import NAME
from taintmanager.commands.leader import Manager
from taintmanager.decision import Reason, Settling, Step, Verdict
from taintmanager.history import find_interrupted
from taintmanager.lines import Lines
from taintmanager.metrics import Metrics
from taintmanager.objects import Node, Pod, parse_node, parse_pod
from taintmanager.policy.lost import find_lost, read_records
from taintmanager.policy.matching import Unknown, ranked
from taintmanager.review import Reviews
from taintmanager.world import World

FROM_CACHE = {"resourceVersion": "0"}
"""The server's cache has an index by node. Without a version, each list would scan every pod in etcd."""
_DRIFT_SECONDS = 0.1
"""A node's clock and the start of a settle period can be one instant, converted twice by a clock that is calibrated."""
_PASSING_HOLDS = (Reason.SETTLING, Reason.NODE_READY)


def node_informer(api: Api) -> Informer[Node]:
    return Informer(api, resource_path("nodes"), parse_node, lambda old, new: None)


class Scene:
    @classmethod
    async def read(cls, api: Api, manager: Manager, nodes: Mapping[str, Node], *, only: str | None = None) -> Self:
        """With the policies, and the clocks of every node or of `only` one."""
        scene = cls(api, manager, nodes)
        await scene.read_policies()
        await scene._read_clocks(node for node in nodes.values() if only in (None, node.name))
        return scene

    def __init__(self, api: Api, manager: Manager, nodes: Mapping[str, Node]) -> None:
        self.api = api
        self.manager = manager
        self.now = api.clock.now()
        self.notes = [manager.caveat] if manager.caveat else []
        """What the reader must know to trust the rest."""
        self._unstored: dict[str, set[TaintId]] = {}
        self._parse_pod = Parser(parse_pod, "pods")

        home = manager.summary.namespace or ""
        self.world = world = World(api, manager.settings, home)
        world.nodes.items = dict(nodes)
        world.not_ready_nodes = sum(not node.is_ready for node in nodes.values())
        world.settling = Settling()
        limit = fast_node_limit(len(nodes), world.settings.fast_eviction_fraction)
        self.brake = Brake(api.clock, limit=lambda: limit, rate=world.settings.pod_eviction_rate)
        if state := manager.live_state:
            covers = api.clock.latest(state.settling_covers) + _DRIFT_SECONDS
            world.settling = Settling(covers, api.clock.from_wall(state.settling_until))
            for node in state.fast_nodes:
                self.brake.note_eviction(node, self.now)

        self.reviewers = reviewers.Reviewers(api, home, reviewers.connect)
        lines = Lines(lambda gate: None, paced_rate=0)
        options = Options(NAME, event_source="", identity="", namespace=home, dry_run=True)
        self.reviews = Reviews(world, self.reviewers, lines, Metrics(CollectorRegistry()), options)

    async def read_policies(self) -> None:
        world = self.world
        policies, version = await world.policies.read()
        world.policies.installed = version is not None
        if world.namespace:
            gone = (record for record in await read_records(self.api, world.namespace) if record.name not in policies)
            lost = await find_lost(self.api, gone, (), is_served=world.policies.installed)
            world.policies.lost = {record.name: record.as_hold() for record in lost}
        world.ranked_policies = ranked((world.policies.lost | policies).values())
        if any(policy.namespace_selector for policy in world.ranked_policies):
            world.namespaces.items, _ = await world.namespaces.read()

    async def _read_clocks(self, nodes: Iterable[Node]) -> None:
        """Take over the stored clocks just as a new leader would."""
        fresh = {node.name: clocks for node in nodes if (clocks := advance(None, node, self.now, gap_seconds=0))}
        self.world.clocks = dict(fresh)
        if fresh and (home := self.manager.summary.namespace):
            stored = (await shards.read_stored(self.api, home)).clocks
            interrupted: Mapping[str, set[TaintId]] = {}
            try:
                interrupted = await find_interrupted(self.api, fresh, stored)
            except ApiError as error:
                self.notes.append(f"A taint that was just removed and added again may show its old clock: {error}")
            for name in fresh.keys() & stored.keys():
                self.world.clocks[name] = adopt(fresh[name], stored[name], interrupted.get(name, ()))
        for name, clocks in self.world.clocks.items():
            self._unstored[name] = {clock.id for clock in clocks.taints if clock.since == self.now}
        if (state := self.manager.live_state) and state.is_store_failing:
            self.notes.append("The leader cannot store its clocks, so deadlines may be missing; run `check`.")

    def is_stored(self, node: str, taint: TaintId) -> bool:
        return taint not in self._unstored.get(node, ())

    def knows_clocks(self, node: str) -> bool:
        return not self._unstored.get(node)

    async def pods_on(self, node: str) -> list[Pod]:
        query = {"fieldSelector": f"spec.nodeName={node}", **FROM_CACHE}
        pods = [pod async for raw in self.api.items(resource_path("pods"), query) if (pod := self._parse_pod(raw))]
        return sorted(pods, key=lambda pod: (pod.namespace, pod.name))

    async def cases_on(self, node: str) -> list[Case]:
        return await asyncio.gather(*map(self.assess, await self.pods_on(node)))

    async def assess(self, pod: Pod) -> Case:
        case = Case.found(pod, self.now)
        case.verdict, _ = case.assess(self.world, self.now)
        if case.verdict.unknown is Unknown.VOLUMES:
            if setback := await self.reviews.learn_volumes(case):
                case.outcome = setback.hold
            case.verdict, _ = case.assess(self.world, self.now)
        return case

    def forecast(self, case: Case) -> tuple[Verdict, float]:
        """The verdict once the pod's time is up and nothing else has changed, and when that is."""
        verdict, at = case.verdict, self.now
        while verdict.changes_at < math.inf and (
            verdict.step is Step.WAIT or (verdict.hold and verdict.hold.reason in _PASSING_HOLDS)
        ):
            at = verdict.changes_at
            verdict, _ = case.assess(self.world, at)
        return verdict, at

    def timestamp(self, moment: float) -> str:
        return timestamp(self.api.clock.to_wall(moment))

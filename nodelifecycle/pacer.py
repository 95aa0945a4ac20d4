"""Hands out turns for NoExecute taints, for one term. Every zone is counted afresh before each turn."""

import asyncio
import contextlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping

from kubeloop.clock import parse_timestamp
from kubeloop.logs import Log
from kubeloop.objects import HEALTH_TAINTS
from nodelifecycle import zones
from nodelifecycle.lanes import Lane
from nodelifecycle.nodes import FALSE, Node, zone_name
from nodelifecycle.taints import HEALTH, NO_EXECUTE, RULES, awaits_health_taint, has_taint, is_health_taint
from nodelifecycle.world import World
from nodelifecycle.zones import Brake, Count, Verdict, Zone

log = Log(__name__)

_SHORTEST_PAUSE_SECONDS = 0.05
"""Between two surveys, each of which reads every node."""

LaneKey = tuple[str, str]
"""A zone, and HEALTH or RULES."""
Survey = Iterator[tuple[LaneKey, Verdict, dict[str, float], Mapping[str, int]]]
"""For each lane: its verdict, the nodes that wait with when each is due, and its `waiting_for`."""


class Pacer:
    def __init__(self, world: World, reconcile: Callable[[str], None]) -> None:
        self._world = world
        self._reconcile = reconcile
        self._wake = asyncio.Event()
        self._turns: dict[str, dict[str, Lane]] = {}
        self.lanes: dict[LaneKey, Lane] = {}
        self.all_zones_down = False
        self.late: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SHORTEST_PAUSE_SECONDS)
            routine = self._world.clock.now() + self._world.settings.node_monitor_period
            moment = min([routine, *(lane.next_turn_at() + 0.001 for lane in self.lanes.values())])
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(moment):
                    await self._wake.wait()
            self.survey()

    def note_node(self, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or _standing(old) != _standing(new):
            self._wake.set()

    def brake_on(self, node: Node) -> Brake:
        lane = self.lanes.get((node.zone, HEALTH))
        return lane.verdict.brake if lane else Brake.NONE

    def turns_of(self, name: str) -> set[str]:
        """A turn lapses when a brake comes on, or when the node moves to another zone."""
        node = self._world.fleet.nodes.get(name)
        return {
            subject
            for subject, lane in self._turns.get(name, {}).items()
            if node and lane.turn == name and self.lanes.get((node.zone, subject)) is lane
        }

    def take_turns(self, name: str) -> Mapping[str, Lane]:
        """Those to pass to `end_turns` after an attempt. One that starts during the attempt belongs to the next."""
        return dict(self._turns.get(name, {}))

    def end_turns(self, name: str, turns: Mapping[str, Lane], used: set[str]) -> None:
        for subject, lane in turns.items():
            lane.end_turn(name, self._world.clock.now(), used=subject in used)
            self._turns[name].pop(subject)
            self._wake.set()
        if turns and not self._turns[name]:
            del self._turns[name]

    def survey(self) -> None:
        self._wake.clear()
        world, now = self._world, self._world.clock.now()
        self.late = set() if world.settings.rules_only else world.heartbeats.late(now)
        census = zones.census(world.fleet.nodes.values(), self.late)
        current = set()
        surveyed = *self._survey_health(census, now), *self._survey_rules(census, now)
        for key, verdict, candidates, waiting_for in surveyed:
            current.add(key)
            lane = self._judge(key, verdict, waiting_for, now)
            lane.line_up(candidates)
            if name := lane.start_turn(now):
                self._turns.setdefault(name, {})[key[1]] = lane
                self._reconcile(name)
            world.metrics.show_lane(*key, lane)
        for key in self.lanes.keys() - current:
            self._retire(key, now)

    def _survey_health(self, census: Mapping[str, Zone], now: float) -> Survey:
        world = self._world
        if world.settings.rules_only:
            return
        self._set_all_zones_down(zones.are_all_down(Count(z.counted, z.not_ready) for z in census.values()), now)
        untainted: defaultdict[str, list[Node]] = defaultdict(list)
        for node in filter(awaits_health_taint, world.fleet.nodes.values()):
            untainted[node.zone].append(node)
        for zone, verdict in zones.health_verdicts(census, world.settings).items():
            waiting = lane.waiting if (lane := self.lanes.get((zone, HEALTH))) else {}
            candidates = {node.name: waiting[node.name] for node in untainted[zone] if node.name in waiting}
            newcomers = [node for node in untainted[zone] if node.name not in waiting]
            for node in sorted(newcomers, key=lambda node: (node.ready_since, node.name)):
                # Ready=False comes without warning, so the others of a mass failure get one period to say it too.
                candidates[node.name] = now + (world.settings.node_monitor_period if node.ready == FALSE else 0)
                log.info(
                    "queued node for a NoExecute taint", node=node.name, zone=zone_name(zone) or None, ready=node.ready
                )
            yield (zone, HEALTH), verdict, candidates, {HEALTH: len(candidates)}

    def _survey_rules(self, census: Mapping[str, Zone], now: float) -> Survey:
        """All rules share one count and one queue in each zone, so more rules do not taint more nodes, or sooner."""
        world = self._world
        matching: defaultdict[str, list[Node]] = defaultdict(list)
        queued: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        waiting_for: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for name in world.matches:
            node = world.fleet.nodes[name]
            due = {taint: at for taint, at in world.matches.due(name).items() if taint.effect == NO_EXECUTE}
            missing = {taint: at for taint, at in due.items() if not has_taint(node, taint)}
            if taints := {*due, *(each for each in world.matches.clearing(name, now) if each.effect == NO_EXECUTE)}:
                matching[node.zone].append(node)
                waiting_for[node.zone].update({taint.key: int(taint in missing) for taint in taints})
            if missing:
                queued[node.zone].append((min(missing.values()), name))
        for zone, nodes in matching.items():
            verdict = zones.rule_verdict(census[zone], nodes, world.settings)
            yield (zone, RULES), verdict, {name: at for at, name in sorted(queued[zone])}, waiting_for[zone]

    def _set_all_zones_down(self, down: bool, now: float) -> None:
        if down == self.all_zones_down:
            return
        self.all_zones_down = down
        self._world.metrics.all_zones_down.set(down)
        if down:
            log.warning("every zone is down, so no node keeps a NoExecute health taint")
            for node in self._world.fleet.nodes.values():
                if any(map(is_health_taint, node.taints)):
                    self._reconcile(node.name)
        else:
            log.info("a node is ready again, so tainting resumes")
            self._world.heartbeats.forgive_all(now)

    def _judge(self, key: LaneKey, verdict: Verdict, waiting_for: Mapping[str, int], now: float) -> Lane:
        if (lane := self.lanes.get(key)) is None:
            lane = self.lanes[key] = Lane(verdict, last_turn_at=self._last_tainted_at(key, now))
            changed = verdict.brake is not Brake.NONE or verdict.state is not zones.State.NORMAL
        else:
            changed = (verdict.state, verdict.brake) != (lane.verdict.state, lane.verdict.brake)
            lane.judge(verdict, now)
        lane.waiting_for = {**dict.fromkeys(lane.waiting_for, 0), **waiting_for}
        if changed:
            (log.warning if verdict.brake else log.info)(
                "zone state changed",
                zone=zone_name(key[0]) or None,
                rule_taint=lane.taints if key[1] == RULES else None,
                state=verdict.state,
                nodes=verdict.tally.size,
                unhealthy=verdict.tally.unhealthy,
                rate=verdict.rate,
                brake=verdict.brake or None,
            )
        return lane

    def _last_tainted_at(self, key: LaneKey, now: float) -> float:
        """From the taints themselves, so that no restart or failover earns a zone an extra turn."""
        zone, subject = key
        keys = HEALTH_TAINTS if subject == HEALTH else {rule.taint.key for rule in self._world.settings.rules}
        stamps = [
            taint.time_added
            for node in self._world.fleet.nodes.values()
            if node.taints and node.zone == zone
            for taint in node.taints
            if taint.time_added and taint.effect == NO_EXECUTE and taint.key in keys
        ]
        if not stamps:
            return -math.inf
        with contextlib.suppress(ValueError):
            return min(now, self._world.clock.from_wall(parse_timestamp(max(stamps)) + 1))
        return now

    def _retire(self, key: LaneKey, now: float) -> None:
        """A lane with no nodes stays until its pause is over, so that coming and going earns no extra turn."""
        lane = self.lanes[key]
        lane.judge(Verdict(Count(), zones.State.NORMAL, self._world.settings.node_eviction_rate), now)
        lane.line_up({})
        lane.waiting_for = dict.fromkeys(lane.waiting_for, 0)
        self._world.metrics.show_lane(*key, lane)
        if lane.is_idle(now):
            del self.lanes[key]
            self._world.metrics.drop_lane(key[0], lane)


def _standing(node: Node) -> object:
    """All of a node that a survey depends on, without the timestamps that change with each heartbeat."""
    return node.zone, node.excluded, node.taints, [(c.type, c.status) for c in node.conditions]

"""One term of leadership. What it knows beyond the caches comes from the pods' conditions and the stored clocks."""

import asyncio
import contextlib
from collections import Counter

import msgspec

from kubeloop.runtime import Runtime
from taintmanager import shards
from taintmanager.brake import Brake, fast_node_limit
from taintmanager.decision import Step
from taintmanager.journal import Journal
from taintmanager.metrics import Metrics, Tally
from taintmanager.objects import Pod
from taintmanager.policy.matching import Policy
from taintmanager.policy.standing import Standing
from taintmanager.policy.store import PolicyStore
from taintmanager.report import LeaderState, hook_report
from taintmanager.reviewers import Reviewers, Unusable
from taintmanager.rivals import Rivals
from taintmanager.scheduler import Scheduler
from taintmanager.store import ClockStore
from taintmanager.world import World

_RESTORE_SECONDS = 2.0
_TALLY_SECONDS = 1.0
_CREDENTIALS_SECONDS = 10.0
_MOST_NAMED = 100


class Term:
    def __init__(self, runtime: Runtime, world: World, reviewers: Reviewers, metrics: Metrics) -> None:
        self._clock = runtime.clock
        self._dry_run = runtime.options.dry_run
        self._world = world
        self._reviewers = reviewers
        self._metrics = metrics
        settings = world.settings
        self._brake = Brake(
            runtime.clock,
            limit=lambda: fast_node_limit(len(world.nodes.items), settings.fast_eviction_fraction),
            rate=settings.pod_eviction_rate,
        )
        self._journal = Journal(runtime, world, metrics)
        self._scheduler = Scheduler(world, reviewers, self._brake, self._journal, metrics, runtime.options)
        self._rivals = Rivals(runtime, world, self._scheduler, self._journal, metrics)
        self._store = ClockStore(world, self._brake, metrics, runtime.options.namespace)
        self._brake.on_change = self._store.node_changed
        self._policy_store = PolicyStore(runtime.api, world.policies, metrics, runtime.options.namespace)
        self._restored = asyncio.Event()
        self._policies_changed = asyncio.Event()

    async def run(self) -> None:
        world = self._world
        world.listener = self
        try:
            async with asyncio.TaskGroup() as tasks:
                for work in (self._keep_clocks, self._keep_hooks, self._keep_house, self._rivals.run):
                    tasks.create_task(work())
                for node in world.pods.nodes:
                    for pod in world.pods.on(node).values():
                        self._scheduler.put(pod)
                await self._policy_store.restore(dry_run=self._dry_run)
                if not self._dry_run:
                    tasks.create_task(self._policy_store.keep())
                # On fresh clocks a held pod would not seem due, and would lose its condition for a moment.
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RESTORE_SECONDS):
                        await self._restored.wait()
                await self._scheduler.run()
        finally:
            world.listener = None
            self._metrics.tally = Tally()

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is not None:
            if new.is_terminating:
                self._rivals.saw_deleted(new)
            self._scheduler.put(new)
        elif old is not None:
            self._scheduler.remove(old.uid)

    def node_changed(self, name: str) -> None:
        self._store.node_changed(name)
        self._scheduler.look_at(self._scheduler.cases[uid] for uid in self._world.pods.on(name))

    def node_forgotten(self, name: str, pods: list[Pod]) -> None:
        self._store.node_changed(name)
        for pod in pods:
            self._scheduler.remove(pod.uid)

    def rules_changed(self, namespace: str | None) -> None:
        cases = self._scheduler.cases.values()
        self._scheduler.look_at(case for case in cases if namespace in (None, case.pod.namespace))
        if namespace is None:
            self._policies_changed.set()
            self._policy_store.policies_changed()

    def marked_pod_deleted(self, raw: msgspec.Raw) -> None:
        self._rivals.saw_event(raw)

    def standings(self) -> dict[str, Standing]:
        """By UID, of the policies whose status can be written."""
        policies = self._world.policies.items.values()
        return {policy.uid: self._standing(policy) for policy in policies if not policy.is_pruned}

    def state(self) -> LeaderState:
        world, settings, rivals = self._world, self._world.settings, self._rivals
        hook = None
        if settings.hook:
            reviewer = self._reviewers[settings.hook]
            is_healthy = False if reviewer.problem else reviewer.is_healthy
            hook = hook_report(settings.hook, is_healthy, reviewer.problem or reviewer.error)
        return LeaderState(
            hook=hook,
            settle_period=settings.settle_period,
            pod_selector=settings.pod_selector,
            fast_eviction_fraction=settings.fast_eviction_fraction,
            pod_eviction_rate=settings.pod_eviction_rate,
            settling_covers=shards.to_stored(min(world.settling), self._clock),
            settling_until=round(self._clock.to_wall(world.settling.until), 2),
            fast_nodes=tuple(sorted(self._brake.fast)),
            fast_node_limit=self._brake.limit(),
            paced_pods=self._metrics.tally.paced,
            lingering_nodes=tuple(sorted(self._journal.lingering)[:_MOST_NAMED]),
            policies={policy.name: self._standing(policy) for policy in world.ranked_policies},
            is_store_failing=self._store.is_failing,
            rival_deletions=rivals.deletions,
            last_rival_pod=rivals.last_pod,
            last_rival_at=rivals.last_at,
            lost_policies=tuple(sorted(world.policies.lost)[:_MOST_NAMED]),
            is_policy_store_failing=self._policy_store.is_failing,
        )

    def _standing(self, policy: Policy) -> Standing:
        spec = (policy.hook or self._world.settings.hook) if policy.action == "Review" else None
        reviewer = self._reviewers[spec] if spec else None
        return Standing(
            generation=policy.generation,
            problem=policy.problem or (reviewer.problem if reviewer else ""),
            has_hook=reviewer is not None,
            hook_healthy=reviewer.is_healthy if reviewer else None,
            hook_error=reviewer.error if reviewer else "",
            held=self._metrics.tally.held_by_policy.get(policy.uid, 0),
            evicted=self._journal.evicted_by_policy[policy.uid],
        )

    async def _keep_clocks(self) -> None:
        await self._store.restore()
        self._restored.set()
        if not self._dry_run:
            await self._store.keep()

    async def _keep_hooks(self) -> None:
        """Try each policy's credentials before any pod needs them, so that a fault shows in its status."""
        while True:
            self._policies_changed.clear()
            policies = [policy for policy in self._world.ranked_policies if policy.action == "Review"]
            await self._reviewers.keep_only({self._world.settings.hook, *(policy.hook for policy in policies)})
            for policy in policies:
                if policy.hook:
                    self._metrics.expect_hook(policy)
                    with contextlib.suppress(Unusable):
                        await self._reviewers[policy.hook].hook()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CREDENTIALS_SECONDS):
                    await self._policies_changed.wait()

    async def _keep_house(self) -> None:
        index = self._world.node_index
        while True:
            await asyncio.sleep(_TALLY_SECONDS)
            self._brake.expire()
            self._offer_fast_places()
            if index is not (index := self._world.node_index):  # A volume is local while one node meets its affinity.
                cases = self._scheduler.cases.values()
                self._scheduler.look_at(c for c in cases if c.ties and any(tie.terms for tie in c.ties.values()))
            self._scheduler.lines.drop_idle()
            self._journal.check_nodes()
            self._rivals.check_survivors()
            self._metrics.tally = self._tally()

    def _offer_fast_places(self) -> None:
        """To as many paced nodes as there is room for, since looking at a whole lost zone takes seconds."""
        room, cases = self._brake.limit() - len(self._brake.fast), self._scheduler.cases
        nodes: set[str] = set()
        for uid in self._scheduler.lines.paced_uids():
            if len(nodes) >= room:
                break
            if case := cases.get(uid):
                nodes.add(case.pod.node)
        self._scheduler.look_at(cases[uid] for node in sorted(nodes) for uid in self._world.pods.on(node))

    def _tally(self) -> Tally:
        now, lines = self._clock.now(), self._scheduler.lines
        held: Counter[str] = Counter()
        held_by_policy: Counter[str] = Counter()
        counting_down, oldest = 0, now
        for case in self._scheduler.cases.values():
            verdict = case.verdict
            if verdict.step is Step.WAIT:
                counting_down += 1
            elif verdict.step is not Step.KEEP:
                oldest = min(oldest, verdict.deadline.at if verdict.deadline else now)
                if hold := case.held:
                    held[hold.reason] += 1
                    held_by_policy[verdict.policy.uid if verdict.policy else ""] += 1
        return Tally(
            held=held,
            held_by_policy=held_by_policy,
            counting_down=counting_down,
            paced=sum(len(queue.waiting) for queue in lines.paced.queues) + lines.paced.taken,
            overdue_seconds=now - oldest,
            tainted_nodes=len(self._world.clocks),
            lingering_taints=len(self._journal.lingering),
            unusable_policies=sum(bool(self._standing(each).problem) for each in self._world.policies.items.values()),
            lost_policies=len(self._world.policies.lost),
        )

"""The tasks that only the leader runs, and their wiring.

They are built afresh each time that this replica wins the election. What they know of earlier leaders comes from the
pods' conditions, the checkpoint and the stored policies.
"""

import asyncio
import dataclasses
import itertools

from kubeloop.pacing import wait_at_most
from kubeloop.runtime import Runtime
from taintmanager.cache import Cache, EventHandler
from taintmanager.checkpoint.checkpointer import Checkpointer
from taintmanager.checkpoint.configmaps import to_stored
from taintmanager.drains.follower import DrainFollower
from taintmanager.dryrun import DryRunComparison
from taintmanager.eviction.brake import Brake, fast_node_limit
from taintmanager.eviction.evictor import Evictor
from taintmanager.eviction.limits import Limits
from taintmanager.eviction.livecheck import LiveCheck
from taintmanager.notices.drains import DrainNotices
from taintmanager.notices.notifier import Notifier
from taintmanager.notices.taints import TaintNotices
from taintmanager.policy.matching import Policy, RankedPolicies
from taintmanager.policy.status import PolicyStatus
from taintmanager.policy.statuswriter import StatusWriter
from taintmanager.policy.store import PolicyStore
from taintmanager.reconciler import Queue, Reconciler
from taintmanager.replacement.replacer import Replacer
from taintmanager.replacement.unscheduled import UnscheduledPods
from taintmanager.review.clients import HookClients
from taintmanager.review.groups import Turns
from taintmanager.review.reviewer import Reviewer
from taintmanager.telemetry.builtin import BuiltinDetector
from taintmanager.telemetry.metrics import Metrics, Tally, count_pods
from taintmanager.telemetry.recorder import Recorder
from taintmanager.telemetry.report import LeaderState, hook_report
from taintmanager.tolerating import TolerationWriter

_RESTORE_SECONDS = 2.0
_RESYNC_SECONDS = 1.0
_PODS_FOR_EACH_RESYNC = 5000
"""More pods than this are counted less often, in proportion, so that a lost zone does not keep us busy with that."""
_CREDENTIALS_SECONDS = 10.0
_MOST_NAMED = 100


class LeaderTasks(EventHandler):
    def __init__(
        self,
        runtime: Runtime,
        cache: Cache,
        unscheduled: UnscheduledPods,
        clients: HookClients,
        metrics: Metrics,
        notifier: Notifier,
        drain_notices: DrainNotices,
    ) -> None:
        self._cache = cache
        self._clients = clients
        self._metrics = metrics
        self._notifier = notifier
        self._dry_run = dry_run = runtime.options.dry_run
        self._restored = asyncio.Event()
        self._policies_changed = asyncio.Event()
        self._statuses: dict[tuple[str, str, int, str], PolicyStatus] = {}
        settings, queue = cache.settings, Queue(cache.clock)

        self._recorder = recorder = Recorder(runtime, cache, metrics, TaintNotices(notifier), drain_notices)
        self._limits = Limits(queue.add, paced_rate=settings.pod_eviction_rate)
        self._brake = Brake(
            cache.clock,
            limit=lambda: fast_node_limit(len(cache.nodes), settings.fast_eviction_fraction),
            rate=settings.pod_eviction_rate,
        )
        turns = Turns(queue.add)
        reviewer = Reviewer(cache.api, clients, dry_run=dry_run, turns=turns, groups=cache.groups)
        live_check = LiveCheck(cache, reviewer.live_nodes.reads)
        evictor = Evictor(
            cache,
            live_check,
            self._limits,
            turns,
            self._brake,
            runtime.options,
            on_paced=recorder.paced,
            on_marked=recorder.marked,
        )
        self._reconciler = Reconciler(cache, queue, reviewer, evictor, recorder, dry_run=dry_run)
        self._tolerations = TolerationWriter(cache, self._reconciler.is_evicting)
        if not dry_run:
            self._reconciler.on_outcome = self._tolerations.record
        # Its own Reviewer, since its counts take no turn and must not renew those of an eviction.
        counting = Reviewer(cache.api, clients, dry_run=dry_run)
        self._replacer = Replacer(cache, unscheduled, counting, live_check, recorder, notifier, dry_run=dry_run)

        self._checkpointer = Checkpointer(cache, self._brake, metrics.store_failures)
        self._brake.on_change = self._checkpointer.brake_changed
        self._drains = DrainFollower(cache, recorder, self._checkpointer.node_changed)
        self._policy_store = PolicyStore(
            cache.api, cache.policy_informer, metrics.policy_store_failures, cache.namespace
        )
        self._status_writer = StatusWriter(cache.api, cache.policy_informer.items, self._status_of)
        self._comparison = comparison = DryRunComparison(cache, reviewer, metrics, self._reconciler.seen_at)
        recorder.on_would_evict = comparison.would_evict
        self._builtin = BuiltinDetector(runtime, cache, metrics, comparison.builtin_deleted if dry_run else None)

    async def run(self) -> None:
        cache = self._cache
        try:
            with cache.subscribed(self._builtin, self._checkpointer, self._reconciler, self._drains, self):
                async with asyncio.TaskGroup() as tasks:
                    for work in (self._keep_checkpoint, self._check_credentials, self._resync, self._tolerations.run):
                        tasks.create_task(work())
                    if not self._dry_run:
                        tasks.create_task(self._status_writer.run())
                    for node in cache.pods.nodes:
                        for pod in cache.pods.on(node).values():
                            self._reconciler.pod_changed(None, pod)
                            self._drains.pod_changed(None, pod)
                    await self._policy_store.restore(dry_run=self._dry_run)
                    tasks.create_task(self._comparison.run() if self._dry_run else self._policy_store.keep())
                    # Until the stored clocks are read a held pod may not seem due, and would lose its condition.
                    await wait_at_most(_RESTORE_SECONDS, self._restored)
                    tasks.create_task(self._replacer.run())
                    if not self._dry_run:
                        tasks.create_task(self._drains.run())
                    await self._reconciler.run()
        finally:
            self._metrics.tally = Tally()

    def policies_changed(self, changed: RankedPolicies) -> None:
        self._policies_changed.set()
        self._policy_store.policies_changed()

    def report(self) -> LeaderState:
        cache, settings, builtin = self._cache, self._cache.settings, self._builtin
        hook = None
        if settings.hook:
            client = self._clients[settings.hook]
            is_healthy = False if client.problem else client.is_healthy
            hook = hook_report(settings.hook, is_healthy, client.problem or client.error)
        return LeaderState(
            hook=hook,
            settle_period=settings.settle_period,
            pod_selector=settings.pod_selector,
            fast_eviction_fraction=settings.fast_eviction_fraction,
            pod_eviction_rate=settings.pod_eviction_rate,
            # `covers` is infinite while the node watch reconnects, and JSON has no infinity.
            settling_covers=to_stored(min(cache.settling.covers, cache.settling.until), cache.clock),
            settling_until=round(cache.clock.to_wall(cache.settling.until), 2),
            fast_nodes=tuple(sorted(self._brake.fast)),
            fast_node_limit=self._brake.limit(),
            paced_pods=self._metrics.tally.paced,
            lingering_nodes=tuple(sorted(self._recorder.lingering)[:_MOST_NAMED]),
            policies={policy.name: self._status_of(policy) for policy in cache.policies},
            is_store_failing=self._checkpointer.failures.is_failing,
            rival_deletions=builtin.deletions,
            last_rival_pod=builtin.last_pod,
            last_rival_at=builtin.last_at,
            lost_policies=tuple(sorted(cache.policy_informer.lost)[:_MOST_NAMED]),
            is_policy_store_failing=self._policy_store.failures.is_failing,
            pinned_pods=tuple(itertools.islice(self._replacer.pinned.values(), _MOST_NAMED)),
            serves_webhook=settings.webhook is not None,
        )

    def _status_of(self, policy: Policy) -> PolicyStatus:
        """It is worked out at most once a second, since three tasks each ask that often for every policy."""
        if (key := (policy.name, policy.uid, policy.generation, policy.problem)) not in self._statuses:
            self._statuses[key] = self._current_status(policy)
        return self._statuses[key]

    def _current_status(self, policy: Policy) -> PolicyStatus:
        spec = (policy.hook or self._cache.settings.hook) if policy.asks_hook else None
        client = self._clients[spec] if spec else None
        receiver = self._notifier.receiver_of(policy)
        return PolicyStatus(
            generation=policy.generation,
            problem=policy.problem or (client.problem if client else ""),
            has_hook=client is not None,
            hook_healthy=client.is_healthy if client else None,
            hook_error=client.error if client else "",
            held=self._metrics.tally.held_by_policy.get(policy.uid, 0),
            evicted=self._recorder.evicted_by_policy[policy.uid],
            notifies=receiver is not None,
            notify_healthy=receiver.is_healthy if receiver else None,
            notify_error=receiver.error if receiver else "",
        )

    async def _keep_checkpoint(self) -> None:
        await self._checkpointer.restore()
        self._restored.set()
        if not self._dry_run:
            await self._checkpointer.keep()

    async def _check_credentials(self) -> None:
        """Load each policy's hook credentials before any pod needs them, so that a fault shows in its status."""
        while True:
            self._policies_changed.clear()
            await self._clients.keep_only(self._cache.hooks())
            for policy in self._cache.policies:
                if policy.hook and policy.asks_hook:
                    self._metrics.expect_hook(policy)
                    await self._clients[policy.hook].check()
            await self._notifier.refresh()
            await wait_at_most(_CREDENTIALS_SECONDS, self._policies_changed)

    async def _resync(self) -> None:
        cache, policies = self._cache, self._cache.policy_informer
        resyncs = 0
        while True:
            await asyncio.sleep(_RESYNC_SECONDS)
            self._reconciler.resync()
            self._recorder.check_nodes()
            self._comparison.check_survivors()
            resyncs += 1
            if resyncs * _PODS_FOR_EACH_RESYNC >= self._reconciler.pod_count:
                self._metrics.tally = count_pods(self._reconciler.outcomes(), cache.dead_nodes(), cache.clock.now())
                resyncs = 0
            self._statuses.clear()
            self._metrics.tally = dataclasses.replace(
                self._metrics.tally,
                pinned=len(self._replacer.pinned),
                paced=self._limits.count_paced(),
                tainted_nodes=len(cache.clocks),
                lingering_taints=len(self._recorder.lingering),
                unusable_policies=sum(bool(self._status_of(each).problem) for each in policies.items.values()),
                lost_policies=len(policies.lost),
            )
            self._status_writer.resync()

"""The informers. Every replica runs them, so a standby can take over at once.

The cache has all nodes, policies and overrides, but only the pods of "tracked" nodes: those that have a NoExecute
taint, or whose pods still have conditions of ours. It changes only through its own methods.
"""

import asyncio
import contextlib
import math
from collections.abc import Collection, Iterator

import msgspec

from kubeloop.api import Api
from kubeloop.errors import ApiError, Withheld
from kubeloop.informer import Informer
from kubeloop.nodepods import NodePods
from kubeloop.watch import Change
from kubeloop.wire import resource_path
from taintmanager.objects import LANDING_SECONDS, OUR_CONDITIONS, Namespace, Node, Pod
from taintmanager.overrides.cache import Overrides
from taintmanager.overrides.parsing import StoredOverride
from taintmanager.parsing import parse_namespace, parse_node, parse_pod
from taintmanager.policy.cache import Policies
from taintmanager.policy.matching import RankedPolicies, ranked
from taintmanager.review.groupcache import GroupCache
from taintmanager.rules import conditions
from taintmanager.rules.clocks import NodeClocks, StoredClocks, TaintId, adopt, advance
from taintmanager.rules.decision import Settling
from taintmanager.settings import Settings
from taintmanager.snapshot import Snapshot

_CATCH_UP_SECONDS = 2.0
"""A health taint that the node watch delivers this soon after reconnecting is taken to date from the outage."""
_UNTRACK_SECONDS = 2.0
_OURS = f'"type":"{OUR_CONDITIONS}Eviction'.encode()
"""All of our conditions that are removed in time."""
_RESERVED = f'"type":"{conditions.RESERVED}"'.encode()
_STARTED = f'"type":"{conditions.STARTED}"'.encode()
_MARK = conditions.MARK_REASON.encode()


class EventHandler:
    """Hears of each change, once the cache shows it. A subclass overrides the methods that it needs."""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        """A pod of a tracked node has appeared, changed or gone."""

    def node_changed(self, name: str) -> None:
        """The node's clocks have changed, as they do with its taints and readiness."""

    def node_untracked(self, name: str, pods: list[Pod]) -> None:
        """These pods still exist, but have left the cache."""

    def namespace_changed(self, name: str) -> None:
        """Its labels have changed."""

    def override_changed(self, pod_uid: str) -> None:
        """An override for this pod has come or gone."""

    def drained(self, raw: msgspec.Raw) -> None:
        """A pod on any node is terminating, and its bytes suggest that it has a drain's reservation."""

    def policies_changed(self, changed: RankedPolicies) -> None:
        """These are the old and the new versions."""

    def cluster_changed(self) -> None:
        """The settle period or all namespaces have changed, so any pod's verdict may have."""

    def builtin_eviction(self, raw: msgspec.Raw) -> None:
        """A pod on any node is terminating, and its bytes suggest that the built-in evictor deleted it."""


class Cache(Snapshot):
    def __init__(self, api: Api, settings: Settings, namespace: str) -> None:
        self._nodes = Informer(api, resource_path("nodes"), parse_node, self._node_changed)
        super().__init__(api.clock, settings, namespace, self._nodes.items)
        self._nodes.on_listed = self._nodes_listed
        self.node_watch = self._nodes.watch
        self.node_watch.on_connected = self._nodes_connected
        self.pods = NodePods(api, parse_pod, self._pod_changed)
        self.pods.on_event = self._pod_event
        self.groups = GroupCache(api, self.pods)
        self.policy_informer = Policies(api, settings.forgotten_definitions, self._policies_changed)
        self.namespace_informer = Informer(
            api, resource_path("namespaces"), parse_namespace, self._namespace_changed, guards_writes=False
        )
        self.namespaces = self.namespace_informer.items
        self.override_informer = Overrides(api, self._override_changed)
        self.overrides = self.override_informer.items
        api.connectivity.on_regained.append(self._connectivity_regained)

        self.api = api
        self._now = api.clock.now
        self.started_at = self._now()
        # Infinity stands for "not known yet". The first list of nodes starts the settle period, and fills in both.
        self.settling = Settling(covers=math.inf, until=math.inf)
        self._handlers: tuple[EventHandler, ...] = ()
        self.clock_calibrated = asyncio.Event()
        """Set once our clock is calibrated against the API server's."""
        self._needs_namespaces = asyncio.Event()
        self._to_track: dict[str, str] = {}
        """By UID, the node of each pod that has a condition of ours, in the present batch of watch events."""
        self._unanswered: dict[object, tuple[str, float]] = {}
        """Our writes to pods that may yet land: for each, the pod's node and until when."""

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for follow in (self._nodes.run, self.pods.run, self.policy_informer.run, self._untrack_clean_nodes):
                tasks.create_task(follow())
            tasks.create_task(self.override_informer.run())
            tasks.create_task(self.groups.run())
            await self._needs_namespaces.wait()
            await self.namespace_informer.run()

    async def wait_loaded(self) -> None:
        await self._nodes.loaded.wait()
        await self.policy_informer.loaded.wait()
        await self.override_informer.loaded.wait()
        await self.pods.wait_watching()

    @contextlib.contextmanager
    def subscribed(self, *handlers: EventHandler) -> Iterator[None]:
        """During this block the handlers hear of each change, in this order."""
        self._handlers = handlers
        try:
            yield
        finally:
            self._handlers = ()

    def track(self, node: str) -> None:
        self.pods.track(node)

    def adopt_clocks(self, node: str, stored: StoredClocks, interrupted: Collection[TaintId]) -> None:
        self._set_clocks(node, adopt(self.clocks[node], stored, interrupted))

    def add_response(self, raw: bytes) -> Pod:
        """Take in a pod that the API server returned for a write, without waiting for the watch to deliver it."""
        self.pods.offer(pod := parse_pod(raw))
        self.groups.offer(pod)
        return pod

    async def reread(self, pod: Pod) -> Pod | None:
        """Correct the cached pod by a read, in case the watch is stalled. None if it has gone or cannot be read."""
        with contextlib.suppress(ApiError):
            raw = await self.api.find(pod.path())
            if raw is not None and (current := parse_pod(raw)).uid == pod.uid:
                self.pods.offer(current)
                return current
            self.pods.discard(pod)
        return None

    @contextlib.contextmanager
    def expecting_write(self, pod: Pod) -> Iterator[None]:
        """Keep the pod's node tracked for as long as the write in this block can land, so that it can be undone."""
        write = object()
        self._unanswered[write] = pod.node, self._now() + LANDING_SECONDS
        try:
            yield
        except ApiError as error:
            if isinstance(error, Withheld) or 400 <= error.status < 500:  # It was never sent, or was refused.
                self._unanswered.pop(write, None)
            raise
        self._unanswered.pop(write, None)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new is not None and new.is_ready:
            self.ready_nodes.add(new.name)
        elif old is not None:
            self.ready_nodes.discard(old.name)
        if old is None or new is None or old.labels != new.labels:
            self._node_index = None
        if new is not None:
            gap_seconds = self._now() - self.node_watch.heard_at if self._nodes.relisting else None
            if new.taints and new.name not in self.clocks and not self.policy_informer.installed:
                self.policy_informer.watch.relist()  # Policies may have been installed, and can shorten a deadline.
            self._set_clocks(new.name, advance(self.clocks.get(new.name), new, self._now(), gap_seconds))
        elif old is not None:
            self._set_clocks(old.name, None)

    def _set_clocks(self, name: str, clocks: NodeClocks | None) -> None:
        if clocks == self.clocks.get(name):
            return
        if clocks is None:
            del self.clocks[name]
        else:
            self.clocks[name] = clocks
            self.track(name)
        for handler in self._handlers:
            handler.node_changed(name)

    def _nodes_listed(self) -> None:
        if self.settling.until == math.inf:
            self._settle(Settling(self._now(), self._now() + self.settings.settle_period))

    def _connectivity_regained(self) -> None:
        # Until the node watch is back we cannot know which nodes were tainted during the outage, so all are covered.
        if self._nodes.loaded.is_set():
            self._settle(Settling(math.inf, self._now() + self.settings.settle_period))

    def _nodes_connected(self) -> None:
        if self.settling.covers == math.inf:
            self._settle(self.settling._replace(covers=self._now() + _CATCH_UP_SECONDS))

    def _settle(self, settling: Settling) -> None:
        self.settling = settling
        self._cluster_changed()

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        for handler in self._handlers:
            handler.pod_changed(old, new)

    def _pod_event(self, change: Change) -> None:
        """Runs for every pod event in the cluster. It searches the bytes, since decoding each would cost too much."""
        self.groups.apply(change)
        body = change.line
        is_terminating = change.deleted or b'"deletionTimestamp"' in body
        if is_terminating and _MARK in body and _STARTED not in body:
            for handler in self._handlers:
                handler.builtin_eviction(change.raw)
        elif is_terminating and _RESERVED in body:
            for handler in self._handlers:
                handler.drained(change.raw)
        # A late write of ours, or a crash, may have left a condition that must be removed. But a drained pod's delete
        # is usually in the same batch of events as its reservation, and then its node need not be listed.
        if is_terminating:
            self._to_track.pop(change.header.metadata.uid, None)
        elif _OURS in body and (node := change.header.spec.node_name):
            if not self._to_track:
                asyncio.get_running_loop().call_soon(self._track_after_batch)
            self._to_track[change.header.metadata.uid] = node

    def _track_after_batch(self) -> None:
        for node in self._to_track.values():
            self.track(node)
        self._to_track.clear()

    def _policies_changed(self, changed: RankedPolicies) -> None:
        self.policies = ranked(self.policy_informer.in_force.values())
        if changed.select_namespaces:
            self._needs_namespaces.set()
        for handler in self._handlers:
            handler.policies_changed(changed)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if old == new or (namespace := new or old) is None:
            return
        if self.namespace_informer.relisting:
            self._cluster_changed()
        else:
            for handler in self._handlers:
                handler.namespace_changed(namespace.name)

    def _override_changed(self, old: StoredOverride | None, new: StoredOverride | None) -> None:
        for override in filter(None, (old, new)):
            for handler in self._handlers:
                handler.override_changed(override.pod_uid)

    def _cluster_changed(self) -> None:
        for handler in self._handlers:
            handler.cluster_changed()

    async def _untrack_clean_nodes(self) -> None:
        """Stop tracking an untainted node when two rounds in a row have found it clean.

        It is clean if none of its pods has a condition of ours, and no write of ours may still land on one.
        """
        clean_before: set[str] = set()
        while True:
            await asyncio.sleep(_UNTRACK_SECONDS)
            heard_at = self.pods.watch.heard_at
            self._unanswered = {write: each for write, each in self._unanswered.items() if each[1] > heard_at}
            needed = self.clocks.keys() | {node for node, _ in self._unanswered.values()}
            clean = {name for name in self.pods.nodes if name not in needed and self._is_clean(name)}
            for name in sorted(clean & clean_before):
                pods = list(self.pods.on(name).values())
                self.pods.untrack(name)
                for handler in self._handlers:
                    handler.node_untracked(name, pods)
            clean_before = clean

    def _is_clean(self, name: str) -> bool:
        pods = self.pods.on(name).values()
        return self.pods.is_current(name) and not any(
            conditions.differ(pod, {}, self.namespace) or pod.condition(conditions.RESERVED)
            for pod in pods
            if not pod.is_terminating
        )

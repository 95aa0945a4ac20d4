"""What every replica knows, leader or not: nodes and their clocks, the pods of tainted nodes, and the policies."""

import asyncio
import math
from collections.abc import Sequence
from typing import Protocol

import msgspec

from kubeloop.api import Api
from kubeloop.informer import Informer
from kubeloop.nodepods import NodePods
from kubeloop.watch import Change
from kubeloop.wire import resource_path
from taintmanager import conditions, rescue
from taintmanager.clocks import NodeClocks, advance
from taintmanager.decision import Facts, Settling
from taintmanager.objects import OUR_CONDITIONS, Namespace, Node, Pod, parse_namespace, parse_node, parse_pod
from taintmanager.policy.cache import Policies
from taintmanager.policy.matching import Policy, ranked
from taintmanager.selectors import parse_selector
from taintmanager.settings import Settings
from taintmanager.volumes import NodeIndex

_CATCH_UP_SECONDS = 2.0
"""A health taint that a resumed watch delivers within this time is taken to date from the outage."""
_TIDY_SECONDS = 2.0
_OURS = f'"type":"{OUR_CONDITIONS}'.encode()
_STARTED = f'"type":"{conditions.STARTED}"'.encode()
_MARK = conditions.MARK.reason.encode()


class Listener(Protocol):
    def pod_changed(self, old: Pod | None, new: Pod | None) -> None: ...
    def node_changed(self, name: str) -> None: ...
    def node_forgotten(self, name: str, pods: list[Pod]) -> None: ...
    def rules_changed(self, namespace: str | None) -> None: ...
    def marked_pod_deleted(self, raw: msgspec.Raw) -> None: ...


class World:
    def __init__(self, api: Api, settings: Settings, namespace: str) -> None:
        """`namespace` is the manager's own."""
        self.api = api
        self.namespace = namespace
        self.settings = settings
        self._now = api.clock.now
        self._selector = parse_selector(settings.pod_selector)
        self.started_at = self._now()
        self.listener: Listener | None = None
        self.clocks: dict[str, NodeClocks] = {}
        self.settling = Settling(math.inf, math.inf)
        self.ranked_policies: tuple[Policy, ...] = ()
        self.not_ready_nodes = 0
        self.unanswered: dict[object, tuple[str, float]] = {}
        """Our writes to pods that may yet land, each with its node and until when."""
        self.has_policies = asyncio.Event()
        self.knows_time = asyncio.Event()
        self._needs_namespaces = asyncio.Event()
        self._index: NodeIndex | None = None

        self.nodes = Informer(api, resource_path("nodes"), parse_node, self._node_changed)
        self.nodes.on_listed = self._nodes_listed
        self.nodes.watch.on_connected = self._nodes_connected
        self.pods = NodePods(api, parse_pod, self._pod_changed)
        self.pods.on_event = self._pod_event
        self.policies = Policies(api, settings.forgotten_definitions, self._policies_changed)
        namespaces = resource_path("namespaces")
        self.namespaces = Informer(api, namespaces, parse_namespace, self._namespace_changed, guards_writes=False)
        api.connectivity.on_regained.append(self._contact_regained)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for follow in (self.nodes.run, self.pods.run, self.policies.run, self._tidy):
                tasks.create_task(follow())
            await self._needs_namespaces.wait()
            await self.namespaces.run()

    async def wait_loaded(self) -> None:
        await self.nodes.loaded.wait()
        await self.policies.loaded.wait()
        await self.pods.wait_following()

    def is_ours(self, pod: Pod) -> bool:
        return conditions.is_ours(pod, self._selector, self.settings.pod_selector)

    def facts(
        self, pod: Pod, *, seen_at: float, has_local_storage: bool | None, policies: Sequence[Policy] | None = None
    ) -> Facts:
        """`seen_at` is when we first saw the pod on its node, and so another time by which it was bound."""
        namespace = self.namespaces.items.get(pod.namespace)
        policies = self.ranked_policies if policies is None else policies
        return Facts(
            pod,
            self.clocks.get(pod.node),
            min(self.api.clock.latest(pod.bound_by), seen_at),
            self.settling,
            () if rescue.is_own_replica(pod, self.namespace) else policies,
            self.settings.hook,
            namespace.labels if namespace else None,
            has_local_storage,
        )

    def is_node_ready(self, name: str) -> bool:
        return (node := self.nodes.items.get(name)) is not None and node.is_ready

    @property
    def node_index(self) -> NodeIndex:
        self._index = self._index or NodeIndex(self.nodes.items)
        return self._index

    def set_clocks(self, name: str, clocks: NodeClocks | None) -> None:
        if clocks == self.clocks.get(name):
            return
        if clocks is None:
            del self.clocks[name]
        else:
            self.clocks[name] = clocks
            self.pods.track(name)
        if self.listener:
            self.listener.node_changed(name)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        self.not_ready_nodes += (new is not None and not new.is_ready) - (old is not None and not old.is_ready)
        if old is None or new is None or old.labels != new.labels:
            self._index = None
        if new is not None:
            gap_seconds = self._now() - self.nodes.watch.heard_at if self.nodes.relisting else None
            if new.taints and new.name not in self.clocks and not self.policies.installed:
                self.policies.watch.relist()  # The definition may have appeared, and with it an `evictAfter`.
            self.set_clocks(new.name, advance(self.clocks.get(new.name), new, self._now(), gap_seconds))
        elif old is not None:
            self.set_clocks(old.name, None)

    def _nodes_listed(self) -> None:
        if self.settling.until == math.inf:
            self._settle(Settling(self._now(), self._now() + self.settings.settle_period))

    def _contact_regained(self) -> None:
        # Until the watch is back we cannot know which nodes were tainted during the outage, so all count.
        if self.nodes.loaded.is_set():
            self._settle(Settling(math.inf, self._now() + self.settings.settle_period))

    def _nodes_connected(self) -> None:
        if self.settling.covers == math.inf:
            self._settle(self.settling._replace(covers=self._now() + _CATCH_UP_SECONDS))

    def _settle(self, settling: Settling) -> None:
        self.settling = settling
        if self.listener:
            self.listener.rules_changed(None)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if self.listener:
            self.listener.pod_changed(old, new)

    def _pod_event(self, change: Change) -> None:
        """The bytes are searched, so that almost no event from an untainted node has to be decoded."""
        body = bytes(change.raw)
        is_terminating = change.deleted or b'"deletionTimestamp"' in body
        if is_terminating and self.listener and _MARK in body and _STARTED not in body:
            self.listener.marked_pod_deleted(change.raw)
        elif not is_terminating and _OURS in body and (node := change.header.spec.node_name):
            self.pods.track(node)  # It may be a late write of ours, or one that a crash left behind.

    def _policies_changed(self) -> None:
        self.ranked_policies = ranked(self.policies.in_force.values())
        self.has_policies.set()
        if any(policy.namespace_selector for policy in self.ranked_policies):
            self._needs_namespaces.set()
        if self.listener:
            self.listener.rules_changed(None)

    def _namespace_changed(self, old: Namespace | None, new: Namespace | None) -> None:
        if self.listener and old != new and (namespace := new or old):
            self.listener.rules_changed(None if self.namespaces.relisting else namespace.name)

    async def _tidy(self) -> None:
        """Forget the pods of an untainted node, once nothing of ours is left on them or on its way."""
        done_before: set[str] = set()
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            heard_at = self.pods.watch.heard_at
            self.unanswered = {write: each for write, each in self.unanswered.items() if each[1] > heard_at}
            needed = self.clocks.keys() | {node for node, _ in self.unanswered.values()}
            done = {name for name in self.pods.nodes if name not in needed and self._is_clean(name)}
            for name in sorted(done & done_before):
                pods = list(self.pods.on(name).values())
                self.pods.untrack(name)
                if self.listener:
                    self.listener.node_forgotten(name, pods)
            done_before = done

    def _is_clean(self, name: str) -> bool:
        pods = self.pods.on(name).values()
        return self.pods.is_current(name) and not any(
            conditions.differ(pod, {}, self.namespace) for pod in pods if not pod.is_terminating
        )

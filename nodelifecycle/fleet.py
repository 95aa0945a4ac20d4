"""The nodes as we best know them, and the one place that writes to them.

Answers to our reads and writes go into the cache without waiting for the watch, so work goes on when that stalls.
Every write names the version that it was decided on. In a dry run the cache shows what the writes would have left.
"""

from collections.abc import Callable

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.informer import Informer
from kubeloop.wire import resource_path
from nodelifecycle.conditions import unknown_conditions
from nodelifecycle.nodes import Node, parse_node
from nodelifecycle.shadow import Shadow
from nodelifecycle.taints import Edit

Listener = Callable[[Node | None, Node | None], None]


class Fleet:
    def __init__(self, api: Api, shadow: Shadow | None) -> None:
        self._api = api
        self._shadow = shadow
        self.nodes: dict[str, Node] = {}
        self.informer = Informer(api, resource_path("nodes"), parse_node, self._on_watch)
        self.listeners: list[Listener] = []
        """Each is called with two versions of one UID, or None for an arrival or a removal."""

    async def refresh(self, name: str) -> None:
        known = self.nodes.get(name)
        raw = await self._api.find(resource_path("nodes", name))
        if raw is not None:
            self._offer(raw)
        elif known is not None and self.nodes.get(name) is known:
            self._remove(name)

    async def edit(self, node: Node, edit: Edit, guard: Callable[[], bool]) -> None:
        if self._shadow:
            self._put(self._shadow.edit(node, edit))
        else:
            self._offer(await self._api.patch(resource_path("nodes", node.name), edit.patch(node), guard=guard))

    async def mark_unknown(self, node: Node, stamp: str, guard: Callable[[], bool]) -> None:
        if self._shadow:
            self._put(self._shadow.mark_unknown(node, stamp))
            return
        patch = {
            "metadata": {"resourceVersion": str(node.version)},
            "status": {"conditions": list(unknown_conditions(node, stamp))},
        }
        path = resource_path("nodes", node.name, subresource="status")
        self._offer(await self._api.patch(path, patch, guard=guard))

    def _offer(self, raw: bytes) -> None:
        try:
            node = parse_node(raw)
        except ValueError as error:
            raise ApiError(0, f"cannot understand the node: {error}") from error
        # A node that the watch has removed meanwhile must not come back.
        if (known := self.nodes.get(node.name)) and node.version >= known.version:
            self._take(node)

    def _on_watch(self, old: Node | None, new: Node | None) -> None:
        if new is not None:
            known = self.nodes.get(new.name)
            if known is None or new.version > known.version or self.informer.relisting:
                self._take(new)
        elif old is not None:
            self._remove(old.name)

    def _take(self, node: Node) -> None:
        if (known := self.nodes.get(node.name)) and known.uid != node.uid:
            self._remove(node.name)
        self._put(self._shadow.overlay(node) if self._shadow else node)

    def _put(self, node: Node) -> None:
        old = self.nodes.get(node.name)
        self.nodes[node.name] = node
        if node != old:
            for listener in self.listeners:
                listener(old, node)

    def _remove(self, name: str) -> None:
        if old := self.nodes.pop(name, None):
            if self._shadow:
                self._shadow.forget(name)
            for listener in self.listeners:
                listener(old, None)

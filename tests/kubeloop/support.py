"""A minimal object type and a minimal controller, for testing kubeloop by itself."""

import asyncio
import contextlib
import signal
from typing import NamedTuple

from kubeloop import configmaps
from kubeloop.api import decode
from kubeloop.errors import ApiError
from kubeloop.informer import Informer
from kubeloop.permissions import permissions
from kubeloop.watch import Header
from kubeloop.wire import resource_path

NODES = resource_path("nodes")


class Item(NamedTuple):
    name: str
    uid: str
    version: int
    node: str


def parse(raw):
    header = decode(raw, Header)
    if header.metadata.name.startswith("garbled"):
        raise ValueError("a field is out of range")
    return Item(header.metadata.name, header.metadata.uid, header.metadata.resource_version, header.spec.node_name)


class Scribe:
    """While it leads, it writes the ConfigMap `scribe` ten times a second.

    A node named `poison` kills its watch. One named `sigstop` stops the process at the worst moment, just as it sets
    out to write.
    """

    def __init__(self, runtime):
        self._api = runtime.api
        self.nodes = Informer(runtime.api, NODES, parse, self._on_change)
        self.times_led = 0

    def _on_change(self, old, new):
        if new and new.name == "poison":
            raise RuntimeError("a bug in a background task")

    def permissions(self):
        return permissions("list watch", "nodes")

    async def observe(self):
        await self.nodes.run()

    async def wait_loaded(self):
        await self.nodes.loaded.wait()

    async def lead(self):
        self.times_led += 1
        while True:
            if self.nodes.items.pop("sigstop", None):
                signal.raise_signal(signal.SIGSTOP)
            with contextlib.suppress(ApiError):
                await configmaps.save(self._api, "default", "scribe", {}, {})
            await asyncio.sleep(0.1)

    def report(self):
        return {"times_led": self.times_led}

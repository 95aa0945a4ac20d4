"""Writes the leader's policies to the ConfigMap that `lost` describes, and reads them back for a new leader."""

import asyncio

from prometheus_client import Counter

from kubeloop import configmaps
from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.pacing import backoff, retry_forever, wait_at_most
from taintmanager.policy import lost
from taintmanager.policy.cache import Policies

_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 15.0
_REWRITE_SECONDS = 60.0
"""The ConfigMap is written again this often, in case someone has deleted it."""


class PolicyStore:
    def __init__(self, api: Api, policies: Policies, failures: Counter, namespace: str) -> None:
        self._api = api
        self._policies = policies
        self._namespace = namespace
        self._written = lost.to_text(())
        self._changed = asyncio.Event()
        message = f"cannot use the ConfigMap {lost.CONFIG_MAP}, which remembers policies"
        self.failures = configmaps.Failures(failures, namespace, message)

    def policies_changed(self) -> None:
        self._changed.set()

    async def restore(self, *, dry_run: bool) -> None:
        """No pod may be evicted before this returns, since a lost policy may hold it. A dry run tries only once."""
        try:
            await (self._restore() if dry_run else retry_forever(self.failures.add)(self._restore))
        except ApiError as error:
            self.failures.add(error)

    async def keep(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            if (text := lost.to_text(self._policies.records.values())) != self._written:
                self._written = ""  # A write that fails may still land.
                try:
                    await configmaps.save(self._api, self._namespace, lost.CONFIG_MAP, {lost.KEY: text}, lost.LABELS)
                except ApiError as error:
                    self.failures.add(error)
                    failures += 1
                    await asyncio.sleep(backoff(failures, first=_PAUSE_SECONDS, longest=_LONGEST_PAUSE_SECONDS))
                    continue
                self._written, failures = text, 0
                self.failures.clear()
                await asyncio.sleep(_PAUSE_SECONDS)
            await wait_at_most(_REWRITE_SECONDS, self._changed)
            if self._policies.records and not self._changed.is_set():
                self._written = ""

    async def _restore(self) -> None:
        stored = await lost.read_records(self._api, self._namespace)
        await self._policies.adopt(stored)
        self._written = lost.to_text(stored)
        self.failures.clear()

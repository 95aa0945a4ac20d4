"""Keeps the ConfigMap of `lost` in step with the leader's policies."""

import asyncio
import contextlib

from kubeloop import configmaps
from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.pacing import backoff, persistently
from taintmanager.metrics import Metrics
from taintmanager.policy import lost
from taintmanager.policy.cache import Policies

log = Log(__name__)

_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 15.0
_REWRITE_SECONDS = 60.0
"""In case someone has deleted it."""


class PolicyStore:
    def __init__(self, api: Api, policies: Policies, metrics: Metrics, namespace: str) -> None:
        self._api = api
        self._policies = policies
        self._metrics = metrics
        self._namespace = namespace
        self._written = lost.to_text(())
        self._changed = asyncio.Event()
        self.is_failing = False

    def policies_changed(self) -> None:
        self._changed.set()

    async def restore(self, *, dry_run: bool) -> None:
        """No pod may be evicted before this returns, since a lost policy may hold it. A dry run tries only once."""
        try:
            await (self._restore() if dry_run else persistently(self._complain)(self._restore))
        except ApiError as error:
            self._complain(error)

    async def keep(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            if (text := lost.to_text(self._policies.records.values())) != self._written:
                self._written = ""  # A write that fails may still land.
                try:
                    await configmaps.save(self._api, self._namespace, lost.CONFIG_MAP, {lost.KEY: text}, lost.LABELS)
                except ApiError as error:
                    self._complain(error)
                    failures += 1
                    await asyncio.sleep(backoff(failures, first=_PAUSE_SECONDS, longest=_LONGEST_PAUSE_SECONDS))
                    continue
                self._written, failures, self.is_failing = text, 0, False
                await asyncio.sleep(_PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REWRITE_SECONDS):
                    await self._changed.wait()
            if self._policies.records and not self._changed.is_set():
                self._written = ""

    async def _restore(self) -> None:
        stored = await lost.read_records(self._api, self._namespace)
        await self._policies.adopt(stored)
        self._written, self.is_failing = lost.to_text(stored), False

    def _complain(self, error: ApiError) -> None:
        self._metrics.policy_store_failures.inc()
        if not self.is_failing:
            cure = configmaps.cure_for(error, self._namespace)
            log.warning(f"cannot use the ConfigMap {lost.CONFIG_MAP}, which remembers policies", cause=error, cure=cure)
        self.is_failing = True

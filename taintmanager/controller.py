"""taint-manager, as the runtime sees it."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from hooks import HookError
from kubeloop.errors import Fatal
from kubeloop.permissions import Permission
from kubeloop.runtime import Runtime
from taintmanager import permissions, reviewers
from taintmanager.metrics import Metrics
from taintmanager.policy.standing import Standing
from taintmanager.report import LeaderState
from taintmanager.settings import Settings
from taintmanager.term import Term
from taintmanager.world import World

KeepStatus = Callable[[Callable[[], Mapping[str, Standing]]], Awaitable[None]]


class TaintManager:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        *,
        connect: reviewers.Connect = reviewers.connect,
        keep_status: KeepStatus | None = None,
    ) -> None:
        """`keep_status` writes the policies' status until cancelled. It runs on a leader that has policies."""
        self._runtime = runtime
        self._keep_status = keep_status
        self._world = world = World(runtime.api, settings, runtime.options.namespace)
        self._metrics = Metrics(runtime.registry)
        self._reviewers = reviewers.Reviewers(runtime.api, runtime.options.namespace, connect)
        self._term: Term | None = None
        if settings.hook:
            self._metrics.expect_hook(None)
            try:
                self._reviewers[settings.hook].open()
            except HookError as error:
                raise Fatal(f"cannot use the hook: {error}") from error
        runtime.expose_staleness(
            {"nodes": world.nodes.watch, "pods": world.pods.watch, "policies": world.policies.watch}
        )

    def permissions(self) -> list[Permission]:
        return permissions.essential(self._runtime.options.namespace, dry_run=self._runtime.options.dry_run)

    async def observe(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._world.run())
                await self._runtime.learn_time()
                self._world.knows_time.set()
        finally:
            await self._reviewers.keep_only(())

    async def wait_loaded(self) -> None:
        await self._world.wait_loaded()

    async def lead(self) -> None:
        self._term = term = Term(self._runtime, self._world, self._reviewers, self._metrics)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(term.run())
                if self._keep_status and not self._runtime.options.dry_run:
                    await self._world.has_policies.wait()
                    await self._keep_status(term.standings)
        finally:
            self._term = None

    def report(self) -> LeaderState | None:
        return self._term.state() if self._term else None

"""The leader as a command finds it. Whoever may write a ConfigMap anywhere can forge its report."""

import asyncio
import contextlib
from dataclasses import dataclass

import msgspec

from kubeloop.api import Api
from kubeloop.credentials import default_namespace
from kubeloop.errors import ApiError, Fatal
from kubeloop.objects import View
from kubeloop.report import Leader, find_leader
from taintmanager.commands.cli import NAME
from taintmanager.report import LeaderState
from taintmanager.selectors import parse_selector
from taintmanager.settings import HookSpec, Settings

_USUAL_HOMES = ("taint-system", "kube-system")
_STARTING_TRIES = 10
_STARTING_SECONDS = 0.3


class Summary(View, frozen=True):
    running: bool
    identity: str | None
    namespace: str | None
    version: str | None


@dataclass(frozen=True)
class Manager:
    """The running leader, or else the last one, or else the defaults."""

    summary: Summary
    state: LeaderState | None = None
    is_elected: bool = False
    is_trusted: bool = False
    """Its report lies where only administrators write, or where the user said to look."""

    @property
    def live_state(self) -> LeaderState | None:
        return self.state if self.summary.running else None

    @property
    def settings(self) -> Settings:
        if (state := self.state) is None:
            return Settings()
        hook = state.hook
        return Settings(
            hook=HookSpec(hook.url, hook.plugin, hook.format, hook.timeout, hook.failure_policy) if hook else None,
            settle_period=state.settle_period,
            pod_selector=state.pod_selector,
            fast_eviction_fraction=state.fast_eviction_fraction,
            pod_eviction_rate=state.pod_eviction_rate,
        )

    @property
    def absence(self) -> str | None:
        if self.summary.running:
            return None
        basis = "the last leader's settings" if self.state else "the default settings, with no hook"
        return f"No leader is running, so taint-manager evicts nothing. This is what one would do with {basis}."


async def find_manager(api: Api, namespace: str | None) -> Manager:
    leader = await _search(api, namespace)
    for _ in range(_STARTING_TRIES):
        if leader is None or not leader.alive or bytes(leader.report.state) != b"null":
            break
        await asyncio.sleep(_STARTING_SECONDS)  # A term's first report can come before its state.
        leader = await find_leader(api, NAME, leader.namespace)
    if leader is None:
        return Manager(Summary(False, None, None, None))
    report = leader.report
    try:
        state: LeaderState | None = msgspec.json.decode(report.state, type=LeaderState | None)
        parse_selector(state.pod_selector if state else "")
    except ValueError as error:
        raise Fatal(
            f"cannot read the report in ConfigMap {leader.namespace}/{NAME}-status: {error}; use the leader's own "
            f"version of this command ({report.version[:40]}), or name another namespace with --namespace"
        ) from error
    summary = Summary(leader.alive, report.identity, leader.namespace, report.version)
    return Manager(summary, state, report.elected, leader.namespace in (namespace, *_USUAL_HOMES))


async def _search(api: Api, namespace: str | None) -> Leader | None:
    try:
        return await find_leader(api, NAME, namespace)
    except ApiError as error:
        if namespace or error.status != 403:
            raise
        # Few users, and not the controller's own account, may list every namespace's ConfigMaps.
        for home in dict.fromkeys((*_USUAL_HOMES, default_namespace())):
            with contextlib.suppress(ApiError):
                if leader := await find_leader(api, NAME, home):
                    return leader
        raise

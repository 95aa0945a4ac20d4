"""The leader's report, which lets a subcommand find the leader with nothing but a kubeconfig.

The leader publishes its settings, and the state that exists only in its memory, in the ConfigMap `<name>-status`.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec

from kubeloop import configmaps
from kubeloop.api import Api, decode
from kubeloop.clock import parse_timestamp
from kubeloop.credentials import default_namespace
from kubeloop.election import Lease, lease_path
from kubeloop.errors import ApiError, Fatal
from kubeloop.logs import Log
from kubeloop.nesting import shallow
from kubeloop.objects import View
from kubeloop.wire import resource_path

log = Log(__name__)

USUAL_NAMESPACES = ("taint-system", "kube-system")
"""The namespaces in which a controller is usually installed."""
_KEY = "report.json"
_CHECK_SECONDS = 1.0
_REWRITE_SECONDS = 60.0


class Report(View, frozen=True):
    identity: str
    version: str
    elected: bool
    """False under `--leader-elect=false`. There is then no Lease to show whether the writer still runs."""
    written_at: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    """Unix time, limited to what `datetime` can format."""
    state: msgspec.Raw
    """The result of `Controller.report`, as JSON."""


@dataclass(frozen=True)
class Leader:
    namespace: str
    report: Report
    alive: bool
    """False if no leader runs. The report is then the one that the last leader left."""


async def publish(
    api: Api, state: Callable[[], object], *, namespace: str, name: str, identity: str, version: str, elected: bool
) -> None:
    """Keep the report current until cancelled. Write it when `state()` changes, and once a minute as a heartbeat."""
    written, written_at, failing = b"", -math.inf, False
    while True:
        current = msgspec.json.encode(state())
        if current != written or api.clock.now() - written_at >= _REWRITE_SECONDS:
            report = Report(identity, version, elected, api.clock.wall(), msgspec.Raw(current))
            data = {_KEY: msgspec.json.encode(report).decode()}
            try:
                await configmaps.save(api, namespace, _configmap_name(name), data, {"app.kubernetes.io/name": name})
                written, written_at, failing = current, api.clock.now(), False
            except ApiError as error:
                if not failing:
                    log.warning("cannot publish the report that `status` reads", cause=error)
                failing = True
                await asyncio.sleep(5 * _CHECK_SECONDS)
        await asyncio.sleep(_CHECK_SECONDS)


async def find_leader(api: Api, name: str, namespace: str | None) -> Leader | None:
    """The running leader, or else the most recent one. Without `namespace`, search all namespaces."""
    try:
        return await _find_in(api, name, namespace)
    except ApiError as error:
        if namespace or error.status != 403:
            raise
        # Most users, and the controller's own service account, may not list ConfigMaps in all namespaces.
        for candidate in dict.fromkeys((*USUAL_NAMESPACES, default_namespace())):
            with contextlib.suppress(ApiError):
                if leader := await _find_in(api, name, candidate):
                    return leader
        raise


def _configmap_name(name: str) -> str:
    return f"{name}-status"


async def _find_in(api: Api, name: str, namespace: str | None) -> Leader | None:
    path = resource_path("configmaps", namespace=namespace or "")
    found = []
    async for raw in api.items(path, {"fieldSelector": f"metadata.name={_configmap_name(name)}"}):
        stored = decode(raw, configmaps.ConfigMap)
        try:
            report = msgspec.json.decode(shallow(stored.data.get(_KEY, "").encode()), type=Report)
        except msgspec.DecodeError:
            continue
        its_namespace = stored.metadata.namespace
        found.append(Leader(its_namespace, report, await _is_alive(api, its_namespace, name, report)))
    alive = [leader for leader in found if leader.alive]
    if len(alive) > 1:
        namespaces = " and ".join(leader.namespace for leader in alive)
        raise Fatal(f"{name} has a leader in each of {namespaces}; choose one with --namespace, and stop the others")
    return max(alive or found, key=lambda leader: leader.report.written_at, default=None)


async def _is_alive(api: Api, namespace: str, name: str, report: Report) -> bool:
    if not report.elected:
        return abs(api.clock.wall() - report.written_at) < 1.5 * _REWRITE_SECONDS
    raw = await api.find(lease_path(namespace, name))
    if raw is None:
        return False
    spec = decode(raw, Lease).spec
    if not spec.holder_identity or not spec.renew_time:
        return False
    return api.clock.wall() < parse_timestamp(spec.renew_time) + (spec.lease_duration_seconds or 0) + 1

"""The leader's report, which lets a subcommand find the leader with nothing but a kubeconfig.

The leader publishes its settings, and the state that exists only in its memory, in the ConfigMap `<name>-status`.
"""

import asyncio
import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated

import msgspec

from kubeloop import configmaps
from kubeloop.api import Api, decode
from kubeloop.clock import parse_timestamp
from kubeloop.credentials import default_namespace
from kubeloop.errors import ApiError, Fatal
from kubeloop.forwarding import Forward, forward_of
from kubeloop.leaselock import Lease, LeaseSpec, lease_path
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
    report: Report | None
    """None if it could never be written, as when a webhook or a quota refuses ConfigMaps."""
    alive: bool
    """False if no leader runs. The report is then the one that the last leader left."""
    identity: str
    """The Lease's holder while one is alive, and otherwise the report's writer. A stale report has another writer."""
    forward: Forward | None = None
    """Set if the election is held in another namespace."""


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
    likely = [namespace] if namespace else list(dict.fromkeys((*USUAL_NAMESPACES, default_namespace())))
    try:
        return await _find_in(api, name, namespace) or await _find_unreported(api, name, likely)
    except ApiError as error:
        if namespace or error.status != 403:
            raise
        # Most users, and the controller's own service account, may not list ConfigMaps in all namespaces.
        refusals = [error]
        for candidate in likely:
            try:
                if leader := await find_leader(api, name, candidate):
                    return leader
            except ApiError as refusal:
                refusals.append(refusal)
        # If a report was found and only its Lease is closed to us, that is the permission to ask for.
        raise next((each for each in refusals if each.message.startswith("leases")), error) from None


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
        found.append(await _look_up(api, name, stored.metadata.namespace, report))
    alive = [leader for leader in found if leader.alive]
    if len(alive) > 1:
        namespaces = " and ".join(leader.namespace for leader in alive)
        raise Fatal(f"{name} has a leader in each of {namespaces}; choose one with --namespace, and stop the others")
    return max(alive or found, key=lambda leader: leader.report.written_at if leader.report else 0, default=None)


async def _find_unreported(api: Api, name: str, namespaces: Sequence[str]) -> Leader | None:
    for namespace in namespaces:
        with contextlib.suppress(ApiError):
            if (leader := await _look_up(api, name, namespace, None)).alive:
                return leader
    return None


async def _look_up(api: Api, name: str, namespace: str, report: Report | None) -> Leader:
    """Who leads in this namespace. The Lease decides, since a live leader may be unable to write its report."""
    writer = report.identity if report else ""
    is_recent = report is not None and abs(api.clock.wall() - report.written_at) < 1.5 * _REWRITE_SECONDS
    if report and not report.elected:
        return Leader(namespace, report, is_recent, writer)
    spec = await _read_lease(api, namespace, name)
    if forward := forward_of(spec, name, namespace):
        try:
            spec = await _read_lease(api, forward.namespace, forward.name)
        except ApiError as error:
            # Few users may read in kube-system. A recent report shows a live leader, but an old one shows nothing.
            if error.status == 403 and is_recent:
                return Leader(namespace, report, True, writer, forward)
            raise
    alive = _is_held(spec, api.clock.wall())
    return Leader(namespace, report, alive, spec.holder_identity if alive else writer, forward)


async def _read_lease(api: Api, namespace: str, name: str) -> LeaseSpec:
    raw = await api.find(lease_path(namespace, name))
    return decode(raw, Lease).spec if raw else LeaseSpec()


def _is_held(spec: LeaseSpec, wall: float) -> bool:
    if not spec.holder_identity or not spec.renew_time:
        return False
    return wall < parse_timestamp(spec.renew_time) + (spec.lease_duration_seconds or 0) + 1

"""Reads a pod's claims and their PersistentVolumes, to find which nodes each of its volumes is bound to."""

from kubeloop.api import Api, decode
from kubeloop.errors import ApiError
from kubeloop.objects import View
from kubeloop.wire import resource_path
from taintmanager.objects import HostPath, Pod, Volume
from taintmanager.rules.holds import Hold, Reason
from taintmanager.rules.volumes import NodeSelectorTerm, VolumeAffinity, Volumes, holds_no_data


class _Required(View, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class _Affinity(View, frozen=True):
    required: _Required | None = None


class _VolumeSpec(View, frozen=True):
    local: HostPath | None = None
    host_path: HostPath | None = None
    node_affinity: _Affinity = _Affinity()


class _PersistentVolume(View, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class _ClaimSpec(View, frozen=True):
    volume_name: str = ""


class _Claim(View, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


async def read_volumes(api: Api, pod: Pod) -> Volumes | Hold:
    """Like `read_affinities`, but a failure is a reason to hold the pod."""
    try:
        return await read_affinities(api, pod)
    except ApiError as error:
        return Hold(Reason.FACTS_UNREADABLE, f"its volumes cannot be read: {error}")


async def read_affinities(api: Api, pod: Pod) -> Volumes:
    """Raises ApiError unless it can read every claim and volume."""
    affinities: dict[str, VolumeAffinity] = {}
    for volume in pod.volumes:
        if volume.host_path is not None:
            affinities[volume.name] = _affinity(volume, _VolumeSpec(host_path=volume.host_path))
        elif volume.claim and (spec := await _read_bound(api, pod.namespace, volume.claim)) is not None:
            affinities[volume.name] = _affinity(volume, spec)
    return affinities


def _affinity(volume: Volume, spec: _VolumeSpec) -> VolumeAffinity:
    on_node, required = spec.host_path or spec.local, spec.node_affinity.required
    path = on_node.path if on_node else None
    if volume.is_read_only or (spec.host_path is not None and holds_no_data(spec.host_path)):
        return VolumeAffinity(None, path)
    if on_node:
        return VolumeAffinity((), path)
    return VolumeAffinity(None if required is None else required.node_selector_terms or ())


async def _read_bound(api: Api, namespace: str, claim: str) -> _VolumeSpec | None:
    raw = await api.find(resource_path("persistentvolumeclaims", claim, namespace=namespace))
    if raw is None or not (name := decode(raw, _Claim).spec.volume_name):
        return None
    raw = await api.find(resource_path("persistentvolumes", name))
    return None if raw is None else decode(raw, _PersistentVolume).spec

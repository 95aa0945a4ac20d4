"""Which of a pod's volumes are local: they hold data that it writes, and that would stay behind on its node."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from kubeloop.api import Api, decode
from kubeloop.objects import View
from kubeloop.wire import resource_path
from taintmanager.objects import HostPath, Node, Pod, Volume
from taintmanager.selectors import Requirement, selects

_VOLATILE_PATH = re.compile(r"/+(run|var/run|proc|sys|dev/(log|kmsg|fuse|kvm|net/tun|u?random))(/|$)")
# Storage drivers have keys of their own, such as topology.gke.io/zone, csi.hetzner.cloud/location or openebs.io/nodeid.
_NODE_KEY = re.compile(r"(node|host)[-_.]?(name|id)?$", re.IGNORECASE)
_ZONE_KEY = re.compile(r"zone|region|(^|[-_./])az([-_.]?id)?$", re.IGNORECASE)
_PLACE_KEY = re.compile(r"(location|data[-_.]?cent(er|re)|domain|[-_./](dc|site))$", re.IGNORECASE)
_NODE_CLASS_KEY = re.compile(r"type|class|/(os|arch)$", re.IGNORECASE)
_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")


class Term(View, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def is_met_by(self, node: Node) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and selects(self.match_expressions, node.labels)
            and selects(self.match_fields, {"metadata.name": node.name})
        )


class Tie(NamedTuple):
    """What binds a volume's data to nodes."""

    terms: tuple[Term, ...] | None
    """The nodes that can reach it. With no term it cannot leave its own. With None the pod has no data to lose."""
    path: str | None = None
    """Where it lies on the node."""


class _Required(View, frozen=True):
    node_selector_terms: tuple[Term, ...] | None = None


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


class NodeIndex:
    """Finds the nodes that an affinity allows without a scan for each volume. Make a new one when labels change."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = dict(nodes)
        self._by_label: dict[str, dict[str | None, list[Node]]] = {}
        self._is_local = functools.lru_cache(maxsize=1024)(self._at_most_one_meets)

    def local_volumes(self, ties: Mapping[str, Tie]) -> frozenset[str]:
        return frozenset(name for name, tie in ties.items() if tie.terms is not None and self._is_local(tie.terms))

    def _at_most_one_meets(self, terms: Iterable[Term]) -> bool:
        found = set()
        for term in terms:
            if self._asks_only_for_a_zone(term):
                return False
            for node in filter(term.is_met_by, self._candidates(term)):
                found.add(node.name)
                if len(found) > 1:
                    return False
        return True

    def _asks_only_for_a_zone(self, term: Term) -> bool:
        """And perhaps for a class of node there. However few such nodes there are now, an autoscaler can add one."""
        if term.match_fields or any(_NODE_KEY.search(each.key) for each in term.match_expressions):
            return False
        others = [each for each in term.match_expressions if not self._is_zonal(each)]
        return len(others) < len(term.match_expressions) and all(_NODE_CLASS_KEY.search(each.key) for each in others)

    def _is_zonal(self, requirement: Requirement) -> bool:
        """By the words of its key, or else because its values are the names of zones or regions."""
        if _ZONE_KEY.search(requirement.key.rpartition("/")[2]):
            return True
        if any(value in self._nodes for value in requirement.values):
            return False
        is_named_zone = any(self._having(Requirement(key, "In", requirement.values)) for key in _ZONE_LABELS)
        return is_named_zone or _PLACE_KEY.search(requirement.key) is not None

    def _candidates(self, term: Term) -> Iterable[Node]:
        narrowed = [self._having(each) for each in term.match_expressions if each.operator == "In"]
        return sorted(narrowed, key=len)[0] if narrowed else self._nodes.values()

    def _having(self, requirement: Requirement) -> list[Node]:
        if (by_value := self._by_label.get(requirement.key)) is None:
            by_value = self._by_label[requirement.key] = defaultdict(list)
            for node in self._nodes.values():
                by_value[node.labels.get(requirement.key)].append(node)
        return [node for value in requirement.values for node in by_value.get(value, ())]


async def read_ties(api: Api, pod: Pod) -> dict[str, Tie]:
    """By name, the hostPaths and bound claims. Raises ApiError unless it can read each."""
    ties: dict[str, Tie] = {}
    for volume in pod.volumes:
        if volume.host_path is not None:
            ties[volume.name] = _tie(volume, _VolumeSpec(host_path=volume.host_path))
        elif volume.claim and (spec := await _read_bound(api, pod.namespace, volume.claim)) is not None:
            ties[volume.name] = _tie(volume, spec)
    return ties


def _tie(volume: Volume, spec: _VolumeSpec) -> Tie:
    on_node, required = spec.host_path or spec.local, spec.node_affinity.required
    path = on_node.path if on_node else None
    if volume.is_read_only or (spec.host_path is not None and _holds_no_data(spec.host_path)):
        return Tie(None, path)
    if on_node:
        return Tie((), path)
    return Tie(None if required is None else required.node_selector_terms or ())


def _holds_no_data(source: HostPath) -> bool:
    is_socket = source.type == "Socket" or (not source.type and source.path.endswith((".sock", ".socket")))
    return is_socket or _VOLATILE_PATH.match(posixpath.normpath(source.path)) is not None


async def _read_bound(api: Api, namespace: str, claim: str) -> _VolumeSpec | None:
    raw = await api.find(resource_path("persistentvolumeclaims", claim, namespace=namespace))
    if raw is None or not (name := decode(raw, _Claim).spec.volume_name):
        return None
    raw = await api.find(resource_path("persistentvolumes", name))
    return None if raw is None else decode(raw, _PersistentVolume).spec

"""Which of a pod's volumes would stay behind on its node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import msgspec

from kubeloop.api import Api, decode
from kubeloop.objects import View
from kubeloop.wire import resource_path
from taintmanager.objects import Node, Pod
from taintmanager.selectors import Requirement, selects


class Term(View, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def is_met_by(self, node: Node) -> bool:
        return (
            bool(self.match_expressions or self.match_fields)
            and selects(self.match_expressions, node.labels)
            and selects(self.match_fields, {"metadata.name": node.name})
        )


class _Required(View, frozen=True):
    node_selector_terms: tuple[Term, ...] | None = None


class _Affinity(View, frozen=True):
    required: _Required | None = None


class _VolumeSpec(View, frozen=True):
    local: dict[str, msgspec.Raw] | None = None
    host_path: dict[str, msgspec.Raw] | None = None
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

    def at_most_one_meets(self, terms: Iterable[Term]) -> bool:
        found = set()
        for term in terms:
            for node in filter(term.is_met_by, self._candidates(term)):
                found.add(node.name)
                if len(found) > 1:
                    return False
        return True

    def _candidates(self, term: Term) -> Iterable[Node]:
        narrowed = [self._having(each) for each in term.match_expressions if each.operator == "In"]
        return sorted(narrowed, key=len)[0] if narrowed else self._nodes.values()

    def _having(self, requirement: Requirement) -> list[Node]:
        if (by_value := self._by_label.get(requirement.key)) is None:
            by_value = self._by_label[requirement.key] = defaultdict(list)
            for node in self._nodes.values():
                by_value[node.labels.get(requirement.key)].append(node)
        return [node for value in requirement.values for node in by_value.get(value, ())]


async def read_local_volumes(api: Api, pod: Pod, nodes: NodeIndex) -> frozenset[str]:
    """The names of the local ones. Raises ApiError unless it can tell for each."""
    return frozenset(
        [
            volume.name
            for volume in pod.volumes
            if volume.type == "hostPath" or (volume.claim and await _is_local(api, pod.namespace, volume.claim, nodes))
        ]
    )


async def _is_local(api: Api, namespace: str, claim: str, nodes: NodeIndex) -> bool:
    raw = await api.find(resource_path("persistentvolumeclaims", claim, namespace=namespace))
    if raw is None or not (name := decode(raw, _Claim).spec.volume_name):
        return False
    if (raw := await api.find(resource_path("persistentvolumes", name))) is None:
        return False
    spec = decode(raw, _PersistentVolume).spec
    if spec.local is not None or spec.host_path is not None:
        return True
    required = spec.node_affinity.required
    return required is not None and nodes.at_most_one_meets(required.node_selector_terms or ())

"""Which of a pod's volumes would stay behind on its node."""

import functools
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


Tie = tuple[Term, ...]
"""The nodes that a volume can be used from. With no term, it cannot leave its own."""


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
        self._is_local = functools.lru_cache(maxsize=1024)(self._at_most_one_meets)

    def local_volumes(self, ties: Mapping[str, Tie]) -> frozenset[str]:
        return frozenset(name for name, tie in ties.items() if self._is_local(tie))

    def _at_most_one_meets(self, terms: Iterable[Term]) -> bool:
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


async def read_ties(api: Api, pod: Pod) -> dict[str, Tie]:
    """By name, the volumes that cannot go to just any node. Raises ApiError unless it can tell for each."""
    ties: dict[str, Tie] = {}
    for volume in pod.volumes:
        if volume.type == "hostPath":
            ties[volume.name] = ()
        elif volume.claim and (tie := await _read_tie(api, pod.namespace, volume.claim)) is not None:
            ties[volume.name] = tie
    return ties


async def _read_tie(api: Api, namespace: str, claim: str) -> Tie | None:
    raw = await api.find(resource_path("persistentvolumeclaims", claim, namespace=namespace))
    if raw is None or not (name := decode(raw, _Claim).spec.volume_name):
        return None
    if (raw := await api.find(resource_path("persistentvolumes", name))) is None:
        return None
    spec = decode(raw, _PersistentVolume).spec
    if spec.local is not None or spec.host_path is not None:
        return ()
    required = spec.node_affinity.required
    return None if required is None else required.node_selector_terms or ()

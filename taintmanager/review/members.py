"""Lists the members of groups, and counts them."""

import bisect
from collections.abc import Set
from typing import NamedTuple, Self

from msgspec.structs import replace

from kubeloop.api import Api
from kubeloop.clock import Clock
from kubeloop.parsing import Parser
from kubeloop.wire import resource_path
from taintmanager.objects import Pod
from taintmanager.parsing import parse_pod
from taintmanager.review.groups import MOST_NAMED, Counts, Group, Member, group_by_owner
from taintmanager.review.reservations import reservation_of
from taintmanager.rules.conditions import RESERVED, is_marked_by_us

_STATEFUL_LABEL = "statefulset.kubernetes.io/pod-name"
parse_member = Parser(parse_pod, "pods")
"""It skips a pod that it cannot parse. That can only lower `ready`, which is the safe side."""


class Query(NamedTuple):
    """A list of pods that has all members of a group. Owners cannot be selected, so their groups share one."""

    namespace: str
    group: Group | None = None
    """If it is a group by labels."""
    is_stateful: bool = False

    @classmethod
    def of(cls, group: Group, pod: Pod) -> Self:
        if group.selector is not None:
            return cls(group.namespace, group)
        return cls(group.namespace, is_stateful=_STATEFUL_LABEL in pod.labels)

    @property
    def params(self) -> dict[str, str]:
        if self.group:
            return {"labelSelector": ",".join(f"{key}={value}" for key, value in self.group.labels.items())}
        return {"labelSelector": _STATEFUL_LABEL} if self.is_stateful else {}

    def group_of(self, pod: Pod) -> Group | None:
        """None unless the pod is in this list, and a member of a group that it is for."""
        if pod.namespace != self.namespace:
            return None
        if self.group:
            return self.group if self.group.has(pod) else None
        return group_by_owner(pod) if _STATEFUL_LABEL in pod.labels or not self.is_stateful else None


class Members:
    """The pods of one group, sorted into what a count needs, so that it need not look at each of thousands."""

    __slots__ = ("_names", "_noted", "_ready", "_terminating", "pods")

    def __init__(self) -> None:
        self.pods: dict[str, Pod] = {}
        self._names: list[tuple[str, str]] = []
        """Names and UIDs, in order."""
        self._ready: dict[str, str] = {}
        """By UID, the node of each that is Ready and not terminating."""
        self._terminating = 0
        self._noted: dict[str, Pod] = {}
        """Those that have a mark or a reservation, and are not terminating."""

    def put(self, pod: Pod) -> None:
        self.remove(pod.uid)
        self.pods[pod.uid] = pod
        bisect.insort(self._names, (pod.name, pod.uid))
        if pod.is_terminating:
            self._terminating += 1
            return
        if pod.is_ready:
            self._ready[pod.uid] = pod.node
        if is_marked_by_us(pod) or pod.condition(RESERVED):
            self._noted[pod.uid] = pod

    def remove(self, uid: str) -> None:
        if pod := self.pods.pop(uid, None):
            del self._names[bisect.bisect_left(self._names, (pod.name, uid))]
            self._terminating -= pod.is_terminating
            self._ready.pop(uid, None)
            self._noted.pop(uid, None)

    def count(
        self, name: str, uid: str, leaving: Set[str], ready_nodes: Set[str], clock: Clock, *, names_all: bool
    ) -> Counts:
        """Count all but the pod with this UID. Those in `leaving` count as terminating, whatever their pods say."""
        pods, now = self.pods, clock.now()
        # While our mark is on a member a delete may be in flight, even one from an earlier leader.
        noted = self._noted.values()
        about_to_go = {pod.uid for pod in noted if is_marked_by_us(pod) or now < reservation_of(pod, clock).lapses_at}
        about_to_go.update(each for each in pods.keys() & leaving if not pods[each].is_terminating)
        about_to_go.discard(uid)
        ready = self._ready.copy()
        for each in (uid, *about_to_go):
            ready.pop(each, None)
        # A dead kubelet leaves its pods saying Ready, until a node lifecycle controller gets round to them.
        if not (nodes := frozenset(ready.values())) <= ready_nodes:
            ready, nodes = {each: node for each, node in ready.items() if node in ready_nodes}, nodes & ready_nodes
        first = self._names if names_all else self._names[: MOST_NAMED + 1]
        named = sorted({*first, *((pods[each].name, each) for each in about_to_go)})
        members = tuple(Member(pods[each], each in ready, each in about_to_go) for _, each in named if each != uid)
        terminating = self._terminating - (uid in pods and pods[uid].is_terminating) + len(about_to_go)
        staying = len(pods) - (uid in pods) - terminating
        return Counts(name, len(ready), terminating, staying, nodes, members, frozenset(ready))


class Listing:
    """The groups that one `Query` finds."""

    def __init__(self, query: Query) -> None:
        self._query = query
        self._groups: dict[Group, Members] = {}
        self.group_by_uid: dict[str, Group] = {}
        self.version = 0
        self.size = 0
        """How many pods the list had, members or not."""

    async def read(self, api: Api, *, is_whole: bool = True) -> Self:
        """Fill it by a consistent read. Unless `is_whole`, it keeps each pod only `as_member`."""
        path = resource_path("pods", namespace=self._query.namespace)
        async for page in api.pages(path, self._query.params):
            self.version = page.metadata.version
            self.size += len(page.items or ())
            for pod in filter(None, map(parse_member, page.items or ())):
                self.put(pod if is_whole else as_member(pod))
        return self

    def __getitem__(self, group: Group) -> Members:
        return self._groups.get(group) or Members()

    def put(self, pod: Pod) -> None:
        """Take in a pod, unless a newer version of it is known."""
        if (known := self.group_by_uid.get(pod.uid)) and self._groups[known].pods[pod.uid].version >= pod.version:
            return
        if (group := self._query.group_of(pod)) != known:
            self.remove(pod.uid)
        if group:
            self.group_by_uid[pod.uid] = group
            self._groups[group] = members = self[group]
            members.put(pod)

    def remove(self, uid: str) -> None:
        if group := self.group_by_uid.pop(uid, None):
            self._groups[group].remove(uid)
            if not self._groups[group].pods:
                del self._groups[group]


def as_member(pod: Pod) -> Pod:
    """Without all that a count does not need, since the members of many groups may be kept."""
    return replace(pod, annotations={}, tolerations=(), volumes=(), writers=())

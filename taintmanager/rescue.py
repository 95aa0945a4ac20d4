"""When a pod may go although its hook has failed, and the pods that we and a hook need in order to come back."""

import math
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from taintmanager.objects import Pod
from taintmanager.policy.matching import Policy
from taintmanager.settings import HookSpec

TRIES = 3
_SHORTEST_OUTAGE_SECONDS = 3.0
"""What one pod's three tries take with their pauses. Many pods can be refused a connection in far less."""
_LONGEST_GAP_SECONDS = 30.0
_OUR_NAMES = ("taint-manager", "node-lifecycle")


class Outage(NamedTuple):
    """A hook's failed tries since its last answer.

    Only each pod's first three belong here. A pod that fails for hours says nothing of how the hook treats others.
    """

    failed_at: float = -math.inf
    """Of the latest."""
    rounds: int = 0
    """Tries that overlap in time are one round."""
    began_at: float = math.inf
    round_ended_at: float = -math.inf
    pods: frozenset[str] = frozenset()
    """The UIDs of the first three."""

    def after_failure(self, uid: str, began_at: float, now: float) -> Self:
        if began_at - self.failed_at > _LONGEST_GAP_SECONDS:  # The hook may have been well meanwhile.
            self = type(self)(round_ended_at=self.round_ended_at)
        pods = self.pods | {uid} if len(self.pods) < TRIES else self.pods
        if began_at < self.round_ended_at:
            return self._replace(failed_at=now, pods=pods)
        return type(self)(now, self.rounds + 1, min(self.began_at, began_at), now, pods)

    def is_certain(self, now: float) -> bool:
        """Whether the hook is known to be down."""
        is_long = self.rounds >= TRIES and self.failed_at - self.began_at >= _SHORTEST_OUTAGE_SECONDS
        return is_long and len(self.pods) >= TRIES and now - self.failed_at <= _LONGEST_GAP_SECONDS


def evicts_on_failure(policy: Policy | None, hook: HookSpec) -> bool:
    if policy and policy.evicts_on_failure is not None:
        return policy.evicts_on_failure
    return hook.failure_policy == "evict"


def may_go_unanswered(*, failures: int, is_hook_down: bool, was_vetoed: bool, evicts_on_failure: bool) -> bool:
    """`failures` are the tries about this pod. It always gets one, since the hook may fail only on other pods."""
    return evicts_on_failure and failures >= (1 if is_hook_down else TRIES) and not was_vetoed


def is_own_replica(pod: Pod, own_namespace: str) -> bool:
    """No policy applies to it: a held replica on a dead node would never be replaced."""
    is_named = pod.namespace == own_namespace and pod.labels.get("app.kubernetes.io/name") in _OUR_NAMES
    return is_named and _is_replaceable(pod)


def is_rescuer(pod: Pod, hook: HookSpec, own_namespace: str) -> bool:
    """Whether the hook may need this pod to come back: its own pod, ours, or cluster DNS."""
    labels = _host_labels(hook)
    hooks_namespace = labels[1] if labels[2:3] == ["svc"] else None
    return _is_replaceable(pod) and pod.namespace in ("kube-system", own_namespace, hooks_namespace)


def possible_service(pod: Pod, hook: HookSpec) -> str | None:
    """For a host like `policy.shop`, the Service that would make the pod a rescuer. It could also be a domain."""
    labels = _host_labels(hook)
    return labels[0] if _is_replaceable(pod) and labels[1:] == [pod.namespace] else None


def _is_replaceable(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "ReplicaSet"


def _host_labels(hook: HookSpec) -> list[str]:
    try:
        return (urlsplit(hook.url.strip()).hostname or "").split(".")
    except ValueError:
        return []

"""When a pod may go although its hook has failed."""

from urllib.parse import urlsplit

from taintmanager.objects import Pod
from taintmanager.policy.matching import Policy
from taintmanager.settings import HookSpec

TRIES = 3


def evicts_on_failure(policy: Policy | None, hook: HookSpec) -> bool:
    if policy and policy.evicts_on_failure is not None:
        return policy.evicts_on_failure
    return hook.failure_policy == "evict"


def may_go_unanswered(*, failures: int, was_vetoed: bool, evicts_on_failure: bool) -> bool:
    return evicts_on_failure and failures >= TRIES and not was_vetoed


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

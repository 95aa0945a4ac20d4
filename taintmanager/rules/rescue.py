"""The pods that we, or a hook, need in order to come back. Holding them on a dead node would be a deadlock."""

from urllib.parse import urlsplit

from taintmanager.objects import Pod
from taintmanager.settings import HookSpec

_OUR_NAMES = ("taint-manager", "node-lifecycle")


def is_own_replica(pod: Pod, own_namespace: str) -> bool:
    """Whether it is one of our own two controllers. No policy applies to such a pod."""
    is_named = pod.namespace == own_namespace and pod.labels.get("app.kubernetes.io/name") in _OUR_NAMES
    return is_named and _is_replaceable(pod)


def is_needed_by_hook(pod: Pod, hook: HookSpec, own_namespace: str) -> bool:
    """Whether the hook may need this pod to come back: it may be the hook's own pod, ours, or cluster DNS."""
    labels = _host_labels(hook)
    hooks_namespace = labels[1] if labels[2:3] == ["svc"] else None
    return _is_replaceable(pod) and pod.namespace in ("kube-system", own_namespace, hooks_namespace)


def possible_service(pod: Pod, hook: HookSpec) -> str | None:
    """For a hook at a host like `policy.shop` and a pod in the namespace `shop`, the name `policy`.

    If that Service exists, the hook may need the pod. If not, the host is an ordinary domain.
    """
    labels = _host_labels(hook)
    return labels[0] if _is_replaceable(pod) and labels[1:] == [pod.namespace] else None


def _is_replaceable(pod: Pod) -> bool:
    return pod.owner is not None and pod.owner.kind == "ReplicaSet"


def _host_labels(hook: HookSpec) -> list[str]:
    try:
        return (urlsplit(hook.url.strip()).hostname or "").split(".")
    except ValueError:
        return []

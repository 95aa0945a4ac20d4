"""Disruption budgets, which only the Eviction API consults."""

import contextlib
from collections.abc import Callable

import msgspec

from kubeloop.api import Api, decode
from kubeloop.errors import ApiError
from kubeloop.objects import Identity, View
from kubeloop.wire import resource_path
from taintmanager.decision import Hold, Reason
from taintmanager.objects import Pod
from taintmanager.selectors import Requirement, selects


class _Selector(View, frozen=True):
    match_labels: dict[str, str] = msgspec.field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()


class _Spec(View, frozen=True):
    selector: _Selector | None = None


class _Budget(View, frozen=True):
    metadata: Identity
    spec: _Spec = _Spec()

    def covers(self, pod: Pod) -> bool:
        if (selector := self.spec.selector) is None:
            return False
        return selector.match_labels.items() <= pod.labels.items() and selects(selector.match_expressions, pod.labels)


async def evict(api: Api, pod: Pod, delete_options: object, guard: Callable[[], bool]) -> None:
    metadata = {"name": pod.name, "namespace": pod.namespace}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": delete_options}
    await api.write("POST", pod.path("eviction"), eviction, guard=guard)


async def refusal(api: Api, pod: Pod, error: ApiError) -> Hold | None:
    """The hold, if it was a budget that made the eviction fail."""
    if causes := [cause.message for cause in error.causes if cause.reason == "DisruptionBudget"]:
        hint = (
            "" if pod.is_ready else ". The pod is already unready: unhealthyPodEvictionPolicy: AlwaysAllow lets it go"
        )
        return Hold(Reason.DISRUPTION_BUDGET, "; ".join(causes) + hint)
    if error.status == 500 and "more than one PodDisruptionBudget" in error.message:
        names = " and ".join(await _names(api, pod)) or "several"
        return Hold(
            Reason.DISRUPTION_BUDGET, f"the disruption budgets {names} cover it, and Kubernetes allows only one"
        )
    return None


async def _names(api: Api, pod: Pod) -> list[str]:
    path = resource_path("poddisruptionbudgets", namespace=pod.namespace, group="policy/v1")
    with contextlib.suppress(ApiError):
        budgets = [decode(raw, _Budget) async for raw in api.items(path)]
        return [budget.metadata.name for budget in budgets if budget.covers(pod)]
    return []

"""The two requests that remove a pod: DELETE and the Eviction API. Only `eviction` sends them."""

from collections.abc import Callable
from typing import Any

from kubeloop.api import Api
from taintmanager.objects import Pod

NO_VERSION = 1
"""A resource version that no pod has ever had."""


async def remove(api: Api, pod: Pod, version: int, guard: Callable[[], bool], *, by_eviction: bool) -> None:
    """Any later change to the pod voids this, and that includes a new leader taking the mark back."""
    options = {"preconditions": {"uid": pod.uid, "resourceVersion": str(version)}}
    await _send(api, pod, options, {}, guard, by_eviction)


async def dry_run(api: Api, pod: Pod, guard: Callable[[], bool], *, by_eviction: bool) -> None:
    """An eviction webhook sees `request.dryRun` only if the query has it, and the options only if the body does."""
    options = {"dryRun": ["All"], "preconditions": {"uid": pod.uid}}
    await _send(api, pod, options, {"dryRun": "All"}, guard, by_eviction)


async def _send(
    api: Api, pod: Pod, options: dict[str, Any], params: dict[str, str], guard: Callable[[], bool], by_eviction: bool
) -> None:
    if by_eviction:
        metadata = {"name": pod.name, "namespace": pod.namespace}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
        await api.write("POST", pod.path("eviction"), eviction, guard=guard, params=params)
    else:
        await api.write("DELETE", pod.path(), options, guard=guard, params=params)

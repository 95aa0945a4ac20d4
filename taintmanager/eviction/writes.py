"""Every request that changes a pod: the patches of its conditions and tolerations, the DELETE, and the eviction.

Each takes a `guard`, which is called just before the request is sent. If it says no, the result is `Withheld`.
For `on_slow`, see `Api.send`.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from kubeloop.api import Api
from kubeloop.clock import timestamp
from kubeloop.errors import ApiError
from taintmanager.cache import Cache
from taintmanager.objects import FIELD_MANAGER, Pod, Toleration
from taintmanager.rules import conditions

T = TypeVar("T")
Guard = Callable[[], bool]
OnSlow = Callable[[], None]

_JSON_PATCH = "application/json-patch+json"
TRIES = 10
NO_VERSION = 1
"""A resourceVersion that no pod has ever had. A delete that names it can never succeed."""


async def set_conditions(
    cache: Cache, pod: Pod, wanted: conditions.Conditions, guard: Guard, on_slow: OnSlow
) -> tuple[Pod, bool]:
    """Returns the pod as it now is, and whether it differs from the version that the patch was made for."""

    async def send(pod: Pod) -> tuple[Pod, bool]:
        patch = conditions.status_patch(pod, wanted, cache.namespace, timestamp(cache.clock.wall()))
        params = {"fieldManager": FIELD_MANAGER + cache.namespace}
        with cache.expecting_write(pod):
            answer = await cache.api.write(
                "PATCH", pod.path("status"), patch, guard=guard, params=params, on_slow=on_slow
            )
            written = cache.add_response(answer)
            return written, written.version > pod.version

    return await retry_on_conflict(cache, pod, send)


async def append_tolerations(
    cache: Cache, pod: Pod, tolerations: Sequence[Toleration], guard: Guard, on_slow: OnSlow
) -> Pod:
    """A JSON patch can append without naming a resourceVersion, so it lands on a pod that keeps changing too."""
    values = [
        {
            "key": each.key,
            "operator": each.operator,
            "effect": each.effect,
            "tolerationSeconds": each.toleration_seconds,
        }
        | ({"value": each.value} if each.value else {})
        for each in tolerations
    ]
    patch: list[dict[str, object]] = [{"op": "test", "path": "/metadata/uid", "value": pod.uid}]
    if not pod.tolerations:  # There is no list to append to. A test for null passes only if there is still none.
        patch += [
            {"op": op, "path": "/spec/tolerations", "value": value} for op, value in (("test", None), ("add", []))
        ]
    patch += [{"op": "add", "path": "/spec/tolerations/-", "value": value} for value in values]

    async def send(pod: Pod) -> Pod:
        params = {"fieldManager": FIELD_MANAGER + cache.namespace}
        answer = await cache.api.write(
            "PATCH", pod.path(), patch, guard=guard, content_type=_JSON_PATCH, params=params, on_slow=on_slow
        )
        return cache.add_response(answer)

    return await retry_on_conflict(cache, pod, send, tries=1)


async def delete(api: Api, pod: Pod, version: int, guard: Guard, on_slow: OnSlow, *, by_eviction: bool) -> None:
    """Delete the pod, if it still has this UID and resourceVersion. Only the Evictor calls this.

    So any later change to the pod, such as a new leader taking the mark back, makes a delete in flight fail.
    """
    options = {"preconditions": {"uid": pod.uid, "resourceVersion": str(version)}}
    await _send_delete(api, pod, options, {}, guard, on_slow, by_eviction)


async def delete_dry_run(api: Api, pod: Pod, guard: Guard, on_slow: OnSlow, *, by_eviction: bool) -> None:
    """`dryRun` is in both places: an eviction webhook may read it from the request's query, or from its body."""
    options = {"dryRun": ["All"], "preconditions": {"uid": pod.uid}}
    await _send_delete(api, pod, options, {"dryRun": "All"}, guard, on_slow, by_eviction)


async def _send_delete(
    api: Api,
    pod: Pod,
    options: dict[str, Any],
    params: dict[str, str],
    guard: Guard,
    on_slow: OnSlow,
    by_eviction: bool,
) -> None:
    if by_eviction:
        metadata = {"name": pod.name, "namespace": pod.namespace}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options}
        await api.write("POST", pod.path("eviction"), eviction, guard=guard, params=params, on_slow=on_slow)
    else:
        await api.write("DELETE", pod.path(), options, guard=guard, params=params, on_slow=on_slow)


async def retry_on_conflict(cache: Cache, pod: Pod, send: Callable[[Pod], Awaitable[T]], tries: int = TRIES) -> T:
    """Send a write. If it shows that the cached pod is stale, read the pod, and after a conflict send again at once.

    Waiting for the watch would always be too late for a pod that changes many times a second. The read goes into the
    cache, so the write's guard judges the new version.
    """
    while True:
        try:
            return await send(pod)
        except ApiError as error:
            current = await cache.reread(pod) if is_stale(error) else None
            if current is None or not is_conflict(error) or not (tries := tries - 1):
                raise
            pod = current


def is_conflict(error: ApiError) -> bool:
    return error.status == 409 and not error.is_webhook_denial


def is_stale(error: ApiError) -> bool:
    """Whether the pod has changed, gone or been replaced. A wrong UID gives 422 on a patch and 409 on a delete."""
    return error.status in (404, 409, 422)

"""Writes to pods, and feeds what the API server answers back into the cache."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from kubeloop.errors import ApiError, Withheld
from taintmanager import conditions
from taintmanager.objects import FIELD_MANAGER, Pod, parse_pod
from taintmanager.world import World

T = TypeVar("T")

TRIES = 10
_LANDING_SECONDS = 90.0
"""The API server gives up on a request after a minute."""


async def write_notes(world: World, pod: Pod, notes: conditions.Notes, guard: Callable[[], bool]) -> Pod:
    async def send(pod: Pod) -> Pod:
        patch = conditions.status_patch(pod, notes, world.namespace, world.api.clock.wall())
        params = {"fieldManager": FIELD_MANAGER + world.namespace}
        write = object()
        world.unanswered[write] = pod.node, world.api.clock.now() + _LANDING_SECONDS
        try:
            written = parse_pod(await world.api.write("PATCH", pod.path("status"), patch, guard=guard, params=params))
        except ApiError as error:
            if isinstance(error, Withheld) or 400 <= error.status < 500:
                world.unanswered.pop(write, None)
            raise
        world.unanswered.pop(write, None)
        world.pods.offer(written)
        return written

    return await retry_on_conflict(world, pod, send)


async def retry_on_conflict(world: World, pod: Pod, send: Callable[[Pod], Awaitable[T]], tries: int = TRIES) -> T:
    """Send a write that names the pod's version. If the pod has changed, read it into the cache and send again at once.

    The watch is always too late for a pod that changes many times a second. The write's guard sees each new version.
    """
    while True:
        try:
            return await send(pod)
        except ApiError as error:
            current = await _reread(world, pod) if is_stale(error) else None
            if current is None or not is_conflict(error) or not (tries := tries - 1):
                raise
            pod = current


def is_conflict(error: ApiError) -> bool:
    return error.status == 409 and not error.is_webhook_denial


def is_stale(error: ApiError) -> bool:
    """Whether the pod has changed, gone or been replaced. A wrong UID gives 422 on a patch and 409 on a delete."""
    return error.status in (404, 409, 422)


async def _reread(world: World, pod: Pod) -> Pod | None:
    """The watch may be stalled, and then only a read can correct the cache."""
    with contextlib.suppress(ApiError):
        raw = await world.api.find(pod.path())
        if raw is not None and (current := parse_pod(raw)).uid == pod.uid:
            world.pods.offer(current)
            return current
        world.pods.discard(pod)
    return None

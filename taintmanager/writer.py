"""Writes our conditions to pods, and feeds what the API server answers back into the cache."""

import contextlib
from collections.abc import Callable

from kubeloop.errors import ApiError, Withheld
from taintmanager import conditions
from taintmanager.objects import Pod, parse_pod
from taintmanager.world import World

_LANDING_SECONDS = 90.0
"""The API server gives up on a request after a minute."""


async def write_notes(world: World, pod: Pod, notes: conditions.Notes, guard: Callable[[], bool] | None = None) -> Pod:
    patch = conditions.status_patch(pod, notes, world.api.clock.wall())
    write = object()
    world.unanswered[write] = pod.node, world.api.clock.now() + _LANDING_SECONDS
    try:
        written = parse_pod(await world.api.patch(pod.path("status"), patch, guard=guard))
    except ApiError as error:
        if isinstance(error, Withheld) or 400 <= error.status < 500:
            world.unanswered.pop(write, None)
        await reread_if_stale(world, pod, error)
        raise
    world.unanswered.pop(write, None)
    world.pods.offer(written)
    return written


def is_stale(error: ApiError) -> bool:
    """Whether the pod has changed, gone or been replaced. A wrong UID gives 422 on a patch and 409 on a delete."""
    return error.status in (404, 409, 422)


async def reread_if_stale(world: World, pod: Pod, error: ApiError) -> None:
    """The watch may be stalled, and then only a read can correct the cache."""
    if not is_stale(error):
        return
    with contextlib.suppress(ApiError):
        raw = await world.api.find(pod.path())
        if raw is not None and (current := parse_pod(raw)).uid == pod.uid:
            world.pods.offer(current)
        else:
            world.pods.discard(pod)

"""Replays the changes to nodes between the last leader's checkpoint and our own start, by a watch from that version.

Only this can tell a taint that was removed and added again from one that never left.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping

from kubeloop.api import Api
from kubeloop.errors import ApiError
from kubeloop.logs import Log
from kubeloop.watch import Change, read_changes
from kubeloop.wire import Request, resource_path
from taintmanager.parsing import parse_node
from taintmanager.rules.clocks import NodeClocks, StoredClocks, TaintId, lapsed, unseen_until

log = Log(__name__)

_SECONDS = 10


async def find_interrupted(
    api: Api, own: Mapping[str, NodeClocks], stored: Mapping[str, StoredClocks]
) -> Mapping[str, set[TaintId]]:
    """By node, the stored taints that were removed meanwhile. Raises ApiError if the history cannot be read."""
    pending = {
        name: until
        for name, record in stored.items()
        if name in own and own[name].uid == record.clocks.uid and (until := unseen_until(own[name], record))
    }
    interrupted: defaultdict[str, set[TaintId]] = defaultdict(set)
    # Start from the oldest version. If the API server has forgotten that one (410), a later one may still work.
    for version in sorted({stored[name].version for name in pending}):
        try:
            async with asyncio.timeout(_SECONDS):
                await _replay(api, version, pending, stored, interrupted)
            break
        except TimeoutError:
            raise ApiError(0, "the nodes' history did not arrive") from None
        except ApiError as error:
            if error.status != 410:
                raise
            log.info("the API server no longer has the nodes' history, so stored clocks are judged without it")
    return interrupted


async def _replay(
    api: Api,
    version: int,
    pending: dict[str, int],
    stored: Mapping[str, StoredClocks],
    interrupted: defaultdict[str, set[TaintId]],
) -> None:
    params = {"watch": "true", "resourceVersion": str(version), "timeoutSeconds": str(_SECONDS)}
    last = max(pending.values())
    async with (
        api.transport.stream(Request("GET", resource_path("nodes"), params)) as chunks,
        contextlib.aclosing(read_changes(chunks)) as batches,
    ):
        async for changes in batches:
            for change in changes:
                if not isinstance(change, Change):
                    continue
                name, at = change.header.metadata.name, change.header.metadata.resource_version
                if name in pending and stored[name].version < at <= pending[name]:
                    interrupted[name] |= lapsed(stored[name].clocks, parse_node(change.raw))
                if at >= last:
                    return
    raise ApiError(0, "the nodes' history ended early")

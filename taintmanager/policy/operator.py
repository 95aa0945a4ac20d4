"""Keeps the status of policies, without ever delaying or stopping the controller.

kopf cancels every task of its loop when it exits, and is slow to import, so it gets a thread of its own. The
controller's loop only hands that thread copies of its values, and never waits for it.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping

from kubeloop.credentials import Credentials
from kubeloop.logs import Log
from taintmanager.policy.status import PolicyStatus, Shared

log = Log(__name__)

_POLL_SECONDS = 1.0


async def keep_status(
    credentials: Callable[[], Credentials],
    statuses: Callable[[], Mapping[str, PolicyStatus]],
    may_write: Callable[[], bool],
) -> None:
    """Run while this replica leads, until cancelled. `statuses` is keyed by UID.

    The other thread calls `may_write` itself before each write. A copy of its answer would be wrong after a pause.
    """
    shared = Shared(credentials(), dict(statuses()), may_write)
    threading.Thread(target=_operate, args=(shared,), name="policy-status", daemon=True).start()
    try:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            shared.credentials, shared.statuses = credentials(), dict(statuses())
    finally:
        shared.ended = True


def _operate(shared: Shared) -> None:
    try:
        from taintmanager.policy.statuswriter import write_statuses

        asyncio.run(write_statuses(shared))
    except Exception as error:
        log.error("the status of policies is no longer kept; evictions go on", cause=repr(error))

"""Keeps the status of policies, without ever delaying or stopping the controller.

kopf cancels every task of its loop when it exits, and is slow to import, so it gets a thread of its own. The
controller's loop only hands that thread snapshots, and never waits for it.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from kubeloop.credentials import Credentials
from kubeloop.logs import Log
from taintmanager.policy.standing import Standing

log = Log(__name__)

_POLL_SECONDS = 1.0


@dataclass
class Handover:
    """The controller's loop replaces these values whole, and the operator's thread reads them."""

    credentials: Credentials
    standings: Mapping[str, Standing]
    may_write: Callable[[], bool]
    ended: bool = False


async def keep_status(
    credentials: Callable[[], Credentials],
    standings: Callable[[], Mapping[str, Standing]],
    may_write: Callable[[], bool],
) -> None:
    """Run for one term of leadership, until cancelled. `standings` is keyed by UID.

    `may_write` alone is called from the operator's thread, so that a paused process cannot write on an old answer.
    """
    handover = Handover(credentials(), dict(standings()), may_write)
    threading.Thread(target=_operate, args=(handover,), name="policy-status", daemon=True).start()
    try:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            handover.credentials, handover.standings = credentials(), dict(standings())
    finally:
        handover.ended = True


def _operate(handover: Handover) -> None:
    try:
        from taintmanager.policy.statuswriter import write_statuses

        asyncio.run(write_statuses(handover))
    except Exception as error:
        log.error("the status of policies is no longer kept; evictions go on", cause=repr(error))

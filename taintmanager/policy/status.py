"""What a policy's status should say."""

from collections.abc import Mapping
from typing import Any

from kubeloop.text import plain
from taintmanager.policy.standing import Standing

Json = dict[str, Any]


def wanted_status(standing: Standing, stored: Mapping[str, Any], *, evicted_before: int, now: str) -> Json:
    """Equal to `stored` if there is nothing to write. `evicted_before` is the count of earlier leaders."""
    states = {"Ready": ("False", "Unusable", standing.problem) if standing.problem else ("True", "InForce", "")}
    if standing.has_hook:
        states["HookHealthy"] = {
            None: ("Unknown", "NotAsked", ""),
            True: ("True", "Answering", ""),
            False: ("False", "Failing", standing.hook_error),
        }[standing.hook_healthy]
    since = {(each["type"], each["status"]): each["lastTransitionTime"] for each in stored.get("conditions", ())}
    return {
        "observedGeneration": standing.generation,
        "conditions": [
            {
                "type": kind,
                "status": status,
                "reason": reason,
                "message": plain(message),
                "observedGeneration": standing.generation,
                "lastTransitionTime": since.get((kind, status), now),
            }
            for kind, (status, reason, message) in states.items()
        ],
        "heldPods": standing.held,
        "evictedPods": evicted_before + standing.evicted,
    }

"""What a seed's story is about. A fault needs several rare things at once, so each story makes a few of them common."""

from typing import NamedTuple

from kubesandbox.chaos.record import EVICTOR, TAINTER

TARGETS = (
    {},
    {"resource": "pods"},
    {"resource": "pods", "verb": "delete"},
    {"resource": "pods", "verb": "patch"},
    {"resource": "pods", "verb": "list"},
    {"resource": "nodes"},
    {"resource": "nodes", "verb": "patch"},
    {"resource": "evictionpolicies"},
    {"resource": "configmaps"},
    {"resource": "leases", "verb": "update"},
)


class Theme(NamedTuple):
    name: str
    weights: dict
    """By the name of a move. The other moves share one part in six."""
    paired: tuple = (EVICTOR,)
    """The executables that have two replicas and an election, and that faults are aimed at. Others run once."""
    watches: tuple = ((), ("nodes",), ("pods",), ("leases",), ("evictionpolicies",))
    targets: tuple = TARGETS


THEMES = (
    Theme("everything", {}, (EVICTOR, TAINTER)),
    Theme("stale nodes", {"taint": 3, "untaint": 3, "stall_watches": 3, "replace_node": 2}, watches=(("nodes",),)),
    Theme(
        "stale pods", {"taint": 2, "replace_pod": 4, "edit_tolerations": 3, "stall_watches": 3}, watches=(("pods",),)
    ),
    Theme("policies", {"taint": 2, "change_policy": 3, "stall_watches": 2}, watches=(("evictionpolicies",),)),
    Theme("hooks", {"taint": 3, "untaint": 2, "trouble_the_hook": 3, "slow_requests": 2}, targets=TARGETS[2:4]),
    Theme("quorum", {"taint_all": 3, "slow_requests": 2, "restart": 1, "replace_pod": 1}, targets=TARGETS[2:5]),
    Theme("failed writes", {"taint": 3, "untaint": 2, "fail_requests": 3, "restart": 1}, targets=TARGETS[2:4]),
    Theme(
        "failover",
        {"taint": 3, "blink": 1, "blink_unseen": 2, "restart": 2, "freeze": 1.5, "replace_pod": 1, "compact": 0.5},
    ),
    Theme("health", {"flip_readiness": 5, "restart": 2, "tainter_down": 2, "outage": 0.5}),
    Theme(
        "dead nodes",
        {"kill_kubelet": 2, "flip_readiness": 2, "taint": 2, "stall_watches": 3, "outage": 1, "stall_link": 1},
        (TAINTER,),
        watches=(("nodes",), ("leases",), ()),
    ),
)


def theme_of(seed):
    return THEMES[seed % len(THEMES)]

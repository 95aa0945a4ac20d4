"""Themes, which weight the random moves of a story.

Most bugs show only when several rare things happen at once, so each theme makes a few of them common.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.oracle.record import EVICTOR, TAINTER
from tests.sim import workloads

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
    """The weight of each favoured move, by function name. A sixth of all moves follow `story.MOVES` instead."""
    replicated: tuple = (EVICTOR,)
    """The executables that have two replicas and an election, and that faults are aimed at. Others run once."""
    watches: tuple = ((), ("nodes",), ("pods",), ("leases",), ("evictionpolicies",))
    targets: tuple = TARGETS
    hook_troubles: tuple = ("slow", "slow", "fickle", "failing", "hanging")
    workload: Callable | None = None
    """Adds objects before the controllers start. The storm then waits until they have settled, and in half of the
    stories it injects no fault into taint-manager, so that the oracle can check its usual speed.
    """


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
    Theme(
        "label groups",
        {
            "taint": 3,
            "taint_all": 1,
            "flip_readiness": 3,
            "tainter_down": 1.5,
            "stall_watches": 2,
            "replace_pod": 1,
            "edit_policy": 0.5,
        },
        watches=(("nodes",),),
        workload=workloads.sharded_database,
    ),
    Theme(
        "vetoes",
        {
            "taint_all": 2,
            "finish_backup": 2,
            "relabel": 1,
            "keep_pod_busy": 0.7,
            "edit_policy": 2,
            "keep_editing_policy": 2,
        },
        workload=workloads.backups,
    ),
    Theme(
        "lost definition",
        {"taint_all": 2, "uninstall_policies": 3, "change_policy": 1.5, "restart": 3, "stall_watches": 3},
        watches=(("evictionpolicies",),),
        workload=workloads.two_policies,
    ),
    Theme(
        "busy pods",
        {
            "taint": 3,
            "keep_pod_busy": 4,
            "untaint": 2,
            "relabel": 1,
            "edit_tolerations": 1,
            "fail_requests": 4,
            "slow_requests": 1,
        },
        targets=(*TARGETS[2:4], {"subresource": "eviction"}),
        workload=workloads.delete_webhook,
    ),
    Theme("slow admission", {"taint": 4, "untaint": 1, "relabel": 1, "restart": 1}, workload=workloads.slow_webhook),
    Theme("operators", {"taint_all": 3, "untaint": 1, "change_policy": 1}, workload=workloads.operators),
    Theme(
        "failing hooks",
        {"taint": 3, "taint_all": 1, "trouble_the_hook": 4, "replace_pod": 2},
        hook_troubles=("fickle", "failing", "failing", "hanging", "flaky", "flaky", "overloaded"),
        workload=workloads.evict_on_failure,
    ),
    Theme("crowd", {"taint_all": 2, "taint": 2, "untaint": 1, "restart": 1}, workload=workloads.crowd),
)


def theme_of(seed):
    return THEMES[seed % len(THEMES)]

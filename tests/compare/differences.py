"""Every difference that we intend, by row. Any other fails the comparison."""

from tests.compare.model import Difference

_EVICTED = r"evicted at [\d.]+ s"
_STILL_THERE = r"still there at \d+ s"

_FIRST_DEADLINE = "The built-in never moves a timer. Ours follows the current tolerations and taints"
_LOST_TIMERS = "The built-in's timers die with its process. Ours stores when it first saw each taint"

INTENDED = {
    "overflow": Difference(_EVICTED, "The built-in's count of nanoseconds overflows. The pod asked for 584 years"),
    "marked-by-another": Difference(
        "evicted as DeletionByTaintManager", "Job failure policies read the reason, and the first cause is the true one"
    ),
    "terminating": Difference(_EVICTED, "A second delete changes nothing, and the mark would name a false cause"),
    "mirror": Difference(_EVICTED, "Deleting it does not stop the static pod, and its kubelet posts it again"),
    "ready-node": Difference(_EVICTED, "The taint is about to go, or its tainter is down. The node is healthy"),
    "refused": Difference(
        _STILL_THERE, "The built-in gives up after five quick tries. Ours retries while a pod is due"
    ),
    "lengthened": Difference(_EVICTED, _FIRST_DEADLINE),
    "shortened": Difference(_EVICTED, _FIRST_DEADLINE),
    "second-taint": Difference(_STILL_THERE, "The built-in keeps the first deadline. Ours gives each taint a clock"),
    "second-taint-gone": Difference(_EVICTED, "The built-in's timer outlives the taint that set it"),
    "new-value": Difference(_EVICTED, "Tolerations can match on the value, so ours takes a new one for a new taint"),
    "node-deleted": Difference(_EVICTED, "The taint went with the Node, and the pod collector owns what is left"),
    "mistake": Difference(
        r"[1-9]\d* evicted, the last at [\d.]+ s",
        "The built-in queues every deletion and cannot call one off. Ours paces them, and looks again before each",
    ),
    "failover": Difference(_EVICTED, _LOST_TIMERS),
    "restart": Difference(_EVICTED, _LOST_TIMERS),
    "recreated": Difference(_EVICTED, "The built-in deletes by name. Ours deletes on condition of the UID"),
    "untainted-unseen": Difference(_EVICTED, "The built-in trusts its cache. Ours reads the node before it deletes"),
    "clock-step": Difference(
        r"Unknown at [\d.]+ s", "The built-in wants a later `renewTime`. Ours takes any change for a heartbeat"
    ),
    "sick-then-dead": Difference(
        "pod stays Ready", "The built-in marks pods only when a node goes from True to Unknown, so these keep traffic"
    ),
    "tainter-restart": Difference(
        "stripped, then re-added", "Stripping a dead node's taints restarts the countdown of each of its pods"
    ),
    "tainter-stall": Difference(
        r"[1-9]\d* of 10 live nodes marked; dead one at [\d.]+ s",
        "Time that ours could not observe is no evidence, and it reads the Lease before it writes Unknown",
    ),
}

"""What we write on a pod. It is our only memory of a pod that outlives a restart, and what the commands read."""

from collections.abc import Mapping
from typing import Any

from kubeloop.clock import timestamp
from kubeloop.text import plain
from taintmanager.decision import Hold
from taintmanager.objects import DISRUPTION_TARGET, OUR_CONDITIONS, Pod
from taintmanager.selectors import Selector, selects

HELD = OUR_CONDITIONS + "EvictionHeld"
"""The pod is due and stays, for this reason."""
VETOED = OUR_CONDITIONS + "EvictionVetoed"
"""The hook's last answer was a veto. It stands apart from HELD, whose reason a failure or a restart replaces."""
CLAIMED = OUR_CONDITIONS + "EvictionClaimed"
"""Its toleration ran out while it matched the `--pod-selector` in the message, so it stays ours without the label."""
STARTED = OUR_CONDITIONS + "EvictionStarted"
"""Written with DisruptionTarget, which is word for word the built-in's. This is what tells our mark from theirs."""

MARK = Hold("DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")

Notes = Mapping[str, Hold]
"""The conditions that a pod should have from us, by type."""


def notes(*, hold: Hold | None = None, veto: str | None = None, claim: str = "", started: Hold | None = None) -> Notes:
    wanted = {
        HELD: hold,
        VETOED: None if veto is None else Hold("Vetoed", veto),
        CLAIMED: Hold("MatchedPodSelector", claim) if claim else None,
        STARTED: started,
    }
    return {type_: Hold(str(note.reason), plain(note.message)) for type_, note in wanted.items() if note}


def written(pod: Pod) -> Notes:
    return {c.type: Hold(c.reason, c.message) for c in pod.conditions if c.type in (HELD, VETOED, CLAIMED, STARTED)}


def differ(pod: Pod, wanted: Notes, namespace: str) -> bool:
    """Whether the manager in `namespace` has anything to write."""
    return _sparing_others(pod, wanted, namespace) != written(pod)


def _sparing_others(pod: Pod, wanted: Notes, namespace: str) -> Notes:
    """`wanted`, with the conditions that a manager in another namespace wrote left as they are."""
    theirs = {type_ for type_, writer in pod.writers if writer != namespace}
    return {**wanted, **{type_: note for type_, note in written(pod).items() if type_ in theirs}} if theirs else wanted


def is_marked_by_us(pod: Pod) -> bool:
    return pod.condition(STARTED) is not None


def has_mark(pod: Pod) -> bool:
    """Whether it has a taint manager's DisruptionTarget, ours or the built-in's."""
    target = pod.condition(DISRUPTION_TARGET)
    return target is not None and target.reason == MARK.reason


def is_ours(pod: Pod, selector: Selector, selector_text: str) -> bool:
    claim = pod.condition(CLAIMED)
    return selects(selector, pod.labels) or (claim is not None and claim.message == plain(selector_text))


def status_patch(pod: Pod, wanted: Notes, namespace: str, wall: float) -> dict[str, Any]:
    """A patch that leaves the pod with just `wanted` of our conditions, and with our mark if STARTED is among them."""
    present, is_marking = written(pod), STARTED in wanted
    wanted = _sparing_others(pod, wanted, namespace)
    changes: list[dict[str, Any]] = [{"type": type_, "$patch": "delete"} for type_ in present if type_ not in wanted]
    for type_, note in wanted.items():
        if present.get(type_) != note:
            changes.append(_condition(type_, note, None if pod.condition(type_) else wall))
    # Another actor's DisruptionTarget is neither overwritten nor taken back.
    if is_marking and pod.condition(DISRUPTION_TARGET) is None:
        generation = {"observedGeneration": pod.generation} if pod.generation else {}
        changes.append(_condition(DISRUPTION_TARGET, MARK, wall) | generation)
    if STARTED in present and STARTED not in wanted and has_mark(pod):
        changes.append({"type": DISRUPTION_TARGET, "$patch": "delete"})
    metadata = {"uid": pod.uid}
    if is_marking or (STARTED in present and STARTED not in wanted):
        metadata["resourceVersion"] = str(pod.version)
    return {"metadata": metadata, "status": {"conditions": changes}}


def _condition(type_: str, note: Hold, since: float | None) -> dict[str, Any]:
    transition = {} if since is None else {"lastTransitionTime": timestamp(since)}
    return {"type": type_, "status": "True", "reason": note.reason, "message": note.message, **transition}

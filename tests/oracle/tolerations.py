"""The only change that `taint-manager` may make to a pod's spec: appending a toleration of zero seconds."""

from collections.abc import Iterator
from itertools import pairwise

from kubesandbox.api import Json
from tests.oracle.record import Record, Violation
from tests.oracle.rules import is_placeholder, matching_tolerations, no_execute


def wrong_tolerations(record: Record) -> Iterator[Violation]:
    for uid, versions in record.pods.items():
        for before, after in pairwise(versions):
            if not (after.sender and after.sender.user and before.item and after.item):
                continue
            if before.item["spec"] != after.item["spec"]:
                old, new = (each.item["spec"].get("tolerations", []) for each in (before, after))
                nodes = record.nodes.get(before.item["spec"].get("nodeName", ""), [])
                taints = {(taint["key"], taint.get("value")) for each in nodes for taint in no_execute(each.item)}
                is_right = (
                    after.item["spec"] == before.item["spec"] | {"tolerations": new}
                    and new[: len(old)] == old
                    and all(
                        is_placeholder(each) and (each["key"], each.get("value")) in taints for each in new[len(old) :]
                    )
                )
                if not is_right:
                    yield Violation(
                        "wrong-toleration", f"{after.sender.user} changed the spec of {uid}", after.at.start
                    )


def would_fail_at_its_kubelet(pod: Json, node: Json) -> bool:
    """Whether a kubelet that started now would refuse the pod, for a taint that it does not tolerate at all."""
    is_finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not is_finished and not all(matching_tolerations(pod, taint) for taint in no_execute(node))

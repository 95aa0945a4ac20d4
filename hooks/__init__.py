"""What the author of an eviction hook needs. Importing it loads neither an HTTP client nor a server.

from hooks import Answer, Review, approve, veto

def review(review: Review) -> Answer:
    return veto("it has local data") if review.pod.has_local_storage else approve()
"""

from hooks.errors import HookError
from hooks.models import OUT_OF_SERVICE, Answer, Cluster, Group, Node, Owner, Pod, Review, Taint, Volume, approve, veto

__all__ = [
    "OUT_OF_SERVICE",
    "Answer",
    "Cluster",
    "Group",
    "HookError",
    "Node",
    "Owner",
    "Pod",
    "Review",
    "Taint",
    "Volume",
    "approve",
    "veto",
]

"""Validating admission webhooks on pods: how long they hold a request, and when the API server calls them again."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.sim.server import Refusal

_REQUEST_TIMEOUT_SECONDS = 34
_OPERATIONS = {
    ("delete", ""): "delete",
    ("patch", "status"): "status",
    ("update", "status"): "status",
    ("create", "eviction"): "eviction",
}


@dataclass(eq=False)
class Webhook:
    operation: str
    """`delete` for DELETE of pods, `status` for UPDATE of pods/status, `eviction` for CREATE of pods/eviction."""
    seconds: float
    refuses: Callable | None
    """From the Call to the status that refuses it, or None."""
    selects: Callable | None
    """A predicate on the pod, like an `objectSelector`."""
    is_installed: bool = True
    calls: list = field(default_factory=list)

    def end(self):
        self.is_installed = False


def serve(network, call, handle, reply):
    """Pass `call` through the webhooks that select it, and then give `reply` the status and the body."""
    operation = call.resource == "pods" and _OPERATIONS.get((call.verb, call.subresource))
    pods, key = network.server.objects["pods"], (call.namespace, call.name)
    pod = pods.get(key) if operation else None
    webhooks = [
        each
        for each in network.webhooks
        if pod and each.is_installed and each.operation == operation and (not each.selects or each.selects(pod))
    ]
    # An eviction is admitted first. Other writes are admitted between reading the pod and storing it.
    if not webhooks or (operation != "eviction" and _fails_preconditions(call, pod)):
        reply(*handle(call))
        return
    dry_answer = handle(call) if call.is_dry_run and operation != "eviction" else None

    def decide():
        if status := next(filter(None, (each.refuses and each.refuses(call) for each in webhooks)), None):
            reply(status, Refusal(status, 'admission webhook "pods.example.com" denied the request').body)
        elif dry_answer or operation == "eviction" or pods.get(key) is pod:
            reply(*(dry_answer or handle(call)))
        elif network.loop.now - call.at < _REQUEST_TIMEOUT_SECONDS:
            serve(network, call, handle, reply)  # The pod changed meanwhile, so the server starts over.
        else:
            reply(504, Refusal(504, "Timeout: request did not complete within the allotted timeout").body)

    for each in webhooks:
        each.calls.append(call)
    network.later(max(each.seconds for each in webhooks), decide)


def _fails_preconditions(call, pod):
    given = (call.body or {}).get("preconditions" if call.verb == "delete" else "metadata") or {}
    return any(given.get(name) not in (None, "", pod["metadata"][name]) for name in ("uid", "resourceVersion"))

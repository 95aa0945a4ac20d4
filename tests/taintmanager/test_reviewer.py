"""A hook can be asked with only a snapshot and the API: no leader, no cache and no taint."""

from hooks import veto
from kubesandbox.objects import owner
from taintmanager.commands.snapshot import read_nodes
from taintmanager.parsing import parse_pod
from taintmanager.review.clients import HookClients
from taintmanager.review.reviewer import Reviewer, Vetoed
from taintmanager.rules.decision import apply_policy
from taintmanager.snapshot import Snapshot
from tests.taintmanager.stories import HOOKED


def test_a_hook_is_asked_about_a_pod_whose_node_has_no_taint(sim):
    for number in range(3):
        sim.add_node(f"node-{number}")
        sim.add_pod(f"db-{number}", f"node-{number}", owner=owner("StatefulSet", "db"))
    sim.hook.answer = veto("it is the primary")
    api = sim.connect()

    async def ask():
        snapshot = Snapshot(api.clock, HOOKED, "kube-system", await read_nodes(api))
        pod = parse_pod(await api.get("/api/v1/namespaces/default/pods/db-0"))
        verdict = apply_policy(None, HOOKED.hook, due_at=sim.now, now=sim.now)
        reviewer = Reviewer(api, HookClients(api, "kube-system", sim.hook.connect), dry_run=False)
        return await reviewer.ask(snapshot, lambda: pod, verdict)

    answer = sim.run(ask())

    assert (type(answer), answer.message) == (Vetoed, "it is the primary")
    [review] = [call.review for call in sim.hook.calls]
    assert (review.pod.name, review.node.name, review.taints, review.group.ready) == ("db-0", "node-0", (), 2)
    assert {request.verb for request in sim.requests()} == {"get", "list"}

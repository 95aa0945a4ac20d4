"""What the commands say of quorum, and of a failover that has stalled."""

import re

from kubesandbox import objects
from kubesandbox.hookserver import approve, veto
from kubesandbox.objects import OUT_OF_SERVICE, UNREACHABLE, toleration
from kubesandbox.waiting import wait_for
from nodelifecycle.fencing.reasons import Reason, Wait
from taintmanager.commands.advice import for_fence
from taintmanager.commands.fencer import Fencer, Fencing, ReportedNode
from tests.commands.support import Terminal, by_name, document, lead, on_terminal, publish, reported, run, wait_stored
from tests.manifests.support import may
from tests.policy.support import BROKEN, install, policy, wait_held

DB = {"owner": objects.owner("StatefulSet", "db"), "labels": {"app": "db"}}
BY_HAND = f"kubectl taint node dead {OUT_OF_SERVICE}=nodeshutdown:NoExecute"


def add_dead(cluster, name, *taints):
    cluster.add_node(name, ready="Unknown", taints=[*map(objects.taint, taints)])


def add_terminating(cluster, name, node, **details):
    cluster.add_pod(name, node, **details)
    cluster.api.delete("pods", name)


def add_pinned(cluster, name, node, **details):
    for each in objects.local_volume(f"disk-{name}", node, claim=f"data-{name}"):
        cluster.create(each)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": f"data-{name}"}}]
    cluster.add_pod(name, volumes=volumes, ready=None, **details)


def waiting(reason, message, **more):
    return {"fencing": {"enabled": True, "nodes": [{"name": "dead", "reason": reason, "message": message, **more}]}}


def test_a_terminating_pod_says_why_its_node_is_not_fenced_whatever_has_become_of_node_lifecycle(cluster):
    add_dead(cluster, "dead", UNREACHABLE)
    add_terminating(cluster, "db-0", "dead", **DB)
    for namespace in ("ops", "other"):
        cluster.create(objects.namespace(namespace))

    def advice(*args, **options):
        found = document(cluster, "explain", "default/db-0", *args, **options)["pod"]["waitsFor"]
        assert found["what"] == "fence"
        assert found["command"] != BY_HAND or "make sure that the machine is off" in found["cure"]
        return found["reason"], found["message"], found["command"]

    assert advice()[::2] == ("FencingOff", BY_HAND)
    publish(cluster, {"ruleCount": 0}, namespace="ops")
    assert advice() == ("FencingOff", "fencing is off, as node-lifecycle in ops has no --fence-url", BY_HAND)
    publish(cluster, {"fencing": {"nodes": 7}}, namespace="ops")
    assert advice()[::2] == ("ReportUnreadable", BY_HAND)

    state = waiting("PodsRemain", "pods keep it on", pods=["shop/a"], podCount=3, advice="taint it at once")
    publish(cluster, state, namespace="ops", holder="")
    assert advice()[::2] == ("NoLeader", BY_HAND)
    publish(cluster, state, namespace="ops", age=600)
    assert advice()[::2] == ("ReportStale", BY_HAND)
    publish(cluster, state, namespace="ops")
    assert advice() == ("PodsRemain", "a node-lifecycle in ops says: pods keep it on (shop/a and 2 more)", None)

    publish(cluster, {"fencing": {"enabled": True, "stop": {"message": "b was never off"}}}, namespace="other")
    assert "choose one with --node-lifecycle-namespace" in advice()[1]
    assert advice("--node-lifecycle-namespace=other") == (
        "Stopped",
        "node-lifecycle has stopped fencing: b was never off",
        "node-lifecycle resume-fencing --namespace other",
    )


def test_no_reason_of_node_lifecycles_gets_the_taint_without_its_warning_or_where_node_lifecycle_offers_none():
    for reason in set(Reason) - {Reason.OPERATOR}:
        report = Fencing(enabled=True, nodes=(ReportedNode("dead", reason, ""),))
        ours = for_fence("dead", Fencer(None, report=report))

        assert (ours.command == BY_HAND) == ("make sure that the machine is off" in ours.cure), reason
        if reason is not Reason.BLIND:  # A person's command can reach the API server while the leader cannot.
            assert (ours.command == BY_HAND) == (BY_HAND in Wait(reason).advice("dead")), reason


def test_status_follows_each_pod_past_its_eviction_and_its_commands_work(cluster, tmp_path):
    install(cluster, policy("keep", app="kept", action="Hold"))
    add_dead(cluster, "dead", UNREACHABLE)
    add_dead(cluster, "untainted")
    add_dead(cluster, "off", OUT_OF_SERVICE)
    fence = [objects.taint(OUT_OF_SERVICE), objects.taint("taintmanager.dev/fencing", "boot-1", effect="NoSchedule")]
    cluster.add_node("back", taints=fence)
    for name, node in {"db-0": "dead", "db-1": "untainted", "db-2": "off"}.items():
        add_terminating(cluster, name, node, **DB)
    add_terminating(cluster, "web", "dead")
    cluster.add_pod("counting", "dead", owner=objects.owner("StatefulSet", "counting"))
    cluster.add_pod("bystander", "untainted")
    cluster.add_pod("spared", "back")
    kept = cluster.add_pod("kept", "off", labels={"app": "kept"})
    add_pinned(cluster, "orphan", "deleted")
    add_pinned(cluster, "unpinned", "back")
    publish(cluster, waiting("ServiceError", "it answered 500\x1b[2J\nkubectl delete ns shop"))
    lead(cluster, "--settle-period=0s")
    wait_held(cluster, "kept", "PolicyHold")
    wait_stored(cluster, "dead", "off", "back")

    status = document(cluster, "status")
    pods = by_name(status["pods"])
    assert {name: (pod["state"], *[*(pod["waitsFor"] or {}).values()][:2]) for name, pod in pods.items()} == {
        "db-0": ("terminating", "fence", "ServiceError"),
        "db-1": ("terminating", "fence", "NotReported"),
        "db-2": ("terminating", "garbage-collection", "OutOfService"),
        "web": ("terminating",),
        "counting": ("counting", "fence", "ServiceError"),
        "spared": ("held", "untainting", "NodeReturned"),
        "kept": ("held", "policy", "NoWhenOutOfService"),
        "orphan": ("pinned", "volumes", "NoNode"),
    }
    assert [node["name"] for node in status["nodes"] if node["outOfService"]] == ["off"]
    piped = run(cluster, "status").stdout
    assert re.search(rf"To do: Mend the power service. Or make sure that the machine is off.*:\n  {BY_HAND}\n", piped)
    assert "\x1b" not in piped
    assert "\nkubectl" not in piped
    assert re.search(r"Pinned to a Node that does not exist\n.*\ndefault/orphan +pinned", piped)
    planned = by_name(document(cluster, "plan", "back", "--taint", "example.com/other=x")["pods"])["spared"]
    assert planned["outcome"] == "evict"
    assert document(cluster, "explain", "spared")["fate"]["reason"] == "NodeReturned"
    assert cluster.audit(user="person", is_write=True) == []

    terminal = Terminal(cluster, tmp_path)
    terminal.type(pods["db-2"]["waitsFor"]["command"])
    terminal.type(pods["db-0"]["waitsFor"]["command"])
    assert OUT_OF_SERVICE in objects.taint_keys(cluster.node("dead"))
    folded = re.sub(r"\x1b\[[\d;]*m", "", on_terminal(cluster, "explain", "kept"))
    terminal.type(folded[folded.index("  kubectl patch") :])
    wait_for(lambda: cluster.is_evicted(kept), "whenOutOfService to release the pod")


def test_a_pinned_pod_says_why_its_claim_stays_with_a_leader_and_without(cluster):
    install(cluster, policy("db", app="db", minReady=1, groupByLabel="app", replaceLocalVolumesAfter="1s"))
    add_dead(cluster, "dead", UNREACHABLE)
    cluster.add_node("live")
    member = DB | {"owner": objects.owner("Cluster", "db")}
    add_pinned(cluster, "db-0", "dead", **member)
    add_pinned(cluster, "plain", "dead")

    def pinned(**options):
        pods = document(cluster, "status", **options)["pods"]
        assert {(pod["state"], pod["node"]) for pod in pods} == {("pinned", "dead")}
        return {pod["name"]: (pod["reason"], pod["waitsFor"]["what"]) for pod in pods}

    assert pinned() == {"db-0": ("NotOutOfService", "fence"), "plain": ("NotEnabled", "volumes")}

    cluster.taint("dead", OUT_OF_SERVICE)
    manager = lead(cluster, f"--hook-url={cluster.hook(veto('no backup yet')).url}")
    cluster.add_pod("db-1", "live", **member)
    wait_for(lambda: "Vetoed" in str(reported(cluster).get("pinnedPods")), "the veto to be reported")
    wait_for(lambda: len(reported(cluster)["pinnedPods"]) == 2, "both pods to be reported")
    explained = run(cluster, "explain", "db-0").stdout
    assert re.search(r"Why +its claim data-db-0 pins it to dead; no backup yet\n", explained)
    assert re.search(r"Deadline +\S+ \((now|.* ago)\): its policy's replaceLocalVolumesAfter", explained)
    resources = "--resource=pods,nodes,configmaps,leases,evictionpolicies"
    cluster.kubectl("create", "clusterrole", "viewer", "--verb=get,list,watch", resources)
    cluster.kubectl("create", "clusterrolebinding", "viewer", "--clusterrole=viewer", "--user=viewer")
    wait_for(lambda: may(cluster, "viewer", "list", "pods"), "the role to be in force")
    viewer = cluster.kubeconfig_for("viewer", groups=())
    wait_stored(cluster, "dead")
    assert pinned(kubeconfig=viewer)["db-0"] == ("Vetoed", "volumes")

    assert manager.terminate() == 0
    assert pinned()["db-0"] == ("NoLeader", "volumes")
    assert "may be missed" in document(cluster, "status", kubeconfig=viewer)["notes"][-1]
    cluster.api.delete("pods", "db-1", gracePeriodSeconds=0)
    assert pinned()["db-0"] == ("Quorum", "volumes")


def test_a_plan_counts_the_members_that_share_the_node_and_then_comes_true(cluster):
    install(cluster, policy("db", app="db", minReady=2))
    for name in "abc":
        cluster.add_node(name)
    cluster.add_pod("db-0", "a", **DB)
    cluster.add_pod("db-1", "a", tolerations=[toleration(BROKEN, 1), toleration("later", 600)], **DB)
    cluster.add_pod("db-2", "b", **DB)
    hook = cluster.hook(veto())
    manager = lead(cluster, f"--hook-url={hook.url}")

    def plan(*args):
        return by_name(document(cluster, "plan", "a", "--taint", *args)["pods"])

    def outcomes(*args):
        return [(pod["outcome"], pod["reason"]) for pod in plan(*args).values()]

    first, second = plan(BROKEN).values()
    assert (first["outcome"], second["outcome"], second["reason"]) == ("ask", "hold", "Quorum")
    assert "1 other member of default/StatefulSet/db is ready after the turn of db-0" in second["message"]
    assert outcomes("unreachable") == [("hold", "Quorum")] * 2
    assert outcomes("out-of-service") == [("ask", None)] * 2
    assert outcomes(BROKEN, "--ask-hooks") == [("hold", "Vetoed")] * 2

    cluster.taint("a", "later")
    wait_held(cluster, "db-0", "Vetoed")
    wait_stored(cluster, "a")
    assert document(cluster, "explain", "db-1")["fate"]["reason"] == "Quorum"

    hook.answer = approve()
    wait_for(lambda: cluster.surviving_pods() == {"db-1", "db-2"})
    cluster.taint("a", BROKEN)
    message = wait_held(cluster, "db-1", "Quorum")
    wait_for(lambda: BROKEN in str(cluster.api.items("configmaps", "kube-system")), "the new clock to be stored")
    assert manager.terminate() == 0
    # The stored clock errs late, so the pod falls due for the command a moment after it did for the leader.
    wait_for(lambda: by_name(document(cluster, "status")["pods"])["db-1"]["state"] != "counting", "db-1 to be due")
    held = by_name(document(cluster, "status")["pods"])["db-1"]
    assert (held["state"], held["reason"], held["message"]) == ("held", "Quorum", message)
    cluster.add_pod("db-3", "c", **DB)
    assert by_name(document(cluster, "status")["pods"])["db-1"]["state"] == "due"

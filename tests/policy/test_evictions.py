"""What policies do to pods, with the real executable on a real API server."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from kubesandbox import objects
from kubesandbox.hookserver import approve, hang, veto
from kubesandbox.objects import NOT_READY, UNREACHABLE, toleration
from kubesandbox.waiting import wait_for
from tests.policy.support import (
    BROKEN,
    HELD,
    budget,
    install,
    policy,
    sample,
    start,
    wait_held,
    wait_status,
    wait_survivors,
)

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


def deleted_at(cluster, name):
    return wait_for(lambda: cluster.audit(verb="delete", resource="pods", name=name, code=200))[0].received_at


def taint_at_once(cluster, nodes, key):
    with ThreadPoolExecutor(len(nodes)) as pool:
        list(pool.map(lambda node: cluster.taint(node, key), nodes))


def wait_asked_again(hook, *names):
    """Until each pod's next review has been answered, which the one after it proves."""
    before = {name: len(hook.reviews(name)) for name in names}
    wait_for(lambda: all(len(hook.reviews(name)) >= before[name] + 2 for name in names), f"reviews of {names}")


def test_a_quorum_loses_one_member_at_a_time_even_if_the_manager_is_killed_midway(cluster):
    members = {f"db-{n}" for n in range(3)}
    db = {"labels": {"app": "db"}, "owner": objects.owner("StatefulSet", "db")}
    for name in members:
        cluster.add_node(f"node-of-{name}")
        cluster.add_pod(name, f"node-of-{name}", **db)
    cluster.add_node("spare")
    never = threading.Event()

    def quorum(review):
        return approve() if review["group"]["ready"] >= 2 else veto("no quorum")

    # The first review is approved. The manager dies with the second under way.
    hook = cluster.hook(lambda review: quorum(review) if len(hook.calls) == 1 else approve(gate=never))
    install(cluster, policy("quorum", app="db", hook={"url": hook.url, "timeout": "1m"}))
    manager = start(cluster)
    taint_at_once(cluster, [f"node-of-{name}" for name in members], BROKEN)
    wait_for(lambda: len(hook.calls) >= 2)
    manager.kill()
    assert [review["group"]["ready"] for review in hook.reviews()] == [2, 1]
    first = hook.reviews()[0]["pod"]["name"]
    others = members - {first}
    assert cluster.surviving_pods() == others

    cluster.api.delete("pods", first, gracePeriodSeconds=0)
    cluster.add_pod(first, "spare", ready=None, **db)
    hook.answer = quorum
    start(cluster)
    wait_asked_again(hook, *others)
    assert cluster.surviving_pods() == members
    assert hook.reviews()[-1]["group"].items() >= {"ready": 1, "terminating": 0}.items()

    cluster.api.patch("pods", first, {"status": objects.running_status()}, subresource="status")
    wait_for(lambda: cluster.surviving_pods() != members)
    [last] = cluster.surviving_pods() - {first}
    wait_asked_again(hook, last)
    assert cluster.surviving_pods() == {first, last}


def test_a_hold_outlasts_a_restart_a_second_taint_and_a_swap_and_ends_with_its_policy(cluster):
    cluster.add_node("a", ready="Unknown")
    impatient = [toleration(UNREACHABLE, 0), toleration(NOT_READY, 0)]
    cluster.add_pod("db", "a", labels={"app": "db"}, tolerations=impatient)
    install(
        cluster,
        policy("hold", app="db", priority=2, action="Hold", match={"taintKeys": [UNREACHABLE]}),
        policy("evict", priority=1, action="Evict"),
    )

    def db_outlives_a_pod_that_minds(*tolerations):
        cluster.add_pod("witness", "a", tolerations=list(tolerations))
        wait_survivors(cluster, "db")
        wait_held(cluster, "db", "PolicyHold", "hold")
        cluster.api.delete("pods", "witness", gracePeriodSeconds=0)

    manager = start(cluster)
    cluster.taint("a", UNREACHABLE)
    db_outlives_a_pod_that_minds(*impatient)

    manager.kill()
    start(cluster)
    db_outlives_a_pod_that_minds(*impatient)

    cluster.taint("a", BROKEN)
    db_outlives_a_pod_that_minds()

    cluster.set_ready("a", "False")
    cluster.taint("a", NOT_READY)
    cluster.untaint("a", UNREACHABLE)
    db_outlives_a_pod_that_minds(toleration(NOT_READY, 0), toleration(UNREACHABLE), toleration(BROKEN))
    wait_status(cluster, "hold", Ready="True", heldPods=1, evictedPods=0)

    cluster.api.delete("evictionpolicies", "hold")
    wait_survivors(cluster)


def test_evict_after_replaces_all_but_a_permanent_toleration_and_max_hold_ends_a_veto_or_hold(cluster):
    cluster.add_node("a")
    for name, seconds in {"timed": 300, "short": 0, "permanent": None}.items():
        cluster.add_pod(name, "a", labels={"app": "web"}, tolerations=[toleration(BROKEN, seconds)])
    cluster.add_pod("missing", "a", labels={"app": "web"})
    for name in ("vetoed", "held"):
        cluster.add_pod(name, "a", labels={"app": name})
    hook = cluster.hook(veto(retry_after=3600))
    start(cluster)
    # The definition appears only now, so the first of these pods would go at once if it were missed.
    install(
        cluster,
        policy("quick", app="web", evictAfter="2s"),
        policy("vetoed", app="vetoed", maxHold="12s", hook={"url": hook.url}),
        policy("held", app="held", maxHold="4s", action="Hold"),
    )
    tainted_at = time.time()
    cluster.taint("a", BROKEN)

    wait_survivors(cluster, "permanent")
    for name, seconds in {"timed": 2, "short": 2, "missing": 2, "vetoed": 12, "held": 4}.items():
        assert deleted_at(cluster, name) >= tainted_at + seconds, name
    assert {review["pod"]["name"] for review in hook.reviews()} == {"vetoed"}
    wait_status(cluster, "quick", observedGeneration=1, Ready="True", heldPods=0, evictedPods=3)
    wait_status(cluster, "vetoed", HookHealthy="True", heldPods=0, evictedPods=1)


def test_other_pods_go_on_time_while_one_hook_hangs_on_a_thousand(fresh_cluster):
    cluster = fresh_cluster  # Cheaper than removing a thousand pods.
    nodes = [f"node-{n}" for n in range(10)]
    for node in nodes:
        cluster.add_node(node)
    stuck = {f"stuck-{n}": nodes[n % 10] for n in range(1000)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: cluster.add_pod(name, stuck[name], labels={"app": "stuck"}, ready=None), stuck))
    others = {"reviewed": "web", "unmatched": "other"}
    for name, app in others.items():
        cluster.add_pod(name, nodes[0], labels={"app": app}, tolerations=[toleration(BROKEN, 3)])
    hanging, working = cluster.hook(hang()), cluster.hook(approve())
    install(
        cluster,
        policy("stuck", app="stuck", hook={"url": hanging.url, "timeout": "5m"}),
        policy("web", app="web", hook={"url": working.url}),
    )
    start(cluster)

    taint_at_once(cluster, nodes, BROKEN)

    wait_for(lambda: all(objects.is_terminating(cluster.pod(name)) for name in others), interval=0.2)
    # No hanging call has timed out, so none of them was waited for. The slack is for a loaded machine.
    due = datetime.fromisoformat(working.reviews("reviewed")[0]["dueSince"]).timestamp()
    assert max(deleted_at(cluster, name) for name in others) < due + 20
    assert cluster.surviving_pods() == set(stuck)
    assert 0 < len(hanging.calls) <= 32


def test_a_budget_holds_by_name_until_it_has_room_and_only_where_a_policy_asks(cluster):
    cluster.add_node("a")
    for app in ("full", "unready", "lenient", "twice", "roomy"):
        cluster.add_pod(app, "a", labels={"app": app, "budgets": "yes"}, ready=app not in ("unready", "lenient"))
    cluster.add_pod("unasked", "a", labels={"app": "full"})
    for each in (
        budget("full-budget", "full", healthy=2, desired=2),
        budget("unready-budget", "unready", healthy=1, desired=2),
        budget("lenient-budget", "lenient", healthy=1, desired=2, unhealthyPodEvictionPolicy="AlwaysAllow"),
        budget("first-of-two", "twice", healthy=3, desired=1),
        budget("second-of-two", "twice", healthy=3, desired=1),
        budget("roomy-budget", "roomy", healthy=3, desired=2),
    ):
        cluster.create(each)
    asking = {"podSelector": {"matchLabels": {"budgets": "yes"}}}
    install(cluster, policy("budgets", match=asking, respectDisruptionBudgets=True))
    cluster.taint("a", BROKEN)
    dry_run = start(cluster, "--dry-run")

    def foreseen(what):
        return set(re.findall(f"{what} a pod pod=default/(\\S+)", dry_run.logs()))

    wait_for(lambda: len(foreseen("holding") | foreseen("would evict")) == 6, "the dry run to decide every pod")
    assert foreseen("holding") == {"full", "unready", "twice"}
    dry_run.kill()

    start(cluster)

    wait_held(cluster, "full", "DisruptionBudget", "full-budget")
    wait_held(cluster, "unready", "DisruptionBudget", "unready-budget")
    assert "second-of-two" in wait_held(cluster, "twice", "DisruptionBudget", "first-of-two")
    wait_survivors(cluster, "full", "unready", "twice")
    assert cluster.api.get("poddisruptionbudgets", "roomy-budget")["status"]["disruptionsAllowed"] == 0
    for name in ("full", "unready", "twice"):
        wait_for(lambda name=name: objects.status_of(cluster.pod(name), "DisruptionTarget") != "True")

    for name, room in {"full-budget": {"disruptionsAllowed": 1}, "unready-budget": {"currentHealthy": 2}}.items():
        cluster.api.patch("poddisruptionbudgets", name, {"status": room}, subresource="status")
    cluster.api.delete("poddisruptionbudgets", "second-of-two")
    wait_survivors(cluster)


def claim_on(cluster, claim, **source):
    """A claim bound to a volume with this source and affinity, in place of those of a local one."""
    volume, bound = objects.local_volume(f"pv-{claim}", "a", claim=claim)
    if source:
        volume["spec"] = {
            key: it for key, it in volume["spec"].items() if key not in ("local", "nodeAffinity")
        } | source
    cluster.create(volume)
    cluster.create(bound)
    return {"persistentVolumeClaim": {"claimName": claim}}


def only_where(key, value):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
    return {"required": {"nodeSelectorTerms": [term]}}


def test_the_local_storage_sample_holds_every_kind_of_local_volume_until_the_node_is_out_of_service(cluster):
    for node, zone in {"a": "shared", "b": "shared", "c": "lonely"}.items():
        cluster.add_node(node, zone=zone)
    disk = {"csi": {"driver": "disk.example.com", "volumeHandle": "1"}}
    unbound = objects.local_volume("none", "a", claim="unbound")[1]
    del unbound["spec"]["volumeName"], unbound["status"]
    cluster.create(unbound)
    claim_on(cluster, "ephemeral-data")
    local = {
        "host-path": {"hostPath": {"path": "/data"}},
        "local-volume": claim_on(cluster, "local"),
        "host-path-volume": claim_on(cluster, "host-path", hostPath={"path": "/data"}),
        "one-node-fits": claim_on(cluster, "one", **disk, nodeAffinity=only_where("kubernetes.io/hostname", "a")),
        "no-node-fits": claim_on(cluster, "none", **disk, nodeAffinity=only_where("topology.topolvm.io/node", "gone")),
        "ephemeral": {"ephemeral": {"volumeClaimTemplate": {"spec": unbound["spec"]}}},
    }
    movable = {
        "empty-dir": {"emptyDir": {}},
        "two-nodes-fit": claim_on(cluster, "two", **disk, nodeAffinity=only_where(objects.ZONE_LABEL, "shared")),
        "zone-of-one-node": claim_on(cluster, "lonely", **disk, nodeAffinity=only_where(objects.ZONE_LABEL, "lonely")),
        "agent-socket": {"hostPath": {"path": "/opt/spire/agent.sock", "type": "Socket"}},
        "agent-folder": {"hostPath": {"path": "/var/run/datadog/", "type": "DirectoryOrCreate"}},
        "network-disk": claim_on(cluster, "network", **disk),
        "unbound-claim": {"persistentVolumeClaim": {"claimName": "unbound"}},
        "missing-claim": {"persistentVolumeClaim": {"claimName": "missing"}},
    }
    for name, source in (local | movable).items():
        cluster.add_pod(name, "a", volumes=[{"name": "data", **source}])
    timezone = objects.pod("timezone", "a", volumes=[{"name": "tz", "hostPath": {"path": "/etc/localtime"}}])
    timezone["spec"]["containers"][0]["volumeMounts"] = [
        {"name": "tz", "mountPath": "/etc/localtime", "readOnly": True}
    ]
    cluster.create(timezone)
    install(cluster, *sample("hold-local-storage"))
    start(cluster)

    cluster.taint("a", BROKEN)
    for name in local:
        wait_held(cluster, name, "PolicyHold", "hold-local-storage")
    wait_survivors(cluster, *local)

    cluster.set_ready("a", "Unknown")
    cluster.taint("a", OUT_OF_SERVICE, "nodeshutdown")
    wait_survivors(cluster)


def test_namespace_labels_choose_the_policy_a_label_makes_the_group_and_edits_apply_at_once(cluster):
    cluster.add_node("a")
    cluster.add_node("b")
    for name, tier in {"gold": "gold", "demoted": "gold", "plain": "none"}.items():
        cluster.create(objects.namespace(name, {"tier": tier}))
        cluster.add_pod(f"in-{name}", "a", namespace=name)
    for name, node, namespace, ring in [
        ("member", "a", "default", "one"),
        ("peer", "b", "default", "one"),
        ("other-ring", "b", "default", "two"),
        ("other-namespace", "b", "plain", "one"),
    ]:
        labels = {"app": "ring", "ring": ring}
        cluster.add_pod(name, node, namespace=namespace, labels=labels, owner=objects.owner("ReplicaSet", name))
    bystanders = ("peer", "other-ring", "other-namespace")
    hook = cluster.hook(veto(retry_after=3600))
    install(
        cluster,
        policy("gold", action="Hold", match={"namespaceSelector": {"matchLabels": {"tier": "gold"}}}),
        policy("ring", app="ring", groupByLabel="ring", hook={"url": hook.url}),
    )
    start(cluster)

    cluster.taint("a", BROKEN)
    wait_held(cluster, "member", "Vetoed")
    wait_held(cluster, "in-demoted", "PolicyHold", namespace="demoted")
    wait_survivors(cluster, "in-gold", "in-demoted", "member", *bystanders)
    assert hook.reviews("member")[0]["group"]["ready"] == 1

    cluster.api.patch("namespaces", "demoted", {"metadata": {"labels": {"tier": "none"}}})
    cluster.api.patch("evictionpolicies", "ring", {"spec": {"action": "Evict"}})
    wait_survivors(cluster, "in-gold", *bystanders)

    cluster.untaint("a", BROKEN)
    wait_for(lambda: not objects.condition_of(cluster.pod("in-gold", "gold"), HELD))
    wait_status(cluster, "gold", heldPods=0)

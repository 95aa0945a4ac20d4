"""The managed overlay, against the real kube-controller-manager."""

import os

import pytest

from kubesandbox import objects
from kubesandbox.api import Api, ApiError
from kubesandbox.binaries import program
from kubesandbox.cluster import BUILTIN_EVICTOR, BUILTIN_TAINTER
from kubesandbox.hookserver import approve, veto
from kubesandbox.objects import UNREACHABLE, toleration
from kubesandbox.waiting import wait_for
from tests.manifests.support import ROOT, account, apply, may, run_deployment
from tests.policy.support import BROKEN, policy, wait_held, wait_survivors

MANAGED = {"taintmanager.dev/managed": "true"}
OWN_ACCOUNT = "system:serviceaccount:kube-system:node-controller"
SHARED_USER = "system:kube-controller-manager"


def mark(reason):
    return {"status": {"conditions": [objects.condition("DisruptionTarget", "True") | {"reason": reason}]}}


def install_admission_guard(cluster):
    apply(cluster, "manifests/managed")
    cluster.add_pod("probe", labels=MANAGED)
    built_in = Api(cluster.url, cluster.token_for(SHARED_USER), cluster.trust)

    def refuses():
        try:
            path = "/api/v1/namespaces/default/pods/probe/status?dryRun=All"
            headers = {"Content-Type": "application/merge-patch+json"}
            built_in.request("PATCH", path, mark("DeletionByTaintManager"), headers=headers)
        except ApiError as error:
            return "taint-manager decides" in str(error)

    with built_in.http:
        wait_for(refuses, "the admission guard to be in force")
    cluster.api.delete("pods", "probe")


def wait_refused(cluster, user, *names):
    """Until the built-in has used all five of its tries."""
    wait_for(lambda: all(len(cluster.audit(user=user, name=name, code=403)) >= 5 for name in names), interval=0.2)


def test_the_built_in_keeps_unlabelled_pods_and_we_decide_the_others_until_they_are_handed_back(cluster):
    install_admission_guard(cluster)
    kubelets = cluster.kubelets("dies", "lives")
    brief = {"node": "dies", "tolerations": [toleration(UNREACHABLE, 1)]}
    for name in ("vetoed", "approved", "loses-label"):
        cluster.add_pod(name, labels=MANAGED, **brief)
    cluster.add_pod("unlabelled", **brief)
    lasting = {"node": "dies", "labels": MANAGED, "tolerations": [toleration(UNREACHABLE)]}
    cluster.add_pod("preempted", **lasting)
    cluster.api.patch("pods", "preempted", mark("PreemptionByScheduler"), subresource="status", kind="strategic")
    hook = cluster.hook(veto())
    cluster.create(policy("all", hook={"url": hook.url}))
    manager = run_deployment(cluster, "taint-manager")
    quick = ("--node-monitor-period=200ms", "--node-monitor-grace-period=4s", "--node-eviction-rate=10")
    controllers = [*BUILTIN_TAINTER, *BUILTIN_EVICTOR]
    cluster.start_controller_manager(controllers, "--use-service-account-credentials", *quick, user=SHARED_USER)
    manager.wait_ready()
    wait_for(lambda: not cluster.node("dies")["spec"].get("taints"), "the built-in to start", timeout=90)

    kubelets.fail("dies")

    wait_refused(cluster, OWN_ACCOUNT, "vetoed", "approved", "loses-label")
    wait_survivors(cluster, "vetoed", "approved", "loses-label", "preempted")
    for name in ("vetoed", "approved", "loses-label"):
        wait_held(cluster, name, "Vetoed")
        assert not objects.condition_of(cluster.pod(name), "DisruptionTarget")
    wait_for(lambda: all(objects.status_of(pod, "Ready") == "False" for pod in cluster.api.items("pods")))
    assert not hook.reviews("unlabelled")

    # A new toleration makes the built-in try again.
    cluster.forget_audit()
    unlabel = {"op": "remove", "path": "/metadata/labels"}
    nudge = {"op": "add", "path": "/spec/tolerations/-", "value": toleration("example.com/other")}
    cluster.api.patch("pods", "loses-label", [unlabel, nudge], kind="json")
    wait_refused(cluster, OWN_ACCOUNT, "loses-label")
    hook.answer = lambda review: veto() if review["pod"]["name"] == "vetoed" else approve()
    wait_survivors(cluster, "vetoed", "preempted")
    wait_for(lambda: cluster.audit(user=account("taint-manager"), verb="delete", name="loses-label", code=200))
    assert cluster.audit(user=account("taint-manager"), code=403) == []

    assert manager.terminate() == 0
    options = (f"--kubeconfig={cluster.kubeconfig}", f"--cache-dir={cluster.folder / 'kubectl-cache'}")
    path = f"{program('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    script = cluster.run("hand-back", [ROOT / "manifests/managed/hand-back.sh", *options], env={"PATH": path})
    assert script.wait(60) == 0
    wait_survivors(cluster, "preempted")


def test_the_admission_guard_holds_where_all_controllers_are_one_user_and_stops_none_of_their_other_work(cluster):
    install_admission_guard(cluster)
    cluster.add_node("a")
    cluster.add_pod("marked-by-us", "b", labels=MANAGED)
    cluster.api.patch("pods", "marked-by-us", mark("DeletionByTaintManager"), subresource="status", kind="strategic")
    cluster.taint("a", BROKEN)  # First, since an older built-in evictor misses new taints without its tainter.

    cluster.start_controller_manager(BUILTIN_EVICTOR, user=SHARED_USER)

    # That older evictor also misses a pod that it sees before the node, so offer it pods until it takes one.
    offered = []

    def evicts():
        offered.append(cluster.add_pod(f"unlabelled-{len(offered)}", "a"))
        return any(map(cluster.is_evicted, offered))

    wait_for(evicts, "the built-in to evict an unlabelled pod", timeout=90, interval=0.5)
    for pod in offered:
        cluster.api.delete("pods", objects.name_of(pod), gracePeriodSeconds=0)
    cluster.add_pod("managed", "a", labels=MANAGED)

    wait_refused(cluster, SHARED_USER, "managed")
    wait_survivors(cluster, "managed", "marked-by-us")

    # The writes of the node controller and of pod garbage collection, which would take a minute to wait for.
    cluster.kubectl("create", "clusterrolebinding", "all", "--clusterrole=cluster-admin", f"--user={OWN_ACCOUNT}")
    wait_for(lambda: may(cluster, OWN_ACCOUNT, "delete", "secrets"), "the role to be in force")
    if not cluster.api.find("serviceaccounts", "node-controller", "kube-system"):
        cluster.kubectl("create", "serviceaccount", "node-controller", "--namespace=kube-system")
    own, shared = (Api(cluster.url, cluster.token_for(user), cluster.trust) for user in (OWN_ACCOUNT, SHARED_USER))
    with own.http, shared.http:
        unready = {"status": {"conditions": [objects.condition("Ready", "False")]}}
        own.patch("pods", "marked-by-us", unready, subresource="status", kind="strategic")
        with pytest.raises(ApiError, match="taint-manager decides"):
            own.delete("pods", "marked-by-us")
        for name in ("managed", "marked-by-us"):
            shared.patch("pods", name, mark("DeletionByPodGC"), subresource="status", kind="strategic")
            shared.delete("pods", name, gracePeriodSeconds=0)
    assert cluster.surviving_pods() == set()

import re
import shlex

import httpx

from kubesandbox import objects
from kubesandbox.hookserver import approve, veto
from kubesandbox.objects import UNREACHABLE, toleration
from kubesandbox.waiting import wait_for
from tests.manifests.support import (
    NAMES,
    NAMESPACE,
    ROOT,
    account,
    apply,
    examples,
    for_this_version,
    may,
    overlay,
    pod_template,
    run_deployment,
    wait_granted,
)
from tests.policy.support import BROKEN, HELD, budget, policy, secret, wait_held, wait_status, wait_survivors

GUIDE = (ROOT / "docs" / "install.md").read_text()
RULES = "rules: [{condition: KernelDeadlock, status: 'True', taint: {key: example.com/broken, effect: NoExecute}}]"


def test_each_process_installs_alone_with_few_powers_and_restricted_pods_and_uninstalls_alone(cluster, tmp_path):
    apply(cluster, "manifests/node-lifecycle")
    apply(cluster, "manifests")

    wait_granted(cluster)
    leases = "coordination.k8s.io"
    forbidden = [
        *(
            ("taint-manager", verb, what)
            for verb in ("patch", "update", "delete")
            for what in ("nodes", "nodes/status")
        ),
        ("taint-manager", "get", "secrets", "", "default"),
        ("taint-manager", "list", "secrets", "", NAMESPACE),
        ("taint-manager", "patch", "evictionpolicies", "taintmanager.dev"),
        ("taint-manager", "update", "leases", leases, NAMESPACE, "node-lifecycle"),
        ("taint-manager", "update", "configmaps", "", NAMESPACE, "node-lifecycle-status"),
        ("node-lifecycle", "delete", "pods", "", "default"),
        ("node-lifecycle", "create", "pods/eviction", "", "default"),
        ("node-lifecycle", "delete", "nodes"),
        ("node-lifecycle", "get", "secrets", "", NAMESPACE),
        ("node-lifecycle", "update", "leases", leases, "kube-node-lease"),
        ("node-lifecycle", "patch", "pods", "", "default"),
        *((name, verb, "pods", "", "default") for name in NAMES for verb in ("create", "update", "deletecollection")),
        *(
            (name, verb, "leases", leases, "kube-system", "kube-scheduler")
            for name in NAMES
            for verb in ("create", "update")
        ),
    ]
    assert [(name, each) for name, *each in forbidden if may(cluster, account(name), *each)] == []

    labels = cluster.api.get("namespaces", NAMESPACE)["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    for name in NAMES:  # OpenShift refuses a pod that chooses its own IDs.
        assert not re.search("runAsUser|runAsGroup|fsGroup", str(pod_template(cluster, name)))
    assert re.search(r"^USER [1-9]\d*:\d+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)  # For runAsNonRoot.

    [uninstall] = re.findall(r"^kubectl (delete -k manifests -l .*)$", GUIDE, re.MULTILINE)
    ours = overlay(tmp_path, for_this_version("resources: [../../manifests]\n"))
    cluster.kubectl(*(ours if word == "manifests" else word for word in shlex.split(uninstall)))
    assert [each["metadata"]["name"] for each in cluster.api.items("deployments")] == ["node-lifecycle"]
    assert cluster.api.get("namespaces", NAMESPACE)["status"]["phase"] == "Active"
    assert cluster.api.items("evictionpolicies") == []


def test_the_guides_overlays_set_the_image_a_flag_and_the_rules(cluster, tmp_path):
    containers = {}
    for name, text in zip(NAMES, examples("The image"), strict=True):
        (overlay(tmp_path / name, text) / "rules.yaml").write_text(RULES)
        apply(cluster, tmp_path / name)
        [containers[name]] = pod_template(cluster, name)["spec"]["containers"]

    assert {each["image"] for each in containers.values()} == {"registry.example.com/kube-taint-manager:0.1.0"}
    assert containers["taint-manager"]["args"][-1].startswith("--hook-url=")
    assert containers["node-lifecycle"]["args"][-1] == "--rules=/etc/node-lifecycle/rules.yaml"
    [volume] = pod_template(cluster, "node-lifecycle")["spec"]["volumes"]
    assert cluster.api.get("configmaps", volume["configMap"]["name"], NAMESPACE)["data"] == {"rules.yaml": RULES}


def test_both_command_lines_do_the_whole_job_under_their_own_accounts_with_no_forbidden_call(cluster, tmp_path):
    apply(cluster, "manifests")
    apply(cluster, "manifests/node-lifecycle")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    kubelets = cluster.kubelets("dies", "deadlocks", "lives-1", "lives-2", "lives-3")
    cluster.create(objects.namespace("shop", {"tier": "gold"}))
    for each in objects.local_volume("disk", "dies", claim="data"):
        cluster.create(each)
    on_dies = {"node": "dies", "tolerations": [toleration(UNREACHABLE, 0)]}
    cluster.add_pod("web", **on_dies)
    cluster.add_pod("gold", namespace="shop", **on_dies)
    cluster.add_pod("local", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}], **on_dies)
    for name in ("db-0", "db-1"):
        cluster.add_pod(name, labels={"app": "db"}, owner=objects.owner("StatefulSet", "db"), **on_dies)
    for app, healthy in {"tight": 1, "roomy": 2}.items():
        cluster.add_pod(app, "deadlocks", labels={"app": app})
        cluster.create(budget(f"{app}-budget", app, healthy=healthy, desired=1))
    hook = cluster.hook(lambda review: approve() if review["pod"]["name"] == "db-0" else veto())
    cluster.create(secret("db-hook", {"token": "s3cret"}, NAMESPACE))
    cluster.kubectl("apply", "-f", ROOT / "manifests/samples/hold-local-storage.yaml")
    cluster.create(policy("db", app="db", hook={"url": hook.url, "secretName": "db-hook"}))
    cluster.create(policy("gold", action="Hold", match={"namespaceSelector": {"matchLabels": {"tier": "gold"}}}))
    cluster.create(policy("budgets", match={"taintKeys": [BROKEN]}, respectDisruptionBudgets=True))
    (rules := tmp_path / "rules.yaml").write_text(RULES)
    quick = {"node_monitor_period": "200ms", "node_monitor_grace_period": "4s", "node_eviction_rate": "10"}
    processes = [run_deployment(cluster, "taint-manager"), run_deployment(cluster, NAMES[1], rules=str(rules), **quick)]
    for name, process in zip(NAMES, processes, strict=True):
        process.wait_ready()
        probe = pod_template(cluster, name)["spec"]["containers"][0]["livenessProbe"]["httpGet"]
        assert httpx.get(process.url + probe["path"], trust_env=False).status_code == 200

    kubelets.fail("dies")
    kubelets.report("deadlocks", KernelDeadlock="True")

    wait_held(cluster, "db-1", "Vetoed")
    wait_held(cluster, "local", "PolicyHold")
    wait_held(cluster, "gold", "PolicyHold", namespace="shop")
    wait_held(cluster, "tight", "DisruptionBudget", "tight-budget")
    wait_survivors(cluster, "db-1", "local", "gold", "tight")
    wait_status(cluster, "db", Ready="True", HookHealthy="True", heldPods=1, evictedPods=1)
    wait_for(lambda: cluster.pod("tight")["spec"]["tolerations"][-1]["key"] == BROKEN, "its toleration to be admitted")
    assert hook.calls[0].headers["Authorization"] == "Bearer s3cret"
    wait_for(lambda: objects.status_of(cluster.pod("local"), "Ready") == "False", "the pod to be marked not ready")
    wait_for(lambda: {"NodeNotReady", "TaintManagerEviction"} <= {each["reason"] for each in cluster.events("web")})

    def stored():
        return {each["metadata"]["name"] for each in cluster.api.items("configmaps", NAMESPACE)}

    wait_for(lambda: any(name.startswith("taint-manager-clocks-") for name in stored()), "clocks to be stored")
    wait_for(lambda: stored() >= {f"{name}-status" for name in NAMES}, "both reports")
    kubelets.recover("dies")
    kubelets.report("deadlocks", KernelDeadlock="False")
    wait_for(lambda: not any(node["spec"].get("taints") for node in cluster.api.items("nodes")), "the taints to go")
    wait_for(lambda: not any(objects.condition_of(pod, HELD) for pod in cluster.api.items("pods")), "the holds to go")

    assert [process.terminate() for process in processes] == [0, 0]
    for name in NAMES:
        assert not cluster.api.get("leases", f"{name}.{NAMESPACE}", "kube-system")["spec"].get("holderIdentity")
        assert cluster.audit(user=account(name), code=200)
        assert cluster.audit(user=account(name), code=403) == []

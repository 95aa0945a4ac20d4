import re
import time
from datetime import datetime

from kubesandbox import objects
from kubesandbox.hookserver import Reply
from kubesandbox.waiting import wait_for
from tests.commands.support import controller_manager_pod, fencing_report, findings, lead, publish, reported, run
from tests.manifests.support import NAMESPACE, account, apply, may, run_deployment
from tests.policy.support import BROKEN, install, policy, wait_held

KCM = "kube-controller-manager"


def problems(found):
    return {check: " ".join(texts) for (check, result), texts in found.items() if result == "problem"}


def test_with_nothing_installed_it_says_what_is_wrong_and_what_it_could_not_look_at(cluster):
    found = findings(cluster)

    assert problems(found).keys() == {"leader"}
    assert {check for check, result in found if result == "unchecked"} == {
        "permissions",
        "hooks",
        "built-in",
        "coverage",
    }
    assert run(cluster, "check").returncode == 1


def test_each_fault_of_a_running_leader_comes_with_its_cure(cluster):
    failing = cluster.hook(Reply(status=500))
    install(cluster, policy("needs-secret", app="db", hook={"url": "https://127.0.0.1:1", "secretName": "absent"}))
    cluster.create(controller_manager_pod("--controllers=*"))
    cluster.add_node("a", taints=[objects.taint(BROKEN)])
    cluster.add_pod("web", "a")
    lead(cluster, f"--hook-url={failing.url}")
    wait_held(cluster, "web", "HookFailed")
    wait_for(lambda: reported(cluster)["hook"]["isHealthy"] is False, "the report to show the failure")
    wait_for(lambda: reported(cluster)["policies"]["needs-secret"].get("problem"), "the report to show the Secret")

    found = problems(findings(cluster, "--account=nobody"))

    assert found.keys() == {"permissions", "policies", "hooks", "built-in"}
    assert "nobody may not get nodes" in found["permissions"]
    assert "Secret kube-system/absent does not exist" in found["policies"]
    assert "500" in found["hooks"]
    assert "add -taint-eviction-controller" in found["built-in"]


def test_a_policy_that_replaces_volumes_or_names_a_secret_needs_just_those_rights(cluster):
    apply(cluster, "manifests")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    role = cluster.api.get("roles", "taint-manager", NAMESPACE)
    rules = [
        rule | {"resourceNames": ["granted"]} if "secrets" in rule["resources"] else rule for rule in role["rules"]
    ]
    cluster.api.patch("roles", "taint-manager", {"rules": rules}, NAMESPACE)
    for name in ("granted", "withheld"):
        cluster.create(policy(name, app=name, hook={"url": "https://127.0.0.1:1", "secretName": name}))
    cluster.create(policy("db", app="db", minReady=2, replaceLocalVolumesAfter="30m"))

    secret, volumes = findings(cluster, f"--namespace={NAMESPACE}")["permissions", "problem"]

    assert "for the hook credentials in withheld" in secret
    assert "may not delete persistentvolumeclaims, list persistentvolumes" in volumes
    assert "of EvictionPolicy db; add manifests/options/replace-local-volumes" in volumes


def test_it_names_the_nodes_that_could_not_be_fenced_and_a_stop_and_asks_only_for_status(cluster):
    cluster.create(objects.namespace("ops"))
    kubelets = cluster.kubelets("a", "b", "c")
    kubelets.add("virtual", labels={"virtual": "yes"})
    power, own_questions, lies_to_leader = cluster.power_service(kubelets), [], False

    def answer(request):
        """The command gives the service far less time than the leader does."""
        name = request["node"]["name"]
        if is_own := datetime.fromisoformat(request["notAfter"]).timestamp() < time.time() + 20:
            own_questions.append((request["action"], name))
        if name == "b":
            return Reply({"power": "unknown", "reason": "it is not in the file"})
        return Reply({"power": "off" if name == "c" and (is_own or lies_to_leader) else "on"})

    power.answer = answer
    flags = (f"--fence-url={power.url}", "--fence-node-selector=!virtual", "--fence-timeout=60s")
    brisk = ("--node-monitor-period=200ms", "--node-monitor-grace-period=6s")
    fencer = cluster.start("node-lifecycle", "--namespace=ops", *flags, *brisk).wait_ready()

    def unfenceable():
        return {node["name"]: node["reason"] for node in fencing_report(cluster, "ops").get("unfenceable", ())}

    wait_for(lambda: unfenceable() == {"b": "PowerUnknown"}, "the leader to test the nodes")
    [reported_fault] = findings(cluster)["fencing", "problem"]
    assert re.match("b could not be fenced: .*it is not in the file", reported_fault)
    assert own_questions == []
    _, own_fault = findings(cluster, "--node-lifecycle-namespace=ops")["fencing", "problem"]
    assert "the power of Ready c reads off" in own_fault
    assert sorted(own_questions) == [("status", "a"), ("status", "b"), ("status", "c")]

    lies_to_leader = True
    kubelets.fail("c")
    wait_for(lambda: objects.OUT_OF_SERVICE in objects.taint_keys(cluster.node("c")), "the lie to fence the node")
    kubelets.recover("c")
    wait_for(lambda: fencing_report(cluster, "ops")["stop"], "fencing to stop")
    stopped = findings(cluster)["fencing", "problem"][0]
    assert stopped.startswith("fencing has stopped: ")
    assert stopped.endswith("run: node-lifecycle resume-fencing --namespace ops")

    assert fencer.terminate() == 0
    assert "no replica of node-lifecycle in ops leads" in problems(findings(cluster))["fencing"]


def test_a_power_service_that_only_the_leader_reaches_is_in_order_and_one_that_fails_the_leader_is_not(cluster):
    power = cluster.power_service(cluster.kubelets("a", "b"))
    working = {"enabled": True, "url": power.url, "hasCredentials": False, "serviceHealthy": True}
    publish(cluster, {"fencing": working})
    assert "asked from here, 2 of 2 Ready nodes read on" in findings(cluster)["fencing", "ok"][0]

    power.close()
    publish(cluster, {"fencing": working})
    assert "it was not asked from here, because" in findings(cluster)["fencing", "ok"][0]

    publish(cluster, {"fencing": working | {"serviceHealthy": False, "serviceError": "HTTP 401", "storeError": "403"}})
    store, service = findings(cluster)["fencing", "problem"]
    assert "cannot use its ConfigMap: 403" in store
    assert "failed when node-lifecycle last asked: HTTP 401" in service


CONTROLLER_MANAGERS = {
    "kubeadm": ({"component": KCM, "tier": "control-plane"}, [KCM, "--controllers=*,bootstrapsigner"], None),
    "kops": (
        {"k8s-app": KCM},
        ["/go-runner"],
        ["--log-file=/var/log/kcm.log", "--also-stdout", f"/usr/local/bin/{KCM}"],
    ),
    "talos": (
        {"k8s-app": KCM, "tier": "control-plane"},
        [f"/usr/local/bin/{KCM}", "--controllers=*,tokencleaner"],
        None,
    ),
    "rke2": ({"component": KCM, "tier": "control-plane"}, [KCM], ["--controllers=*,tokencleaner,-service,-route"]),
}


def test_it_sees_whether_the_built_in_is_on_under_each_installer(cluster):
    def create(name, labels, command, args):
        pod = objects.pod(name, "control", namespace="kube-system", labels=labels)
        pod["spec"]["containers"][0] |= {"command": command, "args": args}
        cluster.create(pod)

    for name, (labels, command, args) in CONTROLLER_MANAGERS.items():
        create(f"{name}-off", labels, command, [*(args or ()), "--controllers=-taint-eviction-controller"])
    assert "built-in" not in problems(findings(cluster))

    for name, (labels, command, args) in CONTROLLER_MANAGERS.items():
        create(name, labels, command, args)
        assert f"it is on in {name}, and deletes pods" in problems(findings(cluster))["built-in"]
        cluster.api.delete("pods", name, "kube-system", gracePeriodSeconds=0)


def test_on_a_managed_cluster_it_finds_unlabelled_pods_a_way_round_the_guard_and_a_missing_guard(cluster):
    apply(cluster, "manifests/managed")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    cluster.create(policy("databases", app="db", action="Hold"))
    cluster.add_pod("labelled", "a", labels={"app": "db", "taintmanager.dev/managed": "true"})
    manager = run_deployment(cluster, "taint-manager").wait_ready()
    wait_for(lambda: reported(cluster, NAMESPACE).get("policies"), "the leader's report")

    found = findings(cluster)
    assert {result for _, result in found} == {"ok"}
    assert account("taint-manager") in found["permissions", "ok"][0]

    cluster.add_pod("forgotten", "a", labels={"app": "db"})
    role = "--clusterrole=system:controller:node-controller"
    cluster.kubectl("create", "clusterrolebinding", "provider", role, "--user=provider-controller")
    found = problems(findings(cluster))
    assert found.keys() == {"coverage", "built-in"}
    assert "1 pod outside --pod-selector: default/forgotten" in found["coverage"]
    assert "get round the admission guard as provider-controller" in found["built-in"]

    assert manager.terminate() == 0
    lead(cluster, "--pod-selector=taintmanager.dev/managed=true,tier=db")
    assert "name different pods" in problems(findings(cluster))["built-in"]

    cluster.api.delete("validatingadmissionpolicybindings", "taint-manager-fence")
    assert "is missing or not bound" in problems(findings(cluster))["built-in"]


def test_it_finds_a_right_to_patch_pods_or_volumes_that_no_admission_policy_bounds(cluster):
    apply(cluster, "manifests")
    assert "bound that" not in problems(findings(cluster, f"--namespace={NAMESPACE}")).get("permissions", "")

    cluster.kubectl("create", "clusterrole", "patcher", "--verb=patch", "--resource=pods,persistentvolumes")
    cluster.kubectl(
        "create", "clusterrolebinding", "patcher", "--clusterrole=patcher", f"--user={account('taint-manager')}"
    )
    wait_for(lambda: may(cluster, account("taint-manager"), "patch", "persistentvolumes"), "the role to be in force")
    cluster.kubectl("delete", "validatingadmissionpolicybindings", "--all")

    found = problems(findings(cluster, f"--namespace={NAMESPACE}"))["permissions"]
    assert "taint-manager-pod-writes is not there to bound that" in found
    assert "taint-manager-volume-writes is not there to bound that" in found

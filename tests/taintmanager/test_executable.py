"""The executable against a real API server, for what turns on that server's or a real hook's behaviour."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

from kubesandbox.hookserver import Reply, approve, hang, veto
from kubesandbox.objects import UNREACHABLE, condition_of, owner, toleration, uid_of
from kubesandbox.waiting import wait_for
from taintmanager.rules import conditions
from tests.taintmanager.stories import traces

ALONE = "--leader-elect=false"


def held(cluster, name, namespace="default"):
    return condition_of(cluster.pod(name, namespace), conditions.HELD) or {}


def test_a_veto_shows_in_describe_and_leaves_no_trace_once_the_node_recovers(cluster):
    cluster.add_node("a")
    cluster.add_pod("db", "a")
    cluster.add_pod("web", "a", grace_seconds=17)
    hook = cluster.hook(lambda review: veto("the only copy") if review["pod"]["name"] == "db" else approve())
    cluster.start("taint-manager", "--hook-url", hook.url).wait_ready()

    cluster.taint("a", "x")
    wait_for(lambda: held(cluster, "db") and cluster.events("db") and cluster.surviving_pods() == {"db"})
    assert "Vetoed: the only copy" in cluster.kubectl("describe", "pod", "db")
    assert "DisruptionTarget" not in traces(cluster.pod("db"))
    assert cluster.pod("web")["metadata"]["deletionGracePeriodSeconds"] == 17

    cluster.untaint("a", "x")
    wait_for(lambda: not traces(cluster.pod("db")))
    assert cluster.surviving_pods() == {"db"}


def test_a_held_pod_is_given_a_toleration_of_each_taint_and_goes_when_it_is_approved(cluster):
    cluster.add_node("a")
    cluster.add_pod("db", "a")
    before, approved = cluster.pod("db")["spec"], threading.Event()
    hook = cluster.hook(lambda _: approve() if approved.is_set() else veto())
    cluster.start("taint-manager", ALONE, "--hook-url", hook.url).wait_ready()

    cluster.taint("a", "example.com/maintenance")
    wait_for(lambda: len(cluster.pod("db")["spec"]["tolerations"]) == 3)
    cluster.taint("a", "example.com/disk", "sdb")
    wait_for(lambda: len(cluster.pod("db")["spec"]["tolerations"]) == 4)

    zero = {"operator": "Equal", "effect": "NoExecute", "tolerationSeconds": 0}
    added = [zero | {"key": "example.com/maintenance"}, zero | {"key": "example.com/disk", "value": "sdb"}]
    assert cluster.pod("db")["spec"] == before | {"tolerations": before["tolerations"] + added}
    approved.set()
    wait_for(lambda: cluster.surviving_pods() == set())


def test_an_answer_that_is_not_an_approval_approves_no_pod_and_delays_no_other(cluster):
    willing = cluster.hook(approve())
    approval = b'{"decision": "approve"}'
    replies = {
        "error": Reply(approval, 500),
        "html": Reply(b"<html>approve</html>"),
        "empty": Reply(b"{}"),
        "true": Reply(b"true"),
        "redirect": Reply(approval, 307, {"Location": willing.url}),
        "huge": Reply(approval + b" " * 30_000_000),
        "silent": hang(),
    }
    cluster.add_node("a")
    for name in replies:
        cluster.add_pod(name, "a")
    cluster.add_pod("web", "a", tolerations=[toleration("x", 1)])
    hook = cluster.hook(lambda review: replies.get(review["pod"]["name"], approve()))
    cluster.start("taint-manager", ALONE, f"--hook-url={hook.url}", "--hook-timeout=1h").wait_ready()

    cluster.taint("a", "x")

    answered = replies.keys() - {"silent"}
    wait_for(lambda: "web" not in cluster.surviving_pods() and all(len(hook.reviews(name)) > 1 for name in answered))
    assert cluster.surviving_pods() == set(replies)
    assert {held(cluster, name)["reason"] for name in answered} == {"HookFailed"}
    assert len(hook.reviews("silent")) == 1
    assert willing.calls == []


def test_when_the_hooks_node_dies_its_pod_is_replaced_and_the_database_stays(cluster):
    kubelets = cluster.kubelets("a")
    cluster.start("node-lifecycle", ALONE, "--node-monitor-grace-period=4s", "--node-monitor-period=500ms")
    cluster.start_controller_manager(["replicaset-controller"])
    cluster.start_scheduler()
    dead = f"--hook-url=http://127.0.0.1:{cluster.workspace.free_port()}"
    cluster.start("taint-manager", ALONE, dead).wait_ready()
    brief = [toleration(UNREACHABLE, 1)]
    template = {
        "metadata": {"labels": {"app": "hook"}},
        "spec": {"containers": [{"name": "hook", "image": "example.invalid/hook"}], "tolerations": brief},
    }
    spec = {"selector": {"matchLabels": {"app": "hook"}}, "template": template}
    metadata = {"name": "hook", "namespace": "kube-system"}
    cluster.create({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
    cluster.add_pod("db", "a", tolerations=brief, owner=owner("StatefulSet", "db"))

    def hook_nodes():
        pods = cluster.api.items("pods", "kube-system")
        return {pod["spec"].get("nodeName") for pod in pods if "deletionTimestamp" not in pod["metadata"]}

    wait_for(lambda: hook_nodes() == {"a"})
    kubelets.add("b")
    kubelets.fail("a")

    wait_for(lambda: hook_nodes() == {"b"} and held(cluster, "db").get("reason") == "HookFailed")
    assert "db" in cluster.surviving_pods()


def test_an_approval_that_arrives_after_a_recovery_or_a_replacement_deletes_nothing(cluster):
    for name in ("recovers", "replaced", "control"):
        cluster.add_node(name)
        cluster.add_pod(name, name)
    cluster.add_node("healthy")
    answer = threading.Event()
    hook = cluster.hook(approve(gate=answer))
    link = cluster.proxy()
    flags = (ALONE, f"--hook-url={hook.url}", "--hook-timeout=1m", "--fast-eviction-fraction=1")
    cluster.start("taint-manager", *flags, proxy=link).wait_ready()
    for name in ("recovers", "replaced", "control"):
        cluster.taint(name, "x")
    wait_for(lambda: len(hook.calls) == 3)

    link.stall_watches()
    cluster.untaint("recovers", "x")
    cluster.kubectl("delete", "pod", "replaced", "--force", "--wait=false")
    successor = cluster.add_pod("replaced", "healthy")
    answer.set()

    wait_for(lambda: "control" not in cluster.surviving_pods() and len(hook.reviews("recovers")) > 1)
    wait_for(lambda: cluster.audit(user="taint-manager", verb="get", name="replaced", resource="pods"))
    assert cluster.surviving_pods() == {"recovers", "replaced"}
    assert "DisruptionTarget" not in traces(cluster.pod("recovers"))
    assert cluster.pod("replaced")["metadata"]["resourceVersion"] == successor["metadata"]["resourceVersion"]
    assert uid_of(cluster.pod("replaced")) == uid_of(successor)


def test_the_real_history_exposes_a_taint_that_was_replaced_while_we_were_down(cluster):
    for name in ("kept", "replaced"):
        cluster.add_node(name)
        cluster.add_pod(name, name)
        cluster.taint(name, "x")
    hook = cluster.hook(veto(retry_after=3600))  # So each manager asks once about each pod.
    first = cluster.start("taint-manager", ALONE, f"--hook-url={hook.url}")

    def stored():
        return "".join(str(each.get("data")) for each in cluster.api.items("configmaps", "kube-system"))

    wait_for(lambda: len(hook.calls) == 2 and '"kept":' in stored() and '"replaced":' in stored())
    first.kill()
    cluster.untaint("replaced", "x")
    cluster.taint("replaced", "x")
    cluster.taint("kept", "unrelated", effect="NoSchedule")
    cluster.start("taint-manager", ALONE, f"--hook-url={hook.url}")

    wait_for(lambda: len(hook.calls) == 4)
    assert len({review["id"] for review in hook.reviews("kept")}) == 1
    assert len({review["id"] for review in hook.reviews("replaced")}) == 2


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--hook-url="], "is empty"),
        (["--hook-url=policy:8080"], "must begin with http"),
        (["--hook-url=http://127.0.0.1:1", "--hook-plugin=a:b"], "keep one"),
        (["--hook-plugin=no_such_module:review"], "no_such_module"),
        (["--hook-url=https://127.0.0.1:1", "--hook-token-file=missing"], "cannot read missing"),
        (["--settle-period=90"], "is not a duration"),
        (["--pod-selector=app: db"], "cannot read the selector"),
        (["--fast-eviction-fraction=10%"], "from 0 to 1"),
    ],
)
def test_a_bad_flag_gets_one_line(cluster, flags, complaint):
    executable = Path(sys.executable).with_name("taint-manager")
    command = [executable, f"--kubeconfig={cluster.kubeconfig}", "--http-address=127.0.0.1:0", *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    [line] = result.stderr.splitlines()
    assert result.returncode != 0
    assert complaint in line


@pytest.mark.parametrize("variable", ["TAINT_MANAGER_HOOK_URL", "TAINT_MANAGER_HOOK_PLUGIN"])
def test_an_empty_variable_does_not_turn_the_hook_off(cluster, variable):
    manager = cluster.start("taint-manager", env={variable: ""})
    assert manager.wait() == 2
    assert f"{variable} is empty" in manager.logs()

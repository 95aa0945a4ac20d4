"""The executable fences on a real control plane, with a power service on loopback and only the documented rights."""

import json
import subprocess
import sys

import pytest

from kubeloop.objects import OUT_OF_SERVICE
from kubesandbox import objects
from kubesandbox.hookserver import Reply, hang
from kubesandbox.waiting import wait_for
from nodelifecycle.cli import main
from nodelifecycle.fencing.report import CONFIGMAP
from nodelifecycle.taints.out_of_service import FENCING
from tests.nodelifecycle.fencing import THREE, ours
from tests.nodelifecycle.support import UNREACHABLE
from tests.nodelifecycle.test_executable import run

QUICK = ("--node-monitor-period=200ms", "--node-monitor-grace-period=9s", "--leader-elect=false")


def rule(verbs, resource, name=None, group=""):
    names = {"resourceNames": [name]} if name else {}
    return {"apiGroups": [group], "resources": [resource], "verbs": verbs.split(), **names}


STORE = rule("get update", "configmaps", CONFIGMAP)
RULES_ONLY = [
    rule("get list watch patch", "nodes"),
    rule("get list watch", "leases", group="coordination.k8s.io"),
    rule("create patch", "events"),
    rule("create", "configmaps"),
    rule("update", "configmaps", "node-lifecycle-status"),
    STORE,
]
EVERYTHING = [*RULES_ONLY, rule("patch", "nodes/status"), rule("list watch", "pods"), rule("patch", "pods/status")]


def kubeconfig_with(cluster, user, rules):
    common = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": user}}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": user}
    cluster.create(common | {"kind": "ClusterRole", "rules": rules})
    cluster.create(
        common | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [{"kind": "User", "name": user}]}
    )
    return cluster.kubeconfig_for(user, groups=())


def report(cluster):
    found = cluster.api.find("configmaps", "node-lifecycle-status", "kube-system")
    return json.loads(found["data"]["report.json"])["state"]["fencing"] if found else {}


def reasons(cluster):
    return {node["name"]: node["reason"] for node in report(cluster)["nodes"]}


def until_trusted(cluster):
    wait_for(lambda: report(cluster).get("unfenceableCount") == 0)


def test_a_power_cut_a_boot_a_lie_and_the_command_that_resumes(cluster, tmp_path):
    kubelets = cluster.kubelets(*"abc")
    service = cluster.power_service(kubelets)
    (token := tmp_path / "token").write_text("first\n")
    flags = f"--fence-url={service.url}?key=hidden", f"--fence-token-file={token}"
    controller = cluster.start("node-lifecycle", *QUICK, *flags, kubeconfig=kubeconfig_with(cluster, "nl", EVERYTHING))
    until_trusted(cluster)
    boot_id = cluster.node("a")["status"]["nodeInfo"]["bootID"]
    assert {call.headers["Authorization"] for call in service.calls} == {"Bearer first"}

    token.write_text("rotated\n")
    kubelets.power_off("a")
    wait_for(lambda: ours(cluster.node("a")) == THREE)
    assert {"key": FENCING, "value": boot_id, "effect": "NoSchedule"} in cluster.node("a")["spec"]["taints"]
    assert service.calls[-1].headers["Authorization"] == "Bearer rotated"
    assert service.calls[-1].review["node"]["uid"] == objects.uid_of(cluster.node("a"))
    kubelets.recover("a")
    wait_for(lambda: not cluster.node("a")["spec"].get("taints"))

    honest = service.answer
    service.answer = lambda request: Reply({"power": "off"}) if request["node"]["name"] == "b" else honest(request)
    kubelets.fail("b")
    wait_for(lambda: ours(cluster.node("b")) == THREE)
    service.answer = honest
    kubelets.recover("b")
    wait_for(lambda: report(cluster)["stop"] and not ours(cluster.node("b")))
    printed = run("status", "--kubeconfig", cluster.kubeconfig).stdout
    assert "so it was never off" in printed
    assert "node-lifecycle resume-fencing --namespace kube-system" in printed

    operator = kubeconfig_with(cluster, "operator", [STORE])
    resumed = run("resume-fencing", "--kubeconfig", operator, "--namespace=kube-system")
    assert (resumed.returncode, resumed.stdout[:16]) == (0, "Fencing resumes.")
    wait_for(lambda: report(cluster)["stop"] is None)
    assert run("resume-fencing", "--kubeconfig", cluster.kubeconfig).stdout == "Fencing is not stopped.\n"
    assert not any(secret in printed + controller.logs() for secret in ("hidden", "rotated"))
    assert not [entry for entry in cluster.audit(user="nl") if entry.code == 403]


def test_under_rules_only_bad_answers_fence_nothing_and_then_a_machine_is_turned_off(cluster):
    kubelets = cluster.kubelets(*"abc")
    service, elsewhere = cluster.power_service(kubelets), cluster.hook(Reply({"power": "off"}))
    cluster.add_pod("db-0", "a", owner=objects.owner("StatefulSet", "db"))
    flags = "--rules-only", f"--fence-url={service.url}", "--fence-power-off", "--fence-timeout=2s"
    kubeconfig = kubeconfig_with(cluster, "nl", [*RULES_ONLY, rule("list", "pods")])
    cluster.start("node-lifecycle", *QUICK, *flags, kubeconfig=kubeconfig)
    until_trusted(cluster)
    honest = service.answer
    kubelets.fail("a")
    wait_for(lambda: reasons(cluster) == {"a": "NotUnknownYet"})
    cluster.set_ready("a", "Unknown")

    for words, reply in {
        "500": Reply({"power": "off"}, status=500),
        "307": Reply(status=307, headers={"Location": elsewhere.url}),
        "JSON": Reply(b"Status: OFF"),
        "another machine": Reply({"power": "off", "node": "b"}),
        "within 2s": hang(),
    }.items():
        service.answer = reply
        wait_for(lambda words=words: words in report(cluster)["nodes"][0]["message"], words)
    assert (ours(cluster.node("a")), elsewhere.calls) == (set(), [])

    service.answer = honest
    wait_for(lambda: reasons(cluster) == {"a": "NoPodWaiting"})
    assert "a is kept on by default/db-0" in run("status", "--kubeconfig", cluster.kubeconfig).stdout
    mark = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    cluster.api.patch("pods", "db-0", {"status": {"conditions": [mark]}}, "default", subresource="status")
    cluster.api.delete("pods", "db-0", "default")
    wait_for(lambda: objects.taint_keys(cluster.node("a")) == {OUT_OF_SERVICE, UNREACHABLE})

    assert [kubelets.power(name) for name in "abc"] == ["off", "on", "on"]
    assert not [entry for entry in cluster.audit(user="nl") if entry.code == 403]


URL = "--fence-url=http://127.0.0.1:9/power"


@pytest.mark.parametrize(
    ("flags", "environment", "words"),
    [
        (["--fence-url="], {}, "--fence-url is empty"),
        ([], {"NODE_LIFECYCLE_FENCE_URL": ""}, "--fence-url is empty"),
        ([URL, "--fence-node-selector= "], {}, "--fence-node-selector is empty"),
        ([URL], {"NODE_LIFECYCLE_FENCE_NODE_SELECTOR": ""}, "--fence-node-selector is empty"),
        ([URL, "--fence-node-selector=a b"], {}, "cannot read the selector"),
        ([URL, "--fence-token-file="], {}, "--fence-token-file is empty"),
        ([URL, "--fence-token-file=absent"], {}, "cannot read absent"),
        ([URL, "--fence-ca-file=token"], {}, "plain http"),
        ([URL, "--fence-timeout=0s"], {}, "longer than zero"),
        ([URL, "--fence-power-off"], {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}, "set --node-name"),
        (["--fence-power-off"], {}, "--fence-power-off needs a power service"),
        (["--fence-token-file=token"], {}, "--fence-token-file needs a power service"),
        (["--fence-url=127.0.0.1:9/power"], {}, "http://"),
        (["--fence-url=https://127.0.0.1:9", "--fence-cert-file=token"], {}, "go together"),
    ],
)
def test_a_mistake_in_the_flags_is_refused_at_start(tmp_path, monkeypatch, capsys, flags, environment, words):
    (tmp_path / "token").write_text("secret")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["node-lifecycle", "--kubeconfig=absent", *flags])
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(SystemExit, match="2"):
        main()

    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_with_fencing_off_no_http_client_or_model_is_loaded():
    code = "import sys, nodelifecycle.cli; print(*sorted(m for m in sys.modules if 'fencing.' in m or m in {!r}))"
    loaded = subprocess.check_output([sys.executable, "-c", code.format(("hooks", "pydantic"))], text=True)

    assert loaded.split() == ["nodelifecycle.fencing.report"]

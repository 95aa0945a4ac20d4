"""A real Prometheus finds both executables with the shipped configuration, and watches a node die."""

import json
import math
import re
from functools import partial

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from kubesandbox import objects
from kubesandbox.binaries import program
from kubesandbox.hookserver import Reply, approve, veto
from kubesandbox.waiting import wait_for
from kubesandbox.webhook import DrainWebhook
from tests.monitoring.support import FOLDER, JOBS, ROOT, alerts, names, rule_file, table
from tests.policy.support import install, policy

NAMESPACE = "taint-system"
UNREACHABLE = "node.kubernetes.io/unreachable"
FOLDERS = {"taint-manager": "manifests/base", "node-lifecycle": "manifests/node-lifecycle/without-namespace"}
RULES = "rules: [{condition: KernelDeadlock, status: True, taint: {key: example.com/deadlock, effect: NoSchedule}}]"
PANELS = json.loads((FOLDER / "dashboard.json").read_text())["panels"]


def start_prometheus(cluster):
    config = yaml.safe_load((FOLDER / "scrape.yaml").read_text())
    config["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster.kubeconfig)
    config["global"] = {"scrape_interval": "500ms", "scrape_timeout": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(rule_file(job)) for job in JOBS]
    path = cluster.workspace.new_file("prometheus", ".yaml", yaml.safe_dump(config))
    address = f"127.0.0.1:{cluster.workspace.free_port()}"
    flags = [f"--config.file={path}", f"--storage.tsdb.path={path}.data", f"--web.listen-address={address}"]
    return cluster.serve("prometheus", [program("prometheus"), *flags], ready_url=f"http://{address}/-/ready")


def stand_in_for_pod(cluster, job, service):
    """A pod with the Deployment's labels and port name, at the process's address."""
    shipped = yaml.safe_load_all((ROOT / FOLDERS[job] / "deployment.yaml").read_text())
    [template] = [each["spec"]["template"] for each in shipped if each["kind"] == "Deployment"]
    pod = objects.pod(job, namespace=NAMESPACE, labels=template["metadata"]["labels"])
    [port] = template["spec"]["containers"][0]["ports"]
    pod["spec"]["containers"][0]["ports"] = [port | {"containerPort": httpx.URL(service.url).port}]
    pod["status"]["podIP"] = "127.0.0.1"
    cluster.create(pod)


def exported(service):
    """Each metric's name, type and labels, as the manual writes them."""
    return {
        (
            family.name + "_total" * (family.type == "counter"),
            family.type,
            frozenset(label for sample in family.samples for label in sample.labels) - {"le"},
        )
        for family in text_string_to_metric_families(service.metrics())
        if not family.name.startswith("process_")
    }


def documented(job):
    rows = table("Metrics of both") + table(f"Metrics of {job}")
    rows += table("Metrics of fencing" if job == "node-lifecycle" else "Metrics of drains and notices")
    return {(names(name)[0], kind, frozenset(names(labels))) for name, kind, labels, _ in rows}


def test_the_dashboard_the_alerts_and_the_manual_match_what_the_processes_export(cluster):
    cluster.create(objects.namespace(NAMESPACE))
    prometheus = start_prometheus(cluster)
    kubelets = cluster.kubelets()
    for name in "abc":
        kubelets.add(name, zone="east")
    for name, seconds in {"web": 1, "db": 1, "patient": 3600}.items():
        tolerations, owner = [objects.toleration(UNREACHABLE, seconds)], objects.owner("StatefulSet", name)
        cluster.add_pod(name, "a", tolerations=tolerations, labels={"app": name}, owner=owner)
    hook = cluster.hook(lambda review: veto("its disk is local") if review["pod"]["name"] == "db" else approve())
    (webhook := DrainWebhook(cluster)).register("default")
    install(cluster, policy("guarded", app="guarded", action="Hold", guardDrains=True))
    cluster.add_pod("guarded", "c", labels={"app": "guarded"})
    flags = {
        "taint-manager": [
            f"--hook-url={hook.url}",
            "--settle-period=0s",
            "--log-format=json",
            f"--notify-url={cluster.hook(Reply({})).url}",
            *webhook.flags(),
        ],
        "node-lifecycle": [
            "--node-monitor-period=200ms",
            "--node-monitor-grace-period=4s",
            f"--fence-url={cluster.power_service(kubelets).url}",
            f"--rules={cluster.workspace.new_file('rules', '.yaml', RULES)}",
        ],
    }
    services = {job: cluster.start(job, *flags[job]) for job in JOBS}
    for job, service in services.items():
        stand_in_for_pod(cluster, job, service)
    api = prometheus.wait_ready().url.removesuffix("/-") + "/api/v1"

    def ask(path, **params):
        answer = httpx.get(f"{api}/{path}", params=params, verify=cluster.trust, trust_env=False, timeout=30).json()
        assert answer["status"] == "success", (params, answer)
        return answer["data"]

    def query(expression):
        result = ask("query", query=expression.replace("$__rate_interval", "5m"))["result"]
        return [(each["metric"], value) for each in result if not math.isnan(value := float(each["value"][1]))]

    def shown(title):
        [panel] = [panel for panel in PANELS if panel["title"] == title]
        return {
            re.sub(r"{{(\w+)}}", lambda match, labels=labels: labels[match[1]], target.get("legendFormat", "")): value
            for target in panel["targets"]
            for labels, value in query(target["expr"])
        }

    # A rate needs a sample from before the event.
    wait_for(lambda: len(query("leader_election_master_status == 1")) == 2, "both leaders to be scraped", timeout=90)
    faultless = {"stopped": 0, "nodes that cannot be fenced": 0, "wrong addresses": 0}
    wait_for(lambda: cluster.api.find("configmaps", "node-lifecycle-fencing", "kube-system"), "a node to read on")
    wait_for(lambda: shown("Fencing's faults") == faultless, "every node to be fenceable", interval=0.3)
    kubelets.report("b", KernelDeadlock="True")
    kubelets.fail("a")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "guarded"}}
    assert cluster.api.http.post("/api/v1/namespaces/default/pods/guarded/eviction", json=eviction).status_code == 429

    pods = {"counting down": 1, "paced": 0, "held: Vetoed": 1}
    wait_for(lambda: shown("Pods on tainted nodes") == pods, f"the dashboard to show {pods}", timeout=60, interval=0.3)
    wait_for(lambda: shown("Evictions a second")["evicted"] > 0, "the eviction to be shown", interval=0.3)
    assert cluster.surviving_pods("default") == {"db", "patient", "guarded"}
    wait_for(lambda: shown("Drain answers a second").keys() == {"PolicyHold"}, "the refusal to be shown", interval=0.3)
    wait_for(lambda: shown("Notices a second")["default: delivered"] > 0, "a notice to be shown", interval=0.3)
    # After a scrape that timed out, a target has no current samples until the next one.
    taints = {"health: /east": 1, "example.com/deadlock": 1}
    wait_for(lambda: shown("Taints added since start") == taints, "both taints to be shown", interval=0.3)
    wait_for(lambda: shown("Stalled failovers") == {"Terminating": 1, "Pinned": 0}, "web to stall", interval=0.3)
    wait_for(lambda: shown("Nodes waiting for a fence") == {"PowerOn": 1}, "a to wait for a fence", interval=0.3)
    wait_for(lambda: round(shown("Ready nodes by zone").get("/east", 0)) == 67, "67% to be ready", interval=0.3)
    for panel in PANELS:
        for target in panel.get("targets", ()):
            wait_for(partial(query, target["expr"]), f"data for {target['expr']}")
        if panel["type"] != "row":
            wait_for(partial(shown, panel["title"]), f"data in {panel['title']}")

    # The made-up series of test_alerts.py cannot show that a rule names a metric or a label that does not exist.
    # tests/manifests/test_drains.py checks the API server's metric.
    for rule in (rule for job in JOBS for rule in alerts(job)):
        for selector in re.findall(r"\w+{[^}]*}", rule["expr"]):
            if not selector.startswith("apiserver_"):
                wait_for(partial(query, selector), f"{rule['alert']} to select something with {selector}")

    def raised():
        return {alert["labels"]["alertname"] for alert in ask("alerts")["alerts"]}

    pending = {"TaintManagerPodsHeld", "TaintManagerPodsStuckTerminating", "NodeLifecycleWaitingForFence"}
    pending.add("TaintManagerDrainsRefused")
    wait_for(lambda: raised() == pending, f"{pending} to be pending", interval=0.3)
    assert {rule["health"] for group in ask("rules")["groups"] for rule in group["rules"]} == {"ok"}

    for job, service in services.items():
        assert exported(service) == documented(job)

    kubelets.recover("a")
    wait_for(lambda: "cancelled an eviction" in services["taint-manager"].logs())
    cluster.add_node("retired", taints=[objects.taint("example.com/retired")])
    cluster.add_pod("orphan", "retired", tolerations=[objects.toleration("example.com/retired", 600)])
    wait_for(lambda: "default/orphan" in services["taint-manager"].logs())
    cluster.api.delete("nodes", "retired")
    wait_for(lambda: "Node was deleted" in services["taint-manager"].logs())
    for job, service in services.items():
        service.terminate()
        cluster.api.delete("pods", job, NAMESPACE)
    check_decision_lines(services["taint-manager"].logs())
    wait_for(lambda: {"TaintManagerNoLeader", "NodeLifecycleNoLeader"} <= raised(), "no leader", interval=0.3)


def check_decision_lines(logs):
    fields = {names(message)[0]: set(names(cell)) for message, cell, _ in table("Decisions in the log")}
    lines = [line for line in map(json.loads, logs.splitlines()) if line["msg"] in fields]

    assert {line["msg"] for line in lines} == fields.keys() - {"dry run: would evict a pod"}
    for line in lines:
        assert line.keys() - {"time", "level", "msg"} == fields[line["msg"]] - {"policy"}
    assert [(line["pod"], line["reason"]) for line in lines if line["msg"] == "evicted a pod"] == [
        ("default/web", "Approved")
    ]

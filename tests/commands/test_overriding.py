"""`approve`, `hold` and `release`, beside a real leader and under the shipped role and admission policy."""

import re
import time

import pytest

from kubeloop.clock import parse_timestamp
from kubesandbox import objects
from kubesandbox.binaries import program
from kubesandbox.hookserver import veto
from kubesandbox.objects import UNREACHABLE, toleration
from kubesandbox.waiting import wait_for
from kubesandbox.webhook import DrainWebhook
from taintmanager.commands.effect import _QUIET_SECONDS
from taintmanager.overrides.crd import definition
from tests.commands.support import (
    Person,
    Terminal,
    blocks,
    by_name,
    lead,
    on_terminal,
    publish,
    reported,
    run,
    wait_stored,
)
from tests.commands.test_pods import HOSTILE, UNPRINTABLE
from tests.drains.support import SHOP, add_member, evict
from tests.manifests.support import ROOT, apply
from tests.policy.support import BROKEN, budget, install, policy, sample, wait_held

ONLY_HERE = ("--settle-period=0s", "--fast-eviction-fraction=1")


@pytest.fixture
def shop(cluster):
    """With overrides on, a tainted node `bad` and a healthy node `good`."""
    cluster.create(objects.namespace(SHOP))
    install(cluster, policy("db", app="db", action="Hold"))
    apply(cluster, "manifests/options/overrides")
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    cluster.add_node("bad", taints=[objects.taint(BROKEN)])
    cluster.add_node("good")
    return cluster


def on_call(cluster, name):
    cluster.kubectl(
        "-n", SHOP, "create", "rolebinding", name, "--clusterrole=taint-manager-overrider", f"--user={name}"
    )
    person = Person(cluster, name, groups=())
    wait_for(lambda: person.run("status -n shop").exit_code == 0, "the role to be in force")
    return person


def stored(cluster, name):
    return cluster.api.find("evictionoverrides", name, SHOP)


def effect(result):
    return result["effect"], result["reason"]


def test_an_approval_says_that_the_pod_went_or_what_keeps_it(shop):
    ana = Person(shop, "ana")
    shop.create(policy("careful", app="careful", action="Hold", respectDisruptionBudgets=True))
    pdb = budget("careful", "careful", healthy=1, desired=1)
    shop.create(pdb | {"metadata": {"name": "careful", "namespace": SHOP}})
    pods = {name: add_member(shop, name, "bad") for name in ("db-0", "db-1", "db-2", "db-3", "careful-0")}
    add_member(shop, "db-4", "good")
    add_member(shop, "web-0", "bad", tolerations=[toleration(BROKEN, 600)])
    assert effect(ana.document("approve shop/db-3")) == ("stays", "NoLeader")
    assert ana.document("release shop/db-3")["removed"]["decision"] == "Approve"
    lead(shop, *ONLY_HERE)
    for name in pods:
        wait_held(shop, name, "PolicyHold", namespace=SHOP)
    wait_stored(shop, "bad")

    suggested = ana.document("explain shop/db-0")["pod"]["waitsFor"]["command"]
    assert suggested == "taint-manager approve shop/db-0"
    shown = ana.text(suggested.removeprefix("taint-manager"), "--reason", " restored from\nbackup ")
    assert re.search(r"It went +evicted: ana approved it: restored from backup\n", shown)
    written = stored(shop, "db-0")
    assert written["metadata"]["ownerReferences"][0]["uid"] == written["spec"]["podUID"] == objects.uid_of(pods["db-0"])
    assert 570 < parse_timestamp(written["spec"]["until"]) - time.time() <= 602
    assert "is terminating already" in ana.refusal("hold shop/db-0 --for 1h")
    assert effect(ana.document("approve web-0 -n shop")) == ("went", "Override")
    assert effect(ana.document("approve careful-0 --namespace shop")) == ("stays", "DisruptionBudget")
    healthy = ana.document("approve shop/db-4")
    assert effect(healthy) == ("not-due", "NoTaint")
    assert [healthy["explanation"]["ifNodeDies"][key] for key in ("outcome", "afterSeconds")] == ["evict", 0]
    assert healthy["explanation"]["drains"] == "not guarded, as the drain webhook is not installed"

    shop.create(sample("pause")[0])
    wait_held(shop, "db-1", "PolicyHold", "pause", namespace=SHOP)
    assert ana.document("explain shop/db-1")["pod"]["waitsFor"] is None
    assert effect(ana.document("approve shop/db-1")) == ("stays", "Paused")
    assert shop.surviving_pods() == {"db-1", "db-2", "db-3", "db-4", "careful-0"}
    assert {each.resource for each in shop.audit(user="ana", is_write=True)} <= {
        "evictionoverrides",
        "selfsubjectreviews",
    }


def test_a_hold_is_never_replaced_so_that_its_pod_could_go_nor_by_another_person(shop, tmp_path):
    ana, ben = Person(shop, "ana"), Person(shop, "ben")
    webhook = DrainWebhook(shop)
    webhook.register(objects.name_of(shop.create(objects.namespace("guarded"))))
    for name in ("web-0", "web-1"):
        add_member(shop, name, "good")
    lead(shop, *ONLY_HERE, *webhook.flags())

    shown = ana.text("hold shop/web-0 --for 2h --reason copying")
    assert re.search(r"If its node dies +hold from 5m after the taint: .*ana holds it until \S+: copying", shown)
    assert re.search(r"If drained +evict: its drain is not guarded, as shop lacks the label", shown)
    longer = ana.document("hold shop/web-0 --for 3h")
    assert (longer["removed"]["reason"], longer["written"]["reason"]) == ("copying", "")
    held = objects.uid_of(stored(shop, "web-0"))
    for line in ("approve shop/web-0", "hold shop/web-0 --for 5h"):
        assert "another person's Hold; ask them, and then run `taint-manager release" in ben.refusal(line)

    shop.kubectl("label", "namespace", SHOP, "taintmanager.dev/guard-drains=true")
    wait_for(lambda: evict(shop, "web-0", dryRun=["All"])[0] == 429, "the label to be in force")
    assert "a drain could evict it just then" in ana.refusal("hold shop/web-0 --for 4h")
    assert ben.document("hold shop/web-1 --for 1h")["explanation"]["ifDrained"]["reason"] == "Override"
    shop.taint("good", BROKEN)
    wait_held(shop, "web-0", "Override", namespace=SHOP)
    assert "a taint could evict it just then" in ana.refusal("hold shop/web-0 --for 4h")
    assert objects.uid_of(stored(shop, "web-0")) == held
    status = ana.document("status")
    assert [(each["name"], each["requestedBy"]) for each in status["overrides"]] == [("web-0", "ana"), ("web-1", "ben")]
    assert by_name(status["pods"])["web-0"]["waitsFor"]["command"] == "taint-manager release shop/web-0"

    assert effect(ben.document("approve shop/web-1")) == ("went", "Override")

    [cover] = blocks((ROOT / "docs/commands.md").read_text(), "Replacing an override")
    terminal = Terminal(shop, tmp_path)
    pod = add_member(shop, "web-2", "bad", tolerations=[toleration(BROKEN, 600)])
    terminal.type("taint-manager hold shop/web-2 --for 1h")
    terminal.type(cover.replace("db-0", "web-2"))
    assert parse_timestamp(stored(shop, "web-2")["spec"]["until"]) > time.time() + 3 * 3600
    assert not shop.is_evicted(pod)

    assert shop.surviving_pods() == {"web-0", "web-2"}
    assert effect(ben.document("release shop/web-0")) == ("went", "Due")


def test_someone_with_only_the_role_in_one_namespace_sees_the_effect_on_the_pod(shop):
    for name in ("web-0", "web-1"):
        add_member(shop, name, "bad")
    shop.add_pod("other", "bad")
    lead(shop, *ONLY_HERE, f"--hook-url={shop.hook(veto('not yet')).url}")
    for name in ("web-0", "web-1"):
        wait_held(shop, name, "Vetoed", namespace=SHOP)
    ana = on_call(shop, "ana")

    assert effect(ana.document("hold shop/web-0 --for 1h")) == ("stays", "Override")
    assert "whether it could go then cannot be checked" in ana.refusal("hold shop/web-0 --for 2h")
    status = ana.document("status -n shop")
    assert {pod["name"]: pod["reason"] for pod in status["pods"]} == {"web-0": "Override", "web-1": "Vetoed"}
    assert re.search(r"Overrides\n.*\nshop/web-0 +Hold +\S+ +ana", ana.text("status -n shop"))
    assert re.search(r"Override +Hold by ana until", ana.text("explain shop/web-0"))
    assert effect(ana.document("release shop/web-0")) == ("stays", "Vetoed")
    assert re.search("Removed +nothing", ana.text("release shop/web-0"))
    assert effect(ana.document("approve shop/web-1")) == ("went", "Override")
    assert "-n default create rolebinding NAME --clusterrole=taint-manager-over" in ana.refusal("approve default/other")
    assert shop.surviving_pods() == {"web-0", "other"}


def test_an_approval_passes_no_brake_and_no_override_reaches_a_pod_that_is_not_ours(shop):
    for node in "ab":
        shop.add_node(node, taints=[objects.taint(BROKEN)])
        shop.add_pod(f"on-{node}", node)
    add_member(shop, "db-0", "bad")
    add_member(shop, "theirs-0", "bad")
    lead(shop, "--pod-eviction-rate=0", "--pod-selector=app!=theirs")
    wait_for(lambda: not {"on-a", "on-b"} & shop.surviving_pods(), "both nodes to lose their pods")
    wait_for(lambda: reported(shop)["fastNodes"] == ["a", "b"], "the report to show that")
    ana = Person(shop, "ana")

    assert effect(ana.document("approve shop/db-0 --timeout 1s")) == ("stays", "Paced")
    assert "no override applies to it" in ana.text("hold shop/theirs-0 --for 1h")
    assert shop.surviving_pods() == {"db-0", "theirs-0"}


def test_an_approval_waits_for_a_drain_that_is_under_way(shop, monkeypatch):
    assert _QUIET_SECONDS > 5  # It outlasts kubectl's pause, but by too little for a loaded machine.
    monkeypatch.setattr("taintmanager.commands.effect._QUIET_SECONDS", 60)
    shop.api.patch("evictionpolicies", "db", {"spec": {"guardDrains": True}})
    webhook = DrainWebhook(shop)
    webhook.register(SHOP)
    add_member(shop, "db-0", "good")
    lead(shop, *webhook.flags())
    line = [program("kubectl"), f"--kubeconfig={shop.kubeconfig}", f"--cache-dir={shop.folder}/kubectl-cache"]
    draining = shop.run("drain", [*line, "drain", "good", "--force"])
    wait_for(lambda: "EvictionPolicy db holds it" in draining.logs(), "the first refusal")

    result = Person(shop, "ana").document("approve shop/db-0 --timeout 1m")

    assert effect(result) == ("went", "Drained")
    assert "ana approved it" in result["message"]


def test_what_is_missing_or_in_the_way_is_named_with_its_cure(cluster):
    ana = Person(cluster, "ana")
    pod = cluster.add_pod("db", "a")
    for line in ("approve default/db", "release default/db"):
        assert "is not installed; set the chart's taintManager.overrides" in ana.refusal(line)
    assert "there is no pod default/web" in ana.refusal("approve default/web")

    cluster.create(definition())
    cluster.kubectl("create", "role", "read", "--verb=get", "--resource=pods")
    cluster.kubectl("create", "rolebinding", "read", "--role=read", "--user=ben")
    ben = Person(cluster, "ben", groups=())
    wait_for(lambda: ben.run("explain default/db").exit_code == 0, "the role to be in force")
    assert re.search('cannot create resource "evictionoverrides".*rolebinding', ben.refusal("approve default/db"))

    for stale in ({"until": time.time() - 5}, {"until": time.time() + 600, "podUID": "its-predecessor"}):
        cluster.api.delete("evictionoverrides", "db")
        cluster.create(objects.override(pod, "Hold", requestedBy="ben", **stale))
        assert ana.document("status")["overrides"] == []
        replaced = ana.document("approve default/db")
        assert (replaced["removed"], replaced["written"]["requestedBy"]) == (None, "ana")

    assert ana.document("hold default/db --for 168h")["removed"]["decision"] == "Approve"
    cluster.api.patch("evictionoverrides", "db", {"metadata": {"finalizers": ["example.com/keep"]}})
    for line in ("release default/db", "approve default/db"):
        assert "a finalizer keeps it" in ana.refusal(line)
    cluster.api.patch("evictionoverrides", "db", {"metadata": {"finalizers": None}})

    for line, cause in {
        "approve default/db --for 61m": "at most 1h",
        "hold default/db --for 169h": "at most 168h",
        "hold default/db --for 0": "at least 1s",
        "hold default/db --for 2d": "use units h, m, s",
        "hold default/db": "Missing option '--for'",
        f"approve default/db --reason {'x' * 301}": "at most 300 characters",
        "approve db": "name the pod's namespace too",
        "approve default/db -n shop": "given as both",
    }.items():
        assert cause in ana.refusal(line)
    assert cluster.api.items("evictionoverrides") == []


def test_a_reason_stays_text_whether_a_command_or_a_service_wrote_it(cluster):
    cluster.create(definition())
    cluster.add_node("a", taints=[objects.taint(BROKEN)])
    cluster.add_pod("typed", "a")
    cluster.create(objects.override(cluster.add_pod("posted", "a"), "Hold", time.time() + 600, reason=HOSTILE[:100]))
    person = Person(cluster)

    shown = [
        run(cluster, "hold", "default/typed", "--for=1h", "--reason", HOSTILE[:100] + "\udcff").stdout,
        cluster.kubectl("get", "evictionoverride", "typed"),
        *map(person.text, ("explain posted", "plan a --taint x", "release default/posted")),
        person.document("status")["overrides"][0]["reason"],
    ]

    for text in shown:
        assert "[bold red]markup[/] [link=x]:smile:" in text
        assert not UNPRINTABLE.search(text)
        assert "\nERROR" not in text
    assert not UNPRINTABLE.search(re.sub(r"\x1b\[(0|1|2|33|1;33)m", "", on_terminal(cluster, "status")))


def test_approve_is_suggested_for_the_pods_that_keep_a_machine_on_only_where_overrides_are_on(cluster):
    cluster.add_node("dead", ready="Unknown", taints=[objects.taint(UNREACHABLE)])
    cluster.add_pod("db-0", "dead", owner=objects.owner("StatefulSet", "db"))
    cluster.api.delete("pods", "db-0")
    node = {"name": "dead", "reason": "PodsRemain", "message": "shop/a keeps it on"}
    publish(cluster, {"fencing": {"enabled": True, "nodes": [node]}})

    assert "approve" not in Person(cluster).text("status")
    cluster.create(definition())
    assert "`taint-manager approve NAMESPACE/POD` evicts one" in Person(cluster).text("status")
